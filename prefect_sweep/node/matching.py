"""Compares what two attempts wrote, byte for byte or number for number."""

import glob
import io
import math
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

from prefect_sweep.core.measuring import Match
from prefect_sweep.core.metrics import read_number
from prefect_sweep.node.layout import STDOUT, WORK
from prefect_sweep.node.untrusted import open_from_node

_CHUNK = 2**20
# Digits inside a word, as in `x86` or a checksum, are text.
_NUMBER = re.compile(r"((?<![\w.])[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?)")


def difference(rule: Match, attempt: str, reference: str) -> str | None:
    """The first way in which an attempt's files differ from the reference's. It quotes no text."""
    for name in _names(rule, attempt, reference):
        shown = "standard output" if name == STDOUT else name.removeprefix(f"{WORK}/")
        try:
            with _open(reference, name) as theirs, _open(attempt, name) as ours:
                how = (
                    _by_number(rule, ours, theirs)
                    if rule.rtol or rule.atol
                    else _by_byte(ours, theirs)
                )
        except OSError as error:
            return f"{shown} cannot be compared with the baseline's: {error.strerror}"
        if how:
            return f"{shown} differs from the baseline's {how}"
    return None


def _open(attempt: str, name: str) -> BinaryIO:
    return open_from_node(Path(attempt, name), Path(attempt).parent)


def _names(rule: Match, *attempts: str) -> Iterator[str]:
    if not rule.files:
        yield STDOUT
    for pattern in rule.files:
        found = {
            str(Path(name))
            for work in (Path(attempt, WORK) for attempt in attempts)
            for match in glob.glob(pattern, root_dir=work, recursive=True)
            for name in (
                match,
                *glob.glob(f"{glob.escape(match)}/**", root_dir=work, recursive=True),
            )
            if not (work / name).is_dir()
        }
        yield from (f"{WORK}/{name}" for name in sorted(found) or [pattern])


def _by_byte(ours: BinaryIO, theirs: BinaryIO) -> str | None:
    line = 1
    while (a := ours.read(_CHUNK)) == (b := theirs.read(_CHUNK)):
        if not a:
            return None
        line += a.count(b"\n")
    same = next(at for at, (x, y) in enumerate(zip_longest(a, b)) if x != y)
    line += a.count(b"\n", 0, same)
    return f"at line {line}"


def _by_number(rule: Match, ours: BinaryIO, theirs: BinaryIO) -> str | None:
    texts = (io.TextIOWrapper(file, "utf-8", "surrogateescape") for file in (ours, theirs))
    lines = [iter(lambda text=text: text.readline(64 * _CHUNK), "") for text in texts]  # type: ignore[misc]
    for number, (a, b) in enumerate(zip_longest(*lines, fillvalue=""), 1):
        if a == b:
            continue
        parts, expected = _NUMBER.split(a), _NUMBER.split(b)
        if [text.split() for text in parts[::2]] != [text.split() for text in expected[::2]]:
            return f"at line {number}, in more than its numbers"
        for got, wanted in zip(parts[1::2], expected[1::2], strict=True):
            if got != wanted and not _close(rule, got, wanted):
                return f"at line {number}: {got[:30]} is not close to {wanted[:30]}"
    return None


def _close(rule: Match, got: str, wanted: str) -> bool:
    try:
        return math.isclose(
            read_number(got), read_number(wanted), rel_tol=rule.rtol, abs_tol=rule.atol
        )
    except ValueError:
        return False
