"""Says what a call would do to its sweep's latest run, for a dry run. It changes nothing."""

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.connect import target_of
from prefect_sweep.core.wording import count
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.appending import check_points
from prefect_sweep.service.grid import expanded
from prefect_sweep.service.old_digests import digests_to_upgrade
from prefect_sweep.service.run_choice import RunChoice
from prefect_sweep.service.what_changed import (
    Comparison,
    compare_points,
    dropping_note,
    why_run_again,
)
from prefect_sweep.store import Store, merge, runs
from prefect_sweep.store.runs import Run


def preview(store: Store, plan: Plan, fresh: bool) -> None:
    """Logs what would be added, repeated and dropped. Raises UsageError for a refused append."""
    log = logger.bind(sweep=plan.name)
    choice = RunChoice(plan, fresh, target_of(plan.backend), cluster=None)
    with store.read() as connection:
        run = runs.latest(connection, runs.current_owner(), plan.name)
        if run is None or not run.is_readable or choice.must_move_here(run):
            return
        if plan.appends:
            choice.continues(connection, run)
        elif reason := choice.reason_for_new_run(connection, run):
            log.info("it would start run {}, since {}", run.number + 1, reason)
            return
    with expanded(plan) as grid, store.read() as connection:
        upgraded = digests_to_upgrade(connection, run.id, plan)
        asked = grid.digests | {old for old, today in upgraded.items() if today in grid.digests}
        points = None if plan.search_points else grid.encoded()
        comparison = compare_points(connection, run, plan, asked, points)
        for warning in _warnings(connection, run, plan, comparison):
            log.warning("without --dry-run: {}", warning)
        stored = merge.digests(connection, run.id)
    if not plan.search_points:
        known = sum(stored.get(digest, False) for digest in asked)
        new = count(len(grid.digests) - known, "new point")
        log.info("run {} would get {}; {:,} would be from before", run.number, new, known)


def _warnings(connection: Connection, run: Run, plan: Plan, comparison: Comparison) -> list[str]:
    explain = check_points if plan.appends else why_run_again
    warnings = []
    if why := explain(connection, run, plan, comparison):
        warnings.append(why)
    if comparison.unasked and not (plan.appends or plan.search_points):
        warnings.append(dropping_note(comparison))
    return warnings
