"""The workers that may be at their scheduler, and the packed attempts that wait for them."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, true, update

from prefect_sweep.core.jobs.lifecycle import State, Stop
from prefect_sweep.store.tables import attempts, batches, jobs, points, workers


class LiveWorker(NamedTuple):
    id: int
    batch_id: int
    member: int
    native_id: str | None
    stop: bool
    held_since: float | None
    token: str
    pool: str

    @property
    def name(self) -> str:
        return f"{self.token}.{self.member}"


class PoolBacklog(NamedTuple):
    """The live attempts of one lane."""

    pool: str
    request: str  # of one of its packs
    attempts: int
    without_worker: int


class UnassignedAttempt(NamedTuple):
    id: int
    batch_id: int
    member: int
    number: int
    job: int
    repeat: int
    recipe: str
    losses: int  # how often it was dealt to a worker that sent nothing back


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
    .where(batches.c.pool.is_not(None), attempts.c.native_id.is_not(None))
)
_DEMANDS = (
    _PACKED.add_columns(
        func.min(batches.c.request), func.count(), func.count() - func.count(attempts.c.worker)
    )
    .group_by(batches.c.pool)
    .order_by(func.min(batches.c.id))
)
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
_REMOVE = delete(workers).where(workers.c.id == bindparam("worker"))


def live(connection: Connection, run_id: int) -> list[LiveWorker]:
    return [*map(LiveWorker._make, connection.execute(_LIVE, {"run": run_id}))]


def backlogs(connection: Connection, run_id: int) -> list[PoolBacklog]:
    return [*map(PoolBacklog._make, connection.execute(_DEMANDS, {"run": run_id}))]


def unassigned(connection: Connection, run_id: int, pool: str) -> list[UnassignedAttempt]:
    return [
        *map(UnassignedAttempt._make, connection.execute(_UNASSIGNED, {"run": run_id, "of": pool}))
    ]


def add(connection: Connection, run_id: int, batch_id: int, count: int) -> None:
    rows = [{"run_id": run_id, "batch_id": batch_id, "member": at} for at in range(count)]
    connection.execute(insert(workers), rows)


def change(connection: Connection, worker_id: int, **values: object) -> None:
    connection.execute(_CHANGE, {"worker": worker_id, **values})


def remove(connection: Connection, worker_id: int) -> None:
    connection.execute(_REMOVE, {"worker": worker_id})


def stop_untaken(connection: Connection, run_id: int) -> set[int]:
    """Marks the packed jobs that no worker has, to be cancelled. Returns their packs."""
    untaken = _PACKED.where(attempts.c.worker.is_(None))
    found = connection.execute(
        untaken.with_only_columns(*attempts.c["job_id", "batch_id"]), {"run": run_id}
    ).all()
    if found:
        marking = update(jobs).where(jobs.c.id == bindparam("job")).values(stop=Stop.CANCEL)
        connection.execute(marking, [{"job": job_id} for job_id, _ in found])
    return {batch_id for _, batch_id in found}
