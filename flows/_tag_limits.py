"""Makes the concurrency limit of a tag around `run_sweep` hold its jobs back.

Prefect applies a limit to tasks, and a sweep's tasks only follow its jobs. So under a limit the
jobs are *parked* before any is submitted, and each is let go when its task has got a slot.

That takes a task for each job, which starts before the job does. Other tasks go without the limited
tags: they would only keep slots from those that need them.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from loguru import logger
from prefect import get_client
from prefect.context import TagsContext
from prefect.exceptions import ObjectNotFound

from prefect_sweep.core.errors import SweepError
from prefect_sweep.store import Store, calls, job_changes, runs
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._artifacts import publishing


class TagLimits:
    """The limits of the current tags, and the jobs of one run that are parked for them."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store = store
        self._run = run
        self._has_warned = False
        self.parked: set[int] = set()
        self.slots: dict[str, int] = {}  # for each tag that has a limit
        with publishing(run.name, "question about the tags' limits"):
            for tag in sorted(TagsContext.get().current_tags):
                if (limit := _limit_of(tag)) is not None:
                    self.slots[tag] = limit

    @contextmanager
    def holding(self, jobs: Collection[int]) -> Iterator[None]:
        """Parks these jobs if there is a limit. No task inside the block inherits its tag."""
        try:
            if self.slots:
                self._park(jobs)
            with TagsContext(current_tags=TagsContext.get().current_tags - self.slots.keys()):
                yield
        finally:
            # A sweep that is left is detached, and then has no tasks to hold it back. But after
            # Ctrl-C, attached jobs wait for the next call, which lets them go.
            if not self._run.is_attached:
                with suppress(SweepError):
                    self.let_go(set(self.parked))

    def let_go(self, jobs: Collection[int]) -> None:
        """Lets the driver submit these jobs, if they are parked."""
        if chosen := self.parked.intersection(jobs):
            with self._store.write() as connection:
                runs.revise(connection, self._run.id)
                job_changes.unpark(connection, self._run.id, chosen)
            self.parked -= chosen

    def warn_of_unheld(self) -> None:
        """Says once that some jobs escape the limits, if there are any limits."""
        if self.slots and not self._has_warned:
            self._has_warned = True
            logger.bind(sweep=self._run.name).warning(
                "the concurrency limit of the tag {} cannot hold back jobs that are exclusive and "
                "local, added later, shared with another call or too many for a task each. "
                "Set `max_jobs` in the backend.",
                ", ".join(self.slots),
            )

    def _park(self, jobs: Collection[int]) -> None:
        run = self._run
        with self._store.write() as connection:
            now = time.time()
            alive = [call for call in calls.of_run(connection, run.id) if call.is_alive(now)]
            others = [call for call in alive if call.id != run.call]
            self.parked = set(jobs) - calls.unfinished_jobs(connection, others)
            job_changes.park(connection, run.id, self.parked)


def _limit_of(tag: str) -> int | None:
    """How many tasks with this tag may run at once, if that is limited."""
    with get_client(sync_client=True) as client:
        try:
            limit = client.read_global_concurrency_limit_by_name(f"tag:{tag}")
        except ObjectNotFound:
            return None
    return limit.limit if limit.active else None
