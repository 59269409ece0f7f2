"""Decides when the driver may next call its scheduler, for each kind of call.

Steps can follow each other within milliseconds, but calls must grow with time, and not with the
number of jobs or steps. Nothing here is stored: a new driver starts with every call due.
"""

from collections.abc import Sequence

from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.driver import timing
from prefect_sweep.driver.live import Tracked
from prefect_sweep.driver.pacing import Outage, Pacing
from prefect_sweep.driver.pauses import Pauses


class Throttle:
    """The timers of one driver. Times are by the driver's clock, in seconds."""

    def __init__(self) -> None:
        self.queries = Pacing()  # `Backend.observe`
        self.fetches = Pacing()  # reading the nodes' files between two queries
        self.outage = Outage()
        self.pauses = Pauses()
        self._interval = 0.0  # the least time between two calls that reach the scheduler
        self._next_submit = 0.0
        self._full_until: dict[int, float] = {}  # by run
        self._no_workers_until: dict[int, float] = {}  # by run
        self._cancelled_at: dict[tuple[int, int], float] = {}  # by batch id and member

    def adopt(self, configs: Sequence[BackendConfig]) -> None:
        """Takes the shortest intervals that any of these runs' backends allows."""
        self._interval = min(config.query_interval for config in configs)
        self.outage.interval = self._interval
        self.queries.interval = min(map(timing.look_interval, configs))
        self.fetches.interval = min(map(timing.sync_interval, configs))

    def expect_news(self, now: float) -> None:
        """Ends the backing off, since something has happened and more is likely to."""
        self.queries.expect_news(now)
        self.fetches.expect_news(now)

    def may_read_files(self, now: float, are_fetched: bool) -> bool:
        """Files on this machine are read on every step, and those behind SSH only now and then.

        In an outage, files that `are_fetched` wait for the next query. A pass without one may have
        nothing to fetch, and would be taken for the outage's end.
        """
        if are_fetched and self.outage.error:
            return False
        return self.fetches.due(now)

    def may_submit(self, now: float) -> bool:
        return now >= self._next_submit

    def submitting(self, now: float) -> None:
        """Notes a submit. Where looks are more frequent than queries, it spaces the submits out.

        Such a driver sees slots come free one by one, and would fill each with a call of its own.
        """
        if self.queries.interval < self._interval:
            self.put_off_submits(now)

    def put_off_submits(self, now: float) -> None:
        self._next_submit = now + self._interval

    def refused(self, run_id: int, size: int, now: float) -> None:
        """Notes a batch that was over the scheduler's limit. A smaller one may be tried at once."""
        self._full_until[run_id] = now + self._interval if size == 1 else now

    def is_full(self, run_id: int, now: float) -> bool:
        return now < self._full_until.get(run_id, 0)

    def was_ever_full(self, run_id: int) -> bool:
        return run_id in self._full_until

    def sent_workers(self, run_id: int, now: float) -> None:
        """Notes new workers. Those that leave are replaced at most once in an interval."""
        self._no_workers_until[run_id] = now + self._interval

    def runs_with_new_workers(self, now: float) -> set[int]:
        return {run_id for run_id, until in self._no_workers_until.items() if now < until}

    def cancels_due(self, unwanted: Sequence[Tracked], now: float) -> list[Tracked]:
        """Those of the unwanted that have not been cancelled, or not within the last interval."""
        still_there = {_key(each) for each in unwanted}
        self._cancelled_at = {
            key: when for key, when in self._cancelled_at.items() if key in still_there
        }
        long_ago = now - max(self._interval, 1)
        return [
            each for each in unwanted if self._cancelled_at.get(_key(each), long_ago) <= long_ago
        ]

    def cancelling(self, entries: Sequence[Tracked], now: float) -> None:
        """Notes that these are about to be cancelled.

        If that is the first time for any, the next query comes soon, since a user is waiting.
        """
        keys = [_key(each) for each in entries]
        if any(key not in self._cancelled_at for key in keys):
            self.queries.hurry(now)
        self._cancelled_at |= dict.fromkeys(keys, now)


def _key(entry: Tracked) -> tuple[int, int]:
    return entry.batch_id, entry.member
