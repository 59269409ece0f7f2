"""The driver's side of the store: intents, attempts and the moves of jobs between states.

These statements run on every step, so they are built once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Unpack

from sqlalchemy import (
    Connection,
    Enum,
    Update,
    bindparam,
    case,
    delete,
    false,
    func,
    insert,
    or_,
    select,
    true,
    type_coerce,
    update,
)

from prefect_sweep.core.jobs.lifecycle import ENDED, AttemptPhase, Outcome, State, sources
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.provenance import Commit
from prefect_sweep.store.columns import AttemptColumns, JobColumns, job_columns, outcome_columns
from prefect_sweep.store.rows import add_row
from prefect_sweep.store.tables import (
    attempts,
    batches,
    jobs,
    points,
    regions,
    runs,
    samples,
    workers,
)


class LiveAttempt(NamedTuple):
    """An attempt that may still be at its scheduler, with its job."""

    id: int
    job_id: int
    batch_id: int
    number: int
    member: int
    restart: int
    phase: AttemptPhase
    native_id: str | None
    state: str
    message: str | None
    directory: str
    started_at: float | None
    awaited_since: float | None  # since when it waits for late files, or for its release
    job: int  # the job's number
    stop: str | None
    retries_spent: int
    worker: str | None
    outdated: bool  # whether an edit has given its job another request than its batch's
    unread: bool | None  # whether an edit has changed what is to be checked or read in its files

    def has_waited(self, seconds: float, now: float) -> bool:
        """Whether it has been waiting for late files, or for its release, for this long."""
        return self.awaited_since is not None and now - self.awaited_since >= seconds


class WaitingJob(NamedTuple):
    """A job that is ready to be submitted, with its point's recipe."""

    id: int
    number: int
    repeat: int
    attempts: int
    request: str
    priority_gap: int
    recipe: str


@dataclass(frozen=True)
class JobHistory:
    """What the retry policy needs, read in the transaction that applies its decision."""

    stop: str | None
    retries_spent: int
    first_request: str
    last_request: str


class NewAttempt(NamedTuple):
    run_id: int
    job_id: int
    batch_id: int
    number: int
    member: int
    directory: str
    devices: str = ""
    restart: int = 0
    native_id: str | None = None


class StoredBatch(NamedTuple):
    """A row of `batches`, without its id."""

    run_id: int
    token: str
    root: str
    request: str
    size: int
    created_at: float
    cluster: str | None
    remote: str | None
    role: str | None
    pool: str | None


