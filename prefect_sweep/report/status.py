"""Where a run stands: its counts, why its jobs wait, and how long it may still take."""

import math
from dataclasses import dataclass
from statistics import fmean, median

from sqlalchemy import Connection

from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.spec.backend import PackingSettings
from prefect_sweep.core.units import format_duration
from prefect_sweep.store import leases, queue, views
from prefect_sweep.store.runs import Run

_QUEUED = (State.WAITING, State.SUBMITTED, State.HELD)
_MANY_JOBS, _SHORT_SECONDS = 50, 30


@dataclass(frozen=True)
class Status:
    name: str
    run: int
    counts: dict[State, int]
    target: str
    priority: int
    driven: bool  # whether a process is working on it now
    reasons: dict[str, int]
    seconds_left: float | None


def read_status(connection: Connection, run: Run, now: float) -> Status:
    counts = views.counts(connection, run.id)
    reasons = dict(views.messages(connection, run.id, _QUEUED))
    left = None
    if run.has_jobs_left:
        if others := views.count_for_other_calls(connection, run.id):
            reasons["they are for an earlier call, with other values, and not counted here"] = (
                others
            )
        left = _estimate(connection, run, counts, now)
    driven = leases.is_driven(run, now)
    return Status(
        run.name, run.number, counts, run.target_label, run.priority, driven, reasons, left
    )


def _estimate(
    connection: Connection, run: Run, counts: dict[State, int], now: float
) -> float | None:
    """If the rest take as long as recent jobs did, and as many run at once as do now."""
    durations = views.recent_durations(connection, run.id)
    if not durations:
        return None
    typical = fmean(durations)
    live = queue.live_attempts(connection, run.id)
    running = [
        max(0, typical - (now - attempt.started_at))
        for attempt in live
        if attempt.state == State.RUNNING and attempt.started_at
    ]
    queued = sum(counts[state] for state in _QUEUED)
    spread = (sum(running) + queued * typical) / (
        len(running) or queue.count_slots(connection, run.id) or 1
    )
    return round(max(spread, typical if queued else 0, *running), 1)


def packing_hint(connection: Connection, run: Run) -> list[str]:
    """For jobs so short that their scheduler spends longer on each than they do."""
    if not isinstance(run.backend, PackingSettings) or run.backend.workers:
        return []
    spans = queue.latest_spans(connection, run.id, 200)
    if len(spans) < _MANY_JOBS or median(spans) >= _SHORT_SECONDS:
        return []
    typical = format_duration(math.ceil(median(spans)) or 1)
    return [
        f"A typical job took under {typical}. Packed into a few allocations, such jobs end "
        "sooner and spare the scheduler: --set backend.workers=16"
    ]
