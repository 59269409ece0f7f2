"""The `run_sweep` flow."""

from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Annotated, Any, cast
from uuid import uuid4

from loguru import logger
from prefect import flow
from prefect.states import Cancelled, Failed
from pydantic import WithJsonSchema

from prefect_sweep.blocks.lookup import backend_block, secret_value, store_named
from prefect_sweep.core.errors import NothingToAppend, SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import SweepFailed, SweepResult
from prefect_sweep.driver.watch import Abandoned, Watch
from prefect_sweep.flows import _temporary_server
from prefect_sweep.flows._awaiting import is_interrupted, wait_unless_interrupted
from prefect_sweep.flows._job_tasks import JobTasks, NewJobFinder
from prefect_sweep.flows._ray_runner import on_workers
from prefect_sweep.flows._run_name import FlowRunName, first_name, listed
from prefect_sweep.flows._sweep_flow import as_sweep_flow
from prefect_sweep.flows._tag_limits import TagLimits
from prefect_sweep.flows.hooks import cancel_jobs
from prefect_sweep.planning.load import load_in_turn
from prefect_sweep.planning.plan import Plan
from prefect_sweep.report.changes import alert
from prefect_sweep.report.failures import headline
from prefect_sweep.service import cancel
from prefect_sweep.service.caller import Caller, lent_or_new
from prefect_sweep.service.conclude import conclude
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import Store, flow_run_links, runs
from prefect_sweep.store.flow_run_links import FlowRunLink
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._artifacts import ProgressArtifact
from prefect_sweep.tasks._cancelling import CHECK_EVERY, cancel_was_requested
from prefect_sweep.tasks._lineage import id_across_retries, waiting_flow_runs
from prefect_sweep.tasks._logs import forwarding_logs
from prefect_sweep.tasks.write_results import write_own_results

# While exclusive jobs run on this machine: the seconds between two updates of the progress artifact
# and questions about a cancel.
_CHECK_TIMED_EVERY = 10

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


@as_sweep_flow
@flow(
    name="run-sweep",
    flow_run_name=first_name,
    validate_parameters=False,
    on_cancellation=[cancel_jobs],
)
def run_sweep(
    spec: SpecParameter,
    backend: BackendParameter = None,
    overrides: list[str] | None = None,
    fresh: bool = False,
    store: str | None = None,
    append: bool = False,
) -> SweepResult:
    """Runs the jobs of a sweep that are missing, then stores its results and speedups.

    Args:
        spec: The path of a YAML spec as the worker sees it, or the spec itself as a mapping.
            A list of them runs in order, until one fails, and gives the last one's result.
        backend: Replaces the spec's backend: a type such as slurm, or a block's type/name.
        overrides: Changes to the spec, each like resources.memory=4GB.
        fresh: Start a new run, in which every job runs again. Set this on a schedule.
            A retry of the flow run goes on with that run.
        store: The name of a Sweep Store block, in place of the store in the settings.
        append: Add the spec's points to those that the sweep has. Nothing is dropped or retried,
            and only the new jobs get the spec's priority. The result has the spec's points alone.
    """
    try:
        specs = listed(spec)
        if not specs:
            raise UsageError("the list of specs is empty")
        open_store = partial(store_named, store)
        name = FlowRunName(specs, overrides or ())
        with lent_or_new() as caller:
            plans = load_in_turn(
                specs,
                backend_block,
                backend,
                overrides or (),
                store=open_store,
                answered=caller.runs,
                append=append,
            )
            for index, plan in enumerate(plans):
                if isinstance(plan, NothingToAppend):
                    ending: object = _empty_result(plan)
                    continue
                fresh_mark = f"{id_across_retries() or uuid4()}/{index}" if fresh else None
                ending = _run(plan, caller, open_store(), fresh_mark, name)
                if not isinstance(ending, SweepResult):
                    break
    except SweepError as error:
        # Returned and not raised, so that the logs show the message without a traceback.
        ending = Failed(message=str(error), data=error)
    return cast(SweepResult, ending)


