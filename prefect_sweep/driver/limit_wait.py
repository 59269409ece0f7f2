"""Decides how long a queued job waits, when the scheduler says that it can never start.

The reason is the same for a mistake in the spec as for a limit that the site has lowered for a
while. So the wait grows with the signs that the request is sound, and never passes `max_outage`:

| The request | Is waited for |
|---|---|
| Has started before in this run | For `max_outage` |
| Is over a limit that sites change | As long as it had been queued before, and at least a minute |
| Fits no node, or is not allowed | Not at all |
"""

from functools import cache

from loguru import logger

from prefect_sweep.backends.batch import Batch
from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.verdict import Presence, SchedulerStatus
from prefect_sweep.core.units import format_duration
from prefect_sweep.driver import timing
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.store import precedents
from prefect_sweep.store.runs import Run

_LEAST_WAIT = 60.0  # in seconds


def is_blocked(status: SchedulerStatus) -> bool:
    """Whether the scheduler has the job, and says that it will not start it."""
    if status.presence is not Presence.ACTIVE or status.outcome is None:
        return False
    return status.outcome.cause is Cause.REJECTED


class LimitWait:
    """Applies the table above during one pass over a run."""

    def __init__(self, context: DriverContext, run: Run) -> None:
        self._context, self._run = context, run
        self._now = context.clock()
        self._has_started = cache(self._read_has_started)
        self._warned: set[str | None] = set()

    def bears(self, batch: Batch, status: SchedulerStatus, since: float | None) -> bool:
        """Whether a member that has been blocked `since` then, or only now, is still waited for."""
        since = self._now if since is None else since
        return self._now - since < self._patience(batch, status, since)

    def warn(self, batch: Batch, status: SchedulerStatus) -> None:
        """Says that a wait begins, once for each reason."""
        if status.words not in self._warned:
            self._warned.add(status.words)
            logger.bind(sweep=self._run.name).warning(
                "the scheduler does not start jobs: {}. They fail unless that changes within {}.",
                status.words,
                format_duration(round(self._patience(batch, status, self._now))),
            )

    def _patience(self, batch: Batch, status: SchedulerStatus, since: float) -> float:
        most = timing.longest_outage(self._run.backend)
        if self._has_started(batch.request, batch.pool):
            return most
        if status.may_pass:
            return min(most, max(_LEAST_WAIT, since - batch.created_at))
        return 0

    def _read_has_started(self, request: Request, pool: str | None) -> bool:
        with self._context.store.read() as connection:
            return precedents.has_started(connection, self._run.id, request, pool)
