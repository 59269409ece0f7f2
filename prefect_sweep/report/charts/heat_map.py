"""The chart of one value over two parameters. `grid.py` chooses those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm, Normalize

from prefect_sweep.core.analysis.groups import key_of, only
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain
from prefect_sweep.report.charts import canvas, labels, value_axis
from prefect_sweep.report.charts.canvas import Chart, literal
from prefect_sweep.report.charts.grid import Grid
from prefect_sweep.report.charts.marks import Mark, Marks, Quantity, marks_of, spread
from prefect_sweep.report.table import format_number, ratio_text

_MOST_PANELS = 6
_MOST_CELLS_ACROSS = 120
_MOST_LABELLED_ROWS = 40
_ROOM, _HALF_ROOM = 66, 26  # letters across a panel that stands alone, or beside another
_DENSE = 600  # more cells than this are drawn as a bitmap, which keeps the page small


@dataclass(frozen=True)
class Panel:
    """One map. `values` has a list for each row, with NaN where a cell has no result."""

    shared: labels.Point
    values: list[list[float]]


@dataclass(frozen=True)
class Maps:
    """What the chart shows, and a phrase for each thing of which it shows only a part."""

    columns: list[Plain]
    rows: list[Plain]
    panels: list[Panel]
    omissions: list[str]


def maps(result: SweepResult, found: Marks, grid: Grid) -> Maps:
    """Puts each mark into its cell. Of too many panels or values, it keeps an even spread."""
    points = [point.parameters for point in result.points]
    omissions = []
    sides = []
    for name in (grid.across, grid.down):
        values = labels.ordered(points, name)
        sides.append(spread(values, _MOST_CELLS_ACROSS))
        if len(values) > _MOST_CELLS_ACROSS:
            omissions.append(f"{_MOST_CELLS_ACROSS} of {len(values):,} values of {name}")
    columns, rows = sides
    by_panel: dict[str, list[Mark]] = {key_of(only(point, grid.panels)): [] for point in points}
    for mark in found.marks:
        by_panel[key_of(only(mark.parameters, grid.panels))].append(mark)
    filled = [key for key, marks in by_panel.items() if marks]
    kept = spread(sorted(filled, key=lambda key: min(map(found.cost, by_panel[key]))), _MOST_PANELS)
    if len(kept) < len(filled):
        omissions.append(f"{len(kept)} of {len(filled):,} panels")
    panels = [_panel(by_panel[key], grid, columns, rows) for key in filled if key in kept]
    order = labels.in_order([panel.shared for panel in panels])
    return Maps(columns, rows, [panels[index] for index in order], omissions)


def _panel(marks: Sequence[Mark], grid: Grid, columns: list[Plain], rows: list[Plain]) -> Panel:
    cells = {
        tuple(repr(mark.parameters.get(name, "")) for name in (grid.across, grid.down)): mark.value
        for mark in marks
    }
    values = [[cells.get((repr(x), repr(y)), math.nan) for x in columns] for y in rows]
    return Panel(only(marks[0].parameters, grid.panels), values)


def heat_map(plan: StoredPlan, result: SweepResult, grid: Grid) -> Chart | None:
    """Draws the points on a grid, with one scale of colours. None for fewer than two results."""
    found = marks_of(plan, result)
    shown = maps(result, found, grid)
    cells = [value for panel in shown.panels for row in panel.values for value in row]
    values = [value for value in cells if not math.isnan(value)]
    if len(values) < 2:
        return None
    low, high = min(values), max(values)
    is_logarithmic = value_axis.is_logarithmic(found.quantity, values)
    norm = LogNorm(low / 1.001, high * 1.001) if is_logarithmic else Normalize(low, high)
    abreast, room = (2, _HALF_ROOM) if _fit_two_abreast(shown) else (1, _ROOM)
    height = 0.8 + min(max(1.0, 0.24 * len(shown.rows)), 6.0 if len(shown.panels) == 1 else 3.0)
    height += canvas.labels_height(_column_labels(shown, room)[1], room)
    drawing, tiles = canvas.tiles(len(shown.panels), abreast, height)
    titles = labels.point_labels([panel.shared for panel in shown.panels], room, grid.panels)
    for axes, panel, title in zip(tiles, shown.panels, titles, strict=True):
        mesh = axes.pcolormesh(
            range(len(shown.columns)),
            range(len(shown.rows)),
            panel.values,
            cmap="YlGnBu" if found.higher_is_better else "YlGnBu_r",
            norm=norm,
            shading="nearest",
            edgecolors="face",  # or a viewer shows the hatching through the seams
            linewidth=0.2,
            rasterized=len(cells) > _DENSE,
        )
        axes.set_title(canvas.literal_lines(title, room + 5), size=9.5, loc="left")
        _label_sides(axes, shown, grid, room, height)
        if len(shown.rows) * 0.16 <= height - 0.8 and len(cells) <= _DENSE:
            _write_cells(axes, mesh, panel, found.quantity, room)
    bar = drawing.colorbar(mesh, ax=tiles, pad=0.02, aspect=drawing.get_figheight() / 0.18)
    bar.set_label(value_axis.label(plan, found, ",\n"), size=9.5)
    bar.ax.tick_params(length=0, labelsize=9)
    if is_logarithmic:
        canvas.ratio_ticks(bar.ax.yaxis, low, high)
    note = _note(found, grid)
    if shown.omissions:
        omission = f"{' and '.join(shown.omissions)}, evenly spread over the whole range."
        canvas.footnote(drawing, literal(omission, 100))
        note += f" It shows {omission}"
    return Chart("heat-map", "Heat map", drawing, note)


def _fit_two_abreast(shown: Maps) -> bool:
    if len(shown.panels) < 2 or len(shown.columns) > 5:
        return False
    return max(map(len, labels.value_labels(shown.rows))) <= _HALF_ROOM // 3


def _note(found: Marks, grid: Grid) -> str:
    darker = "higher" if found.higher_is_better else "lower"
    note = f"Each cell is one point. Darker is {darker}, and a hatched cell has no result."
    if grid.hidden:
        note += f" The cells also differ in {', '.join(grid.hidden)}."
    return note


def _column_labels(shown: Maps, room: int) -> tuple[range, list[str]]:
    """Returns the columns that get a label, and those labels."""
    places = canvas.every(len(shown.columns), room // 4)
    if any(labels.amount(value) is None for value in shown.columns):
        places = canvas.every(len(shown.columns), room // 2)  # a word cannot be guessed
    names = labels.value_labels(shown.columns, 24)
    return places, [names[place] for place in places]


def _label_sides(axes: Axes, shown: Maps, grid: Grid, room: int, height: float) -> None:
    canvas.label_columns(axes, *_column_labels(shown, room), room)
    places = canvas.every(len(shown.rows), min(_MOST_LABELLED_ROWS, int((height - 0.8) / 0.15)))
    names = labels.value_labels(shown.rows, room // 3 + 4)
    axes.set_yticks(places, [literal(names[place], 30) for place in places])
    axes.set(xlabel=literal(grid.across), ylabel=literal(grid.down, 20))
    axes.set_ylim(len(shown.rows) - 0.5, -0.5)
    axes.grid(False)
    axes.patch.set(hatch="////", edgecolor=canvas.RULE)


def _write_cells(axes: Axes, mesh: QuadMesh, panel: Panel, quantity: Quantity, room: int) -> None:
    """Writes each value in its cell, if all fit: in white where the cell is dark."""
    texts = {
        (x, y): ratio_text(value) if quantity is Quantity.SPEEDUP else format_number(value, 3)
        for y, row in enumerate(panel.values)
        for x, value in enumerate(row)
        if not math.isnan(value)
    }
    if len(panel.values[0]) * (max(map(len, texts.values()), default=0) + 0.5) > room:
        return
    colours = mesh.to_rgba(np.ma.masked_invalid(panel.values))
    for (x, y), text in texts.items():
        red, green, blue, _ = colours[y][x]
        brightness = 0.3 * red + 0.6 * green + 0.1 * blue
        ink = "white" if brightness < 0.55 else canvas.INK
        axes.text(x, y, text, ha="center", va="center", size=8.5, color=ink, in_layout=False)
