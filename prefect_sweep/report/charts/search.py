"""The charts of which parameters matter, and of a search's best so far."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from prefect_sweep.core.analysis.effects import Effect
from prefect_sweep.core.analysis.groups import key_of, only
from prefect_sweep.core.analysis.statistics import Scale
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.search.searches import OneSearch, Tried, spaces_of
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import label, plain
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.charts import canvas, value_axis
from prefect_sweep.report.charts.canvas import Chart, literal

_MOST_PARAMETERS = 20
_MOST_SEARCHES = 4


def effects_chart(plan: StoredPlan, found: Sequence[Effect]) -> Chart | None:
    """Draws a bar for each parameter's share. None unless there are several to compare."""
    if len(found) < 2:
        return None
    shown = found[:_MOST_PARAMETERS]
    drawing, [axes] = canvas.panels(0.8 + 0.26 * len(shown))
    bars = axes.barh(range(len(shown)), [each.share for each in shown], 0.65, color=canvas.BLUE)
    words = [
        f"{each.share:.0%}, best {literal(one_line(each.best_value) or 'off', 28)}"
        if each.share
        else ""
        for each in shown
    ]
    axes.bar_label(bars, words, padding=5, color=canvas.INK, fontsize=9)
    axes.set_yticks(range(len(shown)), [literal(each.parameter, 28) for each in shown])
    axes.set(xlim=(0, 1.5 * found[0].share or 1), ylim=(len(shown) - 0.5, -0.5))
    axes.set_xlabel(f"share of the variation in {literal(plan.compare, 28)}")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y", visible=False)
    note = "What each explains by itself. The rest is noise, or parameters that act together."
    if len(shown) < len(found):
        note += f" It shows the first {len(shown)} of {len(found)}."
    return Chart("effects", "Which parameters matter", drawing, note)


def progress_chart(plan: StoredPlan, result: SweepResult, points: Sequence[Tried]) -> Chart | None:
    """Draws each configuration's first result against the jobs spent, a panel for each search."""
    others = {
        key_of(plain(case)): case
        for point in points
        for case in [{n: v for n, v in point.values.items() if n not in plan.searched}]
    }
    searches = [OneSearch(plan, space, points) for space in spaces_of(plan, list(others.values()))]
    shown = [each for each in searches if any(t.can_win for t in each.trials)][:_MOST_SEARCHES]
    if not shown:
        return None
    drawing, panels = canvas.panels(*[3.2 if len(shown) == 1 else 2.2] * len(shown))
    entries: dict[str, Artist] = {}
    for axes, search in zip(panels, shown, strict=True):
        entries |= _draw_search(axes, plan, result, search)
        if len(searches) > 1:
            shared = {n: v for n, v in search.space.cases[0].items() if n not in plan.across}
            axes.set_title(literal(label(shared), 60), loc="left", fontsize=9.5)
    panels[-1].set_xlabel("jobs spent")
    canvas.legend(drawing, [(artist, name) for name, artist in entries.items()])
    note = (
        "Each dot is a configuration's first result. The best of many is likely to be lucky, which "
        "is why the last jobs measure the leaders again."
    )
    if len(shown) < len(searches):
        note += f" It shows {len(shown)} of {len(searches)} searches."
    return Chart("search", "The best so far", drawing, note)


def _draw_search(
    axes: Axes, plan: StoredPlan, result: SweepResult, search: OneSearch
) -> dict[str, Artist]:
    """Returns what it has drawn, by the names for a legend."""

    def in_units(cost: float) -> float:
        value = -cost if plan.higher_is_better else cost
        return math.exp(value) if search.scale is Scale.LOGARITHMIC else value

    points = [point for each in search.configurations for point in each.points.values()]
    numbers = sorted(number for point in points for number in point.jobs)
    measured, unusable = [], []
    for configuration, trial in zip(search.configurations, search.trials, strict=True):
        spent = bisect_right(numbers, max(min(p.jobs) for p in configuration.points.values()))
        if trial.can_win:
            measured.append((spent, trial.costs[0]))
        elif not trial.pending:
            unusable.append(spent)
    measured.sort()
    jobs, costs = [spent for spent, _ in measured], [cost for _, cost in measured]
    values, best = list(map(in_units, costs)), list(map(in_units, accumulate(costs, min)))
    drawn: dict[str, Artist] = {}
    [drawn["a configuration"]] = axes.plot(jobs, values, ".", color=canvas.GREY, markersize=8)
    [drawn["best so far"]] = axes.step(
        [*jobs, len(numbers)], [*best, best[-1]], color=canvas.BLUE, where="post"
    )
    if unusable:
        along_the_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        [drawn["failed or capped"]] = axes.plot(
            unusable, [1] * len(unusable), "x", color=canvas.RED, markersize=5, **along_the_top
        )
    case = plain(search.space.cases[0])
    for winner in result.winners:
        is_its_own = winner.within == only(case, winner.within)
        if is_its_own and winner.level and winner.confirmed is not None:
            [drawn["the leader, on fresh samples"]] = axes.plot(
                len(numbers), winner.level.value, "D", color=canvas.GREEN
            )
    if min(values) > 0 and max(values) > 5 * min(values):
        axes.set_yscale("log")
        canvas.ratio_ticks(axes.yaxis, min(values), max(values))
    axes.set_ylabel(value_axis.metric_label(plan))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return drawn
