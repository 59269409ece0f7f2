"""Reads a table of points from CSV, TSV or TFS. What could be read in two ways is refused."""

import re
from collections.abc import Mapping, Sequence

from prefect_sweep.core.errors import suggest
from prefect_sweep.core.points.table_layout import NAME, BadTable, Layout, Line
from prefect_sweep.core.values import to_number

_FORTRAN = re.compile(r"[-+]?([0-9]*[.,][0-9]*[dD][-+]?[0-9]+|[0-9]+[dD][-+][0-9]+)")
_WITH_COMMA = re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?")
# These may as well have thousands separators.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+") for mark in ".,"}
_GROUPED_FRACTION = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+\.[0-9]+")
_SPACED = re.compile(r"[-+]?[1-9][0-9]{0,2}(\s[0-9]{3})+(,[0-9]+)?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


class TooManyRows(Exception):
    pass


def read(
    text: str, columns: Mapping[str, str], decimal: str | None, header: int | None, most: int
) -> tuple[list[str], list[tuple[str, ...]]]:
    """The names and the rows. `columns` chooses some, and gives each name's heading."""
    text = re.sub(r"\r\n?", "\n", text.translate(_INVISIBLE))
    layout = Layout(text, columns.values(), header)
    if layout.has_more_rows_than(most):
        raise TooManyRows
    heading, *lines = [*layout.lines()] or [Line(1, [])]
    if len(heading.cells) > 1:  # files that were joined repeat their headings
        lines = [line for line in lines if line.cells != heading.cells]
    if not lines:
        raise BadTable(heading.number, "has no rows under its headings")
    _refuse_margins(lines)
    chosen = _chosen(heading, lines, columns)
    cells = {name: [_cell(line, at, heading) for line in lines] for name, at in chosen.items()}
    numbers = [line.number for line in lines]
    mark = "." if layout.is_tfs else decimal or _decimal_mark(cells, numbers, layout.delimiter)
    tidied = [_tidied(name, column, numbers, mark, bool(decimal)) for name, column in cells.items()]
    rows: dict[tuple[str, ...], int] = {}
    for number, row in zip(numbers, zip(*tidied, strict=True), strict=True):
        if (first := rows.setdefault(row, number)) != number:
            raise BadTable(number, f"is the same point as line {first}; use `repeats` for that")
    return list(chosen), list(rows)


def _refuse_margins(lines: Sequence[Line]) -> None:
    first, last = lines[0], lines[-1]
    if all(re.fullmatch(r"\[.*\]|\(.*\)|-?", cell) for cell in first.cells) and any(
        to_number(cell) is not None for cell in last.cells
    ):
        raise BadTable(first.number, "looks like a row of units; remove it")
    if (
        len(lines) > 1
        and re.fullmatch(r"(Grand )?Total:?|TOTAL|Sum", last.cells[0])
        and last.cells[1:]
    ):
        raise BadTable(
            last.number, "looks like a row of totals; remove it, or move it up if it is a point"
        )


def _chosen(heading: Line, lines: Sequence[Line], columns: Mapping[str, str]) -> dict[str, int]:
    """Each name, with the place of its column."""
    headings = heading.cells
    for line in lines:
        if any(line.cells[len(headings) :]):
            raise BadTable(
                line.number,
                "has more cells than there are headings; put a value that holds the separator in "
                "quotes",
            )
    for wanted in columns.values() or filter(None, headings):
        if wanted not in headings:
            raise BadTable(heading.number, f"has no column `{wanted}`; {suggest(wanted, headings)}")
        if headings.count(wanted) > 1:
            raise BadTable(heading.number, f"has two columns named `{wanted}`")
    if columns:
        return {name: headings.index(wanted) for name, wanted in columns.items()}
    for at, name in enumerate(headings):
        used = name or any(any(line.cells[at : at + 1]) for line in lines)
        if used and not NAME.fullmatch(name):
            raise BadTable(
                heading.number,
                f"the heading `{name}` of column {at + 1} is not a name of letters, digits and "
                "`_`. "
                "The first line must name the columns; to choose or rename some, write "
                "table: {path: ..., columns: {NAME: HEADING}}",
            )
    return {name: at for at, name in enumerate(headings) if name}


def _cell(line: Line, at: int, heading: Line) -> str:
    if at >= len(line.cells):
        raise BadTable(line.number, f"ends before the column `{heading.cells[at]}`")
    cell = line.cells[at]
    if "\0" in cell:
        raise BadTable(line.number, "holds a NUL, which no program can be given")
    # Spreadsheets, and our own CSV, guard text that could pass for a formula.
    cell = cell[1:] if re.match(r"'[-=+@][^']*\Z", cell) else cell
    signed = cell.replace("\N{MINUS SIGN}", "-")
    signed = re.sub("[dD]", "e", signed) if _FORTRAN.fullmatch(signed) else signed
    return signed if signed != cell and _is_numeric(signed) else cell


def _is_numeric(cell: str) -> bool:
    patterns = (_WITH_COMMA, _GROUPED_FRACTION, *_GROUPED.values())
    return to_number(cell) is not None or any(pattern.fullmatch(cell) for pattern in patterns)


def _ambiguous(line: int, cell: str) -> BadTable:
    return BadTable(
        line,
        f"`{cell}` can be read in two ways. If the table has decimal commas, write "
        'table: {path: ..., decimal: ","}; to take it as it stands, write decimal: "."',
    )


def _decimal_mark(cells: Mapping[str, list[str]], numbers: list[int], delimiter: str) -> str:
    """Only semicolons make decimal commas the rule."""
    with_commas = [
        (number, cell)
        for column in cells.values()
        if any("," in cell for cell in column) and all(map(_is_numeric, filter(None, column)))
        for number, cell in zip(numbers, column, strict=True)
        if "," in cell
    ]
    for column in cells.values():
        for number, cell in zip(numbers, column, strict=True):
            if _SPACED.fullmatch(cell) and "," in cell:
                raise BadTable(number, f"`{cell}` has spaces between its thousands; remove them")
        dotted = [pair for pair in zip(numbers, column, strict=True) if "." in pair[1]]
        if delimiter == ";" and dotted and all(_GROUPED["."].fullmatch(c) for _, c in dotted):
            raise _ambiguous(*dotted[0])
    if not with_commas:
        return "."
    certain = any(
        _WITH_COMMA.fullmatch(c) and not _GROUPED[","].fullmatch(c) for _, c in with_commas
    )
    if delimiter == ";" and certain:
        return ","
    raise _ambiguous(*with_commas[0])


def _tidied(name: str, column: list[str], numbers: list[int], mark: str, stated: bool) -> list[str]:
    if not any(column) or not all(map(_is_numeric, filter(None, column))):
        commas = (
            pair for pair in zip(numbers, column, strict=True) if _WITH_COMMA.fullmatch(pair[1])
        )
        if mark == "," and (pair := next(commas, None)) and not stated:
            raise _ambiguous(*pair)
        return [
            c.replace(",", ".") if mark == "," and _WITH_COMMA.fullmatch(c) else c for c in column
        ]
    tidied = []
    for number, cell in zip(numbers, column, strict=True):
        if not cell:
            raise BadTable(number, f"has no number in the column `{name}`")
        if mark == ",":
            grouped = _GROUPED["."].fullmatch(cell)
            if grouped and not stated:
                raise _ambiguous(number, cell)
            if grouped or _WITH_COMMA.fullmatch(cell):
                cell = cell.replace(".", "").replace(",", ".")
        tidied.append(cell)
    return tidied
