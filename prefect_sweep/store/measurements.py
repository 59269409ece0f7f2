"""Reads what a run's current jobs have measured, point by point."""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import Connection, bindparam, select

from prefect_sweep.core import regions as loops
from prefect_sweep.core.analysis import Measured
from prefect_sweep.core.cautions import Seat
from prefect_sweep.core.lifecycle import Cause, State
from prefect_sweep.core.values import plain
from prefect_sweep.store.merge import decode_parameters
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, jobs, points, regions, samples
from prefect_sweep.store.views import LATEST_ATTEMPT

_PLACED = (
    select(points.c.id, points.c.parameters)
    .where(points.c.run_id == bindparam("run"), points.c.position.is_not(None))
    .order_by(points.c.position)
)
_CURRENT = (jobs.c.run_id == bindparam("run")) & jobs.c.current
_JOBS = select(jobs.c.point_id, jobs.c.state, jobs.c.confirms).where(_CURRENT)
# A retry that passes does not make up for a wrong answer, until the user has queued the job anew.
_EVER_INVALID = (
    select(jobs.c.point_id)
    .join_from(jobs, attempts)
    .where(_CURRENT, attempts.c.number >= jobs.c.first_attempt)
    .where(attempts.c.cause == Cause.INVALID_OUTPUT)
)
_SUCCEEDED = (
    select(jobs.c.point_id)
    .select_from(jobs.join(attempts, LATEST_ATTEMPT))
    .where(_CURRENT, jobs.c.state == State.SUCCEEDED)
    .order_by(jobs.c.repeat)
)
_SAMPLES = _SUCCEEDED.join(samples).add_columns(
    jobs.c.confirms, attempts.c.matched, samples.c.metric, samples.c.value
)
_REGIONS = _SUCCEEDED.join(regions).add_columns(*regions.c["file", "region", "seconds"])
_SEATS = _SUCCEEDED.with_only_columns(
    *attempts.c["host", "cpu_model", "cores", "command_start", "command_end"]
)


@dataclass
class Gathered:
    measured: Measured
    states: list[State] = field(default_factory=list)
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


def gather(connection: Connection, run: Run) -> dict[int, Gathered]:
    """By point, in expansion order. A job that awaits its check is shown, but not compared."""
    key, spec = {"run": run.id}, run.spec
    found = {
        point_id: Gathered(Measured(plain(decode_parameters(parameters))))
        for point_id, parameters in connection.execute(_PLACED, key)
    }
    for point_id in connection.scalars(_EVER_INVALID, key):
        found[point_id].measured.invalid = True
    for point_id, state, confirms in connection.execute(_JOBS, key):
        point = found[point_id]
        point.states.append(State(state))
        point.measured.confirming += bool(confirms)
    rule = spec.match_rule
    for point_id, confirms, matched, metric, value in connection.execute(_SAMPLES, key):
        point = found[point_id]
        point.samples[metric].append(value)
        if metric == spec.compare and rule not in (None, matched):
            point.measured.unchecked += 1
        elif metric == spec.compare:
            (point.measured.fresh if confirms and spec.adaptive else point.measured.samples).append(
                value
            )
    for point in found.values():
        measured = point.measured
        measured.spoilt = len(measured.samples) + len(measured.fresh) < len(point.states)
    return {point_id: point for point_id, point in found.items() if point.states}


def seats(connection: Connection, run_id: int) -> list[Seat]:
    return [Seat(*row) for row in connection.execute(_SEATS, {"run": run_id})]


def compare_regions(
    connection: Connection, run: Run
) -> tuple[list[loops.RegionResult], list[loops.Combination]]:
    timed = {
        point_id: loops.Timed(
            dict(point.measured.parameters),
            totals=point.samples["total_runtime"] or point.samples["wall_time"],
            invalid=point.measured.invalid
            or bool(run.spec.match_rule and not point.measured.samples),
        )
        for point_id, point in gather(connection, run).items()
        if State.SUCCEEDED in point.states
    }
    for point_id, file, region, seconds in connection.execute(_REGIONS, {"run": run.id}):
        timed[point_id].seconds.setdefault((file, region), []).append(seconds)
    return loops.compare(run.spec, list(timed.values()))
