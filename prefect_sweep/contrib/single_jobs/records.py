"""The jobs that were submitted one at a time, outside any sweep."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from prefect_sweep.store.tables import single_jobs


class SingleJob(NamedTuple):
    owner: str
    name: str
    backend: str
    command: str
    status: str
    created_at: float


_ALL = select(*single_jobs.c[SingleJob._fields]).order_by(single_jobs.c.id)


def of_owner(connection: Connection, owner: str, name: str | None = None) -> list[SingleJob]:
    query = _ALL.where(single_jobs.c.owner == owner)
    query = query if name is None else query.where(single_jobs.c.name == name)
    return [SingleJob(*row) for row in connection.execute(query)]


def put(connection: Connection, job: SingleJob) -> None:
    remove(connection, job)
    connection.execute(insert(single_jobs), job._asdict())


def set_status(connection: Connection, job: SingleJob, status: str) -> None:
    connection.execute(update(single_jobs).filter_by(**_key(job)).values(status=status))


def remove(connection: Connection, job: SingleJob) -> None:
    connection.execute(delete(single_jobs).filter_by(**_key(job)))


def _key(job: SingleJob) -> dict[str, str]:
    """Two clusters may each have a job of one name."""
    return {"owner": job.owner, "name": job.name, "backend": job.backend}
