"""Samples in, summaries and speedups out."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from prefect_sweep.core.lifecycle import State
from prefect_sweep.core.results import PointResult, SweepResult, metric_names, point_state, speedups
from prefect_sweep.core.spec import BUILT_IN_METRICS
from prefect_sweep.core.statistics import Speedup, summarise
from prefect_sweep.core.values import plain
from prefect_sweep.store import queue, runs, tables
from prefect_sweep.store.merge import decode_parameters
from prefect_sweep.store.requests import selections
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, jobs, points, samples
from prefect_sweep.store.views import LATEST_ATTEMPT

_POINTS = select(points.c.id).where(points.c.run_id == bindparam("run"))
_PLACED = (
    _POINTS.add_columns(points.c.parameters)
    .where(points.c.position.is_not(None))
    .order_by(points.c.position)
)
_CURRENT = (jobs.c.run_id == bindparam("run")) & jobs.c.current
_STATES = select(jobs.c.point_id, jobs.c.state).where(_CURRENT)
_SAMPLES = (
    select(jobs.c.point_id, samples.c.metric, samples.c.value)
    .select_from(jobs.join(attempts, LATEST_ATTEMPT).join(samples))
    .where(_CURRENT, jobs.c.state == State.SUCCEEDED)
    .order_by(jobs.c.repeat)
)
_STORED = select(tables.speedups).where(tables.speedups.c.point_id.in_(_POINTS))
_FORGET = delete(tables.speedups).where(tables.speedups.c.point_id.in_(_POINTS))


class Success(NamedTuple):
    job_id: int
    job: int
    attempt_id: int
    directory: str
    recipe: str


def read(connection: Connection, run: Run) -> SweepResult:
    """The stored speedups of a finished run, or those so far of one that is under way."""
    return _assemble(connection, run, stored=run.finished_at is not None)[0]


def write(connection: Connection, run_id: int, now: float) -> SweepResult:
    """Computes and stores the speedups. They are final if nothing of the run is left to do."""
    run = runs.get(connection, run_id)
    result, ids = _assemble(connection, run, stored=False)
    connection.execute(_FORGET, {"run": run_id})
    rows = [
        {"point_id": point_id, "metric": run.spec.compare, **vars(point.speedup)}
        for point_id, point in zip(ids, result.points, strict=True)
        if point.speedup
    ]
    if rows:
        connection.execute(insert(tables.speedups), rows)
    runs.change(connection, run_id, finished_at=None if run.unfinished else now)
    return result


def _assemble(connection: Connection, run: Run, stored: bool) -> tuple[SweepResult, list[int]]:
    key = {"run": run.id}
    counts = dict.fromkeys(State, 0)
    states: dict[int, set[State]] = defaultdict(set)
    for point_id, state in connection.execute(_STATES, key):
        states[point_id].add(State(state))
        counts[State(state)] += 1
    values: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for point_id, metric, value in connection.execute(_SAMPLES, key):
        values[point_id][metric].append(value)
    names = metric_names(run.spec, values.values())
    found = {
        point_id: PointResult(
            plain(decode_parameters(parameters)),
            point_state(states[point_id]),
            {name: summarise(values[point_id][name]) for name in names if values[point_id][name]},
        )
        for point_id, parameters in connection.execute(_PLACED, key)
        if states[point_id]
    }
    if stored:
        rows = connection.execute(_STORED, key)
        known = {row.point_id: Speedup(row.value, row.low, row.high) for row in rows}
        ratios = [known.get(point_id) for point_id in found]
    else:
        ratios = speedups(run.spec, list(found.values()))
    compared = [replace(p, speedup=s) for p, s in zip(found.values(), ratios, strict=True)]
    return SweepResult(run.name, run.number, counts, compared), list(found)


def successes(
    connection: Connection, run_id: int, numbers: Collection[int] | None
) -> list[Success]:
    query = (
        select(jobs.c.id, jobs.c.number, attempts.c.id, attempts.c.directory, points.c.recipe)
        .select_from(jobs.join(points).join(attempts, LATEST_ATTEMPT))
        .where(jobs.c.current, jobs.c.state == State.SUCCEEDED)
    )
    return [
        Success(*row)
        for chosen in selections(run_id, numbers)
        for row in connection.execute(query.where(chosen))
    ]


def replace_metrics(
    connection: Connection, success: Success, values: Mapping[str, float], message: str | None
) -> None:
    read_before = samples.c.metric.not_in(BUILT_IN_METRICS)
    connection.execute(
        delete(samples).where(samples.c.attempt_id == success.attempt_id, read_before)
    )
    queue.add_samples(connection, success.attempt_id, values)
    connection.execute(update(jobs).where(jobs.c.id == success.job_id).values(message=message))
