"""The `run_sweep` flow."""

from concurrent.futures import wait
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Annotated, Any, cast

from prefect import flow
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed
from pydantic import WithJsonSchema

from prefect_sweep.blocks.lookup import backend_block, secret_value, store_named
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.results import SweepFailed, SweepResult
from prefect_sweep.driver.watch import Abandoned, Watch
from prefect_sweep.flows import _temporary_server
from prefect_sweep.flows._job_tasks import NewJobFinder, showing_as_tasks
from prefect_sweep.flows._masked_flow import masking_parameters
from prefect_sweep.flows._ray_runner import on_workers
from prefect_sweep.flows.hooks import cancel_jobs, cancel_was_requested
from prefect_sweep.planning.load import load_in_turn
from prefect_sweep.planning.plan import Plan
from prefect_sweep.planning.read_spec import name_of
from prefect_sweep.report.changes import alert
from prefect_sweep.report.failures import headline
from prefect_sweep.service import cancel
from prefect_sweep.service.caller import Caller, lent_or_new
from prefect_sweep.service.conclude import conclude
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import Store
from prefect_sweep.store.job_changes import FlowRunLink
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._artifacts import ProgressArtifact
from prefect_sweep.tasks._lineage import waiting_flow_runs
from prefect_sweep.tasks._logs import forwarding_logs
from prefect_sweep.tasks.write_results import write_own_results

# How often the progress artifact is updated and the server is asked about a cancel, in seconds.
_CHECK_EVERY = 3
_CHECK_TIMED_EVERY = 10  # while exclusive jobs run on this machine

# These shape the UI's form. The loader does the checking, so that mistakes come with their line.
_TEXT_OR_MAPPING = [{"type": "string", "title": "Name"}, {"type": "object", "title": "Mapping"}]
_PATH_OR_MAPPING = [{"type": "string", "title": "Path"}, _TEXT_OR_MAPPING[1]]
SpecParameter = Annotated[
    Any,
    WithJsonSchema(
        {
            "anyOf": [
                *_PATH_OR_MAPPING,
                {"type": "array", "title": "Several", "items": {"anyOf": _PATH_OR_MAPPING}},
            ]
        }
    ),
]
BackendParameter = Annotated[Any, WithJsonSchema({"anyOf": [*_TEXT_OR_MAPPING, {"type": "null"}]})]


def _flow_run_name() -> str:
    specs = _listed(flow_run.parameters["spec"])
    overrides = flow_run.parameters.get("overrides")
    return ", ".join(name_of(spec, overrides or ()) for spec in specs)[:200] or "sweep"


def _listed(spec: Any) -> list[Any]:
    return list(spec) if isinstance(spec, list | tuple) else [spec]


@masking_parameters
@flow(
    name="run-sweep",
    flow_run_name=_flow_run_name,
    validate_parameters=False,
    on_cancellation=[cancel_jobs],
)
def run_sweep(
    spec: SpecParameter,
    backend: BackendParameter = None,
    overrides: list[str] | None = None,
    fresh: bool = False,
    store: str | None = None,
) -> SweepResult:
    """Runs the jobs of a sweep that are missing, then stores its results and speedups.

    Args:
        spec: The path of a YAML spec as the worker sees it, or the spec itself as a mapping.
            A list of them runs in order, until one fails, and gives the last one's result.
        backend: Replaces the spec's backend: a type such as slurm, or a block's type/name.
        overrides: Changes to the spec, each like resources.memory=4GB.
        fresh: Start a new run, in which every job runs again. Set this on a schedule.
        store: The name of a Sweep Store block, in place of the store in the settings.
    """
    try:
        specs = _listed(spec)
        if not specs:
            raise UsageError("the list of specs is empty")
        open_store = partial(store_named, store)
        with lent_or_new() as caller:
            plans = load_in_turn(
                specs,
                backend_block,
                backend,
                overrides or (),
                store=open_store,
                answered=caller.runs,
            )
            for plan in plans:
                ending = _run(plan, caller, open_store(), fresh)
                if not isinstance(ending, SweepResult):
                    break
    except SweepError as error:
        # Returned and not raised, so that the logs show the message without a traceback.
        ending = Failed(message=str(error), data=error)
    return cast(SweepResult, ending)


def _run(plan: Plan, caller: Caller, store: Store, fresh: bool) -> object:
    """Runs one sweep. Returns its result, or Prefect's state Cancelled.

    Raises SweepFailed if a job did not succeed, or on a regression if the spec says so.
    """
    with forwarding_logs(plan.name):
        run = enqueue_sweep(
            store, plan, secret_value, fresh=fresh, flow_runs=waiting_flow_runs(), caller=caller
        )
        if not _follow(store, run):
            return Cancelled(message="Its jobs are cancelled.")
        result = write_own_results(store, run)
    if not result.succeeded:
        lines = [*alert(run.plan, result)[:1], headline(run.name, result.counts)]
        raise SweepFailed(" ".join(lines), result)
    if result.regressions and run.plan.on_regression == "fail":
        raise SweepFailed("\n".join(alert(run.plan, result)), result)
    return result


def _follow(store: Store, run: Run) -> bool:
    """Waits for the call's jobs, and shows them as tasks. False if the flow run was cancelled."""
    finder = NewJobFinder(store, run)
    progress = ProgressArtifact(run.name)
    # Recording a task takes Prefect far more CPU time than a short job may lose. So the tasks of
    # jobs that are timed on this machine are put off until the last of those has ended.
    is_timed_here = run.is_local and run.plan.exclusive
    put_off = []
    new_jobs = finder.take()
    with ExitStack() as stack:
        tasks_are_on_ray = stack.enter_context(on_workers(run, new_jobs.jobs))
        silence = _temporary_server.paused if is_timed_here else nullcontext
        watch = stack.enter_context(Watch(store, run, secret_value, silence=silence))
        finished = False
        while new_jobs or not finished:
            if new_jobs and is_timed_here:
                put_off.append(new_jobs)
            elif new_jobs and not tasks_are_on_ray:
                stack.enter_context(showing_as_tasks(watch, new_jobs))
            pause = _CHECK_TIMED_EVERY if is_timed_here else _CHECK_EVERY
            finished = bool(wait([watch.finished], pause).done)
            with watch.between_jobs() if is_timed_here else nullcontext():
                is_cancelled = not finished and _show_and_ask(progress, watch)
                new_jobs = finder.take()
            if is_cancelled:
                cancel.cancel_calls(store, [FlowRunLink(run.id, run.call, None)], secret_value)
                watch.fail(Abandoned())  # ends the pacing, since Prefect will not wait for it
                return False
        watch.finished.result()
        conclude(store, run)  # now, since the tasks may be minutes behind
        for jobs in put_off:
            stack.enter_context(showing_as_tasks(watch, jobs))
        progress.show(watch.counts)
    return True


def _show_and_ask(progress: ProgressArtifact, watch: Watch) -> bool:
    """Updates the progress bar, and returns whether the flow run is being cancelled."""
    progress.show(watch.counts)
    return cancel_was_requested()
