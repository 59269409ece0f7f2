"""The `cancel` command."""

from loguru import logger

from prefect_sweep.api.lookup import secret_value
from prefect_sweep.cli.options import DEFAULTS, Common, chosen_jobs, find_run
from prefect_sweep.core.wording import count
from prefect_sweep.service.cancel import cancel_run


def cancel(sweep: str, /, *jobs: int, force: bool = False, common: Common = DEFAULTS) -> None:
    """Cancel a sweep's jobs, and wait until they have stopped.

    Args:
        sweep: The sweep's name.
        jobs: The ids of the jobs. The default is all that are unfinished.
        force: If they cannot be stopped, as when their cluster is gone, give them up all the same.
    """
    store = common.start()
    run = find_run(store, sweep)
    cancelled = cancel_run(store, run, chosen_jobs(store, run, jobs), secret_value, force)
    logger.bind(sweep=sweep).info("cancelled {}", count(cancelled, "job"))
