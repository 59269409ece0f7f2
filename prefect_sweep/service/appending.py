"""Checks an appending call against its run, before the call changes anything.

`core/jobs/appending.py` says which keys may differ, and `Merge.append_grid` adds the jobs.
"""

from sqlalchemy import Connection

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.appending import why_not_appendable
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.core.values import label
from prefect_sweep.core.wording import count, one_line
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.grid import Grid
from prefect_sweep.service.what_changed import changes_for_all_points, compare_points, list_changes
from prefect_sweep.store import queue
from prefect_sweep.store.runs import Run


def check_call(plan: Plan, fresh: bool) -> None:
    """Raises UsageError if the plan appends, and could do that to no run at all."""
    if not plan.appends:
        return
    if fresh:
        raise UsageError(
            "--append adds to the current run, and --fresh starts a new one; give only one of them"
        )
    if why := why_not_appendable(plan.stored):
        raise UsageError(f"cannot append to {plan.name}, since {why}. Run it without --append.")


def why_priority_is_late(connection: Connection, run: Run, plan: Plan) -> str | None:
    """Says so if earlier jobs have left the store, where a higher priority would pass them."""
    is_held_back = plan.backend.runs_here or plan.backend.max_jobs
    if plan.spec.priority <= run.priority or (is_held_back and not workers_of(plan.backend)):
        return None
    if not (pending := queue.count_pending(connection, run.id)):
        return None
    return (
        "`priority` orders the jobs that wait in the store, and the run has submitted or packed "
        f"{count(pending, 'earlier job')} already. To keep jobs in the store, set "
        "`backend.max_jobs`, and no `workers`"
    )


def check_points(connection: Connection, run: Run, plan: Plan, grid: Grid) -> str | None:
    """Returns a warning if the new jobs will run something else than the run's earlier ones.

    Raises UsageError where that would give a wrong result: if the call would get an old result for
    a point that has changed, or if old and new points would be compared.
    """
    comparison = compare_points(connection, run, plan, grid.digests, grid.encoded())
    if comparison.example:
        raise UsageError(
            f"cannot append to {plan.name}: it has {count(len(comparison.twins), 'point')} with "
            f"the same values already, such as {one_line(label(comparison.example.parameters))}, "
            f"but {list_changes(comparison.changes)}. Nothing was added. Leave out or rename such "
            "points, or give the sweep another `name`. Without --append, `run` replaces them, and "
            "drops every point that the spec does not list."
        )
    changes = changes_for_all_points(connection, run, plan)
    if not changes:
        return None
    if plan.stored.compares_points:
        raise UsageError(
            f"cannot append to {plan.name}: its points are compared with each other, but "
            f"{list_changes(changes)}. Nothing was added. Undo that, give the sweep another "
            "`name`, or run all its points without --append."
        )
    return (
        f"since the last call, {list_changes(changes)}. That holds only for the new jobs; "
        "the earlier ones keep the commands and files that they were added with"
    )
