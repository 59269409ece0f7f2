"""Writes and submits a batch whose intent is committed, and records the answer.

| The scheduler | The intent |
|---|---|
| Accepts | Is confirmed with the scheduler's ids |
| Gives no clear answer (`Unreachable`) | Stays. A later step looks its token up |
| Took nothing (`Unsent`, `Paused`, `Full`) | Is withdrawn, and its jobs wait again |
| Will never take it (`Rejected`) | Ends, and its jobs fail as `rejected` |

Two refusals are taken for `Paused`, by what the store knows and the backend does not. A request
that was accepted before is no mistake, whatever the words. And a limit that refuses a single job,
while none of ours is at the scheduler, will not pass by our waiting for them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import compress

from loguru import logger

from prefect_sweep.backends import secret_fingerprints
from prefect_sweep.backends.base import Full, Paused, Receipt, Rejected, TooLarge, Unsent
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.environment import job_environment, secrets_of
from prefect_sweep.backends.workspace import FenceRequest, Limits
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import Cause, failure
from prefect_sweep.core.masking import Mask
from prefect_sweep.core.wording import count
from prefect_sweep.driver.attempt_writer import Ending, writing_attempts
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.intents import Intent
from prefect_sweep.driver.live import Live, Tracked
from prefect_sweep.driver.wrapper_limits import wrapper_limits
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import snapshot
from prefect_sweep.store import precedents, queue, runs, slots
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker

# A scheduler's limit on queued jobs is learnt from its refusals, and tested again after this.
CEILING_SECONDS = 600.0


def send(context: DriverContext, intent: Intent) -> bool:
    """Returns False if the batch is rejected. Every other refusal is raised again."""
    run, batch = intent.run, intent.batch
    try:
        environment = job_environment(run.plan, run.environment, context.secrets)
        _write_files(context, intent)
    except SweepError:
        _withdraw(context, intent, None)
        raise
    if not batch.is_submitted:
        _confirm(context, intent, Receipt([]))
        return True
    try:
        with _masking_errors(context, run), writing_to(batch.root):
            receipt = context.backend.submit(batch, environment)
    except Rejected as refusal:
        if _was_accepted(context, intent):
            _withdraw(context, intent, str(refusal))
            raise Paused(f"the scheduler refuses what it has accepted before: {refusal}") from None
        _reject(context, intent, str(refusal))
        return False
    except Unsent as refusal:
        _withdraw(context, intent, str(refusal))
        raise
    except TooLarge:
        _withdraw(context, intent, None)
        raise
    except Full as refusal:
        _lower_ceiling(context, intent)
        _withdraw(context, intent, f"at the scheduler's limit: {refusal}")
        if batch.size == 1 and not _has_jobs_at_target(context, run):
            raise Paused(f"the scheduler does not take even one job: {refusal}") from None
        raise
    _confirm(context, intent, receipt)
    _announce(context, intent, receipt)
    return True


@contextmanager
def _masking_errors(context: DriverContext, run: Run) -> Iterator[None]:
    """Masks secrets in a scheduler's complaint, which may repeat the variables of the submit."""
    mask = Mask(secrets_of(run.plan, context.secrets).values())
    try:
        yield
    except SweepError as error:
        error.args = (mask.hide(str(error)),)
        raise


def _write_files(context: DriverContext, intent: Intent) -> None:
    """Checks and mends the snapshots of the inputs, and writes the batch's directory."""
    run, batch = intent.run, intent.batch

    @cache
    def limits_of(each: Batch) -> Limits:
        return wrapper_limits(run.plan, run.backend, context.backend, each)

    with writing_to(batch.root):
        for root, recipes in intent.recipes_by_root().items():
            snapshot.ensure_whole(root, recipes)
    files = intent.render(context.backend, limits_of)
    files[secret_fingerprints.NOTE] = secret_fingerprints.note_of(run.plan, context.secrets)
    with writing_to(batch.root):
        context.workspace.write(batch, intent.members, limits_of(batch), files)


def _confirm(context: DriverContext, intent: Intent, receipt: Receipt) -> None:
    with context.store.write() as connection:
        revision = runs.revise(connection, intent.run.id, intent.epoch)
        intent.confirm(connection, receipt.native_ids)
        if receipt.cluster:
            queue.set_cluster(connection, intent.batch_id, receipt.cluster)
    context.live.committed(intent.run.id, revision, [intent.batch_id])


def _announce(context: DriverContext, intent: Intent, receipt: Receipt) -> None:
    log = logger.bind(sweep=intent.run.name)
    for member, native_id in zip(intent.members, receipt.native_ids, strict=False):
        log.debug("job {}: waiting -> submitted as {}", member.job, native_id)
    # Local jobs, and batches of one, would fill the log.
    if not intent.run.is_attached and context.backend.site().max_batch > 1:
        sent = count(intent.batch.size, "job" if intent.batch.holds_jobs else "worker")
        log.info("submitted {}, the first as {}", sent, receipt.native_ids[0])


def _read_live(context: DriverContext, run: Run) -> Live:
    with context.store.read() as connection:
        return context.live.read(connection, run.id)


def _was_accepted(context: DriverContext, intent: Intent) -> bool:
    batch = intent.batch
    with context.store.read() as connection:
        return precedents.was_accepted(connection, intent.run.id, batch.request, batch.pool)


def _has_jobs_at_target(context: DriverContext, run: Run) -> bool:
    with context.store.read() as connection:
        return any(
            slots.count_slots(connection, other.id)
            for other in runs.open_runs(connection, run.owner)
            if other.is_at(run.target, context.backend.site().cluster)
        )


def _withdraw(context: DriverContext, intent: Intent, why: str | None) -> None:
    """Undoes an intent of which nothing has reached the scheduler."""
    if not intent.batch.is_submitted:
        return  # a worker may have seen part of this pack, so the next step withdraws the rest
    context.workspace.discard(intent.batch)
    affected = intent.if_withdrawn(_read_live(context, intent.run))
    with writing_attempts(context, intent.run, intent.epoch) as writer:
        for attempt in affected.attempts:
            writer.withdraw(attempt, why)
        for worker in affected.workers:
            writer.remove_worker(worker)


def _reject(context: DriverContext, intent: Intent, words: str) -> None:
    """Fails the jobs that cannot run without this batch."""
    live = _read_live(context, intent.run)
    affected = intent.if_rejected(live)
    # Should the refusal have been misread, the fence keeps the jobs from running unwatched.
    entries: list[Tracked] = [*affected.workers, *affected.attempts]
    claims = [FenceRequest(live.batches[each.batch_id], each.member, [0]) for each in entries]
    with writing_to(intent.batch.root):
        fenced = list(compress(entries, context.workspace.fence(claims)))
    context.backend.forget_secrets([intent.batch])
    with writing_attempts(context, intent.run, intent.epoch) as writer:
        for entry in fenced:
            if isinstance(entry, LiveWorker):
                writer.remove_worker(entry)
            elif affected.can_run_elsewhere:
                writer.withdraw(entry, words)
            else:
                writer.end(entry, Ending(failure(Cause.REJECTED, words)))


def _lower_ceiling(context: DriverContext, intent: Intent) -> None:
    """Limits the run for a while to the slots that it had, and half of the refused batch."""
    size = intent.batch.size
    with context.store.write() as connection:
        slots_before = slots.count_slots(connection, intent.run.id) - size
        ceiling = max(1, slots_before + size // 2)
        until = context.clock() + CEILING_SECONDS
        runs.change(connection, intent.run.id, ceiling=ceiling, ceiling_until=until)
