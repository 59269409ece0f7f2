"""Follows a run's workers, and speaks for the packed jobs, which no scheduler knows.

A scheduler spends seconds on each job, so short jobs are *packed*: they run one after another
inside a few allocations, the *workers*, or in each of their *slots*. Packing adds no second
protocol. It uses the first twice:

- Jobs go into a *pack*, a batch that is written and never submitted. They are ordinary attempts,
  with claims and exit records.
- Workers are submitted as batches of their own, with the same intents, tokens and claims.

Packs and workers that fit each other form a *pool*. A job reaches a worker in one of two ways:

| | A shared file system | Files that travel with the job |
|---|---|---|
| Who chooses | Each worker claims the next job of its pool | The driver assigns jobs in advance |
| We hear of a job | As soon as it is claimed or has ended | Only when its worker has ended |

What is missing for `judge` is the scheduler's status of each job. `WorkerMonitor` makes that up:

| The job | Its status |
|---|---|
| Has an ordinary exit record | Ended, or handed back as the suspect of a memory kill |
| Has a worker | Follows from the worker's (`core/jobs/worker_status.py`) |
| Has none, and never will: it is to stop, or an edit has left its pool behind | Never started |
| Has none, and its pool's workers cannot start | Ended with a worker's failure, one job for each |
| Otherwise | Queued |

A worker's row stays in the store until its last job is settled, since its status is that job's too.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from prefect_sweep.backends.base import Observation
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.workspace import Awaited, BatchListing, FenceRequest
from prefect_sweep.core.jobs.lifecycle import AttemptPhase, Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import (
    ABSENT,
    GONE,
    NOT_ASKED,
    UNSTARTED,
    NodeEvidence,
    Presence,
    SchedulerStatus,
)
from prefect_sweep.core.jobs.worker_status import (
    WorkerStatus,
    as_suspect,
    is_suspect,
    of_assigned_job,
    of_current_job,
    of_neighbour,
)
from prefect_sweep.driver import timing
from prefect_sweep.driver.attempt_writer import AttemptWriter, Fenced, Update
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.limit_wait import LimitWait, is_blocked
from prefect_sweep.driver.live import Live
from prefect_sweep.driver.packing import pools
from prefect_sweep.driver.tracker import listed_evidence, with_logs
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker

_QUEUED = SchedulerStatus(Presence.ACTIVE)
_ENDED = SchedulerStatus(Presence.ENDED)


class WorkerMonitor:
    """The `Tracker` of packed jobs, for one pass over a run.

    Call `look` first, then the tracker's methods for the packed attempts, and `updates` last.
    """

    takes_slot = False
    can_restart = False

    def __init__(
        self,
        context: DriverContext,
        run: Run,
        live: Live,
        observation: Observation | None,
        slots_are_limited: bool,
    ) -> None:
        self._context, self._run, self._live = context, run, live
        self._observation = observation
        self._slots_are_limited = slots_are_limited
        self._now = context.clock()
        self._limits = LimitWait(context, run)
        self._pool_of = cache(partial(pools.pool_of, run))
        self._workers = {worker.name: worker for worker in live.workers}
        self._statuses: dict[str, WorkerStatus] = {}  # by worker
        self._of_pool: dict[str | None, list[WorkerStatus]] = defaultdict(list)
        # By pool: the failures of workers that could not start, each to be charged to a job.
        self._faults: dict[str | None, list[Outcome]] = defaultdict(list)
        # By pool: when the latest worker was made that then left for lack of work.
        self._searched_at: dict[str | None, float] = defaultdict(float)
        self._busy: set[str] = set()  # workers whose job is not settled
        self._awaiting_records: set[str] = set()  # of those, the ones that are over
        self._unwanted: set[str] = set()  # workers whose job is marked to stop
        self.to_release: list[LiveWorker] = []

    def awaited(self) -> dict[Batch, list[Awaited]]:
        """The workers whose own claims and records are to be fetched."""
        found: dict[Batch, list[Awaited]] = {}
        for name, worker in self._workers.items():
            over = self._scheduler_status(name).presence in GONE
            awaited = Awaited(
                worker.member, job=0, first_attempt=0, restart=0, over=over, metric_files=list
            )
            found.setdefault(self._live.batches[worker.batch_id], []).append(awaited)
        return found

    def look(self) -> None:
        """Works out the status of each worker.

        This must come before the packs are listed. Then every claim of a worker that is seen to
        have left shows in those listings.
        """
        workspace, batches = self._context.workspace, self._live.batches
        listings = {
            batch_id: workspace.listing(batches[batch_id], anew=self._observation is not None)
            for batch_id in {worker.batch_id for worker in self._live.workers}
        }
        for name, worker in self._workers.items():
            batch, pool = batches[worker.batch_id], worker.pool
            status = self._read_status(worker, batch, listings[worker.batch_id])
            self._statuses[name] = status
            self._of_pool[pool].append(status)
            if status.fault and status.is_over and not worker.stop:
                self._faults[pool].append(status.fault)
            if status.found_no_work:
                self._searched_at[pool] = max(self._searched_at[pool], batch.created_at)
        for faulty in list(self._faults):
            if any(status.is_working for status in self._of_pool[faulty]):
                del self._faults[faulty]  # that worker will get to the pool's jobs

    def _read_status(self, worker: LiveWorker, batch: Batch, listing: BatchListing) -> WorkerStatus:
        status = self._scheduler_status(worker.name)
        is_gone = status.presence in GONE
        evidence = NodeEvidence()
        if is_gone or not batch.request.transfer:  # files that travel are whole only at the end
            evidence = listed_evidence(self._context, batch, listing, worker.member, 0)
        if is_gone and not evidence.record:
            evidence = with_logs(self._context, evidence, batch, worker.member, None)
        if self._bears_limit(worker, batch, status):
            status = replace(status, outcome=None)
        slots = batch.request.slots
        return WorkerStatus(
            status,
            evidence,
            worker.stop,
            confirmed=worker.native_id is not None,
            has_several_slots=bool(slots and slots.are_several),
        )

    def _bears_limit(self, worker: LiveWorker, batch: Batch, status: SchedulerStatus) -> bool:
        """Whether a limit keeps the worker from starting, and still has time to be lifted."""
        return is_blocked(status) and self._limits.bears(batch, status, worker.held_since)

    def _scheduler_status(self, name: str | None) -> SchedulerStatus:
        """What the scheduler says of the worker with this name."""
        if not (self._observation and name):
            return NOT_ASKED
        worker = self._workers.get(name)
        if not worker:
            return ABSENT
        status = self._observation.statuses.get((worker.token, worker.member), ABSENT)
        if status is ABSENT and worker.native_id is None:
            age = self._now - self._live.batches[worker.batch_id].created_at
            if age < self._run.backend.query_interval:
                return NOT_ASKED  # its submit may still be on its way
        return status

    def allocation_status(self, batch: Batch, attempt: LiveAttempt) -> SchedulerStatus:
        return self._scheduler_status(attempt.worker)

    def has_no_news(self, batch: Batch) -> bool:
        return not self._observation and not self._is_stranded(batch)

    def confirms_store(self, batch: Batch, attempt: LiveAttempt) -> bool:
        return False

    def evidence(self, batch: Batch, listing: BatchListing, attempt: LiveAttempt) -> NodeEvidence:
        evidence = listed_evidence(self._context, batch, listing, attempt.member, attempt.restart)
        if not evidence.record:
            return evidence
        # The claim may show later than the record, which is proof enough of it.
        evidence = replace(evidence, claimed=True)
        return with_logs(self._context, evidence, batch, attempt.member, attempt.directory)

    def job_status(
        self, batch: Batch, attempt: LiveAttempt, evidence: NodeEvidence
    ) -> SchedulerStatus:
        """The status of a packed job, by the table at the top of this file."""
        name = self._worker_of(batch, attempt, evidence)
        native_id = None
        if name in self._workers:
            native_id = self._workers[name].native_id or self._scheduler_status(name).native_id
        if evidence.record and not evidence.record.killed:
            status = self._of_finished_job(evidence, name)
            return replace(status, native_id=native_id, worker=name)
        if name is None:
            if evidence.claimed:
                return self._of_nameless_claim(batch)
            return self._of_waiting_job(batch, attempt)
        status = self._of_job_with_worker(batch, attempt, evidence, name)
        if attempt.stop:
            self._unwanted.add(name)
        # A job that is withdrawn must have its worker fenced in the same pass.
        if status.presence is not Presence.UNSTARTED:
            self._busy.add(name)
        return replace(status, native_id=native_id, worker=name)

    def _of_finished_job(self, evidence: NodeEvidence, name: str | None) -> SchedulerStatus:
        """A job with an ordinary record has ended. A preempted worker may have stopped its step."""
        if is_suspect(evidence):
            return as_suspect(_ENDED)
        if name in self._statuses and (status := of_neighbour(self._statuses[name], evidence)):
            return status
        if not (evidence.signalled_step and name):
            return _ENDED
        worker = self._scheduler_status(name)
        if worker.presence is Presence.NOT_ASKED:
            self._busy.add(name)
            return NOT_ASKED
        if worker.preempted or worker.restarts:
            outcome = failure(Cause.PREEMPTED, "the scheduler preempted its worker")
            return replace(_ENDED, outcome=outcome, preempted=True)
        return _ENDED

    def _worker_of(self, pack: Batch, attempt: LiveAttempt, evidence: NodeEvidence) -> str | None:
        """The name of the worker that has an attempt, from the store, its record or its claim."""
        if attempt.worker:
            return attempt.worker
        if evidence.record and evidence.record.worker:
            return evidence.record.worker
        if evidence.claimed:
            return self._context.workspace.claiming_worker(pack, attempt.member)
        return None

    def _of_job_with_worker(
        self, pack: Batch, attempt: LiveAttempt, evidence: NodeEvidence, name: str
    ) -> SchedulerStatus:
        worker = self._statuses.get(name)
        if worker is None:  # its row is gone
            worker = WorkerStatus(self._scheduler_status(name), NodeEvidence(), stopped=False)
        if pack.request.transfer:
            alone = self._live.jobs_per_worker[name] == 1
            return of_assigned_job(worker, evidence.claimed, alone)
        if not attempt.worker:
            # Over SSH, its files are fetched only once the store has its worker. So it is called
            # running for one more pass, which stores that.
            return SchedulerStatus(Presence.ACTIVE, State.RUNNING)
        if worker.is_over and self._record_may_be_late(pack, attempt, evidence):
            self._awaiting_records.add(name)
            return ABSENT  # with no cause, so that `judge` waits for the record
        return of_current_job(worker)

    def _record_may_be_late(
        self, pack: Batch, attempt: LiveAttempt, evidence: NodeEvidence
    ) -> bool:
        """Whether a job without a record may have ended well before its worker did.

        A network file system can show the record long after the worker has gone on to other jobs.
        """
        if evidence.record or attempt.stop:
            return False
        grace = timing.output_grace(self._run.backend, pack)
        return grace > 0 and not attempt.has_waited(grace, self._now)

    def _of_nameless_claim(self, pack: Batch) -> SchedulerStatus:
        """A worker writes its name just after its claim, unless it is killed in between.

        So the job is given up only when no worker of its pool is left that could be the one.
        """
        if self._observation and all(worker.is_gone for worker in self._of_pool[pack.pool]):
            return ABSENT
        return NOT_ASKED

    def _of_waiting_job(self, pack: Batch, attempt: LiveAttempt) -> SchedulerStatus:
        """The status of a job that no worker has claimed or been assigned."""
        is_half_written = attempt.phase is AttemptPhase.INTENT
        if attempt.stop or attempt.outdated or is_half_written or self._is_stranded(pack):
            return UNSTARTED
        faults = self._faults[pack.pool]
        if faults and not pack.request.transfer:
            # A rejection holds for every job of the pool. Any other fault costs one job an attempt.
            fault = faults[-1] if faults[-1].cause is Cause.REJECTED else faults.pop()
            return SchedulerStatus(Presence.ENDED, outcome=fault)
        if not self._observation:
            return NOT_ASKED
        if workers := self._of_pool[pack.pool]:
            first = workers[0].status
            if first.presence is Presence.ACTIVE and first.state is not State.RUNNING:
                return SchedulerStatus(Presence.ACTIVE, words=first.words)  # it waits for the same
        return _QUEUED

    def _is_stranded(self, pack: Batch) -> bool:
        """Whether no worker will ever come for a pack, so that its jobs must be packed anew."""
        if pack.pool != self._pool_of(pack.request):  # an edit has changed what workers are like
            return True
        # A worker that was made after the pack has found no work, so it cannot see the pack.
        return not pack.request.transfer and pack.created_at < self._searched_at[pack.pool]

    def updates(self) -> Iterator[Update | Fenced]:
        """What to store about the workers themselves."""
        pools_with_jobs = {self._live.batches[batch_id].pool for batch_id in self._live.attempts}
        for name, worker in self._workers.items():
            status = self._statuses[name]
            if status.is_gone or self._has_left(worker, status):
                update = self._remove(worker, status)
            else:
                update = self._follow(worker, status, worker.pool in pools_with_jobs)
            if update:
                yield update

    def _has_left(self, worker: LiveWorker, status: WorkerStatus) -> bool:
        """Whether its record is enough to call it gone, a moment before the scheduler does."""
        if self._slots_are_limited or worker.native_id is None:
            return False
        return status.evidence.record is not None and not status.fault

    def _remove(self, worker: LiveWorker, status: WorkerStatus) -> Update | Fenced | None:
        if worker.name in self._busy:
            return None

        def remove(writer: AttemptWriter) -> None:
            writer.remove_worker(worker)

        return remove if status.evidence.record else Fenced(self._fence(worker, status), remove)

    def _follow(
        self, worker: LiveWorker, status: WorkerStatus, pool_has_jobs: bool
    ) -> Update | Fenced | None:
        """The update for a worker that is still at the scheduler: its id, its stop or its hold."""
        native_id = worker.native_id or status.status.native_id
        is_listed = status.status.presence is Presence.ACTIVE
        if is_listed and worker.native_id is None and not status.is_doomed:
            return lambda writer: writer.change_worker(worker, native_id=native_id)
        if worker.stop:
            return None
        if worker.name in self._awaiting_records and worker.name not in self._unwanted:
            return None  # once we had stopped it, its own cause would no longer count for its job
        is_needless = not pool_has_jobs and not status.evidence.claimed
        if status.is_doomed or worker.name in self._unwanted or is_needless:
            return Fenced(
                self._fence(worker, status),
                lambda writer: writer.change_worker(worker, stop=True, native_id=native_id),
            )
        if status.status.needs_credentials:
            return self._release_in_time(worker)
        return self._note_limit(worker) if is_listed else None

    def _note_limit(self, worker: LiveWorker) -> Update | None:
        """Notes since when a limit has kept a worker from starting, and when that has passed."""
        status = self._scheduler_status(worker.name)
        if is_blocked(status) == (worker.held_since is not None):
            return None
        since = self._now if is_blocked(status) else None
        if since:
            self._limits.warn(self._live.batches[worker.batch_id], status)
        return lambda writer: writer.change_worker(worker, held_since=since)

    def _release_in_time(self, worker: LiveWorker) -> Update | None:
        """Has a worker that is held for the user's credentials try them again, now and then."""
        if worker.held_since:
            delay = timing.release_delay(self._run.plan, for_credentials=True)
            if self._now - worker.held_since < delay:
                return None
            self.to_release.append(worker)
        return lambda writer: writer.change_worker(worker, held_since=self._now)

    def _fence(self, worker: LiveWorker, status: WorkerStatus) -> FenceRequest:
        """The claims that keep a worker from starting (0), and from taking a further job (1)."""
        restarts = [1] if status.evidence.claimed else [0, 1]
        return FenceRequest(self._live.batches[worker.batch_id], worker.member, restarts)
