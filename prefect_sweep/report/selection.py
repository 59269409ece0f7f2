"""Sorts and cuts the rows of a listing, and picks its columns."""

import re
from collections.abc import Sequence

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.values import excerpt, show, to_number
from prefect_sweep.report.columns import Column, Listing, by_name

_MOST_NAMED = 60
_DIGITS = re.compile(r"([0-9]{1,30})")


def pick_columns(listing: Listing, names: str, option: str) -> list[Column]:
    """Returns the columns in a list of names with commas between them, in that order.

    Raises UsageError, which begins with `option`, if a name is unknown.
    """
    parts = [part for column in listing.columns for part in column.parts]
    known = by_name([*listing.columns, *_not_listed(parts, listing.columns)])
    most_words = 1 + max((name.count(",") for name in known), default=0)
    words = names.split(",")
    picked = {}
    while words:
        # A configuration's name holds its values, which may have commas of their own.
        for length in range(most_words, 0, -1):
            name = ",".join(words[:length]).strip()
            if name in known:
                break
        else:
            raise UsageError(f"{option}: {_unknown(name, list(known))}")
        picked[name] = known[name]
        del words[:length]
    return list(picked.values())


def _not_listed(parts: Sequence[Column], columns: Sequence[Column]) -> list[Column]:
    names = {column.name for column in columns}
    return [part for part in parts if part.name not in names]


def _unknown(name: str, known: Sequence[str]) -> str:
    listed = ", ".join(map(excerpt, known[:_MOST_NAMED]))
    if len(known) > _MOST_NAMED:
        listed += f", and {len(known) - _MOST_NAMED:,} more"
    return f"there is no column `{excerpt(name)}`. The columns are: {listed}"


def pick_rows(
    listing: Listing, sort: str | None = None, top: int | None = None, reverse: bool = False
) -> list[int]:
    """Returns the rows to show, in order and without the footer.

    They are sorted by the columns that `sort` names. Without any, the `top` rows are the best.
    """
    if top is not None and top < 1:
        raise UsageError(f"--top must be 1 or more, not {top}")
    rows = list(range(listing.size))
    if sort is not None:
        keys: Sequence[Column] = pick_columns(listing, sort, "--sort")
    elif top is not None:
        keys = listing.merit
    else:
        return rows[::-1] if reverse else rows
    # Each sort keeps the order of rows that are equal, so the first key must be the last applied.
    for column in reversed(keys):
        rows = _sorted_by(column, rows, reverse)
    return rows[:top]


def _sorted_by(column: Column, rows: Sequence[int], reverse: bool) -> list[int]:
    """Sorts rows by one column. Blanks come last in either direction."""
    blank = [row for row in rows if column.values[row] is None]
    filled = [row for row in rows if column.values[row] is not None]
    filled.sort(key=lambda row: _key(column.values[row]), reverse=column.highest_first != reverse)
    return filled + blank


def _key(value: object) -> tuple[object, ...]:
    """Orders numbers by size, and before all text. Digits in text count too: `n8` before `n16`."""
    number = value if isinstance(value, int | float) else to_number(show(value))
    if number is not None:
        return (0, number)
    pieces = _DIGITS.split(show(value).casefold())
    return (1, *(int(piece) if index % 2 else piece for index, piece in enumerate(pieces)))
