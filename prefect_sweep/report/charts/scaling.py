"""The chart of what more processors gain, against the ideal."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from prefect_sweep.core.analysis.efficiency import curves, ideal_gain, scaling_of
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.charts import canvas, labels
from prefect_sweep.report.charts.canvas import Chart, literal
from prefect_sweep.report.charts.marks import LARGEST, spread


class Gains(NamedTuple):
    """One curve: each point's count, and its gain over the curve's smallest count."""

    shared: labels.Point
    least: float  # the smallest count
    dots: list[tuple[float, float]]  # sorted; an expression can give several points one count

    @property
    def line(self) -> dict[float, float]:
        """The highest gain at each count."""
        return dict(self.dots)


def _parameters(result: SweepResult) -> list[labels.Point]:
    return [point.parameters for point in result.points]


def gains(plan: StoredPlan, result: SweepResult) -> list[Gains]:
    """Returns each curve that has results at two or more counts."""
    found = []
    for curve in curves(plan, _parameters(result)):
        least = min(curve.counts.values())
        dots = []
        for index, count in curve.counts.items():
            if count < LARGEST and least > 1 / LARGEST:
                gain = (result.points[index].efficiency or 0) * ideal_gain(plan, count / least)
                if 1 / LARGEST < gain < LARGEST:
                    dots.append((count, gain))
        if len(dict(dots)) > 1:
            found.append(Gains(curve.shared, least, sorted(dots)))
    return found


def chosen(found: Sequence[Gains]) -> list[Gains]:
    """Picks as many curves as there are colours, evenly spread by their last gain."""
    kept = spread(sorted(found, key=lambda curve: -curve.dots[-1][1]), len(canvas.SERIES))
    shown = [curve for curve in found if curve in kept]
    return [shown[index] for index in labels.in_order([curve.shared for curve in shown])]


def scaling_chart(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws the gain against the count of processors. None if there is no such curve."""
    if not (scaling := scaling_of(plan)) or not (found := gains(plan, result)):
        return None
    shown = chosen(found)
    counts = sorted({count for curve in shown for count in curve.line})
    drawing, [axes] = canvas.panels(3.8)
    axes.set(xscale="log", xlabel=literal(scaling.expression))
    varied = labels.differing([curve.shared for curve in curves(plan, _parameters(result))])
    entries = _draw_curves(axes, shown, varied, with_dots=len(counts) <= 32)
    for least in {curve.least for curve in shown}:
        ends = [1, ideal_gain(plan, counts[-1] / least)]
        [ideal] = axes.plot([least, counts[-1]], ends, "--", color=canvas.MUTED, lw=1, zorder=1)
    canvas.legend(drawing, [*entries, (ideal, "ideal")])
    canvas.ratio_ticks(axes.xaxis, counts[0], counts[-1])
    if len(counts) <= 12:
        axes.set_xticks(counts)
    note = f"Each curve is measured against its own smallest count. {_scale_gains(plan, axes)}"
    if any(len(curve.line) < len(curve.dots) for curve in shown):
        note += (
            " Where several points have one count, the line joins the best; the rest are hollow."
        )
    if len(shown) < len(found):
        omission = (
            f"{len(shown)} of {len(found):,} curves, evenly spread from the best to the worst."
        )
        canvas.footnote(drawing, omission)
        note += f" It shows {omission}"
    return Chart("scaling", "Weak scaling" if scaling.weak else "Scaling", drawing, note)


def _draw_curves(
    axes: Axes, shown: Sequence[Gains], varied: Sequence[str], with_dots: bool
) -> list[tuple[Artist, str]]:
    """Draws the curves, and returns their entries for the legend."""
    entries: list[tuple[Artist, str]] = []
    names = labels.point_labels([curve.shared for curve in shown], names=varied)
    for number, (curve, name) in enumerate(zip(shown, names, strict=True)):
        colour, marker, line = canvas.SERIES[number], canvas.MARKERS[number], curve.line
        style = f"{marker}-" if with_dots else "-"
        [drawn] = axes.plot(list(line), list(line.values()), style, color=colour, ms=4.5)
        if lower := [(count, gain) for count, gain in curve.dots if gain < line[count]]:
            axes.plot(*zip(*lower, strict=True), marker, color=colour, ms=4.5, mfc="white")
        entries.append((drawn, canvas.literal_lines(name) or "measured"))
    return entries


def _scale_gains(plan: StoredPlan, axes: Axes) -> str:
    """Sets up the vertical axis, and returns a sentence on it.

    Where the ideal is no gain at all, as for a time under weak scaling, a gain is an efficiency.
    """
    metric = literal(plan.compare, 28)
    if ideal_gain(plan, 2) == 1:
        axes.set(ylim=(0, 1.05 * axes.get_ylim()[1]), ylabel=f"efficiency in {metric}")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        return "The work grows with the count, so ideally the time stays the same."
    axes.set(yscale="log", ylabel=f"speedup in {metric}\nover the smallest count")
    canvas.ratio_ticks(axes.yaxis, *axes.get_ylim())
    return "Both scales are logarithmic."
