"""The `ledger` commands."""

from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App
from loguru import logger

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.errors import UsageError

if TYPE_CHECKING:
    from prefect_sweep.backends.ray.api import JobsApi

app = App(name="ledger", help="Keep YAML files that track Ray jobs up to date.")


@app.command
def sync(
    ledger: str,
    /,
    *ids: str,
    address: str | None = None,
    headers: str | None = None,
    verify: str = "true",
    config: Path | None = None,
    dry_run: bool = False,
    common: Common = DEFAULTS,
) -> int:
    """Update the status of Ray jobs in a ledger, and add the jobs that it lacks.

    Args:
        ledger: The ledger's file, or `match` to choose each job's by the rules in the config.
        ids: Submission ids, a .txt or .list file of them, or `all` for the whole cluster.
        address: Ray's dashboard. The default is DASHBOARD_ADDRESS, then Ray's own variables.
        headers: HTTP headers for Ray, as a JSON object.
        verify: Whether to check the server's certificate (true or false), or the path of a CA.
        config: A YAML file of patterns, rewrites of group names, and rules for `match`.
        dry_run: Show the difference and write nothing.
    """
    from prefect_sweep.backends.ray.access import open_api, parse_headers
    from prefect_sweep.backends.ray.values import to_verify
    from prefect_sweep.contrib.ledger import sync as syncing

    common.start_logging()
    given = None if headers is None else parse_headers(headers, "--headers")

    def connect() -> "JobsApi":
        return open_api(syncing.dashboard_address(address), given, to_verify(verify))

    report = syncing.sync(ledger, ids, connect, config, dry_run)
    if dry_run:
        print(report.difference, end="", flush=True)
    elif report.changes:
        rows = [
            (change.job_id, change.outcome, change.status, str(change.ledger))
            for change in report.changes
        ]
        terminal.print_table(("submission id", "entry", "status", "ledger"), rows, range(0))
    for complaint in report.complaints():
        terminal.report_error(complaint)
    terminal.errors.print(report.summary())
    logger.bind(summary=True).info(report.summary())
    if any(isinstance(error, UsageError) for error in report.errors):
        return 2
    return 1 if report.complaints() else 0
