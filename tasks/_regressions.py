"""Tells Prefect when a run is slower than the one before, so that an automation can act on it."""

from dataclasses import asdict

from loguru import logger
from prefect.events import emit_event
from sqlalchemy import Connection

from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.units import parse_percent
from prefect_sweep.core.wording import command, count
from prefect_sweep.store import Store, calls, measurements, runs, views
from prefect_sweep.store.runs import Run

EVENT = "prefect-sweep.regression"
_MOST_POINTS = 100  # an event's size is limited


def _previous(connection: Connection, run: Run) -> Run | None:
    """The latest earlier run on the same target that measured something."""
    for other in reversed(runs.named(connection, run.owner, run.name)):
        if other.number >= run.number or other.target_label != run.target_label:
            continue
        if other.is_readable and views.counts(connection, other.id)[State.SUCCEEDED]:
            return other
    return None


def announce_regressions(store: Store, run: Run) -> None:
    """Logs a warning and emits an event if any point has clearly slowed since the previous run."""
    plan = run.plan
    with store.read() as connection:
        run = calls.reread(connection, run)
        if (earlier := _previous(connection, run)) is None:
            return
        threshold = parse_percent(plan.regression_threshold)
        found = measurements.changes_between(connection, earlier, run, threshold)
    worse = [change for change in found if change.verdict == "regression"]
    if not worse:
        return
    logger.bind(sweep=run.name).warning(
        "{} slowed by more than {} since run {}; see: {}",
        count(len(worse), "point"),
        plan.regression_threshold,
        earlier.number,
        command("compare", run.name, earlier.number, run.number),
    )
    emit_event(
        EVENT,
        {
            "prefect.resource.id": f"prefect-sweep.{run.name}",
            "prefect.resource.name": run.name,
        },
        payload={
            "run": run.number,
            "earlier_run": earlier.number,
            "metric": plan.compare,
            "count": len(worse),
            "points": [asdict(change) for change in worse[:_MOST_POINTS]],
        },
    )
