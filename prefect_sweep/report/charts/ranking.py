"""The chart with a row for each point."""

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.charts import canvas, labels, value_axis
from prefect_sweep.report.charts.canvas import Chart
from prefect_sweep.report.charts.marks import Mark, Marks, Quantity, marks_of, spread

MOST_ROWS = 30
_FEWEST_OF_A_GROUP = 3  # its best, its baseline and its worst
# The colour and the marker of each kind of point, by its name in the legend.
_ROLES = {
    "best": (canvas.GREEN, "D"),
    "not told apart from the best": (canvas.AMBER, "^"),
    "baseline": (canvas.MUTED, "s"),
    "other": (canvas.BLUE, "o"),
}


def _role(mark: Mark) -> str:
    if mark.rank:
        return "best" if mark.rank == "best" else "not told apart from the best"
    return "baseline" if mark.is_baseline else "other"


def rows(plan: StoredPlan, found: Marks) -> list[Mark]:
    """Picks the marks to draw, group by group, with the best of each group first.

    Of too many, it keeps an even spread from the best to the worst: of the groups, and in each of
    them. Where no winner is sought, the rows are in the order of their values.
    """
    by_group: dict[int, list[Mark]] = {}
    for mark in sorted(found.marks, key=found.cost):
        by_group.setdefault(mark.group, []).append(mark)
    groups = list(by_group.values())  # the one with the best mark comes first
    if len(found.marks) > MOST_ROWS:
        most = max(_FEWEST_OF_A_GROUP, MOST_ROWS // len(groups))
        groups = [
            spread(group, most, lambda mark: mark.is_baseline or mark.rank == "best")
            for group in groups
        ]
        worst = max(found.marks, key=found.cost)
        groups = spread(
            groups, MOST_ROWS // max(map(len, groups)), lambda group: group[0].group == worst.group
        )
    if not plan.seeks_winner:
        groups = [_in_order(group) for group in groups]
    shared = [_shared_values(plan, group[0]) for group in groups]
    return [mark for index in labels.in_order(shared) for mark in groups[index]]


def _in_order(marks: Sequence[Mark]) -> list[Mark]:
    return [marks[index] for index in labels.in_order([mark.parameters for mark in marks])]


def _shared_values(plan: StoredPlan, mark: Mark) -> labels.Point:
    """The values by which a mark's group is sorted among the others."""
    base = plan.baseline or {}
    return {name: value for name, value in mark.parameters.items() if name not in base}


def ranking(plan: StoredPlan, result: SweepResult) -> Chart | None:
    """Draws a row for each point, with its error bar. None for fewer than two points."""
    found = marks_of(plan, result)
    if len(found.marks) < 2:
        return None
    shown = rows(plan, found)
    varied = labels.differing([point.parameters for point in result.points])
    names = labels.point_labels([mark.parameters for mark in shown], names=varied)
    lines = 1 + max(name.count("\n") for name in names)
    drawing, [axes] = canvas.panels(1.1 + (0.08 + 0.15 * lines) * len(shown))
    _draw_marks(drawing, axes, shown)
    _label_rows(axes, shown, names, found.quantity)
    is_cramped = max(map(len, names)) > 30
    axes.set_xlabel(value_axis.label(plan, found, ",\n" if is_cramped else ", "))
    note = value_axis.set_scale(axes, "x", found.quantity, shown)
    if len(shown) < len(found.marks):
        omission = f"{len(shown)} of {len(found.marks):,} points, evenly spread from the " + (
            "best to the worst." if plan.seeks_winner else "lowest to the highest."
        )
        canvas.footnote(drawing, omission)
        note += f" It shows {omission}"
    if {mark.group for mark in shown} != {mark.group for mark in found.marks}:
        note += " If the baselines are the cases of a suite, set `across` to see them all."
    if missing := len(result.points) - len(found.marks):
        note += f" Points left out for having no {found.quantity.name.lower()}: {missing:,}."
    return Chart("ranking", found.quantity.value, drawing, note)


def _draw_marks(drawing: Figure, axes: Axes, shown: Sequence[Mark]) -> None:
    """Draws a dot and an error bar in each row, and a legend if their roles differ."""
    entries: list[tuple[Artist, str]] = []
    for role, (colour, marker) in _ROLES.items():
        if own := [row for row, mark in enumerate(shown) if _role(mark) == role]:
            lows, highs = [shown[row].low for row in own], [shown[row].high for row in own]
            axes.hlines(own, lows, highs, colour, lw=2.2, alpha=0.55)
            [dots] = axes.plot([shown[row].value for row in own], own, marker, color=colour)
            entries.append((dots, role))
    if len(entries) > 1:
        canvas.legend(drawing, entries)


def _label_rows(
    axes: Axes, shown: Sequence[Mark], names: Sequence[str], quantity: Quantity
) -> None:
    """Writes each row's point on its left and its value on its right, and rules off the groups."""
    texts = [
        canvas.literal_lines(f"(baseline) {name}" if mark.is_baseline else name)
        for mark, name in zip(shown, names, strict=True)
    ]
    axes.set_yticks(range(len(shown)), texts)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.grid(False, axis="y")
    for row, mark in enumerate(shown):
        text = value_axis.number(quantity, mark.value)
        axes.text(1.015, row, text, transform=axes.get_yaxis_transform(), va="center", size=9)
        if row and mark.group != shown[row - 1].group:
            axes.axhline(row - 0.5, color=canvas.GREY, linewidth=0.6)
