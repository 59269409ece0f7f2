"""Waits for a run, or takes one step of it with --detach, and reports how that went."""

from loguru import logger

from prefect_sweep.api.lookup import secret_value
from prefect_sweep.cli import terminal
from prefect_sweep.cli.summary import print_summary
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.core.wording import command
from prefect_sweep.driver.watch import Watch
from prefect_sweep.report.changes import alert, failed_by_regression
from prefect_sweep.report.failures import summary
from prefect_sweep.service import advance
from prefect_sweep.service.conclude import conclude
from prefect_sweep.store import Store, results, runs
from prefect_sweep.store.runs import Run


def report_step(store: Store, advanced: advance.Advanced) -> int:
    """Writes the results of the runs that have ended, and logs their summaries.

    Raises SweepError if a run had an error, or a regression that fails it. Otherwise it returns 0.
    """
    errors = list(advanced.errors)
    for ended in advanced.ended:
        conclude(store, ended)
        with store.read() as connection:
            alerts = alert(ended.plan, results.read(connection, runs.get(connection, ended.id), 1))
            lines = [*alerts, *summary(connection, ended)]
        if alerts and ended.plan.on_regression == "fail":
            errors.append(failed_by_regression(ended.name))
        if ended.incomplete:
            lines.append(results.INCOMPLETE)
        logger.log("WARNING" if len(lines) > 1 else "INFO", "\n".join(lines))
    if errors:
        raise SweepError("\n".join(errors))
    return 0


def check_detach(detach: bool, backend: BackendConfig) -> None:
    """Raises UsageError if `--detach` was given for a backend that needs a waiting process."""
    if detach and backend.why_not_detached:
        raise UsageError(backend.why_not_detached)


def wait_or_detach(store: Store, run: Run, detach: bool) -> int:
    """Waits for a call's jobs, or takes one step with `detach`. Returns the exit status.

    The summary is printed if the jobs have ended.
    """
    if detach:
        advanced = advance.advance_runs(store, secret_value, run)
        if advanced.errors or not advanced.ended:
            report_step(store, advanced)
            logger.info("Move it on with `{}`; see `{}`.", command("advance"), command("status"))
            return 0
    else:
        with terminal.live_progress(), Watch(store, run, secret_value) as watch:
            watch.finished.result()
    conclude(store, run)
    return print_summary(store, run)
