"""Shows a run's jobs as Prefect tasks, from a thread that the jobs never wait for."""

import asyncio
import contextvars
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from loguru import logger
from prefect.context import AsyncClientContext

from prefect_sweep.core.results import job_label
from prefect_sweep.store import Store, views
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks.jobs import follow_job
from prefect_sweep.watch import Abandoned, Watch

# Prefect kills a cancelled flow's process 30 seconds after asking it to stop.
_PARTING_SECONDS = 10


class Mirrored(NamedTuple):
    name: str
    job: int
    first_attempt: int


def unfinished_jobs(store: Store, run: Run) -> list[Mirrored]:
    with store.read() as connection:
        first = views.first_attempts(connection, run.id)
        jobs = views.list_jobs(connection, run.id, numbers=first)
    return [Mirrored(job_label(job, run.spec.first_repeats), job.id, first[job.id]) for job in jobs]


class Newcomers:
    """The jobs that adaptive repeats add while a flow runs."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run, self._last = store, run, 0
        self.take()

    def take(self) -> list[Mirrored]:
        if not self._run.spec.adaptive:
            return []
        with self._store.read() as connection:
            numbers = views.numbers_after(connection, self._run.id, self._last)
            jobs = views.list_jobs(connection, self._run.id, numbers=numbers)
        self._last = max(numbers, default=self._last)
        return [Mirrored(job_label(job, self._run.spec.first_repeats), job.id, 1) for job in jobs]


@contextmanager
def mirroring(watch: Watch, jobs: Sequence[Mirrored]) -> Iterator[None]:
    """Runs a task for each job, and on leaving waits for them all.

    The event loop has a thread of its own, since a notebook's main thread runs one already.
    """

    async def follow_all() -> None:
        async with AsyncClientContext.get_or_create():
            start: Any = follow_job  # Prefect's annotations forget that this one is async
            await asyncio.gather(
                *(start(name, watch, job, first, return_state=True) for name, job, first in jobs)
            )

    def work() -> None:
        try:
            asyncio.run(follow_all())
        except Exception as error:
            logger.bind(sweep=watch.run.name, once="prefect").warning(
                "Prefect did not take the tasks ({}). Jobs and results do not depend on it.",
                type(error).__name__,
            )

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
