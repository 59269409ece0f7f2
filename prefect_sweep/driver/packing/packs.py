"""Puts waiting jobs into packs, and works out which workers those need.

Both go to the driver as an `Intent`, which it sends like any other.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from statistics import median

from sqlalchemy import Connection

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.batch import AssignedJob, Assignments, Member, Pack, WorkerBatch
from prefect_sweep.core.jobs import packing
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.driver import intents
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.intents import Affected, Intent, LimitsOf
from prefect_sweep.driver.live import Live, read_batch
from prefect_sweep.driver.packing import pools
from prefect_sweep.node import layout
from prefect_sweep.store import queue, runs, workers
from prefect_sweep.store.columns import AttemptColumns
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import PoolBacklog, UnassignedAttempt

# More would put too many files in one directory.
LARGEST_PACK = 1000
# Local jobs are packed unasked when this many alike are waiting, and the median of this many
# latest attempts took at most this many seconds.
_MANY_JOBS = 64
_LATEST_ATTEMPTS = 8
_SHORT_SECONDS = 0.1


@dataclass(frozen=True)
class PackIntent(Intent):
    """The intent for a pack, which is written and never submitted."""

    promises_more: bool = False  # whether workers should wait for another pack after this one

    kind = Pack

    def render(self, backend: Backend, limits_of: LimitsOf) -> dict[str, str]:
        return {layout.MORE: ""} if self.promises_more else {}

    def confirm(self, connection: Connection, native_ids: Sequence[str]) -> None:
        queue.confirm_pack(connection, self.batch_id)


@dataclass(frozen=True)
class WorkersIntent(Intent):
    """The intent for a batch of workers."""

    assignments: Assignments = ()
    pack_ids: Sequence[int] = ()  # of the packs that the assigned jobs come from

    kind = WorkerBatch

    @property
    def changed_batches(self) -> list[int]:
        return [self.batch_id, *self.pack_ids]

    def recipes_by_root(self) -> dict[str, list[Recipe]]:
        recipes = super().recipes_by_root()
        for job in chain.from_iterable(self.assignments):
            recipes.setdefault(job.pack.root, []).append(job.member.recipe)
        return recipes

    def render(self, backend: Backend, limits_of: LimitsOf) -> dict[str, str]:
        return pools.worker_files(
            backend, self.run.backend, self.batch, self.assignments, limits_of
        )

    def confirm(self, connection: Connection, native_ids: Sequence[str]) -> None:
        workers.confirm(connection, self.batch_id, native_ids)

    def if_withdrawn(self, live: Live) -> Affected:
        """The workers, and the attempts that were assigned to them."""
        own = [worker for worker in live.workers if worker.batch_id == self.batch_id]
        names = {worker.name for worker in own}
        return Affected([each for each in live.all_attempts if each.worker in names], own)

    def if_rejected(self, live: Live) -> Affected:
        """If the pool has no other worker, also its unassigned attempts: none will ever run."""
        affected, pool = self.if_withdrawn(live), self.batch.pool
        of_pool = [worker for worker in live.workers if worker.pool == pool and not worker.stop]
        if len(of_pool) > len(affected.workers):
            return replace(affected, can_run_elsewhere=True)
        unassigned = [
            attempt
            for attempt in live.all_attempts
            if live.batches[attempt.batch_id].pool == pool and not attempt.worker
        ]
        return replace(affected, attempts=[*affected.attempts, *unassigned])


@dataclass(frozen=True)
class WorkerDemand:
    """More workers that one pool could use."""

    pool: str
    request: Request  # of each worker
    count: int
    fair_share: int  # the pool's jobs for each of its workers, where jobs are assigned


def reserve_pack(context: DriverContext, run: Run, epoch: int, stays: bool) -> Intent | None:
    """Commits the intent for a run's next pack, if it has jobs to pack. Raises LeaseLost.

    `stays` says whether the driver will soon take another step, and so can write more packs then.
    """
    if not _may_pack(run):
        return None
    now = context.clock()
    with context.store.read() as connection:  # spares the write lock on most steps
        if not queue.waiting_jobs(connection, run.id, now, 1):
            return None
        if run.is_local and not _pays_locally(connection, run, now):
            return None
    with context.store.write() as connection:
        run = runs.get(connection, run.id)
        size, most_live = LARGEST_PACK, intents.MOST_LIVE
        if stays and run.plan.keep == "failures":
            size = packing.SMALL_PACK
            most_live = min(most_live, packing.few_live_jobs(workers_of(run.backend)))
        waiting = intents.next_jobs(connection, run, now, None, size, most_live)
        if not waiting:
            return None
        request = Request.decode(waiting[0].request)
        if run.is_local and request.gpus:  # GPUs are given out job by job
            return None
        pool = pools.pool_of(run, request)
        if not pool:
            return None
        jobs = [(job, ()) for job in waiting]
        intent = PackIntent.of_jobs(connection, run, epoch, jobs, now, pool)
        if stays and not run.is_local:  # a local worker is replaced at once
            following = queue.waiting_jobs(connection, run.id, now, 1)
            if following and following[0].request == waiting[0].request:
                intent = replace(intent, promises_more=True)
    context.live.committed(run.id, intent.revision, intent.changed_batches)
    return intent


def _may_pack(run: Run) -> bool:
    """Whether the spec asks for workers, or its local jobs could be packed unasked.

    Local jobs go one by one if their times are compared, or if `max_failures` may yet spare them.
    """
    if workers_of(run.backend):
        return True
    return run.is_local and not (run.plan.compares_points or run.plan.max_failures)


def _pays_locally(connection: Connection, run: Run, now: float) -> bool:
    """Whether local jobs are so many and so short that starting each takes most of the time."""
    seconds = queue.latest_spans(connection, run.id, _LATEST_ATTEMPTS)
    if len(seconds) < _LATEST_ATTEMPTS or median(seconds) > _SHORT_SECONDS:
        return False
    if queue.count_live(connection, run.id) > LARGEST_PACK:
        return False
    [first] = queue.waiting_jobs(connection, run.id, now, 1)
    return len(queue.waiting_like(connection, run.id, now, _MANY_JOBS, first)) == _MANY_JOBS


def worker_demand(
    connection: Connection, run: Run, most: int | None, max_batch: int
) -> WorkerDemand | None:
    """The workers that a run should submit next: one batch, and all for one pool.

    `most` is the number of free slots, if that is limited. Where more workers are wanted than fit
    in a batch, its share of the jobs leaves enough for the rest.
    """
    stated = workers_of(run.backend)
    if not run.has_live_attempts or not (stated or run.is_local):
        return None
    live = workers.live(connection, run.id)
    free = stated.count - len(live) if stated else max_batch
    if most is not None:
        free = min(free, most)
    if free <= 0:
        return None
    present = Counter(worker.pool for worker in live if not worker.stop)
    # After an edit of the spec, the old pools get no more workers.
    backlogs = {
        backlog.pool: backlog
        for backlog in workers.backlogs(connection, run.id)
        if backlog.pool == pools.pool_of(run, Request.decode(backlog.request))
    }
    requests = {pool: _worker_request(run, backlog) for pool, backlog in backlogs.items()}
    # The pool with the fewest workers goes first, so that each gets its share.
    in_order = sorted(backlogs, key=lambda pool: present[pool])
    needs = {pool: _need(backlogs[pool], requests[pool], present[pool]) for pool in in_order}
    shares = packing.share(free, needs)
    if not shares:
        return None
    pool, count = next(iter(shares.items()))
    fair_share = math.ceil(backlogs[pool].attempts / (present[pool] + count))
    return WorkerDemand(pool, requests[pool], min(count, max_batch), fair_share)


def _worker_request(run: Run, backlog: PoolBacklog) -> Request:
    request = pools.allocation_of(run.backend, Request.decode(backlog.request))
    assert request, "or it would have no pool"
    return request


def _need(backlog: PoolBacklog, worker: Request, present: int) -> int:
    """How many more workers the jobs could fill, in a pool that has `present` already."""
    at_once = packing.jobs_at_once(worker)
    for_the_rest = math.ceil(backlog.without_worker / at_once)
    if worker.transfer:  # those present cannot take any more
        return for_the_rest
    return min(for_the_rest, max(0, math.ceil(backlog.attempts / at_once) - present))


def reserve_workers(
    connection: Connection, run: Run, epoch: int, demand: WorkerDemand, count: int, now: float
) -> Intent | None:
    """Stores the intent for up to `count` workers.

    Workers on a shared file system take their own jobs, and are assigned none. With file transfer
    each is assigned its jobs now, and `packing.assign` keeps apart those that may kill a worker.
    """
    attempts: list[UnassignedAttempt] = []
    chosen: list[list[int]] = [[] for _ in range(count)]  # for each worker, indexes in `attempts`
    if demand.request.transfer:
        attempts = workers.unassigned(connection, run.id, demand.pool)
        chosen = packing.assign([attempt.losses for attempt in attempts], count, demand.fair_share)
    if not chosen:
        return None
    intent = WorkersIntent.begin(
        connection, run, epoch, demand.request, len(chosen), now, demand.pool
    )
    workers.add(connection, run.id, intent.batch_id, len(chosen))

    pack_of = cache(partial(read_batch, connection))
    changes: dict[int, AttemptColumns] = {}
    assignments = []
    for worker, indexes in enumerate(chosen):
        jobs = []
        for attempt in (attempts[index] for index in indexes):
            changes[attempt.id] = {"worker": f"{intent.batch.token}.{worker}"}
            recipe = Recipe.decode(attempt.recipe, attempt.repeat)
            member = Member(attempt.job, attempt.repeat, attempt.number, recipe)
            jobs.append(AssignedJob(pack_of(attempt.batch_id), attempt.member, member))
        assignments.append(jobs)
    queue.change_attempts(connection, changes)
    pack_ids = list({attempt.batch_id for attempt in attempts})
    return replace(intent, assignments=assignments, pack_ids=pack_ids)
