"""The driver's side of the store: intents, attempts and the moves of jobs between states.

These statements run on every step, so they are built once.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    Row,
    Update,
    bindparam,
    delete,
    false,
    func,
    insert,
    literal,
    or_,
    select,
    true,
    union_all,
    update,
)

from prefect_sweep.core.jobs.lifecycle import Outcome, State, sources
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.store.tables import attempts, batches, jobs, points, regions, samples, workers


class LiveAttempt(NamedTuple):
    """An attempt that may still be at its scheduler, with its job."""

    id: int
    job_id: int
    batch_id: int
    number: int
    member: int
    restart: int
    native_id: str | None
    state: str
    message: str | None
    directory: str
    started_at: float | None
    awaited_since: float | None
    job: int
    stop: str | None
    retries_spent: int
    worker: str | None
    outdated: bool  # whether an edit has given its job another request than its batch's


class WaitingJob(NamedTuple):
    id: int
    number: int
    repeat: int
    attempts: int
    request: str
    recipe: str


@dataclass(frozen=True)
class JobHistory:
    """What the retry policy needs, read in the transaction that applies its decision."""

    stop: str | None
    retries_spent: int
    first_request: str
    last_request: str


_COLUMNS = {
    **jobs.c,
    **attempts.c,
    "job": jobs.c.number,
    "outdated": jobs.c.request != batches.c.request,
}
_LIVE = (
    select(*(_COLUMNS[name] for name in LiveAttempt._fields))
    .join_from(attempts, jobs)
    .join(batches, batches.c.id == attempts.c.batch_id)
    .where(attempts.c.live == true())
    .order_by(attempts.c.id)
)
_LIVE_OF_RUN = _LIVE.where(attempts.c.run_id == bindparam("run"))
_LIVE_OF_BATCH = _LIVE.where(attempts.c.batch_id == bindparam("batch"))
_BATCH = select(batches).where(batches.c.id == bindparam("batch"))
_COUNT_LIVE = select(func.count()).where(
    attempts.c.run_id == bindparam("run"), attempts.c.live == true()
)
_COUNT_PENDING = _COUNT_LIVE.where(attempts.c.state == State.SUBMITTED)
# What takes room at a target: unpacked attempts, and workers.
_SLOTS = union_all(
    select(batches.c.request, attempts.c.devices)
    .join_from(attempts, batches)
    .where(attempts.c.run_id == bindparam("run"), attempts.c.live == true())
    .where(batches.c.role.is_(None)),
    select(batches.c.request, literal(""))
    .join_from(workers, batches)
    .where(workers.c.run_id == bindparam("run")),
)
_COUNT_SLOTS = select(func.count()).select_from(_SLOTS.subquery())
_COUNT_FAILED = select(func.count()).where(
    jobs.c.run_id == bindparam("run"), jobs.c.state == State.FAILED, jobs.c.current
)
_LATEST_SPANS = (
    select(attempts.c.command_end - attempts.c.started_at)
    .where(attempts.c.run_id == bindparam("run"), attempts.c.live == false())
    .order_by(attempts.c.id.desc())
    .limit(bindparam("most"))
)
# Every point's first repeat goes before any second one, so that drift hits all points alike.
_WAITING = (
    select(*(jobs.c[name] for name in WaitingJob._fields[:-1]), points.c.recipe)
    .join_from(jobs, points)
    .where(
        jobs.c.run_id == bindparam("run"),
        jobs.c.state == State.WAITING,
        jobs.c.not_before <= bindparam("now"),
    )
    .order_by(jobs.c.repeat, jobs.c.number)
    .limit(bindparam("most"))
)
_WAITING_ALIKE = _WAITING.where(jobs.c.request == bindparam("like"))
_WAITING_UNLIKE = _WAITING.where(jobs.c.request != bindparam("like"))
_OF_POINT = select(jobs.c.id).join_from(jobs, points).where(jobs.c.id == bindparam("job"))
_RECIPE = _OF_POINT.with_only_columns(points.c.recipe)
_HISTORY = _OF_POINT.with_only_columns(
    jobs.c.stop, jobs.c.retries_spent, points.c.request, jobs.c.request
)
_FAILED_HOSTS = (
    select(attempts.c.host)
    .distinct()
    .where(
        attempts.c.job_id == bindparam("job"),
        attempts.c.state == State.FAILED,
        attempts.c.host != "",
    )
)
_ADD_BATCH = insert(batches).returning(batches.c.id)
_ADD_ATTEMPT = insert(attempts)
_ADD_SAMPLE = insert(samples)
_UPDATE_ATTEMPT = update(attempts).where(attempts.c.id == bindparam("attempt"))
_DELETE_ATTEMPT = delete(attempts).where(attempts.c.id == bindparam("attempt"))
_CONFIRM = update(attempts).where(
    attempts.c.batch_id == bindparam("batch"), attempts.c.member == bindparam("index")
)
_CONFIRM_WORKER = update(workers).where(
    workers.c.batch_id == bindparam("batch"), workers.c.member == bindparam("index")
)


def live_attempts(connection: Connection, run_id: int) -> list[LiveAttempt]:
    return [LiveAttempt._make(row) for row in connection.execute(_LIVE_OF_RUN, {"run": run_id})]


def live_in_batch(connection: Connection, batch_id: int) -> list[LiveAttempt]:
    return [*map(LiveAttempt._make, connection.execute(_LIVE_OF_BATCH, {"batch": batch_id}))]


def batch(connection: Connection, batch_id: int) -> Row[Any]:
    return connection.execute(_BATCH, {"batch": batch_id}).one()


def slots_in_use(connection: Connection, run_id: int) -> list[tuple[str, str]]:
    """The request and the devices of each."""
    return [(request, gpus) for request, gpus in connection.execute(_SLOTS, {"run": run_id})]


def count_slots(connection: Connection, run_id: int) -> int:
    return int(connection.execute(_COUNT_SLOTS, {"run": run_id}).scalar_one())


def count_failed(connection: Connection, run_id: int) -> int:
    return int(connection.execute(_COUNT_FAILED, {"run": run_id}).scalar_one())


def latest_spans(connection: Connection, run_id: int, most: int) -> list[float]:
    """How long the latest attempts took up to the end of their command, if they got there."""
    spans = connection.scalars(_LATEST_SPANS, {"run": run_id, "most": most})
    return [span for span in spans if span is not None]


def count_live(connection: Connection, run_id: int) -> int:
    return int(connection.execute(_COUNT_LIVE, {"run": run_id}).scalar_one())


def count_pending(connection: Connection, run_id: int) -> int:
    return int(connection.execute(_COUNT_PENDING, {"run": run_id}).scalar_one())


def waiting_jobs(
    connection: Connection, run_id: int, now: float, most: int, like: str | None = None
) -> list[WaitingJob]:
    """The next jobs to go or, with `like`, the next that make this request."""
    query = _WAITING if like is None else _WAITING_ALIKE
    rows = connection.execute(query, {"run": run_id, "now": now, "most": most, "like": like})
    return [WaitingJob._make(row) for row in rows]


def first_repeat_unlike(
    connection: Connection, run_id: int, now: float, request: str
) -> int | None:
    """The repeat of the next waiting job that makes another request."""
    values = {"run": run_id, "now": now, "most": 1, "like": request}
    row = connection.execute(_WAITING_UNLIKE, values).first()
    return row.repeat if row else None


def recipe_of(connection: Connection, job_id: int) -> Recipe:
    return Recipe.decode(connection.execute(_RECIPE, {"job": job_id}).scalar_one())


def failed_hosts(connection: Connection, job_id: int) -> list[str]:
    return list(connection.scalars(_FAILED_HOSTS, {"job": job_id}))


def history(connection: Connection, job_id: int) -> JobHistory:
    return JobHistory(*connection.execute(_HISTORY, {"job": job_id}).one())


@cache
def moving_to(state: State) -> Update:
    """An update of jobs that the lifecycle's table allows to reach this state."""
    allowed = or_(*(jobs.c.state == origin for origin in sorted(sources(state))))
    return update(jobs).where(allowed).values(state=state)


