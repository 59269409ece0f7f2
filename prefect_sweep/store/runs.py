"""Runs: finding them, and the lease under which one driver works on each."""

import json
import os
import pwd
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import psutil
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

from prefect_sweep.core.backend_config import BackendConfig, is_attached
from prefect_sweep.core.errors import UsageError, suggest
from prefect_sweep.core.lifecycle import UNFINISHED
from prefect_sweep.core.spec import Sweep
from prefect_sweep.store.tables import attempts, jobs, runs, workers

LEASE_SECONDS = 180.0


class LeaseLost(Exception):
    """Another driver has taken the run over, so this one's view of it is stale."""


@dataclass(frozen=True)
class Run:
    id: int
    owner: str
    name: str
    number: int
    target: str
    cluster: str | None
    spec_json: str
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
    has_jobs_left: bool
    has_live_attempts: bool  # or workers

    @property
    def spec(self) -> Sweep:
        return _spec(self.spec_json)

    @property
    def backend(self) -> BackendConfig:
        backend = self.spec.backend
        assert not isinstance(backend, str), "blocks are resolved before a run is stored"
        return backend

    @cached_property
    def environment(self) -> dict[str, str]:
        return dict(json.loads(self.environment_json))

    @property
    def arguments(self) -> list[str]:
        return list(json.loads(self.arguments_json or "[]"))

    @property
    def unfinished(self) -> bool:
        return bool(self.has_jobs_left or self.has_live_attempts or self.awaits_review)

    @property
    def awaits_review(self) -> bool:
        """Whether outputs may be left to check against the baseline's, or repeats to add."""
        return (
            bool(self.spec.adaptive or self.spec.match_baseline) and self.reviewed != self.revision
        )

    @property
    def is_local(self) -> bool:
        return self.target.startswith("local")

    @property
    def is_attached(self) -> bool:
        return is_attached(self.backend)

    @property
    def place(self) -> str:
        return self.target if self.is_local or not self.cluster else f"{self.target}:{self.cluster}"

    def is_at(self, target: str, cluster: str | None) -> bool:
        return (self.target, self.cluster) == (target, cluster)

    def ceiling_at(self, now: float) -> int | None:
        return self.ceiling if now < self.ceiling_until else None


@lru_cache(maxsize=64)
def _spec(text: str) -> Sweep:
    return Sweep.model_validate(json.loads(text))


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
_UPDATE_LEASED = _UPDATE.where(runs.c.lease_epoch == bindparam("epoch"))


def get(connection: Connection, run_id: int) -> Run:
    row = connection.execute(_BY_ID, {"run": run_id}).first()
    if row is None:
        raise UsageError("the sweep was deleted")
    return Run(*row)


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
    return [Run(*row) for row in connection.execute(_OPEN, {"who": owner})]


def add(connection: Connection, **values: object) -> int:
    return int(connection.execute(insert(runs).returning(runs.c.id), values).scalar_one())


def change(connection: Connection, run_id: int, **values: object) -> None:
    connection.execute(_UPDATE, {"run": run_id, **values})


def remove(connection: Connection, run_id: int) -> None:
    connection.execute(delete(runs).where(runs.c.id == run_id))


def revise(connection: Connection, run_id: int, epoch: int | None = None) -> int:
    """Begins a change to a run's jobs. A driver gives its lease's epoch, to be checked."""
    if epoch is None:
        return int(connection.execute(_REVISE, {"run": run_id}).scalar_one())
    revision = connection.execute(_REVISE_LEASED, {"run": run_id, "epoch": epoch}).scalar()
    if revision is None:
        raise LeaseLost
    return int(revision)


def holder_name() -> str:
    """Names a driver so that another on this host can tell at once whether it has died."""
    return f"{_host()} {os.getpid()} {_started(psutil.Process())} {secrets.token_hex(4)}"


@cache
def _host() -> str:
    """Containers can share a host name and yet not see each other's processes."""
    with suppress(OSError):
        return f"{socket.gethostname()}/{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()


def _started(process: psutil.Process) -> int:
    return round(process.create_time() - psutil.boot_time())


def is_driven(run: Run, now: float) -> bool:
    if run.lease_holder is None or now >= run.lease_until:
        return False
    host, pid, started, _ = run.lease_holder.rsplit(" ", 3)
    if host != _host():
        return True
    try:
        process = psutil.Process(int(pid))
        alive = process.status() != psutil.STATUS_ZOMBIE
        return alive and abs(_started(process) - int(started)) <= 2
    except psutil.Error:
        return False


def take_lease(connection: Connection, run: Run, holder: str, now: float) -> int | None:
    """Takes or renews the lease as it was read in `run`. Returns its epoch, if it is ours."""
    epoch = run.lease_epoch + (run.lease_holder != holder)
    values = {"lease_holder": holder, "lease_epoch": epoch, "lease_until": now + LEASE_SECONDS}
    taken = connection.execute(_UPDATE_LEASED, {"run": run.id, "epoch": run.lease_epoch, **values})
    return epoch if taken.rowcount else None


def release_lease(connection: Connection, run_id: int, epoch: int) -> None:
    connection.execute(_UPDATE_LEASED, {"run": run_id, "epoch": epoch, "lease_holder": None})