def _run(
    plan: Plan, caller: Caller, store: Store, fresh_mark: str | None, name: FlowRunName
) -> object:
    """Runs one sweep. Returns its result, or Prefect's state Cancelled.

    Raises SweepFailed if a job did not succeed, or on a regression if the spec says so.

    `fresh_mark` asks for a new run. It is linked to that run as a flow run's id is, and a retry
    comes with the same mark, so that it goes on with the run and starts no other.
    """
    links = waiting_flow_runs()
    fresh = False
    if fresh_mark:
        links.add(fresh_mark)
        fresh = not _latest_run_has_mark(store, plan.name, fresh_mark)
    with forwarding_logs(plan.name):
        run = enqueue_sweep(store, plan, secret_value, fresh=fresh, flow_runs=links, caller=caller)
        result = _follow(store, run, name)
    if result is None:
        return Cancelled(message="Its jobs are cancelled.")
    if not result.succeeded:
        lines = [*alert(run.plan, result)[:1], headline(run.name, result.counts)]
        raise SweepFailed(" ".join(lines), result)
    if result.regressions and run.plan.on_regression == "fail":
        raise SweepFailed("\n".join(alert(run.plan, result)), result)
    return result


def _empty_result(nothing: NothingToAppend) -> SweepResult:
    """Logs that an append has no points, and returns a result without any."""
    with forwarding_logs(nothing.sweep):
        logger.bind(sweep=nothing.sweep).warning(str(nothing))
    return SweepResult(nothing.sweep, nothing.run, dict.fromkeys(State, 0), points=[])


def _latest_run_has_mark(store: Store, sweep: str, mark: str) -> bool:
    with store.read() as connection:
        latest = runs.latest(connection, runs.current_owner(), sweep)
        marked = {link.run_id for link in flow_run_links.of_flow_run(connection, mark)}
    return latest is not None and latest.id in marked


def _follow(store: Store, run: Run, name: FlowRunName) -> SweepResult | None:
    """Shows the call's jobs as tasks until they have ended, and then writes its results.

    Returns those, or None if the flow run was cancelled.
    """
    finder = NewJobFinder(store, run)
    progress = ProgressArtifact(run.name)
    # Recording a task takes Prefect far more CPU time than a short job may lose. So the tasks of
    # jobs that are timed on this machine are put off until the last of those has ended.
    is_timed_here = run.is_local and run.plan.exclusive
    new_jobs = finder.take()
    with ExitStack() as stack:
        on_ray = stack.enter_context(on_workers(store, run, new_jobs.jobs))
        limits = TagLimits(store, run)
        stack.enter_context(limits.holding([] if on_ray or is_timed_here else new_jobs.numbers))
        silence = _temporary_server.paused if is_timed_here else nullcontext
        watch = stack.enter_context(Watch(store, run, secret_value, silence=silence))
        when_quiet = watch.between_jobs if is_timed_here else nullcontext
        tasks = stack.enter_context(JobTasks(watch, limits, put_off=is_timed_here))
        with when_quiet():
            name.add(run)
        finished = False
        while new_jobs or not finished:
            if not on_ray:
                tasks.add(new_jobs)
            pause = _CHECK_TIMED_EVERY if is_timed_here else CHECK_EVERY
            finished = wait_unless_interrupted(watch.finished, pause)
            with when_quiet():
                is_cancelled = not finished and _show_and_ask(progress, watch)
                new_jobs = finder.take()
            if is_cancelled:
                cancel.cancel_calls(store, [FlowRunLink(run.id, run.call, None)], secret_value)
                watch.fail(Abandoned())  # ends the pacing, since Prefect will not wait for it
                return None
        watch.finished.result()
        tasks.let_few_end()  # many may be minutes behind, and the results do not wait for that
        result = _write_results(store, run)
        progress.show(watch.counts)
    return result


def _write_results(store: Store, run: Run) -> SweepResult:
    """Runs `write_results`. If Prefect cannot, the results are stored all the same."""
    try:
        return write_own_results(store, run)
    except SweepError:
        raise
    except Exception:
        conclude(store, run)
        raise


def _show_and_ask(progress: ProgressArtifact, watch: Watch) -> bool:
    """Updates the progress bar, and returns whether this flow run or one above it is cancelled.

    Raises KeyboardInterrupt if the coroutine that awaits it has been cancelled for another reason.
    """
    if not is_interrupted():
        progress.show(watch.counts)
        return cancel_was_requested(waiting_flow_runs())
    if not cancel_was_requested(waiting_flow_runs()):
        raise KeyboardInterrupt
    return True
