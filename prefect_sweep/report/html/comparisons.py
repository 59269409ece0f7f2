"""Charts that compare points: the ranking, the scaling curves and the heat map."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from prefect_sweep.core.analysis.speedups import groups, scaling_parameter
from prefect_sweep.core.results import PointResult, SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, label
from prefect_sweep.report.html import canvas
from prefect_sweep.report.html.canvas import Chart, literal
from prefect_sweep.report.table import figure, ratio_text, unit_of

_MOST_ROWS, _MOST_WINNERS, _MOST_CELLS_ACROSS = 30, 10, 120
_LARGEST = 1e100  # an axis cannot span much more
_ROLES = {
    "best": (canvas.GREEN, "D"),
    "not told apart from the best": (canvas.AMBER, "o"),
    "baseline": (canvas.MUTED, "s"),
    "other": (canvas.BLUE, "o"),
}


class _Mark(NamedTuple):
    point: PointResult
    value: float
    low: float
    high: float
    cost: float  # the lowest is the best
    group: int
    is_baseline: bool

    @property
    def role(self) -> str:
        if self.point.rank:
            return "best" if self.point.rank == "best" else "not told apart from the best"
        return "baseline" if self.is_baseline else "other"


def varied(plan: StoredPlan) -> list[str]:
    """The parameters that tell points apart. A baseline may lie outside the grid."""
    base = plan.baseline or {}
    return [name for name, values in plan.listed.items() if len(values) > 1 or name in base]


def named(parameters: Mapping[str, Plain], names: Collection[str]) -> str:
    return label({name: value for name, value in parameters.items() if name in names})


def _marks(plan: StoredPlan, result: SweepResult) -> tuple[list[_Mark], bool]:
    """Speedups, and True; or, where there are none, the means of what is compared."""
    points, marks = result.points, []
    ratios = any(point.speedup for point in points)
    for number, group in enumerate(groups(plan, [point.parameters for point in points])):
        for index in group.members:
            point = points[index]
            if (gain := point.speedup) and 1 / _LARGEST < gain.value < _LARGEST:
                value, cost = gain.value, -gain.value
                low, high = gain.low or value, gain.high or value
            elif not ratios and (summary := point.metrics.get(plan.compare)):
                value, spread = summary.mean, min(summary.sd or 0, _LARGEST)
                low, high = value - spread, value + spread
                cost = -value if plan.higher_is_better else value
            else:
                continue
            if abs(value) < _LARGEST:
                marks.append(_Mark(point, value, low, high, cost, number, index == group.baseline))
    return marks, ratios


def _quantity(plan: StoredPlan, ratios: bool) -> str:
    unit = unit_of(plan, plan.compare)
    return literal(f"speedup in {plan.compare}" if ratios else plan.compare) + (
        f" ({literal(unit, 16)})" if unit and not ratios else ""
    )


def _chosen(marks: Sequence[_Mark]) -> list[_Mark]:
    """The leading winners with their baselines, then the best of the rest."""
    ranked = sorted(marks, key=lambda mark: mark.cost)
    leading = [mark.group for mark in ranked if mark.role == "best"][:_MOST_WINNERS]
    ranked.sort(key=lambda m: not (m.group in leading and (m.is_baseline or m.role == "best")))
    return sorted(ranked[:_MOST_ROWS], key=lambda mark: (mark.group, mark.cost))


def ranking(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """The main chart: a row for each point, with its error bar."""
    marks, ratios = _marks(plan, result)
    if len(marks) < 2:
        return None
    shown, names = _chosen(marks), varied(plan)
    drawing, [axes] = canvas.panels(1.1 + 0.27 * len(shown))
    entries: list[tuple[Artist, str]] = []
    for role, (colour, marker) in _ROLES.items():
        if rows := [row for row, mark in enumerate(shown) if mark.role == role]:
            lows, highs = [shown[row].low for row in rows], [shown[row].high for row in rows]
            axes.hlines(rows, lows, [min(h, _LARGEST) for h in highs], colour, lw=2.2, alpha=0.55)
            [dots] = axes.plot([shown[row].value for row in rows], rows, marker, color=colour)
            entries.append((dots, role))
    if len(entries) > 1:
        canvas.legend(drawing, entries)
    labels = [
        "(baseline) " * mark.is_baseline + literal(named(mark.point.parameters, names))
        for mark in shown
    ]
    axes.set_yticks(range(len(shown)), labels)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.grid(False, axis="y")
    for row, mark in enumerate(shown):
        text = f"{ratio_text(mark.value)}\N{MULTIPLICATION SIGN}" if ratios else figure(mark.value)
        axes.text(1.015, row, text, transform=axes.get_yaxis_transform(), va="center", size=9)
        if row and mark.group != shown[row - 1].group:
            axes.axhline(row - 0.5, color=canvas.RULE, linewidth=0.8)
    better = "higher" if ratios or plan.higher_is_better else "lower"
    axes.set_xlabel(_quantity(plan, ratios) + f", {better} is better" * plan.seeks_winner)
    note = "Means, with bars of one standard deviation."
    if ratios:
        note = "Bars are 95% intervals, on a logarithmic scale."
        note += " Some run past the edge." * _scale_ratios(axes, shown)
    if any(mark.low == mark.high and not mark.is_baseline for mark in shown):
        note += " A point with one sample, or with no spread, has no bar."
    if len(shown) < len(marks):
        note += f" Of {len(marks):,} points, only the leading {len(shown)} are drawn"
        note += ", counting winners' baselines." if ratios else "."
    if missing := len(result.points) - len(marks):
        note += f" Points left out for having no {'speedup' if ratios else 'value'}: {missing:,}."
    return Chart("Speedups" if ratios else "Measurements", drawing, note)


def _scale_ratios(axes: Axes, marks: Sequence[_Mark]) -> bool:
    """Whether a bar is cut off: two samples can give one so long that it would squash the rest."""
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
    name = scaling_parameter(plan) or ""
    others = [other for other in varied(plan) if other != name]
    found: dict[str, dict[float, float]] = {}
    for point in result.points:
        count, efficiency = point.parameters.get(name), point.efficiency or 0
        if isinstance(count, int | float) and 1 / _LARGEST < efficiency < _LARGEST:
            found.setdefault(named(point.parameters, others), {})[count] = efficiency
    curves = {
        key: {count: curve[count] * count / least for count in sorted(curve)}
        for key, curve in found.items()
        if len(curve) > 1 and (least := min(curve))
    }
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


def heat_map(plan: StoredPlan, result: SweepResult) -> Chart | None:
    marks, ratios = _marks(plan, result)
    names = plan.varied
    if len(names) < 2 or len(marks) < 2:
        return None
    across, down, *rest = sorted(names, key=lambda name: -len(plan.listed[name]))
    cells = {
        (repr(mark.point.parameters.get(across)), repr(mark.point.parameters.get(down))): mark.value
        for mark in sorted(marks, key=lambda mark: -mark.cost)
    }
    (columns, wide), (rows, tall) = _side(result, across), _side(result, down)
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
    for y, line in enumerate(grid if len(columns) <= 12 else []):
        for x, value in enumerate(line):
            if not math.isnan(value):
                red, green, blue, _ = image.cmap(norm(value))
                ink = "white" if 0.3 * red + 0.6 * green + 0.1 * blue < 0.55 else canvas.INK
                text = ratio_text(value) if ratios else figure(value, 3)
                axes.text(x, y, text, ha="center", va="center", size=9, color=ink)
    note = f"Darker is {'higher' if rising else 'lower'}. A white cell has no result."
    if rest:
        note += f" Each cell is the {'highest' if rising else 'lowest'} over {', '.join(rest)}."
    if wide * tall > len(columns) * len(rows):
        note += f" Of {wide:,} by {tall:,} values, {len(columns)} by {len(rows)} are drawn."
    return Chart("Heat map", drawing, note)


def _side(result: SweepResult, name: str) -> tuple[list[Plain | None], int]:
    """The values to draw along one side of the heat map, and how many there are in all."""
    found = (point.parameters.get(name) for point in result.points)
    values = list({repr(value): value for value in found}.values())
    return [values[at] for at in canvas.every(len(values), _MOST_CELLS_ACROSS)], len(values)
