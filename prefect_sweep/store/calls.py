"""The calls of a run, and which jobs each of them has asked for. See also `core/jobs/calls.py`.

Nearly always a run has one call, whose jobs are simply the run's current jobs. Only when another
call is about to change those is the first one **pinned**: its jobs are listed in `call_jobs`, and
from then on it reads the run through that list and through its own spec. A call that asks for only
a part of the current jobs, as an appending one does, is pinned from the start.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

from sqlalchemy import Connection, and_, delete, exists, insert, literal, select, update

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.calls import CallSpec, CallState
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.store import holders, runs
from prefect_sweep.store.rows import add_row
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import call_jobs, calls, jobs, points
from prefect_sweep.store.views import jobs_of


class CallValues(TypedDict, total=False):
    """The columns that `change` can set."""

    state: CallState
    holder: str | None
    alive_until: float
    spec: str
    file_digest: str | None
    pinned: bool
    error: str


@dataclass(frozen=True, kw_only=True)
class Call:
    """A row of `calls`. `tables.py` explains the columns."""

    id: int
    run_id: int
    state: str
    holder: str | None
    alive_until: float
    spec: str
    arguments: str | None
    file: str | None
    file_digest: str | None
    points_digest: str | None
    surroundings: str
    variables: str
    pinned: bool
    error: str | None

    @property
    def call_spec(self) -> CallSpec:
        """What the call asks for."""
        return CallSpec(
            plan=StoredPlan.decode(self.spec),
            file=self.file,
            file_digest=self.file_digest,
            points_digest=self.points_digest,
            surroundings=self.surroundings,
        )

    @property
    def pinned_id(self) -> int | None:
        """Its id if it is pinned, or else None: the `call` that the functions of `views` take."""
        return self.id if self.pinned else None

    def is_alive(self, now: float) -> bool:
        """Whether its process is still there, and it can still get what it asked for."""
        return self.error is None and holders.is_alive(self.holder, self.alive_until, now)


def _call(row: Any) -> Call:
    return Call(
        id=row.id,
        run_id=row.run_id,
        state=row.state,
        holder=row.holder,
        alive_until=row.alive_until,
        spec=row.spec,
        arguments=row.arguments,
        file=row.file,
        file_digest=row.file_digest,
        points_digest=row.points_digest,
        surroundings=row.surroundings,
        variables=row.variables,
        pinned=row.pinned,
        error=row.error,
    )


def add(
    connection: Connection,
    run_id: int,
    call_spec: CallSpec,
    arguments: str | None,
    variables: Mapping[str, str],
    now: float,
) -> int:
    """Inserts a call of this process, in the state ENQUEUEING, and returns its id."""
    row = {
        "run_id": run_id,
        "state": CallState.ENQUEUEING,
        "holder": holders.new_name(),
        "alive_until": now + holders.LEASE_SECONDS,
        "spec": call_spec.plan.encode(),
        "arguments": arguments,
        "file": call_spec.file,
        "file_digest": call_spec.file_digest,
        "points_digest": call_spec.points_digest,
        "surroundings": call_spec.surroundings,
        "variables": json.dumps(variables),
        # `run_job` and an appending call list their own jobs.
        "pinned": call_spec.points_digest is None or call_spec.appends,
    }
    return add_row(connection, calls, row)


def get(connection: Connection, call_id: int) -> Call | None:
    row = connection.execute(select(calls).where(calls.c.id == call_id)).first()
    return _call(row) if row else None


def of_run(connection: Connection, run_id: int) -> list[Call]:
    """All calls of a run, alive or not, oldest first."""
    rows = connection.execute(select(calls).where(calls.c.run_id == run_id).order_by(calls.c.id))
    return [_call(row) for row in rows]


def affected_by(connection: Connection, run_id: int, call_spec: CallSpec) -> list[Call]:
    """The run's calls that a new call with `call_spec` may have an effect on, oldest first.

    For a sweep, those are all. A `run_job` call leaves alone the other `run_job` calls that have
    the same plan and surroundings and have added their job. A mapped `run_job` makes thousands of
    those, so they are not even read.
    """
    query = select(calls).where(calls.c.run_id == run_id).order_by(calls.c.id)
    if call_spec.points_digest is None:
        alike = and_(
            calls.c.points_digest.is_(None),
            calls.c.state != CallState.ENQUEUEING,
            calls.c.surroundings == call_spec.surroundings,
            calls.c.spec == call_spec.plan.encode(),
        )
        query = query.where(~alike)
    return [_call(row) for row in connection.execute(query)]


def change(connection: Connection, call_ids: Collection[int], **values: Unpack[CallValues]) -> None:
    connection.execute(update(calls).where(calls.c.id.in_(call_ids)).values(values))


def remove(connection: Connection, call_id: int) -> None:
    connection.execute(delete(calls).where(calls.c.id == call_id))


def reread(connection: Connection, run: Run) -> Run:
    """The run as it is now and, if it was seen through a call, as that call sees it.

    Raises SweepError if the call can no longer get what it asked for.
    """
    fresh = runs.get(connection, run.id)
    if run.call is None:
        return fresh
    call = get(connection, run.call)
    if call is None:
        raise SweepError(
            f"{run.name}: this call was silent for so long that a newer one took the sweep over. "
            "Run it again; jobs that have succeeded are kept."
        )
    if call.error:
        raise SweepError(f"{run.name}: {call.error}")
    if not call.pinned:
        return replace(fresh, call=call.id)
    # The stored speedups and findings are about the run's current jobs, and so are left out.
    return replace(
        fresh,
        call=call.id,
        pinned_call=call.id,
        plan_json=call.spec,
        arguments_json=call.arguments,
        finished_at=None,
        findings=None,
        incomplete=False,
    )


def pinned_id(connection: Connection, run: Run) -> int | None:
    """The id of the call through which the run is seen, if that is pinned by now, or else None."""
    call = None if run.call is None else get(connection, run.call)
    return call.pinned_id if call else None


def list_for(connection: Connection, call: int, run_id: int, numbers: Sequence[int]) -> None:
    """Adds jobs, by their numbers, to a call's list. They keep their points' present order."""
    chosen = (jobs.c.run_id == run_id) & jobs.c.number.in_(numbers)
    listed = exists().where(call_jobs.c.call_id == call, call_jobs.c.job_id == jobs.c.id)
    rows = select(literal(call), jobs.c.id, points.c.position).join_from(jobs, points)
    columns = ["call_id", "job_id", "position"]
    connection.execute(insert(call_jobs).from_select(columns, rows.where(chosen, ~listed)))


def listed_job_ids(connection: Connection, call: int) -> Sequence[int]:
    """The row ids, and not the numbers, of the jobs on a call's list."""
    return connection.scalars(select(call_jobs.c.job_id).where(call_jobs.c.call_id == call)).all()


