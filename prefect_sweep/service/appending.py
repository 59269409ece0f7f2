"""Adds a call's points to those of its run, and leaves the run's other jobs as they are.

The run's current jobs become the old ones and the new ones together. The call itself is pinned to
the jobs of the points that it lists, so it waits for those and returns those. Every check comes
before the first change. `core/jobs/appending.py` says which keys may differ from the run's.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.appending import joined, why_not_appendable
from prefect_sweep.core.jobs.calls import Effect
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.points.expansion import EncodedPoint
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.core.values import label
from prefect_sweep.core.wording import count, one_line
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service.grid import Grid
from prefect_sweep.service.merge import Merge, Tally
from prefect_sweep.service.old_digests import upgrade_digests
from prefect_sweep.service.what_changed import (
    Comparison,
    changes_for_all_points,
    compare_points,
    list_changes,
)
from prefect_sweep.store import calls, job_changes, merge, queue, runs
from prefect_sweep.store.calls import Call
from prefect_sweep.store.parts import PART_SIZE, parts
from prefect_sweep.store.runs import Run


class AppendingMerge(Merge):
    """The changes that an appending call makes to its run."""

    def add_grid(self, grid: Grid, effects: Mapping[Call, Effect]) -> Tally:
        """Adds the jobs of a sweep to the run's current ones, and lists them for the call.

        Raises UsageError, before any change, if the points do not fit those of the run.
        """
        run = self._before
        upgrade_digests(self._store, run.id, self._plan, self._writing)
        with self._store.read() as connection:
            is_new_run = not merge.has_points(connection, run.id)
            comparison = compare_points(connection, run, self._plan, grid.digests, grid.encoded())
            warning = None if is_new_run else check_points(connection, run, self._plan, comparison)
            note = why_priority_is_late(connection, run, self._plan)
        if warning:
            self._log.warning(warning)
        if note:
            self._log.info(note)
        self._apply_effects(effects)
        settings = self._settings.copy()
        settings["spec"] = joined(run.plan, self._plan.stored).encode()
        with self._writing() as connection:
            runs.change(connection, run.id, **settings, incomplete=True, appended=True)
        tally = Tally()
        repeats = range(1, self._plan.spec.first_repeats + 1)
        for some_points in parts(grid.encoded(), max(1, PART_SIZE // len(repeats))):
            for some_repeats in parts(repeats):
                with self._writing() as connection:
                    self._append_part(connection, some_points, some_repeats, tally)
        if run.incomplete and not is_new_run:
            self._mark_all_unread()  # that call may have changed how files are read
            self._log.warning(
                "an earlier call was interrupted while it added its jobs; "
                "if it had other points than this one, repeat it"
            )
        with self._writing() as connection:
            runs.change(connection, run.id, incomplete=False)
            if self._plan.spec.match_baseline:  # so that a job with wrong output is retried
                runs.change(connection, run.id, adapts=True)
        return tally

    def _append_part(
        self,
        connection: Connection,
        points: Sequence[EncodedPoint],
        repeats: Sequence[int],
        tally: Tally,
    ) -> None:
        """Adds the missing jobs of some points, with the spec's priority, and counts in `tally`.

        A job that an edit had dropped comes back, and counts as new if that edit cancelled it.
        """
        run = runs.get(connection, self._before.id)  # its priority may have been set by hand
        merged = merge.add_missing(connection, run.id, points, repeats, None, appending=True)
        staying = set(merged.known) - set(merged.revived)
        joining = set(merged.wanted) - staying
        gap = run.priority - self._plan.spec.priority
        job_changes.set_priority_gap(connection, run.id, joining, gap)
        job_changes.unpark(connection, run.id, merged.known)
        job_changes.mark_unread(connection, run.id, merged.revived)
        back = job_changes.requeue(connection, run.id, merged.revived, [State.CANCELLED])
        assert self._before.call
        calls.list_for(connection, self._before.call, run.id, merged.wanted)
        if merged.added or back:
            runs.change(connection, run.id, appended_revision=run.revision)
        tally.added += merged.added + back
        tally.known += len(merged.known) - back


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


def check_points(
    connection: Connection, run: Run, plan: Plan, comparison: Comparison
) -> str | None:
    """Returns a warning if the new jobs will run something else than the run's earlier ones.

    Raises UsageError where that would give a wrong result: if the call would get an old result for
    a point that has changed, or if old and new points would be compared.
    """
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
