"""What users ask of jobs that are in the store: stop these, queue those again."""

from collections.abc import Collection, Iterable, Iterator

from loguru import logger
from sqlalchemy import ColumnElement, Connection, Update, insert, select, true, update

from prefect_sweep.core.lifecycle import AT_SCHEDULER, State, Stop
from prefect_sweep.store import runs
from prefect_sweep.store.queue import moving_to
from prefect_sweep.store.tables import flow_runs, jobs, points

# Databases bound the number of values in one statement.
_CHUNK = 5000
_SPEC_REQUEST = select(points.c.request).where(points.c.id == jobs.c.point_id).scalar_subquery()


def selections(run_id: int, numbers: Collection[int] | None) -> Iterator[ColumnElement[bool]]:
    """Conditions that together match these jobs of a run, or all of its jobs."""
    if numbers is None:
        yield jobs.c.run_id == run_id
        return
    ordered = sorted(numbers)
    for start in range(0, len(ordered), _CHUNK):
        yield (jobs.c.run_id == run_id) & jobs.c.number.in_(ordered[start : start + _CHUNK])


def _move(connection: Connection, statement: Update, state: State) -> int:
    moved = connection.execute(statement.returning(jobs.c.run_id, jobs.c.number)).all()
    if moved:
        log = logger.bind(sweep=runs.get(connection, moved[0].run_id).name)
        for row in moved:
            log.debug("job {}: now {}", row.number, state)
    return len(moved)


def cancel_waiting(
    connection: Connection, revision: int, chosen: ColumnElement[bool], message: str
) -> int:
    statement = moving_to(State.CANCELLED).where(chosen, jobs.c.state == State.WAITING)
    values = {"cause": None, "exit_code": None, "message": message, "revision": revision}
    return _move(connection, statement.values(values), State.CANCELLED)


def stop(connection: Connection, run_id: int, numbers: Collection[int] | None, then: Stop) -> int:
    """Marks jobs to be stopped. Those at a scheduler keep their state until it lets go."""
    revision = runs.revise(connection, run_id)
    count = 0
    for chosen in selections(run_id, numbers):
        active = update(jobs).where(chosen, jobs.c.state.in_(AT_SCHEDULER))
        if then is Stop.CANCEL:
            count += cancel_waiting(connection, revision, chosen, "cancelled before it started")
        else:
            active = active.where(jobs.c.stop.is_(None))
        count += connection.execute(active.values(stop=then)).rowcount
    return count


def requeue(
    connection: Connection, run_id: int, numbers: Collection[int] | None, states: Iterable[State]
) -> int:
    """Puts jobs in these states back in the queue, with the spec's request and all its retries."""
    statement = (
        moving_to(State.WAITING)
        .where(jobs.c.current == true(), jobs.c.state.in_(list(states)))
        .values(
            cause=None,
            exit_code=None,
            message=None,
            request=_SPEC_REQUEST,
            first_attempt=jobs.c.attempts + 1,
            retries_spent=0,
            not_before=0,
            revision=runs.revise(connection, run_id),
        )
    )
    chosen = selections(run_id, numbers)
    return sum(_move(connection, statement.where(part), State.WAITING) for part in chosen)


def refresh_waiting(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Gives jobs that have not gone yet the request that the spec makes now."""
    for chosen in selections(run_id, numbers):
        waiting = update(jobs).where(chosen, jobs.c.state == State.WAITING)
        connection.execute(waiting.values(request=_SPEC_REQUEST))


def link_flow_runs(
    connection: Connection, flow_run_ids: Iterable[str], run_id: int, job: int | None
) -> None:
    for flow_run_id in flow_run_ids:
        row = {"flow_run_id": flow_run_id, "run_id": run_id, "job_number": job}
        connection.execute(insert(flow_runs), row)


def jobs_of_flow_run(connection: Connection, flow_run_id: str) -> dict[int, set[int] | None]:
    """For each run, the jobs that a flow run waits for. None stands for all of them."""
    query = select(flow_runs.c.run_id, flow_runs.c.job_number)
    found: dict[int, set[int | None]] = {}
    for run_id, job in connection.execute(query.where(flow_runs.c.flow_run_id == flow_run_id)):
        found.setdefault(run_id, set()).add(job)
    return {run: None if None in got else {n for n in got if n} for run, got in found.items()}
