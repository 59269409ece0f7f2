"""A sweep over time: its runs, and each point's trend with the runs at which it changed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection

from prefect_sweep.core.analysis.changes import LevelChange, Trend, Version
from prefect_sweep.core.units import parse_percent
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.changes import percent, signed
from prefect_sweep.report.origin import origin_json
from prefect_sweep.report.provenance import date
from prefect_sweep.report.table import Table, format_number, unit_of
from prefect_sweep.store import history
from prefect_sweep.store.history import Origin
from prefect_sweep.store.runs import Run

_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 30
# The bars span at least this share of a point's level, so that noise does not look like a change.
_LEAST_SPAN = 0.3
_MOST_CHANGES = 3  # of one point, in the table


@dataclass(frozen=True)
class Entry:
    """One run in a history, or what a run had measured before an edit in place."""

    version: Version
    target: str
    origin: Origin


@dataclass(frozen=True)
class History:
    """A sweep up to one of its runs. Each trend has a level for each entry, oldest first."""

    run: Run
    entries: Sequence[Entry]
    trends: Sequence[Trend]


def read_history(connection: Connection, run: Run) -> History:
    """Traces the metric that `run` compares through that run and all before it.

    Runs at another target are listed but give no levels, since another machine is no change.
    """
    from prefect_sweep.core.analysis.regressions import trends

    plan = run.plan
    versions = [
        version
        for version in history.versions(connection, run.owner, run.name)
        if version.name.run <= run.number
    ]
    entries = [
        Entry(version.name, version.run.target_label, history.origin(connection, version))
        for version in versions
    ]
    measured = {
        version.name: version.measured(connection, plan.compare)
        if version.run.target_label == run.target_label
        else []
        for version in versions
    }
    return History(run, entries, trends(plan, measured, parse_percent(plan.regression_threshold)))


def history_json(found: History) -> dict[str, object]:
    """Returns a history in JSON's types."""
    origins = {entry.version: entry.origin for entry in found.entries}

    def change_json(change: LevelChange) -> dict[str, object]:
        commit = origins[Version(change.run, change.edit)].commit
        return asdict(change) | {"commit": commit and commit.id, "dirty": commit and commit.dirty}

    return {
        "name": found.run.name,
        "metric": found.run.plan.compare,
        "runs": [
            entry.version._asdict() | {"target": entry.target} | origin_json(entry.origin)
            for entry in found.entries
        ],
        "points": [
            {
                "parameters": trend.parameters,
                "levels": trend.levels,
                "changes": [change_json(change) for change in trend.changes],
            }
            for trend in found.trends
        ],
    }


def runs_table(found: History) -> Table:
    """Returns a row for each run, which says what else had changed since the one before."""
    rows = []
    known: dict[str, set[str]] = {}  # the latest values of each fact about the nodes
    for entry in found.entries:
        origin = entry.origin
        facts = {fact: set(values) for fact, values in origin.facts.items()}
        changed = [fact for fact in facts if known.get(fact, facts[fact]) != facts[fact]]
        known |= facts
        cells = [entry.version, date(origin.started_at), origin.commit or "", entry.target]
        rows.append([*map(one_line, cells), ", ".join(changed), f"{origin.succeeded:,}"])
    notes = []
    if edited := [entry.version for entry in found.entries if entry.version.edit]:
        notes.append(f"{edited[0]} is what run {edited[0].run} had measured before an edit.")
    if any(entry.target != found.run.target_label for entry in found.entries):
        notes.append(f"Only the runs on {found.run.target_label} count in the trends.")
    headings = ["run", "started", "commit", "target", "new on the nodes", "jobs succeeded"]
    return Table(headings, rows, len(headings) - 1, " ".join(notes))


def trends_table(found: History) -> Table:
    """Returns a row for each point, with its trend, its changes and its latest level."""
    plan = found.run.plan
    names = list(dict.fromkeys(name for trend in found.trends for name in trend.parameters))
    origins = {entry.version: entry.origin for entry in found.entries}
    rows = []
    for trend in found.trends:
        changes = [
            _describe(change, origins[Version(change.run, change.edit)])
            for change in trend.changes[-_MOST_CHANGES:]
        ]
        if len(trend.changes) > _MOST_CHANGES:
            changes.insert(0, "...")
        levels = [format_number(level) for level in trend.levels if level is not None] or [""]
        row = [one_line(trend.parameters.get(name, "")) for name in names]
        rows.append([*row, bars(trend.levels), "; ".join(changes), levels[0], levels[-1]])
    unit = unit_of(plan, plan.compare)
    metric = one_line(f"{plan.compare} ({unit})" if unit else plan.compare)
    which = "run" if len(found.entries) <= _MOST_BARS else f"of the last {_MOST_BARS} runs"
    caption = (
        f"Means of {metric}, with a bar for each {which} and a dot for no result. "
        f"A change is listed if it is clear, and over {plan.regression_threshold}."
    )
    return Table([*names, "trend", "changed", "first", "last"], rows, len(names) + 2, caption)


def bars(levels: Sequence[float | None]) -> str:
    """Draws the latest levels as a line of characters."""
    shown = levels[-_MOST_BARS:]
    known = [level for level in shown if level is not None] or [0]
    lowest = min(known)
    span = max(max(known) - lowest, _LEAST_SPAN * abs(lowest)) or 1
    top = len(_BARS) - 1
    return "".join(
        "·" if level is None else _BARS[round(min(1, (level - lowest) / span) * top)]
        for level in shown
    )


def _describe(change: LevelChange, origin: Origin) -> str:
    """Says by how much a point changed, and where, as in "+20.1% (worse) at run 5, 3f2a9c1b04"."""
    if min(change.before, change.after) > 0:
        size = percent(change.after / change.before)
    else:
        size = signed(change.after - change.before)
    when = "in small steps up to" if change.drift else "at"
    text = f"{size} ({'worse' if change.worse else 'better'}) {when} run "
    text += str(Version(change.run, change.edit))
    return f"{text}, {origin.commit}" if origin.commit else text
