"""The `results` command."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.cli.summary import print_alert, print_answer, print_cautions
from prefect_sweep.core.analysis.regions import Choice, RegionResult
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import UNFINISHED
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.wording import describe_states
from prefect_sweep.report import export, findings
from prefect_sweep.report.columns import Column, Listing
from prefect_sweep.report.effects import NONE_STANDS_OUT, effects_listing, effects_of
from prefect_sweep.report.markup import to_latex, to_markdown
from prefect_sweep.report.selection import pick_columns, pick_rows
from prefect_sweep.report.suite_tables import overall_listing, pivot_listing
from prefect_sweep.report.table import Table, results_listing, to_table
from prefect_sweep.store import Store, measurements, runs
from prefect_sweep.store import results as stored
from prefect_sweep.store.runs import Run

Format = Literal["table", "json", "csv", "tfs", "markdown", "latex"]

_LISTINGS = {"points": results_listing, "overall": overall_listing, "pivot": pivot_listing}
_MARKUP = {"markdown": to_markdown, "latex": to_latex}


@Parameter(name="*", group="Rows and columns")
@dataclass(frozen=True, kw_only=True)
class Selection:
    """
    Args:
        sort: Sort by these columns, as in A,B. Figures go best first, and parameters lowest first.
        reverse: Sort the other way.
        top: Show only this many rows: the best, unless --sort is given.
        columns: Show only these columns, in this order, as in A,B.
    """

    sort: str | None = None
    reverse: bool = False
    top: int | None = None
    columns: str | None = None


_EVERYTHING = Selection()


def results(
    sweep: str,
    /,
    *,
    form: Annotated[Format, Parameter(name="--format")] = "table",
    overall: bool = False,
    pivot: bool = False,
    effects: bool = False,
    regions: bool = False,
    choices: bool = False,
    run: int | None = None,
    owner: str | None = None,
    selection: Selection = _EVERYTHING,
    common: Common = DEFAULTS,
) -> None:
    """Show a sweep's metrics and speedups, one row for each point.

    Args:
        sweep: The sweep's name.
        form: How to print them.
        overall: Show each configuration's mean over all cases, for a sweep with `across`.
        pivot: Show cases by configurations, for a sweep with `across`.
        effects: Show which parameters matter, and the best value of each.
        regions: Show each region of each point instead.
        choices: Show only the best point for each region, for a sweep that combines them.
        run: An earlier run's number.
        owner: Another user of a shared store.
    """
    view = _view(overall=overall, pivot=pivot, effects=effects, regions=regions or choices)
    if view == "regions" and selection != _EVERYTHING:
        raise UsageError(
            "--sort, --reverse, --top and --columns do not apply to --regions or --choices"
        )
    store = common.start()
    with store.read() as connection:
        found = runs.find(connection, owner or runs.current_owner(), sweep, run)
        result = stored.read(connection, found)
    is_for_people = form == "table" or form in _MARKUP
    if view == "regions":
        _print_regions(store, found, form, choices)
    elif view == "effects":
        _print_effects(store, found, form, selection)
    elif is_for_people:
        _print_for_people(found, result, view, form, selection)
    else:
        _print_for_programs(found, result, view, form, selection)
    if found.incomplete and (
        view in ("regions", "effects") or not is_for_people
    ):  # else it is a caution
        terminal.errors.print(f"{sweep}: {stored.INCOMPLETE}")
    if any(result.counts[state] for state in UNFINISHED) or found.has_unread_jobs:
        terminal.errors.print(f"{sweep} is not finished: {describe_states(result.counts)}")


def _view(**asked: bool) -> str:
    """Returns the name of the one table that was asked for, or "points" if none was."""
    views = [name for name, is_asked in asked.items() if is_asked]
    if len(views) > 1:
        raise UsageError(
            "give only one of --overall, --pivot, --effects and --regions or --choices"
        )
    return views[0] if views else "points"


def _select(listing: Listing, selection: Selection) -> tuple[list[Column] | None, list[int]]:
    """Returns the columns that were named, if any were, and the rows to print."""
    columns = None
    if selection.columns is not None:
        columns = pick_columns(listing, selection.columns, "--columns")
    return columns, pick_rows(listing, selection.sort, selection.top, selection.reverse)


def _print_for_people(
    run: Run, result: SweepResult, view: str, form: str, selection: Selection
) -> None:
    """Prints a table, with any regressions before it and any cautions after it."""
    listing = _LISTINGS[view](run.plan, result)
    table = to_table(listing, *_select(listing, selection))
    print_alert(run, result)
    _print_table(run, table, form)
    if form == "table":
        print_answer(run, result)
    else:
        print_cautions(result)


def _print_table(run: Run, table: Table, form: str) -> None:
    if form in _MARKUP:
        print(_MARKUP[form](table, f"Sweep {run.name}, run {run.number}."), flush=True)
    else:
        terminal.show_table(table)


def _print_for_programs(
    run: Run, result: SweepResult, view: str, form: str, selection: Selection
) -> None:
    """Prints JSON, CSV or TFS."""
    listing = _LISTINGS[view](run.plan, result)
    columns, rows = _select(listing, selection)
    rows = listing.with_footer(rows)
    if form == "json":
        if columns or view == "pivot":
            print(export.columns_json(columns or listing.columns, rows))
        elif view == "overall":
            print(export.overall_json(result, rows))
        else:
            print(export.results_json(result, rows))
        return
    if columns or view != "points":
        headings, cells = export.columns_rows(columns or listing.columns, rows)
    else:
        headings, every_row = export.results_rows(run.plan, result)
        cells = [every_row[row] for row in rows]
    print(export.format_table((headings, cells), form, run.name), end="")


def _print_effects(store: Store, run: Run, form: str, selection: Selection) -> None:
    """Prints each parameter's share of the variation in the compared metric."""
    with store.read() as connection:
        points = list(measurements.compared(connection, run).values())
    listing = effects_listing(run.plan, effects_of(run.plan, points))
    columns, rows = _select(listing, selection)
    if form == "json":
        print(export.columns_json(columns or listing.columns, rows))
    elif form not in ("table", *_MARKUP):
        table = export.columns_rows(columns or listing.columns, rows)
        print(export.format_table(table, form, run.name), end="")
    elif rows:
        _print_table(run, to_table(listing, columns, rows), form)
    if not rows:
        terminal.errors.print(NONE_STANDS_OUT)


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
    elif form in _MARKUP:
        shown = _as_regions(chosen) if only_choices else rows
        _print_table(run, findings.regions_table(run.plan, shown), form)
    elif form != "table":
        table = export.regions_rows(run.plan, chosen if only_choices else rows)
        print(export.format_table(table, form, run.name), end="")
    else:
        if not only_choices:
            terminal.show_table(findings.regions_table(run.plan, rows))
        print(*findings.choices(run.plan, combinations), sep="\n")


def _as_regions(choices: Sequence[Choice]) -> list[RegionResult]:
    return [
        RegionResult(
            each.parameters, each.file, each.region, "measured", each.seconds, each.speedup
        )
        for each in choices
    ]
