"""The `run_job` task.

The store decides whether a job is tried again. Each try of the task stands for one attempt of its
job: when that fails and another follows, the task raises AttemptFailed, and Prefect retries it.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast
from uuid import UUID

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State as TaskState
from prefect.context import TaskRunContext
from prefect.states import Cancelled, Failed

from prefect_sweep.blocks.lookup import backend_block, secret_value, store_named
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import JobFailed, JobResult
from prefect_sweep.core.values import label
from prefect_sweep.core.wording import command, one_line
from prefect_sweep.driver.watch import Abandoned, Watch
from prefect_sweep.planning.load import load
from prefect_sweep.planning.read_spec import Spec
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.enqueue import enqueue_job
from prefect_sweep.store import Store, calls, views
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._lineage import waiting_flow_runs
from prefect_sweep.tasks._logs import forwarding_logs
from prefect_sweep.tasks._pace import END, RETRY, Pace


class AttemptFailed(SweepError):
    """An attempt failed, and the store has granted another."""


@dataclass(frozen=True)
class Followed:
    """The job that a task run stands for."""

    store: Store
    run: Run
    job: int
    first_attempt: int

    @property
    def attempt(self) -> int:
        """The number of the attempt that this try of the task stands for."""
        return self.first_attempt + _context().task_run.run_count - 1


def _context() -> TaskRunContext:
    context = TaskRunContext.get()
    if context is None:
        raise UsageError("call run_job itself, or its .submit or .map, and not its .fn")
    return context


def _another_attempt(_task: object, _run: object, state: TaskState[Any]) -> bool:
    """Tells Prefect to retry the task only if its job has another attempt."""
    return isinstance(state.data, AttemptFailed)


# The store decides on retries and on what is done. Prefect's own count is only an upper bound.
TASK_OPTIONS: dict[str, Any] = {
    "retries": 1000,
    "retry_condition_fn": _another_attempt,
    "cache_policy": NO_CACHE,
    "persist_result": False,
}


def _outcome(followed: Followed, again: bool) -> JobResult:
    """The job's result, once the followed attempt has ended.

    Raises AttemptFailed if another attempt follows (`again`), and JobFailed if the job has ended
    without success.
    """
    run = followed.run
    number = followed.attempt
    with followed.store.read() as connection:
        [job] = views.list_jobs(connection, run.id, numbers=[followed.job])
        if job.state is State.SUCCEEDED and not again:
            return job
        attempts = views.attempts_of(connection, run.id, job.id)
        call = calls.get(connection, run.call) if run.call else None
    ended = next((attempt for attempt in attempts if attempt.number == number), None)
    if again:
        why = f": {ended.cause or ended.state}, {ended.message}" if ended else ""
        raise AttemptFailed(f"attempt {number} of job {job.id}{why}")
    cause = f" ({job.cause})" if job.cause else ""
    lines = [f"job {job.id} {job.state}{cause}: {job.message}"]
    if call and call.error:
        lines.append(call.error)
    if ended and ended.log_tail:
        lines.append(ended.log_tail)
    lines.append(f"See the log: {command('logs', run.name, job.id)}")
    raise JobFailed("\n".join(lines), job)


def _name_from_call(parameters: dict[str, Any]) -> str:
    given = parameters.get("parameters")
    repeat = parameters.get("repeat", 1)
    name = label(given) if isinstance(given, Mapping) and given else "job"
    return one_line(name)[:200] + (f" #{repeat}" if repeat != 1 else "")


# A retry of the task goes on following its job. Enqueueing it anew would grant it more retries.
_following: dict[UUID, tuple[Followed, Caller]] = {}


@task(name="run_job", **TASK_OPTIONS, task_run_name=cast(Any, _name_from_call))
def run_job(
    spec: Spec,
    parameters: Mapping[str, object] | None = None,
    *,
    repeat: int = 1,
    backend: object = None,
    store: str | None = None,
) -> JobResult:
    """Runs one job of a sweep, unless it has succeeded before, and waits for it.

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
    task_run = _context().task_run.id
    followed, caller = _following.pop(task_run, (None, Caller()))
    tried_again = False
    try:
        if followed is None:
            followed = _enqueue(spec, parameters, repeat, backend, store, caller)
        with (
            forwarding_logs(followed.run.name),
            Watch(followed.store, followed.run, secret_value, one_job=True) as watch,
        ):
            again = watch.attempt_end(followed.job, followed.attempt).result()
        # With `with_options(retries=0)`, Prefect makes no further try that could close the call.
        tried_again = again and _context().task_run.run_count <= _context().task.retries
        if tried_again:
            _following[task_run] = followed, caller
        return _outcome(followed, again)
    finally:
        if not tried_again:
            caller.close()


def _enqueue(
    spec: Spec,
    given: Mapping[str, object] | None,
    repeat: int,
    backend: object,
    store_block: str | None,
    caller: Caller,
) -> Followed:
    """Checks the arguments of `run_job`, loads the spec, and adds the job to its run."""
    if not isinstance(repeat, int) or repeat < 1:
        raise UsageError(f"`repeat` counts from 1, and cannot be {repeat!r}")
    if not isinstance(given, Mapping | None):
        raise UsageError("`parameters` maps names to values, as in {'threads': 2}")
    plan = load(spec, backend_block, backend, store=lambda: store_named(store_block))
    point = plan.one_point(given or {})
    store = store_named(store_block)
    with forwarding_logs(plan.name):
        enqueued = enqueue_job(
            store, plan, secret_value, point, repeat, caller, waiting_flow_runs()
        )
    return Followed(store, enqueued.run, enqueued.job, enqueued.first_attempt)


def _name_as_given(parameters: dict[str, Any]) -> str:
    return one_line(parameters["name"])[:200]


@task(name="run_job", **TASK_OPTIONS, task_run_name=cast(Any, _name_as_given))
async def follow_job(name: str, watch: Watch, pace: Pace, job: int, first_attempt: int) -> object:
    """The form of `run_job` that `run_sweep` uses: thousands of these share one event loop."""
    followed = Followed(watch.store, watch.run, job, first_attempt)
    try:
        again = await asyncio.wrap_future(watch.attempt_end(job, followed.attempt))
        await pace.wait(RETRY if again else END)
        return _outcome(followed, again)
    except Abandoned:
        return Cancelled(message="The flow stopped following this job.")
    except AttemptFailed:
        raise
    except SweepError as error:
        if isinstance(error, JobFailed) and error.job.state is State.CANCELLED:
            return Cancelled(message=error.job.message)
        return Failed(message=str(error), data=error)
