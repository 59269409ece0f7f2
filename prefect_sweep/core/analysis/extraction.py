"""Finds numbers in a job's output. Each function raises Unreadable, saying why not.

These run in the child process of node/cpu_limit.py, which starts without `site`. So this module
may import only the standard library, json_documents.py and core/wording.py. Where a function takes
`cut`, that says that the text is only the end of a larger file. `take` says what is made of several
matches.
"""

import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal

from prefect_sweep.core.analysis import json_documents
from prefect_sweep.core.analysis.json_documents import Piece
from prefect_sweep.core.wording import printable

# No digit can be matched in two ways, so a long row of them takes no longer than reading it.
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# What lets a pattern run on over the words of other lines. `\s` alone only passes a line's end.
_SPANS_LINES = re.compile(r"\(\?[a-zA-Z]*s|\[\^|\\[nDWxuUN0]|\n|\[[^]]*\\[sS]|\|\\[sS]|\\[sS]\|")
# In characters: a match this near the start of a cut text may have lost its own beginning.
_NEAR_THE_CUT = 100
_LONGEST_QUOTE = 1000
MOST_REGIONS = 100_000
_POSITION = re.compile("-?[0-9]+")

Take = Literal["first", "last", "min", "max", "sum", "mean"]
_COMBINATIONS: dict[Take, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "sum": math.fsum,
    "mean": lambda numbers: math.fsum(numbers) / len(numbers),
}


class Unreadable(ValueError):
    """A number could not be read. `reason` says why, and `quoted` is the text at fault.

    The two are kept apart, since the job's own text may hold a secret.
    """

    def __init__(self, reason: str, quoted: str = "") -> None:
        super().__init__(reason, quoted[:_LONGEST_QUOTE])
        self.reason, self.quoted = self.args

    def __str__(self) -> str:
        return f"{self.reason}: {self.quoted}" if self.quoted else str(self.reason)


class NoMatch(Unreadable):
    """The text has nothing that a metric's regex or key finds."""


def read_number(text: str) -> float:
    """Returns the finite number that a text spells, allowing for blanks around it."""
    text = text.strip()
    if not text:
        raise Unreadable("not a finite number: it is empty")
    # Fortran writes the exponent of a double with a D.
    spelt = text.replace("\N{MINUS SIGN}", "-").replace("d", "e").replace("D", "e")
    if not (_NUMBER.fullmatch(spelt) and math.isfinite(float(spelt))):
        raise Unreadable("not a finite number", text)
    return float(spelt)


def extract(regex: str, text: str, cut: bool = False, take: Take = "last") -> float:
    """Returns the number that a regex finds: in its group, or else in its whole match."""
    _refuse_part(cut, take)
    lines = _plain_lines(text)
    if take == "last":
        return _number_in(_last_match(regex, lines, 0), cut)
    matches = re.finditer(regex, lines, re.MULTILINE)
    return _combine((match[match.re.groups] or "" for match in matches), take)


def _refuse_part(cut: bool, take: Take) -> None:
    """Raises Unreadable if only the end of a file is at hand, and that is not enough."""
    if cut and take != "last":
        raise Unreadable(
            f"only the end of this very large file is read, but `take: {take}` needs all"
        )


def _combine(matches: Iterator[str], take: Take) -> float:
    """Returns the first of the matches' numbers, or one that is made of them all.

    Each match that is needed must be a finite number, since to skip a NaN would flatter the job.
    """
    numbers = []
    for place, match in enumerate(matches, 1):
        try:
            numbers.append(read_number(match))
        except Unreadable as error:
            raise Unreadable(f"match {place:,} is {error.reason}", error.quoted) from None
        if take == "first":
            return numbers[0]
    if not numbers:
        raise NoMatch("its regex matches nothing")
    try:
        return _COMBINATIONS[take](numbers)
    except OverflowError:
        raise Unreadable("the sum of its matches is not a finite number") from None


def keeps_to_lines(regex: str) -> bool:
    """Returns whether a regex's last match can be found without the lines far above it.

    In doubt, the answer is no.
    """
    return not _SPANS_LINES.search(regex)


def extract_from_end(regex: str, text: str, cut: bool) -> float:
    """As `extract`, for a regex that keeps to lines, but without reading more than it must.

    It searches ever more of the last lines, and always whole ones. So a very long line is
    searched only if there is no match below it.
    """
    lines = _plain_lines(text)
    match = None
    size = 256
    while not match and size < len(lines):
        line_break = lines.find("\n", len(lines) - size)
        if line_break >= 0:
            match = _last_match(regex, lines, line_break + 1)
        size *= 2
    return _number_in(match or _last_match(regex, lines, 0), cut)


def _plain_lines(text: str) -> str:
    """Returns the text without terminal escapes, and with each carriage return as a line's end."""
    return printable(text.replace("\r\n", "\n").replace("\r", "\n"))


def _last_match(regex: str, lines: str, start: int) -> re.Match[str] | None:
    matches = deque(re.compile(regex, re.MULTILINE).finditer(lines, start), maxlen=1)
    return matches[0] if matches else None


def _number_in(match: re.Match[str] | None, cut: bool) -> float:
    if cut and (not match or match.start() < _NEAR_THE_CUT):
        raise NoMatch("its regex has no whole match in the end of this very large file")
    if not match:
        raise NoMatch("its regex matches nothing")
    return read_number(match[match.re.groups] or "")


