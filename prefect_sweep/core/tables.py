"""Reads a table of points from CSV, TSV or TFS. What could be read in two ways is refused."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from prefect_sweep.core.errors import suggest
from prefect_sweep.core.values import to_number

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FORTRAN = re.compile(r"[-+]?([0-9]*[.,][0-9]*[dD][-+]?[0-9]+|[0-9]+[dD][-+][0-9]+)")
_WITH_COMMA = re.compile(r"[-+]?([0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?")
# These may as well have thousands separators.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+") for mark in ".,"}
_GROUPED_FRACTION = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+\.[0-9]+")
_TFS_CELL = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^\s"']\S*))(?=\s|$)""")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


class BadTable(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class TooManyRows(Exception):
    pass


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read(
    text: str, columns: Mapping[str, str], decimal: str | None, most: int
) -> tuple[list[str], list[tuple[str, ...]]]:
    """The names and the rows. `columns` chooses some, and gives each name's heading."""
    text = re.sub(r"\r\n?", "\n", text.translate(_INVISIBLE))
    is_tfs = bool(re.search(r"(?m)^\s*\*\s.*\n\s*\$\s+%", text))
    delimiter = None if is_tfs else _delimiter(text)

    def split() -> Iterator[_Line]:
        return _tfs_lines(text) if is_tfs else _from_heading(_lines(text, delimiter))

    if sum(1 for _ in islice(split(), most + 2)) > most + 1:
        raise TooManyRows
    heading, *lines = [*split()] or [_Line(1, [])]
    lines = [line for line in lines if line.cells != heading.cells]  # as in files that were joined
    if not lines:
        raise BadTable(heading.number, "has no rows under its headings")
    chosen = _chosen(heading, lines, columns)
    cells = {name: [_cell(line, at, heading) for line in lines] for name, at in chosen.items()}
    numbers = [line.number for line in lines]
    mark = "." if is_tfs else decimal or _decimal_mark(cells, numbers, delimiter)
    tidied = [_tidied(name, column, numbers, mark, bool(decimal)) for name, column in cells.items()]
    rows: dict[tuple[str, ...], int] = {}
    for number, row in zip(numbers, zip(*tidied, strict=True), strict=True):
        if (first := rows.setdefault(row, number)) != number:
            raise BadTable(number, f"is the same point as line {first}; use `repeats` for that")
    return list(chosen), list(rows)


def _lines(text: str, delimiter: str | None) -> Iterator[_Line]:
    """Without empty rows, and without empty cells at a row's end."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter or "\x1f", skipinitialspace=True, strict=True
    )
    start = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            width = len(cells)
            while width and not cells[width - 1]:
                width -= 1
            if width:
                yield _Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise BadTable(
            start, f"has a quote that is not closed, or is misplaced ({error})"
        ) from None


def _filled(line: _Line) -> int:
    return sum(map(bool, line.cells))


def _from_heading(lines: Iterator[_Line]) -> Iterator[_Line]:
    """Passes over titles, comments and Excel's `sep=` line."""
    first = list(islice(lines, 50))
    widest = max(map(_filled, first), default=0)
    start = 0
    for line, following in pairwise(first):
        remark = re.match(r"#|sep=.?$", line.cells[0])
        worded = not _NAME.fullmatch(line.cells[0]) and _NAME.fullmatch(following.cells[0])
        apart = following.number > line.number + 1 and _NAME.fullmatch(following.cells[0])
        if not (
            remark
            or (
                _filled(line) == 1
                and (widest > 1 or (not start and (worded or apart) and " " in line.cells[0]))
            )
        ):
            break
        start += 1
    yield from first[start:]
    yield from lines


def _delimiter(text: str) -> str | None:
    """The one that splits most of the first lines alike, and makes their headings names."""
    if stated := re.match(r'\s*"?sep=(.)', text):
        return stated[1]
    start, scores = text[: 2**20].rpartition("\n")[0] if len(text) > 2**20 else text, {}
    for delimiter in ("\t", ";", ","):
        try:
            lines = list(islice(_from_heading(_lines(start, delimiter)), 50))
        except BadTable:
            continue
        widths = Counter(len(line.cells) for line in lines)
        if lines and (width := len(lines[0].cells)) > 1:
            named = all(_NAME.fullmatch(cell) for cell in lines[0].cells if cell)
            whole = _first_line(start, delimiter) == lines[0].number
            if named or whole or (widths[width] == len(lines) > 1 and not _is_one_column(start)):
                scores[delimiter] = named, widths[width] / len(lines)
    if scores:
        return max(scores, key=scores.__getitem__)
    heading = start.lstrip().partition("\n")[0]
    return next((delimiter for delimiter in "\t;," if delimiter in heading), None)


def _first_line(text: str, delimiter: str) -> int:
    return next(_lines(text, delimiter)).number


def _is_one_column(text: str) -> bool:
    """Whether a name stands alone above the rest, as above numbers with decimal commas."""
    return bool(_NAME.fullmatch(text.lstrip().partition("\n")[0].strip(' "')))


def _tfs_lines(text: str) -> Iterator[_Line]:
    for number, line in enumerate(io.StringIO(text), 1):
        if (line := line.strip()) and not line.startswith(("@", "$", "#")):
            if _TFS_CELL.sub("", line := line.removeprefix("* ").removeprefix("*\t")):
                raise BadTable(number, "has a quote that is not closed")
            yield _Line(number, ["".join(parts) for parts in _TFS_CELL.findall(line)])


def _chosen(heading: _Line, lines: Sequence[_Line], columns: Mapping[str, str]) -> dict[str, int]:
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
        if used and not _NAME.fullmatch(name):
            raise BadTable(
                heading.number,
                f"the heading `{name}` of column {at + 1} is not a name of letters, digits and "
                "`_`. "
                "The first line must name the columns; to choose or rename some, write "
                "table: {path: ..., columns: {NAME: HEADING}}",
            )
    return {name: at for at, name in enumerate(headings) if name}


def _cell(line: _Line, at: int, heading: _Line) -> str:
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


def _decimal_mark(cells: Mapping[str, list[str]], numbers: list[int], delimiter: str | None) -> str:
    """Only semicolons make decimal commas the rule."""
    with_commas = [
        (number, cell)
        for column in cells.values()
        if any("," in cell for cell in column) and all(map(_is_numeric, filter(None, column)))
        for number, cell in zip(numbers, column, strict=True)
        if "," in cell
    ]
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
