"""Prints what a run has found."""

from loguru import logger

from prefect_sweep.cli import terminal
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.wording import command
from prefect_sweep.report import findings
from prefect_sweep.report.changes import alert, failed_by_regression
from prefect_sweep.report.failures import summary
from prefect_sweep.report.selection import pick_rows
from prefect_sweep.report.status import packing_hint
from prefect_sweep.report.suite_tables import overall_listing
from prefect_sweep.report.table import results_listing, results_table, to_table
from prefect_sweep.store import Store, calls, results, views
from prefect_sweep.store.runs import Run

_MOST_ROWS = 100
_MOST_SEARCHED = 10  # the best points of a search


def print_alert(run: Run, result: SweepResult) -> None:
    """Prints the run's regressions, if it has any."""
    for line in alert(run.plan, result):
        terminal.errors.print(line, style="bold red")


def print_cautions(result: SweepResult) -> None:
    """Prints the reasons to doubt the run's figures."""
    for warning in result.warnings:
        terminal.errors.print(f"caution: {warning}", style="yellow")


def print_answer(run: Run, result: SweepResult) -> None:
    """Prints the run's winners and cautions."""
    for line in findings.answer(run.plan, result):
        terminal.errors.print(line, style="bold")
    print_cautions(result)


def print_results(run: Run, result: SweepResult, most: int | None = None, more: int = 0) -> None:
    """Prints any regressions, the points, a suite's overall table, the answer and cautions.

    Each table has up to `most` rows. `more` counts the points that are left out.
    """
    print_alert(run, result)
    if run.plan.search and most:
        most = _MOST_SEARCHED
        listing = results_listing(run.plan, result)
        terminal.show_table(to_table(listing, rows=pick_rows(listing, top=most)))
    else:
        terminal.show_table(results_table(run.plan, result), most)
    if more > 0 and not run.plan.search:
        terminal.errors.print(f"... and {more:,} more: {command('results', run.name)}")
    if result.overall:
        _print_overall(run, result, most)
    print_answer(run, result)


def _print_overall(run: Run, result: SweepResult, most: int | None) -> None:
    """Prints a suite's configurations or, if there are over `most`, the best of them."""
    listing = overall_listing(run.plan, result)
    is_long = most is not None and listing.size > most
    print(flush=True)
    terminal.show_table(to_table(listing, rows=pick_rows(listing, top=most) if is_long else None))
    if is_long:
        terminal.errors.print(f"For all of them: {command('results', run.name, '--overall')}")


def print_summary(store: Store, stale: Run) -> int:
    """Prints a call's results and failures, as the store has them now. Returns the exit status."""
    with store.read() as connection:
        run = calls.reread(connection, stale)
        result = results.read(connection, run, _MOST_ROWS)
        said = "\n".join([*summary(connection, run), *packing_hint(connection, run)])
        more = views.count_points(connection, run.id, run.pinned_call) - _MOST_ROWS
    print_results(run, result, _MOST_ROWS, more)
    if result.overall:
        terminal.errors.print(f"Case by case: {command('results', run.name, '--pivot')}")
    if run.plan.search:
        terminal.errors.print(f"What matters: {command('results', run.name, '--effects')}")
    if run.plan.regions:
        terminal.errors.print(f"For each region: {command('results', run.name, '--regions')}")
    terminal.errors.print(said)
    logger.bind(summary=True).info(said)
    if result.regressions and run.plan.on_regression == "fail":
        terminal.report_error(failed_by_regression(run.name))
        return 1
    return 0 if result.succeeded and not run.incomplete else 1
