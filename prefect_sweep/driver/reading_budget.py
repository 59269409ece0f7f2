"""Limits the time that one pass over a run spends on reading the files of finished jobs.

A driver serves several runs in turn, and holds each by a lease that it must renew between passes.
So a thousand slow logs must not all be read in one pass. But `advance` takes a single step, and
should collect all of an ordinary sweep in it, however large. Hence there are two limits: a tight
one on the time that slow attempts take beyond the usual, and a wide one on the whole.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# In seconds. The lease has at least 90 left when a pass begins, and the last attempt may take 50.
USUAL_SECONDS, EXCESS_SECONDS, TOTAL_SECONDS = 0.1, 5.0, 35.0


class ReadingBudget:
    """The time that one pass has spent so far."""

    def __init__(self) -> None:
        self._excess = 0.0
        self._total = 0.0

    @property
    def is_spent(self) -> bool:
        return self._excess > EXCESS_SECONDS or self._total > TOTAL_SECONDS

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Charges the time of its block, which reads one attempt's files."""
        began = time.monotonic()
        yield
        took = time.monotonic() - began
        self._total += took
        self._excess += max(0, took - USUAL_SECONDS)
