"""The chart of when attempts queued and ran."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.core.wording import count
from prefect_sweep.report.charts import canvas
from prefect_sweep.report.charts.canvas import Chart
from prefect_sweep.store.timeline import Span

_COLOURS = {"queued": canvas.GREY, "running": canvas.BLUE, "ran and failed": canvas.RED}
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60}
_MOMENTS = 500  # how many steps the counts of jobs are drawn in
_DENSE = 150  # more attempts than this are drawn as a bitmap, which keeps the page small


class _Bar(NamedTuple):
    """A stretch of time in one attempt's row. `kind` is a key of `_COLOURS`."""

    row: int
    kind: str
    start: float
    end: float


def _bars(spans: Sequence[Span], now: float) -> list[_Bar]:
    """Returns a bar for each attempt's time in the queue, and one for its run if it started."""
    bars = []
    for row, span in enumerate(spans, 1):
        last = span.started or span.submitted
        if span.ended:
            end = span.ended
        elif span.state in UNFINISHED:
            end = max(now, last)
        else:
            end = last
        bars.append(_Bar(row, "queued", span.submitted, span.started or end))
        if span.started:
            kind = "ran and failed" if span.state is State.FAILED else "running"
            bars.append(_Bar(row, kind, span.started, end))
    return bars


def _at_once(bars: Sequence[_Bar], moments: Sequence[float]) -> list[int]:
    """Returns, for each moment, how many of the bars have started and not yet ended."""
    starts, ends = sorted(bar.start for bar in bars), sorted(bar.end for bar in bars)
    return [bisect_right(starts, moment) - bisect_right(ends, moment) for moment in moments]


def timeline(spans: Sequence[Span], now: float) -> Chart | None:
    """Draws how many jobs were queued and running, above a row for each attempt, if any."""
    if not (bars := _bars(spans, now)):
        return None
    first = min(bar.start for bar in bars)
    length = max(bar.end for bar in bars) - first or 1
    unit = next((name for name, seconds in _UNITS.items() if length > 3 * seconds), "seconds")
    scale = _UNITS.get(unit, 1)
    height = min(3.6, 1.2 + 0.08 * len(spans))
    drawing, [queued, running, rows] = canvas.panels(0.9, 0.9, height)
    moments = [first + length * step / _MOMENTS for step in range(_MOMENTS + 1)]
    times = [(moment - first) / scale for moment in moments]
    queued_bars = [bar for bar in bars if bar.kind == "queued"]
    running_bars = [bar for bar in bars if bar.kind != "queued"]
    for axes, name, counted in (
        (queued, "queued", queued_bars),
        (running, "running", running_bars),
    ):
        jobs = _at_once(counted, moments)
        axes.fill_between(times, jobs, color=_COLOURS[name], step="post", linewidth=0)
        axes.set(ylabel=name, ylim=(0, 1.1 * max(1, *jobs)))
    entries = []
    for kind, colour in _COLOURS.items():
        if chosen := [bar for bar in bars if bar.kind == kind]:
            rows.hlines(
                [bar.row for bar in chosen],
                [(bar.start - first) / scale for bar in chosen],
                # The shortest run is still wide enough to see.
                [(max(bar.end, bar.start + length / _MOMENTS) - first) / scale for bar in chosen],
                colour,
                linewidth=min(9, max(0.8, 42 * height / len(spans))),
                rasterized=len(spans) > _DENSE,
            )
            entries.append((Patch(color=colour), kind))
    if len(spans) > _DENSE:  # a thin bar alone would be lost among the rest
        failed = [bar for bar in bars if bar.kind == "ran and failed"]
        ends = [(bar.end - first) / scale for bar in failed]
        rows.plot(ends, [bar.row for bar in failed], ".", color=canvas.RED, rasterized=True)
    canvas.legend(drawing, entries)
    rows.set(ylabel="attempt", xlabel=f"{unit} since the first submission")
    rows.set(ylim=(len(spans) + 0.6, 0.4), xlim=(0, 1.005 * length / scale))
    for axes in drawing.axes:
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
    note = (
        f"Above, how many jobs at once; below, {count(len(spans), 'attempt')} as submitted. "
        "Time spent waiting to be submitted is not drawn."
    )
    if len(spans) > 250:
        note += " Neighbouring rows overlap."
    return Chart("timeline", "Timeline", drawing, note)
