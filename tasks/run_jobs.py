"""The `run_jobs` task, which stands for a range of jobs in a large sweep."""

import asyncio
import time
from collections import Counter
from typing import Any, cast

from prefect import task
from prefect.cache_policies import NO_CACHE

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.wording import describe_states
from prefect_sweep.driver.watch import Watch
from prefect_sweep.store import calls, views
from prefect_sweep.tasks._endings import cancelled, failed
from prefect_sweep.tasks._pace import END, Pace


def _name_of_range(parameters: dict[str, Any]) -> str:
    return f"jobs {parameters['first']:,} to {parameters['last']:,}"


@task(
    name="run_jobs",
    task_run_name=cast(Any, _name_of_range),
    retries=0,
    cache_policy=NO_CACHE,
    persist_result=False,
)
async def follow_jobs(watch: Watch, pace: Pace, first: int, last: int, pause: float) -> object:
    """Stands for many jobs, in a sweep too large for Prefect to record each."""
    while not watch.failed:
        with watch.store.read() as connection:
            call = calls.pinned_id(connection, watch.run)
            by_job = views.states_between(connection, watch.run.id, call, first, last)
        states = Counter(by_job.values())
        if UNFINISHED.isdisjoint(states):
            await pace.wait(END)
            said = describe_states(states)
            if states[State.FAILED]:
                return failed(SweepError(said))
            return cancelled(said) if states[State.CANCELLED] else said
        # Looks again after `pause` seconds, or sooner once the whole call has finished.
        until = time.monotonic() + pause
        await asyncio.sleep(0.5)
        while time.monotonic() < until and not watch.finished.done():
            await asyncio.sleep(0.5)
    return cancelled("The flow stopped following these jobs.")
