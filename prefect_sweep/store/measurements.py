"""Reads what a run's current jobs have measured, point by point."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from sys import intern

from sqlalchemy import ColumnElement, Connection, case, func, select

from prefect_sweep.core.analysis import regions
from prefect_sweep.core.analysis.cautions import Placement
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.provenance import Commit
from prefect_sweep.core.spec.sweep import TOTAL_RUNTIME
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import decode_parameters, plain
from prefect_sweep.store import software, tables
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, batches, jobs, points, samples
from prefect_sweep.store.views import LATEST_ATTEMPT, jobs_of, points_of

_IN_RESULTS = jobs.c.second_look.is_not(True)
_JOBS = select(jobs.c.point_id, jobs.c.state)
_HAS_RUN = jobs.c.state.in_([State.SUCCEEDED, State.FAILED]) | (jobs.c.cause == Cause.CAPPED)
_TOTALS = select(
    jobs.c.point_id,
    func.count(case((_IN_RESULTS, 1))),
    func.count(case((_IN_RESULTS & _HAS_RUN, 1))),
    func.count(case((jobs.c.confirms, 1))),
    func.count(case((jobs.c.second_look, 1))),
).group_by(jobs.c.point_id)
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
_SAMPLES = _SUCCEEDED.join(samples).add_columns(samples.c.metric, samples.c.value)
_COMPARED = _SAMPLES.add_columns(jobs.c.confirms, jobs.c.second_look, attempts.c.matched)
_REGIONS = _SUCCEEDED.join(tables.regions).add_columns(
    *tables.regions.c["file", "region", "seconds"]
)
_PLACEMENTS = _SUCCEEDED.join(batches, batches.c.id == attempts.c.batch_id).add_columns(
    *attempts.c["host", "cpu_model", "cores", "command_start", "command_end", "cpu_wait"],
    *attempts.c["software_id", "empty_match", "worker"],
    *batches.c["git_commit", "git_dirty"],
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
    rows = connection.execute(points_of(run.id, run.pinned_call).limit(most)).all()
    chosen = _counted(run, [point_id for point_id, _ in rows] if most else None)
    return of_jobs(connection, run.plan, rows, chosen, metric or run.plan.compare)


def of_jobs(
    connection: Connection,
    plan: StoredPlan,
    point_rows: Iterable[tuple[int, str]],
    chosen: ColumnElement[bool],
    metric: str,
) -> dict[int, Measured]:
    """Like `compared`, for the `chosen` jobs. Each of `point_rows` is an id and its parameters."""
    rule = plan.match_rule
    found = {point_id: Measured(plain(decode_parameters(text))) for point_id, text in point_rows}
    for point_id in connection.scalars(_EVER_INVALID.where(chosen)):
        found[point_id].invalid = True
    rows = connection.execute(_COMPARED.where(chosen, samples.c.metric == metric))
    for point_id, _, value, confirms, second_look, matched in rows:
        point = found[point_id]
        is_checked = rule is None or matched == rule
        if second_look:
            if is_checked:
                point.second_look.append(value)
        elif not is_checked:
            point.unchecked += 1
        elif confirms and (plan.adaptive or plan.search):
            point.fresh.append(value)
        else:
            point.samples.append(value)
    with_jobs = set()
    for point_id, total, ran, confirming, second_look in connection.execute(_TOTALS.where(chosen)):
        point = found[point_id]
        sampled = len(point.samples) + len(point.fresh)
        point.confirming_jobs, point.second_look_jobs = confirming, second_look
        point.lacks_samples = sampled < total
        point.missing = ran - sampled - point.unchecked
        with_jobs.add(point_id)
    return {point_id: point for point_id, point in found.items() if point_id in with_jobs}


def gather(connection: Connection, run: Run, most: int | None = None) -> dict[int, Gathered]:
    """Like `compared`, and with each point's job states and its samples of every metric.

    A job that awaits its check against the baseline is among those samples, but is not compared.
    """
    found = {
        point_id: Gathered(point) for point_id, point in compared(connection, run, most).items()
    }
    chosen = _counted(run, found if most else None) & _IN_RESULTS
    for point_id, state in connection.execute(_JOBS.where(chosen)):
        found[point_id].states.append(State(state))
    for point_id, metric, value in connection.execute(_SAMPLES.where(chosen)):
        found[point_id].samples[intern(metric)].append(value)
    return found


def placements(connection: Connection, run: Run) -> list[Placement]:
    """Where, when and with what each job that succeeded ran its command."""
    by_id = software.of_run(connection, run.id)
    requests: dict[int, str] = {}
    if len(by_id) > 1:  # recipes are slow to read, and matter only if there is a difference
        recipes = connection.execute(select(points.c.id, points.c.recipe).filter_by(run_id=run.id))
        requests = {key: intern(Recipe.decode(text).software_request) for key, text in recipes}
    return [
        Placement(
            host=_interned(row.host),
            cpu_model=_interned(row.cpu_model),
            cores=_interned(row.cores),
            start=row.command_start,
            end=row.command_end,
            cpu_wait=row.cpu_wait,
            commit=Commit.stored(_interned(row.git_commit), row.git_dirty),
            software=by_id.get(row.software_id),
            software_request=requests.get(row.point_id, ""),
            empty_match=row.empty_match,
            worker=_interned(row.worker),
        )
        for row in connection.execute(_PLACEMENTS.where(_counted(run), _IN_RESULTS))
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
    rows = connection.execute(_REGIONS.where(_counted(run), _IN_RESULTS))
    for point_id, file, region, seconds in rows:
        timed[point_id].seconds.setdefault((file, region), []).append(seconds)
    return regions.compare(run.plan, list(timed.values()))
