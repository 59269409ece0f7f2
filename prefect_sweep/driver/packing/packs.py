"""Puts waiting jobs into packs, and works out which workers those need."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import median

from sqlalchemy import Connection

from prefect_sweep.backends.batch import AssignedJob, Member, WorkerBatch
from prefect_sweep.core.jobs import packing
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.driver import intents
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.intents import Intent
from prefect_sweep.driver.live import read_batch
from prefect_sweep.driver.packing import pools
from prefect_sweep.store import queue, runs, workers
from prefect_sweep.store.runs import Run

# More would put too many files in one directory.
LARGEST_PACK = 1000
# Local jobs are packed unasked when many wait, and the latest few took less than this in seconds.
_SHORT, _FEW, _MANY = 0.1, 8, 64


@dataclass(frozen=True)
class WorkerDemand:
    """Workers that a lane could use."""

    pool: str
    request: Request
    count: int
    fair_share: int  # where jobs are dealt out: each worker's share of the lane's


def may_pack(run: Run) -> bool:
    """Timed local jobs go one by one, and so do those that `max_failures` may yet spare."""
    unasked = run.is_local and not (run.plan.seeks_winner or run.plan.max_failures)
    return bool(unasked or workers_of(run.backend))


def reserve(context: DriverContext, run: Run, epoch: int) -> Intent | None:
    """The next pack. It takes no room at the target: its workers will."""
    now = context.clock()
    with context.store.read() as connection:
        if not queue.waiting_jobs(connection, run.id, now, 1):
            return None
        if run.is_local and not _pays_locally(connection, run, now):
            return None
    with context.store.write() as connection:
        run = runs.get(connection, run.id)
        waiting = intents.next_jobs(connection, run, now, None, LARGEST_PACK)
        request = waiting and Request.decode(waiting[0].request)
        if not request or (run.is_local and request.gpus):
            return None
        if not (pool := pools.pool_of(run, request)):
            return None
        intent = intents.of_jobs(connection, run, epoch, [(job, ()) for job in waiting], now, pool)
    return intents.committed(context, intent)


def _pays_locally(connection: Connection, run: Run, now: float) -> bool:
    spans = queue.latest_spans(connection, run.id, _FEW)
    if len(spans) < _FEW or median(spans) > _SHORT:
        return False
    if queue.count_live(connection, run.id) > LARGEST_PACK:
        return False
    first = queue.waiting_jobs(connection, run.id, now, 1)[0]
    return len(queue.waiting_jobs(connection, run.id, now, _MANY, first.request)) == _MANY


def worker_demand(connection: Connection, run: Run, most: int) -> WorkerDemand | None:
    stated = workers_of(run.backend)
    if not (run.has_live_attempts and (stated or run.is_local)):
        return None
    staff = workers.live(connection, run.id)
    free = stated.count - len(staff) if stated else most
    if free <= 0:
        return None
    present = Counter(worker.pool for worker in staff if not worker.stop)
    demands = {
        demand.pool: demand
        for demand in workers.backlogs(connection, run.id)
        if demand.pool == pools.pool_of(run, Request.decode(demand.request))
    }
    needs = {
        pool: demand.without_worker
        if Request.decode(demand.request).transfer
        else min(demand.without_worker, max(0, demand.attempts - present[pool]))
        for pool, demand in demands.items()
    }
    # The lane with the fewest workers goes first, so that each gets its share.
    ordered = dict(sorted(needs.items(), key=lambda need: present[need[0]]))
    for pool, count in packing.share(min(free, most), ordered).items():
        request = pools.allocation_of(run.backend, Request.decode(demands[pool].request))
        assert request, "or it would have no lane"
        return WorkerDemand(
            pool, request, count, math.ceil(demands[pool].attempts / (present[pool] + count))
        )
    return None


def reserve_workers(
    connection: Connection, run: Run, epoch: int, wanted: WorkerDemand, count: int, now: float
) -> Intent | None:
    """Where no file system is shared, each worker's jobs are settled here."""
    jobs, hands = [], [list[int]()] * count
    if wanted.request.transfer:
        jobs = workers.unassigned(connection, run.id, wanted.pool)
        hands = packing.assign([job.losses for job in jobs], count, wanted.fair_share)
    if not hands:
        return None
    intent = intents.begin(
        connection, run, epoch, wanted.request, len(hands), now, WorkerBatch, wanted.pool
    )
    workers.add(connection, run.id, intent.batch_id, len(hands))
    rows = [
        {"attempt": jobs[at].id, "worker": f"{intent.batch.token}.{index}"}
        for index, hand in enumerate(hands)
        for at in hand
    ]
    if rows:
        queue.change_attempts(connection, rows)
    pack_of = cache(partial(read_batch, connection))

    def dealt(job: workers.UnassignedAttempt) -> AssignedJob:
        member = Member(job.job, job.repeat, job.number, Recipe.decode(job.recipe))
        return AssignedJob(pack_of(job.batch_id), job.member, member)

    return replace(
        intent,
        hands=[[dealt(jobs[at]) for at in hand] for hand in hands],
        assigned_from=list({job.batch_id for job in jobs}),
    )
