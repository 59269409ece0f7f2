"""Opens a call: finds the run that a plan belongs to, waits for its turn, and adds its jobs."""

import hashlib
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace

from loguru import logger

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.wording import count
from prefect_sweep.driver.reprocess import reprocess
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.merge import Grid
from prefect_sweep.service.opening import CallOpener
from prefect_sweep.store import Store, runs, views
from prefect_sweep.store.runs import Run

# More points than this are made a second time, and not kept in memory.
_MOST_KEPT = 20_000


@dataclass(frozen=True)
class Enqueued:
    run: Run
    job: int
    first_attempt: int  # that job's first since it was last queued


def enqueue_sweep(
    store: Store,
    plan: Plan,
    source: SecretSource,
    *,
    fresh: bool = False,
    flow_runs: Collection[str] = (),
    caller: Caller | None = None,
) -> Run:
    """Returns the run as the caller's new call sees it. Without a caller, the call is detached."""
    grid, points_digest = _expand(plan)
    log = logger.bind(sweep=plan.name)
    for warning in plan.warnings:
        log.warning(warning)
    opening = CallOpener(store, plan, source, fresh, points_digest)
    with nullcontext(caller) if caller else Caller() as calling:
        calling.has_its_answer()
        with_own_inputs = grid.points if grid.has_own_inputs else tuple
        with opening.turn(calling, with_own_inputs, flow_runs) as opened:
            tally = opened.merge.add_grid(grid, opened.effects)
    tally.requeued += reprocess(store, opened.run.id, source, requeue=True)
    with store.read() as connection:
        run = replace(runs.get(connection, opened.run.id), call=opened.run.call if caller else None)
    if tally.known and plan.spec.destination not in (None, opened.run.plan.destination):
        log.warning(
            "only jobs that start from now on copy to the new `destination`; --fresh runs all"
        )
    said = [count(tally.added, "new job")]
    if tally.requeued:
        said.append(f"{tally.requeued} to try again")
    if tally.known > tally.requeued:
        said.append(f"{tally.known - tally.requeued} from before")
    log.info("run {} on {}: {}", run.number, run.target_label, ", ".join(said))
    if caller:
        caller.runs.append(run)
    return run


def enqueue_job(
    store: Store,
    plan: Plan,
    source: SecretSource,
    point: Point,
    repeat: int,
    caller: Caller,
    flow_runs: Collection[str] = (),
) -> Enqueued:
    """Adds one job, and leaves alone the run's other jobs unless an edit has superseded them."""
    opening = CallOpener(store, plan, source, False, None)
    with opening.turn(caller, lambda: [point], flow_runs) as opened:
        job = opened.merge.add_job(point, repeat, opened.effects, opening.is_edit_of(opened.run))
    reprocess(store, opened.run.id, source, requeue=True)
    if opened.is_new:
        for warning in plan.warnings:
            logger.bind(sweep=plan.name).warning(warning)
    with store.read() as connection:
        run = replace(runs.get(connection, opened.run.id), call=opened.run.call)
        return Enqueued(run, job, views.first_attempt(connection, run.id, job))


def _expand(plan: Plan) -> tuple[Grid, str]:
    """Checks every point before anything is written. The digest names all the jobs, in order."""
    digests, kept, has_own_inputs = set(), [], False
    whole = hashlib.sha256(str(plan.spec.first_repeats).encode())
    for point in plan.points():
        digests.add(point.digest)
        whole.update(point.digest.encode())
        has_own_inputs |= bool(point.recipe.own_inputs)
        if len(digests) <= _MOST_KEPT:
            kept.append(point)
    points = (lambda: kept) if len(digests) <= _MOST_KEPT else plan.points
    return Grid(digests, points, has_own_inputs), whole.hexdigest()[:32]
