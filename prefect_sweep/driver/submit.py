"""Chooses the next batch, commits the intent to submit it, and only then submits it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import compress

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends import secret_fingerprints
from prefect_sweep.backends.base import Full, Receipt, Rejected, Unsent
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.environment import job_environment, secrets_of
from prefect_sweep.backends.workspace import Claim, Limits
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Load, Site, admit
from prefect_sweep.core.jobs.lifecycle import Cause, failure
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.masking import Mask
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.core.wording import count
from prefect_sweep.driver import intents, timing
from prefect_sweep.driver.attempt_writer import Ending, writing_attempts
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.intents import Intent
from prefect_sweep.driver.live import Live, Tracked
from prefect_sweep.driver.packing import pools
from prefect_sweep.driver.packing.packs import reserve_workers, worker_demand
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import snapshot
from prefect_sweep.store import leases, queue, runs
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker

# A scheduler's limit on queued jobs is learnt from its refusals, and tested again after this.
CEILING_SECONDS = 600.0


@dataclass(frozen=True)
class Turn:
    """Who may submit now, and what the driver knows about the room at the target."""

    target: str
    site: Site
    epochs: Mapping[int, int]  # the runs that this driver submits for, with their leases
    sitting_out: Collection[int]  # runs for which no room is to be kept
    others: int = 0  # the user's jobs there that are not ours
    staffed: Collection[int] = ()  # runs that were sent workers a moment ago


def cap_of(at_target: Sequence[Run]) -> int | None:
    caps = (run.backend.max_jobs for run in at_target if run.unfinished)
    return min(filter(None, caps), default=None)


def counts_all_jobs(at_target: Sequence[Run]) -> bool:
    return any(run.backend.counts_other_jobs for run in at_target if run.unfinished)


def reserve(context: DriverContext, owner: str, turn: Turn) -> Intent | None:
    """In one transaction: checks the lease, takes room under the cap and records the token."""
    now = context.clock()
    with context.store.write() as connection:
        everyone = runs.open_runs(connection, owner)
        at_target = [run for run in everyone if run.is_at(turn.target, turn.site.cluster)]
        intent = _choose(connection, at_target, turn, now)
    return intents.committed(context, intent)


def _choose(
    connection: Connection, at_target: Sequence[Run], turn: Turn, now: float
) -> Intent | None:
    """Deals the room out by priority, then age. What goes to another driver's run is left free."""
    site, room = turn.site, cap_of(at_target)
    if room is not None:
        room -= turn.others + sum(queue.count_slots(connection, run.id) for run in at_target)
    loads = _loads(connection, at_target) if site.cores else []
    for run in at_target:
        ours = run.id in turn.epochs
        if not run.has_jobs_left or run.id in turn.sitting_out:
            continue
        if not ours and not (leases.is_driven(run, now) if site.cores else room is not None):
            continue
        slots = run.backend.stated_slots
        most = _most(connection, run, site, [room, slots or site.cores], now)
        if most is not None and most <= 0:
            continue
        demand = None
        if run.id not in turn.staffed:
            demand = worker_demand(connection, run, min(most or site.max_batch, site.max_batch))
        waiting = []
        if not (demand or workers_of(run.backend)):
            waiting = intents.next_jobs(connection, run, now, most, site.max_batch)
        wishes = [Request.decode(job.request) for job in waiting]
        wishes += [demand.request] * demand.count if demand else []
        devices = admit(wishes, loads, site, slots)
        if ours and devices:
            epoch = turn.epochs[run.id]
            if demand:
                return reserve_workers(connection, run, epoch, demand, len(devices), now)
            admitted = zip(waiting, devices, strict=False)
            alike = [each for each in admitted if each[0].request == waiting[0].request]
            return intents.of_jobs(connection, run, epoch, alike[: site.max_batch], now)
        if len(devices) < len(wishes):
            break
        loads += map(Load, wishes, devices)
        room = None if room is None else room - len(devices)
    return None


def _most(
    connection: Connection, run: Run, site: Site, limits: list[int | None], now: float
) -> int | None:
    """How many more places a run may take, if anything limits that."""
    if run.plan.exclusive and not site.lends_nodes:
        limits.append(1 - queue.count_slots(connection, run.id))
    if site.most_pending:
        limits.append(site.most_pending - queue.count_pending(connection, run.id))
    if (ceiling := run.ceiling_at(now)) is not None:
        limits.append(ceiling - queue.count_slots(connection, run.id))
    return min((limit for limit in limits if limit is not None), default=None)


def _loads(connection: Connection, at_target: Sequence[Run]) -> list[Load]:
    return [
        Load(Request.decode(request), tuple(devices.split(",")))
        for run in at_target
        if run.has_live_attempts
        for request, devices in queue.slots_in_use(connection, run.id)
    ]


