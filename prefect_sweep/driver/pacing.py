"""When to ask the scheduler next, and how long to bear its silence."""

from loguru import logger

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.core.spec.backend import QUERY_INTERVAL
from prefect_sweep.core.units import format_duration
from prefect_sweep.driver.timing import LONGEST_QUERY_INTERVAL

# A request that can never start shows as such right after its submit.
_FIRST_LOOK = 2.0


class Pacing:
    """Questions are at least an interval apart, and grow rarer while nothing happens."""

    def __init__(self) -> None:
        self.interval = QUERY_INTERVAL
        self._asked: float | None = None
        self._next = 0.0
        self._stretch = 1.0
        self._hurry_until = 0.0

    def due(self, now: float) -> bool:
        return now >= self._next

    def asked(self, now: float) -> None:
        self._asked = now
        slowest = max(self.interval, min(LONGEST_QUERY_INTERVAL, self.interval * 6))
        self._next = now + min(slowest, self.interval * self._stretch)
        if now < self._hurry_until:
            self._next = now + min(self.interval, _FIRST_LOOK)
        self._stretch = min(6, self._stretch * 1.5)

    def expect_news(self, now: float) -> None:
        self._stretch = 1
        if self._asked is None:
            self._next = now + min(self.interval, _FIRST_LOOK)
        else:
            self._next = min(self._next, self._asked + self.interval)

    def hurry(self, now: float) -> None:
        """Someone is waiting to hear that a cancellation has worked."""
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
        """Whether it has lasted past the bound."""
        self.error = error
        if not bound:
            return True
        # The laptop was asleep, or the call that failed was never needed again.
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
        """A scheduler that answers questions but loses every submit is still out."""
        self.error = None
        if self._failing == {kind}:
            logger.info("the scheduler answers again")
        self._failing.discard(kind)
