"""A run's answer in words: its winners, and its best point for each region."""

from collections.abc import Iterator, Mapping, Sequence

from prefect_sweep.core.analysis.metric_kinds import may_want_highest
from prefect_sweep.core.analysis.regions import Combination, RegionResult
from prefect_sweep.core.analysis.statistics import Estimate
from prefect_sweep.core.results import SweepResult, Winner
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.spec.drawn import conditions_of
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, label, plain
from prefect_sweep.core.wording import count, one_line
from prefect_sweep.report.table import Table, comparison, format_number, interval, ratio_text

_MOST_WINNERS = 10
_MOST_TIES = 3


def named(plan: StoredPlan, parameters: Mapping[str, Plain], within: Mapping[str, Plain]) -> str:
    """Names a point by the parameters that tell it from the others in its group.

    A search has many, so there it is named by where it differs from the baseline, if it does.
    """
    if plan.search:
        return _differences(plan, plan.search, parameters)
    shown = {*plan.varied, *(plan.baseline or {})} - within.keys()
    return one_line(label({name: v for name, v in parameters.items() if name in shown}))


def _differences(plan: StoredPlan, search: Search, parameters: Mapping[str, Plain]) -> str:
    base = plain(plan.baseline or {})
    conditional = conditions_of(search.parameters)
    searched = {name: parameters[name] for name in search.parameters}
    differing = {name: value for name, value in searched.items() if value != base.get(name, [])}
    shown = {
        name: "off" if value == [] else value
        for name, value in (differing or searched).items()
        if value != [] or (differing and name not in conditional)
    }
    return one_line(label(shown)) or "all off"


def _scope(plan: StoredPlan, within: Mapping[str, Plain]) -> str:
    """Returns a phrase like " for size=2" that names a group, or "" if no varied value does."""
    varied = {name: v for name, v in within.items() if name in plan.varied}
    return f" for {one_line(label(varied))}" if varied else ""


def _is_baseline(plan: StoredPlan, parameters: Mapping[str, Plain]) -> bool:
    return all(parameters.get(n) == v for n, v in plain(baseline_values(plan)).items())


def answer(plan: StoredPlan, result: SweepResult) -> list[str]:
    """Returns a line for each of the first winners, and says which direction has won."""
    lines = [_sentence(plan, winner) for winner in result.winners[:_MOST_WINNERS]]
    if (more := len(result.winners) - _MOST_WINNERS) > 0:
        lines.append(f"... and {count(more, 'more winner')}, marked in the JSON output.")
        if not plan.across:
            names = ", ".join(name for name in result.winners[0].within if name in plan.varied)
            lines.append(f"For one answer over them all, set `across: [{names}]`.")
    if result.winners:
        lines.append(_direction(plan))
    elif plan.scales_weakly:
        lines.append("Under weak scaling the points do different work, so there is no winner.")
    return lines


def _direction(plan: StoredPlan) -> str:
    metric = one_line(plan.compare)
    text = f"The {'highest' if plan.higher_is_better else 'lowest'} value of {metric} wins"
    if plan.across:
        text += f", on average over every {' and '.join(plan.across)}"
    if not may_want_highest(plan):
        return f"{text}."
    if plan.compare in plan.metrics:
        return f"{text}. For the highest, give that metric `better: higher`."
    return f"{text}. For the highest, set `metrics: {{{metric}: {{better: higher}}}}`."


def _sentence(plan: StoredPlan, winner: Winner) -> str:
    """Says which point won, by how much, and how sure that is."""
    name = named(plan, winner.parameters, winner.within)
    claim = f"{_scope(plan, winner.within)}: {name}{_figures(plan, winner)}"
    if winner.confirmed is False:
        return f"No clear winner. The leader{claim} on fresh samples."
    text = f"Best{claim}."
    if winner.confirmed:
        verb = "measured" if winner.ties and not plan.baseline else "confirmed"
        text = f"Best{claim}, {verb} on fresh samples."
    if not winner.ties:
        return text
    others = "; ".join(named(plan, tie, winner.within) for tie in winner.ties[:_MOST_TIES])
    if len(winner.ties) > _MOST_TIES:
        others += f"; and {len(winner.ties) - _MOST_TIES:,} more"
    if plan.search:  # their names would fill a page
        return f"{text} {count(len(winner.ties), 'other')} may be as good."
    if winner.level and winner.level.low is None:
        return f"{text} One sample cannot tell it apart from {others}. Raise `repeats`."
    return f"{text} It cannot be told apart from {others}."


def _figures(plan: StoredPlan, winner: Winner) -> str:
    """Returns a phrase with a winner's gain over the baseline or, failing that, its own mean."""
    speedup, difference, level = winner.speedup, winner.difference, winner.level
    if (speedup or difference) and _is_baseline(plan, winner.parameters):
        return ", the baseline"
    if difference:
        return f", a difference of {_with_interval(difference)} from the baseline"
    if speedup:
        bounds = "one sample" if speedup.low is None else f"95% interval {interval(speedup)}"
        return f", a speedup of {ratio_text(speedup.value)} ({bounds})"
    return f", with {one_line(plan.compare)} {_with_interval(level)}" if level else ""


def _with_interval(estimate: Estimate) -> str:
    text = format_number(estimate.value)
    if estimate.low is None or estimate.high is None:
        return text
    return f"{text} (95% interval {format_number(estimate.low)} to {format_number(estimate.high)})"


def regions_table(plan: StoredPlan, rows: Sequence[RegionResult]) -> Table:
    """Returns a table for people, with a row for each region at each point."""
    headings = [*plan.parameters, "file", "region", "status", "seconds", "speedup", "95% interval"]
    cells = [
        [
            *(one_line(row.parameters.get(name, "")) for name in plan.parameters),
            *map(one_line, (row.file, row.region or "", row.status)),
            "" if row.seconds is None else format_number(row.seconds),
            *comparison(row.speedup, bool(row.speedup) and _is_baseline(plan, row.parameters)),
        ]
        for row in rows
    ]
    return Table(headings, cells, len(headings) - 3, "")


def choices(plan: StoredPlan, combinations: Sequence[Combination]) -> Iterator[str]:
    """Yields the lines that name the best point for each region, and the gain from using all."""
    for combination in combinations:
        if combination.choices:
            yield choices_heading(plan, combination)
        for choice in combination.choices:
            region = one_line(f"{choice.file} {choice.region}")
            line = f"  {region}: {named(plan, choice.parameters, combination.within)}"
            if choice.speedup:
                line += f", {ratio_text(choice.speedup.value)}"
            if choice.ties:
                line += f" ({count(len(choice.ties), 'other point')} as good)"
            yield line
        if sentence := estimate_sentence(combination):
            yield sentence


def choices_heading(plan: StoredPlan, combination: Combination) -> str:
    """Returns the line that stands above one group's best points for its regions."""
    return f"Best for each region{_scope(plan, combination.within)}:"


def estimate_sentence(combination: Combination) -> str | None:
    """Returns a sentence on the speedup of combining the choices, if there is an estimate."""
    if not combination.estimated_speedup:
        return None
    return (
        f"Estimated speedup of combining them: {ratio_text(combination.estimated_speedup)}. "
        "This is an estimate; measure it with a sweep over the choices."
    )
