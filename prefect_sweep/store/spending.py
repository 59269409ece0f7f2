"""Reads what a run's jobs have cost: core-hours, and the time for which it has been going."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, func, select, true

from prefect_sweep.core.jobs.cost import core_hours_at_limit
from prefect_sweep.core.jobs.lifecycle import AT_SCHEDULER, State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.search.budget import Spending
from prefect_sweep.store.tables import attempts, batches, jobs, points

_ATTEMPTS = attempts.join(batches, batches.c.id == attempts.c.batch_id)
_OF_POINTS = _ATTEMPTS.join(jobs, jobs.c.id == attempts.c.job_id).join(points)
# In seconds: a longer time without a job at the scheduler is a pause, and no part of a budget.
_PAUSE = 60.0


def core_hours(
    connection: Connection, run_id: int, now: float, *further: ColumnElement[bool]
) -> float:
    """The cores times the hours of a run's attempts so far, each from its start to its end.

    A node reports when a command has ended. Without that, an attempt counts until a driver noticed
    its end, but for no more than its time limit. `further` conditions may name `points` too.

    A worker with slots counts with all its cores, from its first job's start to its last one's end.
    """
    chosen = select(batches.c.request).select_from(_OF_POINTS if further else _ATTEMPTS)
    chosen = chosen.where(attempts.c.run_id == run_id, attempts.c.started_at.is_not(None), *further)
    seconds = func.sum(attempts.c.command_end - attempts.c.started_at)
    reported = chosen.where(attempts.c.command_end.is_not(None)).add_columns(seconds)
    total = 0.0
    for text, spent in connection.execute(reported.group_by(batches.c.request)):
        total += Request.decode(text).cores * max(0, spent)
    others = chosen.where(attempts.c.command_end.is_(None))
    for text, start, end in connection.execute(
        others.add_columns(*attempts.c["started_at", "ended_at"])
    ):
        request, spent = Request.decode(text), max(0, (end or now) - start)
        total += request.cores * min(spent, request.time or spent)
    return (total + _idle_core_seconds(connection, run_id, now, chosen)) / 3600


def _idle_core_seconds(
    connection: Connection, run_id: int, now: float, chosen: Select[Any]
) -> float:
    """What workers with slots have held beyond the cores of the `chosen` attempts."""
    of_workers = select(batches.c.token, batches.c.request).filter_by(run_id=run_id, role="workers")
    with_slots = connection.execute(of_workers.where(batches.c.request.contains('"slots"')))
    workers = {token: Request.decode(text) for token, text in with_slots}
    if not workers:
        return 0
    start, end = attempts.c.started_at, attempts.c.command_end
    # An attempt without a record ends when a driver notices, which may be days later.
    seen = func.coalesce(end, case((attempts.c.ended_at.is_(None), now), else_=start))
    spans = chosen.with_only_columns(
        attempts.c.worker, func.max(seen) - func.min(start), func.sum(seen - start)
    )
    idle = 0.0
    for name, span, busy in connection.execute(spans.group_by(attempts.c.worker)):
        worker = workers.get((name or "").partition(".")[0])
        if worker and worker.slots:
            held = worker.cores * min(span, worker.time or span)
            idle += max(0, held - worker.slots.cores * busy)
    return idle


def waiting_jobs(connection: Connection, run_id: int) -> list[tuple[int, Request]]:
    """The number and the request of each current job that waits, the oldest first."""
    query = select(jobs.c.number, jobs.c.request).filter_by(run_id=run_id, state=State.WAITING)
    rows = connection.execute(query.where(jobs.c.current == true()).order_by(jobs.c.number))
    return [(number, Request.decode(text)) for number, text in rows]


def of_search(
    connection: Connection, run_id: int, waiting: Sequence[Request], now: float
) -> Spending:
    """What the run's current points have spent. An edit that replaces them starts a budget anew."""
    is_current = points.c.position.is_not(None)
    ended_at = func.coalesce(attempts.c.command_end, attempts.c.ended_at)
    query = select(attempts.c.state, batches.c.request, batches.c.created_at, ended_at)
    query = query.select_from(_OF_POINTS).where(attempts.c.run_id == run_id, is_current)
    rows = connection.execute(query.order_by(batches.c.created_at)).all()
    live = [Request.decode(text) for state, text, _, _ in rows if state in AT_SCHEDULER]
    spans = [
        (began, now if state in AT_SCHEDULER else end or began) for state, _, began, end in rows
    ]
    has_ended = attempts.c.state.not_in(AT_SCHEDULER)
    requests = [*map(Request.decode, {text for _, text, _, _ in rows}), *waiting]
    return Spending(
        core_hours=core_hours(connection, run_id, now, is_current, has_ended),
        seconds=_elapsed_seconds([*spans, (now, now)]),
        ended=len(rows) - len(live),
        live=live,
        waiting=waiting,
        largest=max(requests, key=lambda each: core_hours_at_limit(each) or 0, default=Request()),
    )


def _elapsed_seconds(spans: Sequence[tuple[float, float]]) -> float:
    """The seconds from the first start to the last end, less pauses. `spans` are in order."""
    total, reached = 0.0, spans[0][0]
    for start, end in spans:
        if start - reached > _PAUSE:
            reached = start
        total += max(0, end - reached)
        reached = max(reached, end)
    return total
