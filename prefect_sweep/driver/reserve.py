"""Chooses the next batch, and commits the intent to submit it.

Choosing and committing are one transaction. It sees the slots that every run at the target takes,
also those of other processes, so two drivers cannot both take the last slot under `max_jobs`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from prefect_sweep.core.jobs.admission import Load, Site, admit
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.driver import intents
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.intents import Intent
from prefect_sweep.driver.packing import packs
from prefect_sweep.driver.packing.packs import WorkerDemand
from prefect_sweep.store import leases, queue, runs, slots
from prefect_sweep.store.queue import WaitingJob
from prefect_sweep.store.runs import Run


@dataclass(frozen=True)
class Turn:
    """Who may submit now, and what the driver knows about the room at the target."""

    target: str
    site: Site
    epochs: Mapping[int, int]  # the runs that this driver submits for, with their leases
    sitting_out: Collection[int]  # runs for which no slots are to be kept
    other_jobs: int = 0  # the user's jobs there that are not ours
    no_more_workers: Collection[int] = ()  # runs that were sent workers a moment ago


@dataclass(frozen=True)
class _Wish:
    """What one run would submit next: jobs or else workers."""

    jobs: Sequence[WaitingJob] = ()
    workers: WorkerDemand | None = None

    @property
    def requests(self) -> list[Request]:
        if self.workers:
            return [self.workers.request] * self.workers.count
        return [Request.decode(job.request) for job in self.jobs]


def cap_of(at_target: Sequence[Run]) -> int | None:
    """The smallest `max_jobs` of any unfinished run. It holds for all runs at the target."""
    caps = [run.backend.max_jobs for run in at_target if run.unfinished and run.backend.max_jobs]
    return min(caps, default=None)


def counts_other_jobs(at_target: Sequence[Run]) -> bool:
    """Whether the user's jobs that are not ours count towards the cap."""
    return any(run.backend.counts_other_jobs for run in at_target if run.unfinished)


def next_batch(context: DriverContext, owner: str, turn: Turn) -> Intent | None:
    """Commits the intent for the next batch that fits, if any does. Raises LeaseLost."""
    now = context.clock()
    with context.store.write() as connection:
        open_runs = runs.open_runs(connection, owner)
        at_target = [run for run in open_runs if run.is_at(turn.target, turn.site.cluster)]
        intent = _choose(connection, at_target, turn, now)
    if intent:
        context.live.committed(intent.run.id, intent.revision, intent.changed_batches)
    return intent


def _choose(
    connection: Connection, at_target: Sequence[Run], turn: Turn, now: float
) -> Intent | None:
    """Offers the free slots to each run in turn, by priority and then age.

    The first run of ours that can use some gets its intent. What a run of another driver would
    take before that is left free for it.
    """
    site, free = turn.site, cap_of(at_target)
    if free is not None:
        free -= turn.other_jobs + sum(slots.count_slots(connection, run.id) for run in at_target)
    loads = _loads(connection, at_target) if site.cores else []
    competing = [run for run in at_target if _competes(run, turn, free is not None, now)]
    for run, gap in _in_line(connection, competing):
        wish = _wish_of(connection, run, gap, turn, free, now)
        requests = wish.requests
        devices = admit(requests, loads, site, run.backend.stated_slots)
        if devices and run.id in turn.epochs:
            return _begin(connection, run, turn, wish, devices, now)
        if len(devices) < len(requests):
            break  # the machine is full, and later runs must not overtake this one
        loads += map(Load, requests, devices)
        if free is not None:
            free -= len(devices)
    return None


def _in_line(connection: Connection, competing: Sequence[Run]) -> list[tuple[Run, int]]:
    """Each run with each `priority_gap` among its waiting jobs, by priority and then age.

    So a run whose appended jobs have other priorities stands in line once for each of those.
    """
    line = []
    for run in competing:
        gaps = queue.priority_gaps(connection, run.id) if run.appended else []
        line += [(run, gap) for gap in {0, *gaps}]
    return sorted(line, key=lambda place: (place[1] - place[0].priority, place[0].id))


def _competes(run: Run, turn: Turn, is_capped: bool, now: float) -> bool:
    """Whether a run is offered slots: ours always, and another's only where they are scarce."""
    if not run.has_jobs_left or run.id in turn.sitting_out:
        return False
    if run.id in turn.epochs:
        return True
    if turn.site.cores:  # nobody would start the jobs of a local run that has no driver
        return leases.is_driven(run, now)
    return is_capped


def _wish_of(
    connection: Connection, run: Run, gap: int, turn: Turn, free: int | None, now: float
) -> _Wish:
    """What a run would submit with its priority minus `gap`. Workers have the run's own."""
    site = turn.site
    most = _most_slots(connection, run, site, free, now)
    if most is not None and most <= 0:
        return _Wish()
    may_have_workers = gap == 0 and run.id not in turn.no_more_workers
    if may_have_workers and (demand := packs.worker_demand(connection, run, most, site.max_batch)):
        return _Wish(workers=demand)
    if workers_of(run.backend):  # its jobs go only by way of packs
        return _Wish()
    return _Wish(jobs=intents.next_jobs(connection, run, now, most, site.max_batch, gap=gap))


def _begin(
    connection: Connection,
    run: Run,
    turn: Turn,
    wish: _Wish,
    devices: Sequence[tuple[str, ...]],
    now: float,
) -> Intent | None:
    """Writes the intent for the part of a wish that was admitted, whose GPUs are `devices`."""
    epoch = turn.epochs[run.id]
    if wish.workers:
        return packs.reserve_workers(connection, run, epoch, wish.workers, len(devices), now)
    admitted = zip(wish.jobs, devices, strict=False)
    alike = [(job, gpus) for job, gpus in admitted if job.request == wish.jobs[0].request]
    return Intent.of_jobs(connection, run, epoch, alike[: turn.site.max_batch], now)


def _most_slots(
    connection: Connection, run: Run, site: Site, free: int | None, now: float
) -> int | None:
    """How many more slots a run may take, or None if nothing limits that."""
    limits = [free, run.backend.stated_slots or site.cores]
    if run.plan.exclusive and not site.lends_nodes:  # one at a time is the next best thing
        limits.append(1 - slots.count_slots(connection, run.id))
    if site.most_pending:
        limits.append(site.most_pending - queue.count_pending(connection, run.id))
    ceiling = run.ceiling_at(now)
    if ceiling is not None:
        limits.append(ceiling - slots.count_slots(connection, run.id))
    return min((limit for limit in limits if limit is not None), default=None)


def _loads(connection: Connection, at_target: Sequence[Run]) -> list[Load]:
    """The cores and GPUs that live jobs and workers take of this machine."""
    return [
        Load(Request.decode(request), tuple(devices.split(",")))
        for run in at_target
        if run.has_live_attempts
        for request, devices in slots.slots_in_use(connection, run.id)
    ]
