"""Writes TFS tables, through tfs-pandas."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from prefect_sweep.core.values import show
from prefect_sweep.core.wording import printable

_DIGITS = 17  # enough to give every float back as it was


def to_tfs(headings: Sequence[str], rows: Sequence[Sequence[object]], title: str) -> str:
    """The text of a TFS table with these rows, and `title` as its header `SWEEP`.

    A column holds either numbers or text. TFS cannot hold a double quote or a line break, nor a
    space in a heading, so those are replaced.
    """
    import pandas
    import tfs

    logging.getLogger("tfs").setLevel(logging.ERROR)  # it warns of every missing number
    columns: dict[str, object] = {}
    for index, heading in enumerate(headings):
        cells = [row[index] for row in rows]
        name = "_".join(_text(heading).replace("'", "").split())
        while name in columns:
            name += "_"
        dtype = _dtype(cells)
        columns[name] = pandas.Series(
            [*map(_text, cells)] if dtype == "object" else cells, dtype=dtype
        )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.tfs")
        tfs.write(
            path,
            pandas.DataFrame(columns),
            {"SWEEP": _text(title)},
            colwidth=_DIGITS + 8,
            validate=None,
        )
        return path.read_text()


def _dtype(cells: Sequence[object]) -> str:
    """The pandas type of a column. With an integer too large for a float, it is text."""
    if any(isinstance(cell, int) and abs(cell) > 2**53 for cell in cells):
        return "object"
    if all(isinstance(cell, int) for cell in cells):
        return "int64"
    return "float64" if all(isinstance(c, int | float | None) for c in cells) else "object"


def _text(cell: object) -> str:
    return "" if cell is None else printable(show(cell)).replace("\n", "\\n").replace('"', "'")
