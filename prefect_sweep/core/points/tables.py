"""Reads a table of points from CSV, TSV or TFS. What could be read in two ways is refused."""

import re
from collections.abc import Mapping, Sequence

from prefect_sweep.core.errors import suggest
from prefect_sweep.core.points.table_layout import NAME, BadTable, Layout, Line
from prefect_sweep.core.values import to_number

# A number with Fortran's exponent, as in 1.5d-3.
_FORTRAN = re.compile(r"[-+]?([0-9]*[.,][0-9]*[dD][-+]?[0-9]+|[0-9]+[dD][-+][0-9]+)")
# A number with a decimal comma, as in 1,5 and 1.000,5.
_WITH_COMMA = re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?")
# Numbers like 1.000 and 1,000, whose mark may be a decimal one or separate thousands.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+") for mark in ".,"}
_GROUPED_FRACTION = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+\.[0-9]+")
_SPACED = re.compile(r"[-+]?[1-9][0-9]{0,2}(\s[0-9]{3})+(,[0-9]+)?")
# Byte order marks of joined files, zero-width spaces, and the Ctrl-Z that ends a file of DOS.
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


class TooManyRows(Exception):
    """The table has more rows than the sweep may have points."""


def read(
    text: str, columns: Mapping[str, str], decimal: str | None, header: int | None, most: int
) -> tuple[list[str], list[tuple[str, ...]]]:
    """Reads a table's text into its parameters' names, and a row of values for each point.

    `columns`, `decimal` and `header` are the keys of the spec's `table`. Raises BadTable for a
    fault, and TooManyRows if there are more than `most` rows.
    """
    text = re.sub(r"\r\n?", "\n", text.translate(_INVISIBLE))
    layout = Layout(text, columns.values(), header)
    if layout.has_more_rows_than(most):
        raise TooManyRows
    heading, *lines = [*layout.lines()] or [Line(1, [])]
    if len(heading.cells) > 1:  # files that were joined repeat their headings
        lines = [line for line in lines if line.cells != heading.cells]
    if not lines:
        raise BadTable(heading.number, "has no rows under its headings")
    _refuse_units_and_totals(lines)
    chosen = _choose_columns(heading, lines, columns)
    cells = {
        name: [_cell(line, index, heading) for line in lines] for name, index in chosen.items()
    }
    line_numbers = [line.number for line in lines]
    mark = "." if layout.is_tfs else decimal
    if not mark:
        mark = _decimal_mark(cells, line_numbers, layout.delimiter)
    converted = [
        _with_decimal_points(name, column, line_numbers, mark, bool(decimal))
        for name, column in cells.items()
    ]
    rows: dict[tuple[str, ...], int] = {}
    for number, row in zip(line_numbers, zip(*converted, strict=True), strict=True):
        if (first := rows.setdefault(row, number)) != number:
            raise BadTable(number, f"is the same point as line {first}; use `repeats` for that")
    return list(chosen), list(rows)


def _refuse_units_and_totals(lines: Sequence[Line]) -> None:
    """Refuses a first row of units or a last row of totals, which would run as a point."""
    first, last = lines[0], lines[-1]
    all_units = all(re.fullmatch(r"\[.*\]|\(.*\)|-?", cell) for cell in first.cells)
    if all_units and any(to_number(cell) is not None for cell in last.cells):
        raise BadTable(first.number, "looks like a row of units; remove it")
    says_total = re.fullmatch(r"(Grand )?Total:?|TOTAL|Sum", last.cells[0])
    if says_total and len(lines) > 1 and len(last.cells) > 1:
        raise BadTable(
            last.number, "looks like a row of totals; remove it, or move it up if it is a point"
        )


def _choose_columns(
    heading: Line, lines: Sequence[Line], columns: Mapping[str, str]
) -> dict[str, int]:
    """The index of each parameter's column. Without `columns`, every heading is a parameter.

    Refuses rows that are longer than the headings, and headings that are missing, repeated or no
    names.
    """
    headings = heading.cells
    for line in lines:
        if any(line.cells[len(headings) :]):
            raise BadTable(
                line.number,
                "has more cells than there are headings; put a value that holds the separator in "
                "quotes",
            )
    for wanted in columns.values() or [name for name in headings if name]:
        if wanted not in headings:
            raise BadTable(heading.number, f"has no column `{wanted}`; {suggest(wanted, headings)}")
        if headings.count(wanted) > 1:
            raise BadTable(heading.number, f"has two columns named `{wanted}`")
    if columns:
        return {name: headings.index(wanted) for name, wanted in columns.items()}
    for index, name in enumerate(headings):
        used = name or any(any(line.cells[index : index + 1]) for line in lines)
        if used and not NAME.fullmatch(name):
            raise BadTable(
                heading.number,
                f"the heading `{name}` of column {index + 1} is not a name of letters, digits and "
                "`_`. "
                "The first line must name the columns; to choose or rename some, write "
                "table: {path: ..., columns: {NAME: HEADING}}",
            )
    return {name: index for index, name in enumerate(headings) if name}


