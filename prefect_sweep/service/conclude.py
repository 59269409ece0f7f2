"""Writes a run's results once its jobs have ended."""

import time

from prefect_sweep.driver.review import review
from prefect_sweep.service.job_folders import publish
from prefect_sweep.store import Store, results, runs
from prefect_sweep.store.runs import Run


def conclude(store: Store, run: Run) -> None:
    """Reviews the run, stores its speedups and, if it has finished, fills its `job_folders`."""
    review(store, run.id)
    results.write(store, run.id, time.time())
    with store.read() as connection:
        run = runs.get(connection, run.id)
    folders = run.plan.job_folders
    if folders and not run.unfinished:
        publish(store, run, folders)
