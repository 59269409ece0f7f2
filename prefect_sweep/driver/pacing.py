"""The two timers that `throttle.py` is made of: one that backs off, and one for outages."""

from loguru import logger

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.core.spec.backend import QUERY_INTERVAL
from prefect_sweep.core.units import format_duration
from prefect_sweep.driver.timing import LONGEST_QUERY_INTERVAL

# In seconds. A request that can never start shows as such right after its submit.
_FIRST_LOOK = 2.0
# While nothing happens, each pause is this much longer than the last, up to this many intervals.
_GROWTH = 1.5
_MOST_INTERVALS = 6


class Pacing:
    """Spaces out one kind of call: at least `interval` apart, and further while nothing happens."""

    def __init__(self) -> None:
        self.interval = QUERY_INTERVAL
        self._asked: float | None = None
        self._next = 0.0
        self._stretch = 1.0
        self._hurry_until = 0.0

    def due(self, now: float) -> bool:
        return now >= self._next

    def asked(self, now: float) -> None:
        """Notes a call, and sets the time of the next."""
        self._asked = now
        slowest = max(self.interval, min(LONGEST_QUERY_INTERVAL, self.interval * _MOST_INTERVALS))
        self._next = now + min(slowest, self.interval * self._stretch)
        if now < self._hurry_until:
            self._next = now + min(self.interval, _FIRST_LOOK)
        self._stretch = min(_MOST_INTERVALS, self._stretch * _GROWTH)

    def expect_news(self, now: float) -> None:
        """Goes back to the plain interval, since something has happened."""
        self._stretch = 1
        if self._asked is None:
            self._next = now + min(self.interval, _FIRST_LOOK)
        else:
            self._next = min(self._next, self._asked + self.interval)

    def hurry(self, now: float) -> None:
        """Asks more often for a few seconds, while a user waits for a cancel to work."""
        self._next = min(self._next, now + min(self.interval, 1))
        self._hurry_until = now + QUERY_INTERVAL


class Outage:
    """A stretch of time in which some kind of call got no clear answer. It warns once."""

    def __init__(self) -> None:
        self.error: Unreachable | None = None  # the latest, until something is answered
        self.interval = QUERY_INTERVAL
        self._failing: set[str] = set()
        self._since = self._latest = 0.0

    def failed(self, error: Unreachable, now: float, bound: float, kind: str) -> bool:
        """Notes a call without an answer. Returns whether the outage has lasted `bound` seconds."""
        self.error = error
        if not bound:
            return True
        # After a long gap this is a new outage: the laptop was asleep, or the call that failed
        # was not needed again.
        if now - self._latest > 10 * max(self.interval, LONGEST_QUERY_INTERVAL):
            self._failing.clear()
        if not self._failing:
            self._since = now
            logger.warning(
                "{}. No job's state changes meanwhile; waiting up to {} (backend.max_outage).",
                error,
                format_duration(bound),
            )
        self._latest = now
        self._failing.add(kind)
        return now - self._since >= bound

    def answered(self, kind: str) -> None:
        """Notes an answer. The outage goes on while another kind of call has had none.

        So a scheduler that answers queries but loses every submit is given up on too.
        """
        self.error = None
        if self._failing == {kind}:
            logger.info("the scheduler answers again")
        self._failing.discard(kind)
