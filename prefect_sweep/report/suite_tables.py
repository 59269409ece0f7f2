"""The tables of a suite, which is a sweep with `across`.

The *overall* table has a row for each configuration, with its mean over all cases. The *pivot*
table has a row for each case and a column for each configuration, and those means as its last row.

All cells of a pivot table hold the same kind of figure, so that the last row is their mean:

| The sweep has | A cell holds | The last row holds |
|---|---|---|
| A baseline | A speedup | Their geometric mean |
| A baseline, and a value of zero or less | A difference | Their arithmetic mean |
| No baseline | The geometric mean of the samples | The geometric mean of those |
| No baseline, and a value of zero or less | The arithmetic mean | The arithmetic mean of those |
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from prefect_sweep.core.analysis.groups import baselines, case_names, key_of, only, without
from prefect_sweep.core.analysis.statistics import Estimate, Moments, Scale, average
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.results import Overall, PointResult, SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, label
from prefect_sweep.core.wording import command
from prefect_sweep.report.columns import Column, Listing
from prefect_sweep.report.table import (
    INTERVAL,
    BaselineNotes,
    Table,
    baseline_columns,
    difference_text,
    estimate_columns,
    format_number,
    fresh_samples_note,
    interval,
    merit_columns,
    metric_heading,
    parameter_columns,
    ratio_text,
    to_table,
)

# If cases share few configurations, a pivot table grows with the square of the number of points.
_MOST_EMPTY_CELLS = 200_000
_MEANS = {Scale.LOGARITHMIC: "geometric mean", Scale.LINEAR: "arithmetic mean"}


def overall_table(plan: StoredPlan, result: SweepResult) -> Table:
    """Returns a table with a row for each configuration. Raises UsageError without `across`."""
    return to_table(overall_listing(plan, result))


def pivot_table(plan: StoredPlan, result: SweepResult) -> Table:
    """Returns a table of cases by configurations. Raises UsageError as `pivot_listing` does."""
    return to_table(pivot_listing(plan, result))


def overall_listing(plan: StoredPlan, result: SweepResult) -> Listing:
    """Returns every column of the overall table. Raises UsageError without `across`."""
    _require_suite(plan, result)
    rows = result.overall
    cases = case_names(plan, [point.parameters for point in result.points])
    names = [name for name in plan.parameters if name not in cases]
    shared = fresh_samples_note(result) + _lacking_note(rows)
    every = f"over all values of {' and '.join(plan.across)}"
    gaps = baseline_columns(
        plan,
        rows,
        BaselineNotes(
            [f"Speedups in {plan.compare} are geometric means {every}.", *shared],
            [
                f"Differences from the baseline's {plan.compare} are arithmetic means {every}, "
                "since a value of zero or less gives no speedup.",
                *shared,
            ],
        ),
    )
    note = f"{plan.compare} is the geometric mean {every}."
    if _scale(plan, result) is Scale.LINEAR:
        note = f"{plan.compare} is the arithmetic mean {every}, since a value is zero or less."
        if any(row.speedup and not row.difference for row in rows):
            note += " It is the geometric mean in a row with a speedup and no difference."
    like = Column(
        plan.compare,
        (),
        heading=metric_heading(plan, plan.compare),
        highest_first=plan.higher_is_better,
        is_shown=not any(row.speedup or row.difference for row in rows),
        notes=[note, *shared],
    )
    levels = estimate_columns(like, [row.level for row in rows], format_number)
    ranks = [row.rank for row in rows]
    columns = [
        *parameter_columns(names, [row.parameters for row in rows]),
        Column("cases", [row.cases for row in rows], highest_first=True),
        *levels,
        *gaps,
        Column("rank", ranks, is_shown=any(ranks)),
    ]
    return Listing(columns, len(rows), [*merit_columns(plan, rows), levels[0]])


def _require_suite(plan: StoredPlan, result: SweepResult) -> None:
    if not plan.across:
        raise UsageError(
            f"{result.name} is not a suite, since its spec has no `across`. Name the parameter "
            "whose values are its cases, as in `across: kernel`, and run it again"
        )


def _lacking_note(rows: Sequence[Overall]) -> list[str]:
    if all(row.level for row in rows):
        return []
    return ["A configuration that lacks a case has no mean, and nothing is compared with it."]


def _scale(plan: StoredPlan, result: SweepResult) -> Scale:
    """The scale on which all of the run's samples can be compared."""
    summaries = (point.metrics.get(plan.compare) for point in result.points)
    return Scale.for_samples(sample for each in summaries if each for sample in each.samples)


