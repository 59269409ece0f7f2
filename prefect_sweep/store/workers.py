"""The workers that may be at their scheduler, and the packed attempts that wait for them."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict, Unpack

from sqlalchemy import Connection, bindparam, delete, func, insert, select, true, update

from prefect_sweep.core.jobs.lifecycle import State, Stop
from prefect_sweep.store.queue import IS_PAST_INTENT
from prefect_sweep.store.tables import attempts, batches, jobs, points, workers


class LiveWorker(NamedTuple):
    """A row of `workers`, with its batch's token and pool. It lasts until the worker is gone."""

    id: int
    batch_id: int
    member: int
    native_id: str | None  # none until its submit is confirmed
    stop: bool  # whether it is marked to be cancelled
    held_since: float | None  # since when it waits for credentials, or for a limit to be lifted
    token: str
    pool: str

    @property
    def name(self) -> str:
        return f"{self.token}.{self.member}"


class WorkerColumns(TypedDict, total=False):
    """The columns of `workers` that change."""

    native_id: str | None
    stop: bool
    held_since: float | None


class PoolBacklog(NamedTuple):
    """Counts the packed attempts of one pool that have not ended."""

    pool: str
    request: str  # of one of its packs
    attempts: int
    without_worker: int


class UnassignedAttempt(NamedTuple):
    """A packed attempt that no worker has yet, with all that is needed to write its file."""

    id: int
    batch_id: int
    member: int
    number: int
    job: int
    repeat: int
    recipe: str
    losses: int  # how often its job was assigned to a worker that sent nothing back


_COLUMNS = {**batches.c, **workers.c}
_LIVE = (
    select(*(_COLUMNS[name] for name in LiveWorker._fields))
    .join_from(workers, batches)
    .where(workers.c.run_id == bindparam("run"))
    .order_by(workers.c.id)
)
_PACKED = (
    select(batches.c.pool)
    .join_from(attempts, batches)
    .where(attempts.c.run_id == bindparam("run"), attempts.c.live == true())
    .where(batches.c.pool.is_not(None), IS_PAST_INTENT)
)
_DEMANDS = (
    _PACKED.add_columns(
        func.min(batches.c.request), func.count(), func.count() - func.count(attempts.c.worker)
    )
    .group_by(batches.c.pool)
    .order_by(func.min(batches.c.id))
)
# An attempt that its worker took with it is handed back, and so stored as cancelled.
_EARLIER = attempts.alias()
_LOSSES = select(func.count()).where(
    _EARLIER.c.job_id == attempts.c.job_id,
    _EARLIER.c.state == State.CANCELLED,
    _EARLIER.c.worker.is_not(None),
)
_UNASSIGNED = (
    _PACKED.with_only_columns(
        *attempts.c["id", "batch_id", "member", "number"],
        *(jobs.c.number, jobs.c.repeat, points.c.recipe, _LOSSES.scalar_subquery()),
    )
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .join(points, points.c.id == jobs.c.point_id)
    .where(batches.c.pool == bindparam("of"), attempts.c.worker.is_(None), jobs.c.stop.is_(None))
    .order_by(attempts.c.id)
)
_CHANGE = update(workers).where(workers.c.id == bindparam("worker"))
_CONFIRM = update(workers).where(
    workers.c.batch_id == bindparam("batch"), workers.c.member == bindparam("index")
)
_REMOVE = delete(workers).where(workers.c.id == bindparam("worker"))


def live(connection: Connection, run_id: int) -> list[LiveWorker]:
    return [*map(LiveWorker._make, connection.execute(_LIVE, {"run": run_id}))]


def backlogs(connection: Connection, run_id: int) -> list[PoolBacklog]:
    """One for each pool that has live attempts, the one with the oldest pack first."""
    return [*map(PoolBacklog._make, connection.execute(_DEMANDS, {"run": run_id}))]


def unassigned(connection: Connection, run_id: int, pool: str) -> list[UnassignedAttempt]:
    return [
        *map(UnassignedAttempt._make, connection.execute(_UNASSIGNED, {"run": run_id, "of": pool}))
    ]


def add(connection: Connection, run_id: int, batch_id: int, count: int) -> None:
    rows = [{"run_id": run_id, "batch_id": batch_id, "member": member} for member in range(count)]
    connection.execute(insert(workers), rows)


def confirm(connection: Connection, batch_id: int, native_ids: Sequence[str]) -> None:
    """Stores the scheduler's ids of a batch's workers."""
    rows = [
        {"batch": batch_id, "index": index, "native_id": native_id}
        for index, native_id in enumerate(native_ids)
    ]
    connection.execute(_CONFIRM, rows)


def change(connection: Connection, worker_id: int, **columns: Unpack[WorkerColumns]) -> None:
    connection.execute(_CHANGE, {"worker": worker_id, **columns})


def remove(connection: Connection, worker_id: int) -> None:
    connection.execute(_REMOVE, {"worker": worker_id})


def stop_untaken(connection: Connection, run_id: int) -> set[int]:
    """Marks the packed jobs that no worker has, to be cancelled. Returns their packs' ids."""
    untaken = _PACKED.where(attempts.c.worker.is_(None))
    found = connection.execute(
        untaken.with_only_columns(*attempts.c["job_id", "batch_id"]), {"run": run_id}
    ).all()
    if found:
        marking = update(jobs).where(jobs.c.id == bindparam("job")).values(stop=Stop.CANCEL)
        connection.execute(marking, [{"job": job_id} for job_id, _ in found])
    return {batch_id for _, batch_id in found}