def _cell(line: Line, index: int, heading: Line) -> str:
    """One cell's text, with a typeset minus or Fortran's exponent in a number made plain."""
    if index >= len(line.cells):
        raise BadTable(line.number, f"ends before the column `{heading.cells[index]}`")
    cell = line.cells[index]
    if "\0" in cell:
        raise BadTable(line.number, "holds a NUL, which no program can be given")
    # Spreadsheets, and our own CSV, guard text that could pass for a formula.
    cell = cell[1:] if re.match(r"'[-=+@][^']*\Z", cell) else cell
    signed = cell.replace("\N{MINUS SIGN}", "-")
    signed = re.sub("[dD]", "e", signed) if _FORTRAN.fullmatch(signed) else signed
    return signed if signed != cell and _is_numeric(signed) else cell


def _is_numeric(cell: str) -> bool:
    """Whether a cell is a number, with either decimal mark and any thousands separators."""
    patterns = (_WITH_COMMA, _GROUPED_FRACTION, *_GROUPED.values())
    return to_number(cell) is not None or any(pattern.fullmatch(cell) for pattern in patterns)


def _is_numeric_column(column: list[str]) -> bool:
    """Whether every cell that is not empty is a number."""
    return all(_is_numeric(cell) for cell in column if cell)


def _ambiguous(line: int, cell: str) -> BadTable:
    return BadTable(
        line,
        f"`{cell}` can be read in two ways. If the table has decimal commas, write "
        'table: {path: ..., decimal: ","}; to take it as it stands, write decimal: "."',
    )


def _decimal_mark(cells: Mapping[str, list[str]], line_numbers: list[int], delimiter: str) -> str:
    """Works out whether the table's numbers have decimal points or decimal commas.

    It takes commas only if semicolons separate the cells, and some number's comma cannot be one
    that separates thousands. Any other number with a comma is refused as ambiguous.
    """
    with_commas = [
        (number, cell)
        for column in cells.values()
        if any("," in cell for cell in column) and _is_numeric_column(column)
        for number, cell in zip(line_numbers, column, strict=True)
        if "," in cell
    ]
    for column in cells.values():
        for number, cell in zip(line_numbers, column, strict=True):
            if _SPACED.fullmatch(cell) and "," in cell:
                raise BadTable(number, f"`{cell}` has spaces between its thousands; remove them")
        dotted = [pair for pair in zip(line_numbers, column, strict=True) if "." in pair[1]]
        if delimiter == ";" and dotted and all(_GROUPED["."].fullmatch(cell) for _, cell in dotted):
            raise _ambiguous(*dotted[0])
    if not with_commas:
        return "."
    certain = any(
        _WITH_COMMA.fullmatch(cell) and not _GROUPED[","].fullmatch(cell) for _, cell in with_commas
    )
    if delimiter == ";" and certain:
        return ","
    raise _ambiguous(*with_commas[0])


def _with_decimal_points(
    name: str, column: list[str], line_numbers: list[int], mark: str, stated: bool
) -> list[str]:
    """A column's cells, with decimal commas turned into points if `mark` is a comma.

    `stated` says that the spec gave the mark, which settles cells that could be read in two ways.
    """
    if not any(column) or not _is_numeric_column(column):
        if mark != ",":
            return column
        # Among text, a cell like `1,5` may be a list.
        for number, cell in zip(line_numbers, column, strict=True):
            if not stated and _WITH_COMMA.fullmatch(cell):
                raise _ambiguous(number, cell)
        return [cell.replace(",", ".") if _WITH_COMMA.fullmatch(cell) else cell for cell in column]
    return _numbers_with_decimal_points(name, column, line_numbers, mark, stated)


def _numbers_with_decimal_points(
    name: str, column: list[str], line_numbers: list[int], mark: str, stated: bool
) -> list[str]:
    """The same for a column of numbers only, in which an empty cell is refused."""
    converted = []
    for number, cell in zip(line_numbers, column, strict=True):
        if not cell:
            raise BadTable(number, f"has no number in the column `{name}`")
        if mark == ",":
            grouped = _GROUPED["."].fullmatch(cell)
            if grouped and not stated:
                raise _ambiguous(number, cell)
            if grouped or _WITH_COMMA.fullmatch(cell):
                cell = cell.replace(".", "").replace(",", ".")
        converted.append(cell)
    return converted
