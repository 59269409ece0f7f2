"""Reads jobs and attempts as users see them.

Where a function takes `call`, that is a pinned call, whose jobs then count in place of the run's
current ones.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, false, func, select, true

from prefect_sweep.core.jobs.lifecycle import UNFINISHED, Cause, State, Stop
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.provenance import Software
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.values import Parameters, decode_parameters, plain
from prefect_sweep.store import software
from prefect_sweep.store.job_changes import selections
from prefect_sweep.store.tables import (
    attempts,
    batches,
    call_jobs,
    calls,
    jobs,
    points,
    samples,
    workers,
)

LATEST_ATTEMPT = (attempts.c.job_id == jobs.c.id) & (attempts.c.number == jobs.c.attempts)
_JOBS = select(
    jobs,
    points.c.position,
    points.c.parameters,
    attempts.c.id.label("attempt_id"),
    attempts.c.native_id,
    attempts.c.directory,
    attempts.c.host,
    attempts.c.cpu_model,
    attempts.c.software_id,
    batches.c.git_commit,
    batches.c.git_dirty,
).select_from(
    jobs.join(points)
    .outerjoin(attempts, LATEST_ATTEMPT)
    .outerjoin(batches, batches.c.id == attempts.c.batch_id)
)


@dataclass(frozen=True)
class Attempt:
    """One attempt of a job. From `request` to `cluster`, the fields are those of its batch."""

    number: int
    state: State
    cause: Cause | None
    message: str | None
    log_tail: str | None
    host: str | None
    native_id: str | None
    directory: str
    request: Request
    token: str
    root: str
    remote: str | None
    cluster: str | None
    member: int
    restart: int
    worker: str | None


class FirstRepeat(NamedTuple):
    """The first job of a point."""

    number: int
    state: str
    parameters: Parameters
    recipe: str
    directory: str | None  # of its latest attempt
    root: str | None  # the run's directory at that attempt
    native_id: str | None
    cause: str | None


class Progress(NamedTuple):
    """How far one job has got."""

    number: int
    state: str
    attempts: int


def jobs_of(run_id: int, call: int | None) -> ColumnElement[bool]:
    """The condition for the jobs that count: the pinned call's, or else the current ones."""
    if call is None:
        return (jobs.c.run_id == run_id) & jobs.c.current
    return jobs.c.id.in_(select(call_jobs.c.job_id).where(call_jobs.c.call_id == call))


def points_of(run_id: int, call: int | None) -> Select[int, str]:
    """The query for the id and the parameters of each point that counts, in expansion order."""
    query = select(points.c.id, points.c.parameters)
    if call is None:
        current = query.where(points.c.run_id == run_id, points.c.position.is_not(None))
        return current.order_by(points.c.position)
    listed = query.select_from(call_jobs.join(jobs).join(points)).where(call_jobs.c.call_id == call)
    return listed.group_by(points.c.id).order_by(func.min(call_jobs.c.position))


def counts(connection: Connection, run_id: int, call: int | None = None) -> dict[State, int]:
    """How many of the jobs that count are in each state. Every state is there, if only with 0."""
    query = select(jobs.c.state, func.count()).where(jobs_of(run_id, call))
    found = dict(connection.execute(query.group_by(jobs.c.state)).all())
    return {state: found.get(state, 0) for state in State}


def count_points(connection: Connection, run_id: int, call: int | None = None) -> int:
    return (
        connection.scalar(select(func.count()).select_from(points_of(run_id, call).subquery())) or 0
    )


def numbers_where(
    connection: Connection, run_id: int, *conditions: ColumnElement[bool]
) -> list[int]:
    """The sorted numbers of the run's jobs, dropped ones too, that meet these conditions."""
    query = select(jobs.c.number).where(jobs.c.run_id == run_id, *conditions)
    return sorted(connection.scalars(query))


def current_numbers(connection: Connection, run_id: int, states: Collection[State]) -> list[int]:
    return numbers_where(connection, run_id, jobs.c.current == true(), jobs.c.state.in_(states))


def count_for_other_calls(connection: Connection, run_id: int) -> int:
    """How many jobs are not current, and yet go on because an earlier call has them listed."""
    listed = jobs.c.id.in_(select(call_jobs.c.job_id).join(calls).where(calls.c.run_id == run_id))
    going_on = ~jobs.c.current, jobs.c.state.in_(UNFINISHED), jobs.c.stop.is_(None)
    return connection.scalar(select(func.count()).where(listed, *going_on)) or 0


def unfinished_numbers(connection: Connection, run_id: int) -> list[int]:
    return numbers_where(connection, run_id, jobs.c.state.in_(UNFINISHED))


