"""Decides whether a call continues its sweep's latest run, or starts a new one.

It continues that run, and so keeps its results, unless one of these holds:

- The run was at another target, or on another cluster.
- The spec is another than the run's, and comes from another file. That is another sweep of the
  same name, and not an edit.
- The user asked for a fresh run.

A new run cannot start while the latest is unfinished. An appending call never starts one after the
first. Its spec may come from any file, and it is refused if it does not fit the latest run.
"""

import time
from dataclasses import dataclass

from sqlalchemy import Connection

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.appending import why_not_appendable_to
from prefect_sweep.core.wording import command
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service import hosts
from prefect_sweep.store import calls
from prefect_sweep.store.runs import Run


def differs_from_run(plan: Plan, run: Run) -> bool:
    """Whether the plan's spec, inputs or values of `pass_env` are others than the run's."""
    if run.plan.encode() != plan.stored.encode() or run.inputs != plan.inputs:
        return True
    return any(run.environment.get(name) != value for name, value in plan.passed.items())


@dataclass(frozen=True)
class RunChoice:
    """What the choice depends on, on the side of the call. Its methods change nothing."""

    plan: Plan
    fresh: bool
    target: str
    cluster: str | None  # None if the scheduler did not answer

    def continues(self, connection: Connection, run: Run) -> bool:
        """Whether the call continues this run.

        Raises UsageError if it needs a new run and this one is unfinished, or if it cannot append.
        """
        reason = self.reason_for_new_run(connection, run)
        if self.plan.appends and (
            why := reason or why_not_appendable_to(run.plan, self.plan.stored)
        ):
            raise UsageError(
                f"cannot append to {run.name}, since {why}. Nothing was added. Undo that, or give "
                "the sweep another `name`. Without --append, `run` drops every point that the spec "
                "does not list."
            )
        if reason and run.unfinished:
            raise UsageError(
                f"{run.name} needs a new run, since {reason}; but run {run.number} has unfinished "
                f"jobs. Let them finish, give this sweep another `name`, or cancel them with: "
                + command("cancel", run.name)
            )
        return reason is None

    def reason_for_new_run(self, connection: Connection, run: Run) -> str | None:
        """Why the call cannot continue this run, in words for the user, or None if it can."""
        known_clusters = {run.cluster, self.cluster} - {None}
        if run.target != self.target or len(known_clusters) > 1:
            return f"run {run.number} was on another target, {run.target_label}"
        if self.plan.appends:
            return None
        if not self._has_same_source(connection, run) and differs_from_run(self.plan, run):
            return f"run {run.number} had another spec, from {run.spec_path or 'Python'}"
        if self.fresh:
            return "a fresh one was asked for"
        return None

    def must_move_here(self, run: Run) -> bool:
        """Whether it is a local run of another host, which the call has to take over."""
        is_replaced = self.fresh and not run.unfinished
        return self.plan.backend.runs_here and not is_replaced and hosts.can_move_here(run)

    def _has_same_source(self, connection: Connection, run: Run) -> bool:
        """Whether the plan comes from where the run's spec came from.

        That is the same file, that file in another clone, or a copy of it that is being run at this
        moment, as when a deployment downloads its files for each flow run. All specs from Python
        count as one source.
        """
        file = self.plan.file
        if file is None:
            return run.spec_path is None
        if run.spec_path == str(file.path) or (file.origin and file.origin == run.origin):
            return True
        now = time.time()
        others = calls.of_run(connection, run.id)
        return any(call.file_digest == file.digest and call.is_alive(now) for call in others)
