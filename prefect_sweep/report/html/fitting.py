"""Fits a table to the page's width, so that no column is hidden behind its edge.

A page without scripts cannot measure its text, so widths are estimated here, in letters. The style
sheet lets a cell of more than `LONG` letters wrap, and keeps every other cell on one line.
"""

from collections.abc import Sequence
from dataclasses import replace

from prefect_sweep.report.table import Table

LONG = 14
_ROOM = 108  # bold digits of a wide font across the page, in a window of 1,200 pixels
_PADDING = 2
_RANK = 4 + _PADDING  # the page adds this column


def fitted(table: Table) -> list[Table]:
    """Returns the table or, if it is too wide, parts of it to stand one above the other.

    Each part has the columns that name a row, and some of the numbers. If the names alone take up
    half of the room, they are first joined into one column, which can wrap.
    """
    if _width(table, range(len(table.headings))) + _RANK <= _ROOM:
        return [table]
    if _width(table, range(table.first_number)) > _ROOM / 2:
        table = _with_joined_names(table)
    names = list(range(table.first_number))
    parts = [list(names)]
    for column in range(table.first_number, len(table.headings)):
        if parts[-1] != names and _width(table, [*parts[-1], column]) + _RANK > _ROOM:
            parts.append(list(names))
        parts[-1].append(column)
    tables = [
        Table(
            [table.headings[column] for column in part],
            [[row[column] for column in part] for row in table.rows],
            table.first_number,
            "",
            has_footer=table.has_footer,
        )
        for part in parts
    ]
    return [*tables[:-1], replace(tables[-1], caption=table.caption)]


def _width(table: Table, columns: Sequence[int]) -> int:
    """The least room that these columns need."""
    total = 0
    for column in columns:
        longest_cell = max((len(row[column]) for row in table.rows), default=0)
        if column < table.first_number:
            longest_cell = min(longest_cell, max(LONG, min(longest_cell // 3, 40)))  # it wraps
        heading = table.headings[column]
        total += _PADDING + max(longest_cell, min(len(heading), LONG))
    return total


def _with_joined_names(table: Table) -> Table:
    """Joins the names that differ from row to row. The caption takes those that do not."""
    names = range(table.first_number)
    varied = [column for column in names if len({row[column] for row in table.rows}) > 1]

    def joined(row: Sequence[str], columns: Sequence[int]) -> str:
        return " ".join(f"{table.headings[at]}={row[at]}" for at in columns if row[at])

    rows = [[joined(row, varied), *row[table.first_number :]] for row in table.rows]
    caption = table.caption
    if table.rows and (same := joined(table.rows[0], [at for at in names if at not in varied])):
        caption = f"Every row has {same}. {caption}".strip()
    headings = ["point", *table.headings[table.first_number :]]
    return Table(headings, rows, 1, caption, has_footer=table.has_footer)
