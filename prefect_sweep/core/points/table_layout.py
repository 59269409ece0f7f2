"""Finds the headings and the rows in the text of a CSV, TSV or TFS file."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from prefect_sweep.core.points.table_cells import ERROR

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# TFS has a line of headings that starts with `*`, above a line of types that starts with `$`.
_TFS = re.compile(r"(?m)^[ \t]*\*[ \t].*\n\s*\$\s+%")
_TFS_CELL = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^\s"']\S*))(?=\s|$)""")
_NO_DELIMITER = "\x1f"  # the delimiter of a table with one column


class BadTable(ValueError):
    """A fault in a table, with the number of its line. The caller adds the file's name."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Line(NamedTuple):
    """The headings or one row, with the number of the line on which it starts."""

    number: int
    cells: list[str]


class Layout:
    """A table's text, with its format, its delimiter and the line of its headings worked out."""

    def __init__(self, text: str, wanted: Collection[str], header: int | None) -> None:
        """`wanted` are headings that it must have, and `header` is their line, if that is known."""
        self._text = text
        self.is_tfs = bool(_TFS.search(text, 0, 2**20))
        # `_start` is the number of the headings' line, and `_row_start` that of the row being read.
        self._start, self.delimiter = (0, " ") if self.is_tfs else _heading(text, wanted, header)
        self._row_start = self._start

    def has_more_rows_than(self, most: int) -> bool:
        """Whether the table is too long, found without keeping or checking its cells."""
        lines = islice(io.StringIO(self._text), self._start, None)
        rows: Iterator[object] = (
            row for row in csv.reader(lines, delimiter=self.delimiter) if any(row)
        )
        if self.is_tfs:
            rows = (line for line in lines if line.strip()[:1] not in "@*$#")
        with suppress(csv.Error):  # `lines` reports it, with its line
            return next(islice(rows, most, None), None) is not None
        return False

    def lines(self) -> Iterator[Line]:
        """The headings, then each row that is not empty."""
        return _tfs_lines(self._text) if self.is_tfs else self._separated()

    def _separated(self) -> Iterator[Line]:
        """The headings and rows of a CSV or TSV table. A quoted cell may span several lines."""
        source = map(
            self._uncommented, islice(enumerate(io.StringIO(self._text), 1), self._start - 1, None)
        )
        self._row_start = self._start
        reader = csv.reader(source, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    yield Line(self._row_start, cells)
                self._row_start = self._start + reader.line_num
        except csv.Error as error:
            raise BadTable(
                self._row_start, f"has a quote that is not closed, or is misplaced ({error})"
            ) from None

    def _uncommented(self, numbered: tuple[int, str]) -> str:
        """Takes a `#` off the headings' line, and refuses a row that starts with one."""
        number, line = numbered
        if number == self._start:
            return line.lstrip("# ")  # as NumPy writes its headings
        if number == self._row_start and _is_comment(line, self.delimiter):
            raise BadTable(
                number, "starts with `#`. Remove it if it is a comment, or put that value in quotes"
            )
        return line


def _is_comment(line: str, delimiter: str) -> bool:
    """Whether a line starts with a `#` that does not begin a spreadsheet's error."""
    line = line.strip()
    return line.startswith("#") and not ERROR.fullmatch(line.partition(delimiter)[0])


class _Guess(NamedTuple):
    """One of the first lines, split by one delimiter, as a candidate for the headings."""

    number: int
    text: str
    delimiter: str
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many cells are not empty."""
        return len([cell for cell in self.cells if cell])

    @property
    def is_names(self) -> bool:
        """Whether every cell that is not empty could be a parameter's name."""
        return all(NAME.fullmatch(cell) for cell in self.cells if cell)


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(
        csv.reader([line[:100_000].lstrip("# ")], delimiter=delimiter, skipinitialspace=True), []
    )
    return [cell.strip() for cell in cells]


def _heading(text: str, wanted: Collection[str], stated: int | None) -> tuple[int, str]:
    """The number of the line with the headings, and the table's delimiter.

    That is the line that the spec states, or else the first with all the `wanted` headings, or else
    the first that is no title or comment.
    """
    declared = re.match(r'\s*"?sep=(.)', text)  # Excel's way to name the delimiter
    delimiters = [declared[1]] if declared else [_NO_DELIMITER, "\t", ";", ","]
    guesses: list[_Guess] = []
    for number, line in enumerate(islice(io.StringIO(text), max(50, stated or 0)), 1):
        options = [
            _Guess(number, line.strip(), delimiter, _split(line.rstrip("\n"), delimiter))
            for delimiter in delimiters
        ]
        for option in options:
            if wanted and not stated and set(wanted) <= set(option.cells):
                return number, option.delimiter
        best = max(options, key=lambda option: (option.is_names, len(option.cells)))
        if number == stated:
            return number, best.delimiter
        is_declaration = declared and "sep=" in line and not guesses
        if best.filled and not is_declaration:
            guesses.append(best)
    if stated:
        raise BadTable(stated, "is the `header`, but the file ends before it")
    for index, guess in enumerate(guesses):
        below = guesses[index + 1 :]
        if not below or not _is_title(guess, below):
            return guess.number, guess.delimiter
    return 1, _NO_DELIMITER


def _is_title(line: _Guess, below: list[_Guess]) -> bool:
    """Whether a line is a title or a comment above the headings, judged by the lines below it.

    Raises BadTable where it could as well be the headings.
    """
    under = below[0]
    is_apart = under.number > line.number + 1  # an empty line lies between them
    if line.text.startswith("#"):
        # NumPy writes its headings as a comment.
        if line.is_names and line.filled > 1 and line.filled == under.filled:
            raise _unclear_headings(line, under)
        return True
    if not line.is_names:
        if under.is_names:
            is_alone = line.filled == 1 or line.delimiter != under.delimiter
            return is_apart or (is_alone and under.filled > 1)
        # It may be the first of several titles.
        return line.filled == 1 and any(guess.is_names and guess.filled > 1 for guess in below[:5])
    if not under.is_names:
        return False
    # Both lines could be headings. A spreadsheet pads a title of one word with empty cells.
    under_is_wider = under.filled > line.filled
    if line.filled == 1 and under_is_wider and (is_apart or len(line.cells) > 1):
        return True
    if under_is_wider or (is_apart and not all(guess.is_names for guess in below)):
        raise _unclear_headings(line, under)
    return False


def _unclear_headings(line: _Guess, under: _Guess) -> BadTable:
    return BadTable(
        line.number,
        f"this line or line {under.number} could hold the headings; say which, as in "
        f"table: {{path: ..., header: {line.number}}}",
    )


def _tfs_lines(text: str) -> Iterator[Line]:
    """The headings and rows of a TFS table, without its `@` headers, `$` types and comments."""
    for number, line in enumerate(io.StringIO(text), 1):
        line = line.strip()
        if not line or line.startswith(("@", "$", "#")):
            continue
        line = line.removeprefix("* ").removeprefix("*\t")
        if _TFS_CELL.sub("", line):
            raise BadTable(number, "has a quote that is not closed")
        yield Line(number, ["".join(parts) for parts in _TFS_CELL.findall(line)])
