r"""Finds a job's secrets in its text, and puts `***` in their place.

A secret seldom comes back as it was given. `grep --color` puts escape sequences inside it, a
logger wraps it over two lines, `set -x` writes its quote as '\'', JSON doubles its backslash,
UTF-16 puts a NUL after each letter, and a limit cuts it short. Three ideas cover these:

1. Text is compared by its *skeleton*: in lower case, and without the characters that such
   changes add, which are escape sequences, blanks, controls, quotes, backslashes and frames.
2. A secret has several *spellings*, for the encodings that change its letters: JSON's and
   Python's escapes, bash's octal ones, URL and HTML encoding, base64 and hex.
3. Any eight characters in a row from the skeleton of a spelling count as the secret, wherever
   the rest of it may be. Shorter secrets must match whole.

All this needs the secret's value. A mask that lacks one passes none of the job's free text.
backends/secret_fingerprints.py decides which kind of mask a job gets.
"""

import base64
import html
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from urllib.parse import quote, quote_plus

from prefect_sweep.core.analysis.extraction import read_number

MASK = "***"
UNSURE = "the job's secrets are unset or have changed, or are not on record"

_NOISE = (
    r"(?:\x1b|\\x1b|\\033|\\u001b|\\[eE])(?:\[[0-9;:?]{0,40}[a-zA-Z]|\(B)"  # also inside a `repr`
    r"|[\s\x00-\x1f\x7f-\x9f'\"\\|\u2500-\u257f\ufeff\ufffd]"
)
_NOISES = re.compile(_NOISE)
_NOISE_OR_CHARACTER = re.compile(f"{_NOISE}|(.)", re.DOTALL)
_JSON_VALUE = re.compile(r'":\s*"([^"\\]{6,})"')
# Words and small numbers, as in `val_loss`, `top-5` or `src/solve.c`.
_ORDINARY_WORD = re.compile(r"[A-Za-z]{0,20}[0-9]{0,2}|[0-9]{1,5}")

# Lengths, in characters of a skeleton.
_PIECE = 8  # this much of a secret is masked anywhere
_PIECE_IN_NAME = 12  # longer, since a metric may well share a word with a secret URL
_SHORTEST = 4  # shorter secrets are masked only where they stand letter for letter
_AT_EDGE = 3  # this much is masked where a text may have been cut
_WIDEST_GAP = 80  # between the two parts of a wrapped secret
# In characters of the text: what a stream remembers, which is enough for a piece full of noise.
_CONTEXT = 512

Span = tuple[int, int]  # a start and an end, as in a slice


def _skeleton(text: str) -> str:
    """Returns the text in lower case, without escape sequences, blanks, quotes and the like."""
    return _lower(_NOISES.sub("", text))


def _lower(text: str) -> str:
    """Puts only ASCII letters in lower case, since some others would change the text's length."""
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def _positions(text: str) -> list[int]:
    """Where each character of the text's skeleton stands in the text."""
    return [match.start() for match in _NOISE_OR_CHARACTER.finditer(text) if match[1]]


def _spellings(secret: str) -> Iterator[str]:
    """Yields the secret in each encoding in which a job may print it."""
    data = secret.encode(errors="surrogateescape")
    yield secret
    yield json.dumps(secret)
    yield json.dumps(secret, ensure_ascii=False)
    yield repr(secret)
    yield repr(data).removeprefix("b")
    yield "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in data)  # bash's $'...'
    yield "".join(chr(byte) if byte < 128 else "?" for byte in data)  # a running Ray job's log
    yield data.decode("latin-1")
    yield data.decode("ascii", "ignore")
    yield quote(data)
    yield quote(data, safe="")
    yield quote_plus(data)
    yield html.escape(secret)
    yield data.hex()
    # Base64 takes three bytes at a time, so the spelling depends on what stands before the
    # secret. The characters at either end, which hold bits of its neighbours, are left off.
    for before, mixed in enumerate((0, 2, 3)):
        end = (before + len(data)) * 8 // 6
        yield base64.b64encode(bytes(before) + data).decode()[mixed:end]
        yield base64.urlsafe_b64encode(bytes(before) + data).decode()[mixed:end]


