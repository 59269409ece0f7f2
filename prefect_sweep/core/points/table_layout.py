"""Finds the headings and the rows in the text of a CSV, TSV or TFS file."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TFS = re.compile(r"(?m)^[ \t]*\*[ \t].*\n\s*\$\s+%")
_TFS_CELL = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^\s"']\S*))(?=\s|$)""")
_NONE = "\x1f"  # the delimiter of a table with one column


class BadTable(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Line(NamedTuple):
    number: int
    cells: list[str]


class Layout:
    def __init__(self, text: str, wanted: Collection[str], header: int | None) -> None:
        """`wanted` are headings that it must have, and `header` is their line, if that is known."""
        self._text = text
        self.is_tfs = bool(_TFS.search(text, 0, 2**20))
        self._start, self.delimiter = (0, " ") if self.is_tfs else _heading(text, wanted, header)
        self._row_start = self._start

    def has_more_rows_than(self, most: int) -> bool:
        """Quickly, without looking at their cells."""
        lines = islice(io.StringIO(self._text), self._start, None)
        rows: Iterator[object] = (
            row for row in csv.reader(lines, delimiter=self.delimiter) if any(row)
        )
        if self.is_tfs:
            rows = (line for line in lines if line.strip()[:1] not in "@*$#")
        with suppress(csv.Error):  # reading it says where
            return next(islice(rows, most, None), None) is not None
        return False

    def lines(self) -> Iterator[Line]:
        """The headings, then each row that is not empty."""
        return _tfs_lines(self._text) if self.is_tfs else self._separated()

    def _separated(self) -> Iterator[Line]:
        source = map(
            self._uncommented, islice(enumerate(io.StringIO(self._text), 1), self._start - 1, None)
        )
        self._row_start = self._start
        reader = csv.reader(source, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    yield Line(self._row_start, cells)
                self._row_start = self._start + reader.line_num
        except csv.Error as error:
            raise BadTable(
                self._row_start, f"has a quote that is not closed, or is misplaced ({error})"
            ) from None

    def _uncommented(self, numbered: tuple[int, str]) -> str:
        number, line = numbered
        if number == self._start:
            return line.lstrip("# ")  # as NumPy writes its headings
        if number == self._row_start and line.lstrip().startswith("#"):
            raise BadTable(
                number, "starts with `#`. Remove it if it is a comment, or put that value in quotes"
            )
        return line


class _Guess(NamedTuple):
    """One of the first lines, split by whichever delimiter gives the most cells."""

    number: int
    text: str
    delimiter: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_names(self) -> bool:
        return all(NAME.fullmatch(cell) for cell in self.cells if cell)


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(
        csv.reader([line[:100_000].lstrip("# ")], delimiter=delimiter, skipinitialspace=True), []
    )
    return [cell.strip() for cell in cells]


def _heading(text: str, wanted: Collection[str], stated: int | None) -> tuple[int, str]:
    """The line of the headings, below any titles and comments, and its delimiter."""
    told = re.match(r'\s*"?sep=(.)', text)
    delimiters = [told[1]] if told else [_NONE, "\t", ";", ","]
    guesses: list[_Guess] = []
    for number, line in enumerate(islice(io.StringIO(text), max(50, stated or 0)), 1):
        options = [
            _Guess(number, line.strip(), d, _split(line.rstrip("\n"), d)) for d in delimiters
        ]
        for option in options:
            if wanted and not stated and set(wanted) <= set(option.cells):
                return number, option.delimiter
        best = max(options, key=lambda option: (option.is_names, len(option.cells)))
        if number == stated:
            return number, best.delimiter
        if best.filled and not (told and "sep=" in line and not guesses):
            guesses.append(best)
    if stated:
        raise BadTable(stated, "is the `header`, but the file ends before it")
    for at, guess in enumerate(guesses):
        if guess is guesses[-1] or not _is_title(guess, guesses[at + 1 :]):
            return guess.number, guess.delimiter
    return 1, _NONE


def _is_title(line: _Guess, below: list[_Guess]) -> bool:
    under = below[0]
    apart, wider = under.number > line.number + 1, under.filled > line.filled
    if line.text.startswith("#"):
        title, doubt = True, line.is_names and line.filled == under.filled > 1
    elif not line.is_names:
        alone = line.filled == 1 or line.delimiter != under.delimiter
        title = (apart and under.is_names) or (alone and under.is_names and under.filled > 1)
        title |= (
            line.filled == 1
            and not under.is_names
            and any(g.is_names and g.filled > 1 for g in below[:5])
        )
        doubt = False
    else:
        title = line.filled == 1 and wider and under.is_names and (apart or len(line.cells) > 1)
        rest_differs = any(not guess.is_names for guess in below)
        doubt = not title and under.is_names and (wider or (apart and rest_differs))
    if doubt:
        raise BadTable(
            line.number,
            f"this line or line {under.number} could hold the headings; say which, as in "
            f"table: {{path: ..., header: {line.number}}}",
        )
    return title


def _tfs_lines(text: str) -> Iterator[Line]:
    for number, line in enumerate(io.StringIO(text), 1):
        if (line := line.strip()) and not line.startswith(("@", "$", "#")):
            if _TFS_CELL.sub("", line := line.removeprefix("* ").removeprefix("*\t")):
                raise BadTable(number, "has a quote that is not closed")
            yield Line(number, ["".join(parts) for parts in _TFS_CELL.findall(line)])
