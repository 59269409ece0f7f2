"""Bears with a scheduler that refuses a run's jobs for a reason that may pass.

A pause belongs to one run, since the cause may be its partition or its account. Its jobs that are
at the scheduler are still watched, and other runs go on.
"""

from dataclasses import dataclass

from loguru import logger

from prefect_sweep.backends.base import Paused
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.units import format_duration
from prefect_sweep.driver.timing import LONGEST_QUERY_INTERVAL
from prefect_sweep.store.runs import Run

# The time to the next try is this share of the pause so far, within the limits of a query's.
_BACK_OFF = 0.25


@dataclass
class _Pause:
    since: float
    next_try: float

    def is_stale(self, now: float, interval: float) -> bool:
        """Whether no try has followed for long, as after the laptop has slept."""
        return now - self.next_try > 10 * max(interval, LONGEST_QUERY_INTERVAL)


class Pauses:
    """The paused runs of one driver. Nothing here is stored."""

    def __init__(self) -> None:
        self._of_run: dict[int, _Pause] = {}

    def holds(self, run: Run, now: float) -> bool:
        """Whether the run must submit nothing yet."""
        pause = self._of_run.get(run.id)
        return pause is not None and now < pause.next_try

    def refused(self, run: Run, refusal: Paused, now: float, patience: float) -> None:
        """Notes a refusal. Raises SweepError once the pause has lasted for `patience` seconds."""
        interval = run.backend.query_interval
        pause = self._of_run.get(run.id)
        if pause is None or pause.is_stale(now, interval):
            pause = self._of_run[run.id] = _Pause(now, now)
            if patience:
                logger.bind(sweep=run.name).warning(
                    "{}. Trying again, and waiting up to {} (backend.max_outage).",
                    refusal,
                    format_duration(patience),
                )
        waited = now - pause.since
        pause.next_try = now + max(interval, min(LONGEST_QUERY_INTERVAL, waited * _BACK_OFF))
        if waited >= patience:
            del self._of_run[run.id]
            raise SweepError(
                f"{refusal}. Nothing is lost; when that is mended, run the same command again."
            )

    def ended(self, run: Run) -> None:
        """Notes that the scheduler has answered a submit with something other than a pause."""
        if self._of_run.pop(run.id, None):
            logger.bind(sweep=run.name).info("the scheduler takes jobs again")
