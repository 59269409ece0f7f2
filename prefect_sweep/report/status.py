"""Where a run stands: its counts, why its jobs wait, and how long it may still take."""

import math
from dataclasses import dataclass
from statistics import fmean, median

from sqlalchemy import Connection

from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.spec.backend import PackingSettings
from prefect_sweep.core.units import format_duration
from prefect_sweep.store import leases, queue, slots, spending, views
from prefect_sweep.store.runs import Run

_QUEUED = (State.WAITING, State.SUBMITTED, State.HELD)
# Packing is suggested once this many jobs have run, with a median time below this.
_MANY_JOBS = 50
_SHORT_SECONDS = 30


@dataclass(frozen=True)
class Status:
    """What the `status` command shows of one run."""

    name: str
    run: int
    counts: dict[State, int]
    target: str
    priority: int
    driven: bool  # whether a process is working on it now
    reasons: dict[str, int]  # why jobs are waiting, and how many for each reason
    seconds_left: float | None
    core_hours: float = 0  # spent so far


def read_status(connection: Connection, run: Run, now: float) -> Status:
    """Reads a run's counts and reasons for waiting, and estimates the time that is left."""
    counts = views.counts(connection, run.id, run.pinned_call)
    reasons = dict(views.messages(connection, run.id, _QUEUED, run.pinned_call))
    left = None
    if run.has_jobs_left:
        if others := views.count_for_other_calls(connection, run.id):
            reason = "they are for an earlier call, with other values, and not counted here"
            reasons[reason] = others
        if not (run.is_readable and run.plan.search):  # whose further jobs are not known yet
            left = _estimate(connection, run, counts, now)
    driven = leases.is_driven(run, now)
    spent = round(spending.core_hours(connection, run.id, now), 6)
    return Status(
        run.name, run.number, counts, run.target_label, run.priority, driven, reasons, left, spent
    )


def _estimate(
    connection: Connection, run: Run, counts: dict[State, int], now: float
) -> float | None:
    """Estimates the seconds until a run ends, or returns None if no job's time is known yet.

    It assumes that the rest take as long as recent jobs did, and that as many run at once as do
    now.
    """
    durations = views.recent_durations(connection, run.id)
    if not durations:
        return None
    typical = fmean(durations)
    live = queue.live_attempts(connection, run.id)
    remaining = [
        max(0, typical - (now - attempt.started_at))
        for attempt in live
        if attempt.state == State.RUNNING and attempt.started_at
    ]
    queued = sum(counts[state] for state in _QUEUED)
    work = sum(remaining) + queued * typical
    at_once = len(remaining) if remaining else max(1, slots.count_slots(connection, run.id))
    # However many run at once, the run cannot end before its longest single job does.
    return round(max(work / at_once, typical if queued else 0, *remaining), 1)


def packing_hint(connection: Connection, run: Run) -> list[str]:
    """Returns a line that suggests workers, or no line.

    It is for jobs so short that their scheduler spends longer on each than they do.
    """
    if not isinstance(run.backend, PackingSettings) or run.backend.workers:
        return []
    spans = queue.latest_spans(connection, run.id, 200)
    if len(spans) < _MANY_JOBS or median(spans) >= _SHORT_SECONDS:
        return []
    typical = format_duration(max(1, math.ceil(median(spans))))
    return [
        f"A typical job took under {typical}. Packed into a few allocations, such jobs end "
        "sooner and spare the scheduler: --set backend.workers=16"
    ]
