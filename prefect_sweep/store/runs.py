"""Runs: finding them, and the lease under which one driver works on each."""

import json
import os
import pwd
from dataclasses import dataclass
from functools import cache, cached_property

from sqlalchemy import (
    Connection,
    bindparam,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    true,
    update,
)

from prefect_sweep.core.errors import SweepError, UsageError, suggest
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.spec.backend import BackendConfig, host_of_target
from prefect_sweep.core.stored_plan import StoredPlan, UnreadablePlan
from prefect_sweep.store.tables import attempts, jobs, runs, single_jobs, workers


class LeaseLost(Exception):
    """Another driver has taken the run over, so this one's view of it is stale."""


@dataclass(frozen=True)
class Run:
    """A row of `runs`, and what is left of its jobs. `calls.reread` shows it as a call sees it."""

    id: int
    owner: str
    name: str
    number: int
    target: str
    cluster: str | None
    plan_json: str
    spec_path: str | None
    arguments_json: str | None
    inputs: str | None
    environment_json: str
    directory: str
    priority: int
    revision: int
    ceiling: int | None
    ceiling_until: float
    lease_holder: str | None
    lease_epoch: int
    lease_until: float
    created_at: float
    finished_at: float | None
    remote: str | None
    schedd: str | None
    reviewed: int | None
    adapts: bool | None
    findings: str | None
    origin: str | None
    incomplete: bool | None
    store_path: str | None
    borrowed_json: str | None
    has_jobs_left: bool
    has_live_attempts: bool  # or workers
    has_unread_jobs: bool  # successes whose files must be read again, after an edit of the spec
    call: int | None = None  # the call that sees the run so
    pinned_call: int | None = None  # the same, if that call's jobs are not the run's current ones

    @property
    def plan(self) -> StoredPlan:
        """Raises SweepError if the run is not readable."""
        try:
            return StoredPlan.decode(self.plan_json)
        except UnreadablePlan as fault:
            raise SweepError(
                f"the stored spec of {self.name}, run {self.number}, cannot be read ({fault}). "
                "If a newer prefect-sweep wrote it, upgrade. It can still be cancelled and deleted."
            ) from None

    @property
    def plan_error(self) -> SweepError | None:
        """Why the run's plan cannot be read, if it cannot."""
        try:
            _ = self.plan
        except SweepError as error:
            return error
        return None

    @property
    def is_readable(self) -> bool:
        return self.plan_error is None

    @property
    def borrowed(self) -> list[str]:
        return list(json.loads(self.borrowed_json or "[]"))

    @property
    def backend(self) -> BackendConfig:
        return self.plan.backend

    @cached_property
    def environment(self) -> dict[str, str]:
        return dict(json.loads(self.environment_json))

    @property
    def arguments(self) -> list[str]:
        return list(json.loads(self.arguments_json or "[]"))

    @property
    def is_active(self) -> bool:
        """Whether any of its jobs may still run."""
        return bool(self.has_jobs_left or self.has_live_attempts)

    @property
    def unfinished(self) -> bool:
        return bool(self.is_active or self.has_unread_jobs or self.awaits_review)

    @property
    def awaits_review(self) -> bool:
        """Whether outputs may be left to check against the baseline's, or repeats to add."""
        if self.reviewed == self.revision or not self.is_readable:
            return False
        return bool(self.plan.adaptive or self.plan.match_baseline)

    @property
    def is_local(self) -> bool:
        return host_of_target(self.target) is not None

    @property
    def is_attached(self) -> bool:
        return self.backend.is_attached

    @property
    def target_label(self) -> str:
        return self.target if self.is_local or not self.cluster else f"{self.target}:{self.cluster}"

    def is_at(self, target: str, cluster: str | None) -> bool:
        return (self.target, self.cluster) == (target, cluster)

    def ceiling_at(self, now: float) -> int | None:
        return self.ceiling if now < self.ceiling_until else None


