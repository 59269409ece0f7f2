"""Charts that compare points: the ranking, the scaling curves and the heat map."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LogNorm, Normalize
from matplotlib.figure import Figure

from prefect_sweep.core.analysis.efficiency import scaling_of
from prefect_sweep.core.analysis.groups import groups
from prefect_sweep.core.results import PointResult, SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, label
from prefect_sweep.report.html import canvas
from prefect_sweep.report.html.canvas import Chart, literal
from prefect_sweep.report.table import format_number, ratio_text, unit_of

_MOST_ROWS = 30
_MOST_WINNERS = 10
_MOST_CELLS_ACROSS = 120
_LARGEST = 1e100  # an axis cannot span much more
# The colour and the marker of each kind of point, by its name in the legend.
_ROLES = {
    "best": (canvas.GREEN, "D"),
    "not told apart from the best": (canvas.AMBER, "o"),
    "baseline": (canvas.MUTED, "s"),
    "other": (canvas.BLUE, "o"),
}


class _Mark(NamedTuple):
    """One point as it is drawn: a value, with an error bar from `low` to `high`."""

    point: PointResult
    value: float
    low: float
    high: float
    cost: float  # the lowest is the best
    group: int
    is_baseline: bool

    @property
    def role(self) -> str:
        """Its key in `_ROLES`."""
        if self.point.rank:
            return "best" if self.point.rank == "best" else "not told apart from the best"
        return "baseline" if self.is_baseline else "other"


def varied(plan: StoredPlan) -> list[str]:
    """Returns the names of the parameters that tell points apart.

    One with a single value counts if the baseline names it, as a baseline may lie outside the grid.
    """
    base = plan.baseline or {}
    return [name for name, values in plan.listed.items() if len(values) > 1 or name in base]


def named(parameters: Mapping[str, Plain], names: Collection[str]) -> str:
    """Labels a point by only those of its parameters that are in `names`."""
    return label({name: value for name, value in parameters.items() if name in names})


def _marks(plan: StoredPlan, result: SweepResult) -> tuple[list[_Mark], bool]:
    """Returns a mark for each point that can be drawn, and whether their values are ratios.

    They are speedups if any point has one, and otherwise the means of the compared metric.
    """
    points = result.points
    marks = []
    ratios = any(point.speedup for point in points)
    for number, group in enumerate(groups(plan, [point.parameters for point in points])):
        for index in group.members:
            point = points[index]
            gain = point.speedup
            summary = point.metrics.get(plan.compare)
            if gain and 1 / _LARGEST < gain.value < _LARGEST:
                value, cost = gain.value, -gain.value
                low, high = gain.low or value, gain.high or value
            elif not ratios and summary:
                value = summary.mean
                spread = min(summary.sd or 0, _LARGEST)
                low, high = value - spread, value + spread
                cost = -value if plan.higher_is_better else value
            else:
                continue
            if abs(value) < _LARGEST:
                marks.append(_Mark(point, value, low, high, cost, number, index == group.baseline))
    return marks, ratios


def _quantity(plan: StoredPlan, ratios: bool) -> str:
    """Returns the label of the axis that shows the marks' values."""
    if ratios:
        return literal(f"speedup in {plan.compare}")
    unit = unit_of(plan, plan.compare)
    return f"{literal(plan.compare)} ({literal(unit, 16)})" if unit else literal(plan.compare)


def _chosen(marks: Sequence[_Mark]) -> list[_Mark]:
    """Picks the marks to draw: the leading winners and their baselines, then the best others."""
    ranked = sorted(marks, key=lambda mark: mark.cost)
    leading = [mark.group for mark in ranked if mark.role == "best"][:_MOST_WINNERS]

    def comes_first(mark: _Mark) -> bool:
        return mark.group in leading and (mark.is_baseline or mark.role == "best")

    ranked.sort(key=comes_first, reverse=True)  # stable, so each part stays in order of cost
    return sorted(ranked[:_MOST_ROWS], key=lambda mark: (mark.group, mark.cost))


