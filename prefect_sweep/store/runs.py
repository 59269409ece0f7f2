"""Reads and changes the rows of `runs`.

Every change to a run's jobs begins with `revise`, which raises the run's **revision**. So a reader
can tell by one number whether what it has read is still current.
"""

import json
import os
import pwd
from dataclasses import MISSING, dataclass, fields
from functools import cache, cached_property
from typing import Any, NotRequired, TypedDict, Unpack

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    delete,
    exists,
    func,
    or_,
    select,
    true,
    update,
)

from prefect_sweep.core.errors import SweepError, UsageError, suggest
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.provenance import Commit
from prefect_sweep.core.spec.backend import BackendConfig, host_of_target
from prefect_sweep.core.stored_plan import StoredPlan, UnreadablePlan
from prefect_sweep.store.rows import add_row
from prefect_sweep.store.tables import attempts, jobs, runs, single_jobs, workers


class LeaseLost(Exception):
    """Another driver has taken the run over, so this one's view of it is stale."""


class RunValues(TypedDict, total=False):
    """The columns that `add` and `change` can set. `tables.py` explains them."""

    owner: str
    name: str
    number: int
    target: str
    cluster: str | None
    spec: str
    spec_path: str | None
    arguments: str | None
    inputs: str | None
    environment: str
    directory: str
    priority: int
    ceiling: int | None
    ceiling_until: float
    lease_holder: str | None
    lease_epoch: int
    created_at: float
    finished_at: float | None
    remote: str | None
    schedd: str | None
    reviewed: int | None
    adapts: bool
    findings: str | None
    origin: str | None
    incomplete: bool
    store_path: str | None
    borrowed: str
    git_commit: str | None
    git_dirty: bool | None
    resumable: bool
    search: str
    followed_run: int | None
    disk: str | None
    discarded: str | None
    appended: bool
    appended_revision: int | None
    code: str


class RunSettings(TypedDict):
    """The columns that each new call sets from its plan."""

    spec: str
    spec_path: str | None
    origin: str | None
    arguments: str
    inputs: str | None
    environment: str
    directory: str
    remote: str | None
    schedd: str | None
    cluster: str | None
    git_commit: str | None
    git_dirty: bool | None
    followed_run: int | None
    code: str
    priority: NotRequired[int]  # left out to keep one that the user has set by hand


@dataclass(frozen=True)
class Run:
    """A row of `runs` as it was read, with three flags that say what is left of its jobs.

    `tables.py` explains the columns. A run can also be **seen through a call**, whose id is then in
    `call`. If that call is pinned, the plan and the jobs are its own; see `calls.reread`.
    """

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
    git_commit: str | None
    git_dirty: bool | None
    resumable: bool | None
    followed_run: int | None
    disk: str | None
    discarded: str | None
    appended: bool | None
    appended_revision: int | None
    has_jobs_left: bool  # jobs that are waiting or at a scheduler
    has_live_attempts: bool  # or workers
    has_unread_jobs: bool  # successes whose files must be read again, after an edit of the spec
    call: int | None = None  # the id of the call through which the run is seen
    pinned_call: int | None = None  # the same, if that call's jobs are not the run's current ones

    @property
    def plan(self) -> StoredPlan:
        """The decoded plan. Raises SweepError if it cannot be read."""
        try:
            return StoredPlan.decode(self.plan_json)  # which is cached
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
        """The directories that belong to the home that this one was copied from."""
        return list(json.loads(self.borrowed_json or "[]"))

    @property
    def commit(self) -> Commit | None:
        """The commit of the latest call. Jobs that ran before it may be from another."""
        return Commit.stored(self.git_commit, self.git_dirty)

    @property
    def backend(self) -> BackendConfig:
        return self.plan.backend

    @cached_property
    def environment(self) -> dict[str, str]:
        """The variables, such as PATH, that were kept from the latest call's process."""
        return dict(json.loads(self.environment_json))

    @property
    def arguments(self) -> list[str]:
        """The arguments with which the `run` command would run this spec again."""
        return list(json.loads(self.arguments_json or "[]"))

    @property
    def is_active(self) -> bool:
        """Whether any of its jobs may still run."""
        return bool(self.has_jobs_left or self.has_live_attempts)

    @property
    def unfinished(self) -> bool:
        """Whether a driver still has work on it: jobs, files to read again, or a review."""
        return bool(self.is_active or self.has_unread_jobs or self.awaits_review)

    @property
    def awaits_review(self) -> bool:
        """Whether outputs may be left to check against the baseline's, or repeats to add."""
        if self.reviewed == self.revision or not self.is_readable:
            return False
        if self.plan.adaptive or self.plan.match_baseline or self.plan.search:
            return True
        return self.takes_second_look and bool(self.adapts) and self.finished_at is None

    @property
    def takes_second_look(self) -> bool:
        """Whether points that seem to have regressed are measured again before that is reported.

        A sweep that only computes things is never given more jobs than it asked for.
        """
        plan = self.plan
        if self.pinned_call is not None:  # a review sees only the run's current jobs
            return False
        if plan.search:  # those jobs would be outside its budget
            return False
        if plan.on_regression == "fail":
            return True
        return self.number > 1 and (plan.compares_points or plan.reference is not None)

    @property
    def is_local(self) -> bool:
        return host_of_target(self.target) is not None

    @property
    def is_attached(self) -> bool:
        """Whether only a waiting process can drive it, so that `advance` leaves it alone."""
        return self.backend.is_attached

    @property
    def target_label(self) -> str:
        """The target as users see it, with the cluster's name once that is known."""
        return self.target if self.is_local or not self.cluster else f"{self.target}:{self.cluster}"

    def is_at(self, target: str, cluster: str | None) -> bool:
        return (self.target, self.cluster) == (target, cluster)

    def ceiling_at(self, now: float) -> int | None:
        """The most slots that the run may fill after a refused batch, or None for no such limit."""
        return self.ceiling if now < self.ceiling_until else None