@cache
def current_owner() -> str:
    """From the user id: cron does not set the variables that name the user."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


_RUNS = select(
    runs,
    exists().where(
        jobs.c.run_id == runs.c.id, or_(*(jobs.c.state == state for state in sorted(UNFINISHED)))
    ),
    exists().where(attempts.c.run_id == runs.c.id, attempts.c.live == true())
    | exists().where(workers.c.run_id == runs.c.id),
    exists().where(
        jobs.c.run_id == runs.c.id, jobs.c.state == State.SUCCEEDED, jobs.c.unread.is_not(None)
    ),
)
_BY_ID = _RUNS.where(runs.c.id == bindparam("run"))
_OPEN = _RUNS.where(runs.c.owner == bindparam("who"), runs.c.finished_at.is_(None)).order_by(
    runs.c.priority.desc(), runs.c.id
)
_REVISION = select(runs.c.revision).where(runs.c.id == bindparam("run"))
_UPDATE = update(runs).where(runs.c.id == bindparam("run"))
_REVISE = _UPDATE.values(revision=runs.c.revision + 1, finished_at=None).returning(runs.c.revision)
_REVISE_LEASED = _REVISE.where(
    runs.c.lease_epoch == bindparam("epoch"), runs.c.lease_holder.is_not(None)
)


def get(connection: Connection, run_id: int) -> Run:
    if (run := get_if_present(connection, run_id)) is None:
        raise UsageError("the sweep was deleted")
    return run


def get_if_present(connection: Connection, run_id: int) -> Run | None:
    row = connection.execute(_BY_ID, {"run": run_id}).first()
    return Run(*row) if row else None


def revision(connection: Connection, run_id: int) -> int | None:
    return connection.execute(_REVISION, {"run": run_id}).scalar()


def latest(connection: Connection, owner: str, name: str) -> Run | None:
    query = _RUNS.where(runs.c.owner == owner, runs.c.name == name).order_by(runs.c.number.desc())
    row = connection.execute(query.limit(1)).first()
    return Run(*row) if row else None


def named(connection: Connection, owner: str, name: str) -> list[Run]:
    """Every run of a sweep, oldest first."""
    query = _RUNS.where(runs.c.owner == owner, runs.c.name == name).order_by(runs.c.number)
    found = [Run(*row) for row in connection.execute(query)]
    if found:
        return found
    others = connection.scalars(select(runs.c.owner).where(runs.c.name == name)).first()
    names = [run.name for run in newest(connection, owner)]
    hint = f"{others} has one, which --owner {others} reads" if others else suggest(name, names)
    raise UsageError(f"{owner} has no sweep named `{name}`; {hint}")


def find(connection: Connection, owner: str, name: str, number: int | None = None) -> Run:
    """The run that a user means by a sweep's name: the latest, unless they give a number."""
    found = named(connection, owner, name)
    for run in reversed(found):
        if number in (None, run.number):
            return run
    raise UsageError(f"`{name}` has no run {number}; its latest is run {found[-1].number}")


def newest(connection: Connection, owner: str) -> list[Run]:
    """The latest run of each sweep."""
    ids = select(func.max(runs.c.id)).where(runs.c.owner == owner).group_by(runs.c.name)
    return [Run(*row) for row in connection.execute(_RUNS.where(runs.c.id.in_(ids)).order_by("id"))]


def open_runs(connection: Connection, owner: str) -> list[Run]:
    """Runs whose results are not final, in the order that their jobs go: priority, then age."""
    found = (Run(*row) for row in connection.execute(_OPEN, {"who": owner}))
    return [run for run in found if run.is_readable]  # the others must not stop these


def unreadable_runs(connection: Connection, owner: str) -> list[Run]:
    """The open runs that `open_runs` leaves out."""
    found = (Run(*row) for row in connection.execute(_OPEN, {"who": owner}))
    return [run for run in found if not run.is_readable]


def last_seen_elsewhere(connection: Connection, store_path: str) -> list[Run]:
    """Every owner's runs that do not know the store by this path."""
    query = _RUNS.where(runs.c.store_path.is_distinct_from(store_path))
    return [Run(*row) for row in connection.execute(query)]


def add(connection: Connection, **values: object) -> int:
    return int(connection.execute(insert(runs).returning(runs.c.id), values).scalar_one())


def change(connection: Connection, run_id: int, **values: object) -> None:
    connection.execute(_UPDATE, {"run": run_id, **values})


def remove(connection: Connection, run: Run) -> None:
    """Deletes a run with every row that refers to it, by its id or by its sweep's name."""
    connection.execute(delete(runs).where(runs.c.id == run.id))
    connection.execute(delete(single_jobs).filter_by(owner=run.owner, name=run.name, backend=""))


def revise(connection: Connection, run_id: int, epoch: int | None = None) -> int:
    """Begins a change to a run's jobs. A driver gives its lease's epoch, to be checked."""
    if epoch is None:
        if (revision := connection.execute(_REVISE, {"run": run_id}).scalar()) is None:
            raise UsageError("the sweep was deleted")
        return int(revision)
    revision = connection.execute(_REVISE_LEASED, {"run": run_id, "epoch": epoch}).scalar()
    if revision is None:
        raise LeaseLost
    return int(revision)
