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
    """Yields the items in lists of `size`, each for one write transaction.

    It pauses between two lists, so that other writers can get the lock. The time that it takes to
    make the next list counts towards that pause.
    """
    iterator = iter(items)
    free_since = None  # when the caller's last transaction ended
    while part := list(islice(iterator, size)):
        if free_since is not None:
            time.sleep(max(0, free_since + _PAUSE - time.monotonic()))
        yield part
        free_since = time.monotonic()
