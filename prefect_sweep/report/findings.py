"""A run's answer in words: its winners, its best point for each region, and how it has changed."""

from collections.abc import Iterator, Mapping, Sequence

from prefect_sweep.core.analysis.changes import Change
from prefect_sweep.core.analysis.regions import Combination, RegionResult
from prefect_sweep.core.analysis.statistics import Speedup
from prefect_sweep.core.results import SweepResult, Winner
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, label, plain
from prefect_sweep.core.wording import count, one_line
from prefect_sweep.report.table import Table, comparison, figure, interval, ratio_text

_MOST_WINNERS, _MOST_TIES = 10, 3


def _named(plan: StoredPlan, parameters: Mapping[str, Plain], within: Mapping[str, Plain]) -> str:
    shown = {*plan.varied, *(plan.baseline or {})} - within.keys()
    return one_line(label({name: v for name, v in parameters.items() if name in shown}))


def _scope(plan: StoredPlan, within: Mapping[str, Plain]) -> str:
    varied = {name: v for name, v in within.items() if name in plan.varied}
    return f" for {one_line(label(varied))}" if varied else ""


def _is_baseline(plan: StoredPlan, parameters: Mapping[str, Plain]) -> bool:
    return all(parameters.get(n) == v for n, v in plain(baseline_values(plan)).items())


def answer(plan: StoredPlan, result: SweepResult) -> list[str]:
    """A sentence or two for each winner."""
    lines = [_sentence(plan, winner) for winner in result.winners[:_MOST_WINNERS]]
    if (more := len(result.winners) - _MOST_WINNERS) > 0:
        lines.append(f"... and {count(more, 'more winner')}, marked in the JSON output.")
    return lines


def _sentence(plan: StoredPlan, winner: Winner) -> str:
    text = f"Best{_scope(plan, winner.within)}: {_named(plan, winner.parameters, winner.within)}"
    speedup, level = winner.speedup, winner.level
    if speedup and _is_baseline(plan, winner.parameters):
        text += ", the baseline"
    elif speedup:
        text += f", a speedup of {ratio_text(speedup.value)} ({_doubt(speedup)})"
    elif level:
        bounds = (
            f" (95% interval {figure(level.low)} to {figure(level.high)})"
            if level.low and level.high
            else ""
        )
        text += f", with {plan.compare} {figure(level.value)}{bounds}"
    if winner.confirmed is False:
        return f"No clear winner. {text.replace('Best', 'The leader', 1)} on fresh samples."
    text += ", confirmed on fresh samples." if winner.confirmed else "."
    if not winner.ties:
        return text
    names = [_named(plan, tie, winner.within) for tie in winner.ties[:_MOST_TIES]]
    more = f"; and {len(winner.ties) - _MOST_TIES:,} more" * (len(winner.ties) > _MOST_TIES)
    others = "; ".join(names) + more
    if level and level.low is None:
        return f"{text} One sample cannot tell it apart from {others}. Raise `repeats`."
    return f"{text} It cannot be told apart from {others}."


def _doubt(speedup: Speedup) -> str:
    return "one sample" if speedup.low is None else f"95% interval {interval(speedup)}"


def regions_table(plan: StoredPlan, rows: Sequence[RegionResult]) -> Table:
    headings = [*plan.parameters, "file", "region", "status", "seconds", "speedup", "95% interval"]
    cells = [
        [
            *(one_line(row.parameters.get(name, "")) for name in plan.parameters),
            *map(one_line, (row.file, row.region or "", row.status)),
            "" if row.seconds is None else figure(row.seconds),
            *comparison(row.speedup, bool(row.speedup) and _is_baseline(plan, row.parameters)),
        ]
        for row in rows
    ]
    return Table(headings, cells, len(headings) - 3, "")


def choices(plan: StoredPlan, combinations: Sequence[Combination]) -> Iterator[str]:
    for each in combinations:
        if each.choices:
            yield f"Best for each region{_scope(plan, each.within)}:"
        for choice in each.choices:
            gain = f", {ratio_text(choice.speedup.value)}" if choice.speedup else ""
            ties = f" ({count(len(choice.ties), 'other point')} as good)" * bool(choice.ties)
            where = one_line(f"{choice.file} {choice.region}")
            yield f"  {where}: {_named(plan, choice.parameters, each.within)}{gain}{ties}"
        if each.estimated_speedup:
            yield (
                f"Estimated speedup of combining them: {ratio_text(each.estimated_speedup)}. "
                "This is an estimate; measure it with a sweep over the choices."
            )


def _percent(ratio: float) -> str:
    return f"{ratio - 1:+.1%}"


def changes_table(plan: StoredPlan, changes: Sequence[Change]) -> Table:
    names = list(dict.fromkeys(name for change in changes for name in change.parameters))
    rows = []
    for change in changes:
        row = [one_line(change.parameters.get(name, "")) for name in names]
        row += [
            change.verdict,
            *("" if x is None else figure(x) for x in (change.before, change.after)),
        ]
        worse = change.slowdown
        row.append(_percent(worse.value) if worse else "")
        sure = worse and worse.low is not None and worse.high is not None
        row.append(
            f"{_percent(worse.low or 0)} to {_percent(worse.high or 0)}" if worse and sure else ""
        )
        rows.append(row)
    headings = [*names, "verdict", "before", "after", "slowdown", "95% interval"]
    return Table(headings, rows, len(names) + 1, f"Geometric means of {plan.compare}.")
