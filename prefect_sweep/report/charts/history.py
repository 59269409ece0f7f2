"""The chart of each point's trend over a sweep's runs, and the table of its changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import quantiles

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from prefect_sweep.core.analysis.changes import LevelChange, Trend, Version
from prefect_sweep.core.provenance import Commit
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.units import parse_percent
from prefect_sweep.core.wording import command, count
from prefect_sweep.report import findings
from prefect_sweep.report.changes import percent
from prefect_sweep.report.charts import canvas, labels, value_axis
from prefect_sweep.report.charts.canvas import Chart, literal
from prefect_sweep.report.charts.marks import LARGEST, spread
from prefect_sweep.report.history import History
from prefect_sweep.report.table import Table, difference_text, format_number

MOST_RUNS = 50
_MOST_GREY_LINES = 20  # more are summed up as bands
_MOST_WITNESSES = 4  # runs whose change is sure to have a named line
_MOST_CHANGES = 15  # in the table
_COMMITS_ACROSS = 9  # so many fit side by side; closer ones are written upright
# By whether a change is for the worse: its name in the legend, and its ring's colour and shape.
_CHANGES = {True: ("got worse", canvas.RED, "o"), False: ("got better", canvas.GREEN, "s")}


@dataclass(frozen=True)
class Shown:
    """The part of a history that is drawn: the latest runs at the sweep's present target."""

    commits: dict[Version, Commit | None]  # of each of those runs, oldest first
    trends: Sequence[Trend]
    left_out: int  # how many earlier runs there are


@dataclass(frozen=True)
class Line:
    """One point's level in each run, against its first. It is None in a run without a result."""

    trend: Trend
    values: list[float | None]

    @property
    def last(self) -> float:
        return next(value for value in reversed(self.values) if value is not None)

    @property
    def known(self) -> dict[int, float]:
        return {run: value for run, value in enumerate(self.values) if value is not None}


def shown_part(history: History) -> Shown:
    target = history.run.target_label
    alike = [place for place, entry in enumerate(history.entries) if entry.target == target]
    places = alike[-MOST_RUNS:]
    entries = [history.entries[place] for place in places]
    commits = {entry.version: entry.origin.commit for entry in entries}
    trends = [
        Trend(
            trend.parameters,
            [trend.levels[place] for place in places],
            [change for change in trend.changes if _version(change) in commits],
        )
        for trend in history.trends
    ]
    return Shown(commits, trends, len(alike) - len(places))


def lines_of(found: Sequence[Trend]) -> tuple[list[Line], bool]:
    """Returns a line for each point with two results, and whether their values are ratios.

    If any level is zero or less, all are differences.
    """
    known = [[level for level in trend.levels if level is not None] for trend in found]
    usable = [(trend, own) for trend, own in zip(found, known, strict=True) if len(own) > 1]
    are_ratios = all(min(own) > 0 for _, own in usable)
    lines = []
    for trend, own in usable:
        values = [
            None if level is None else _against(own[0], level, are_ratios) for level in trend.levels
        ]
        lines.append(Line(trend, values))
    return lines, are_ratios


def _against(first: float, level: float, as_ratio: bool) -> float:
    if as_ratio:
        return max(1 / LARGEST, min(level / first, LARGEST))
    return max(-LARGEST, min(level - first, LARGEST))


def named_lines(lines: Sequence[Line]) -> list[Line]:
    """Picks the lines that get a colour and a name: all of a few, or else of those that changed.

    Of too many of those, it keeps one for each of the latest runs at which any changed, and an even
    spread from the one that fell most to the one that rose most.
    """
    if len(lines) > len(canvas.SERIES):
        changed = sorted((line for line in lines if line.trend.changes), key=lambda line: line.last)
        witnesses = {
            (change.run, change.edit or math.inf): line
            for line in changed
            for change in line.trend.changes
        }
        latest = {id(witnesses[run]) for run in sorted(witnesses)[-_MOST_WITNESSES:]}
        lines = spread(changed, len(canvas.SERIES), lambda line: id(line) in latest)
    return [lines[index] for index in labels.in_order([line.trend.parameters for line in lines])]


