"""Small pieces that many messages share."""

import re
import shlex
from collections.abc import Mapping

from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.values import show

_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # colours and movements of the cursor
    r"|\x1b[()][0-~]"  # the choice of a character set, with which `tput sgr0` ends a colour
    r"|[\x00-\x08\x0b-\x1a\x1c-\x1f\x7f-\x9f]+|\x1b"
)
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def count(number: int, noun: str) -> str:
    """A number with its noun, as in `1 job` and `1,200 jobs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command(*words: object) -> str:
    """One of our commands, ready to be pasted into a shell."""
    return shlex.join(["prefect-sweep", *map(str, words)])


def printable(text: str) -> str:
    r"""Text from a job, fit for a terminal, a database and JSON.

    The sequences that would take over a terminal are removed. A byte of a file's name that is
    not UTF-8, which Python holds as a lone surrogate that nothing can encode, is spelt `\xe9`.
    """
    text = _ESCAPES.sub("", text)
    if text.isascii():
        return text
    return _SURROGATE.sub(_spell_surrogate, text)


def _spell_surrogate(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return f"\\u{code:04x}"


def one_line(value: object) -> str:
    """A value as one line of printable text, for a table's cell or a message."""
    return printable(show(value)).replace("\n", "\\n").replace("\t", " ")


def describe_states(counts: Mapping[State, int]) -> str:
    """Sums up how many jobs are in each state, as in `3 succeeded, 1 failed`."""
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "no jobs"


def core_hours(amount: float) -> str:
    """An amount of core-hours, with three digits or else as a whole number."""
    number = f"{amount:,.0f}" if amount >= 100 else f"{float(f'{amount:.3g}'):g}"
    return "1 core-hour" if number == "1" else f"{number} core-hours"
