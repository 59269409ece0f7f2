"""Compares what two attempts wrote, byte for byte or number for number."""

import io
import math
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO, NamedTuple

from prefect_sweep.core.analysis.extraction import read_number
from prefect_sweep.core.spec.measuring import Match
from prefect_sweep.core.wording import printable
from prefect_sweep.node.layout import STDOUT, WORK
from prefect_sweep.node.outputs import matching_paths
from prefect_sweep.node.untrusted import open_from_node

_CHUNK = 2**20
# Digits inside a word, as in `x86` or a checksum, are text.
_NUMBER = re.compile(r"((?<![\w.])[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?)")


class Difference(NamedTuple):
    """How an attempt's files differ from those of the baseline's attempt."""

    message: str
    lacking: str | None = None  # if it is a file that one of the two lacks: that one's directory


def difference(
    rule: Match, attempt: str, reference: str, may_quote: bool = True
) -> Difference | None:
    """Returns the first way in which an attempt's files differ from the reference's.

    Unless it may quote, as it must not where jobs have secrets, the message holds no number and no
    file's name that comes from a job.
    """
    compare = partial(_by_number, rule, may_quote) if rule.rtol or rule.atol else _by_byte
    for pattern, name in _names(rule, attempt, reference):
        shown = printable(name.removeprefix(f"{WORK}/")) if may_quote else pattern
        if name == STDOUT:
            shown = "standard output"
        try:
            with _open(reference, name) as theirs, _open(attempt, name) as ours:
                how = compare(ours, theirs)
        except OSError as error:
            lacking = [
                directory
                for directory in (reference, attempt)
                if not os.path.lexists(f"{directory}/{name}")
            ]
            message = f"{shown} cannot be compared with the baseline's: {error.strerror}"
            return Difference(message, lacking[0] if lacking else None)
        if how:
            return Difference(f"{shown} differs from the baseline's {how}")
    return None


def empty_in(rule: Match, attempt: str) -> str | None:
    """Returns the first of the rule's globs whose files are all empty in this attempt, if any.

    Empty files always match. Mostly the program wrote its output elsewhere, or not at all.
    """
    has_content: dict[str, bool] = {}
    for pattern, name in _names(rule, attempt):
        try:
            with _open(attempt, name) as file:
                is_filled = bool(file.read(_CHUNK).strip())
        except OSError:
            return None  # `difference` reports it
        has_content[pattern] = has_content.get(pattern, False) or is_filled
    empty = (pattern or "standard output" for pattern, filled in has_content.items() if not filled)
    return next(empty, None)


def _open(attempt: str, name: str) -> BinaryIO:
    return open_from_node(Path(attempt, name), Path(attempt).parent)


def _names(rule: Match, *attempts: str) -> Iterator[tuple[str, str]]:
    """Yields each of the rule's globs with each file at or under its matches, in any attempt.

    A glob without a match is yielded as a name itself, so that it counts as a missing file. A rule
    without globs compares standard output.
    """
    if not rule.files:
        yield "", STDOUT
    for pattern in rule.files:
        globs = pattern, f"{pattern.rstrip('/')}/**"
        wanted = [(attempt, glob) for attempt in attempts for glob in globs]
        found = {
            str(Path(name))
            for (attempt, _), names in zip(wanted, matching_paths(wanted), strict=True)
            for name in names
            if not os.path.isdir(Path(attempt, WORK, name))
        }
        for name in sorted(found) or [pattern]:
            yield pattern, f"{WORK}/{name}"


def _by_byte(ours: BinaryIO, theirs: BinaryIO) -> str | None:
    """Returns where two files first differ, as a phrase, or None if they are equal."""
    line = 1
    while (a := ours.read(_CHUNK)) == (b := theirs.read(_CHUNK)):
        if not a:
            return None
        line += a.count(b"\n")
    same = next(index for index, (x, y) in enumerate(zip_longest(a, b)) if x != y)
    line += a.count(b"\n", 0, same)
    return f"at line {line}"


def _by_number(rule: Match, may_quote: bool, ours: BinaryIO, theirs: BinaryIO) -> str | None:
    """Does what `_by_byte` does, but lets numbers differ within tolerance, and spacing too."""
    for number, (a, b) in enumerate(zip_longest(_lines(ours), _lines(theirs), fillvalue=""), 1):
        if a == b:
            continue
        # The even parts are the text between the numbers, and the odd ones the numbers.
        parts, expected = _NUMBER.split(a), _NUMBER.split(b)
        if [text.split() for text in parts[::2]] != [text.split() for text in expected[::2]]:
            return f"at line {number}, in more than its numbers"
        for got, wanted in zip(parts[1::2], expected[1::2], strict=True):
            if got != wanted and not _close(rule, got, wanted):
                how = f"{got[:30]} is not close to {wanted[:30]}"
                return f"at line {number}: {how if may_quote else 'a number is not close enough'}"
    return None


def _lines(file: BinaryIO) -> Iterator[str]:
    """Returns a file's lines as text. A huge line comes in pieces."""
    text = io.TextIOWrapper(file, "utf-8", "surrogateescape")
    return iter(lambda: text.readline(64 * _CHUNK), "")


def _close(rule: Match, got: str, wanted: str) -> bool:
    try:
        return math.isclose(
            read_number(got), read_number(wanted), rel_tol=rule.rtol, abs_tol=rule.atol
        )
    except ValueError:
        return False
