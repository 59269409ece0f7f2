"""Samples in, summaries and speedups out."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from prefect_sweep.core.analysis.cautions import cautions
from prefect_sweep.core.analysis.speedups import Measured, analyse, efficiencies
from prefect_sweep.core.analysis.statistics import Speedup, summarise
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import PointResult, SweepResult, Winner, metric_names, point_state
from prefect_sweep.core.spec.sweep import BUILT_IN_METRICS, PEAK_MEMORY
from prefect_sweep.store import measurements, queue, runs, tables, views
from prefect_sweep.store.database import Store
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, batches, jobs, points, samples
from prefect_sweep.store.views import LATEST_ATTEMPT

_POINTS = select(points.c.id).where(points.c.run_id == bindparam("run"))
_STORED = select(tables.speedups).where(tables.speedups.c.point_id.in_(_POINTS))
INCOMPLETE = (
    "It holds only part of its jobs, since adding or deleting them has not ended. "
    "If that was interrupted, repeat the command."
)


@dataclass
class _Findings:
    winners: list[Winner] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Success(NamedTuple):
    job_id: int
    job: int
    attempt_id: int
    directory: str
    recipe: str
    point_id: int
    matched: str | None
    root: str  # the run's directory at the time
    token: str  # of its batch
    worker: str | None


def read(connection: Connection, run: Run, most: int | None = None) -> SweepResult:
    """The stored speedups of a finished run, or those so far of one that is under way.

    Where points are not compared with each other, it stops after the first `most`.
    """
    plan = run.plan
    found = measurements.gather(
        connection, run, None if plan.seeks_winner or plan.scaling else most
    )
    measured = [point.measured for point in found.values()]
    if run.finished_at is not None:
        rows = connection.execute(_STORED, {"run": run.id})
        known = {row.point_id: Speedup(row.value, row.low, row.high) for row in rows}
        ratios = [known.get(point_id) for point_id in found]
        findings = TypeAdapter(_Findings).validate_python(json.loads(run.findings or "{}"))
    else:
        ratios, findings = _compare(connection, run, measured)
    ranks: dict[str, Literal["best", "tied"]] = {}
    for winner in findings.winners:
        ranks |= {repr(tie): "tied" for tie in winner.ties}
        ranks[repr(winner.parameters)] = "tied" if winner.confirmed is False else "best"
    names = metric_names(plan, (point.samples for point in found.values()))
    compared = [
        PointResult(
            dict(point.measured.parameters),
            point_state(point.states),
            {name: summarise(point.samples[name]) for name in names if name in point.samples},
            speedup,
            efficiency,
            ranks.get(repr(point.measured.parameters)),
        )
        for point, speedup, efficiency in zip(
            found.values(), ratios, efficiencies(plan, measured), strict=True
        )
    ]
    counts = views.counts(connection, run.id, run.pinned_call)
    if run.incomplete:
        findings.warnings.insert(0, INCOMPLETE)
    return SweepResult(run.name, run.number, counts, compared, **vars(findings))


def write(store: Store, run_id: int, now: float) -> None:
    """Computes and stores the speedups. They are final if nothing of the run is left to do."""
    while True:
        with store.read() as connection:
            run = runs.get(connection, run_id)
            speedups, findings = _speedups_to_store(connection, run)
        if _store_speedups(store, run, speedups, findings, now) or run.unfinished:
            return


def _speedups_to_store(
    connection: Connection, run: Run
) -> tuple[dict[int, Speedup | None], _Findings]:
    """By point. None stands for a stored one that no longer holds."""
    stored = connection.execute(_STORED, {"run": run.id})
    speedups: dict[int, Speedup | None] = {row.point_id: None for row in stored}
    if not run.plan.seeks_winner:
        return speedups, _Findings()
    found = measurements.compared(connection, run)
    ratios, findings = _compare(connection, run, list(found.values()))
    speedups |= {point: ratio for point, ratio in zip(found, ratios, strict=True) if ratio}
    return speedups, findings


def _store_speedups(
    store: Store, run: Run, speedups: Mapping[int, Speedup | None], findings: _Findings, now: float
) -> bool:
    """False if the run has changed since they were computed."""
    for part in parts(speedups):
        rows = [
            {"point_id": point_id, "metric": run.plan.compare, **vars(speedup)}
            for point_id in part
            if (speedup := speedups[point_id])
        ]
        with store.write() as connection:
            if runs.revision(connection, run.id) != run.revision:
                return False
            connection.execute(delete(tables.speedups).where(tables.speedups.c.point_id.in_(part)))
            if rows:
                connection.execute(insert(tables.speedups), rows)
    text = json.dumps(asdict(findings))
    with store.write() as connection:
        if runs.revision(connection, run.id) != run.revision:
            return False
        runs.change(connection, run.id, finished_at=None if run.unfinished else now, findings=text)
    return True


def _compare(
    connection: Connection, run: Run, measured: Sequence[Measured]
) -> tuple[list[Speedup | None], _Findings]:
    ratios, winners = analyse(run.plan, measured)
    placements = measurements.placements(connection, run) if run.plan.seeks_winner else []
    return ratios, _Findings(winners, list(cautions(run.plan, measured, placements)))


_SUCCESSES = (
    select(
        *jobs.c["id", "number"],
        *attempts.c["id", "directory"],
        *points.c["recipe", "id"],
        attempts.c.matched,
        *batches.c["root", "token"],
        attempts.c.worker,
    )
    .select_from(jobs.join(points).join(attempts, LATEST_ATTEMPT))
    .join(batches, batches.c.id == attempts.c.batch_id)
    .where(jobs.c.state == State.SUCCEEDED)
)
_UNREAD = _SUCCESSES.where(jobs.c.run_id == bindparam("run"), jobs.c.unread.is_not(None)).limit(
    bindparam("most")
)


def successes(connection: Connection, run: Run) -> list[Success]:
    """Those that count, in the order of their numbers."""
    query = _SUCCESSES.where(views.jobs_of(run.id, run.pinned_call)).order_by(jobs.c.number)
    return [Success._make(row) for row in connection.execute(query)]


def unread_successes(
    connection: Connection, run_id: int, most: int, numbers: Collection[int] | None = None
) -> list[Success]:
    query = _UNREAD if numbers is None else _UNREAD.where(jobs.c.number.in_(numbers))
    return [Success._make(row) for row in connection.execute(query, {"run": run_id, "most": most})]


def replace_metrics(
    connection: Connection, success: Success, values: Mapping[str, float], message: str | None
) -> None:
    read_before = samples.c.metric.not_in({*BUILT_IN_METRICS, PEAK_MEMORY} - values.keys())
    connection.execute(
        delete(samples).where(samples.c.attempt_id == success.attempt_id, read_before)
    )
    queue.add_samples(connection, {success.attempt_id: values})
    connection.execute(update(jobs).where(jobs.c.id == success.job_id).values(message=message))


def replace_regions(
    connection: Connection, success: Success, seconds: Mapping[tuple[str, str], float]
) -> None:
    connection.execute(delete(tables.regions).filter_by(attempt_id=success.attempt_id))
    queue.add_regions(connection, success.attempt_id, seconds)
