"""Shows a run's jobs as Prefect tasks, from a thread that the jobs never wait for.

The tasks only follow the store. Up to the setting `max_tasks`, each job has a task of its own. Past
that, one task stands for a range of jobs, and only the jobs that fail get their own.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, Self

from prefect.context import AsyncClientContext
from sqlalchemy import Connection

from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.blocks.lookup import secret_value
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import job_label
from prefect_sweep.driver.watch import Abandoned, Watch
from prefect_sweep.flows._tag_limits import TagLimits
from prefect_sweep.settings import read_settings
from prefect_sweep.store import Store, calls, merge, views
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._artifacts import publishing
from prefect_sweep.tasks._following import FollowedJob
from prefect_sweep.tasks._pace import START, Pace
from prefect_sweep.tasks.run_job import follow_job
from prefect_sweep.tasks.run_jobs import follow_jobs

# Prefect kills a cancelled flow's process 30 seconds after asking it to stop.
_PARTING_SECONDS = 10
# How many jobs one task stands for, past `max_tasks`.
_RANGE = 1000
# So many tasks end within a fraction of a second, unless something holds them back.
_FEW = 30
_MOMENT_SECONDS = 2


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

    @property
    def numbers(self) -> list[int]:
        """The numbers of the jobs that get a task each."""
        return [job.job for job in self.jobs]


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


class _Loop:
    """Starts the tasks of one event loop, no faster than Prefect's server can record them."""

    def __init__(self, watch: Watch, limits: TagLimits, on_end: Callable[[int], None]) -> None:
        """`on_end` is called with a job's number when its task has ended."""
        self._watch = watch
        self._limits = limits
        self._on_end = on_end
        self._pace = Pace(watch)
        self._failures_left = read_settings().max_tasks
        self._masks = Masks(watch.run.plan, secret_value)
        self._follow_job = follow_job.with_options(retries=watch.run.plan.retries.max)
        self._follow_parked_job = self._follow_job.with_options(tags=limits.slots)
        # A task that waits for a slot keeps asking the server, so no more wait than could run.
        self._slots = asyncio.Semaphore(max(1, min(limits.slots.values(), default=1)))

    async def run(self, new_jobs: NewJobs) -> None:
        """Runs all tasks of these jobs, and waits for them."""
        async with AsyncClientContext.get_or_create():
            # All ranges together read the store at most ten times a second.
            pause = max(2, len(new_jobs.ranges) / 10)
            ranges = (self._of_range(numbers, pause) for numbers in new_jobs.ranges)
            await asyncio.gather(*map(self._of_job, new_jobs.jobs), *ranges)

    async def _start(self, task: Any, *arguments: object) -> None:
        await self._pace.wait(START)
        if not self._watch.failed:
            await task(*arguments, return_state=True)

    async def _of_job(self, job: TaskedJob) -> None:
        watch = self._watch
        followed = FollowedJob(watch.store, watch.run, job.job, job.first_attempt, self._masks)
        arguments = job.name, followed, watch, self._pace
        if job.job in self._limits.parked:
            async with self._slots:
                let_go = partial(self._limits.let_go, [job.job])
                await self._start(self._follow_parked_job, *arguments, let_go)
        else:
            await self._start(self._follow_job, *arguments)
        self._on_end(job.job)

    async def _of_range(self, numbers: range, pause: float) -> None:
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
        await asyncio.gather(*map(self._of_job, jobs))


class JobTasks:
    """A context manager that runs the tasks of a watch's jobs, and on leaving waits for them all.

    If the block raises, they are told to end. Their event loops have threads of their own, since a
    notebook's main thread runs one already.
    """

    def __init__(self, watch: Watch, limits: TagLimits, put_off: bool) -> None:
        """With `put_off`, no task starts before `let_few_end` or the end of the block."""
        self._watch = watch
        self._limits = limits
        self._put_off = put_off
        self._unstarted: list[NewJobs] = []
        self._threads: list[threading.Thread] = []
        self._unended: set[int] = set()  # the jobs whose own tasks have not ended
        self._has_ranges = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None and not self._watch.failed:
            self._start()
            for thread in self._threads:
                thread.join()
            return
        if isinstance(error, KeyboardInterrupt):
            self._watch.interrupt()
        self._watch.fail(Abandoned())
        self._join(_PARTING_SECONDS)

    def add(self, new_jobs: NewJobs) -> None:
        """Gives these jobs their tasks."""
        if not new_jobs:
            return
        if new_jobs.ranges or not self._limits.parked.issuperset(new_jobs.numbers):
            self._limits.warn_of_unheld()
        self._unended.update(new_jobs.numbers)
        self._has_ranges = self._has_ranges or bool(new_jobs.ranges)
        self._unstarted.append(new_jobs)
        if not self._put_off:
            self._start()

    def let_few_end(self) -> None:
        """Once the jobs have ended: waits for their tasks, if that takes only a moment."""
        if len(self._unended) <= _FEW and not self._has_ranges:
            self._start()
            self._join(_MOMENT_SECONDS)

    def _start(self) -> None:
        while self._unstarted:
            arguments = [self._work, self._unstarted.pop(0)]
            thread = threading.Thread(target=copy_context().run, args=arguments, daemon=True)
            thread.start()
            self._threads.append(thread)

    def _work(self, new_jobs: NewJobs) -> None:
        with publishing(self._watch.run.name, "tasks"):
            asyncio.run(_Loop(self._watch, self._limits, self._unended.discard).run(new_jobs))
        if not self._watch.failed:  # if Prefect has, its tasks will not let their jobs go
            with suppress(SweepError):
                self._limits.let_go(new_jobs.numbers)

    def _join(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0, until - time.monotonic()))
