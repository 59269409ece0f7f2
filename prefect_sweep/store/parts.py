"""Splits a large change into parts, so that no write transaction keeps other sweeps waiting."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

# This many rows take about a fifth of a second to write.
PART_SIZE = 2000
# In seconds. A process that waits for SQLite's lock tries again at least this often.
_PAUSE = 0.03


def parts(items: Iterable[T], size: int = PART_SIZE) -> Iterator[list[T]]:
    """Lists for one transaction each. Between two, other writers get the time to take a turn."""
    iterator, free_since = iter(items), None
    while part := list(islice(iterator, size)):
        if free_since is not None:
            time.sleep(max(0, free_since + _PAUSE - time.monotonic()))
        yield part
        free_since = time.monotonic()
