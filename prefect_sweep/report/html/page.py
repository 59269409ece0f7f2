"""Gathers a run's report from the store, and lays it out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from sqlalchemy import Connection

from prefect_sweep.core.analysis.changes import Version
from prefect_sweep.core.analysis.effects import Effect
from prefect_sweep.core.analysis.regions import Combination, RegionResult
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.search.searches import Tried
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.wording import command, count, one_line
from prefect_sweep.report import failures, findings, provenance
from prefect_sweep.report.changes import alert
from prefect_sweep.report.charts import resources
from prefect_sweep.report.charts.canvas import Chart
from prefect_sweep.report.charts.comparisons import comparisons
from prefect_sweep.report.charts.history import history_section
from prefect_sweep.report.charts.labels import shortened
from prefect_sweep.report.charts.search import effects_chart, progress_chart
from prefect_sweep.report.charts.timeline import timeline
from prefect_sweep.report.effects import effects_of
from prefect_sweep.report.history import History, read_history
from prefect_sweep.report.html import fitting
from prefect_sweep.report.html.suite import suite_tables
from prefect_sweep.report.table import Table, format_number, interval, ratio_text, results_table
from prefect_sweep.store import measurements, results, searches
from prefect_sweep.store.history import Origin, StoredVersion, origin
from prefect_sweep.store.runs import Run
from prefect_sweep.store.timeline import Span, spans

_MOST_ROWS = 500
_MOST_COMBINATIONS = 10
_MOST_REGIONS = 100
_JINJA = Environment(
    autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_JINJA.filters.update(shortened=shortened, fitted=fitting.fitted)
_JINJA.globals["LONG"] = fitting.LONG


@dataclass(frozen=True)
class Contents:
    """All that a report needs, so that no transaction stays open while it is drawn."""

    run: Run
    result: SweepResult
    headline: str
    problems: list[failures.Problem]
    spans: list[Span]
    regions: list[RegionResult]
    combinations: list[Combination]
    history: History
    origin: Origin
    tried: list[Tried]  # only of a search
    effects: list[Effect]


@dataclass(frozen=True)
class Drawings:
    """A report's charts. Some have a table that goes with them."""

    comparisons: list[Chart]
    history: tuple[Chart, Table] | None
    timeline: Chart | None
    usage: list[tuple[Chart, Table]]

    @property
    def charts(self) -> list[Chart]:
        """All of them, in the order of the page."""
        history = self.history[0] if self.history else None
        found = [*self.comparisons, history, self.timeline, *(chart for chart, _ in self.usage)]
        return [chart for chart in found if chart]


@dataclass(frozen=True)
class _Choices:
    """The part of the page that lists one group's best point for each region."""

    heading: str
    table: Table
    estimate: str | None


def read(connection: Connection, run: Run) -> Contents:
    """Reads from the store all that `draw` and `render` need."""
    regions, combinations = (
        measurements.compare_regions(connection, run) if run.plan.regions else ([], [])
    )
    measured = measurements.compared(connection, run) if run.plan.compares_points else {}
    return Contents(
        tried=list(searches.tried(connection, run).values()) if run.plan.search else [],
        effects=effects_of(run.plan, list(measured.values())),
        run=run,
        result=results.read(connection, run),
        headline=failures.headline_of_run(connection, run),
        problems=failures.problems(connection, run),
        spans=spans(connection, run.id),
        regions=regions,
        combinations=combinations,
        history=read_history(connection, run),
        origin=origin(connection, StoredVersion(Version(run.number), run)),
    )


def draw(contents: Contents, now: float, axes: str | None = None) -> Drawings:
    """Draws the charts. `now` ends the bars of unfinished attempts, and `axes` is as `--axes`."""
    plan = contents.run.plan
    progress = progress_chart(plan, contents.result, contents.tried) if contents.tried else None
    further = filter(None, [progress, effects_chart(plan, contents.effects)])
    return Drawings(
        comparisons=[*comparisons(plan, contents.result, axes), *further],
        history=history_section(contents.history),
        timeline=timeline(contents.spans, now),
        usage=resources.usage(plan, contents.spans),
    )


