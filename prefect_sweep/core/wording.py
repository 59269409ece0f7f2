"""Small pieces that many messages share."""

import re
import shlex
from collections.abc import Mapping

from prefect_sweep.core.lifecycle import State
from prefect_sweep.core.values import show

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command(*words: object) -> str:
    """One of our commands, ready to be pasted into a shell."""
    return shlex.join(["prefect-sweep", *map(str, words)])


def printable(text: str) -> str:
    """Text from a job, without the sequences that would take over a terminal."""
    return _ESCAPES.sub("", text)


def one_line(value: object) -> str:
    return printable(show(value)).replace("\n", "\\n").replace("\t", " ")


def describe(counts: Mapping[State, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "no jobs"
