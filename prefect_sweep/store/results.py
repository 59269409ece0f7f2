"""Reads a run's results, stores its speedups, and replaces what succeeded jobs have measured.

Summaries are computed from the samples on every read. Speedups and all other findings are stored
once the run has finished; until then they are computed on every read too.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from prefect_sweep.core.analysis.cautions import cautions
from prefect_sweep.core.analysis.changes import Change
from prefect_sweep.core.analysis.contests import deciding_contests
from prefect_sweep.core.analysis.efficiency import efficiencies
from prefect_sweep.core.analysis.groups import Measured, key_of
from prefect_sweep.core.analysis.speedups import analyse, ranks
from prefect_sweep.core.analysis.statistics import Estimate, Speedup, summarise
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.results import (
    Overall,
    PointResult,
    SweepResult,
    Winner,
    metric_names,
    point_state,
)
from prefect_sweep.core.spec.sweep import BUILT_IN_METRICS, PEAK_MEMORY
from prefect_sweep.store import calls, history, measurements, queue, runs, searches, tables, views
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
    """What the column `runs.findings` holds."""

    winners: list[Winner] = field(default_factory=list)  # of each group of points
    warnings: list[str] = field(default_factory=list)
    differences: dict[int, Estimate] = field(default_factory=dict)  # by the points' ids
    overall: list[Overall] = field(default_factory=list)
    overall_winners: list[Winner] = field(default_factory=list)
    regressions: list[Change] = field(default_factory=list)


class Success(NamedTuple):
    """A job that has succeeded, with its latest attempt."""

    job_id: int
    job: int  # its number
    attempt_id: int
    directory: str  # the attempt's
    recipe: str
    point_id: int
    matched: str | None  # the rule by which its output was compared with the baseline's
    root: str  # the run's directory at the time
    token: str  # of its batch
    worker: str | None
    repeat: int
    read_as: str | None  # the `reading_digest` of the plan by which its files were last read

    @property
    def own_recipe(self) -> Recipe:
        """Its point's recipe, as it is for this repeat."""
        return Recipe.decode(self.recipe, self.repeat)


def read(connection: Connection, run: Run, most: int | None = None) -> SweepResult:
    """The run's result: with its stored speedups if it has finished, or else with those so far.

    `most` limits the number of points, but only where they are not compared with each other.
    """
    plan = run.plan
    found = measurements.gather(connection, run, None if plan.compares_points else most)
    measured = {point_id: point.measured for point_id, point in found.items()}
    rows = connection.execute(_STORED, {"run": run.id}) if run.finished_at else ()
    speedups = {row.point_id: Speedup(row.value, row.low, row.high) for row in rows}
    if not (findings := _stored_findings(run)):
        anew, findings = _compare(connection, run, measured)
        # An earlier release's speedups stand to their last digit, where they still have a meaning.
        speedups = {point_id: speedups.get(point_id, anew[point_id]) for point_id in anew}
    rank_of = ranks(findings.winners)
    names = metric_names(plan, (point.samples for point in found.values()))
    compared = [
        PointResult(
            dict(point.measured.parameters),
            point_state(point.states),
            {name: summarise(point.samples[name]) for name in names if name in point.samples},
            speedups.get(point_id),
            efficiency,
            rank_of.get(key_of(point.measured.parameters)) if rank_of else None,
            findings.differences.get(point_id),
        )
        for (point_id, point), efficiency in zip(
            found.items(), efficiencies(plan, list(measured.values())), strict=True
        )
    ]
    if run.incomplete:
        findings.warnings.insert(0, INCOMPLETE)
    return SweepResult(
        run.name,
        run.number,
        views.counts(connection, run.id, run.pinned_call),
        compared,
        winners=findings.overall_winners if plan.across else findings.winners,
        warnings=findings.warnings,
        overall=findings.overall,
        regressions=findings.regressions,
        answered=_has_answer(connection, run, list(measured.values())) if plan.search else None,
    )


def _has_answer(connection: Connection, run: Run, measured: list[Measured]) -> bool:
    """Whether a search has run to its end, and each of its contests has someone who can win."""
    if run.has_jobs_left or searches.cancelled_by_user(connection, run):
        return False
    contests = deciding_contests(run.plan, measured)
    has_baselines = not run.plan.baseline or all(c.baseline in c.costs for c in contests)
    return bool(contests) and has_baselines and all(contest.costs for contest in contests)


def _stored_findings(run: Run) -> _Findings | None:
    """A finished run's findings.

    Those without `differences` come from a release that ranked zero and negative values wrongly,
    and so are found anew.
    """
    stored = json.loads(run.findings or "{}")
    if run.finished_at is None or "differences" not in stored:
        return None
    return TypeAdapter(_Findings).validate_python(stored)


