"""The results table that the terminal, the report and Prefect's artifacts share."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from prefect_sweep.core.analysis.groups import baselines
from prefect_sweep.core.analysis.statistics import CONFIDENCE, Estimate, Speedup, Summary
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import Overall, PointResult, SweepResult, metric_names
from prefect_sweep.core.spec.sweep import PEAK_MEMORY, TOTAL_RUNTIME
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.columns import Column, Listing

INTERVAL = f"{CONFIDENCE:.0%} interval"
_UNITS = {"wall_time": "s", "cpu_time": "s", TOTAL_RUNTIME: "s", PEAK_MEMORY: "MB"}
_UNSHOWN = ("cpu_time", PEAK_MEMORY)  # unless they are compared


@dataclass(frozen=True)
class Table:
    """Cells of text that are ready to be shown, in a terminal, as Markdown or as HTML."""

    headings: list[str]
    rows: list[list[str]]
    first_number: int  # the columns from here on hold numbers
    caption: str
    other_numbers: frozenset[int] = frozenset()  # any earlier columns that hold numbers
    has_footer: bool = False  # whether the last row sums up the others

    @property
    def numbers(self) -> set[int]:
        """The indices of all columns that hold numbers."""
        return {*self.other_numbers, *range(self.first_number, len(self.headings))}


def format_number(number: float, digits: int = 4) -> str:
    """Writes a number to so many significant digits, with an exponent only if it is extreme.

    Otherwise, digits before the decimal point are never dropped, and a whole number has no
    decimals.
    """
    if not number or not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits}g}"
    if number == round(number):
        return f"{number:,.0f}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(number))))
    return f"{number:,.{decimals}f}"


def difference_text(value: float) -> str:
    """Writes a difference with its sign."""
    return f"+{format_number(value)}" if value > 0 else format_number(value)


def ratio_text(value: float) -> str:
    """Writes a ratio with two decimals or, if it is extreme, with two significant digits."""
    return f"{value:.2f}" if 0.1 <= value < 1e4 else f"{value:.2g}"


def interval(estimate: Estimate, write: Callable[[float], str] = ratio_text) -> str:
    """Writes an interval, as in "1.90 to 2.10", or says why there is none."""
    if estimate.low is None or estimate.high is None:
        return "one sample"
    return f"{write(estimate.low)} to {write(estimate.high)}"


def comparison(speedup: Speedup | None, is_baseline: bool) -> list[str]:
    """Returns the cells of the columns "speedup" and "95% interval"."""
    value = ratio_text(speedup.value) if speedup else ""
    if is_baseline:
        return [value, "baseline"]
    return [value, interval(speedup) if speedup else ""]


def unit_of(plan: StoredPlan, metric: str) -> str:
    """Returns the unit of a metric, or "" if none is known."""
    if metric in plan.metrics:
        return plan.metrics[metric].unit or ""
    return _UNITS.get(metric, "")


def metric_heading(plan: StoredPlan, metric: str) -> str:
    """Returns the name of a metric, with its unit if it has one."""
    unit = unit_of(plan, metric)
    return f"{metric} ({unit})" if unit else metric


def to_table(
    listing: Listing, columns: Sequence[Column] | None = None, rows: Sequence[int] | None = None
) -> Table:
    """Writes these columns and rows of a listing for people: by default, all that apply."""
    if columns is None:
        columns = listing.shown
    if rows is None:
        rows = range(listing.size)
    notes = list(dict.fromkeys(note for column in columns for note in column.notes))
    if len(rows) < listing.size:
        notes.append(f"Showing {len(rows):,} of {listing.size:,} rows.")
        if listing.has_footer:
            notes.append("The last row is over all of them.")
    labels = [index for index, column in enumerate(columns) if not column.is_figure]
    first_number = labels[-1] + 1 if labels else 0
    return Table(
        headings=[one_line(column.heading or column.name) for column in columns],
        rows=[[_cell(column, row) for column in columns] for row in listing.with_footer(rows)],
        first_number=first_number,
        caption=one_line(" ".join(notes)),
        other_numbers=frozenset(range(first_number)).difference(labels),
        has_footer=listing.has_footer,
    )


def _cell(column: Column, row: int) -> str:
    if column.cells is not None:
        return column.cells[row]
    value = column.values[row]
    if value is None:
        return ""
    if column.is_figure and isinstance(value, int | float):
        return format_number(value)
    return one_line(value)


def results_table(plan: StoredPlan, result: SweepResult) -> Table:
    """Returns a table for people, with a row for each point and only the columns that apply."""
    return to_table(results_listing(plan, result))


def results_listing(plan: StoredPlan, result: SweepResult) -> Listing:
    """Returns every column of the results, with a row for each point."""
    points = result.points
    names = metric_names(plan, (point.metrics for point in points))
    counts = [_sample_count(point, plan.compare) for point in points]
    metrics = {name: _metric_column(plan, name, points, counts) for name in names}
    states = [str(point.state) for point in points]
    any_unusual = any(point.state is not State.SUCCEEDED for point in points)
    columns = [
        *parameter_columns(list(plan.parameters), [point.parameters for point in points]),
        Column("state", states, is_figure=False, is_shown=any_unusual),
        Column("samples" if "n" in (*plan.parameters, *names) else "n", counts, highest_first=True),
        *metrics.values(),
        *baseline_columns(plan, points, _baseline_notes(plan, result)),
        _efficiency_column(points),
        Column("rank", [point.rank for point in points], is_shown=False),
    ]
    # What is left of a point that failed may flatter it.
    failed = Column("failed", [point.state is State.FAILED for point in points])
    merit = [failed, *merit_columns(plan, points)]
    if plan.compare in metrics:
        merit.append(metrics[plan.compare])
    return Listing(columns, len(points), merit)


def parameter_columns(names: Sequence[str], rows: Sequence[Mapping[str, Plain]]) -> list[Column]:
    """Returns a column for each of these parameters."""
    return [Column(name, [row.get(name) for row in rows], is_figure=False) for name in names]


def _sample_count(point: PointResult, metric: str) -> int:
    return point.metrics[metric].n if metric in point.metrics else 0


def _metric_column(
    plan: StoredPlan, metric: str, points: Sequence[PointResult], counts: Sequence[int]
) -> Column:
    """`counts` holds each point's n in the table, which is that of the compared metric."""
    summaries = [point.metrics.get(metric) for point in points]
    means, spreads, own_counts = (
        [getattr(summary, part, None) for summary in summaries] for part in ("mean", "sd", "n")
    )
    highest_first = metric in plan.metrics and plan.metrics[metric].better == "higher"
    return Column(
        metric,
        means,
        cells=[_measurement(*pair) for pair in zip(summaries, counts, strict=True)],
        heading=metric_heading(plan, metric),
        highest_first=highest_first,
        is_shown=metric not in _UNSHOWN or metric == plan.compare or metric in plan.metrics,
        notes=["Mean ± standard deviation."] if any(spreads) else [],
        parts=[
            Column(f"{metric}_mean", means, highest_first=highest_first),
            Column(f"{metric}_sd", spreads),
            Column(f"{metric}_n", own_counts, highest_first=True),
        ],
    )


