"""Chooses the charts that compare a run's points."""

from collections.abc import Mapping
from dataclasses import replace

from prefect_sweep.core.analysis.groups import key_of, only
from prefect_sweep.core.results import Rank, SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, plain
from prefect_sweep.report.charts.canvas import Chart
from prefect_sweep.report.charts.grid import chosen_grid, default_grid
from prefect_sweep.report.charts.heat_map import heat_map
from prefect_sweep.report.charts.ranking import ranking
from prefect_sweep.report.charts.scaling import scaling_chart
from prefect_sweep.report.charts.suite import suite_chart


def main_chart(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws the chart that shows the answer: a suite by its cases, or a row for each point."""
    if plan.search:
        result = _leaders(plan, result)
    return suite_chart(plan, result) if result.overall else ranking(plan, result)


def _leaders(plan: StoredPlan, result: SweepResult) -> SweepResult:
    """A search's winner, those that tie with it, and its baseline. Others may be merely lucky."""
    base = plain(plan.baseline or {})

    def counts(parameters: Mapping[str, Plain], rank: Rank | None) -> bool:
        return rank is not None or (bool(base) and only(parameters, base) == base)

    overall = [row for row in result.overall if counts(row.parameters, row.rank)]
    raced = {key_of(only(row.parameters, plan.searched)) for row in overall}
    points = [
        point
        for point in result.points
        if key_of(only(point.parameters, plan.searched)) in raced
        or (not overall and counts(point.parameters, point.rank))
    ]
    return replace(result, points=points, overall=overall)


def comparisons(plan: StoredPlan, result: SweepResult, axes: str | None = None) -> list[Chart]:
    """Draws each chart that applies. `axes` is as `--axes`; a wrong one raises UsageError."""
    points = [point.parameters for point in result.points]
    grid = default_grid(points) if axes is None else chosen_grid(points, axes)
    if plan.search and axes is None:  # its points fill no grid
        grid = None
    charts = [main_chart(plan, result), scaling_chart(plan, result)]
    if grid:
        charts.append(heat_map(plan, result, grid))
    return [chart for chart in charts if chart]
