"""Reads when each attempt queued and ran, what it asked for, and what it used."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, ScalarSelect, bindparam, select

from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.sweep import PEAK_MEMORY
from prefect_sweep.store.tables import attempts, batches, jobs, samples


def _sample(metric: str) -> ScalarSelect[Any]:
    """A subquery for an attempt's value of this metric."""
    ours = (samples.c.attempt_id == attempts.c.id) & (samples.c.metric == metric)
    return select(samples.c.value).where(ours).scalar_subquery()


_SPANS = (
    select(
        *attempts.c["state", "cause", "started_at", "ended_at", "command_start", "command_end"],
        *batches.c["created_at", "request"],
        attempts.c.build_memory,
        _sample("wall_time").label("wall_time"),
        _sample(PEAK_MEMORY).label("memory"),
    )
    .join_from(attempts, jobs)
    .join(batches, attempts.c.batch_id == batches.c.id)
    .where(attempts.c.run_id == bindparam("run"), jobs.c.current)
    .order_by(attempts.c.id)
)


@dataclass(frozen=True)
class Span:
    """One attempt. Its times are in order, even where a node's clock differs from ours."""

    state: State
    cause: Cause | None
    request: Request
    submitted: float
    started: float | None
    ended: float | None
    seconds: float | None  # from the start of the job to the end of its command
    memory: float | None  # the peak of its command or of its build, whichever is higher


def spans(connection: Connection, run_id: int) -> list[Span]:
    """The attempts of a run's current jobs, in the order of their submission."""
    return [_span(row) for row in connection.execute(_SPANS, {"run": run_id})]


def _span(row: Any) -> Span:
    began = row.started_at or row.command_start
    started = began
    if began:  # a node's clock may be behind ours, but nothing starts before its submit
        started = max(began, row.created_at)
    ended = row.ended_at
    seconds = row.wall_time
    if began and row.command_end:
        # `ended_at` is when a driver noticed, which for a detached run can be days later.
        ended = started + max(0, row.command_end - began)
        seconds = max(seconds or 0, row.command_end - began)
    elif ended:
        ended = max(ended, started or row.created_at)
    return Span(
        state=State(row.state),
        cause=Cause(row.cause) if row.cause else None,
        request=Request.decode(row.request),
        submitted=row.created_at,
        started=started,
        ended=ended,
        seconds=seconds,
        memory=max(filter(None, [row.memory, row.build_memory]), default=row.memory),
    )
