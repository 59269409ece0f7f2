"""The `advance` command."""

from prefect_sweep.api.lookup import secret_value
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.cli.waiting import report_step
from prefect_sweep.service.advance import advance_runs


def advance(*, common: Common = DEFAULTS) -> int:
    """Take one step for each of your unfinished cluster sweeps. Made for cron."""
    store = common.start()
    return report_step(store, advance_runs(store, secret_value))
