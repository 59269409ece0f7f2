"""The `run_job` task, and the form of it that `run_sweep` uses. `_following.py` is their body."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_run_logger

from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.blocks.lookup import backend_block, secret_value, store_named
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import JobFailed, JobResult
from prefect_sweep.core.values import label
from prefect_sweep.core.wording import one_line
from prefect_sweep.driver.watch import Abandoned, Watch
from prefect_sweep.planning.load import load
from prefect_sweep.planning.read_spec import Spec
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.cancel import cancel_task_run
from prefect_sweep.service.enqueue import enqueue_job
from prefect_sweep.tasks._cancelling import heeding_cancel
from prefect_sweep.tasks._endings import cancelled, failed
from prefect_sweep.tasks._following import (
    AttemptFailed,
    FollowedJob,
    Wait,
    has_another_attempt,
    task_context,
)
from prefect_sweep.tasks._lineage import waiting_flow_runs
from prefect_sweep.tasks._logs import forwarding_logs
from prefect_sweep.tasks._options import JobTask
from prefect_sweep.tasks._pace import END, RETRY, Pace

P = ParamSpec("P")
R = TypeVar("R")

# Outside the main thread, Prefect's time-out cannot interrupt a wait. So none is longer than this.
_SPELL_SECONDS = 0.25

# A retry of the task goes on following its job. Enqueueing it anew would grant it more retries.
_following: dict[UUID, tuple[FollowedJob, Caller]] = {}


def _name_from_call(parameters: dict[str, Any]) -> str:
    given = parameters.get("parameters")
    repeat = parameters.get("repeat", 1)
    name = label(given) if isinstance(given, Mapping) and given else "job"
    return one_line(name)[:200] + (f" #{repeat}" if repeat != 1 else "")


def _job_task(function: Callable[P, R]) -> JobTask[P, R]:
    return JobTask(function, name="run_job", task_run_name=_name_from_call)


@_job_task
def run_job(
    spec: Spec,
    parameters: Mapping[str, object] | None = None,
    *,
    repeat: int = 1,
    backend: object = None,
    store: str | None = None,
) -> JobResult:
    """Runs one job of a sweep, unless it has succeeded before, and waits for it.

    It is retried as its spec says, unless `with_options` sets `retries`. A time-out cancels it.

    Args:
        spec: The path of a spec, a mapping or a `Sweep`.
        parameters: The job's value for each parameter. It need not be among the spec's values.
        repeat: Which repeat of that point this is, from 1.
        backend: Replaces the spec's backend: a type, a mapping, a block or a block's `type/name`.
        store: The name of a `SweepStore` block, in place of the store in the settings.

    Raises:
        JobFailed: The job failed or was cancelled.

    Example:
        ```python
        from prefect import flow
        from prefect_sweep.flows import cancel_jobs
        from prefect_sweep.tasks import run_job

        @flow(on_cancellation=[cancel_jobs])
        def scaling():
            points = [{"opt": "-O3", "threads": n} for n in (1, 2, 4)]
            return [job.metrics for job in run_job.map("stencil.yaml", points).result()]
        ```
    """
    this_task = task_context().task
    # A user's own task may call this function through `.fn`. Its options are then its own affair.
    ours = this_task if isinstance(this_task, JobTask) else None
    if ours:
        ours.warn_of_options()
    task_run = task_context().task_run.id
    job, caller = _following.pop(task_run, (None, Caller()))
    try:
        if job is None:
            overrides = ["retries=0"] if ours and ours.retries_itself else []
            job = _enqueue(spec, parameters, repeat, backend, overrides, store, caller)
        retries = 0  # of the task, for attempts that the store grants
        if ours and not ours.retries_itself:
            retries = job.run.plan.retries.max
            ours.take_retries_of_spec(retries)
        with (
            forwarding_logs(job.run.name),
            heeding_cancel(job.store),
            Watch(job.store, job.run, secret_value, one_job=True) as watch,
        ):
            for wait in job.waits(watch, retries):
                _block(wait, in_spells=bool(this_task.timeout_seconds))
        return job.outcome()
    except AttemptFailed:
        assert job
        _following[task_run] = job, caller
        raise
    except asyncio.CancelledError:  # Prefect raises this here, and then turns it into a time-out
        if this_task.timeout_seconds:
            _stop_job(store, task_run)
        raise
    finally:
        if task_run not in _following:
            caller.close()


def _enqueue(
    spec: Spec,
    given: Mapping[str, object] | None,
    repeat: int,
    backend: object,
    overrides: list[str],
    store_block: str | None,
    caller: Caller,
) -> FollowedJob:
    """Checks the arguments of `run_job`, loads the spec, and adds the job to its run."""
    if not isinstance(repeat, int) or repeat < 1:
        raise UsageError(f"`repeat` counts from 1, and cannot be {repeat!r}")
    if not isinstance(given, Mapping | None):
        raise UsageError("`parameters` maps names to values, as in {'threads': 2}")
    open_store = partial(store_named, store_block)
    plan = load(spec, backend_block, backend, overrides, store=open_store, further_values=given)
    point = plan.one_point(given or {})
    store = store_named(store_block)
    waiting = waiting_flow_runs()
    if task_context().task.timeout_seconds:  # it may come before we know the job's number
        waiting.add(str(task_context().task_run.id))
    with forwarding_logs(plan.name):
        enqueued = enqueue_job(store, plan, secret_value, point, repeat, caller, waiting)
    masks = Masks(enqueued.run.plan, secret_value)
    return FollowedJob(store, enqueued.run, enqueued.job, enqueued.first_attempt, masks)


def _block(wait: Wait, in_spells: bool) -> None:
    """Waits in this thread."""
    until = time.monotonic() + wait.seconds
    while not wait.future.done() and (left := until - time.monotonic()) > 0:
        futures.wait([wait.future], min(left, _SPELL_SECONDS) if in_spells else left)


def _stop_job(store_block: str | None, task_run: UUID) -> None:
    """Cancels the job of a task run that has timed out, unless another call waits for it."""
    try:
        if cancel_task_run(store_named(store_block), str(task_run), secret_value):
            get_run_logger().info("Cancelled the job, since its task has timed out")
    except SweepError as error:
        get_run_logger().warning("%s", error)


def _name_as_given(parameters: dict[str, Any]) -> str:
    return one_line(parameters["name"])[:200]


# Each sweep takes a copy with its spec's number of `retries`.
@task(
    name="run_job",
    task_run_name=cast(Any, _name_as_given),
    retry_condition_fn=has_another_attempt,
    retry_delay_seconds=0,
    cache_policy=NO_CACHE,
    persist_result=False,
)
async def follow_job(
    name: str, job: FollowedJob, watch: Watch, pace: Pace, let_go: Callable[[], None] | None = None
) -> object:
    """The form of `run_job` that `run_sweep` uses: thousands of these share one event loop.

    `let_go` is for a job that is held back until its task runs.
    """
    try:
        if let_go and not watch.failed:
            let_go()
        for wait in job.waits(watch, task_context().task.retries):
            await _sleep(wait)
        await pace.wait(RETRY if job.has_another_attempt else END)
        return job.outcome()
    except Abandoned:
        return cancelled("The flow stopped following this job.")
    except AttemptFailed:
        raise
    except SweepError as error:
        if isinstance(error, JobFailed) and error.job.state is State.CANCELLED:
            return cancelled(error.job.message)
        return failed(error)


async def _sleep(wait: Wait) -> None:
    """Waits in this event loop."""
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.wrap_future(wait.future), wait.seconds)
