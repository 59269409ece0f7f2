"""The `retry` command."""

from dataclasses import replace

from loguru import logger

from prefect_sweep.api.lookup import secret_value
from prefect_sweep.backends.connect import target_of
from prefect_sweep.cli.options import DEFAULTS, Common, chosen_jobs, find_run
from prefect_sweep.cli.waiting import check_detach, wait_or_detach
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.wording import command, count
from prefect_sweep.service import hosts
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.retry import read_again, retry_jobs
from prefect_sweep.store import results, runs


def retry(
    sweep: str,
    /,
    *jobs: int,
    reprocess: bool = False,
    detach: bool = False,
    common: Common = DEFAULTS,
) -> int:
    """Run a sweep's failed and cancelled jobs again.

    Args:
        sweep: The sweep's name.
        jobs: The ids of the jobs. The default is all that failed or were cancelled.
        reprocess: Instead, read the outputs and metrics of succeeded jobs again from their files.
        detach: Submit what fits and return. `advance` does the rest.
    """
    store = common.start()
    found = find_run(store, sweep)
    numbers = chosen_jobs(store, found, jobs)
    check_detach(detach, found.backend)
    if hosts.can_move_here(found):
        found = hosts.move_here(store, found)
    if found.target != target_of(found.backend):
        raise SweepError(f"{sweep} ran on {found.target_label}; retry it there")
    if found.incomplete:
        raise SweepError(f"{sweep}: {results.INCOMPLETE}")
    log = logger.bind(sweep=sweep)
    with Caller() as caller:
        found = caller.join(store, found)
        if reprocess:
            queued = read_again(store, found, numbers, secret_value)
            log.info("read the kept files again; {} had lost theirs", count(queued, "job"))
        else:
            log.info("{} to try again", count(retry_jobs(store, found, numbers), "job"))
            if found.arguments and not found.appended:
                log.info(
                    "to use an edited spec or input, run: {}", command("run", *found.arguments)
                )
        with store.read() as connection:
            found = replace(runs.get(connection, found.id), call=found.call)
        return wait_or_detach(store, found, detach)
