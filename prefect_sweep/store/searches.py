"""Reads and changes what a search keeps in the store, beyond its ordinary points and jobs."""

from sqlalchemy import Connection, select, update

from prefect_sweep.core.jobs.lifecycle import UNFINISHED, Cause, State
from prefect_sweep.core.search.searches import Tried
from prefect_sweep.core.values import decode_parameters
from prefect_sweep.store import measurements, views
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, jobs, runs


def templates(connection: Connection, run_id: int) -> str:
    """The JSON from which `planning/search_points.py` makes the run's further points."""
    return str(connection.scalar(select(runs.c.search).where(runs.c.id == run_id)))


def tried(connection: Connection, run: Run) -> dict[int, Tried]:
    """The points that count, by their ids and in the order in which they were made."""
    texts = dict(connection.execute(views.points_of(run.id, run.pinned_call)).all())
    found = {
        point_id: Tried(decode_parameters(texts[point_id]), measured)
        for point_id, measured in measurements.compared(connection, run).items()
    }
    seconds = attempts.c.command_end - attempts.c.command_start
    query = select(jobs.c.point_id, jobs.c.number, jobs.c.state, jobs.c.cause, seconds)
    query = query.select_from(jobs.outerjoin(attempts, views.LATEST_ATTEMPT))
    rows = connection.execute(query.where(views.jobs_of(run.id, run.pinned_call)))
    for point_id, number, state, cause, took in rows:
        point = found[point_id]
        point.jobs.append(number)
        if state in UNFINISHED:
            point.unfinished += 1
        elif cause == Cause.CAPPED:
            point.capped = True
        elif state == State.SUCCEEDED and took:
            point.seconds.append(took)
    return found


def cancelled_by_user(connection: Connection, run: Run) -> list[int]:
    """The numbers of the jobs that count and were cancelled, but not by `cap`."""
    chosen = jobs.c.state == State.CANCELLED, jobs.c.cause.is_(None)
    return views.numbers_where(connection, run.id, views.jobs_of(run.id, run.pinned_call), *chosen)


def reopen(connection: Connection, run_id: int) -> None:
    """Makes ordinary samples of the fresh ones, so that a winner is chosen and confirmed anew."""
    confirming = update(jobs).where(jobs.c.run_id == run_id, jobs.c.confirms)
    connection.execute(confirming.values(confirms=False))
