"""Finds a metric's value in a job's output. Each function raises ValueError, saying why not."""

import json
import re
from collections import deque
from contextlib import suppress
from typing import Any

from prefect_sweep.core.values import to_number
from prefect_sweep.core.wording import printable


def read_number(text: str) -> float:
    # Fortran writes the exponent of a double with a D.
    number = to_number(re.sub("[dD]", "e", text.strip().replace("\N{MINUS SIGN}", "-")))
    if number is None:
        raise ValueError(f"not a finite number: {text.strip() or 'it is empty'}")
    return float(number)


def extract(regex: str, text: str) -> float:
    """The number in the last match."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    matches = deque(re.finditer(regex, printable(lines), re.MULTILINE), maxlen=1)
    if not matches:
        raise ValueError("its regex matches nothing")
    match = matches[0]
    return read_number(match[match.re.groups] or "")


def extract_json(key: str, text: str) -> float:
    """From the text as one document or else from the last of its lines that has the key."""
    is_json = False
    for candidate in (text, *(line for line in reversed(text.splitlines()) if "{" in line[:20])):
        with suppress(json.JSONDecodeError, RecursionError, LookupError):
            document, is_json = json.loads(candidate), True
            found = _follow(document, key)
            return read_number(found if isinstance(found, str) else json.dumps(found))
    raise ValueError(f"it has no key `{key}`" if is_json else "it is not JSON")


def _follow(item: Any, path: str) -> Any:
    """Keys and list positions are joined by dots, and a key may hold dots itself."""
    if isinstance(item, dict) and path in item:
        return item[path]
    step, _, rest = path.partition(".")
    if isinstance(item, list) and re.fullmatch("-?[0-9]+", step):
        return _follow(item[int(step)], rest) if rest else item[int(step)]
    if isinstance(item, dict) and rest:
        return _follow(item[step], rest)
    raise KeyError(path)