def history_section(history: History) -> tuple[Chart, Table] | None:
    """Draws the trends, and lists the changes. None unless a point has results in two runs."""
    plan, name, past = history.run.plan, history.run.name, shown_part(history)
    lines, are_ratios = lines_of(past.trends)
    if not lines:
        return None
    return _chart(plan, past, lines, are_ratios), _table(plan, name, past, lines)


def _chart(plan: StoredPlan, past: Shown, lines: Sequence[Line], are_ratios: bool) -> Chart:
    versions = list(past.commits)
    named = named_lines(lines)
    drawing, [axes] = canvas.panels(4.0)
    entries = _draw_named(axes, named, labels.differing([line.trend.parameters for line in lines]))
    own = {id(line) for line in named}
    entries += _draw_others(axes, [line for line in lines if id(line) not in own], bool(named))
    entries += _mark_changes(axes, past, lines, named)
    canvas.legend(drawing, entries)
    places = canvas.every(len(versions), 17)
    axes.set_xticks(places, [str(versions[place]) for place in places])
    axes.set(xlabel="run", xlim=(-0.5, len(versions) - 0.5))
    axes.grid(False, axis="x")
    _scale(plan, axes, lines, are_ratios)
    changed = sum(bool(line.trend.changes) for line in lines)
    note = "Each point is drawn against its first result here."
    if changed:
        note += " A dotted line marks a run at which points changed, under its commit."
        note += " A star stands for uncommitted changes."
    if any(version.edit for version in versions):
        note += " A run such as 3.1 is run 3 before its first edit."
    if changed > len(named):
        omission = f"{len(named)} of {changed:,} points that changed are named, evenly spread."
        canvas.footnote(drawing, omission)
        note += f" {omission}"
    if past.left_out:
        note += f" It leaves out {count(past.left_out, 'earlier run')}."
    return Chart("history", "History", drawing, note)


def _draw_named(axes: Axes, lines: Sequence[Line], names: list[str]) -> list[tuple[Artist, str]]:
    entries: list[tuple[Artist, str]] = []
    texts = labels.point_labels([line.trend.parameters for line in lines], 36, names)
    for number, (line, text) in enumerate(zip(lines, texts, strict=True)):
        style, known = f"{canvas.MARKERS[number]}-", line.known
        [drawn] = axes.plot(
            list(known), list(known.values()), style, color=canvas.SERIES[number], ms=3.5, lw=1.4
        )
        entries.append((drawn, canvas.literal_lines(text) or "measured"))
    return entries


def _draw_others(axes: Axes, lines: Sequence[Line], has_named: bool) -> list[tuple[Artist, str]]:
    """Draws the lines that have no name: a few in grey, and many as bands that hold them all."""
    if not lines:
        return []
    name = count(len(lines), "other" if has_named else "point")
    if len(lines) <= _MOST_GREY_LINES:
        for line in lines:
            known = line.known
            [grey] = axes.plot(
                list(known), list(known.values()), color=canvas.GREY, lw=0.9, zorder=1
            )
        return [(grey, name)]
    bands = {}
    for run, column in enumerate(zip(*(line.values for line in lines), strict=True)):
        if values := [value for value in column if value is not None]:
            # Quartiles need two values, and stay the same when each is given twice.
            bands[run] = (min(values), *quantiles(values * 2, method="inclusive"), max(values))
    least, lower, median, upper, most = zip(*bands.values(), strict=True)
    whole = axes.fill_between(list(bands), least, most, color=canvas.RULE, lw=0, zorder=1)
    half = axes.fill_between(list(bands), lower, upper, color=canvas.GREY, lw=0, zorder=1)
    [middle] = axes.plot(list(bands), median, color=canvas.INK, lw=1, zorder=1)
    return [(whole, f"{name}: range"), (half, "middle half"), (middle, "median")]