@cache
def _move_one(state: State) -> Update:
    return moving_to(state).where(jobs.c.id == bindparam("job"))


def move_jobs(connection: Connection, state: State, rows: Sequence[Mapping[str, object]]) -> None:
    """Each row names its job as `job`, with the other columns to set."""
    moved = connection.execute(_move_one(state), rows).rowcount
    if moved != len(rows):
        raise RuntimeError(f"the lifecycle allows only {moved} of {len(rows)} moves to {state}")


def overrule_success(
    connection: Connection, job_id: int, attempt_id: int, outcome: Outcome, revision: int
) -> None:
    """Fails a job whose exit record said that it succeeded, after a look at its files."""
    columns = outcome_columns(outcome)
    change_attempt(connection, attempt_id, state=State.FAILED, **columns)
    move_jobs(connection, State.FAILED, [{"job": job_id, "revision": revision, **columns}])


def outcome_columns(outcome: Outcome) -> dict[str, object]:
    return {"cause": outcome.cause, "exit_code": outcome.exit_code, "message": outcome.message}


def add_batch(connection: Connection, **values: object) -> int:
    return int(connection.execute(_ADD_BATCH, values).scalar_one())


def add_attempts(connection: Connection, revision: int, rows: Sequence[dict[str, Any]]) -> None:
    connection.execute(_ADD_ATTEMPT, [{**row, "state": State.SUBMITTED} for row in rows])
    fresh = outcome_columns(Outcome(State.SUBMITTED)) | {"revision": revision, "unread": None}
    moves = [{"job": row["job_id"], "attempts": row["number"], **fresh} for row in rows]
    move_jobs(connection, State.SUBMITTED, moves)