def send(context: DriverContext, intent: Intent) -> bool:
    """False if it is rejected. After Unreachable the intent stays, for a later look-up."""
    run, batch = intent.run, intent.batch
    try:
        environment = job_environment(run.plan, run.environment, context.secrets)
        _write(context, intent)
    except SweepError:
        _take_back(context, intent, None)
        raise
    if not batch.is_submitted:
        _confirm(context, intent, Receipt([""] * batch.size))
        return True
    try:
        with _masking_errors(context, run), writing_to(batch.root):
            receipt = context.backend.submit(batch, environment)
    except Rejected as refusal:
        _reject(context, intent, str(refusal))
        return False
    except Unsent as refusal:
        _take_back(context, intent, str(refusal))
        raise
    except Full as refusal:
        _lower_ceiling(context, intent)
        _take_back(context, intent, f"at the scheduler's limit: {refusal}")
        raise
    else:
        _confirm(context, intent, receipt)
        log = logger.bind(sweep=run.name)
        for member, native_id in zip(intent.members, receipt.native_ids, strict=False):
            log.debug("job {}: waiting -> submitted as {}", member.job, native_id)
        if not run.is_attached and context.backend.site().max_batch > 1:
            sent = count(batch.size, "job" if batch.holds_jobs else "worker")
            log.info("submitted {}, the first as {}", sent, receipt.native_ids[0])
        return True


@contextmanager
def _masking_errors(context: DriverContext, run: Run) -> Iterator[None]:
    """A scheduler's complaint about a submit may repeat the variables that came with it."""
    mask = Mask(secrets_of(run.plan, context.secrets).values())
    try:
        yield
    except SweepError as error:
        error.args = (mask.hide(str(error)),)
        raise


def _write(context: DriverContext, intent: Intent) -> None:
    run, batch, backend = intent.run, intent.batch, context.backend

    @cache
    def limits(of: Batch) -> Limits:
        return timing.wrapper_limits(run.plan, run.backend, backend, of)

    with writing_to(batch.root):
        _check_inputs(intent)
    if not batch.holds_jobs:
        files = pools.worker_files(backend, run.backend, batch, intent.hands, limits)
    else:
        files = {} if (not batch.is_submitted) else backend.render(batch, intent.members)
    files[secret_fingerprints.NOTE] = secret_fingerprints.note_of(run.plan, context.secrets)
    with writing_to(batch.root):
        context.workspace.write(batch, intent.members, limits(batch), files)


def _check_inputs(intent: Intent) -> None:
    """Checks and mends the snapshots of a batch's members, and of the jobs dealt to its workers."""
    recipes = {intent.batch.root: [member.recipe for member in intent.members]}
    for hand in intent.hands:
        for job in hand:
            recipes.setdefault(job.pack.root, []).append(job.member.recipe)
    for root, of_root in recipes.items():
        snapshot.ensure_whole(root, of_root)


def _confirm(context: DriverContext, intent: Intent, receipt: Receipt) -> None:
    of_workers = not intent.batch.holds_jobs
    with context.store.write() as connection:
        revision = runs.revise(connection, intent.run.id, intent.epoch)
        queue.confirm(connection, intent.batch_id, receipt.native_ids, receipt.cluster, of_workers)
    context.live.committed(intent.run.id, revision, [intent.batch_id])


def _carried(
    context: DriverContext, intent: Intent
) -> tuple[Live, list[LiveAttempt], list[LiveWorker]]:
    """What stands or falls with a batch: its attempts, or its workers and their hands."""
    with context.store.read() as connection:
        live = context.live.read(connection, intent.run.id)
    staff = [worker for worker in live.workers if worker.batch_id == intent.batch_id]
    names = {worker.name for worker in staff}
    dealt = [attempt for of in live.attempts.values() for attempt in of if attempt.worker in names]
    return live, [*live.attempts.get(intent.batch_id, ()), *dealt], staff


def _take_back(context: DriverContext, intent: Intent, why: str | None) -> None:
    if not intent.batch.is_submitted:
        return  # a worker may have seen part of it, so the next step withdraws the rest
    context.workspace.discard(intent.batch)
    _, attempts, staff = _carried(context, intent)
    with writing_attempts(context, intent.run, intent.epoch) as writer:
        for attempt in attempts:
            writer.withdraw(attempt, why)
        for worker in staff:
            writer.retire(worker)


def _reject(context: DriverContext, intent: Intent, words: str) -> None:
    live, attempts, staff = _carried(context, intent)
    pool = intent.batch.pool
    others = sum(worker.pool == pool and not worker.stop for worker in live.workers) > len(staff)
    if pool and not others:
        packs = (of for key, of in live.attempts.items() if live.batches[key].pool == pool)
        attempts += [attempt for of in packs for attempt in of if not attempt.worker]
    # Should the refusal have been misread, the fence keeps the jobs from running unwatched.
    entries: list[Tracked] = [*staff, *attempts]
    claims = [Claim(live.batches[each.batch_id], each.member, [0]) for each in entries]
    with writing_to(intent.batch.root):
        taken = context.workspace.fence(claims)
    context.backend.forget_secrets([intent.batch])
    with writing_attempts(context, intent.run, intent.epoch) as writer:
        for worker in compress(staff, taken):
            writer.retire(worker)
        for attempt in compress(attempts, taken[len(staff) :]):
            if others:  # they get to it, or are rejected in their turn
                writer.withdraw(attempt, words)
            else:
                writer.end(attempt, Ending(failure(Cause.REJECTED, words)))


def _lower_ceiling(context: DriverContext, intent: Intent) -> None:
    """Leaves room for half of the refused batch."""
    size = intent.batch.size
    with context.store.write() as connection:
        ceiling = max(1, queue.count_slots(connection, intent.run.id) - size + size // 2)
        until = context.clock() + CEILING_SECONDS
        runs.change(connection, intent.run.id, ceiling=ceiling, ceiling_until=until)
