"""Pads the cells of a table so that its columns line up in a fixed-width font."""

from collections.abc import Container, Sequence

from rich.cells import cell_len


def aligned(rows: Sequence[Sequence[str]], numbers: Container[int]) -> list[list[str]]:
    """Pads each cell to the width of its column: on the left, if its index is in `numbers`."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        [_padded(cell, widths[index], index in numbers) for index, cell in enumerate(row)]
        for row in rows
    ]


def _padded(cell: str, width: int, is_number: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if is_number else cell + padding
