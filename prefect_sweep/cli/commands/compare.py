"""The `compare` command."""

from dataclasses import asdict

from loguru import logger

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.analysis.changes import Change
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.units import parse_percent
from prefect_sweep.core.wording import count
from prefect_sweep.report.export import to_json
from prefect_sweep.report.findings import changes_table
from prefect_sweep.store import measurements, runs
from prefect_sweep.store.runs import Run


def compare(
    sweep: str,
    /,
    *numbers: int,
    threshold: str | None = None,
    json: bool = False,
    owner: str | None = None,
    common: Common = DEFAULTS,
) -> int:
    """Show each point's change between two runs. Exits 1 if one has clearly become slower.

    Args:
        sweep: The sweep's name.
        numbers: The earlier run and the later one. The default is the last two.
        threshold: The slowdown that counts, such as 10%. The default is the spec's, or 5%.
        json: Print JSON.
        owner: Another user of a shared store.
    """
    if len(numbers) not in (0, 2):
        raise UsageError("give two runs' numbers, the earlier first, or none for the last two")
    with common.start().read() as connection:
        who = owner or runs.current_owner()
        if numbers:
            pair = [runs.find(connection, who, sweep, number) for number in numbers]
        else:
            pair = runs.named(connection, who, sweep)[-2:]
        if len(pair) < 2:
            raise UsageError(f"{sweep} has only one run; make another with --fresh")
        old, new = pair
        threshold = threshold or new.plan.regression_threshold
        try:
            share = parse_percent(threshold)
        except ValueError as error:
            raise UsageError(f"--threshold: {error}") from None
        found = measurements.changes_between(connection, old, new, share)
    if json:
        print(to_json([asdict(change) for change in found]))
    else:
        terminal.show_table(changes_table(new.plan, found))
    _warn_of_doubts(old, new, found)
    if all(change.slowdown is None for change in found):
        raise SweepError(
            f"runs {old.number} and {new.number} have no point with {new.plan.compare} in common"
        )
    worse = [change for change in found if change.verdict == "regression"]
    terminal.errors.print(
        f"{sweep}: from run {old.number} to run {new.number}, "
        f"{count(len(worse), 'point')} of {len(found):,} clearly slowed by more than {threshold}"
    )
    return 1 if worse else 0


def _warn_of_doubts(old: Run, new: Run, found: list[Change]) -> None:
    """Warns of what makes the comparison less telling than it looks."""
    if old.target_label != new.target_label:
        logger.warning(
            "run {} was on {}, and run {} on {}",
            old.number,
            old.target_label,
            new.number,
            new.target_label,
        )
    lost = [change for change in found if change.before is not None and change.after is None]
    if lost:
        logger.warning(
            "{} had results in run {}, and none now", count(len(lost), "point"), old.number
        )
    if any(change.verdict == "one sample" for change in found):
        logger.warning("one sample can show no clear change; raise `repeats`")
