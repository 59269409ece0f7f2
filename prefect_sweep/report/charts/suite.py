"""The chart of a suite: a column for each case, and at the end one for the mean over them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from prefect_sweep.core.analysis.groups import case_names, key_of, only, without
from prefect_sweep.core.results import Overall, SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.charts import canvas, labels, value_axis
from prefect_sweep.report.charts.canvas import Chart, literal
from prefect_sweep.report.charts.marks import Mark, Marks, Quantity, mark_of, marks_of, spread

_MOST_CASES = 120
_MOST_COLUMNS = 34  # of one panel
_MOST_MARKS = 110  # of one panel
_ROOM = 78  # letters across a panel
_RANKS = {"best": ", best", "tied": ", tied", None: ""}


@dataclass(frozen=True)
class Configuration:
    """One series of the chart."""

    overall: Overall
    marks: list[Mark | None]  # one for each of the suite's cases
    mean: Mark | None


@dataclass(frozen=True)
class Suite:
    """What the chart shows. The counts are of all there are, whether or not they are shown."""

    cases: list[labels.Point]
    configurations: list[Configuration]  # without baselines, which lie on the dashed line
    case_count: int
    configuration_count: int


def arranged(plan: StoredPlan, result: SweepResult, found: Marks) -> Suite:
    """Arranges the marks by case and configuration. Of too many, it keeps an even spread."""
    points = [point.parameters for point in result.points]
    names = case_names(plan, points)
    by_case: dict[str, dict[str, Mark]] = {key_of(only(point, names)): {} for point in points}
    baselines = set()
    for mark in found.marks:
        configuration = key_of(without(mark.parameters, names))
        if mark.is_baseline and found.quantity is not Quantity.MEAN:
            baselines.add(configuration)
        else:
            by_case[key_of(only(mark.parameters, names))][configuration] = mark

    def least_cost(case: labels.Point) -> float:
        return min(map(found.cost, by_case[key_of(case)].values()), default=math.inf)

    every_case = list({key_of(only(point, names)): only(point, names) for point in points}.values())
    kept = {key_of(case) for case in spread(sorted(every_case, key=least_cost), _MOST_CASES)}
    cases: list[labels.Point] = [case for case in every_case if key_of(case) in kept]
    cases = [cases[index] for index in labels.in_order(cases)]
    rivals = [each for each in result.overall if key_of(each.parameters) not in baselines]
    configurations = [
        Configuration(
            overall,
            [by_case[key_of(case)].get(key_of(overall.parameters)) for case in cases],
            _mean(found.quantity, overall),
        )
        for overall in _chosen(rivals, found)
    ]
    return Suite(cases, configurations, len(every_case), len(rivals))


def _mean(quantity: Quantity, overall: Overall) -> Mark | None:
    estimate = {
        Quantity.SPEEDUP: overall.speedup,
        Quantity.DIFFERENCE: overall.difference,
        Quantity.MEAN: overall.level,
    }[quantity]
    return mark_of(quantity, overall.parameters, estimate)


def _chosen(rivals: Sequence[Overall], found: Marks) -> list[Overall]:
    """Picks as many configurations as there are colours, and puts them in their values' order."""

    def cost(overall: Overall) -> float:
        mean = _mean(found.quantity, overall)
        return found.cost(mean) if mean else math.inf

    kept = spread(sorted(rivals, key=cost), len(canvas.SERIES), lambda each: each.rank == "best")
    chosen = [each for each in rivals if each in kept]
    return [chosen[index] for index in labels.in_order([each.parameters for each in chosen])]