def unlist(connection: Connection, call: int, job_ids: Sequence[int]) -> None:
    """Takes jobs, by their row ids, off a call's list."""
    chosen = (call_jobs.c.call_id == call) & call_jobs.c.job_id.in_(job_ids)
    connection.execute(delete(call_jobs).where(chosen))


def unfinished_jobs(connection: Connection, asking: Collection[Call]) -> set[int]:
    """The numbers of the unfinished jobs that any of these calls has asked for."""
    found: set[int] = set()
    for run_id, pinned_id in {(call.run_id, call.pinned_id) for call in asking}:
        unfinished = jobs_of(run_id, pinned_id) & jobs.c.state.in_(UNFINISHED)
        found.update(connection.scalars(select(jobs.c.number).where(unfinished)))
    return found


def waiting_recipes(connection: Connection, asking: Collection[Call]) -> dict[int, str]:
    """The recipe of each waiting job that any of these calls has asked for, by its number."""
    found: dict[int, str] = {}
    for call in asking:
        query = select(jobs.c.number, points.c.recipe).join_from(jobs, points)
        waiting = jobs_of(call.run_id, call.pinned_id) & (jobs.c.state == State.WAITING)
        found.update(connection.execute(query.where(waiting)).all())
    return found


def has_jobs_left(connection: Connection, run_id: int, pinned_call: int | None) -> bool:
    """Whether a call still has to wait for any of its own jobs."""
    own = jobs_of(run_id, pinned_call)
    unread = (jobs.c.state == State.SUCCEEDED) & jobs.c.unread.is_not(None)
    return any(
        connection.scalar(select(exists().where(own, condition)))
        for condition in (jobs.c.state.in_(UNFINISHED), unread)
    )


def is_answered(connection: Connection, run: Run) -> bool:
    """Whether the call through which the run is seen can stop waiting.

    It can once its own jobs have ended, if other calls' jobs go on. The last call to end also waits
    for what is left at the scheduler, such as idle workers and jobs that are being cancelled, so
    that it leaves a finished run. Without a call, the whole run must have finished.
    """
    if not run.unfinished:
        return True
    if run.call is None or run.awaits_review:
        return False
    if has_jobs_left(connection, run.id, run.pinned_call):
        return False
    going_on = jobs.c.run_id == run.id, jobs.c.state.in_(UNFINISHED), jobs.c.stop.is_(None)
    return bool(connection.scalar(select(exists().where(*going_on))))