def unstopped_numbers(
    connection: Connection, run_id: int, current: bool | None = None
) -> list[int]:
    """The unfinished jobs that are not marked to be cancelled.

    With `current`, only those that are current, or only those that are not.
    """
    chosen = true() if current is None else jobs.c.current == current
    going_on = jobs.c.state.in_(UNFINISHED), jobs.c.stop.is_distinct_from(Stop.CANCEL)
    return numbers_where(connection, run_id, chosen, *going_on)


def list_jobs(
    connection: Connection,
    run_id: int,
    *,
    numbers: Collection[int] | None = None,
    states: Collection[State] = (),
    most: int | None = None,
    call: int | None = None,
) -> list[JobResult]:
    """The jobs that count, with their metrics, in expansion order.

    `numbers` chooses jobs instead, and finds dropped ones too. `states` and `most` narrow the list.
    """
    found: dict[int, JobResult] = {}
    software_of = cache(partial(software.get, connection))
    for chosen in selections(run_id, numbers):
        query = _JOBS.where(chosen, jobs_of(run_id, call) if numbers is None else true())
        if most and numbers is None and not (states or call):  # spares sorting all of a large run
            first = select(points.c.id).where(points.c.run_id == run_id, points.c.position >= 0)
            first = first.order_by(points.c.position).limit(most)
            query = _JOBS.where(jobs.c.point_id.in_(first), jobs.c.current)
        if states:
            query = query.where(jobs.c.state.in_(states))
        listed = query.order_by(points.c.position, jobs.c.repeat).limit(most).subquery()
        measured = select(listed, samples.c.metric, samples.c.value).outerjoin(
            samples, samples.c.attempt_id == listed.c.attempt_id
        )
        for row in connection.execute(measured.order_by(listed.c.position, listed.c.repeat)):
            if row.number not in found:
                found[row.number] = _job(row, software_of(row.software_id))
            if row.metric is not None:
                found[row.number].metrics[row.metric] = row.value
    return list(found.values())


def first_repeats(connection: Connection, run_id: int) -> list[FirstRepeat]:
    """The first job of each point, in expansion order."""
    joined = jobs.join(points).outerjoin(attempts, LATEST_ATTEMPT)
    query = (
        select(*jobs.c["number", "state"], *points.c["parameters", "recipe"])
        .add_columns(*attempts.c["directory", "native_id", "cause"], batches.c.root)
        .select_from(joined.outerjoin(batches, batches.c.id == attempts.c.batch_id))
        .where(jobs.c.run_id == run_id, jobs.c.current, jobs.c.repeat == 1)
        .order_by(points.c.position)
    )
    return [
        FirstRepeat(
            number=row.number,
            state=row.state,
            parameters=decode_parameters(row.parameters),
            recipe=row.recipe,
            directory=row.directory,
            root=row.root,
            native_id=row.native_id,
            cause=row.cause,
        )
        for row in connection.execute(query)
    ]


def _job(row: Any, ran_with: Software) -> JobResult:
    return JobResult(
        id=row.number,
        parameters=plain(decode_parameters(row.parameters)),
        repeat=row.repeat,
        state=State(row.state),
        cause=Cause(row.cause) if row.cause else None,
        exit_code=row.exit_code,
        message=row.message,
        attempts=row.attempts,
        native_id=row.native_id or None,  # it is empty for a packed job that has no worker yet
        directory=f"{row.directory}/work" if row.directory else None,
        host=row.host,
        cpu_model=row.cpu_model,
        kernel=ran_with.kernel,
        modules=ran_with.module_names,
        record=dict(ran_with.record) or None,
        commit=row.git_commit,
        dirty=row.git_dirty,
    )


def attempts_of(connection: Connection, run_id: int, job: int) -> list[Attempt]:
    """All attempts of the job with this number, oldest first."""
    query = (
        select(attempts, *batches.c["request", "token", "root", "remote", "cluster"])
        .join_from(attempts, jobs)
        .join(batches, attempts.c.batch_id == batches.c.id)
        .where(jobs.c.run_id == run_id, jobs.c.number == job)
        .order_by(attempts.c.number)
    )
    return [_attempt(row) for row in connection.execute(query)]


def last_requests(connection: Connection, run_id: int, numbers: Collection[int]) -> list[Request]:
    """The different requests of these jobs' latest attempts."""
    joined = jobs.join(attempts, LATEST_ATTEMPT).join(batches, batches.c.id == attempts.c.batch_id)
    query = select(batches.c.request).select_from(joined).distinct()
    texts = {
        text
        for chosen in selections(run_id, numbers)
        for text in connection.scalars(query.where(chosen))
    }
    return [Request.decode(text) for text in texts]


def recipe_of(connection: Connection, run_id: int, job: int) -> str:
    """The stored recipe of the point that the job with this number belongs to."""
    query = select(points.c.recipe).join_from(jobs, points)
    return str(connection.scalar(query.where(jobs.c.run_id == run_id, jobs.c.number == job)))