# The store has no column for an attempt's phase. It follows from `state` and from `native_id`,
# which is NULL for an intent, and this in a pack.
_IN_PACK = ""
_PHASE = case(
    (or_(*(attempts.c.state == state for state in sorted(ENDED))), AttemptPhase.LINGERING.name),
    (attempts.c.native_id.is_(None), AttemptPhase.INTENT.name),
    (attempts.c.native_id == _IN_PACK, AttemptPhase.IN_PACK.name),
    else_=AttemptPhase.ACCEPTED.name,
)
IS_PAST_INTENT = attempts.c.native_id.is_not(None)
_COLUMNS = {
    **jobs.c,
    **attempts.c,
    "phase": type_coerce(_PHASE, Enum(AttemptPhase, native_enum=False)),
    "native_id": func.nullif(attempts.c.native_id, _IN_PACK),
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
_BATCH = select(*batches.c[StoredBatch._fields]).where(batches.c.id == bindparam("batch"))
_COUNT_LIVE = select(func.count()).where(
    attempts.c.run_id == bindparam("run"), attempts.c.live == true()
)
_COUNT_PENDING = _COUNT_LIVE.where(attempts.c.state == State.SUBMITTED)
_APPENDED_REVISION = select(runs.c.appended_revision).where(runs.c.id == bindparam("run"))
_COUNT_FAILED = select(func.count()).where(
    jobs.c.run_id == bindparam("run"),
    jobs.c.state == State.FAILED,
    jobs.c.current,
    jobs.c.revision >= func.coalesce(_APPENDED_REVISION.scalar_subquery(), 0),
)
_LATEST_SPANS = (
    select(attempts.c.command_end - attempts.c.started_at)
    .where(attempts.c.run_id == bindparam("run"), attempts.c.live == false())
    .order_by(attempts.c.id.desc())
    .limit(bindparam("most"))
)
# Within one priority, every point's first repeat goes before any second one, so that drift hits all
# points alike.
_WAITING = (
    select(*(jobs.c[name] for name in WaitingJob._fields[:-1]), points.c.recipe)
    .join_from(jobs, points)
    .where(
        jobs.c.run_id == bindparam("run"),
        jobs.c.state == State.WAITING,
        jobs.c.not_before <= bindparam("now"),
    )
    .order_by(jobs.c.priority_gap, jobs.c.repeat, jobs.c.number)
    .limit(bindparam("most"))
)
_WAITING_AT_GAP = _WAITING.where(jobs.c.priority_gap == bindparam("gap"))
_WAITING_ALIKE = _WAITING_AT_GAP.where(jobs.c.request == bindparam("like"))
_WAITING_UNLIKE = _WAITING_AT_GAP.where(jobs.c.request != bindparam("like"))
_OF_POINT = select(jobs.c.id).join_from(jobs, points).where(jobs.c.id == bindparam("job"))
_RECIPE = _OF_POINT.with_only_columns(points.c.recipe, jobs.c.repeat)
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
_ADD_ATTEMPT = insert(attempts)
_ADD_SAMPLE = insert(samples)
_UPDATE_ATTEMPT = update(attempts).where(attempts.c.id == bindparam("attempt"))
_DELETE_ATTEMPT = delete(attempts).where(attempts.c.id == bindparam("attempt"))
_CONFIRM = update(attempts).where(
    attempts.c.batch_id == bindparam("batch"), attempts.c.member == bindparam("index")
)


def live_attempts(connection: Connection, run_id: int) -> list[LiveAttempt]:
    return [LiveAttempt._make(row) for row in connection.execute(_LIVE_OF_RUN, {"run": run_id})]


def live_in_batch(connection: Connection, batch_id: int) -> list[LiveAttempt]:
    return [*map(LiveAttempt._make, connection.execute(_LIVE_OF_BATCH, {"batch": batch_id}))]


def batch(connection: Connection, batch_id: int) -> StoredBatch:
    return StoredBatch._make(connection.execute(_BATCH, {"batch": batch_id}).one())


def count_failed(connection: Connection, run_id: int) -> int:
    """The failures that count towards `max_failures`: those since an append last added a job.

    A run that is fed day by day would otherwise reach any limit in the end, and stay there.
    """
    return int(connection.execute(_COUNT_FAILED, {"run": run_id}).scalar_one())


def latest_spans(connection: Connection, run_id: int, most: int) -> list[float]:
    """The seconds from start to the command's end, for those of the latest attempts with both."""
    spans = connection.scalars(_LATEST_SPANS, {"run": run_id, "most": most})
    return [span for span in spans if span is not None]


def count_live(connection: Connection, run_id: int) -> int:
    return int(connection.execute(_COUNT_LIVE, {"run": run_id}).scalar_one())


def count_pending(connection: Connection, run_id: int) -> int:
    """How many of a run's attempts are submitted, and have not started."""
    return int(connection.execute(_COUNT_PENDING, {"run": run_id}).scalar_one())


def waiting_jobs(
    connection: Connection, run_id: int, now: float, most: int, gap: int | None = None
) -> list[WaitingJob]:
    """The next jobs to go or, with `gap`, the next that have this `priority_gap`."""
    query = _WAITING if gap is None else _WAITING_AT_GAP
    rows = connection.execute(query, {"run": run_id, "now": now, "most": most, "gap": gap})
    return [WaitingJob._make(row) for row in rows]


def waiting_like(
    connection: Connection, run_id: int, now: float, most: int, job: WaitingJob
) -> list[WaitingJob]:
    """The next jobs to go among those with this job's request and priority."""
    values = {"run": run_id, "now": now, "most": most, "like": job.request, "gap": job.priority_gap}
    return [WaitingJob._make(row) for row in connection.execute(_WAITING_ALIKE, values)]


def priority_gaps(connection: Connection, run_id: int) -> list[int]:
    """The distinct values of `priority_gap` among a run's waiting jobs, the smallest first.

    Each takes one look into the index, where DISTINCT would read every waiting job.
    """
    smallest = select(func.min(jobs.c.priority_gap)).filter_by(run_id=run_id, state=State.WAITING)
    gaps = []
    gap = connection.scalar(smallest)
    while gap is not None:
        gaps.append(gap)
        gap = connection.scalar(smallest.where(jobs.c.priority_gap > gap))
    return gaps


def first_repeat_unlike(
    connection: Connection, run_id: int, now: float, job: WaitingJob
) -> int | None:
    """The repeat of the next waiting job that has this job's priority, and another request."""
    values = {"run": run_id, "now": now, "most": 1, "like": job.request, "gap": job.priority_gap}
    row = connection.execute(_WAITING_UNLIKE, values).first()
    return row.repeat if row else None


def recipe_of(connection: Connection, job_id: int) -> Recipe:
    return Recipe.decode(*connection.execute(_RECIPE, {"job": job_id}).one())


def failed_hosts(connection: Connection, job_id: int) -> list[str]:
    """The hosts on which a job's earlier attempts failed."""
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


def move_jobs(connection: Connection, state: State, moves: Mapping[int, JobColumns]) -> None:
    """Moves jobs, by their ids, to a state. Raises if the lifecycle forbids that for any."""
    moved = 0
    for rows in _with_the_same_columns("job", moves):
        moved += connection.execute(_move_one(state), rows).rowcount
    if moved != len(moves):
        raise RuntimeError(f"the lifecycle allows only {moved} of {len(moves)} moves to {state}")


def _with_the_same_columns(
    key: str, changes: Mapping[int, Mapping[str, object]]
) -> Iterable[list[dict[str, object]]]:
    """Groups changes so that each group can be one statement, which costs far more than a row."""
    groups: dict[frozenset[str], list[dict[str, object]]] = defaultdict(list)
    for row_id, columns in changes.items():
        groups[frozenset(columns)].append({key: row_id, **columns})
    return groups.values()


def overrule_success(
    connection: Connection, job_id: int, attempt_id: int, outcome: Outcome, revision: int
) -> None:
    """Fails a job whose exit record said that it succeeded, after a look at its files."""
    columns = outcome_columns(outcome)
    change_attempt(connection, attempt_id, state=State.FAILED, **columns)
    move_jobs(connection, State.FAILED, {job_id: job_columns(outcome, revision)})


def add_batch(connection: Connection, stored: StoredBatch, commit: Commit | None) -> int:
    """Returns the new batch's id. `commit` is the one that its run is at."""
    git_commit, git_dirty = commit or (None, None)
    values = {**stored._asdict(), "git_commit": git_commit, "git_dirty": git_dirty}
    return add_row(connection, batches, values)


def add_attempts(connection: Connection, revision: int, new: Sequence[NewAttempt]) -> None:
    """Adds attempts, and moves their jobs from `waiting` to `submitted`."""
    connection.execute(_ADD_ATTEMPT, [{**each._asdict(), "state": State.SUBMITTED} for each in new])
    cleared = job_columns(Outcome(State.SUBMITTED), revision)
    moves: dict[int, JobColumns] = {
        each.job_id: {**cleared, "attempts": each.number, "unread": None} for each in new
    }
    move_jobs(connection, State.SUBMITTED, moves)


def confirm_attempts(connection: Connection, batch_id: int, native_ids: Sequence[str]) -> None:
    """Stores the scheduler's ids of a batch's members, which makes them `ACCEPTED`."""
    rows = [
        {"batch": batch_id, "index": index, "native_id": native_id}
        for index, native_id in enumerate(native_ids)
    ]
    connection.execute(_CONFIRM, rows)


def confirm_pack(connection: Connection, batch_id: int) -> None:
    """Notes that a pack's files are whole, which makes its attempts `IN_PACK`."""
    connection.execute(update(attempts).filter_by(batch_id=batch_id).values(native_id=_IN_PACK))


def set_cluster(connection: Connection, batch_id: int, cluster: str) -> None:
    """Notes which of the site's schedulers has taken a batch."""
    connection.execute(update(batches).filter_by(id=batch_id).values(cluster=cluster))


def pull_back_times(connection: Connection, run_id: int, now: float, retry_delay: float) -> None:
    """Moves a run's stored times back to `now`, after the clock was set back.

    Otherwise each wait that is measured from one of them would last until the clock caught up.
    """
    for table, column, latest in (
        (batches, "created_at", now),
        (attempts, "awaited_since", now),
        (workers, "held_since", now),
        (jobs, "not_before", now + retry_delay),
    ):
        late = update(table).where(table.c.run_id == run_id, table.c[column] > latest)
        connection.execute(late.values({column: latest}))


def change_attempt(
    connection: Connection, attempt_id: int, **columns: Unpack[AttemptColumns]
) -> None:
    connection.execute(_UPDATE_ATTEMPT, {"attempt": attempt_id, **columns})


def change_attempts(connection: Connection, changes: Mapping[int, AttemptColumns]) -> None:
    """Changes many attempts, by their ids."""
    for rows in _with_the_same_columns("attempt", changes):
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
