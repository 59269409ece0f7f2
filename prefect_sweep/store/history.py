"""Reads what a sweep has measured over time, and checks a run against that for regressions.

A sweep's history is a list of **versions**. Each run is one. So is what a run had measured before
an edit in place: the edit dropped the points that it changed, but their jobs are still stored.
Such a version holds only those points, since the others have the same samples before and after.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import ColumnElement, Connection, func, select

from prefect_sweep.core import provenance
from prefect_sweep.core.analysis.changes import WINDOW, Change, Version
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.provenance import Commit
from prefect_sweep.core.units import parse_percent
from prefect_sweep.core.wording import command, count
from prefect_sweep.store import measurements, runs, software
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, batches, jobs, points
from prefect_sweep.store.views import LATEST_ATTEMPT, jobs_of

ResultsByVersion = dict[Version, list[Measured]]
_SUCCESSES = (
    select(*batches.c["git_commit", "git_dirty"], *attempts.c["software_id", "cpu_model"])
    .add_columns(func.count(), func.min(batches.c.created_at), func.max(attempts.c.ended_at))
    .select_from(jobs.join(attempts, LATEST_ATTEMPT))
    .join(batches, batches.c.id == attempts.c.batch_id)
    .where(jobs.c.state == State.SUCCEEDED)
    .group_by(*batches.c["git_commit", "git_dirty"], *attempts.c["software_id", "cpu_model"])
)


@dataclass(frozen=True)
class StoredVersion:
    """One version of a sweep, and where its jobs are."""

    name: Version
    run: Run
    dropped_points: Sequence[tuple[int, str]] = ()  # before an edit: their ids and parameters

    def measured(self, connection: Connection, metric: str) -> list[Measured]:
        if self.name.edit is None:
            return list(measurements.compared(connection, self.run, metric=metric).values())
        found: list[Measured] = []
        for part in parts(self.dropped_points):
            chosen = _of_points(part)
            found += measurements.of_jobs(connection, self.run.plan, part, chosen, metric).values()
        return found

    def job_selections(self) -> list[ColumnElement[bool]]:
        """Conditions that together choose its jobs."""
        if self.name.edit is None:
            return [jobs_of(self.run.id, self.run.pinned_call)]
        return [_of_points(part) for part in parts(self.dropped_points)]


@dataclass(frozen=True)
class Origin:
    """Where the results of one version came from."""

    commit: Commit | None  # that of its latest job
    succeeded: int
    started_at: float
    finished_at: float | None
    facts: dict[str, Counter[str]]  # for each fact about the nodes: how many jobs had each value


def _of_points(rows: Iterable[tuple[int, str]]) -> ColumnElement[bool]:
    return jobs.c.point_id.in_([point_id for point_id, _ in rows])


def versions(connection: Connection, owner: str, name: str) -> list[StoredVersion]:
    """Every readable version of a sweep, oldest first."""
    readable = [run for run in runs.named(connection, owner, name) if run.is_readable]
    return [version for run in readable for version in versions_of(connection, run)]


def versions_of(connection: Connection, run: Run) -> list[StoredVersion]:
    """A run before each edit that replaced some of its results, and then as it is."""
    has_success = select(jobs.c.id).filter_by(point_id=points.c.id, state=State.SUCCEEDED).exists()
    query = select(*points.c["id", "parameters", "dropped_at"]).filter_by(run_id=run.id)
    dropped = connection.execute(query.where(points.c.position.is_(None), has_success)).all()
    edits: dict[float, dict[str, int]] = defaultdict(dict)
    if dropped and run.pinned_call is None:
        twins = Counter(connection.scalars(select(points.c.parameters).filter_by(run_id=run.id)))
        # An earlier release kept no time of the drop, so its edits count as one. The last stands.
        for point_id, parameters, dropped_at in sorted(dropped, key=lambda row: row.id):
            if twins[parameters] > 1:
                edits[dropped_at or 0][parameters] = point_id
    found = []
    for number, when in enumerate(sorted(edits), 1):
        rows = [(point_id, parameters) for parameters, point_id in edits[when].items()]
        found.append(StoredVersion(Version(run.number, number), run, rows))
    return [*found, StoredVersion(Version(run.number), run)]


def find(connection: Connection, owner: str, name: str, wanted: Version) -> StoredVersion:
    """Raises UsageError if the sweep has no such version."""
    run = runs.find(connection, owner, name, wanted.run)
    for version in versions_of(connection, run):
        if version.name == wanted:
            return version
    raise UsageError(f"run {run.number} has no edit {wanted.edit}; see: {command('history', name)}")


def origin(connection: Connection, version: StoredVersion) -> Origin:
    """Sums up the jobs of a version that succeeded."""
    run = version.run
    by_id = software.of_run(connection, run.id)
    facts: dict[str, Counter[str]] = defaultdict(Counter)
    succeeded = 0
    starts = []
    ends: dict[float, Commit | None] = {}
    for chosen in version.job_selections():
        rows = connection.execute(_SUCCESSES.where(chosen))
        for git_commit, git_dirty, software_id, cpu_model, jobs_count, start, end in rows:
            succeeded += jobs_count
            starts.append(start)
            ends[end or start] = Commit.stored(git_commit, git_dirty)
            if cpu_model:
                facts[provenance.CPU_MODEL][cpu_model] += jobs_count
            if software_id in by_id:
                for fact, value in by_id[software_id].facts.items():
                    facts[fact][value] += jobs_count
    commit = ends[max(ends)] if ends else run.commit
    finished_at = run.finished_at
    if ends and (finished_at or version.name.edit):
        finished_at = max(ends)  # running the spec again renews the run's own, though nothing ran
    return Origin(commit, succeeded, min(starts, default=run.created_at), finished_at, dict(facts))


def earlier_results(connection: Connection, run: Run, with_edits: bool) -> ResultsByVersion:
    """The last versions before a run that have any sample, at its target, and its `reference`."""
    plan = run.plan
    others = [
        other
        for other in runs.named(connection, run.owner, run.name)
        if other.number < run.number and other.is_readable
    ]
    alike = [other for other in others if other.target_label == run.target_label]

    def latest_first() -> Iterable[StoredVersion]:
        for other in [run, *reversed(alike)]:
            if with_edits:
                yield from reversed(versions_of(connection, other))
            else:
                yield StoredVersion(Version(other.number), other)

    earlier = islice(latest_first(), 1, None)
    read = ((each.name, each.measured(connection, plan.compare)) for each in earlier)
    useful = ((name, found) for name, found in read if any(point.samples for point in found))
    recent = dict(reversed(list(islice(useful, WINDOW))))
    for other in others:
        if other.number == plan.reference and (name := Version(other.number)) not in recent:
            return {name: StoredVersion(name, other).measured(connection, plan.compare), **recent}
    return recent


def against(
    run: Run, earlier: ResultsByVersion, measured: Sequence[Measured], threshold: float
) -> list[Change]:
    """Compares a run's points with its `earlier_results`, or only with its `reference`."""
    from prefect_sweep.core.analysis.regressions import against_history

    reference = None if run.plan.reference is None else Version(run.plan.reference)
    everything = {**earlier, Version(run.number): measured}
    return against_history(
        run.plan, everything, threshold, reference if reference in earlier else None
    )


