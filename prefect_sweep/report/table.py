"""The results table that the terminal and Prefect's artifacts share."""

import math
from dataclasses import dataclass

from prefect_sweep.core.lifecycle import State
from prefect_sweep.core.record import printable
from prefect_sweep.core.results import PointResult, SweepResult, baselines, metric_names
from prefect_sweep.core.spec import BUILT_IN_METRICS, Sweep
from prefect_sweep.core.statistics import Summary
from prefect_sweep.core.values import show


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    first_number: int  # the columns from here on hold numbers
    caption: str


def one_line(value: object) -> str:
    return printable(show(value)).replace("\n", "\\n").replace("\t", " ")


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


def _ratio(value: float) -> str:
    return f"{value:.2f}" if 0.1 <= value < 1e4 else f"{value:.2g}"


def _comparison(point: PointResult, is_baseline: bool) -> list[str]:
    speedup = point.speedup
    if speedup is None:
        return ["", "baseline" if is_baseline else ""]
    if is_baseline or speedup.low is None or speedup.high is None:
        return [_ratio(speedup.value), "baseline" if is_baseline else "one sample"]
    return [_ratio(speedup.value), f"{_ratio(speedup.low)} to {_ratio(speedup.high)}"]


def results_table(spec: Sweep, result: SweepResult) -> Table:
    units = {"wall_time": "s"} | ({"cpu_time": "s"} if spec.compare == "cpu_time" else {})
    metrics = units | {name: metric.unit or "" for name, metric in spec.metrics.items()}
    names = metric_names(spec, (point.metrics for point in result.points))
    metrics |= {name: "" for name in names if name not in (*metrics, *BUILT_IN_METRICS)}
    with_state = any(point.state is not State.SUCCEEDED for point in result.points)
    headings = [*spec.parameters, *["state"] * with_state]
    first_number = len(headings)
    headings += ["n", *(f"{name} ({unit})" if unit else name for name, unit in metrics.items())]
    headings += ["speedup", "95% interval"] * bool(spec.baseline)
    rows = []
    for point, baseline in zip(result.points, baselines(spec, result.points), strict=True):
        row = [one_line(point.parameters.get(name, "")) for name in spec.parameters]
        row += [str(point.state)] * with_state
        row.append(str(max((summary.n for summary in point.metrics.values()), default=0)))
        row += [_measurement(point.metrics.get(name)) for name in metrics]
        rows.append(row + (_comparison(point, point is baseline) if spec.baseline else []))
    return Table([one_line(h) for h in headings], rows, first_number, _caption(spec, result))


def _caption(spec: Sweep, result: SweepResult) -> str:
    spread = any(summary.sd for point in result.points for summary in point.metrics.values())
    caption = "Mean ± standard deviation." if spread else ""
    if not spec.baseline:
        return caption
    caption += f" Speedups are ratios of the geometric means of {spec.compare}."
    bases = baselines(spec, result.points)
    if any(base is None or spec.compare not in base.metrics for base in bases):
        caption += " Where the baseline has no result, there is no speedup."
    elif any(spec.compare in point.metrics and not point.speedup for point in result.points):
        caption += " A value of zero or less gives no speedup."
    return caption.strip()
