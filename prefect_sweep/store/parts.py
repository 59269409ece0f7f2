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
# In seconds. Parts that may grow do so while one takes less than this, and else shrink again.
_QUICK = 0.4


def parts(items: Iterable[T], size: int = PART_SIZE, growth: int = 1) -> Iterator[list[T]]:
    """Yields the items in lists of `size`, each for one write transaction.

    It pauses between two lists, so that other writers can get the lock. The time that it takes to
    make the next list counts towards that pause.

    Where all items take equally long to write, `growth` lets lists become that many times as long,
    if the store is quick. Each commit writes a whole page for every place in an index that it has
    touched, so fewer commits are far less work.
    """
    iterator = iter(items)
    times = 1
    free_since = None  # when the caller's last transaction ended
    while part := list(islice(iterator, size * times)):
        if free_since is not None:
            time.sleep(max(0, free_since + _PAUSE - time.monotonic()))
        began = time.monotonic()
        yield part
        free_since = time.monotonic()
        times = min(growth, times + 1) if free_since - began < _QUICK else max(1, times - 1)