def _measurement(summary: Summary | None, usual_count: int) -> str:
    if summary is None:
        return ""
    text = format_number(summary.mean)
    if summary.sd:
        text += f" ± {format_number(summary.sd, 2)}"
    if summary.n != usual_count:
        text += f" (n={summary.n})"
    return text


def _efficiency_column(points: Sequence[PointResult]) -> Column:
    values = [point.efficiency for point in points]
    cells = [f"{value:.0%}" if value else "" for value in values]
    return Column("efficiency", values, cells, highest_first=True, is_shown=any(values))


def estimate_columns(
    like: Column,
    estimates: Sequence[Estimate | None],
    write: Callable[[float], str],
    baseline_rows: Collection[int] = (),
) -> list[Column]:
    """Returns a column of estimates, with the name and settings of `like`, and one of intervals.

    A baseline is compared with itself, so it has no interval.
    """
    values, lows, highs = (
        [getattr(estimate, part, None) for estimate in estimates]
        for part in ("value", "low", "high")
    )
    bounds = [interval(estimate, write) if estimate else "" for estimate in estimates]
    for row in baseline_rows:
        bounds[row] = "baseline"
    cells = [write(estimate.value) if estimate else "" for estimate in estimates]
    ends = [
        Column(f"{like.name}_low", lows, highest_first=like.highest_first),
        Column(f"{like.name}_high", highs, highest_first=like.highest_first),
    ]
    intervals = replace(
        like,
        name=f"{like.name}_interval",
        values=lows if like.highest_first else highs,  # it sorts by its worse end
        cells=bounds,
        heading=INTERVAL,
        parts=ends,
    )
    return [replace(like, values=values, cells=cells), intervals]