@cache
def current_owner() -> str:
    """The login name of this process's user.

    It comes from the user id, since cron does not set the variables that name the user.
    """
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


# The driver runs these statements on every step, so they are built once.
_HAS_JOBS_LEFT = exists().where(
    jobs.c.run_id == runs.c.id, or_(*(jobs.c.state == state for state in sorted(UNFINISHED)))
)
_HAS_LIVE_ATTEMPTS = exists().where(attempts.c.run_id == runs.c.id, attempts.c.live == true())
_HAS_WORKERS = exists().where(workers.c.run_id == runs.c.id)
_HAS_UNREAD_JOBS = exists().where(
    jobs.c.run_id == runs.c.id, jobs.c.state == State.SUCCEEDED, jobs.c.unread.is_not(None)
)
# Each field of `Run` picks its column by name, so a row has them in the order of the fields,
# whatever the table's order is. That is done once here; looking names up in every row would make
# `Run(*row)` four times as slow.
_COLUMNS: dict[str, ColumnElement[Any]] = {
    **runs.c,
    "plan_json": runs.c.spec,
    "arguments_json": runs.c.arguments,
    "environment_json": runs.c.environment,
    "borrowed_json": runs.c.borrowed,
    "has_jobs_left": _HAS_JOBS_LEFT,
    "has_live_attempts": _HAS_LIVE_ATTEMPTS | _HAS_WORKERS,
    "has_unread_jobs": _HAS_UNREAD_JOBS,
}
_RUNS = select(*(_COLUMNS[field.name] for field in fields(Run) if field.default is MISSING))
_BY_ID = _RUNS.where(runs.c.id == bindparam("run"))
_OPEN = _RUNS.where(runs.c.owner == bindparam("who"), runs.c.finished_at.is_(None)).order_by(
    runs.c.priority.desc(), runs.c.id
)
_REVISION = select(runs.c.revision).where(runs.c.id == bindparam("run"))
_UPDATE = update(runs).where(runs.c.id == bindparam("run"))
_REVISE = _UPDATE.values(revision=runs.c.revision + 1, finished_at=None)
_REVISE_LEASED = _REVISE.where(
    runs.c.lease_epoch == bindparam("epoch"), runs.c.lease_holder.is_not(None)
)


def get(connection: Connection, run_id: int) -> Run:
    """The run with this id. Raises UsageError if it has been deleted."""
    if (run := get_if_present(connection, run_id)) is None:
        raise UsageError("the sweep was deleted")
    return run


def get_if_present(connection: Connection, run_id: int) -> Run | None:
    """The run with this id, or None if it has been deleted."""
    row = connection.execute(_BY_ID, {"run": run_id}).first()
    return Run(*row) if row else None


def revision(connection: Connection, run_id: int) -> int | None:
    """The run's present revision, or None if it has been deleted."""
    return connection.execute(_REVISION, {"run": run_id}).scalar()