def confirm(
    connection: Connection,
    batch_id: int,
    native_ids: Sequence[str],
    cluster: str | None,
    of_workers: bool,
) -> None:
    rows = [{"batch": batch_id, "index": at, "native_id": n} for at, n in enumerate(native_ids)]
    connection.execute(_CONFIRM_WORKER if of_workers else _CONFIRM, rows)
    if cluster:
        connection.execute(update(batches).where(batches.c.id == batch_id).values(cluster=cluster))


def pull_back_times(connection: Connection, run_id: int, now: float, retry_delay: float) -> None:
    """After the clock was set back: no wait that the store holds may start in the future."""
    for table, column, latest in (
        (batches, "created_at", now),
        (attempts, "awaited_since", now),
        (workers, "held_since", now),
        (jobs, "not_before", now + retry_delay),
    ):
        late = update(table).where(table.c.run_id == run_id, table.c[column] > latest)
        connection.execute(late.values({column: latest}))


def change_attempt(connection: Connection, attempt_id: int, **values: object) -> None:
    connection.execute(_UPDATE_ATTEMPT, {"attempt": attempt_id, **values})


def change_attempts(connection: Connection, rows: Sequence[Mapping[str, object]]) -> None:
    """Each row names its attempt as `attempt`, with the same other columns to set."""
    connection.execute(_UPDATE_ATTEMPT, rows)


def delete_attempts(connection: Connection, ids: Collection[int]) -> None:
    if ids:
        connection.execute(_DELETE_ATTEMPT, [{"attempt": each} for each in ids])


def add_samples(connection: Connection, by_attempt: Mapping[int, Mapping[str, float]]) -> None:
    rows = [
        {"attempt_id": attempt_id, "metric": metric, "value": value}
        for attempt_id, values in by_attempt.items()
        for metric, value in values.items()
    ]
    if rows:
        connection.execute(_ADD_SAMPLE, rows)


def add_regions(
    connection: Connection, attempt_id: int, seconds: Mapping[tuple[str, str], float]
) -> None:
    if seconds:
        rows = [
            {"attempt_id": attempt_id, "file": file, "region": region, "seconds": value}
            for (file, region), value in seconds.items()
        ]
        connection.execute(insert(regions), rows)