def ranking(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws the main chart: a row for each point, with its error bar. None for fewer than two."""
    marks, ratios = _marks(plan, result)
    if len(marks) < 2:
        return None
    shown = _chosen(marks)
    drawing, [axes] = canvas.panels(1.1 + 0.27 * len(shown))
    _draw_marks(drawing, axes, shown)
    _label_rows(axes, shown, varied(plan), ratios)
    better = "higher" if ratios or plan.higher_is_better else "lower"
    quantity = _quantity(plan, ratios)
    axes.set_xlabel(f"{quantity}, {better} is better" if plan.seeks_winner else quantity)
    note = "Means, with bars of one standard deviation."
    if ratios:
        note = "Bars are 95% intervals, on a logarithmic scale."
        is_cut_off = _scale_ratios(axes, shown)
        if is_cut_off:
            note += " Some run past the edge."
    if any(mark.low == mark.high and not mark.is_baseline for mark in shown):
        note += " A point with one sample, or with no spread, has no bar."
    if len(shown) < len(marks):
        note += f" Of {len(marks):,} points, only the leading {len(shown)} are drawn"
        note += ", counting winners' baselines." if ratios else "."
    if missing := len(result.points) - len(marks):
        note += f" Points left out for having no {'speedup' if ratios else 'value'}: {missing:,}."
    return Chart("Speedups" if ratios else "Measurements", drawing, note)


def _draw_marks(drawing: Figure, axes: Axes, shown: Sequence[_Mark]) -> None:
    """Draws a dot and an error bar in each row, and a legend if their roles differ."""
    entries: list[tuple[Artist, str]] = []
    for role, (colour, marker) in _ROLES.items():
        if rows := [row for row, mark in enumerate(shown) if mark.role == role]:
            lows, highs = [shown[row].low for row in rows], [shown[row].high for row in rows]
            axes.hlines(rows, lows, [min(h, _LARGEST) for h in highs], colour, lw=2.2, alpha=0.55)
            [dots] = axes.plot([shown[row].value for row in rows], rows, marker, color=colour)
            entries.append((dots, role))
    if len(entries) > 1:
        canvas.legend(drawing, entries)


def _label_rows(axes: Axes, shown: Sequence[_Mark], names: Collection[str], ratios: bool) -> None:
    """Writes each row's point on its left and its value on its right, and rules off the groups."""
    labels = []
    for mark in shown:
        name = literal(named(mark.point.parameters, names))
        labels.append(f"(baseline) {name}" if mark.is_baseline else name)
    axes.set_yticks(range(len(shown)), labels)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.grid(False, axis="y")
    for row, mark in enumerate(shown):
        text = (
            f"{ratio_text(mark.value)}\N{MULTIPLICATION SIGN}"
            if ratios
            else format_number(mark.value)
        )
        axes.text(1.015, row, text, transform=axes.get_yaxis_transform(), va="center", size=9)
        if row and mark.group != shown[row - 1].group:
            axes.axhline(row - 0.5, color=canvas.RULE, linewidth=0.8)


def _scale_ratios(axes: Axes, marks: Sequence[_Mark]) -> bool:
    """Sets up a logarithmic axis for speedups, and returns whether a bar is cut off.

    Two samples can give a bar so long that it would squash the rest. So bars are shown only to a
    factor of 3 beyond the values.
    """
    values = [1.0, *(mark.value for mark in marks)]
    least, most = min(1, *(m.low for m in marks)), max(1, *(m.high for m in marks))
    low, high = max(least, min(values) / 3), min(most, max(values) * 3)
    margin = max(1.02, (high / low) ** 0.04)
    axes.set_xlim(low / margin, high * margin)
    axes.set_xscale("log")
    canvas.ratio_ticks(axes.xaxis, low, high)
    axes.axvline(1, color=canvas.MUTED, linewidth=1, linestyle="--", zorder=1)
    return least < low / margin or most > high * margin


def scaling(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws the gain against the count of threads or nodes. None if there is no such curve."""
    counting = scaling_of(plan)
    name = counting.expression if counting else ""
    curves = _curves(plan, result, name)
    if not curves:
        return None
    keys = sorted(curves, key=lambda key: -max(curves[key].values()))[: len(canvas.SERIES)]
    counts = sorted({count for key in keys for count in curves[key]})
    drawing, [axes] = canvas.panels(4.2)
    axes.set(xscale="log", yscale="log", xlabel=literal(name))
    entries: list[tuple[Artist, str]] = []
    for key, colour in zip(keys, canvas.SERIES, strict=False):
        style = "o-" if len(counts) <= 32 else "-"
        [line] = axes.plot(list(curves[key]), list(curves[key].values()), style, color=colour, ms=4)
        entries.append((line, literal(key, 34) or "measured"))
    for least in {min(curves[key]) for key in keys}:
        [ideal] = axes.plot([least, counts[-1]], [1, counts[-1] / least], "--", color=canvas.MUTED)
    canvas.legend(drawing, [*entries, (ideal, "ideal")], 3)
    canvas.ratio_ticks(axes.xaxis, counts[0], counts[-1])
    canvas.ratio_ticks(axes.yaxis, *axes.get_ylim())
    if len(counts) <= 10:
        axes.set_xticks(counts)
    axes.set_ylabel("gain over the smallest count")
    note = "Each curve is measured against its own smallest count. Both scales are logarithmic."
    if len(keys) < len(curves):
        note += f" Of {len(curves):,} curves, only the {len(keys)} that reach highest are drawn."
    return Chart("Scaling", drawing, note)


def _curves(plan: StoredPlan, result: SweepResult, name: str) -> dict[str, dict[float, float]]:
    """Returns the gain at each count of the parameter `name`, for each curve of two or more points.

    A curve is keyed by the label of its other parameters.
    """
    others = [other for other in varied(plan) if other != name]
    efficiencies: dict[str, dict[float, float]] = {}
    for point in result.points:
        count = point.parameters.get(name)
        efficiency = point.efficiency or 0
        if isinstance(count, int | float) and 1 / _LARGEST < efficiency < _LARGEST:
            efficiencies.setdefault(named(point.parameters, others), {})[count] = efficiency
    curves = {}
    for key, curve in efficiencies.items():
        least = min(curve)
        if len(curve) > 1 and least:
            curves[key] = {count: curve[count] * count / least for count in sorted(curve)}
    return curves


def heat_map(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws a grid over the two parameters with the most values. None unless two are varied."""
    marks, ratios = _marks(plan, result)
    names = plan.varied
    if len(names) < 2 or len(marks) < 2:
        return None
    across, down, *rest = sorted(names, key=lambda name: -len(plan.listed[name]))
    # The best comes last, so it is the one that stays where several points share a cell.
    cells = {
        (repr(mark.point.parameters.get(across)), repr(mark.point.parameters.get(down))): mark.value
        for mark in sorted(marks, key=lambda mark: -mark.cost)
    }
    columns, wide = _side(result, across)
    rows, tall = _side(result, down)
    grid = [[cells.get((repr(x), repr(y)), math.nan) for x in columns] for y in rows]
    values = [value for line in grid for value in line if not math.isnan(value)]
    if not values:
        return None
    low, high = min(values), max(values)
    norm = LogNorm(low / 1.001, high * 1.001) if ratios else Normalize(low, high)
    rising = ratios or plan.higher_is_better
    drawing, [axes] = canvas.panels(min(6.0, 1.5 + 0.42 * len(rows)))
    colours = "YlGnBu" if rising else "YlGnBu_r"
    image = axes.imshow(grid, colours, norm, aspect="auto", interpolation="none")
    bar = drawing.colorbar(image, pad=0.02)
    bar.set_label("speedup" if ratios else _quantity(plan, ratios), color=canvas.MUTED)
    bar.ax.tick_params(length=0, labelsize=9)
    if ratios:
        canvas.ratio_ticks(bar.ax.yaxis, low, high)
    xs, ys = canvas.every(len(columns), 12), canvas.every(len(rows), 20)
    axes.set_xticks(xs, [literal(columns[x], min(24, 84 // len(xs))) for x in xs])
    axes.set_yticks(ys, [literal(rows[y], 24) for y in ys])
    axes.set(xlabel=literal(across), ylabel=literal(down, 20))
    axes.grid(False)
    if len(columns) <= 12:
        _write_cells(axes, image.cmap, norm, grid, ratios)
    note = f"Darker is {'higher' if rising else 'lower'}. A white cell has no result."
    if rest:
        note += f" Each cell is the {'highest' if rising else 'lowest'} over {', '.join(rest)}."
    if wide * tall > len(columns) * len(rows):
        note += f" Of {wide:,} by {tall:,} values, {len(columns)} by {len(rows)} are drawn."
    return Chart("Heat map", drawing, note)


def _write_cells(
    axes: Axes, colours: Colormap, norm: Normalize, grid: list[list[float]], ratios: bool
) -> None:
    """Writes each value in its cell of the heat map, in white where the cell is dark."""
    for y, line in enumerate(grid):
        for x, value in enumerate(line):
            if not math.isnan(value):
                red, green, blue, _ = colours(norm(value))
                brightness = 0.3 * red + 0.6 * green + 0.1 * blue
                ink = "white" if brightness < 0.55 else canvas.INK
                text = ratio_text(value) if ratios else format_number(value, 3)
                axes.text(x, y, text, ha="center", va="center", size=9, color=ink)


def _side(result: SweepResult, name: str) -> tuple[list[Plain | None], int]:
    """The values to draw along one side of the heat map, and how many there are in all."""
    found = (point.parameters.get(name) for point in result.points)
    values = list({repr(value): value for value in found}.values())
    drawn = [values[index] for index in canvas.every(len(values), _MOST_CELLS_ACROSS)]
    return drawn, len(values)