def suite_chart(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws each configuration on each case, and its mean. None if there is nothing to draw."""
    found = marks_of(plan, result)
    suite = arranged(plan, result, found)
    drawn = [mark for each in suite.configurations for mark in (*each.marks, each.mean) if mark]
    if not drawn:
        return None
    is_geometric = _is_geometric(plan, result)
    columns = [*_case_labels(plan, suite.cases), "geomean" if is_geometric else "mean"]
    most = min(_MOST_COLUMNS, _MOST_MARKS // len(suite.configurations))
    panels = math.ceil(len(columns) / most)
    each = math.ceil(len(columns) / panels)
    height = (2.9 if panels == 1 else 2.2) + canvas.labels_height(columns[:each], _ROOM)
    drawing, tiles = canvas.tiles(panels, 1, height)
    for number, axes in enumerate(tiles):
        own = range(number * each, min(len(columns), (number + 1) * each))
        _draw_columns(axes, suite, own)
        canvas.label_columns(axes, own, [columns[column] for column in own], _ROOM)
        axes.set_xlim(own.start - 0.5, own.start + each - 0.5)
        axes.set_ylabel(value_axis.label(plan, found, ",\n"))
        scale_note = value_axis.set_scale(axes, "y", found.quantity, drawn)
    tiles[-1].get_xticklabels()[-1].set_fontweight("bold")
    tiles[-1].set_xlabel(literal(", ".join(plan.across)))
    canvas.legend(drawing, _legend(plan, result, suite, found.quantity))
    note = (
        f"The last column, and the figure in the legend, is the "
        f"{'geometric' if is_geometric else 'arithmetic'} mean over every case. {scale_note}"
    )
    if found.quantity is Quantity.MEAN:
        note += " The last column's bars are 95% intervals."
    if any(None in each.marks for each in suite.configurations):
        note += " A cross at the foot of a column stands for a missing result."
    if omission := _omission(suite):
        canvas.footnote(drawing, omission)
        note += f" It shows {omission}"
    return Chart("suite", found.quantity.value, drawing, note)


def _is_geometric(plan: StoredPlan, result: SweepResult) -> bool:
    summaries = (point.metrics.get(plan.compare) for point in result.points)
    return all(min(summary.samples) > 0 for summary in summaries if summary)


def _case_labels(plan: StoredPlan, cases: Sequence[labels.Point]) -> list[str]:
    parts = [
        labels.value_labels([case.get(name, "") for case in cases], 24 // len(plan.across) + 4)
        for name in plan.across
    ]
    return [", ".join(own) for own in zip(*parts, strict=True)]


def _draw_columns(axes: Axes, suite: Suite, columns: range) -> None:
    """Draws the configurations side by side in each of these columns."""
    axes.grid(False, axis="x")
    for column in columns:
        if column == len(suite.cases):
            axes.axvspan(column - 0.5, column + 0.5, color="#e6eefb", linewidth=0, zorder=0)
        elif column % 2:
            axes.axvspan(column - 0.5, column + 0.5, color="#f5f6f8", linewidth=0, zorder=0)
    series = len(suite.configurations)
    size = 4 if series * len(columns) > 50 else 6
    for number, configuration in enumerate(suite.configurations):
        colour = canvas.SERIES[number]
        shift = 0.8 * ((number + 0.5) / series - 0.5)
        row = [*configuration.marks, configuration.mean]
        marks = {column + shift: mark for column in columns if (mark := row[column])}
        lows, highs = [m.low for m in marks.values()], [m.high for m in marks.values()]
        axes.vlines(list(marks), lows, highs, colour, linewidth=1.4, alpha=0.6)
        values = [mark.value for mark in marks.values()]
        axes.plot(list(marks), values, canvas.MARKERS[number], color=colour, ms=size, mew=0)
        if gaps := [column + shift for column in columns if not row[column]]:
            foot = axes.get_xaxis_transform()
            axes.plot(gaps, [0] * len(gaps), "x", color=colour, transform=foot, clip_on=False)


def _legend(
    plan: StoredPlan, result: SweepResult, suite: Suite, quantity: Quantity
) -> list[tuple[Artist, str]]:
    """Names each configuration, with its mean and rank, and then the baseline."""
    shown = [each.overall.parameters for each in suite.configurations]
    names = labels.differing([each.parameters for each in result.overall])
    entries: list[tuple[Artist, str]] = []
    for number, name in enumerate(labels.point_labels(shown, 60, names)):
        each = suite.configurations[number]
        mean = value_axis.number(quantity, each.mean.value) if each.mean else "no mean"
        dot = Line2D([], [], ls="", marker=canvas.MARKERS[number], color=canvas.SERIES[number])
        entries.append(
            (dot, f"{canvas.literal_lines(name, 66)} ({mean}{_RANKS[each.overall.rank]})")
        )
    if plan.baseline and quantity is not Quantity.MEAN:
        base = " ".join(f"{name}={literal(value, 24)}" for name, value in plan.baseline.items())
        line = Line2D([], [], ls="--", lw=1, color=canvas.MUTED)
        entries.append((line, f"baseline, {base}" if len(base) < 60 else "baseline"))
    return entries


def _omission(suite: Suite) -> str:
    parts = []
    if len(suite.cases) < suite.case_count:
        parts.append(f"{len(suite.cases)} of {suite.case_count:,} cases")
    if len(suite.configurations) < suite.configuration_count:
        parts.append(f"{len(suite.configurations)} of {suite.configuration_count:,} configurations")
    return f"{' and '.join(parts)}, evenly spread from the best to the worst." if parts else ""
