"""Shows a run's jobs as Prefect tasks, from a thread that the jobs never wait for."""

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
_RANGE = 1000


class TaskedJob(NamedTuple):
    name: str
    job: int
    first_attempt: int


class NewJobs(NamedTuple):
    """Jobs that have no task yet: each by itself or, if they are too many, in ranges."""

    jobs: Sequence[TaskedJob] = ()
    ranges: Sequence[range] = ()

    def __bool__(self) -> bool:
        return bool(self.jobs or self.ranges)


class NewJobFinder:
    """The unfinished jobs at first, and then those that adaptive repeats add."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run = store, run
        self._last: int | None = None
        self._tasks_left = read_settings().max_tasks

    def take(self) -> NewJobs:
        if self._last is not None and not self._run.plan.adaptive:
            return NewJobs()
        with self._store.read() as connection:
            call = calls.pinned_id(connection, self._run)
            count, first, last = views.span_after(connection, self._run.id, call, self._last)
            since, self._last = self._last, merge.last_number(connection, self._run.id)
            if count > self._tasks_left:
                starts = range(first, last + 1, _RANGE)
                return NewJobs(ranges=[range(at, min(at + _RANGE, last + 1)) for at in starts])
            self._tasks_left -= count
            attempts = dict.fromkeys(range(first, last + 1) if count else (), 1)
            if since is None:
                attempts = views.first_attempts(connection, self._run.id, call)
            return NewJobs(_mirrored(connection, self._run, attempts))


def _mirrored(connection: Connection, run: Run, attempts: Mapping[int, int]) -> list[TaskedJob]:
    jobs = views.list_jobs(connection, run.id, numbers=attempts)
    return [TaskedJob(job_label(j, run.plan.first_repeats), j.id, attempts[j.id]) for j in jobs]


class _Tasks:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._pace = watch, Pace(watch)
        self._failures_left = read_settings().max_tasks

    async def _start(self, task: Any, *arguments: object) -> None:
        await self._pace.wait(START)
        if not self._watch.failed:
            await task(*arguments, return_state=True)

    async def of_jobs(self, jobs: Sequence[TaskedJob]) -> None:
        shared = self._watch, self._pace
        await asyncio.gather(*(self._start(follow_job, name, *shared, *at) for name, *at in jobs))

    async def of_range(self, numbers: range, pause: float) -> None:
        """Its failed jobs then get tasks of their own."""
        watch, first, last = self._watch, numbers[0], numbers[-1]
        await self._start(follow_jobs, watch, self._pace, first, last, pause)
        with watch.store.read() as connection:
            call = calls.pinned_id(connection, watch.run)
            states = views.states_between(connection, watch.run.id, call, first, last)
            failed = [job for job in states if states[job] is State.FAILED][: self._failures_left]
            attempts = {job: views.first_attempt(connection, watch.run.id, job) for job in failed}
            jobs = _mirrored(connection, watch.run, attempts)
        self._failures_left -= len(jobs)
        await self.of_jobs(jobs)


@contextmanager
def showing_as_tasks(watch: Watch, arrival: NewJobs) -> Iterator[None]:
    """Runs their tasks, and on leaving waits for them all.

    The event loop has a thread of its own, since a notebook's main thread runs one already.
    """

    async def follow_all() -> None:
        async with AsyncClientContext.get_or_create():
            tasks, pause = _Tasks(watch), max(2, len(arrival.ranges) / 10)
            ranges = (tasks.of_range(numbers, pause) for numbers in arrival.ranges)
            await asyncio.gather(tasks.of_jobs(arrival.jobs), *ranges)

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
