"""What jobs asked for, what they used, and what to ask for next time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.artist import Artist

from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.spec.sweep import PEAK_MEMORY
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.units import format_duration, format_size
from prefect_sweep.report.charts import canvas
from prefect_sweep.report.charts.canvas import Chart
from prefect_sweep.report.table import Table, format_number
from prefect_sweep.store.timeline import Span

_MOST_REQUESTS = 8
_DENSE = 150  # more dots than this are drawn as a bitmap, which keeps the page small


@dataclass(frozen=True)
class _Resource:
    """What differs between memory and time, in the chart and the table of their use."""

    name: str
    unit: str
    amounts: Callable[[Span], tuple[int | None, float | None]]  # requested, and used
    spell: Callable[[int], str]  # writes an amount as a spec would
    exhausted: Cause  # of a job that ran out of it
    margin: float  # the share that a suggestion adds to the most that was used
    step: int  # a suggestion is a multiple of this
    caveat: str


_MEMORY = _Resource(
    name="memory",
    unit="MB",
    amounts=lambda span: (span.request.memory, span.memory),
    spell=format_size,
    exhausted=Cause.OUT_OF_MEMORY,
    margin=0.25,
    step=64,
    caveat="Peak memory is that of the largest process of the command or the build: "
    "ask for more if several run at once.",
)
_TIME = _Resource(
    name="time",
    unit="s",
    amounts=lambda span: (span.request.time, span.seconds),
    spell=format_duration,
    exhausted=Cause.TIME_LIMIT,
    margin=0.5,
    step=60,
    caveat="Time runs from the start of a job to the end of its command.",
)


@dataclass
class _Use:
    """The attempts that requested the same amount: what they used, and how many ran out."""

    requested: int | None
    used: list[float]
    ran_out: int = 0

    def suggestion(self, resource: _Resource) -> int | None:
        """Returns the amount to request next time, or None if that cannot be told."""
        if self.ran_out and not self.requested:
            return None  # it met a limit that we do not know
        needed = max(self.used, default=0) * (1 + resource.margin)
        rounded = resource.step * max(1, math.ceil(needed / resource.step))
        if self.ran_out and self.requested:
            return max(rounded, 2 * self.requested)
        return rounded


def usage(plan: StoredPlan, spans: Sequence[Span]) -> list[tuple[Chart, Table]]:
    """Returns a chart and a table for memory and for time, where attempts tell of their use."""
    # A metric of the user's own by that name may be in any unit.
    resources = [_TIME] if PEAK_MEMORY in plan.metrics else [_MEMORY, _TIME]
    return [
        (_chart(resource, uses), _table(resource, uses))
        for resource in resources
        if (uses := _uses(resource, spans))
    ]


def _uses(resource: _Resource, spans: Sequence[Span]) -> list[_Use]:
    """Groups attempts by their request. Requests that ran out come first, then the largest."""
    found: dict[int | None, _Use] = {}
    for span in spans:
        requested, used = resource.amounts(span)
        if span.cause is resource.exhausted:
            found.setdefault(requested, _Use(requested, [])).ran_out += 1
        elif span.state is State.SUCCEEDED and used is not None:
            found.setdefault(requested, _Use(requested, [])).used.append(used)
    return sorted(found.values(), key=lambda use: (not use.ran_out, -(use.requested or 0)))


def _chart(resource: _Resource, uses: Sequence[_Use]) -> Chart:
    """Draws a row for each request: a dot for each attempt, the request and the suggestion."""
    shown = uses[:_MOST_REQUESTS]
    drawing, [axes] = canvas.panels(1.15 + 0.36 * len(shown))
    dense = sum(len(use.used) for use in shown) > _DENSE
    entries: dict[str, Artist] = {}
    for row, use in enumerate(shown):
        if use.used:
            heights = [_dot_height(row, index) for index in range(len(use.used))]
            [entries["used"]] = axes.plot(
                use.used, heights, ".", color=canvas.BLUE, alpha=0.6, mew=0, ms=8, rasterized=dense
            )
        if use.requested:
            [entries["requested"]] = axes.plot(
                use.requested, row, "|", color=canvas.INK, ms=16, mew=2
            )
        if suggested := use.suggestion(resource):
            [entries["suggested"]] = axes.plot(suggested, row, "D", color=canvas.GREEN)
    if entries:
        canvas.legend(drawing, [(artist, name) for name, artist in entries.items()])
    names = [resource.spell(use.requested) if use.requested else "no request" for use in shown]
    axes.set_yticks(range(len(shown)), names)
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"{resource.name} ({resource.unit})")
    right = axes.get_xlim()[1]
    axes.set_xlim(-0.01 * right, right)
    axes.grid(False, axis="y")
    note = f"Each dot is an attempt that succeeded. {resource.caveat}"
    if len(shown) < len(uses):
        note += f" Of {len(uses):,} different requests, only {len(shown)} are shown:"
        note += " those that ran out, then the largest."
    return Chart(resource.name, f"{resource.name.capitalize()} requested and used", drawing, note)


def _dot_height(row: int, index: int) -> float:
    """Spreads the dots of a row over half its height, so that equal values do not hide each other.

    Steps of the golden ratio fill a range evenly, however many are taken.
    """
    fraction = (index * 0.618 + 0.5) % 1
    return row + fraction / 2 - 0.25


def _table(resource: _Resource, uses: Sequence[_Use]) -> Table:
    rows = [
        [
            resource.spell(use.requested) if use.requested else "no request",
            f"{len(use.used):,}",
            f"{use.ran_out:,}",
            f"{format_number(max(use.used), 3)} {resource.unit}" if use.used else "",
            resource.spell(amount) if (amount := use.suggestion(resource)) else "unknown",
        ]
        for use in uses[:_MOST_REQUESTS]
    ]
    headings = ["requested", "succeeded", "ran out", "most used"]
    caption = (
        f"The suggestion is the most used plus {resource.margin:.0%}, rounded up, "
        "and at least twice a request that ran out."
    )
    return Table([*headings, f"suggested resources.{resource.name}"], rows, 1, caption)
