"""Finds JSON documents among other text. Like extraction.py, it imports only the standard library.

A log may hold a banner, documents of one line or of many, and more text. The danger is an inner
object of a document that is cut off or damaged: it parses well, and may have the same keys as the
whole. So the text is read once, from its start, and each opening bracket begins one of these:

- A *document*, which the parser takes. Reading goes on after it, and never inside it.
- A *broken* document, which the parser refuses. It reaches to where its brackets close, or else to
  the first line past the fault that is not indented under it.
- A *fragment*, which parses, but stands beside a key, a comma or a bracket of a larger document.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

# Integers are read as floats, since Python refuses one of thousands of digits.
_DECODER = json.JSONDecoder(parse_int=float)
_FIRST_WINDOW = 512
_LONGEST_WORD = 16  # an error in a word or an escape that a window splits is reported at its start
_NEIGHBOURHOOD = 200  # how many characters before a document may show that it is a fragment

# The closing quote is optional, so that a string that never ends is passed only once.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
# How C and Fortran print what is not finite. Windows adds a reason, as in `-nan(ind)`.
_NOT_FINITE = r"(?i:[-+]?\b(?:nan(?:\(\w*\))?|inf(?:inity)?)(?!\w))"
_STRING_OR_NOT_FINITE = re.compile(f"{_STRING}|{_NOT_FINITE}")
_HAS_NOT_FINITE = re.compile(r"nan|inf(?!o)")
# Most square brackets in a log open no list, as in `[INFO]`, `[12:30:01]` and `[0] ready`.
_OPENING = re.compile(r'\{|\[\s*+(?:[\[{"]|[-+.\w]++\s*+,|[-+.\d][-+.\w]*+\s*+\][ \t]*+$)', re.M)
_INDENT = re.compile(r"[ \t]*")
_REST_OF_LINE = re.compile(r"[ \t]*+$", re.M)
_STRUCTURE = re.compile(_STRING + r'|[][{}]|\n(?P<indent>[ \t]*+)(?=[^\s"\]},])')
_AFTER_KEY = re.compile(r'(?:^|[{,])[ \t]*+"[^"\n]*+"\s*+:\s*+\Z', re.M)
_AFTER_COMMA = re.compile(r"[]}\"\d],\s*+\Z")
_BEFORE_CLOSING = re.compile(r"\s*+[]}]")
_BEFORE_COMMA = re.compile(r"\s*+,")


class Piece(NamedTuple):
    """A stretch of a text that is a JSON document or, unless `is_whole`, only a part of one."""

    start: int
    end: int
    is_whole: bool
    value: Any = None
    is_line: bool = False  # whether it takes up exactly one line


class _Fault(ValueError):
    """The text stops being JSON at `position`."""

    def __init__(self, position: int) -> None:
        self.position = position


def mended(text: str) -> str:
    """Returns the text with words like `-nan` and `inf` spelt as Python's parser takes them."""
    if not _HAS_NOT_FINITE.search(text.lower()):
        return text
    return "\n".join(
        _STRING_OR_NOT_FINITE.sub(_respell, line) if _HAS_NOT_FINITE.search(line.lower()) else line
        for line in text.split("\n")
    )


def _respell(match: re.Match[str]) -> str:
    word = match[0]
    if word.startswith('"'):
        return word
    if "nan" in word.lower():
        return "NaN"
    return "-Infinity" if word.startswith("-") else "Infinity"


def pieces(text: str, cut: bool) -> Iterator[Piece]:
    """Yields the documents in a mended text, and the parts of documents, in their order.

    With `cut`, the text may begin inside a document, so nothing that is indented counts as whole.
    """
    position = searched = 0
    first_word = indent = _end_of_indent(text, 0)  # both are of the line that is being read
    follows_damage = cut
    while opening := _OPENING.search(text, position):
        start = opening.start()
        if line_start := text.rfind("\n", searched, start) + 1:
            first_word = _end_of_indent(text, line_start)
            indent = first_word - line_start
        searched = start
        try:
            value, position = _parse(text, start)
        except _Fault as fault:
            position, is_closed = _end_of_broken(text, start, fault.position, indent)
            follows_damage |= not is_closed
            yield Piece(start, position, is_whole=False)
            continue
        is_alone = start == first_word and bool(_REST_OF_LINE.match(text, position))
        if (cut and indent) or _is_fragment(text, start, position, follows_damage):
            yield Piece(start, position, is_whole=False)
        elif is_alone or isinstance(value, dict) or isinstance(value[0], dict):
            is_line = is_alone and text.find("\n", start, position) < 0
            yield Piece(start, position, True, value, is_line)


def last_lines(text: str, word: str) -> Iterator[Any]:
    """Yields the one-line documents that may hold a word, from the last backwards.

    This is a short cut for a long log, and needs no mended text. It ends at the first line that may
    be a fragment, since only `pieces` can tell.
    """
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        line = text[start:end]
        if (word in line or "\\" in line) and line.lstrip().startswith(("{", "[")):
            before = text[max(0, start - _NEIGHBOURHOOD) : start].rstrip()
            if before.endswith(("[", ",", ":")) or _is_fragment(text, start, end, True):
                return
            with suppress(ValueError, RecursionError):
                yield _DECODER.decode(mended(line))
        end = start - 1


def holds_line(text: str, piece: Piece) -> bool:
    """Returns whether a part of a document has a line that would pass for a document by itself."""
    for line in text[piece.start : piece.end].split("\n"):
        if line.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                _DECODER.decode(line)
                return True
    return False


def _end_of_indent(text: str, line_start: int) -> int:
    indent = _INDENT.match(text, line_start)
    return indent.end() if indent else line_start


def _parse(text: str, start: int) -> tuple[Any, int]:
    """Returns the document that begins at `start`, and where it ends. Raises _Fault.

    Python's parser counts all lines before an error, which would be quadratic in a log with many.
    So it is given a window of the text, which grows for as long as the error is at its end. The
    line break after the window puts the error there for an open string too.
    """
    size = _FIRST_WINDOW
    while True:
        try:
            value, length = _DECODER.raw_decode(text[start : start + size] + "\n")
        except RecursionError:
            raise _Fault(len(text)) from None
        except json.JSONDecodeError as error:
            if error.pos < size - _LONGEST_WORD or start + size >= len(text):
                raise _Fault(start + error.pos) from None
            size *= 8
        else:
            return value, start + length


def _end_of_broken(text: str, start: int, fault: int, indent: int) -> tuple[int, bool]:
    """Returns where a broken document ends, and whether its brackets have closed there."""
    depth = 0
    for token in _STRUCTURE.finditer(text, start):
        if token["indent"] is not None:
            if token.end() >= fault and len(token["indent"]) <= indent:
                return token.start(), False
        elif token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
            if depth == 0:
                return token.end(), True
    return len(text), False


def _is_fragment(text: str, start: int, end: int, follows_damage: bool) -> bool:
    """Whether what stands around a document shows it to be a part of a larger one.

    A comma shows that only after damage, since some programs end each JSON line with one.
    """
    earliest = max(0, start - _NEIGHBOURHOOD)
    before = text[earliest:start].rstrip()
    if _BEFORE_CLOSING.match(text, end):
        return True
    if before.endswith(":") and _AFTER_KEY.search(text, earliest, start):
        return True
    return follows_damage and bool(_BEFORE_COMMA.match(text, end) or _AFTER_COMMA.search(before))
