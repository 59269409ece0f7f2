"""Tells Prefect when a run is slower than the one before, so that an automation can act on it."""

from dataclasses import asdict

from loguru import logger
from prefect.events import emit_event

from prefect_sweep.core.changes import changes
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.spec import Sweep
from prefect_sweep.core.units import parse_percent
from prefect_sweep.core.wording import command, count

EVENT = "prefect-sweep.regression"
_MOST_POINTS = 100  # an event's size is limited


def announce_regressions(spec: Sweep, earlier: SweepResult, result: SweepResult) -> None:
    found = changes(spec, earlier, result, parse_percent(spec.regression_threshold))
    if not (worse := [change for change in found if change.verdict == "regression"]):
        return
    logger.bind(sweep=result.name).warning(
        "{} slowed by more than {} since run {}; see: {}",
        count(len(worse), "point"),
        spec.regression_threshold,
        earlier.run,
        command("compare", result.name, earlier.run, result.run),
    )
    emit_event(
        EVENT,
        {
            "prefect.resource.id": f"prefect-sweep.{result.name}",
            "prefect.resource.name": result.name,
        },
        payload={
            "run": result.run,
            "earlier_run": earlier.run,
            "metric": spec.compare,
            "count": len(worse),
            "points": [asdict(change) for change in worse[:_MOST_POINTS]],
        },
    )
