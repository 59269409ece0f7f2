"""Looks after a run's workers, and speaks for the packed jobs, which no scheduler knows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from prefect_sweep.backends.base import Observation
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.workspace import Awaited, BatchListing, Claim
from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State
from prefect_sweep.core.jobs.verdict import (
    ABSENT,
    GONE,
    NOT_ASKED,
    NodeEvidence,
    Presence,
    SchedulerStatus,
)
from prefect_sweep.core.jobs.worker_status import (
    UNSTARTED,
    WorkerStatus,
    of_assigned_job,
    of_current_job,
)
from prefect_sweep.driver import timing
from prefect_sweep.driver.attempt_writer import AttemptWriter, Fenced, Update
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.live import Live
from prefect_sweep.driver.packing import pools
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker

_IN_LINE = SchedulerStatus(Presence.ACTIVE)


class WorkerMonitor:
    """One pass: `look`, then `sighting` for each packed attempt, then `changes`."""

    def __init__(
        self,
        context: DriverContext,
        run: Run,
        live: Live,
        observation: Observation | None,
        capped: bool,
    ) -> None:
        self._context, self._run, self._live = context, run, live
        self._observation, self._capped = observation, capped
        self._now = context.clock()
        self._pool_of = cache(partial(pools.pool_of, run))
        self._workers = {worker.name: worker for worker in live.workers}
        self._statuses: dict[str, WorkerStatus] = {}
        self._pools: dict[str, list[WorkerStatus]] = defaultdict(list)
        self._faults: dict[str, list[Outcome]] = defaultdict(list)  # that a job must pay for
        self._searched: dict[str, float] = {}  # packs older than this were hidden from a worker
        self._busy: set[str] = set()  # workers whose job is not settled
        self._unwanted: set[str] = set()
        self.to_release: list[LiveWorker] = []

    def seen(self, name: str | None) -> SchedulerStatus:
        if not (self._observation and name):
            return NOT_ASKED
        if not (worker := self._workers.get(name)):
            return ABSENT
        seen = self._observation.statuses.get((worker.token, worker.member), ABSENT)
        age = self._now - self._live.batches[worker.batch_id].created_at
        on_its_way = worker.native_id is None and age < self._run.backend.query_interval
        return NOT_ASKED if seen is ABSENT and on_its_way else seen

    def awaited(self) -> dict[Batch, list[Awaited]]:
        found: dict[Batch, list[Awaited]] = defaultdict(list)
        for name, worker in self._workers.items():
            over = self.seen(name).presence in GONE
            found[self._live.batches[worker.batch_id]].append(
                Awaited(worker.member, 0, 0, 0, over, list)
            )
        return found

    def look(self) -> None:
        """Before the packs are listed, so that all claims of a worker that has left show there."""
        ids = {worker.batch_id for worker in self._live.workers}
        workspace, anew = self._context.workspace, bool(self._observation)
        listings = {key: workspace.listing(self._live.batches[key], anew) for key in ids}
        for name, worker in self._workers.items():
            batch, seen = self._live.batches[worker.batch_id], self.seen(name)
            trace = self._trace(batch, listings[worker.batch_id], worker.member, seen)
            self._statuses[name] = worker_status = WorkerStatus(
                seen, trace, worker.stop, worker.native_id is not None
            )
            self._pools[worker.pool].append(worker_status)
            if (
                worker_status.fault
                and (worker_status.gone or worker_status.doomed)
                and not worker.stop
            ):
                self._faults[worker.pool].append(worker_status.fault)
            if worker_status.found_no_work:
                searched = self._searched.get(worker.pool, 0)
                self._searched[worker.pool] = max(searched, batch.created_at)
        for pool in list(self._faults):
            if any(
                worker_status.works for worker_status in self._pools[pool]
            ):  # which will get to its jobs
                del self._faults[pool]

    def _trace(
        self, batch: Batch, listing: BatchListing, member: int, seen: SchedulerStatus
    ) -> NodeEvidence:
        workspace, gone = self._context.workspace, seen.presence in GONE
        if batch.request.transfer and not gone:
            return NodeEvidence()
        record = workspace.record(batch, member, 0) if (member, 0) in listing.exits else None
        logged = None
        if gone and not record:
            logged = self._context.backend.diagnose(
                workspace.scheduler_messages(batch, member, None)
            )
        return NodeEvidence((member, 0) in listing.claims, 0, record, logged)

    def is_calm(self, pack: Batch) -> bool:
        """Whether nothing but a claim can change anything for a job that waits in this pack."""
        return not (self._observation or self._is_stranded(pack))

    def _is_stranded(self, pack: Batch) -> bool:
        """Whether no worker will ever come for it."""
        stale = pack.pool != self._pool_of(pack.request)
        hidden = not pack.request.transfer and pack.created_at < self._searched.get(
            pack.pool or "", 0
        )
        return stale or hidden

    def status(
        self, pack: Batch, attempt: LiveAttempt, claimed: bool, record: ExitRecord | None
    ) -> SchedulerStatus:
        name = attempt.worker or (record.worker if record else None)
        if claimed and not name:
            name = self._context.workspace.taker(pack, attempt.member)
        worker = self._workers.get(name or "")
        native_id = worker and (worker.native_id or self.seen(name).native_id)
        if record and not record.killed:
            return SchedulerStatus(Presence.ENDED, native_id=native_id, worker=name)
        if not name:
            return self._ownerless(pack) if claimed else self._waiting(pack, attempt)
        if attempt.stop:
            self._unwanted.add(name)
        worker_status = self._statuses.get(name) or WorkerStatus(
            self.seen(name), NodeEvidence(), False
        )
        if pack.request.transfer:
            seen = of_assigned_job(worker_status, claimed, self._live.hands[name] == 1)
        elif not attempt.worker:  # over SSH, its files are fetched only once that is stored
            seen = SchedulerStatus(Presence.ACTIVE, State.RUNNING)
        else:
            seen = of_current_job(worker_status)
        if seen is not UNSTARTED:  # then its worker must be closed in the same pass
            self._busy.add(name)
        return replace(seen, native_id=native_id, worker=name)

    def _ownerless(self, pack: Batch) -> SchedulerStatus:
        """A worker writes its name just after its claim, unless it is killed in between."""
        anyone = any(not worker_status.gone for worker_status in self._pools[pack.pool or ""])
        return ABSENT if self._observation and not anyone else NOT_ASKED

    def _waiting(self, pack: Batch, attempt: LiveAttempt) -> SchedulerStatus:
        if attempt.stop or attempt.outdated or attempt.native_id is None or self._is_stranded(pack):
            return UNSTARTED
        pool = pack.pool or ""
        if (faults := self._faults[pool]) and not pack.request.transfer:
            hopeless = faults[-1].cause is Cause.REJECTED
            return SchedulerStatus(Presence.ENDED, outcome=faults[-1] if hopeless else faults.pop())
        if not self._observation:
            return NOT_ASKED
        first = self._pools[pool][0].status if self._pools[pool] else _IN_LINE
        if first.presence is not Presence.ACTIVE or first.state is State.RUNNING:
            return _IN_LINE
        return SchedulerStatus(Presence.ACTIVE, words=first.words)

    def changes(self) -> Iterator[Update | Fenced]:
        wanted = {self._live.batches[key].pool for key in self._live.attempts}
        for name, worker in self._workers.items():
            if change := self._change(worker, self._statuses[name], worker.pool in wanted):
                yield change

    def _change(
        self, worker: LiveWorker, worker_status: WorkerStatus, wanted: bool
    ) -> Update | Fenced | None:
        seen, trace, batch = (
            worker_status.status,
            worker_status.trace,
            self._live.batches[worker.batch_id],
        )
        # A worker that is closed never starts or, if it has, takes no further job.
        closing = Claim(batch, worker.member, range(trace.claimed, 2))

        def setting(**values: object) -> Update:
            return lambda writer: writer.change_worker(worker, **values)

        def retire(writer: AttemptWriter) -> None:
            writer.retire(worker)

        # Under a cap its place is free only when the scheduler says so.
        left = trace.record and not worker_status.fault and worker.native_id and not self._capped
        if worker_status.gone or left:
            if worker.name in self._busy:
                return None
            return retire if trace.record else Fenced(closing, retire)
        if (
            seen.presence is Presence.ACTIVE
            and worker.native_id is None
            and not worker_status.doomed
        ):
            return setting(native_id=seen.native_id)
        if worker.stop:
            return None
        if worker_status.doomed or worker.name in self._unwanted or not (wanted or trace.claimed):
            return Fenced(closing, setting(stop=True, native_id=worker.native_id or seen.native_id))
        if seen.needs_credentials:
            delay = timing.release_delay(self._run.plan, self._run.backend, True)
            if worker.held_since and self._now - worker.held_since < delay:
                return None
            self.to_release += [worker] * bool(worker.held_since)
            return setting(held_since=self._now)
        return None
