"""Finds numbers in a job's output. Each function raises Unreadable, saying why not.

These run in the child process of node/cpu_limit.py, which starts without `site`. So this module
may import only the standard library and core/wording.py. Where a function takes `cut`, that says
that the text is only the end of a larger file.
"""

import json
import math
import re
from collections import deque
from contextlib import suppress
from typing import Any

from prefect_sweep.core.wording import printable

# No digit can be matched in two ways, so a long row of them takes no longer than reading it.
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# What lets a pattern run on over the words of other lines. `\s` alone only passes a line's end.
_SPANS_LINES = re.compile(r"\(\?[a-zA-Z]*s|\[\^|\\[nDWxuUN0]|\n|\[[^]]*\\[sS]|\|\\[sS]|\\[sS]\|")
# In characters: a match this near the start of a cut text may have lost its own beginning.
_NEAR_THE_CUT = 100
_LONGEST_QUOTE = 1000
MOST_REGIONS = 100_000


class Unreadable(ValueError):
    """A number could not be read. `reason` says why, and `quoted` is the text at fault.

    The two are kept apart, since the job's own text may hold a secret.
    """

    def __init__(self, reason: str, quoted: str = "") -> None:
        super().__init__(reason, quoted[:_LONGEST_QUOTE])
        self.reason, self.quoted = self.args

    def __str__(self) -> str:
        return f"{self.reason}: {self.quoted}" if self.quoted else str(self.reason)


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


def extract(regex: str, text: str, cut: bool = False) -> float:
    """Returns the number in the regex's last match: in its last group, or else the whole match."""
    return _number_in(_last_match(regex, _plain_lines(text), 0), cut)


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
        raise Unreadable("its regex has no whole match in the end of this very large file")
    if not match:
        raise Unreadable("its regex matches nothing")
    return read_number(match[match.re.groups] or "")


def extract_json(key: str, text: str, cut: bool = False) -> float:
    """Returns the number under a dotted key in JSON text.

    The text is read as one document, or else the last of its lines that has the key is.
    """
    lines = reversed(text.splitlines())
    if cut:  # an indented line is a part of a document whose beginning is lost
        candidates = [line for line in lines if line.startswith("{")]
    else:
        candidates = [text, *(line for line in lines if "{" in line[:20])]
    is_json = False
    for candidate in candidates:
        with suppress(json.JSONDecodeError, RecursionError, LookupError):
            document = json.loads(candidate)
            is_json = True
            found = _follow(document, key)
            return read_number(found if isinstance(found, str) else json.dumps(found))
    if cut:
        raise Unreadable(f"no line in the end of this very large file has the key `{key}`")
    raise Unreadable(f"it has no key `{key}`" if is_json else "it is not JSON")


def _follow(item: Any, path: str) -> Any:
    """Returns the part of a JSON document at a path, or raises LookupError.

    Keys and list positions are joined by dots, and a key may hold dots itself.
    """
    if isinstance(item, dict) and path in item:
        return item[path]
    step, _, rest = path.partition(".")
    if isinstance(item, list) and re.fullmatch("-?[0-9]+", step):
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