def _mark_changes(
    axes: Axes, past: Shown, lines: Sequence[Line], named: Sequence[Line]
) -> list[tuple[Artist, str]]:
    """Rules off each run at which any point changed, under its commit, and rings named points."""
    place_of = {version: place for place, version in enumerate(past.commits)}
    changed = {_version(change) for line in lines for change in line.trend.changes}
    places = sorted(place_of[version] for version in changed)
    closest = min((right - left for left, right in pairwise(places)), default=len(place_of))
    rotation = 0 if closest * _COMMITS_ACROSS >= len(place_of) else 90
    for version in sorted(changed, key=place_of.__getitem__):
        place = place_of[version]
        axes.axvline(place, color=canvas.MUTED, linewidth=0.9, linestyle=":", zorder=1)
        commit = past.commits[version]
        text = f"{commit.id[:7]}{'*' if commit.dirty else ''}" if commit else f"run {version}"
        top = axes.get_xaxis_transform()
        axes.text(
            place,
            1.01,
            literal(text),
            transform=top,
            ha="center",
            va="bottom",
            size=8.5,
            rotation=rotation,
        )
    entries: dict[str, Artist] = {}
    for line in named:
        for change in line.trend.changes:
            place = place_of[_version(change)]
            name, colour, marker = _CHANGES[change.worse]
            ring = Line2D([place], [line.known[place]], ls="", marker=marker, ms=10, mec=colour)
            ring.set(mfc="none", mew=1.3)
            entries[name] = axes.add_line(ring)
    return [(ring, name) for name, ring in sorted(entries.items())]


def _version(change: LevelChange) -> Version:
    return Version(change.run, change.edit)


def _scale(plan: StoredPlan, axes: Axes, lines: Sequence[Line], are_ratios: bool) -> None:
    better = f"{'higher' if plan.higher_is_better else 'lower'} is better"
    if not are_ratios:
        axes.set_ylabel(f"change in {value_axis.metric_label(plan)},\n{better}")
        return
    values = [value for line in lines for value in line.known.values()]
    # A scale that spans less than the threshold would make noise look like a change.
    least_span = 1.01 + parse_percent(plan.regression_threshold)
    low, high = min(*values, 1 / least_span), max(*values, least_span)
    margin = (high / low) ** 0.06
    axes.set(ylim=(low / margin, high * margin))
    axes.set(yscale="log", ylabel=f"{literal(plan.compare, 24)} over its first value,\n{better}")
    canvas.ratio_ticks(axes.yaxis, low, high)


def _table(plan: StoredPlan, sweep: str, past: Shown, lines: Sequence[Line]) -> Table:
    """Lists the changes: the latest run's first, and within a run from the worst to the best."""
    place_of = {version: place for place, version in enumerate(past.commits)}
    changes = [(line.trend, change) for line in lines for change in line.trend.changes]
    changes.sort(key=lambda pair: (-place_of[_version(pair[1])], -_worsening(pair[1])))
    rows = []
    for trend, change in spread(changes, _MOST_CHANGES):
        before, after = change.before, change.after
        verdict = "worse" if change.worse else "better"
        rows.append(
            [
                findings.named(plan, trend.parameters, {}),
                str(_version(change)),
                str(past.commits[_version(change)] or ""),
                f"{verdict}, in small steps" if change.drift else verdict,
                format_number(before),
                format_number(after),
                percent(after / before)
                if min(before, after) > 0
                else difference_text(after - before),
            ]
        )
    caption = "" if changes else "No point has changed clearly."
    if len(rows) < len(changes):
        caption = (
            f"These are {len(rows)} of {len(changes):,} changes, evenly spread. "
            f"For all of them: {command('history', sweep)}"
        )
    return Table(
        ["point", "run", "commit", "verdict", "before", "after", "change"], rows, 4, caption
    )


def _worsening(change: LevelChange) -> float:
    """The size of a change as a share of the larger level: negative if it is for the better."""
    size = abs(change.after - change.before) / (max(abs(change.before), abs(change.after)) or 1)
    return size if change.worse else -size
