"""Prints what a run has found."""

from loguru import logger

from prefect_sweep.cli import terminal
from prefect_sweep.core.results import SweepResult
from prefect_sweep.core.wording import command
from prefect_sweep.report import findings
from prefect_sweep.report.changes import alert, failed_by_regression
from prefect_sweep.report.failures import summary
from prefect_sweep.report.status import packing_hint
from prefect_sweep.report.table import results_table
from prefect_sweep.store import Store, calls, results, views
from prefect_sweep.store.runs import Run

_MOST_ROWS = 100


def print_alert(run: Run, result: SweepResult) -> None:
    """Prints the run's regressions, if it has any."""
    for line in alert(run.plan, result):
        terminal.errors.print(line, style="bold red")


def print_results(run: Run, result: SweepResult, most: int | None = None, more: int = 0) -> None:
    """Prints up to `most` rows of results, the answer and cautions. `more` counts other points."""
    print_alert(run, result)
    terminal.show_table(results_table(run.plan, result), most)
    if more > 0:
        terminal.errors.print(f"... and {more:,} more: {command('results', run.name)}")
    for line in findings.answer(run.plan, result):
        terminal.errors.print(line, style="bold")
    for warning in result.warnings:
        terminal.errors.print(f"caution: {warning}", style="yellow")


def print_summary(store: Store, stale: Run) -> int:
    """Prints a call's results and failures, as the store has them now. Returns the exit status."""
    with store.read() as connection:
        run = calls.reread(connection, stale)
        result = results.read(connection, run, _MOST_ROWS)
        said = "\n".join([*summary(connection, run), *packing_hint(connection, run)])
        more = views.count_points(connection, run.id, run.pinned_call) - _MOST_ROWS
    print_results(run, result, _MOST_ROWS, more)
    if run.plan.regions:
        terminal.errors.print(f"For each region: {command('results', run.name, '--regions')}")
    terminal.errors.print(said)
    logger.bind(summary=True).info(said)
    if result.regressions and run.plan.on_regression == "fail":
        terminal.report_error(failed_by_regression(run.name))
        return 1
    return 0 if result.succeeded and not run.incomplete else 1
