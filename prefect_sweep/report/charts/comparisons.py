"""Chooses the charts that compare a run's points."""

from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.charts.canvas import Chart
from prefect_sweep.report.charts.grid import chosen_grid, default_grid
from prefect_sweep.report.charts.heat_map import heat_map
from prefect_sweep.report.charts.ranking import ranking
from prefect_sweep.report.charts.scaling import scaling_chart
from prefect_sweep.report.charts.suite import suite_chart


def main_chart(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws the chart that shows the answer: a suite by its cases, or a row for each point."""
    return suite_chart(plan, result) if result.overall else ranking(plan, result)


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
