"""Chooses the next batch, commits the intent to submit it, and only then submits it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.base import Batch, Full, Member, Rejected, Unsent, new_token
from prefect_sweep.backends.environment import job_environment
from prefect_sweep.backends.workspace import Claim, attempt_directory
from prefect_sweep.core.admission import Load, Site, admit
from prefect_sweep.core.backend_config import LocalConfig, SlurmConfig
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.lifecycle import Cause, failure
from prefect_sweep.core.request import Request
from prefect_sweep.core.wording import count
from prefect_sweep.filesystem import writing_to
from prefect_sweep.steps import World, timing
from prefect_sweep.steps.settle import Ending, settling
from prefect_sweep.store import queue, runs
from prefect_sweep.store.queue import LiveAttempt, WaitingJob
from prefect_sweep.store.runs import Run

# A scheduler's limit on queued jobs is learnt from its refusals, and tested again after this.
CEILING_SECONDS = 600.0

Choice = list[tuple[WaitingJob, tuple[str, ...]]]


@dataclass(frozen=True)
class Intent:
    run: Run
    epoch: int
    batch_id: int
    batch: Batch
    members: list[Member]


@dataclass(frozen=True)
class Turn:
    """Who may submit now, and what the driver knows about the room at the target."""

    target: str
    site: Site
    epochs: Mapping[int, int]  # the runs that this driver submits for, with their leases
    sitting_out: Collection[int]  # runs for which no room is to be kept
    others: int = 0  # the user's jobs there that are not ours


def cap_of(at_target: Sequence[Run]) -> int | None:
    caps = (run.backend.max_jobs for run in at_target if run.unfinished)
    return min(filter(None, caps), default=None)


def counts_all_jobs(at_target: Sequence[Run]) -> bool:
    configs = (run.backend for run in at_target if run.unfinished)
    return any(isinstance(c, SlurmConfig) and c.max_jobs and c.count_all_jobs for c in configs)


def reserve(world: World, owner: str, turn: Turn) -> Intent | None:
    """In one transaction: checks the lease, takes room under the cap and records the token."""
    now = world.clock()
    with world.store.write() as connection:
        everyone = runs.open_runs(connection, owner)
        at_target = [run for run in everyone if run.is_at(turn.target, turn.site.cluster)]
        run, choice = _choose(connection, at_target, turn, now)
        if run is None:
            return None
        epoch, request = turn.epochs[run.id], choice[0][0].request
        revision = runs.revise(connection, run.id, epoch)
        asked = Request.decode(request)
        batch = Batch(new_token(), run.directory, asked, len(choice), now, run.schedd, run.remote)
        batch_id = queue.add_batch(connection, **vars(batch) | {"request": request}, run_id=run.id)
        members = [_member(connection, job, gpus) for job, gpus in choice]
        rows = [
            {
                "run_id": run.id,
                "job_id": job.id,
                "batch_id": batch_id,
                "number": member.attempt,
                "member": index,
                "devices": ",".join(member.devices),
                "directory": attempt_directory(batch.root, member.job, member.attempt),
            }
            for index, ((job, _), member) in enumerate(zip(choice, members, strict=True))
        ]
        queue.add_attempts(connection, revision, rows)
    return Intent(run, epoch, batch_id, batch, members)


def _member(connection: Connection, job: WaitingJob, gpus: tuple[str, ...]) -> Member:
    recipe = queue.decode_recipe(job.recipe)
    hosts = queue.failed_hosts(connection, job.id) if job.attempts else []
    return Member(job.number, job.repeat, job.attempts + 1, recipe, gpus, hosts)


def _choose(
    connection: Connection, at_target: Sequence[Run], turn: Turn, now: float
) -> tuple[Run | None, Choice]:
    """Deals the room out by priority, then age. What goes to another driver's run is left free."""
    site, room = turn.site, cap_of(at_target)
    if room is not None:
        room -= turn.others + sum(queue.count_live(connection, run.id) for run in at_target)
    loads = _loads(connection, at_target) if site.cores else []
    for run in at_target:
        ours = run.id in turn.epochs
        if not run.has_jobs_left or run.id in turn.sitting_out:
            continue
        if not ours and not (runs.is_driven(run, now) if site.cores else room is not None):
            continue
        slots = run.backend.slots if isinstance(run.backend, LocalConfig) else None
        limits = [room, slots or site.cores]
        if run.spec.exclusive and run.backend.type in ("htcondor", "ray"):
            limits.append(1 - queue.count_live(connection, run.id))  # neither lends a whole node
        if site.most_pending:
            limits.append(site.most_pending - queue.count_pending(connection, run.id))
        if (ceiling := run.ceiling_at(now)) is not None:
            limits.append(ceiling - queue.count_live(connection, run.id))
        most = min((limit for limit in limits if limit is not None), default=None)
        if most is not None and most <= 0:
            continue
        waiting = queue.waiting_jobs(connection, run.id, now, most or 1)
        if waiting and most is None:
            waiting = queue.waiting_jobs(
                connection, run.id, now, site.max_batch, waiting[0].request
            )
        if run.spec.seeks_winner and len(waiting) > 1:
            waiting = _one_round(connection, run, waiting, now)
        wishes = [Request.decode(job.request) for job in waiting]
        admitted = list(zip(waiting, admit(wishes, loads, site, slots), strict=False))
        if ours and admitted:
            return run, [a for a in admitted if a[0].request == waiting[0].request][
                : site.max_batch
            ]
        if len(admitted) < len(waiting):
            break
        loads += [Load(wish, gpus) for wish, (_, gpus) in zip(wishes, admitted, strict=True)]
        room = None if room is None else room - len(admitted)
    return None, []


