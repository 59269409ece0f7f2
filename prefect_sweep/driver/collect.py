"""One pass over a run's live attempts: gather the evidence, judge each, and commit.

The pass first only reads, and turns each verdict into an *update*: a function that will write it.
All updates then go into one transaction.

Some verdicts let a job run again, because its attempt has failed or never began. Those are safe
only if no copy of the old attempt can still start, as one would after a slow submit or a requeue.
So their updates are *fenced*: the driver first takes the claim that such a copy would need, and
commits only if it got there before any node. If a node was first, the next pass sees its claim.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from prefect_sweep.backends.base import Observation
from prefect_sweep.backends.batch import Batch, Members
from prefect_sweep.backends.workspace import Awaited, BatchListing, FenceRequest
from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import AttemptPhase, Outcome, State
from prefect_sweep.core.jobs.retry import releases_left
from prefect_sweep.core.jobs.verdict import (
    GONE,
    Action,
    Active,
    NodeEvidence,
    Presence,
    SchedulerStatus,
    StoredAttempt,
    SuccessCheck,
    judge,
)
from prefect_sweep.core.spec.sweep import PEAK_MEMORY
from prefect_sweep.driver import timing
from prefect_sweep.driver.attempt_files import AttemptFiles
from prefect_sweep.driver.attempt_writer import (
    AttemptWriter,
    Ending,
    Fenced,
    Update,
    writing_attempts,
)
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.limit_wait import LimitWait, is_blocked
from prefect_sweep.driver.live import Live
from prefect_sweep.driver.packing.monitor import WorkerMonitor
from prefect_sweep.driver.tracker import ScheduledJobs, Tracker, listed_evidence
from prefect_sweep.node.layout import attempt_directory
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run


class Collector:
    """One pass over a run.

    The observation must be older than this pass. Then a job that the scheduler calls ended has
    written its record before we look for it.
    """

    def __init__(
        self,
        context: DriverContext,
        run: Run,
        live: Live,
        observation: Observation | None,
        slots_are_limited: bool,
    ) -> None:
        self._context, self._run, self._live = context, run, live
        self._observed = observation is not None
        self._slots_are_limited = slots_are_limited
        self._now = context.clock()
        self._limits = LimitWait(context, run)
        self._files = AttemptFiles(context, run)
        self._scheduled_jobs = ScheduledJobs(context, observation)
        self._monitor = WorkerMonitor(context, run, live, observation, slots_are_limited)
        self._to_release: list[LiveAttempt] = []
        self.awaits_cause = False  # whether an ended job is waiting for the scheduler's status

    @property
    def to_release(self) -> Members:
        """After the pass: the held jobs and workers that the scheduler should try again."""
        return self._live.members([*self._to_release, *self._monitor.to_release])

    def collect(self, epoch: int) -> bool:
        """Makes the pass, under the lease with this epoch. Returns whether anything changed."""
        batches = {self._live.batches[key]: each for key, each in self._live.attempts.items()}
        if self._context.workspace.fetches:
            self._fetch(batches)
        self._monitor.look()
        found = []
        for batch, attempts in batches.items():
            listing = self._list(batch, attempts)
            for attempt in self._worth_examining(batch, listing, attempts):
                if update := self._examine(batch, listing, attempt):
                    found.append(update)
        found += self._monitor.updates()
        updates = self._take_fences(found)
        if updates:
            with writing_attempts(self._context, self._run, epoch) as writer:
                for update in updates:
                    update(writer)
        return bool(updates)

    def _tracker(self, batch: Batch) -> Tracker:
        return self._scheduled_jobs if batch.is_submitted else self._monitor

    def _fetch(self, batches: Mapping[Batch, Sequence[LiveAttempt]]) -> None:
        """Brings the nodes' files to this machine, where no file system is shared."""
        awaited = self._monitor.awaited()
        for batch, attempts in batches.items():
            awaited[batch] = [self._awaited(batch, attempt) for attempt in attempts]
        self._context.workspace.sync(awaited, timing.fetch_limit(self._run.backend))

    def _awaited(self, batch: Batch, attempt: LiveAttempt) -> Awaited:
        return Awaited(
            attempt.member,
            attempt.job,
            attempt.number - attempt.restart,
            attempt.restart,
            over=self._tracker(batch).allocation_status(batch, attempt).presence in GONE,
            metric_files=lambda: self._files.recipe(attempt.job_id).metric_files.values(),
            incomplete=attempt.awaited_since is not None,
            stopping=attempt.stop is not None,
        )

    def _list(self, batch: Batch, attempts: Sequence[LiveAttempt]) -> BatchListing:
        """Lists a batch's directory. A cached listing will do unless a member may have ended."""
        tracker = self._tracker(batch)
        may_have_ended = self._observed and any(
            tracker.allocation_status(batch, attempt).presence is not Presence.ACTIVE
            for attempt in attempts
        )
        return self._context.workspace.listing(batch, anew=may_have_ended)

    def _worth_examining(
        self, batch: Batch, listing: BatchListing, attempts: Sequence[LiveAttempt]
    ) -> Sequence[LiveAttempt]:
        """Leaves out the attempts that certainly stay as they are, which can be thousands."""
        tracker = self._tracker(batch)
        no_news = tracker.has_no_news(batch)
        always = self._live.always_examined[attempts[0].batch_id]
        with_files = listing.restarts.keys() | {member for member, _ in listing.exits}
        if no_news and not with_files:
            return always
        members = with_files | {attempt.member for attempt in always}
        if no_news:
            return [attempt for attempt in attempts if attempt.member in members]
        return [
            attempt
            for attempt in attempts
            if attempt.member in members or not tracker.confirms_store(batch, attempt)
        ]

    def _take_fences(self, found: Sequence[Update | Fenced]) -> list[Update]:
        """The updates that may be committed: the unfenced, and those whose claim we get."""
        updates = [each for each in found if not isinstance(each, Fenced)]
        fenced = [each for each in found if isinstance(each, Fenced)]
        if fenced:
            taken = self._context.workspace.fence([each.claim for each in fenced])
            updates += [each.update for each, ours in zip(fenced, taken, strict=True) if ours]
        return updates

    def _examine(
        self, batch: Batch, listing: BatchListing, attempt: LiveAttempt
    ) -> Update | Fenced | None:
        """Judges one attempt. Returns what to write, or None if it stays as it is."""
        tracker = self._tracker(batch)
        allocation = tracker.allocation_status(batch, attempt)
        if attempt.phase is AttemptPhase.LINGERING:
            if allocation.presence in GONE:
                return lambda writer: writer.free_slot(attempt, allocation)
            return None
        # Files that the scheduler carries back are whole only when it has let go of the job.
        if batch.request.transfer and allocation.presence not in GONE:
            listing = BatchListing()
        attempt = self._earlier_success(batch, listing, attempt) or attempt
        evidence = tracker.evidence(batch, listing, attempt)
        status = tracker.job_status(batch, attempt, evidence)
        status = self._files.masked_status(batch, attempt, status)

        verdict = judge(self._stored(batch, attempt, evidence, status), evidence, status)
        if isinstance(verdict, Active):
            if evidence.record:
                self.awaits_cause = True
            return _progress(attempt, verdict.state, status)
        if isinstance(verdict, Action):
            return self._act(verdict, batch, attempt, status)
        if verdict.state is State.SUCCEEDED:
            return self._success(batch, attempt, verdict, evidence, status)
        return self._failure(batch, attempt, verdict, evidence, status)

    def _earlier_success(
        self, batch: Batch, listing: BatchListing, attempt: LiveAttempt
    ) -> LiveAttempt | None:
        """The attempt, pointed at an earlier restart whose record of success has shown late.

        The scheduler can requeue a job just after it has succeeded, and the copy may never start.
        """
        for restart in range(attempt.restart):
            if listed_evidence(self._context, batch, listing, attempt.member, restart).succeeded:
                number = attempt.number - attempt.restart + restart
                directory = attempt_directory(batch.root, attempt.job, number)
                return attempt._replace(restart=restart, directory=directory)
        return None

    def _stored(
        self, batch: Batch, attempt: LiveAttempt, evidence: NodeEvidence, status: SchedulerStatus
    ) -> StoredAttempt:
        plan, since = self._run.plan, attempt.awaited_since
        return StoredAttempt(
            state=State(attempt.state),
            restart=attempt.restart,
            confirmed=attempt.phase is not AttemptPhase.INTENT or attempt.restart > 0,
            stopping=attempt.stop is not None,
            settled=self._now - batch.created_at >= plan.backend.query_interval,
            overdue=attempt.has_waited(timing.record_grace(plan.backend), self._now),
            releases=releases_left(plan.retries, attempt.retries_spent),
            success_check=self._success_check(evidence),
            bears_limit=is_blocked(status) and self._limits.bears(batch, status, since),
        )

    def _success_check(self, evidence: NodeEvidence) -> SuccessCheck:
        if not self._context.backend.can_cut_short:
            return SuccessCheck.NONE
        if timing.is_worth_checking(self._run.plan, evidence):
            return SuccessCheck.AWAITED
        return SuccessCheck.IF_KNOWN

    def _act(
        self, action: Action, batch: Batch, attempt: LiveAttempt, status: SchedulerStatus
    ) -> Update | Fenced | None:
        if action is Action.FOLLOW_REQUEUE:
            return lambda writer: writer.follow_requeue(attempt, batch.root, status)
        if action is Action.WITHDRAW:
            claim = FenceRequest(batch, attempt.member, [attempt.restart], unseen=True)
            return Fenced(claim, lambda writer: writer.withdraw(attempt, status.words))
        if action is Action.RELEASE:
            return self._release(attempt, status)
        if action is Action.AWAIT_LIMIT:
            return self._await_limit(batch, attempt, status)
        return _start_waiting(attempt)

    def _await_limit(
        self, batch: Batch, attempt: LiveAttempt, status: SchedulerStatus
    ) -> Update | None:
        """Shows the limit that keeps an attempt from starting, and notes since when."""
        if attempt.awaited_since is not None:
            return None
        self._limits.warn(batch, status)
        return _waiting_as(attempt, State.SUBMITTED, status)

    def _release(self, attempt: LiveAttempt, status: SchedulerStatus) -> Update | None:
        """Shows the attempt as held, and has it released each time that the delay has passed."""
        delay = timing.release_delay(self._run.plan, status.needs_credentials)
        if attempt.has_waited(delay, self._now):
            self._to_release.append(attempt)
        elif attempt.awaited_since is not None:
            return None
        return _waiting_as(attempt, State.HELD, status)

    def _success(
        self,
        batch: Batch,
        attempt: LiveAttempt,
        outcome: Outcome,
        evidence: NodeEvidence,
        status: SchedulerStatus,
    ) -> Update | None:
        """Ends an attempt with its metrics, unless those must wait for time or for late files."""
        metrics = self._files.metrics(batch, attempt, status)
        if metrics is None:
            return None
        if metrics.file_missing:
            grace = timing.output_grace(self._run.backend, batch)
            if grace and not attempt.has_waited(grace, self._now):
                return _start_waiting(attempt)
        # The record comes a moment before the scheduler lets go. The attempt lingers until then
        # if its slot counts, or if we have yet to learn its id.
        has_id = attempt.native_id or status.native_id
        is_awaited = self._tracker(batch).takes_slot and (self._slots_are_limited or not has_id)
        times = _times(evidence.record)
        built_in = {name: times[name] for name in times if name not in self._run.plan.metrics}
        notes = [note for note in (outcome.message, metrics.message) if note]
        ending = Ending(
            replace(outcome, message="; ".join(notes) or None),
            status,
            evidence.record,
            samples=built_in | metrics.values,
            regions=metrics.regions,
            software=self._files.software(batch, attempt, evidence.record, status),
            lingers=is_awaited and status.presence not in GONE,
        )
        return lambda writer: writer.end(attempt, ending)

    def _failure(
        self,
        batch: Batch,
        attempt: LiveAttempt,
        outcome: Outcome,
        evidence: NodeEvidence,
        status: SchedulerStatus,
    ) -> Fenced:
        """Ends an attempt that failed or was cancelled, once no copy of it can start any more."""
        outcome, log_tail = self._files.explain(batch, attempt, outcome, evidence.record, status)
        ending = Ending(
            outcome,
            status,
            evidence.record,
            log_tail=log_tail,
            samples=_times(evidence.record),
            software=self._files.software(batch, attempt, evidence.record, status),
            lingers=status.presence not in GONE,
        )
        restarts = []
        if not evidence.claimed:
            restarts.append(attempt.restart)
        if self._tracker(batch).can_restart:
            # After a success that was overruled, later restarts may have come and done nothing.
            restarts.append(max(attempt.restart, evidence.restarts) + 1)
        claim = FenceRequest(batch, attempt.member, restarts)
        return Fenced(claim, lambda writer: writer.end(attempt, ending))