def _parts(secret: str) -> list[str]:
    """What a job may print of a secret by itself: a key's line, or a value in a JSON file."""
    return [*secret.splitlines(), *_JSON_VALUE.findall(secret)]


def number_of(secret: str) -> float | None:
    """The value that a metric would have if a job printed this secret in its place."""
    with suppress(ValueError):
        return read_number(secret)
    return None


def _occurrences(wanted: Iterable[str], text: str) -> Iterator[Span]:
    for part in wanted:
        start = text.find(part)
        while start >= 0:
            yield start, start + len(part)
            start = text.find(part, start + 1)


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Returns the spans in order, with those that touch or overlap joined."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _replaced(text: str, spans: Iterable[Span], start: int, end: int) -> str:
    """Returns `text[start:end]`, with a mask for each of the merged spans that reaches into it."""
    pieces = []
    for first, last in spans:
        if first < end and last > start and start < end:
            pieces += [text[start:first], MASK]
            start = last
    return "".join([*pieces, text[start:end]])


class Mask:
    """The secrets of one job, as far as they are known."""

    def __init__(
        self,
        secrets: Collection[str] = (),
        knows_all_secrets: bool = True,
        is_secret: Callable[[str], bool] = lambda text: False,
    ) -> None:
        """`knows_all_secrets` says that `secrets` are all that the job had.

        `is_secret` recognises a secret whose value is not among them, or the `repr` of its number.
        """
        self.knows_all_secrets = knows_all_secrets
        self._is_secret = is_secret
        self._secrets = {secret.strip() for secret in secrets} - {""}
        self._numbers = {number_of(secret) for secret in self._secrets}

    @property
    def hides_nothing(self) -> bool:
        """Whether the job is known to have had no secrets."""
        return self.knows_all_secrets and not self._secrets

    @cached_property
    def _skeletons(self) -> set[str]:
        """The skeletons of all spellings and parts of the secrets, but for the very short."""
        texts = [text for s in self._secrets for text in (*_spellings(s), *_parts(s))]
        return {skeleton for skeleton in map(_skeleton, texts) if len(skeleton) >= _SHORTEST}

    @cached_property
    def _short(self) -> list[str]:
        """The skeletons that are shorter than a piece, and so must match whole."""
        return [skeleton for skeleton in self._skeletons if len(skeleton) < _PIECE]

    @cached_property
    def _pieces(self) -> set[str]:
        """Every run of `_PIECE` characters in any of the skeletons."""
        return {
            skeleton[start : start + _PIECE]
            for skeleton in self._skeletons
            for start in range(len(skeleton) - _PIECE + 1)
        }

    @cached_property
    def _wraps(self) -> list[re.Pattern[str]]:
        """Patterns for a secret that is wrapped near either end, with a logger's columns between.

        What is left on one of the lines is then too short to be known by itself.
        """
        patterns = []
        for skeleton in map(_skeleton, self._secrets):
            for cut in range(_AT_EDGE, len(skeleton) - _AT_EDGE + 1):
                if min(cut, len(skeleton) - cut) < _PIECE:
                    left = skeleton[max(0, cut - _PIECE) : cut]
                    right = skeleton[cut : cut + _PIECE]
                    gap = f".{{1,{_WIDEST_GAP}}}?"
                    patterns.append(re.compile(f"({re.escape(left)}){gap}({re.escape(right)})"))
        return patterns

    def hide(self, text: str) -> str:
        """The text with its secrets masked, as far as they are known."""
        if not self._secrets:
            return text
        return _replaced(text, _merged([*self.find(text), *self._at_edges(text)]), 0, len(text))

    def quote(self, text: str) -> str:
        """Returns a job's free text for a message: masked, or left out if a secret is unknown."""
        return self.hide(text) if self.knows_all_secrets else f"(left out, since {UNSURE})"

    def find(self, text: str) -> list[Span]:
        """Returns the spans of the text that hold a secret or a piece of one, in order."""
        skeleton = _skeleton(text)
        pieces = self._pieces
        starts = range(len(skeleton) - _PIECE + 1)
        found = [(i, i + _PIECE) for i in starts if skeleton[i : i + _PIECE] in pieces]
        found += _occurrences(self._short, skeleton)
        for wrap in self._wraps:
            found += [match.span(half) for match in wrap.finditer(skeleton) for half in (1, 2)]
        # `found` counts in characters of the skeleton, and `spans` in those of the text.
        spans = list(_occurrences(self._secrets, text))
        if found:
            positions = _positions(text)
            spans += [(positions[start], positions[end - 1] + 1) for start, end in _merged(found)]
        return _merged(spans)

    def _at_edges(self, text: str) -> Iterator[Span]:
        """Yields the spans of a secret's end at the text's start, and of its start at the end.

        The text may have been cut there, leaving less than a piece.
        """
        head = text[:_CONTEXT]
        skeleton = _skeleton(head)
        for size in range(_AT_EDGE, min(_PIECE, len(skeleton) + 1)):
            if any(secret.endswith(skeleton[:size]) for secret in self._skeletons):
                yield 0, _positions(head)[size - 1] + 1
        if (start := self.begun_at(text)) is not None:
            yield start, len(text.rstrip("\n'\""))

    def begun_at(self, text: str) -> int | None:
        """Where the text's last few characters start, if they are how a secret begins."""
        tail = text[-_CONTEXT:]
        skeleton = _skeleton(tail)
        for size in reversed(range(_AT_EDGE, min(_PIECE, len(skeleton) + 1))):
            if any(secret[:-1].startswith(skeleton[-size:]) for secret in self._skeletons):
                return len(text) - len(tail) + _positions(tail)[-size]
        return None

    def allows_name(self, name: str) -> bool:
        """Whether a name that the job chose for a metric, a region or a file may be stored.

        Results would be lost if a mask that lacks a secret allowed none, as when cron collects
        them. So it allows those that look like ordinary names and hold no secret as it was given.
        """
        if self.hides_nothing:
            return True
        if self._holds_known_secret(name):
            return False
        if self.knows_all_secrets:
            return True
        words = re.split(r"[-_./:@() ]", name)
        if len(name) > 100 or not all(map(_ORDINARY_WORD.fullmatch, words)):
            return False
        parts = (name[start:end] for end in range(len(name) + 1) for start in range(end))
        return not any(map(self._is_secret, parts))

    def _holds_known_secret(self, name: str) -> bool:
        """Returns whether a name holds a whole secret, or `_PIECE_IN_NAME` characters of one."""
        if name in self._secrets or any(s in name for s in self._secrets if len(s) >= _SHORTEST):
            return True
        found = [_skeleton(name[start:end]) for start, end in self.find(name)]
        return any(len(part) >= _PIECE_IN_NAME or part in self._skeletons for part in found)

    def allows_number(self, number: float) -> bool:
        """Whether a value is neither a secret nor a long row of digits from one."""
        if self.hides_nothing:
            return True
        digits = repr(abs(number)).removesuffix(".0")
        if len(digits) >= _PIECE and any(digits in secret for secret in self._secrets):
            return False
        return number not in self._numbers and not self._is_secret(repr(number))