def _attempt(row: Any) -> Attempt:
    return Attempt(
        number=row.number,
        state=State(row.state),
        cause=Cause(row.cause) if row.cause else None,
        message=row.message,
        log_tail=row.log_tail,
        host=row.host,
        native_id=row.native_id,
        directory=row.directory,
        request=Request.decode(row.request),
        token=row.token,
        root=row.root,
        remote=row.remote,
        cluster=row.cluster,
        member=row.member,
        restart=row.restart,
        worker=row.worker,
    )


def progress(
    connection: Connection, run_id: int, since: int, numbers: Collection[int]
) -> list[Progress]:
    """The jobs that changed after revision `since`, and those in `numbers`. One may come twice."""
    query = select(*(jobs.c[name] for name in Progress._fields))
    changed = (jobs.c.run_id == run_id) & (jobs.c.revision > since)
    conditions = [changed, *selections(run_id, numbers)]
    return [
        Progress._make(row)
        for chosen in conditions
        for row in connection.execute(query.where(chosen))
    ]


def first_attempt(connection: Connection, run_id: int, job: int) -> int:
    """A job's first attempt since the user last queued it or, if it has ended, its last."""
    query = select(jobs).where(jobs.c.run_id == run_id, jobs.c.number == job)
    row = connection.execute(query).one()
    return int(row.first_attempt if row.state in UNFINISHED else row.attempts)


def first_attempts(connection: Connection, run_id: int, call: int | None) -> dict[int, int]:
    """For each unfinished job, by its number: its first attempt since the user last queued it."""
    query = select(jobs.c.number, jobs.c.first_attempt).where(
        jobs_of(run_id, call), jobs.c.state.in_(UNFINISHED)
    )
    return dict(connection.execute(query).all())


def number_range_after(
    connection: Connection, run_id: int, call: int | None, number: int | None
) -> tuple[int, int, int]:
    """How many jobs have a number above `number`, with the lowest and the highest of those.

    Without a number it is about the unfinished jobs. If there are none, all three are 0.
    """
    chosen = jobs.c.state.in_(UNFINISHED) if number is None else jobs.c.number > number
    query = select(func.count(), func.min(jobs.c.number), func.max(jobs.c.number))
    count, first, last = connection.execute(query.where(jobs_of(run_id, call), chosen)).one()
    return count, first or 0, last or 0


def states_between(
    connection: Connection, run_id: int, call: int | None, first: int, last: int
) -> dict[int, State]:
    """The state of each job whose number is from `first` to `last`, both included."""
    query = select(jobs.c.number, jobs.c.state).where(
        jobs_of(run_id, call), jobs.c.number.between(first, last)
    )
    return {number: State(state) for number, state in connection.execute(query)}


def messages(
    connection: Connection, run_id: int, states: Collection[State], call: int | None = None
) -> list[tuple[str, int]]:
    """The five commonest messages of jobs in these states, such as why they wait, with counts."""
    query = select(jobs.c.message, func.count()).where(
        jobs_of(run_id, call), jobs.c.state.in_(states), jobs.c.message != ""
    )
    rows = connection.execute(query.group_by(jobs.c.message).order_by(func.count().desc()).limit(5))
    return [(message, count) for message, count in rows]


def count_stopping(connection: Connection, run_id: int) -> int:
    """How many live attempts are marked to stop or, once there are none, how many workers."""
    marked_attempts = (
        select(func.count())
        .select_from(attempts.join(jobs))
        .where(attempts.c.run_id == run_id, attempts.c.live == true(), jobs.c.stop.is_not(None))
    )
    if stopping := connection.scalar(marked_attempts):
        return stopping
    marked_workers = select(func.count()).where(workers.c.run_id == run_id, workers.c.stop)
    return connection.scalar(marked_workers) or 0


def recent_durations(connection: Connection, run_id: int) -> list[float]:
    """The wall times of the latest attempts that succeeded."""
    query = (
        select(samples.c.value)
        .join_from(attempts, samples)
        .where(attempts.c.run_id == run_id, attempts.c.state == State.SUCCEEDED)
        .where(attempts.c.live == false(), samples.c.metric == "wall_time")
        .order_by(attempts.c.id.desc())
    )
    return list(connection.scalars(query.limit(200)))


def last_ending(connection: Connection, run_id: int) -> float | None:
    """When the latest of a run's attempts ended, if any has."""
    query = select(func.max(attempts.c.ended_at)).where(attempts.c.run_id == run_id)
    ended: float | None = connection.scalar(query)
    return ended


def directories(connection: Connection, run_id: int) -> dict[str, str | None]:
    """The directories that a run's batches used, each with the remote one that it mirrors."""
    query = select(batches.c.root, batches.c.remote).where(batches.c.run_id == run_id).distinct()
    return dict(connection.execute(query).all())
