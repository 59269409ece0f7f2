"""What a step costs, counted in the database's own instructions and in directory listings."""

import os
import time

from sqlalchemy import event

from benchmarks.model import Files, Scheduler
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.step import Driver
from prefect_sweep.planning.load import load
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store


def test_a_step_costs_no_more_after_many_jobs_have_finished(tmp_path):
    store, work = open_store(f"sqlite:///{tmp_path}/store.db"), [0]

    def count():
        work[0] += 1

    event.listen(store.engine, "checkout", lambda raw, *_: raw.set_progress_handler(count, 100))
    backend = {"max_jobs": 20, "slots": 20, "workdir": str(tmp_path)}
    spec = {"command": "x", "repeats": 4000, "max_failures": 1, "backend": backend}
    run = enqueue_sweep(store, load(spec, None), secret_from_environment)
    driver = Driver(
        DriverContext(store, Scheduler(run.cluster), workspace=Files()),
        run.owner,
        run.target,
        run.cluster,
    )
    costs = []
    while driver.step({run.id: True}).changed:
        costs.append(work[0])
        work[0] = 0
    assert len(costs) > 190
    assert 0 < max(costs[-20:]) < 1.5 * max(costs[5:25]) < 3 * max(costs[-20:])


def test_a_directory_is_listed_again_only_when_it_has_changed(tmp_path, monkeypatch):
    batch, files, listings, now = Batch("t", str(tmp_path), Request(), 1, 0), Workspace(), [], [0]
    batch.directory.mkdir(parents=True)
    os.utime(batch.directory, (0, 0))
    scandir = os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
        patch.setattr(time, "monotonic", lambda: now[0])
        for now[0] in range(0, 30, 3):
            assert not files.listing(batch, anew=False).exits
        assert len(listings) == 2
        (batch.directory / "0.0.exit").touch()
        assert files.listing(batch, anew=False).exits == {(0, 0)}
