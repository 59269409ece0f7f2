"""What the scheduler has done with a request earlier in a run.

A request that it has once accepted, or started, has no mistake in it. If it is refused now, then
something at the site has changed, and may change back.
"""

from sqlalchemy import ColumnElement, Connection, or_, select

from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.store.tables import attempts, batches


def was_accepted(connection: Connection, run_id: int, request: Request, pool: str | None) -> bool:
    """Whether the scheduler has queued such a job, or a worker of this pool that got a job."""
    has_id = attempts.c.native_id != ""
    was_not_rejected = or_(attempts.c.cause.is_(None), attempts.c.cause != Cause.REJECTED)
    return _any_attempt(connection, run_id, request, pool, has_id & was_not_rejected)


def has_started(connection: Connection, run_id: int, request: Request, pool: str | None) -> bool:
    """Whether such a job, or a job of this pool, has reached a node."""
    return _any_attempt(connection, run_id, request, pool, attempts.c.started_at.is_not(None))


def _any_attempt(
    connection: Connection,
    run_id: int,
    request: Request,
    pool: str | None,
    condition: ColumnElement[bool],
) -> bool:
    query = select(attempts.c.id).join_from(batches, attempts)
    query = query.where(batches.c.run_id == run_id, batches.c.pool == pool, condition)
    if pool is None:
        query = query.where(batches.c.request == request.encode())
    return connection.execute(query.limit(1)).first() is not None
