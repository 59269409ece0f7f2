"""Drives a sweep against a scheduler that exists only in memory and ends every job at once.

The spec, the store and the driver are the real ones. It prints the CPU seconds of each part.
"""

import json
import sys
import time
from collections.abc import Sequence
from itertools import count

from loguru import logger

from prefect_sweep.backends.base import Backend, Observation, Receipt
from prefect_sweep.backends.batch import Batch, Members
from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.backends.workspace import BatchListing, Workspace
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.exit_record import ExitRecord, parse_record
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.step import Driver
from prefect_sweep.planning.load import load
from prefect_sweep.service.conclude import conclude
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store

_SUCCESS = parse_record("stage=done\nstatus=0\ntimes=1.0 1.0 0.0")


class Scheduler(Backend):
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster

    def site(self) -> Site:
        return Site(self._cluster, 1000)

    def render(self, batch: Batch, members: Sequence[object]) -> dict[str, str]:
        return {}

    def submit(self, batch: Batch, environment: object) -> Receipt:
        return Receipt([f"{batch.token}_{member}" for member in range(batch.size)])

    def observe(self, members: Members) -> Observation:
        return Observation()

    def cancel(self, members: Members) -> None:
        raise AssertionError("nothing is cancelled here")


class Files(Workspace):
    def write(self, *_: object) -> None:
        pass

    def listing(self, batch: Batch, anew: bool = True) -> BatchListing:
        members = {(member, 0) for member in range(batch.size)}
        return BatchListing(members, members, dict.fromkeys(range(batch.size), 0))

    def record(self, batch: Batch, member: int, restart: int) -> ExitRecord | None:
        return _SUCCESS


def main(spec: str) -> None:
    logger.remove()
    store, began = open_store(), time.process_time()
    run = enqueue_sweep(store, load(spec, str), secret_from_environment)
    enqueued = time.process_time()
    clock = count(int(time.time())).__next__
    context = DriverContext(
        store, Scheduler(run.cluster or "model"), workspace=Files(), clock=clock
    )
    driver = Driver(context, run.owner, run.target, run.cluster)
    while driver.step({run.id: True}).changed:
        pass
    conclude(store, run)
    print(json.dumps({"enqueue": enqueued - began, "rest": time.process_time() - enqueued}))


if __name__ == "__main__":
    main(sys.argv[1])
