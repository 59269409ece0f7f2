"""Finds a metric's value in a job's output."""

import re
from collections import deque

from prefect_sweep.core.record import printable
from prefect_sweep.core.values import to_number


def extract(regex: str, text: str) -> float:
    """The number in the last match. Raises ValueError, saying why, when there is none."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    matches = deque(re.finditer(regex, printable(lines), re.MULTILINE), maxlen=1)
    if not matches:
        raise ValueError("its regex matches nothing")
    match = matches[0]
    found = (match[match.re.groups] or "").strip()
    # Fortran writes the exponent of a double with a D.
    number = to_number(re.sub("[dD]", "e", found.replace("\N{MINUS SIGN}", "-")))
    if number is None:
        raise ValueError(f"not a finite number: {found}")
    return float(number)
