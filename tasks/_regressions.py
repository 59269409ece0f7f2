"""Tells Prefect of a run's regressions, so that an automation can act on them."""

from dataclasses import asdict

from prefect.events import emit_event

from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.changes import alert

EVENT = "prefect-sweep.regression"
_MOST_POINTS = 100  # an event's size is limited


def announce_regressions(plan: StoredPlan, result: SweepResult) -> None:
    """Emits one event for all the points that have regressed, if any has."""
    if not (worse := result.regressions):
        return
    emit_event(
        EVENT,
        {
            "prefect.resource.id": f"prefect-sweep.{result.name}",
            "prefect.resource.name": result.name,
        },
        payload={
            "run": result.run,
            "earlier_run": max(change.earlier_run or 0 for change in worse),
            "metric": plan.compare,
            "count": len(worse),
            "points": [asdict(change) for change in worse[:_MOST_POINTS]],
            "message": "\n".join(alert(plan, result)),
        },
    )
