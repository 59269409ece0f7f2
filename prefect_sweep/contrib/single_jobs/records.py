"""The jobs that were submitted one at a time, outside any sweep."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from prefect_sweep.store.tables import single_jobs


class SingleJob(NamedTuple):
    """The store's record of one such job. `name` is its id, and `status` the last that was seen."""

    owner: str
    name: str
    backend: str  # for Ray, the way to the cluster as JSON; empty for a job that runs as a sweep
    command: str
    status: str
    created_at: float


_ALL = select(*single_jobs.c[SingleJob._fields]).order_by(single_jobs.c.id)


def of_owner(connection: Connection, owner: str, name: str | None = None) -> list[SingleJob]:
    """A user's jobs, or those with this name, the oldest first."""
    query = _ALL.where(single_jobs.c.owner == owner)
    if name is not None:
        query = query.where(single_jobs.c.name == name)
    return [SingleJob(*row) for row in connection.execute(query)]


def put(connection: Connection, job: SingleJob) -> None:
    """Records a job, replacing any record with the same owner, name and backend."""
    remove(connection, job)
    connection.execute(insert(single_jobs), job._asdict())


def set_status(connection: Connection, job: SingleJob, status: str) -> None:
    connection.execute(update(single_jobs).filter_by(**_key(job)).values(status=status))


def remove(connection: Connection, job: SingleJob) -> None:
    connection.execute(delete(single_jobs).filter_by(**_key(job)))


def _key(job: SingleJob) -> dict[str, str]:
    """The columns that identify a record. Two clusters may each have a job of one name."""
    return {"owner": job.owner, "name": job.name, "backend": job.backend}
