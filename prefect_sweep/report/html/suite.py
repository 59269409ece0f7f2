"""A suite's tables, cut to what a page can hold."""

from dataclasses import replace

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.wording import command
from prefect_sweep.report.charts.marks import spread
from prefect_sweep.report.suite_tables import overall_table, pivot_table
from prefect_sweep.report.table import Table

_MOST_ROWS = 200
_MOST_CONFIGURATIONS = 20  # each is a column of the table by case


def suite_tables(plan: StoredPlan, result: SweepResult) -> list[tuple[str, Table]]:
    """Returns a suite's tables, each with its heading, or none for another sweep.

    A table that does not fit has no rows, and its caption says where to find it.
    """
    if not result.overall:
        return []
    ranks = [each.rank for each in result.overall]
    winners = {row for row, rank in enumerate(ranks) if rank == "best"}
    overall = _cut(overall_table(plan, result), winners, _command(result, "--overall"))
    return [("Overall", overall), (f"By {' and '.join(plan.across)}", _by_case(plan, result))]


def _by_case(plan: StoredPlan, result: SweepResult) -> Table:
    whole = _command(result, "--pivot")
    if len(result.overall) > _MOST_CONFIGURATIONS:
        return Table([], [], 0, f"For a column for each of so many configurations: {whole}")
    try:
        return _cut(pivot_table(plan, result), set(), whole)
    except UsageError as error:
        return Table([], [], 0, f"{error}")


def _cut(table: Table, winners: set[int], whole: str) -> Table:
    """Keeps the winners' rows and an even spread of the others, which includes the last."""
    kept = spread(range(len(table.rows)), _MOST_ROWS, winners.__contains__)
    if len(kept) == len(table.rows):
        return table
    caption = f"{table.caption} These are {len(kept)} of {len(table.rows):,} rows. For all: {whole}"
    return replace(table, rows=[table.rows[row] for row in kept], caption=caption)


def _command(result: SweepResult, option: str) -> str:
    return command("results", result.name, "--run", result.run, option)
