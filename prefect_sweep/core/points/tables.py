"""Reads a table of points from CSV, TSV or TFS. What could be read in two ways is refused."""

import re
from collections.abc import Collection, Mapping, Sequence

from prefect_sweep.core.errors import suggest
from prefect_sweep.core.points.table_cells import (
    ACCOUNTING,
    ERROR,
    GROUPED,
    MISSING,
    WITH_COMMA,
    has_spaced_thousands,
    is_numeric,
    plain_cell,
)
from prefect_sweep.core.points.table_layout import NAME, BadTable, Layout, Line
from prefect_sweep.core.spec.drawn import INACTIVE
from prefect_sweep.core.spec.sources import Table
from prefect_sweep.core.values import Value, to_number

# pandas gives a column without a heading this one when it reads a table, and then saves it.
_UNNAMED = re.compile(r"Unnamed: [0-9]+(\.[0-9]+)*")
# Byte order marks of joined files, zero-width spaces, and the Ctrl-Z that ends a file of DOS.
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


class TooManyRows(Exception):
    """The table has more rows than the sweep may have points."""


def read(text: str, table: Table, most: int) -> tuple[list[str], list[tuple[Value, ...]]]:
    """Reads a table's text into its parameters' names, and a row of values for each point.

    Raises BadTable for a fault, and TooManyRows if there are more than `most` rows.
    """
    text = re.sub(r"\r\n?", "\n", text.translate(_INVISIBLE))
    if text.lstrip().startswith("```"):
        line = text.count("\n", 0, text.index("```")) + 1
        raise BadTable(line, "has Markdown's ``` line; remove it and the one at the end")
    layout = Layout(text, table.columns.values(), table.header)
    if layout.has_more_rows_than(most):
        raise TooManyRows
    heading, *lines = [*layout.lines()] or [Line(1, [])]
    if len(heading.cells) > 1:  # files that were joined repeat their headings
        lines = [line for line in lines if line.cells != heading.cells]
    if not lines:
        raise BadTable(heading.number, "has no rows under its headings")
    _refuse_units_and_totals(lines)
    chosen = _choose_columns(heading, lines, table.columns)
    for name in table.optional:
        if name not in chosen:
            hint = suggest(name, chosen)
            raise BadTable(heading.number, f"has no column `{name}`, which is `optional`; {hint}")
    cells = {
        name: _column(name, [(line.number, _cell(line, index, heading)) for line in lines], table)
        for name, index in chosen.items()
    }
    line_numbers = [line.number for line in lines]
    known_mark = "." if layout.is_tfs else table.decimal
    mark = known_mark or _decimal_mark(_with_empty_gaps(cells), line_numbers, layout.delimiter)
    converted: list[Sequence[Value]] = []
    for name, column in cells.items():
        _refuse_gaps(name, column, line_numbers, mark, table)
        column = _with_decimal_points(column, line_numbers, mark, bool(table.decimal))
        is_optional = name in table.optional
        converted.append([cell or INACTIVE for cell in column] if is_optional else column)
    rows: dict[tuple[Value, ...], int] = {}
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

    An index of row numbers is left out. Refuses rows that are longer than the headings, and
    headings that are missing, repeated or no names.
    """
    headings = heading.cells
    if not columns:
        headings = ["" if _UNNAMED.fullmatch(name) else name for name in headings]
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
        if not NAME.fullmatch(name) and not _can_be_dropped(index, headings, lines):
            raise _bad_heading(heading.number, index + 1, name)
    return {name: index for index, name in enumerate(headings) if name}


def _bad_heading(line: int, column: int, name: str) -> BadTable:
    fault = f"column {column} has no heading"
    if name:
        fault = f"the heading `{name}` of column {column} is not a name of letters, digits and `_`"
    return BadTable(
        line,
        f"{fault}. The first line must name the columns; to choose or rename some, write "
        "table: {path: ..., columns: {NAME: HEADING}}",
    )


def _can_be_dropped(index: int, headings: Sequence[str], lines: Sequence[Line]) -> bool:
    """Whether a column has no heading, and is empty or the row numbers that pandas and R write."""
    if headings[index]:
        return False
    cells = ["".join(line.cells[index : index + 1]) for line in lines]
    leads = any(headings) and not any(headings[:index])
    return not any(cells) or (leads and all(cell.isdecimal() for cell in cells))


def _cell(line: Line, index: int, heading: Line) -> str:
    """The text of a row's cell in the column at `index`."""
    if index >= len(line.cells):
        raise BadTable(line.number, f"ends before the column `{heading.cells[index]}`")
    cell = line.cells[index]
    if "\0" in cell:
        raise BadTable(line.number, "holds a NUL, which no program can be given")
    return plain_cell(cell)