def extract_json(key: str, text: str, cut: bool = False, take: Take = "last") -> float:
    """Returns the number under a dotted key in the JSON documents that a text holds."""
    _refuse_part(cut, take)
    text = _plain_lines(text)
    if take != "last":
        return _combine(_every_item(key, json_documents.mended(text)), take)
    if not cut:
        for document in json_documents.last_lines(text, _last_name(key)):
            with suppress(LookupError):
                return read_number(_spelt(_follow(document, key)))
    return read_number(_last_item(key, json_documents.mended(text), cut))


def _last_item(key: str, text: str, cut: bool) -> str:
    """Returns what the last JSON line with the key has there, or else the last document with it.

    Lines go first because a spec that has read them must not begin to read a summary below them.
    """
    last = last_line = None
    for piece, item in _items(key, text, cut):
        last = piece, item
        if piece.is_line:
            last_line = item
        elif not piece.is_whole and json_documents.holds_line(text, piece):
            last_line = None  # a later line may have been swallowed by one that was cut off
    if last_line is not None:
        return last_line
    assert last
    return _whole(*last, text, cut)


def _every_item(key: str, text: str) -> Iterator[str]:
    for piece, item in _items(key, text, cut=False):
        yield _whole(piece, item, text, cut=False)


def _whole(piece: Piece, item: str, text: str, cut: bool) -> str:
    """Returns the item of a piece, or raises Unreadable if that is only a part of a document."""
    if piece.is_whole:
        return item
    if cut:
        raise Unreadable("its key is in no whole document in the end of this very large file")
    line = text.count("\n", 0, piece.start) + 1
    raise Unreadable(f"what begins on line {line:,} is not JSON, or only a part of a document")


def _items(key: str, text: str, cut: bool) -> Iterator[tuple[Piece, str]]:
    """Yields each document that has the key, with the text of its item. Raises NoMatch for none.

    A part of a document is yielded too, with no item, if it may have had the key.
    """
    mention = re.compile(rf'[".]{re.escape(name)}[".]' if (name := _last_name(key)) else "")
    has_match = False
    other_document = None
    for piece in json_documents.pieces(text, cut):
        if piece.is_whole:
            try:
                item = _spelt(_follow(piece.value, key))
            except LookupError:
                other_document = piece
                continue
        elif mention.search(text, piece.start, piece.end):
            item = ""
        else:
            continue
        has_match = True
        yield piece, item
    if not has_match:
        raise _no_key(key, other_document, cut)


def _no_key(key: str, document: Piece | None, cut: bool) -> NoMatch:
    """Returns the error for a key that no document has. `document` is the last one."""
    if cut:
        return NoMatch(f"no document in the end of this very large file has the key `{key}`")
    if document is None:
        return NoMatch("it is not JSON, and holds none")
    if path := _nested_path(document.value, key):
        return NoMatch(f"it has no key `{key}`, but has a nested one", path)
    return NoMatch(f"it has no key `{key}`")


def _nested_path(document: Any, key: str) -> str | None:
    """Returns the full path of a key that lies deeper. Of a list, only the last item is tried."""
    waiting = deque([("", document)])
    while waiting:
        path, item = waiting.popleft()
        with suppress(LookupError):
            _follow(item, key)
            return path + key
        if isinstance(item, dict):
            waiting.extend((f"{path}{name}.", inner) for name, inner in item.items())
        elif isinstance(item, list) and item:
            waiting.append((f"{path}-1.", item[-1]))
    return None


def _last_name(key: str) -> str:
    """Returns the last step of a path that is no list position, or "" if all are."""
    names = [step for step in key.split(".") if not _POSITION.fullmatch(step)]
    return names[-1] if names else ""


def _spelt(item: Any) -> str:
    return item if isinstance(item, str) else json.dumps(item)


def _follow(item: Any, path: str) -> Any:
    """Returns the part of a JSON document at a path, or raises LookupError.

    Keys and list positions are joined by dots, and a key may hold dots itself.
    """
    if isinstance(item, dict) and path in item:
        return item[path]
    step, _, rest = path.partition(".")
    if isinstance(item, list) and _POSITION.fullmatch(step):
        return _follow(item[int(step)], rest) if rest else item[int(step)]
    if isinstance(item, dict) and rest:
        return _follow(item[step], rest)
    raise KeyError(path)


def extract_regions(separator: str, text: str) -> dict[str, float]:
    """Reads lines of a label, the separator and seconds. Returns the seconds of each label.

    A label that comes again is a region that ran again, so its times are added.
    """
    seconds: dict[str, float] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, time = _region(line.strip(), separator)
        except Unreadable as error:
            raise Unreadable(f"line {number}: {error.reason}", error.quoted) from None
        seconds[label] = seconds.get(label, 0) + time
        if len(seconds) > MOST_REGIONS:
            raise Unreadable(f"it has more than {MOST_REGIONS:,} labels")
    if not all(map(math.isfinite, seconds.values())):
        raise Unreadable("the sum of a label's times is not a finite number")
    return seconds


def _region(line: str, separator: str) -> tuple[str, float]:
    label, _, value = line.rpartition(separator)
    if not (label := printable(label).strip()):
        raise Unreadable(f"it is not label{separator}seconds")
    if (time := read_number(printable(value))) < 0:
        raise Unreadable("a time cannot be negative")
    return label, time
