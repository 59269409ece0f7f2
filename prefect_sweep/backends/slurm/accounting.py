"""Sums up what `sacct` knows of each member, from the rows of its runs and their steps."""

from collections.abc import Iterable
from dataclasses import replace

from prefect_sweep.backends.batch import MemberKey
from prefect_sweep.backends.slurm.replies import Row
from prefect_sweep.core.jobs.verdict import Presence, SchedulerStatus


def statuses(rows: Iterable[Row], wanted: set[MemberKey]) -> dict[MemberKey, SchedulerStatus]:
    """Returns the status of each wanted member's latest run.

    A member that was requeued has a row for each run, and the rows of its steps follow that. If a
    step ran out of memory, that becomes the run's outcome.
    """
    found: dict[MemberKey, SchedulerStatus] = {}
    in_a_step: set[MemberKey] = set()
    run: Row | None = None
    keys: list[MemberKey] = []  # the wanted members that `run` is about
    for row in rows:
        if row.step is None:
            run = row
            keys = [key for key in keys_of(row) if key in wanted]
            if row.members is None:  # a cancelled array has such a row beside those of its members
                keys = [key for key in keys if "_" not in _native_id(found.get(key))]
            for key in keys:
                found[key] = replace(row.status, native_id=row.native_id(key[1]))
        elif run and keys and (row.job, row.members) == (run.job, run.members):
            if row.state.startswith("OUT_OF_ME"):
                found[keys[0]] = replace(found[keys[0]], outcome=row.status.outcome)
            # Accounting may not have heard yet of the end of a run that was preempted.
            may_be_preempted = run.status.preempted or run.status.presence is Presence.ACTIVE
            if row.step.isdigit() and may_be_preempted:
                in_a_step.add(keys[0])
    return found | {key: replace(found[key], has_steps=True) for key in in_a_step}


def _native_id(status: SchedulerStatus | None) -> str:
    return (status.native_id if status else None) or ""


def keys_of(row: Row) -> list[MemberKey]:
    """The members that a row is about. A job outside any array is the only one of its batch."""
    return [(row.name, member) for member in row.members or [0]]
