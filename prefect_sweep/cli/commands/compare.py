"""The `compare` command."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.analysis import regressions
from prefect_sweep.core.analysis.changes import Change, Version
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.units import parse_percent
from prefect_sweep.core.wording import count
from prefect_sweep.report.changes import changes_table
from prefect_sweep.report.export import to_json
from prefect_sweep.store import history, runs
from prefect_sweep.store.history import StoredVersion
from prefect_sweep.store.runs import Run


def compare(
    sweep: str,
    /,
    *numbers: str,
    threshold: str | None = None,
    json: bool = False,
    owner: str | None = None,
    common: Common = DEFAULTS,
) -> int:
    """Show how each point has changed. Exits 1 if one has clearly become worse.

    Args:
        sweep: The sweep's name.
        numbers: The earlier run and the later one; 3.1 is run 3 before its first edit. The default
            is the latest run against each point's recent good results, or the spec's reference.
        threshold: The slowdown that counts, such as 10%. The default is the spec's, or 5%.
        json: Print JSON.
        owner: Another user of a shared store.
    """
    if len(numbers) not in (0, 2):
        raise UsageError("give two runs' numbers, the earlier first, or none for the latest run")
    who = owner or runs.current_owner()
    with common.start().read() as connection:
        pair = [history.find(connection, who, sweep, _version(text)) for text in numbers]
        run = pair[1].run if pair else runs.find(connection, who, sweep)
        threshold = threshold or run.plan.regression_threshold
        try:
            share = parse_percent(threshold)
        except ValueError as error:
            raise UsageError(f"--threshold: {error}") from None
        if pair:
            compared = _two_runs(connection, pair[0], pair[1], share)
        else:
            compared = _latest_run(connection, run, share)
    found = compared.changes
    if json:
        print(to_json([asdict(change) for change in found]))
    else:
        terminal.show_table(changes_table(run.plan, found, compared.is_joint))
    for doubt in [*compared.doubts, *_gaps(found)]:
        logger.warning(doubt)
    if all(change.verdict == "not comparable" for change in found):
        raise SweepError(f"{compared.scope}, there is no point with {run.plan.compare} in common")
    worse = [change for change in found if change.verdict == "regression"]
    terminal.errors.print(
        f"{sweep}: {compared.scope}, "
        f"{count(len(worse), 'point')} of {len(found):,} clearly slowed by more than {threshold}"
    )
    return 1 if worse else 0


class _Compared(NamedTuple):
    changes: list[Change]
    scope: str  # says what was compared with what
    doubts: list[str]
    is_joint: bool  # whether the intervals hold for all points at once


def _version(text: str) -> Version:
    if not (match := re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?", text)):
        raise UsageError(f"`{text}` is not a run's number, such as 3, or 3.1 for before an edit")
    return Version(int(match[1]), int(match[2]) if match[2] else None)


def _two_runs(
    connection: Connection, old: StoredVersion, new: StoredVersion, threshold: float
) -> _Compared:
    plan = new.run.plan
    before, after = ((each.name, each.measured(connection, plan.compare)) for each in (old, new))
    changes = regressions.between(plan, before, after, threshold)
    scope = f"from run {old.name} to run {new.name}"
    return _Compared(changes, scope, _doubts(connection, old, new), is_joint=False)


def _latest_run(connection: Connection, run: Run, threshold: float) -> _Compared:
    """Judges the run as an alert does. With no results before it at its target, any run will do."""
    earlier = history.earlier_results(connection, run, with_edits=True)
    if not earlier:
        *others, latest = history.versions(connection, run.owner, run.name)
        if not others:
            raise UsageError(f"{run.name} has only one run; make another with --fresh")
        return _two_runs(connection, others[-1], latest, threshold)
    latest = StoredVersion(Version(run.number), run)
    changes = history.against(
        run, earlier, latest.measured(connection, run.plan.compare), threshold
    )
    first, last = next(iter(earlier)), next(reversed(earlier))
    if (reference := Version(run.plan.reference or 0)) in earlier:
        first = last = reference
    scope = f"from run {last}" if first == last else f"from the good runs among {first} to {last}"
    doubts = _doubts(connection, history.find(connection, run.owner, run.name, last), latest)
    return _Compared(changes, f"{scope} to run {run.number}", doubts, is_joint=True)


def _doubts(connection: Connection, old: StoredVersion, new: StoredVersion) -> list[str]:
    """What else has changed, and so may explain a difference."""
    doubts = list(history.other_changes(connection, old, new))
    was, now = old.run.target_label, new.run.target_label
    if was != now:
        doubts.insert(0, f"run {old.name} was on {was}, and run {new.name} on {now}")
    return doubts


def _gaps(found: Sequence[Change]) -> list[str]:
    """Says which points the comparison could not judge."""
    gaps = []
    if lost := [each for each in found if each.before is not None and each.after is None]:
        gaps.append(f"{count(len(lost), 'point')} had results before, and none now")
    if new := [each for each in found if each.before is None and each.after is not None]:
        gaps.append(f"{count(len(new), 'point')} had no result to compare with")
    if any(change.verdict == "one sample" for change in found):
        gaps.append("one sample can show no clear change; raise `repeats`")
    return gaps