@dataclass(frozen=True)
class _Figures:
    """Finds and writes the one kind of figure that a pivot table holds."""

    plan: StoredPlan
    points: Sequence[PointResult]
    bases: Sequence[int | None]  # the index of each point's baseline
    scale: Scale

    def of_point(self, index: int) -> Estimate | None:
        point = self.points[index]
        if self.plan.baseline:
            return self._gap(point, [index])
        if self.plan.compare in point.metrics:
            return self.scale.level(self._moments([index]))
        return None

    def of_configuration(self, overall: Overall, indices: Sequence[int]) -> Estimate | None:
        return self._gap(overall, indices) if self.plan.baseline else overall.level

    def _gap(self, row: PointResult | Overall, indices: Sequence[int]) -> Estimate | None:
        """The speedup or the difference of a row that stands for these points."""
        if self.scale is Scale.LOGARITHMIC:
            return row.speedup
        if row.difference or not row.speedup:
            return row.difference
        # Its own group is all positive, so the analysis gave it only a speedup.
        own = [index for index in indices if self.points[index].speedup]
        bases = [base for index in own if (base := self.bases[index]) is not None]
        if own == bases:
            return self.scale.estimate(0.0, None if row.speedup.low is None else 0.0)
        return self.scale.gap(self._moments(own), self._moments(bases))

    def _moments(self, indices: Sequence[int]) -> Moments:
        summaries = (self.points[index].metrics[self.plan.compare] for index in indices)
        return average([self.scale.moments(summary.samples) for summary in summaries])

    @property
    def are_speedups(self) -> bool:
        return bool(self.plan.baseline) and self.scale is Scale.LOGARITHMIC

    @property
    def write(self) -> Callable[[float], str]:
        if self.are_speedups:
            return ratio_text
        return difference_text if self.plan.baseline else format_number

    @property
    def note(self) -> str:
        metric = metric_heading(self.plan, self.plan.compare)
        if self.are_speedups:
            return f"Speedups are ratios of the geometric means of {self.plan.compare}."
        if self.plan.baseline:
            return (
                f"Differences are the mean of {metric} less the baseline's, "
                "since a value of zero or less gives no speedup."
            )
        return f"Each figure is the {_MEANS[self.scale]} of {metric}."


def pivot_listing(plan: StoredPlan, result: SweepResult) -> Listing:
    """Returns the columns of the pivot table.

    Raises UsageError without `across`, or if the table would be huge and mostly empty.
    """
    _require_suite(plan, result)
    parameters = [point.parameters for point in result.points]
    names = case_names(plan, parameters)
    cases: dict[str, dict[str, Plain]] = {}
    members: dict[str, dict[str, int]] = {}  # a point's index, by its configuration and its case
    for index, values in enumerate(parameters):
        case = only(values, names)
        cases.setdefault(key_of(case), case)
        members.setdefault(key_of(without(values, names)), {})[key_of(case)] = index
    if len(cases) * len(members) - len(parameters) > _MOST_EMPTY_CELLS:
        raise UsageError(
            f"{result.name} has {len(cases):,} cases that share few of its {len(members):,} "
            f"configurations, so the table would be mostly empty; see: "
            f"{command('results', result.name)}"
        )
    figures = _Figures(plan, result.points, baselines(plan, parameters), _scale(plan, result))
    notes = [figures.note, *fresh_samples_note(result), *_lacking_note(result.overall)]
    configurations = []
    for overall in result.overall:
        own = members.get(key_of(overall.parameters), {})
        column = _configuration_column(figures, overall, [own.get(key) for key in cases])
        configurations.append(replace(column, notes=[*notes, *column.notes]))
    last_row: dict[str, Plain] = {names[0]: _MEANS[figures.scale]}
    columns = [*parameter_columns(names, [*cases.values(), last_row]), *configurations]
    winners = [
        column
        for column, overall in zip(configurations, result.overall, strict=True)
        if overall.rank == "best"
    ]
    return Listing(columns, len(cases), winners[:1] or configurations[-1:], has_footer=True)


def _configuration_column(
    figures: _Figures, overall: Overall, indices: Sequence[int | None]
) -> Column:
    """`indices` holds the index of the configuration's point in each case, if it has one there."""
    plan = figures.plan
    present = [index for index in indices if index is not None]
    estimates = [None if index is None else figures.of_point(index) for index in indices]
    estimates.append(figures.of_configuration(overall, present))
    is_baseline = any(figures.bases[index] == index for index in present)
    name = label(only(overall.parameters, plan.varied) or overall.parameters)
    like = Column(name, (), highest_first=figures.are_speedups or plan.higher_is_better)
    values, intervals = estimate_columns(like, estimates, figures.write)
    parts = [values, *intervals.parts]
    if is_baseline:
        return replace(values, heading=f"{name} (baseline)", parts=parts)
    cells = [_with_interval(estimate, figures.write) for estimate in estimates]
    has_intervals = any(estimate and estimate.low is not None for estimate in estimates)
    note = f"{INTERVAL}s are in brackets." if has_intervals else "One sample gives no interval."
    return replace(values, cells=cells, parts=parts, notes=[note] if any(estimates) else [])


def _with_interval(estimate: Estimate | None, write: Callable[[float], str]) -> str:
    if estimate is None:
        return ""
    if estimate.low is None:
        return write(estimate.value)
    return f"{write(estimate.value)} ({interval(estimate, write)})"