def _one_round(
    connection: Connection, run: Run, waiting: list[WaitingJob], now: float
) -> list[WaitingJob]:
    """One request's later repeats must not overtake another's, or drift would favour it."""
    other = queue.first_repeat_unlike(connection, run.id, now, waiting[0].request)
    return waiting if other is None else [job for job in waiting if job.repeat <= other]


def _loads(connection: Connection, at_target: Sequence[Run]) -> list[Load]:
    return [
        Load(Request.decode(attempt.request), tuple(attempt.devices.split(",")))
        for run in at_target
        if run.has_live_attempts
        for attempt in queue.live_attempts(connection, run.id)
    ]


def send(world: World, intent: Intent) -> None:
    """After Unreachable the intent stays, for a later step to look its token up."""
    run, batch, backend = intent.run, intent.batch, world.backend
    try:
        environment = job_environment(run.spec, run.environment, world.secrets)
        limits = timing.wrapper_limits(run.spec, run.backend, backend, batch.request, batch.root)
        files = backend.render(batch, intent.members)
        with writing_to(batch.root):
            world.workspace.write(batch, intent.members, limits, files)
    except SweepError:
        _take_back(world, intent, None)
        raise
    try:
        with writing_to(batch.root):
            receipt = backend.submit(batch, environment)
    except Rejected as refusal:
        _reject(world, intent, str(refusal))
    except Unsent as refusal:
        _take_back(world, intent, str(refusal))
        raise
    except Full as refusal:
        _lower_ceiling(world, intent)
        _take_back(world, intent, f"at the scheduler's limit: {refusal}")
        raise
    else:
        with world.store.write() as connection:
            runs.revise(connection, run.id, intent.epoch)
            queue.confirm(connection, intent.batch_id, receipt.native_ids, receipt.cluster)
        log = logger.bind(sweep=run.name)
        for member, native_id in zip(intent.members, receipt.native_ids, strict=True):
            log.debug("job {}: waiting -> submitted as {}", member.job, native_id)
        if not run.is_attached and run.backend.type != "ray":  # whose every job is a batch
            log.info(
                "submitted {}, the first as {}", count(batch.size, "job"), receipt.native_ids[0]
            )


def _attempts(world: World, intent: Intent) -> list[LiveAttempt]:
    with world.store.read() as connection:
        live = queue.live_attempts(connection, intent.run.id)
    return [attempt for attempt in live if attempt.batch_id == intent.batch_id]


def _take_back(world: World, intent: Intent, why: str | None) -> None:
    world.workspace.discard(intent.batch)
    attempts = _attempts(world, intent)
    with settling(world, intent.run, intent.epoch) as settlement:
        for attempt in attempts:
            settlement.withdraw(attempt, why)


def _reject(world: World, intent: Intent, words: str) -> None:
    # Should the refusal have been misread, the fence keeps the jobs from running unwatched.
    attempts = _attempts(world, intent)
    with writing_to(intent.batch.root):
        taken = world.workspace.fence([Claim(intent.batch, a.member, [0]) for a in attempts])
    world.backend.forget_secrets([intent.batch])
    with settling(world, intent.run, intent.epoch) as settlement:
        for attempt in compress(attempts, taken):
            settlement.end(attempt, Ending(failure(Cause.REJECTED, words)))


def _lower_ceiling(world: World, intent: Intent) -> None:
    """Leaves room for half of the refused batch."""
    size = intent.batch.size
    with world.store.write() as connection:
        ceiling = max(1, queue.count_live(connection, intent.run.id) - size + size // 2)
        until = world.clock() + CEILING_SECONDS
        runs.change(connection, intent.run.id, ceiling=ceiling, ceiling_until=until)