def _progress(attempt: LiveAttempt, state: State, status: SchedulerStatus) -> Update | None:
    """The update for an attempt that goes on, if there is anything new to store."""
    is_listed = status.presence is Presence.ACTIVE
    if state is State.RUNNING:
        words = None
    elif is_listed:
        words = status.words
    else:
        words = attempt.message
    is_newly_found = is_listed and (
        attempt.phase is AttemptPhase.INTENT
        or attempt.awaited_since is not None
        or status.worker != attempt.worker
    )
    if not is_newly_found and state == attempt.state and words == attempt.message:
        return None
    return lambda writer: writer.update(attempt, state, words, status)


def _waiting_as(attempt: LiveAttempt, state: State, status: SchedulerStatus) -> Update:
    """Shows the attempt in this state with the scheduler's reason, and starts its wait anew."""

    def update(writer: AttemptWriter) -> None:
        writer.update(attempt, state, status.words, status)
        writer.start_waiting(attempt)

    return update


def _start_waiting(attempt: LiveAttempt) -> Update | None:
    """Starts the grace period for late files, unless it has begun."""
    if attempt.awaited_since is not None:
        return None
    return lambda writer: writer.start_waiting(attempt)


def _times(record: ExitRecord | None) -> dict[str, float]:
    """The built-in metrics that the wrapper has measured."""
    if record is None or record.wall_time is None or record.cpu_time is None:
        return {}
    times = {"wall_time": record.wall_time, "cpu_time": record.cpu_time}
    if record.peak_memory:
        times[PEAK_MEMORY] = record.peak_memory
    return times
