"""Applies a config's regular expressions within a limit of CPU time.

The matching runs in the child process of node/cpu_limit.py, so this module may import only the
standard library and our modules that do the same.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from prefect_sweep.node.cpu_limit import call_within

SECONDS = 3.0


class Found(NamedTuple):
    """A match in one of a log's lines."""

    line: int  # counted from 1
    captured: str  # the group `run_id`, or else the first group that holds text
    rest: str  # what follows the match in its line


def named_groups(pattern: str, text: str) -> dict[str, str] | None:
    """The named groups, if the pattern matches the whole text. Raises TooSlow."""
    return call_within(SECONDS, _named_groups, pattern, text)


def rewritten(rewrites: Mapping[str, str | None], text: str) -> str:
    """The text after each pattern was replaced, in their order. Raises TooSlow."""
    return call_within(SECONDS, _rewritten, rewrites, text) if rewrites else text


def first_capture(pattern: str, lines: Sequence[str]) -> Found | None:
    """The first line in which the pattern captures more than blanks. Raises TooSlow."""
    return call_within(SECONDS, _first_capture, pattern, lines)


def _named_groups(pattern: str, text: str) -> dict[str, str] | None:
    match = re.fullmatch(pattern, text)
    return match.groupdict("") if match else None


def _rewritten(rewrites: Mapping[str, str | None], text: str) -> str:
    for pattern, replacement in rewrites.items():
        text = re.sub(pattern, replacement or "", text)
    return text


def _first_capture(pattern: str, lines: Sequence[str]) -> Found | None:
    for number, line in enumerate(lines, 1):
        if match := re.search(pattern, line):
            first_group = next((group for group in match.groups() if group), "")
            if captured := (match.groupdict().get("run_id") or first_group).strip():
                return Found(number, captured, line[match.end() :])
    return None