def _column(name: str, cells: Collection[tuple[int, str]], table: Table) -> list[str]:
    """A column's cells, given with their lines, with "" for each gap in an `optional` one.

    Refuses a spreadsheet's errors.
    """
    is_optional = name in table.optional
    gaps = {"", *MISSING}
    for number, cell in cells:
        if ERROR.fullmatch(cell) and not (is_optional and cell in gaps):
            raise BadTable(
                number,
                f"has the spreadsheet's error `{cell}` in the column `{name}`; "
                "correct that cell, and save the table again",
            )
    if table.decimal != ".":
        _refuse_accounting([(number, cell) for number, cell in cells if cell not in gaps])
    if is_optional:
        return ["" if cell in gaps else cell for _, cell in cells]
    return [cell for _, cell in cells]


def _refuse_accounting(cells: Collection[tuple[int, str]]) -> None:
    """Refuses `(1.5)` and `1.5-` among numbers. A program might read the latter as positive."""
    negative = {number: cell for number, cell in cells if ACCOUNTING.fullmatch(cell)}
    if not negative:
        return
    others = [cell for number, cell in cells if number not in negative]
    if others and _is_numeric_column(others):
        line = min(negative)
        raise BadTable(
            line,
            f"`{negative[line]}` looks like a negative number; put a minus before it or, to take "
            'it as it stands, write table: {path: ..., decimal: "."}',
        )


def _with_empty_gaps(cells: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The columns with "" for each word such as `NA`."""
    return {
        name: ["" if cell in MISSING else cell for cell in column] for name, column in cells.items()
    }


def _refuse_gaps(
    name: str, column: list[str], line_numbers: list[int], mark: str, table: Table
) -> None:
    """Refuses a gap among numbers. If the spec states `decimal`, `NA` and the like are text.

    Release 0.1 passed those on, so the advice names the mark that gives the same points.
    """
    if name in table.optional:
        return
    gaps = {""} if table.decimal else {"", *MISSING}
    filled = [cell for cell in column if cell not in gaps]
    if len(filled) in (0, len(column)) or not _is_numeric_column(filled):
        return
    line, cell = next(pair for pair in zip(line_numbers, column, strict=True) if pair[1] in gaps)
    advice = f"Fill it in or, to allow gaps there, write table: {{path: ..., optional: [{name}]}}"
    if cell:
        advice += (
            f". To pass `{cell}` on as it stands, and keep the finished jobs that got it, write "
            f'table: {{path: ..., decimal: "{mark}"}}'
        )
    raise BadTable(line, f"has no number in the column `{name}`. {advice}")


def _is_numeric_column(column: list[str]) -> bool:
    """Whether every cell that is not empty is a number."""
    return all(is_numeric(cell) for cell in column if cell)


def _ambiguous(line: int, cell: str) -> BadTable:
    return BadTable(
        line,
        f"`{cell}` can be read in two ways. Remove any marks between thousands. "
        "If the table has decimal commas, write "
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
            if " " in cell and has_spaced_thousands(cell):
                raise BadTable(
                    number,
                    f"`{cell}` has spaces between its thousands; remove them or, to take it as it "
                    'stands, write table: {path: ..., decimal: "."}',
                )
        dotted = [pair for pair in zip(line_numbers, column, strict=True) if "." in pair[1]]
        if delimiter == ";" and dotted and all(GROUPED["."].fullmatch(cell) for _, cell in dotted):
            raise _ambiguous(*dotted[0])
    if not with_commas:
        if delimiter == ";":
            _refuse_decimal_commas_among_words(cells, line_numbers)
        return "."
    certain = any(
        WITH_COMMA.fullmatch(cell) and not GROUPED[","].fullmatch(cell) for _, cell in with_commas
    )
    if delimiter == ";" and certain:
        return ","
    raise _ambiguous(*with_commas[0])


def _refuse_decimal_commas_among_words(
    cells: Mapping[str, list[str]], line_numbers: list[int]
) -> None:
    """Refuses `0,5` beside `auto`. Beside a longer list, such as `0,1,2`, it is a list too."""
    for column in cells.values():
        numbered = zip(line_numbers, column, strict=True)
        with_commas = [(number, cell) for number, cell in numbered if "," in cell]
        if with_commas and all(WITH_COMMA.fullmatch(cell) for _, cell in with_commas):
            raise _ambiguous(*with_commas[0])


def _with_decimal_points(
    column: list[str], line_numbers: list[int], mark: str, stated: bool
) -> list[str]:
    """A column's cells, with decimal commas turned into points if `mark` is a comma.

    `stated` says that the spec gave the mark, which settles cells that could be read in two ways.
    """
    if mark != ",":
        return column
    if not _is_numeric_column(column):
        # Among text, a cell like `1,5` may be a list.
        for number, cell in zip(line_numbers, column, strict=True):
            if not stated and WITH_COMMA.fullmatch(cell):
                raise _ambiguous(number, cell)
        return [cell.replace(",", ".") if WITH_COMMA.fullmatch(cell) else cell for cell in column]
    converted = []
    for number, cell in zip(line_numbers, column, strict=True):
        grouped = GROUPED["."].fullmatch(cell)
        if grouped and not stated:
            raise _ambiguous(number, cell)
        if grouped or WITH_COMMA.fullmatch(cell):
            cell = cell.replace(".", "").replace(",", ".")
        converted.append(cell)
    return converted
