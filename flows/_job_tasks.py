"""Shows a run's jobs as Prefect tasks, from a thread that the jobs never wait for.

The tasks only follow the store. Up to the setting `max_tasks`, each job has a task of its own. Past
that, one task stands for a range of jobs, and only the jobs that fail get their own.
"""

import asyncio
import contextvars
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from prefect.context import AsyncClientContext
from sqlalchemy import Connection

from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import job_label
from prefect_sweep.driver.watch import Abandoned, Watch
from prefect_sweep.settings import read_settings
from prefect_sweep.store import Store, calls, merge, views
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._artifacts import publishing
from prefect_sweep.tasks._pace import START, Pace
from prefect_sweep.tasks.run_job import follow_job
from prefect_sweep.tasks.run_jobs import follow_jobs

# Prefect kills a cancelled flow's process 30 seconds after asking it to stop.
_PARTING_SECONDS = 10
# How many jobs one task stands for, past `max_tasks`.
_RANGE = 1000


class TaskedJob(NamedTuple):
    """A job that gets a task of its own."""

    name: str  # for the task run
    job: int
    first_attempt: int  # the one that the task's first try stands for


class NewJobs(NamedTuple):
    """Jobs that have no task yet: each by itself or, if they are too many, in ranges."""

    jobs: Sequence[TaskedJob] = ()
    ranges: Sequence[range] = ()

    def __bool__(self) -> bool:
        return bool(self.jobs or self.ranges)


class NewJobFinder:
    """Finds the jobs that need tasks: first the unfinished, then any that a strategy adds."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store = store
        self._run = run
        self._last: int | None = None  # the run's highest job number at the last look
        self._tasks_left = read_settings().max_tasks

    def take(self) -> NewJobs:
        """The jobs that no earlier call of this method has returned."""
        may_grow = self._run.plan.adaptive or self._run.plan.search or self._run.takes_second_look
        if self._last is not None and not may_grow:
            return NewJobs()
        with self._store.read() as connection:
            call = calls.pinned_id(connection, self._run)
            count, first, last = views.number_range_after(
                connection, self._run.id, call, self._last
            )
            is_first_look = self._last is None
            self._last = merge.last_number(connection, self._run.id)
            if count > self._tasks_left:
                starts = range(first, last + 1, _RANGE)
                ranges = [range(start, min(start + _RANGE, last + 1)) for start in starts]
                return NewJobs(ranges=ranges)
            self._tasks_left -= count
            if is_first_look:
                attempts = views.first_attempts(connection, self._run.id, call)
            elif count:
                attempts = dict.fromkeys(range(first, last + 1), 1)
            else:
                return NewJobs()
            return NewJobs(_with_names(connection, self._run, attempts))


def _with_names(connection: Connection, run: Run, attempts: Mapping[int, int]) -> list[TaskedJob]:
    """Names these jobs for their tasks. `attempts` gives each job's first attempt."""
    jobs = views.list_jobs(connection, run.id, numbers=attempts)
    return [
        TaskedJob(job_label(job, run.plan.first_repeats), job.id, attempts[job.id]) for job in jobs
    ]


class _Tasks:
    """Starts the tasks of one event loop, no faster than Prefect's server can record them."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._pace = Pace(watch)
        self._failures_left = read_settings().max_tasks

    async def _start(self, task: Any, *arguments: object) -> None:
        await self._pace.wait(START)
        if not self._watch.failed:
            await task(*arguments, return_state=True)

    async def of_jobs(self, jobs: Sequence[TaskedJob]) -> None:
        """Runs a task for each job, and waits for them all."""
        tasks = [
            self._start(follow_job, job.name, self._watch, self._pace, job.job, job.first_attempt)
            for job in jobs
        ]
        await asyncio.gather(*tasks)

    async def of_range(self, numbers: range, pause: float) -> None:
        """Runs one task for a range of jobs, and then one for each of them that has failed."""
        watch = self._watch
        first, last = numbers[0], numbers[-1]
        await self._start(follow_jobs, watch, self._pace, first, last, pause)
        with watch.store.read() as connection:
            call = calls.pinned_id(connection, watch.run)
            states = views.states_between(connection, watch.run.id, call, first, last)
            failed = [job for job in states if states[job] is State.FAILED][: self._failures_left]
            attempts = {job: views.first_attempt(connection, watch.run.id, job) for job in failed}
            jobs = _with_names(connection, watch.run, attempts)
        self._failures_left -= len(jobs)
        await self.of_jobs(jobs)


@contextmanager
def showing_as_tasks(watch: Watch, new_jobs: NewJobs) -> Iterator[None]:
    """Runs the tasks of these jobs during the block, and on leaving waits for them all.

    If the block raises, they are told to end. The event loop has a thread of its own, since a
    notebook's main thread runs one already.
    """

    async def follow_all() -> None:
        async with AsyncClientContext.get_or_create():
            tasks = _Tasks(watch)
            # All ranges together read the store at most ten times a second.
            pause = max(2, len(new_jobs.ranges) / 10)
            ranges = (tasks.of_range(numbers, pause) for numbers in new_jobs.ranges)
            await asyncio.gather(tasks.of_jobs(new_jobs.jobs), *ranges)

    def work() -> None:
        with publishing(watch.run.name, "tasks"):
            asyncio.run(follow_all())

    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            watch.interrupt()
        watch.fail(Abandoned())
        thread.join(_PARTING_SECONDS)
        raise
    thread.join()