def judge(connection: Connection, run: Run, measured: Sequence[Measured] | None) -> list[Change]:
    """Compares a run as its spec says, for an alert. `measured` are its points, if they are read.

    An edit in place is mostly meant to change the numbers. So what came before it counts only where
    the spec asks for a strict check.
    """
    plan = run.plan
    is_strict = plan.on_regression == "fail"
    if plan.reference == run.number or (run.number == 1 and not is_strict):
        return []
    if not (earlier := earlier_results(connection, run, with_edits=is_strict)):
        return []
    if measured is None:
        measured = list(measurements.compared(connection, run).values())
    return against(run, earlier, measured, parse_percent(plan.regression_threshold))


def regressions(connection: Connection, run: Run) -> tuple[list[Change], list[str]]:
    """Returns a run's regressions, and cautions about the check."""
    changes = judge(connection, run, None)
    found = [change for change in changes if change.verdict == "regression"]
    doubts: list[str] = []
    if run.plan.on_regression == "fail" or run.plan.reference:
        doubts += _unchecked(run, changes)
    if found:
        number = max(change.earlier_run or 0 for change in found)
        if number < run.number:
            before = find(connection, run.owner, run.name, Version(number))
            doubts += other_changes(connection, before, StoredVersion(Version(run.number), run))
    return found, doubts


def _unchecked(run: Run, changes: Sequence[Change]) -> Iterable[str]:
    """Says which points a check has had to let pass, so that its silence is not taken for an OK."""
    if not changes and run.number > 1 and run.plan.reference != run.number:
        yield f"No earlier run at {run.target_label} has results, so there is no regression check."
    verdicts = Counter(change.verdict for change in changes)
    if verdicts["one sample"]:
        how_many = count(verdicts["one sample"], "point")
        yield f"One sample can show no regression in {how_many}; raise `repeats`."
    if verdicts["not comparable"]:
        how_many = count(verdicts["not comparable"], "point")
        yield f"There is no regression check for {how_many}, for lack of a result now or before."


def other_changes(connection: Connection, old: StoredVersion, new: StoredVersion) -> Iterable[str]:
    """Yields a sentence for each fact about the nodes in which two versions differ."""
    before, after = (origin(connection, version).facts for version in (old, new))
    for fact in before:
        if fact not in after or before[fact].keys() == after[fact].keys():
            continue
        gone, come = before[fact].keys() - after[fact], after[fact].keys() - before[fact]
        was, now = provenance.differing_parts(
            fact, [min(gone or before[fact]), min(come or after[fact])]
        )
        yield f"Runs {old.name} and {new.name} also differ in their {fact}: {was}, and then {now}."
