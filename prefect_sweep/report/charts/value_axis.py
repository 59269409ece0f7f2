"""The axis on which a chart shows its marks' values: its label, its scale and its numbers."""

from collections.abc import Sequence
from typing import Literal

from matplotlib.axes import Axes

from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.charts import canvas
from prefect_sweep.report.charts.canvas import literal
from prefect_sweep.report.charts.marks import Mark, Marks, Quantity
from prefect_sweep.report.table import difference_text, format_number, ratio_text, unit_of

_BARS = {
    Quantity.SPEEDUP: "Bars are 95% intervals.",
    Quantity.DIFFERENCE: "A value of zero or less rules out speedups, so these are differences of "
    "means. Bars are 95% intervals.",
    Quantity.MEAN: "Means, with bars of one standard deviation.",
}
_WIDE_RANGE = 30  # positive means that differ by more than this factor get a logarithmic scale


def metric_label(plan: StoredPlan) -> str:
    """Returns the compared metric's name, with its unit if that is known."""
    name, unit = literal(plan.compare, 28), unit_of(plan, plan.compare)
    return f"{name} ({literal(unit, 16)})" if unit else name


def label(plan: StoredPlan, found: Marks, separator: str = ", ") -> str:
    """Names the quantity and, if the sweep seeks a winner, says which way is better."""
    text = {
        Quantity.SPEEDUP: f"speedup in {literal(plan.compare, 28)}",
        Quantity.DIFFERENCE: f"difference in {metric_label(plan)}",
        Quantity.MEAN: metric_label(plan),
    }[found.quantity]
    if not plan.seeks_winner:
        return text
    return f"{text}{separator}{'higher' if found.higher_is_better else 'lower'} is better"


def number(quantity: Quantity, value: float) -> str:
    """Writes one value, as it stands beside its mark."""
    if quantity is Quantity.SPEEDUP:
        return ratio_text(value) + canvas.TIMES
    return difference_text(value) if quantity is Quantity.DIFFERENCE else format_number(value)


def is_logarithmic(quantity: Quantity, values: Sequence[float]) -> bool:
    if quantity is Quantity.MEAN:
        return min(values) > 1e-100 and max(values) > _WIDE_RANGE * min(values)
    return quantity is Quantity.SPEEDUP


def set_scale(
    axes: Axes, side: Literal["x", "y"], quantity: Quantity, marks: Sequence[Mark]
) -> str:
    """Scales one side of the axes to the marks, and rules a line at the baseline's value.

    Returns the sentences that say how to read the bars.
    """
    note = _BARS[quantity]
    at_baseline = {Quantity.SPEEDUP: [1.0], Quantity.DIFFERENCE: [0.0], Quantity.MEAN: []}[quantity]
    for value in at_baseline:
        rule = axes.axvline if side == "x" else axes.axhline
        rule(value, color=canvas.MUTED, linewidth=1, linestyle="--", zorder=1)
    values = [*at_baseline, *(mark.value for mark in marks)]
    least = min(*values, *(mark.low for mark in marks))
    most = max(*values, *(mark.high for mark in marks))
    # Two samples can give a bar so long that it would squash the rest. So each scale reaches only
    # so far beyond the values.
    if is_logarithmic(quantity, values):
        low, high = max(least, min(values) / 3), min(most, max(values) * 3)
        margin = max(1.02, (high / low) ** 0.05)
        axes.set(**{f"{side}lim": (low / margin, high * margin)})
        axes.set(**{f"{side}scale": "log"})
        canvas.ratio_ticks(axes.xaxis if side == "x" else axes.yaxis, low, high)
        note += " The scale is logarithmic."
    else:
        reach = max(values) - min(values) or most - least
        low, high = max(least, min(values) - reach), min(most, max(values) + reach)
        margin = 0.05 * (high - low or abs(high) or 1)
        axes.set(**{f"{side}lim": (low - margin, high + margin)})
    if least < low or most > high:
        note += " Some bars may run past the edge."
    if any(mark.low == mark.high and not mark.is_baseline for mark in marks):
        note += " A point with one sample, or with no spread, has no bar."
    return note
