"""Reads what a run's current jobs have measured, point by point."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from sys import intern

from sqlalchemy import ColumnElement, Connection, func, select

from prefect_sweep.core.analysis import regions
from prefect_sweep.core.analysis.cautions import Placement
from prefect_sweep.core.analysis.changes import Change, changes
from prefect_sweep.core.analysis.speedups import Measured
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.spec.sweep import TOTAL_RUNTIME
from prefect_sweep.core.values import decode_parameters, plain
from prefect_sweep.store import tables
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, jobs, samples
from prefect_sweep.store.views import LATEST_ATTEMPT, jobs_of, points_of

_JOBS = select(jobs.c.point_id, jobs.c.state)
_TOTALS = select(jobs.c.point_id, func.count(), func.count().filter(jobs.c.confirms)).group_by(
    jobs.c.point_id
)
# A retry that passes does not make up for a wrong answer, until the user has queued the job anew.
_EVER_INVALID = (
    select(jobs.c.point_id)
    .join_from(jobs, attempts)
    .where(attempts.c.number >= jobs.c.first_attempt)
    .where(attempts.c.cause == Cause.INVALID_OUTPUT)
)
_SUCCEEDED = (
    select(jobs.c.point_id)
    .select_from(jobs.join(attempts, LATEST_ATTEMPT))
    .where(jobs.c.state == State.SUCCEEDED)
    .order_by(jobs.c.repeat)
)
_SAMPLES = _SUCCEEDED.join(samples).add_columns(
    jobs.c.confirms, attempts.c.matched, samples.c.metric, samples.c.value
)
_REGIONS = _SUCCEEDED.join(tables.regions).add_columns(
    *tables.regions.c["file", "region", "seconds"]
)


@dataclass(slots=True)
class Gathered:
    """All that the table of results needs of one point."""

    measured: Measured  # the samples that are compared
    states: list[State] = field(default_factory=list)
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


def _counted(run: Run, point_ids: Collection[int] | None = None) -> ColumnElement[bool]:
    """The condition for the jobs that count, of all points or of these."""
    counted = jobs_of(run.id, run.pinned_call)
    return counted if point_ids is None else counted & jobs.c.point_id.in_(point_ids)


def compared(
    connection: Connection, run: Run, most: int | None = None, metric: str | None = None
) -> dict[int, Measured]:
    """Each point's samples of one metric, by the point's id and in expansion order.

    The metric is the one that the plan compares, unless `metric` names another. `most` limits the
    number of points, and points without jobs are left out. A job whose output has not been checked
    by the plan's present `match_baseline` rule gives no sample.
    """
    plan = run.plan
    rule = plan.match_rule
    found = {
        point_id: Measured(plain(decode_parameters(parameters)))
        for point_id, parameters in connection.execute(
            points_of(run.id, run.pinned_call).limit(most)
        )
    }
    chosen = _counted(run, found if most else None)
    for point_id in connection.scalars(_EVER_INVALID.where(chosen)):
        found[point_id].invalid = True
    query = _SAMPLES.where(chosen, samples.c.metric == (metric or plan.compare))
    for point_id, confirms, matched, _, value in connection.execute(query):
        point = found[point_id]
        if rule is not None and matched != rule:
            point.unchecked += 1
        elif confirms and plan.adaptive:
            point.fresh.append(value)
        else:
            point.samples.append(value)
    with_jobs = set()
    for point_id, total, confirming_jobs in connection.execute(_TOTALS.where(chosen)):
        point = found[point_id]
        point.confirming_jobs = confirming_jobs
        point.lacks_samples = len(point.samples) + len(point.fresh) < total
        with_jobs.add(point_id)
    return {point_id: point for point_id, point in found.items() if point_id in with_jobs}


def gather(connection: Connection, run: Run, most: int | None = None) -> dict[int, Gathered]:
    """Like `compared`, and with each point's job states and its samples of every metric.

    A job that awaits its check against the baseline is among those samples, but is not compared.
    """
    found = {
        point_id: Gathered(point) for point_id, point in compared(connection, run, most).items()
    }
    chosen = _counted(run, found if most else None)
    for point_id, state in connection.execute(_JOBS.where(chosen)):
        found[point_id].states.append(State(state))
    for point_id, _, _, metric, value in connection.execute(_SAMPLES.where(chosen)):
        found[point_id].samples[intern(metric)].append(value)
    return found


def changes_between(connection: Connection, old: Run, new: Run, threshold: float) -> list[Change]:
    """How each point has changed between two runs, in the metric that the newer one compares."""
    before, after = (compared(connection, run, metric=new.plan.compare) for run in (old, new))
    return changes(new.plan, before.values(), after.values(), threshold)


def placements(connection: Connection, run: Run) -> list[Placement]:
    """Where and when each job that succeeded ran its command."""
    columns = attempts.c["host", "cpu_model", "cores", "command_start", "command_end"]
    rows = connection.execute(_SUCCEEDED.with_only_columns(*columns).where(_counted(run)))
    return [
        Placement(
            host=_interned(host),
            cpu_model=_interned(cpu_model),
            cores=_interned(cores),
            start=start,
            end=end,
        )
        for host, cpu_model, cores, start, end in rows
    ]


def _interned(text: str | None) -> str | None:
    """One shared copy of equal texts, since many jobs have the same few hosts and models."""
    return None if text is None else intern(text)


def compare_regions(
    connection: Connection, run: Run
) -> tuple[list[regions.RegionResult], list[regions.Combination]]:
    """Compares the points that have a succeeded job, region by region."""
    timed = {}
    for point_id, point in gather(connection, run).items():
        if State.SUCCEEDED not in point.states:
            continue
        unchecked = bool(run.plan.match_rule) and not point.measured.samples
        timed[point_id] = regions.Timed(
            dict(point.measured.parameters),
            totals=point.samples[TOTAL_RUNTIME] or point.samples["wall_time"],
            invalid=point.measured.invalid or unchecked,
        )
    for point_id, file, region, seconds in connection.execute(_REGIONS.where(_counted(run))):
        timed[point_id].seconds.setdefault((file, region), []).append(seconds)
    return regions.compare(run.plan, list(timed.values()))
