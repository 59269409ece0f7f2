"""Results as named columns, from which a table in any format is made.

A `Listing` holds every column that can be asked for, with all rows. `selection.py` picks columns
and rows from it. Then `table.py` writes them for people, or `export.py` for programs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Column:
    """One column, with a value for each row. A value of None is blank."""

    name: str  # for `--sort` and `--columns`, and its heading for programs
    values: Sequence[object]
    cells: Sequence[str] | None = None  # its text for people, if that is more than the values
    heading: str | None = None  # for people, if that is not the name
    is_figure: bool = True  # a figure is aligned to the right; a parameter or a state is none
    highest_first: bool = False  # the direction in which it sorts
    is_shown: bool = True  # whether people get it without asking for it
    notes: Sequence[str] = ()  # the sentences that it adds to the caption
    parts: Sequence["Column"] = ()  # what programs get in its place, such as a mean, sd and n


@dataclass(frozen=True)
class Listing:
    """The columns of a table, whose rows are named by their indices."""

    columns: Sequence[Column]
    size: int  # the number of rows, without a footer
    merit: Sequence[Column]  # sorting by these puts the best row first
    has_footer: bool = False  # whether each column has one more row, which always stays last

    @property
    def shown(self) -> list[Column]:
        """The columns that people get without asking for any."""
        return [column for column in self.columns if column.is_shown]

    def with_footer(self, rows: Sequence[int]) -> list[int]:
        """Returns these rows, followed by the footer if there is one."""
        return [*rows, self.size] if self.has_footer else list(rows)


def flattened(columns: Sequence[Column]) -> list[Column]:
    """Returns the columns as programs get them, with one plain value in each cell."""
    return [part for column in columns for part in column.parts or [column]]


def by_name(columns: Sequence[Column]) -> dict[str, Column]:
    """Returns columns by their names. A name that is taken gets a trailing underscore."""
    found: dict[str, Column] = {}
    for column in columns:
        name = column.name
        while name in found:
            name += "_"
        found[name] = replace(column, name=name)
    return found
