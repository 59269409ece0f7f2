"""Changes that users ask for: stopping jobs, queueing them again, and reading their files again.

Jobs are named by their numbers, and `numbers=None` stands for all jobs of the run.
"""

from collections.abc import Collection, Iterable, Iterator

from loguru import logger
from sqlalchemy import (
    ColumnElement,
    Connection,
    Update,
    case,
    delete,
    exists,
    select,
    true,
    update,
)

from prefect_sweep.core.jobs.lifecycle import AT_SCHEDULER, ENDED, UNFINISHED, State, Stop
from prefect_sweep.store import runs
from prefect_sweep.store.queue import moving_to
from prefect_sweep.store.tables import attempts, call_jobs, jobs, points, workers

# Databases bound the number of values in one statement.
_CHUNK = 5000
_SPEC_REQUEST = select(points.c.request).where(points.c.id == jobs.c.point_id).scalar_subquery()
# A job that the run's latest call, or a pinned one, asks for.
_WANTED = (jobs.c.current == true()) | exists().where(call_jobs.c.job_id == jobs.c.id)
# As a job's `not_before`: it waits until a call asks for it again.
_PARKED = 1e12


def selections(run_id: int, numbers: Collection[int] | None) -> Iterator[ColumnElement[bool]]:
    """Conditions that together match these jobs of a run, or all of its jobs."""
    if numbers is None:
        yield jobs.c.run_id == run_id
        return
    ordered = sorted(numbers)
    for start in range(0, len(ordered), _CHUNK):
        yield (jobs.c.run_id == run_id) & jobs.c.number.in_(ordered[start : start + _CHUNK])


def _move(connection: Connection, statement: Update, state: State) -> int:
    """Executes an update that moves jobs to `state`, logs each, and returns how many moved."""
    assert statement.whereclause is not None
    query = select(jobs.c.run_id, jobs.c.number).where(statement.whereclause)
    moved = connection.execute(query).all()
    if moved:
        connection.execute(statement)
        log = logger.bind(sweep=runs.get(connection, moved[0].run_id).name)
        for row in moved:
            log.debug("job {}: now {}", row.number, state)
    return len(moved)


def cancel_waiting(
    connection: Connection, revision: int, chosen: ColumnElement[bool], message: str
) -> int:
    """Cancels those of the chosen jobs that are still waiting. Returns how many."""
    statement = moving_to(State.CANCELLED).where(chosen, jobs.c.state == State.WAITING)
    values = {"cause": None, "exit_code": None, "message": message, "revision": revision}
    return _move(connection, statement.values(values), State.CANCELLED)


def stop(connection: Connection, run_id: int, numbers: Collection[int] | None, then: Stop) -> int:
    """Marks the jobs that are at a scheduler to be stopped, and returns how many jobs it changed.

    They keep their state until the scheduler lets go; `then` says what becomes of them. With
    CANCEL, waiting jobs are cancelled at once. REQUEUE does not replace an earlier mark.
    """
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
    """Puts jobs in these states back in the queue, and returns how many.

    Each starts afresh, with the spec's request and all its retries. A job that no call asks for any
    more is left alone.
    """
    statement = (
        moving_to(State.WAITING)
        .where(_WANTED, jobs.c.state.in_(list(states)))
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


def refresh_requests(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Gives unfinished jobs the request that the spec makes now, for their next attempt."""
    for chosen in selections(run_id, numbers):
        unfinished = update(jobs).where(chosen, jobs.c.state.in_(UNFINISHED))
        connection.execute(unfinished.values(request=_SPEC_REQUEST))


def set_priority_gap(
    connection: Connection, run_id: int, numbers: Collection[int], gap: int
) -> None:
    """Gives these jobs the run's priority minus `gap`."""
    for chosen in selections(run_id, numbers):
        others = update(jobs).where(chosen, jobs.c.priority_gap != gap)
        connection.execute(others.values(priority_gap=gap))


def park(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Keeps another call's driver from starting these jobs, which nobody waits for any more."""
    for chosen in selections(run_id, numbers):
        going = update(jobs).where(chosen, jobs.c.not_before != _PARKED)
        connection.execute(going.values(not_before=_PARKED))


def unpark(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Undoes `park`. A job that waits out the delay before a retry keeps that delay."""
    for chosen in selections(run_id, numbers):
        parked = update(jobs).where(chosen, jobs.c.not_before == _PARKED)
        connection.execute(parked.values(not_before=0))


def mark_unread(connection: Connection, run_id: int, numbers: Collection[int] | None) -> None:
    """Has these jobs' files read again, now or when their present attempt has succeeded."""
    has_files = jobs.c.current, jobs.c.state.in_([State.SUCCEEDED, *AT_SCHEDULER])
    for chosen in selections(run_id, numbers):
        connection.execute(update(jobs).where(chosen, *has_files).values(unread=True))


def mark_read(connection: Connection, run_id: int, numbers: Collection[int]) -> None:
    """Undoes `mark_unread`."""
    for chosen in selections(run_id, numbers):
        connection.execute(update(jobs).where(chosen).values(unread=None))


def give_up(connection: Connection, run_id: int) -> int:
    """Ends the jobs that are marked to stop, without their scheduler's word. Returns how many."""
    revision = runs.revise(connection, run_id)
    marked = (jobs.c.run_id == run_id) & jobs.c.state.in_(AT_SCHEDULER) & jobs.c.stop.is_not(None)
    message = "given up; it may still be at its scheduler"
    ended = {"state": State.CANCELLED, "message": message}
    live = update(attempts).where(attempts.c.run_id == run_id, attempts.c.live == true())
    of_marked = attempts.c.job_id.in_(select(jobs.c.id).where(marked))
    connection.execute(live.where(of_marked).values(live=False, **ended))
    connection.execute(live.where(attempts.c.state.in_(ENDED)).values(live=False))
    connection.execute(delete(workers).where(workers.c.run_id == run_id, workers.c.stop))
    statement = update(jobs).where(marked).values(stop=None, revision=revision, **ended)
    return connection.execute(statement).rowcount


def let_go(connection: Connection, run_id: int, attempt_ids: Collection[int]) -> None:
    """Stops following attempts that belong to the home that this one was copied from.

    Their unfinished jobs go back in the queue, or are cancelled if they were marked for that.
    """
    revision = runs.revise(connection, run_id)
    chosen = attempts.c.id.in_(attempt_ids)
    unended = chosen & attempts.c.state.in_(AT_SCHEDULER)
    their_jobs = update(jobs).where(jobs.c.id.in_(select(attempts.c.job_id).where(unended)))
    state = case((jobs.c.stop == Stop.CANCEL, State.CANCELLED.value), else_=State.WAITING.value)
    connection.execute(their_jobs.values(state=state, stop=None, message=None, revision=revision))
    message = "left to the home that this one was copied from"
    connection.execute(
        update(attempts).where(unended).values(state=State.CANCELLED, message=message)
    )
    connection.execute(update(attempts).where(chosen).values(live=False))
