"""The results table that the terminal and Prefect's artifacts share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from prefect_sweep.core.analysis.groups import baselines
from prefect_sweep.core.analysis.statistics import Speedup, Summary
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import PointResult, SweepResult, metric_names
from prefect_sweep.core.spec.sweep import PEAK_MEMORY, TOTAL_RUNTIME
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.wording import one_line

_UNITS = {"wall_time": "s", "cpu_time": "s", TOTAL_RUNTIME: "s", PEAK_MEMORY: "MB"}
_UNSHOWN = ("cpu_time", PEAK_MEMORY)  # unless they are compared


@dataclass(frozen=True)
class Table:
    """Cells of text that are ready to be shown, in a terminal, as Markdown or as HTML."""

    headings: list[str]
    rows: list[list[str]]
    first_number: int  # the columns from here on hold numbers
    caption: str


def format_number(number: float, digits: int = 4) -> str:
    """Writes a number to so many significant digits, with an exponent only if it is extreme.

    Otherwise, digits before the decimal point are never dropped, and a whole number has no
    decimals.
    """
    if not number or not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits}g}"
    if number == round(number):
        return f"{number:,.0f}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(number))))
    return f"{number:,.{decimals}f}"


def _measurement(summary: Summary | None) -> str:
    if summary is None:
        return ""
    if not summary.sd:
        return format_number(summary.mean)
    return f"{format_number(summary.mean)} ± {format_number(summary.sd, 2)}"


def ratio_text(value: float) -> str:
    """Writes a ratio with two decimals or, if it is extreme, with two significant digits."""
    return f"{value:.2f}" if 0.1 <= value < 1e4 else f"{value:.2g}"


def interval(speedup: Speedup) -> str:
    """Writes a speedup's interval, as in "1.90 to 2.10", or says why it has none."""
    if speedup.low is None or speedup.high is None:
        return "one sample"
    return f"{ratio_text(speedup.low)} to {ratio_text(speedup.high)}"


def comparison(speedup: Speedup | None, is_baseline: bool) -> list[str]:
    """Returns the cells of the columns "speedup" and "95% interval"."""
    value = ratio_text(speedup.value) if speedup else ""
    if is_baseline:
        return [value, "baseline"]
    return [value, interval(speedup) if speedup else ""]


def unit_of(plan: StoredPlan, metric: str) -> str:
    """Returns the unit of a metric, or "" if none is known."""
    if metric in plan.metrics:
        return plan.metrics[metric].unit or ""
    return _UNITS.get(metric, "")


def results_table(plan: StoredPlan, result: SweepResult) -> Table:
    """Returns a table for people, with a row for each point and only the columns that apply."""
    points = result.points
    metrics = [
        name
        for name in metric_names(plan, (point.metrics for point in points))
        if name not in _UNSHOWN or name == plan.compare or name in plan.metrics
    ]
    with_state = any(point.state is not State.SUCCEEDED for point in points)
    with_efficiency = any(point.efficiency for point in points)

    headings = list(plan.parameters)
    if with_state:
        headings.append("state")
    first_number = len(headings)
    headings.append("samples" if "n" in (*plan.parameters, *metrics) else "n")
    headings += [_metric_heading(plan, name) for name in metrics]
    if plan.baseline:
        headings += ["speedup", "95% interval"]
    if with_efficiency:
        headings.append("efficiency")

    bases = baselines(plan, [point.parameters for point in points])
    rows = []
    for index, point in enumerate(points):
        row = [one_line(point.parameters.get(name, "")) for name in plan.parameters]
        if with_state:
            row.append(str(point.state))
        row.append(str(max((summary.n for summary in point.metrics.values()), default=0)))
        row += [_measurement(point.metrics.get(name)) for name in metrics]
        if plan.baseline:
            row += comparison(point.speedup, index == bases[index])
        if with_efficiency:
            row.append(f"{point.efficiency:.0%}" if point.efficiency else "")
        rows.append(row)
    caption = _caption(plan, points, [None if base is None else points[base] for base in bases])
    return Table([one_line(heading) for heading in headings], rows, first_number, caption)


def _metric_heading(plan: StoredPlan, metric: str) -> str:
    unit = unit_of(plan, metric)
    return f"{metric} ({unit})" if unit else metric


def _caption(
    plan: StoredPlan, points: Sequence[PointResult], bases: Sequence[PointResult | None]
) -> str:
    """Says how to read the table, and why any speedups are missing.

    `bases` holds each point's baseline.
    """
    spread = any(summary.sd for point in points for summary in point.metrics.values())
    caption = "Mean ± standard deviation." if spread else ""
    if not plan.baseline:
        return caption
    caption += f" Speedups are ratios of the geometric means of {plan.compare}."
    values = (
        point.metrics[plan.compare].samples for point in points if plan.compare in point.metrics
    )
    if any(base is None or plan.compare not in base.metrics for base in bases):
        failed = any(base and base.state is State.FAILED for base in bases)
        caption += (
            f" Where the baseline has {'failed' if failed else 'no result'}, there is no speedup."
        )
    elif any(min(samples) <= 0 for samples in values):
        caption += " A value of zero or less gives no speedup."
    return caption.strip()
