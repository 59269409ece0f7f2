"""The `results` command."""

from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.cli.summary import print_results
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import UNFINISHED
from prefect_sweep.core.wording import describe_states
from prefect_sweep.report import export, findings
from prefect_sweep.store import Store, measurements, runs
from prefect_sweep.store import results as stored
from prefect_sweep.store.runs import Run


def results(
    sweep: str,
    /,
    *,
    form: Annotated[Literal["table", "json", "csv", "tfs"], Parameter(name="--format")] = "table",
    regions: bool = False,
    choices: bool = False,
    run: int | None = None,
    owner: str | None = None,
    common: Common = DEFAULTS,
) -> None:
    """Show a sweep's metrics and speedups, one row for each point.

    Args:
        sweep: The sweep's name.
        form: How to print them.
        regions: Show each region of each point instead.
        choices: Show only the best point for each region, for a sweep that combines them.
        run: An earlier run's number.
        owner: Another user of a shared store.
    """
    store = common.start()
    with store.read() as connection:
        found = runs.find(connection, owner or runs.current_owner(), sweep, run)
        result = stored.read(connection, found)
    if regions or choices:
        _print_regions(store, found, form, choices)
    elif form == "table":
        print_results(found, result)
    elif form == "json":
        print(export.results_json(result))
    else:
        print(export.format_table(export.results_rows(found.plan, result), form, sweep), end="")
    if found.incomplete and (regions or choices or form != "table"):
        terminal.errors.print(f"{sweep}: {stored.INCOMPLETE}")
    if any(result.counts[state] for state in UNFINISHED) or found.has_unread_jobs:
        terminal.errors.print(f"{sweep} is not finished: {describe_states(result.counts)}")


def _print_regions(store: Store, run: Run, form: str, only_choices: bool) -> None:
    """Prints the time of each region of each point, or only the best point for each region."""
    if not run.plan.regions:
        raise UsageError(f"{run.name} has no regions; add `regions: true` and run it again")
    with store.read() as connection:
        rows, combinations = measurements.compare_regions(connection, run)
    chosen = [choice for combination in combinations for choice in combination.choices]
    if form == "json":
        items = combinations if only_choices else rows
        print(export.to_json([asdict(item) for item in items]))
    elif form != "table":
        table = export.regions_rows(run.plan, chosen if only_choices else rows)
        print(export.format_table(table, form, run.name), end="")
    else:
        if not only_choices:
            terminal.show_table(findings.regions_table(run.plan, rows))
        print(*findings.choices(run.plan, combinations), sep="\n")