@dataclass(frozen=True)
class BaselineNotes:
    """What a caption says of speedups, and what of differences."""

    speedup: Sequence[str]
    difference: Sequence[str]


def baseline_columns(
    plan: StoredPlan, rows: Sequence[PointResult | Overall], notes: BaselineNotes
) -> list[Column]:
    """Returns the columns of speedups and, if there are any, of differences, with intervals."""
    bases = baselines(plan, [row.parameters for row in rows])
    baseline_rows = {base for base in bases if base is not None}
    differences = [row.difference for row in rows]
    has_speedups = any(row.speedup for index, row in enumerate(rows) if index not in baseline_rows)
    is_shown = bool(plan.baseline) and (has_speedups or not any(differences))
    said = notes.speedup if plan.baseline else ["There are no speedups without a baseline."]
    like = Column("speedup", (), highest_first=True, is_shown=is_shown, notes=said)
    marked = [row for row in baseline_rows if rows[row].speedup or not differences[row]]
    columns = estimate_columns(like, [row.speedup for row in rows], ratio_text, marked)
    if any(differences):
        like = Column("difference", (), highest_first=plan.higher_is_better, notes=notes.difference)
        marked = [row for row in baseline_rows if differences[row] or not rows[row].speedup]
        columns += estimate_columns(like, differences, difference_text, marked)
    return columns


def merit_columns(plan: StoredPlan, rows: Sequence[PointResult | Overall]) -> list[Column]:
    """Returns the keys that put a sole winner first, and then the largest gain on the baseline."""
    keys = []
    winners = [row.rank == "best" for row in rows]
    if sum(winners) == 1:
        keys.append(Column("winner", winners, highest_first=True))
    # Where there are differences, only some rows have a speedup too, and those may be the worst.
    speedups = [row.speedup.value if row.speedup and not row.difference else None for row in rows]
    differences = [row.difference.value if row.difference else None for row in rows]
    keys.append(Column("speedup", speedups, highest_first=True))
    keys.append(Column("difference", differences, highest_first=plan.higher_is_better))
    return keys


def fresh_samples_note(result: SweepResult) -> list[str]:
    """Returns a sentence for the caption if a leader was measured again, or else none."""
    if any(winner.confirmed is not None for winner in result.winners):
        return [
            "A leader that was measured again is compared by its fresh samples alone.",
            "The others are compared by the samples that they and the baseline had before.",
        ]
    return []


def _baseline_notes(plan: StoredPlan, result: SweepResult) -> BaselineNotes:
    """Says what the speedups and differences are, and why any are missing."""
    if not plan.baseline:
        return BaselineNotes([], [])
    points = result.points
    speedup = [f"Speedups are ratios of the geometric means of {plan.compare}."]
    difference = [
        f"Differences are the mean of {plan.compare} less the baseline's, "
        "since a value of zero or less gives no speedup."
    ]
    both = fresh_samples_note(result)
    indices = baselines(plan, [point.parameters for point in points])
    bases = [None if index is None else points[index] for index in indices]
    lacking = [base for base in bases if base is None or plan.compare not in base.metrics]
    if lacking:
        failed = any(base and base.state is State.FAILED for base in lacking)
        reason = "failed" if failed else "no result"
        both.append(f"Where the baseline has {reason}, nothing is compared with it.")
    return BaselineNotes(speedup + both, difference + both)
