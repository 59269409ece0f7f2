"""Writes a run's results once its jobs have ended."""

import time

from loguru import logger

from prefect_sweep.core.errors import SweepError
from prefect_sweep.driver.drop import drop_successes
from prefect_sweep.driver.review import review
from prefect_sweep.service import disk
from prefect_sweep.service.job_folders import publish
from prefect_sweep.store import Store, results, runs
from prefect_sweep.store.runs import Run


def conclude(store: Store, run: Run) -> None:
    """Reviews the run, stores its speedups, applies `keep` and `job_folders`, and measures it."""
    review(store, run.id)
    results.write(store, run.id, time.time())
    with store.read() as connection:
        run = runs.get(connection, run.id)
    try:
        drop_successes(store, run)
    except SweepError as error:  # the results stand, and the next call tries again
        logger.bind(sweep=run.name).warning("some files could not be dropped yet: {}", error)
    folders = run.plan.job_folders
    if folders and not run.unfinished:
        publish(store, run, folders)
    if not run.unfinished:
        disk.record(store, run)