def code_hashes(connection: Connection, run_id: int) -> dict[str, str] | None:
    """The `Plan.code_hashes` of the run's latest call. An earlier release has stored none."""
    text = connection.scalar(select(runs.c.code).where(runs.c.id == run_id))
    return json.loads(text) if text else None


def latest(connection: Connection, owner: str, name: str) -> Run | None:
    """The sweep's run with the highest number, or None if the owner has no such sweep."""
    query = _RUNS.where(runs.c.owner == owner, runs.c.name == name).order_by(runs.c.number.desc())
    row = connection.execute(query.limit(1)).first()
    return Run(*row) if row else None


def named(connection: Connection, owner: str, name: str) -> list[Run]:
    """Every run of a sweep, oldest first. Raises UsageError, with a hint, if there is none."""
    query = _RUNS.where(runs.c.owner == owner, runs.c.name == name).order_by(runs.c.number)
    found = [Run(*row) for row in connection.execute(query)]
    if found:
        return found
    other_owner = connection.scalars(select(runs.c.owner).where(runs.c.name == name)).first()
    if other_owner:
        hint = f"{other_owner} has one, which --owner {other_owner} reads"
    else:
        hint = suggest(name, [run.name for run in newest(connection, owner)])
    raise UsageError(f"{owner} has no sweep named `{name}`; {hint}")


def find(connection: Connection, owner: str, name: str, number: int | None = None) -> Run:
    """The run that a user means by a sweep's name: the latest, unless they give a number."""
    found = named(connection, owner, name)
    for run in reversed(found):
        if number is None or run.number == number:
            return run
    raise UsageError(f"`{name}` has no run {number}; its latest is run {found[-1].number}")


def newest(connection: Connection, owner: str) -> list[Run]:
    """The latest run of each sweep."""
    ids = select(func.max(runs.c.id)).where(runs.c.owner == owner).group_by(runs.c.name)
    return [Run(*row) for row in connection.execute(_RUNS.where(runs.c.id.in_(ids)).order_by("id"))]


def of_owner(connection: Connection, owner: str) -> list[Run]:
    """Every run of every sweep, oldest first."""
    query = _RUNS.where(runs.c.owner == owner).order_by(runs.c.id)
    return [Run(*row) for row in connection.execute(query)]


def open_runs(connection: Connection, owner: str) -> list[Run]:
    """Runs whose results are not final, in the order that their jobs go: priority, then age."""
    found = (Run(*row) for row in connection.execute(_OPEN, {"who": owner}))
    return [run for run in found if run.is_readable]  # the others must not stop these


def unreadable_runs(connection: Connection, owner: str) -> list[Run]:
    """The open runs that `open_runs` leaves out."""
    found = (Run(*row) for row in connection.execute(_OPEN, {"who": owner}))
    return [run for run in found if not run.is_readable]


def last_seen_elsewhere(connection: Connection, store_path: str) -> list[Run]:
    """The runs, of any owner, whose `store_path` is another than this one or is not set."""
    query = _RUNS.where(runs.c.store_path.is_distinct_from(store_path))
    return [Run(*row) for row in connection.execute(query)]


def add(connection: Connection, **values: Unpack[RunValues]) -> int:
    """Inserts a run and returns its id."""
    return add_row(connection, runs, values)


def change(connection: Connection, run_id: int, **values: Unpack[RunValues]) -> None:
    """Sets columns of a run. It neither raises the revision nor checks the lease."""
    connection.execute(_UPDATE, {"run": run_id, **values})


def remove(connection: Connection, run: Run) -> None:
    """Deletes a run with every row that refers to it or, if it is the last, to its sweep."""
    connection.execute(delete(runs).where(runs.c.id == run.id))
    if latest(connection, run.owner, run.name) is None:
        named_so = delete(single_jobs).filter_by(owner=run.owner, name=run.name, backend="")
        connection.execute(named_so)


def revise(connection: Connection, run_id: int, epoch: int | None = None) -> int:
    """Begins a change to a run's jobs: raises its revision, and returns the new one.

    That also clears `finished_at`, since the stored results are no longer final. A driver gives the
    epoch of its lease, and gets LeaseLost if it no longer holds that. Anyone else gets UsageError
    if the run has been deleted.
    """
    if epoch is None:
        if not connection.execute(_REVISE, {"run": run_id}).rowcount:
            raise UsageError("the sweep was deleted")
    elif not connection.execute(_REVISE_LEASED, {"run": run_id, "epoch": epoch}).rowcount:
        raise LeaseLost
    return int(connection.execute(_REVISION, {"run": run_id}).scalar_one())