class MaskedStream:
    """Masks a log that comes in chunks, whose borders may fall inside a secret.

    It holds back the last word until a blank follows, and an ending that may be the start of a
    wrapped secret. It also remembers what it has let through, to know the rest of a secret by it.
    """

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._passed = ""  # the end of what has been shown, before it was masked
        self._held = ""  # what has come, but cannot be shown yet

    def add(self, chunk: str, last: bool = False) -> str:
        """Takes a chunk, and returns the masked text that can be shown now. `last` flushes it."""
        if self._mask.hides_nothing:
            return chunk
        text = self._passed + self._held + chunk
        start = len(self._passed)
        spans = self._mask.find(text)
        end = len(text) if last else max(start, self._safe_end(text, spans))
        self._passed = text[:end][-_CONTEXT:]
        self._held = text[end:]
        return _replaced(text, spans, start, end)

    def _safe_end(self, text: str, spans: list[Span]) -> int:
        """Returns how much of the text can be shown without parting a secret from its rest."""
        earliest = max(0, len(text) - _CONTEXT)
        end = max(earliest, *(text.rfind(blank) + 1 for blank in " \t\r\n"))
        begun = self._mask.begun_at(text[:end])
        if begun is not None:
            end = begun
        # A secret that is still arriving gets one mask, not one for each chunk.
        for first, last in spans:
            straddles_end = first < end < last
            if straddles_end and first >= earliest:
                return first
        return end
