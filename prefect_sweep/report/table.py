"""The results table that the terminal and Prefect's artifacts share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from prefect_sweep.core.analysis.speedups import baselines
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
    headings: list[str]
    rows: list[list[str]]
    first_number: int  # the columns from here on hold numbers
    caption: str


def figure(number: float, digits: int = 4) -> str:
    if not number or not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits}g}"
    if number == round(number):
        return f"{number:,.0f}"
    return f"{number:,.{max(0, digits - 1 - math.floor(math.log10(abs(number))))}f}"


def _measurement(summary: Summary | None) -> str:
    if summary is None:
        return ""
    return figure(summary.mean) + (f" ± {figure(summary.sd, 2)}" if summary.sd else "")


def ratio_text(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 1e4 else f"{value:.2g}"


def interval(speedup: Speedup) -> str:
    if speedup.low is None or speedup.high is None:
        return "one sample"
    return f"{ratio_text(speedup.low)} to {ratio_text(speedup.high)}"


def comparison(speedup: Speedup | None, is_baseline: bool) -> list[str]:
    doubt = "baseline" if is_baseline else interval(speedup) if speedup else ""
    return [ratio_text(speedup.value) if speedup else "", doubt]


def unit_of(plan: StoredPlan, metric: str) -> str:
    if metric in plan.metrics:
        return plan.metrics[metric].unit or ""
    return _UNITS.get(metric, "")


def results_table(plan: StoredPlan, result: SweepResult) -> Table:
    points = result.points
    names = metric_names(plan, (point.metrics for point in points))
    metrics = [n for n in names if n not in _UNSHOWN or n == plan.compare or n in plan.metrics]
    with_state = any(point.state is not State.SUCCEEDED for point in points)
    with_efficiency = any(point.efficiency for point in points)
    headings = [*plan.parameters, *["state"] * with_state]
    first_number = len(headings)
    headings.append("samples" if "n" in (*plan.parameters, *metrics) else "n")
    headings += [*(f"{n} ({unit})" if (unit := unit_of(plan, n)) else n for n in metrics)]
    headings += ["speedup", "95% interval"] * bool(plan.baseline) + ["efficiency"] * with_efficiency
    bases, rows = baselines(plan, [point.parameters for point in points]), []
    for index, point in enumerate(points):
        row = [one_line(point.parameters.get(name, "")) for name in plan.parameters]
        row += [str(point.state)] * with_state
        row.append(str(max((summary.n for summary in point.metrics.values()), default=0)))
        row += [_measurement(point.metrics.get(name)) for name in metrics]
        row += comparison(point.speedup, index == bases[index]) * bool(plan.baseline)
        rows.append(row + [f"{point.efficiency:.0%}" if point.efficiency else ""] * with_efficiency)
    caption = _caption(plan, points, [None if base is None else points[base] for base in bases])
    return Table([one_line(h) for h in headings], rows, first_number, caption)


def _caption(
    plan: StoredPlan, points: Sequence[PointResult], bases: Sequence[PointResult | None]
) -> str:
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
