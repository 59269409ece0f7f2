"""Gathers the evidence about a run's live attempts, and acts on the verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from prefect_sweep.backends.base import Observation
from prefect_sweep.backends.batch import Batch, Members
from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.backends.workspace import Awaited, BatchListing, Claim
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import ENDED, Cause, Outcome, State, failure
from prefect_sweep.core.jobs.retry import releases_left
from prefect_sweep.core.jobs.verdict import (
    ABSENT,
    GONE,
    NOT_ASKED,
    Action,
    Active,
    NodeEvidence,
    Presence,
    SchedulerStatus,
    StoredAttempt,
    judge,
)
from prefect_sweep.core.masking import Mask
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.spec.sweep import PEAK_MEMORY
from prefect_sweep.driver import excerpts, timing
from prefect_sweep.driver.attempt_writer import (
    AttemptWriter,
    Ending,
    Fenced,
    Update,
    writing_attempts,
)
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.live import Live
from prefect_sweep.driver.packing.monitor import WorkerMonitor
from prefect_sweep.driver.reading_budget import ReadingBudget
from prefect_sweep.node.layout import attempt_directory
from prefect_sweep.node.metrics import Metrics, read_metrics
from prefect_sweep.node.outputs import has_outputs
from prefect_sweep.store import queue
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run

_UNREAD = "its metrics unread, so as not to delay a stop; `retry --reprocess` reads them"


class Collection:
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
        capped: bool,
    ) -> None:
        self._context, self._run, self._live = context, run, live
        self._observation = observation
        self._capped = capped
        self._now = context.clock()
        self._masks = Masks(run.plan, context.secrets)
        self._budget = ReadingBudget()
        self._recipe = lru_cache(maxsize=1)(self._read_recipe)
        self._monitor = WorkerMonitor(context, run, live, observation, capped)
        self._to_release: list[LiveAttempt] = []
        self.awaits_word = False  # whether a failure is waiting for the scheduler's cause
        self.left_unread = False  # whether the time for reading ran out before the successes did

    @property
    def to_release(self) -> Members:
        return self._live.members([*self._to_release, *self._monitor.to_release])

    def collect(self, epoch: int) -> bool:
        """Whether anything changed."""
        workspace = self._context.workspace
        batches = {self._live.batches[key]: of for key, of in self._live.attempts.items()}
        if workspace.fetches:
            awaited = {
                b: [self._awaited(b, attempt) for attempt in of] for b, of in batches.items()
            }
            workspace.sync(self._monitor.awaited() | awaited, timing.fetch_limit(self._run.backend))
        self._monitor.look()
        found: list[Update | Fenced | None] = []
        for batch, attempts in batches.items():
            listing = workspace.listing(batch, anew=self._may_be_over(batch, attempts))
            found += [
                self._examine(batch, listing, a) for a in self._astir(batch, listing, attempts)
            ]
        found += self._monitor.changes()
        changes = [change for change in found if change and not isinstance(change, Fenced)]
        if fenced := [change for change in found if isinstance(change, Fenced)]:
            taken = workspace.fence([each.claim for each in fenced])
            changes += [each.change for each, ours in zip(fenced, taken, strict=True) if ours]
        if changes:
            with writing_attempts(self._context, self._run, epoch) as writer:
                for change in changes:
                    change(writer)
        return bool(changes)

    def _may_be_over(self, batch: Batch, attempts: Sequence[LiveAttempt]) -> bool:
        return bool(self._observation) and any(
            self._seen(batch, attempt).presence is not Presence.ACTIVE for attempt in attempts
        )

    def _astir(
        self, batch: Batch, listing: BatchListing, attempts: Sequence[LiveAttempt]
    ) -> Sequence[LiveAttempt]:
        """Passes over those that certainly stay as they are. Most do, and they can be many."""
        calm = self._monitor.is_calm(batch) if (not batch.is_submitted) else not self._observation
        restless = self._live.restless[attempts[0].batch_id]
        if calm and not (listing.restarts or listing.exits):
            return restless
        members = {attempt.member for attempt in restless} | listing.restarts.keys()
        members |= {member for member, _ in listing.exits}
        return [
            attempt
            for attempt in attempts
            if attempt.member in members
            or not (
                calm or (batch.is_submitted and _says_the_same(self._seen(batch, attempt), attempt))
            )
        ]

    def _seen(self, batch: Batch, attempt: LiveAttempt) -> SchedulerStatus:
        """For a packed attempt, what is said of its worker."""
        if not batch.is_submitted:
            return self._monitor.seen(attempt.worker)
        if not self._observation:
            return NOT_ASKED
        return self._observation.statuses.get((batch.token, attempt.member), ABSENT)

    def _awaited(self, batch: Batch, attempt: LiveAttempt) -> Awaited:
        return Awaited(
            attempt.member,
            attempt.job,
            attempt.number - attempt.restart,
            attempt.restart,
            over=self._seen(batch, attempt).presence in GONE,
            metric_files=lambda: self._recipe(attempt.job_id).metric_files.values(),
            incomplete=attempt.awaited_since is not None,
        )

    def _examine(
        self, batch: Batch, listing: BatchListing, attempt: LiveAttempt
    ) -> Update | Fenced | None:
        seen = self._seen(batch, attempt)
        # Files that the scheduler carries back are whole only when it has let go of the job.
        if batch.request.transfer and seen.presence not in GONE:
            listing = BatchListing()
        if attempt.state in ENDED:
            gone = seen.presence in GONE
            return (lambda writer: writer.release(attempt, seen)) if gone else None
        attempt = self._earlier_success(batch, listing, attempt) or attempt
        trace = self._trace(batch, listing, attempt, seen)
        if not batch.is_submitted:
            seen = self._monitor.status(batch, attempt, trace.claimed, trace.record)
        if seen.words or seen.outcome:
            seen = excerpts.masked_status(seen, self._mask(batch, attempt, seen), self._run)
        verdict = judge(self._stored(batch, attempt), trace, seen)
        if isinstance(verdict, Active):
            self.awaits_word |= trace.record is not None
            return _progress(attempt, verdict.state, seen)
        if isinstance(verdict, Outcome):
            if verdict.state is State.SUCCEEDED:
                return self._success(batch, attempt, verdict, trace, seen)
            return self._failure(batch, attempt, verdict, trace, seen)
        if verdict is Action.FOLLOW_REQUEUE:
            return lambda writer: writer.follow_requeue(attempt, batch.root, seen)
        if verdict is Action.WITHDRAW:
            claim = Claim(batch, attempt.member, [attempt.restart], unseen=True)
            return Fenced(claim, lambda writer: writer.withdraw(attempt, seen.words))
        if verdict is Action.RELEASE:
            return self._release(attempt, seen)
        return _awaiting(attempt)

    def _mask(self, batch: Batch, attempt: LiveAttempt, seen: SchedulerStatus) -> Mask:
        return self._masks.of(batch.root, batch.token, attempt.worker or seen.worker)

    def _release(self, attempt: LiveAttempt, seen: SchedulerStatus) -> Update | None:
        delay = timing.release_delay(self._run.plan, self._run.backend, seen.needs_credentials)
        if self._overdue(attempt, delay):
            self._to_release.append(attempt)
        elif attempt.awaited_since is not None:
            return None

        def wait(writer: AttemptWriter) -> None:
            writer.update(attempt, State.HELD, seen.words, seen)
            writer.await_files(attempt)

        return wait

    def _earlier_success(
        self, batch: Batch, listing: BatchListing, attempt: LiveAttempt
    ) -> LiveAttempt | None:
        """A success just before a requeue may show late, and the requeued copy may never start."""
        for restart in range(attempt.restart):
            if (attempt.member, restart) in listing.exits:
                record = self._context.workspace.record(batch, attempt.member, restart)
                if record and record.outcome.state is State.SUCCEEDED:
                    number = attempt.number - attempt.restart + restart
                    directory = attempt_directory(batch.root, attempt.job, number)
                    return attempt._replace(restart=restart, directory=directory)
        return None

    def _stored(self, batch: Batch, attempt: LiveAttempt) -> StoredAttempt:
        config = self._run.backend
        return StoredAttempt(
            state=State(attempt.state),
            restart=attempt.restart,
            confirmed=attempt.native_id is not None or attempt.restart > 0,
            stopping=attempt.stop is not None,
            settled=self._now - batch.created_at >= config.query_interval,
            overdue=self._overdue(attempt, timing.record_grace(config)),
            releases=releases_left(self._run.plan.retries, attempt.retries_spent),
        )

    def _overdue(self, attempt: LiveAttempt, grace: float) -> bool:
        return attempt.awaited_since is not None and self._now - attempt.awaited_since >= grace

    def _trace(
        self, batch: Batch, listing: BatchListing, attempt: LiveAttempt, seen: SchedulerStatus
    ) -> NodeEvidence:
        workspace, key = self._context.workspace, (attempt.member, attempt.restart)
        record = workspace.record(batch, *key) if key in listing.exits else None
        logged = None
        succeeded = record and record.outcome.state is State.SUCCEEDED
        if not succeeded and (record if (not batch.is_submitted) else seen.presence in GONE):
            messages = workspace.scheduler_messages(batch, attempt.member, attempt.directory)
            logged = self._context.backend.diagnose(messages)
        claimed = key in listing.claims or bool((not batch.is_submitted) and record)
        return NodeEvidence(claimed, listing.restarts.get(attempt.member, 0), record, logged)

    def _success(
        self,
        batch: Batch,
        attempt: LiveAttempt,
        outcome: Outcome,
        trace: NodeEvidence,
        seen: SchedulerStatus,
    ) -> Update | None:
        readings = self._readings(batch, attempt, seen)
        if readings is None:
            self.left_unread = True
            return None
        if readings.file_missing:
            config = self._run.backend
            # We cannot tell what kind of file system a login node has.
            far = batch.remote and not batch.request.transfer
            grace = timing.record_grace(config) if far else timing.file_grace(config, batch.root)
            if grace and not self._overdue(attempt, grace):
                return _awaiting(attempt)
        # Under a cap its place is free only when the scheduler says so, a moment after the record.
        watched = self._capped or not (attempt.native_id or seen.native_id)
        notes = [note for note in (outcome.message, readings.message) if note]
        ending = Ending(
            replace(outcome, message="; ".join(notes) or None),
            seen,
            trace.record,
            samples={n: v for n, v in _times(trace).items() if n not in self._run.plan.metrics}
            | readings.values,
            regions=readings.regions,
            lingers=watched and batch.is_submitted and seen.presence not in GONE,
        )
        return lambda writer: writer.end(attempt, ending)

    def _readings(
        self, batch: Batch, attempt: LiveAttempt, seen: SchedulerStatus
    ) -> Metrics | None:
        """None if they must wait for the next pass. An attempt that is marked to stop cannot."""
        plan = self._run.plan
        measured = plan.metrics or plan.function or plan.regions
        mirrored = batch.remote and plan.outputs
        if not (measured or mirrored):
            return Metrics()
        if self._budget.is_spent:
            if not attempt.stop:
                return None
            return Metrics(problems=[_UNREAD] if measured else [])
        recipe, mask = self._recipe(attempt.job_id), self._mask(batch, attempt, seen)
        readings = Metrics()
        with self._budget.spending():
            try:
                readings = read_metrics(plan, recipe, attempt.directory, mask)
                if mirrored and not has_outputs(recipe, attempt.directory):
                    readings.file_missing = True
            except Exception as error:
                readings.problems.append(f"files that could not be read: {type(error).__name__}")
        return readings

    def _read_recipe(self, job_id: int) -> Recipe:
        with self._context.store.read() as connection:
            return queue.recipe_of(connection, job_id)

    def _failure(
        self,
        batch: Batch,
        attempt: LiveAttempt,
        outcome: Outcome,
        trace: NodeEvidence,
        seen: SchedulerStatus,
    ) -> Fenced:
        workspace, member, record = self._context.workspace, attempt.member, trace.record
        mask = self._mask(batch, attempt, seen)
        its_own = record and outcome == record.outcome
        outcome = excerpts.masked_outcome(outcome, record, mask, self._run)
        if its_own and workspace.is_full(batch):
            outcome = failure(Cause.NODE_FAILURE, f"the disk was full, and {outcome.message}")
        ending = Ending(
            outcome,
            seen,
            record,
            log_tail=self._log_tail(batch, attempt, record.stage if record else None, mask),
            samples=_times(trace),
            lingers=seen.presence is Presence.ACTIVE,
        )
        # Before the job may go again, this submission must be unable to start it, now or later.
        until = attempt.restart + (1 if (not batch.is_submitted) else 2)
        claim = Claim(batch, member, range(attempt.restart + trace.claimed, until))
        return Fenced(claim, lambda writer: writer.end(attempt, ending))

    def _log_tail(self, batch: Batch, attempt: LiveAttempt, stage: str | None, mask: Mask) -> str:
        try:
            log = self._context.workspace.failure_log(
                batch, attempt.member, attempt.directory, stage
            )
        except SweepError:
            raise
        except Exception as error:
            return f"(its logs could not be read: {type(error).__name__})"
        return excerpts.log_tail(log, mask, attempt.directory)


def _says_the_same(seen: SchedulerStatus, attempt: LiveAttempt) -> bool:
    plain = not (seen.outcome or seen.needs_credentials or seen.restarts > attempt.restart)
    alike = (seen.state, seen.words) == (attempt.state, attempt.message)
    return seen.presence is Presence.ACTIVE and plain and alike


def _progress(attempt: LiveAttempt, state: State, seen: SchedulerStatus) -> Update | None:
    present = seen.presence is Presence.ACTIVE
    words = None if state is State.RUNNING else seen.words if present else attempt.message
    found = present and (attempt.native_id is None or attempt.awaited_since is not None)
    found |= present and seen.worker != attempt.worker
    if not found and (state, words) == (attempt.state, attempt.message):
        return None
    return lambda writer: writer.update(attempt, state, words, seen)


def _awaiting(attempt: LiveAttempt) -> Update | None:
    if attempt.awaited_since is not None:
        return None
    return lambda writer: writer.await_files(attempt)


def _times(trace: NodeEvidence) -> dict[str, float]:
    record = trace.record
    if record is None or record.wall_time is None or record.cpu_time is None:
        return {}
    peak = {PEAK_MEMORY: record.peak_memory} if record.peak_memory else {}
    return {"wall_time": record.wall_time, "cpu_time": record.cpu_time, **peak}