def write(store: Store, run_id: int, now: float) -> None:
    """Computes and stores the speedups. They are final if nothing of the run is left to do.

    They are computed outside the write lock. If a finished run changes meanwhile, it starts again.
    """
    while True:
        with store.read() as connection:
            run = runs.get(connection, run_id)
            speedups, findings = _speedups_to_store(connection, run)
        if _store_speedups(store, run, speedups, findings, now) or run.unfinished:
            return


def _speedups_to_store(
    connection: Connection, run: Run
) -> tuple[dict[int, Speedup | None], _Findings]:
    """The speedups by point id, and the findings. None marks a stored speedup to delete."""
    stored = connection.execute(_STORED, {"run": run.id})
    speedups: dict[int, Speedup | None] = {row.point_id: None for row in stored}
    measured = measurements.compared(connection, run) if run.plan.compares_points else {}
    found, findings = _compare(connection, run, measured)
    return speedups | found, findings


def _store_speedups(
    store: Store, run: Run, speedups: Mapping[int, Speedup | None], findings: _Findings, now: float
) -> bool:
    """Writes them part by part. Returns False, and stops, if the run has changed since `run`."""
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
    connection: Connection, run: Run, by_id: Mapping[int, Measured]
) -> tuple[dict[int, Speedup], _Findings]:
    """Computes the speedups, by the points' ids, and the other findings."""
    findings = _Findings()
    speedups = {}
    if run.plan.compares_points:
        measured = list(by_id.values())
        analysis = analyse(run.plan, measured)
        speedups = {key: gap for key, gap in zip(by_id, analysis.speedups, strict=True) if gap}
        differences = zip(by_id, analysis.differences, strict=True)
        findings = _Findings(
            winners=analysis.winners,
            warnings=list(cautions(run.plan, measured, measurements.placements(connection, run))),
            differences={key: gap for key, gap in differences if gap},
            overall=analysis.overall,
            overall_winners=analysis.overall_winners,
        )
    if not calls.has_jobs_left(connection, run.id, run.pinned_call):
        findings.regressions, doubts = history.regressions(connection, run)
        findings.warnings += doubts
    return speedups, findings


# The column for each field of `Success`. They are selected in the order of the fields.
_SUCCESS_COLUMNS = {
    "job_id": jobs.c.id,
    "job": jobs.c.number,
    "attempt_id": attempts.c.id,
    "directory": attempts.c.directory,
    "recipe": points.c.recipe,
    "point_id": points.c.id,
    "matched": attempts.c.matched,
    "root": batches.c.root,
    "token": batches.c.token,
    "worker": attempts.c.worker,
    "repeat": jobs.c.repeat,
    "read_as": attempts.c.read_as,
}
_SUCCESSES = (
    select(*(_SUCCESS_COLUMNS[name] for name in Success._fields))
    .select_from(jobs.join(points).join(attempts, LATEST_ATTEMPT))
    .join(batches, batches.c.id == attempts.c.batch_id)
    .where(jobs.c.state == State.SUCCEEDED)
)
_UNREAD = _SUCCESSES.where(jobs.c.run_id == bindparam("run"), jobs.c.unread.is_not(None)).limit(
    bindparam("most")
)


def successes(connection: Connection, run: Run) -> list[Success]:
    """The succeeded jobs that count for the run as it is seen, in the order of their numbers."""
    query = _SUCCESSES.where(views.jobs_of(run.id, run.pinned_call)).order_by(jobs.c.number)
    return [Success._make(row) for row in connection.execute(query)]


def unread_successes(
    connection: Connection, run_id: int, most: int, numbers: Collection[int] | None = None
) -> list[Success]:
    """Up to `most` succeeded jobs whose files must be read again; only of `numbers`, if given."""
    query = _UNREAD if numbers is None else _UNREAD.where(jobs.c.number.in_(numbers))
    return [Success._make(row) for row in connection.execute(query, {"run": run_id, "most": most})]


def replace_metrics(
    connection: Connection, success: Success, values: Mapping[str, float], message: str | None
) -> None:
    """Replaces a job's samples, and its message, with what was read from its files again.

    The built-in metrics, such as the wall time, stay unless `values` has them.
    """
    read_before = samples.c.metric.not_in({*BUILT_IN_METRICS, PEAK_MEMORY} - values.keys())
    connection.execute(
        delete(samples).where(samples.c.attempt_id == success.attempt_id, read_before)
    )
    queue.add_samples(connection, {success.attempt_id: values})
    connection.execute(update(jobs).where(jobs.c.id == success.job_id).values(message=message))


def replace_regions(
    connection: Connection, success: Success, seconds: Mapping[tuple[str, str], float]
) -> None:
    """Replaces a job's region times. `seconds` is by file and region."""
    connection.execute(delete(tables.regions).filter_by(attempt_id=success.attempt_id))
    queue.add_regions(connection, success.attempt_id, seconds)