def render(contents: Contents, drawings: Drawings, now: float) -> str:
    """Returns the whole page as HTML. `now` dates it."""
    run, plan, result = contents.run, contents.run.plan, contents.result
    combinations = [group for group in contents.combinations if group.choices]
    table, ranks = _results(run, result)
    source = files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8")
    return _JINJA.from_string(source).render(
        run=run,
        written=provenance.date(now),
        points=count(len(result.points), "point"),
        counts={state: number for state, number in result.counts.items() if number},
        alert=[line.strip() for line in alert(plan, result)],
        answer=findings.answer(plan, result) or [f"{contents.headline}."],
        has_winner=bool(result.winners),
        cautions=_cautions(run, result),
        drawings=drawings,
        suite=suite_tables(plan, result),
        choices=[_choices(plan, group) for group in combinations[:_MOST_COMBINATIONS]],
        regions_note=_regions_note(run, contents.regions, len(combinations)),
        problems=contents.problems,
        results=table,
        ranks=ranks,
        provenance=provenance.facts(contents.origin, run.commit),
        spec=provenance.spec_yaml(plan),
    )


def _cautions(run: Run, result: SweepResult) -> list[str]:
    cautions = list(result.warnings)
    if run.unfinished:
        cautions.insert(0, "This run is not finished, so its results may change.")
    elif run.plan.baseline and not any(
        point.speedup or point.difference for point in result.points
    ):
        cautions.insert(0, "There are no speedups: the baseline failed, or has no usable result.")
    return cautions


def _results(run: Run, result: SweepResult) -> tuple[Table, list[str | None]]:
    """Returns the results table, cut to `_MOST_ROWS`, and the rank of each of its rows."""
    table = results_table(run.plan, result)
    points = result.points
    winners_first = sorted(range(len(points)), key=lambda index: points[index].rank != "best")
    kept = sorted(winners_first[:_MOST_ROWS])
    caption = table.caption
    if len(kept) < len(points):
        caption += (
            f" Of {len(points):,} points, only {len(kept)} are listed: any winners, and the first."
            f" For all of them: {command('results', run.name, '--run', run.number)}"
        )
    rows = [table.rows[index] for index in kept]
    return replace(table, rows=rows, caption=caption), [points[index].rank for index in kept]


def _choices(plan: StoredPlan, combination: Combination) -> _Choices:
    rows = [
        [
            one_line(choice.file),
            one_line(choice.region),
            findings.named(plan, choice.parameters, combination.within),
            format_number(choice.seconds),
            ratio_text(choice.speedup.value) if choice.speedup else "",
            interval(choice.speedup) if choice.speedup else "",
            f"{len(choice.ties):,}",
        ]
        for choice in combination.choices[:_MOST_REGIONS]
    ]
    total = len(combination.choices)
    caption = f"These are the first {len(rows)} of {total:,} regions." if len(rows) < total else ""
    headings = ["file", "region", "best point", "seconds", "speedup", "95% interval", "ties"]
    return _Choices(
        heading=findings.choices_heading(plan, combination),
        table=Table(headings, rows, 3, caption),
        estimate=findings.estimate_sentence(combination),
    )


def _regions_note(run: Run, rows: Sequence[RegionResult], combinations: int) -> str:
    """Counts the regions by status, if there are any, and names the command that lists them."""
    if not rows:
        return ""
    tally = Counter(row.status for row in rows).most_common()
    note = f"Regions, over all points: {', '.join(f'{n:,} {status}' for status, n in tally)}."
    if combinations > _MOST_COMBINATIONS:
        note += f" Only the first {_MOST_COMBINATIONS} of {combinations:,} baselines are shown."
    everything = command("results", run.name, "--run", run.number, "--regions")
    return f"{note} For each of them: {everything}"
