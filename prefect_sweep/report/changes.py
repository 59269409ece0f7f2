"""How points have changed between runs, in words and as a table."""

from collections.abc import Sequence

from prefect_sweep.core.analysis.changes import Change
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.wording import command, count, one_line
from prefect_sweep.report.findings import named
from prefect_sweep.report.table import Table, difference_text, format_number

_MOST_NAMED = 10


def alert(plan: StoredPlan, result: SweepResult) -> list[str]:
    """Returns a headline, a line for each of the worst regressions and a command; or no lines."""
    if not (worse := result.regressions):
        return []
    against = f"in run {plan.reference}" if plan.reference else "in recent good runs"
    lines = [
        f"Regression in {result.name}, run {result.run}: {one_line(plan.compare)} is over "
        f"{plan.regression_threshold} worse than {against}, in {count(len(worse), 'point')}."
    ]
    lines += [f"  {_describe(plan, each)}" for each in sorted(worse, key=_size)[::-1][:_MOST_NAMED]]
    if len(worse) > _MOST_NAMED:
        lines.append(f"  ... and {len(worse) - _MOST_NAMED:,} more")
    return [*lines, f"  See when it began: {command('history', result.name)}"]


def failed_by_regression(sweep: str) -> str:
    return f"{sweep} has regressed, and its `on_regression` is `fail`"


def _size(change: Change) -> float:
    if change.slowdown:
        return change.slowdown.value
    return abs(change.difference.value) if change.difference else 0


def _describe(plan: StoredPlan, change: Change) -> str:
    assert change.before is not None
    assert change.after is not None
    size, bounds = _size_cells(change)
    name = named(plan, change.parameters, {}) or one_line(plan.compare)
    text = f"{name}: {format_number(change.before)} to {format_number(change.after)}, {size}"
    if bounds:
        text += f" ({bounds})"
    return f"{text}, in small steps since run {change.earlier_run}" if change.drift else text


def percent(value: float) -> str:
    """Writes a ratio as a change, such as +19.6%."""
    return f"{value - 1:+.1%}"


def _size_cells(change: Change) -> list[str]:
    """Returns a slowdown in per cent, or else a difference, and then its interval."""
    size = change.slowdown or change.difference
    write = percent if change.slowdown else difference_text
    if size is None:
        return ["", ""]
    if size.low is None or size.high is None:
        return [write(size.value), ""]
    return [write(size.value), f"{write(size.low)} to {write(size.high)}"]


def changes_table(plan: StoredPlan, changes: Sequence[Change], is_joint: bool) -> Table:
    """Returns a table for people. With `is_joint`, the intervals hold for all points at once."""
    names = list(dict.fromkeys(name for change in changes for name in change.parameters))
    rows = []
    for change in changes:
        row = [one_line(change.parameters.get(name, "")) for name in names]
        row.append(f"{change.verdict} (drift)" if change.drift else change.verdict)
        row += [
            "" if level is None else format_number(level) for level in (change.before, change.after)
        ]
        rows.append(row + _size_cells(change))
    caption = f"Geometric means of {plan.compare}."
    size = "slowdown"
    if any(change.difference for change in changes):
        size = "change"
        caption += " With a value of zero or less: arithmetic means, and their difference."
    if is_joint:
        caption += " The intervals allow for the number of points, and for noise between runs."
    headings = [*names, "verdict", "before", "after", size]
    headings.append("interval" if is_joint else "95% interval")
    return Table(headings, rows, len(names) + 1, caption)
