"""Enqueues a sweep or one job: opens a call on its run, and adds the jobs that are missing."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace

from loguru import logger

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.points.builds import why_built_again
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.wording import count
from prefect_sweep.driver.reprocess import reprocess
from prefect_sweep.planning.most_cost import describe_cost
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.appending import check_call
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.grid import expanded
from prefect_sweep.service.merge import Tally
from prefect_sweep.service.opening import CallOpener
from prefect_sweep.service.run_choice import differs_from_run
from prefect_sweep.store import Store, runs, views
from prefect_sweep.store.runs import Run


@dataclass(frozen=True)
class Enqueued:
    """The one job that `enqueue_job` has added or found, and its run as the call sees that."""

    run: Run
    job: int
    first_attempt: int  # that job's first since it was last queued


def enqueue_sweep(
    store: Store,
    plan: Plan,
    secrets: SecretSource,
    *,
    fresh: bool = False,
    flow_runs: Collection[str] = (),
    caller: Caller | None = None,
) -> Run:
    """Adds a sweep's missing jobs to its run, and returns the run as the new call sees it.

    It submits nothing. The call stays open until `caller` is closed; without a caller it is left at
    once, as a detached one is. `fresh` starts a new run. `flow_runs` are the ids of the Prefect
    flow runs whose cancelling should cancel these jobs.
    """
    check_call(plan, fresh)
    log = logger.bind(sweep=plan.name)
    with expanded(plan) as grid:
        for warning in plan.warnings:
            log.warning(warning)
        opener = CallOpener(store, plan, secrets, fresh=fresh, points_digest=grid.digest)
        with nullcontext(caller) if caller else Caller() as calling:
            calling.mark_answered()
            with opener.turn(calling, grid.with_own_inputs, flow_runs) as opened:
                if plan.search_points:
                    tally = opened.merge.add_search(opened.effects)
                else:
                    tally = opened.merge.add_grid(grid, opened.effects)
    tally.requeued += reprocess(store, opened.run.id, secrets, requeue=True)
    with store.read() as connection:
        run = replace(runs.get(connection, opened.run.id), call=opened.run.call if caller else None)
    has_new_destination = plan.spec.destination not in (None, opened.run.plan.destination)
    if tally.known and has_new_destination and not plan.appends:
        log.warning(
            "only jobs that start from now on copy to the new `destination`; --fresh runs all"
        )
    log.info("run {} on {}: {}", run.number, run.target_label, _describe(tally, plan.appends))
    log.info(describe_cost(plan, grid.requests))
    why = why_built_again(plan.spec, plan.backend.transfers_files, grid.has_own_inputs)
    if why and tally.added:
        log.info("{}", why)
    if caller:
        caller.runs.append(run)
    return run


def enqueue_job(
    store: Store,
    plan: Plan,
    secrets: SecretSource,
    point: Point,
    repeat: int,
    caller: Caller,
    flow_runs: Collection[str] = (),
) -> Enqueued:
    """Adds one job, and leaves alone the run's other jobs unless an edit has superseded them."""
    opener = CallOpener(store, plan, secrets, fresh=False, points_digest=None)
    with opener.turn(caller, lambda: [point], flow_runs) as opened:
        edited = differs_from_run(plan, opened.run)
        job = opened.merge.add_job(point, repeat, opened.effects, edited)
    reprocess(store, opened.run.id, secrets, requeue=True)
    if opened.is_new:
        for warning in plan.warnings:
            logger.bind(sweep=plan.name).warning(warning)
    with store.read() as connection:
        run = replace(runs.get(connection, opened.run.id), call=opened.run.call)
        return Enqueued(run, job, views.first_attempt(connection, run.id, job))


def _describe(tally: Tally, appends: bool) -> str:
    phrases = [count(tally.added, "new job")]
    if tally.requeued:
        phrases.append(f"{tally.requeued} to try again")
    if tally.known > tally.requeued:
        earlier = "skipped as there already" if appends else "from before"
        phrases.append(f"{tally.known - tally.requeued} {earlier}")
    return ", ".join(phrases)
