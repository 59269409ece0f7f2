"""Writes what has become of attempts to the store, and applies the retry policy."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Unpack

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.workspace import FenceRequest
from prefect_sweep.core.analysis.regions import RegionKey
from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, Stop, failure
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.retry import next_step
from prefect_sweep.core.jobs.verdict import NOT_ASKED, SchedulerStatus
from prefect_sweep.core.provenance import Software
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.node.layout import attempt_directory
from prefect_sweep.store import job_changes, queue, runs, software, workers
from prefect_sweep.store.columns import AttemptColumns, JobColumns, job_columns, outcome_columns
from prefect_sweep.store.queue import LiveAttempt, NewAttempt
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker, WorkerColumns

_REQUEUED = failure(Cause.PREEMPTED, "the scheduler requeued it")


@dataclass(frozen=True)
class Ending:
    """All that is stored when an attempt ends."""

    outcome: Outcome
    status: SchedulerStatus = NOT_ASKED
    record: ExitRecord | None = None
    log_tail: str | None = None
    samples: Mapping[str, float] = field(default_factory=dict)
    regions: Mapping[RegionKey, float] = field(default_factory=dict)
    software: Software | None = None  # masked, unlike the record's
    lingers: bool = False  # whether it keeps its slot until the scheduler has let go of it


class AttemptWriter:
    """One transaction's changes to the attempts, jobs and workers of a run, under its lease.

    Rows are gathered and written together, since a statement costs far more than a row.
    """

    def __init__(self, connection: Connection, run: Run, epoch: int, now: float) -> None:
        """Raises LeaseLost."""
        self._connection = connection
        self._run = run
        self._now = now
        self.revision = runs.revise(connection, run.id, epoch)
        self.changed_batches: set[int] = set()
        self.notes: list[tuple[str, str]] = []  # levels and lines, to log after the commit
        self._any_job_failed = False
        self._software_ids: dict[str, int] = {}  # by the encoded software
        # Not written yet, each by the id of its attempt or job:
        self._changes: dict[int, AttemptColumns] = {}
        self._moves: dict[int, tuple[State, JobColumns]] = {}
        self._samples: dict[int, Mapping[str, float]] = {}
        self._withdrawn: list[int] = []

    def update(
        self, attempt: LiveAttempt, state: State, words: str | None, status: SchedulerStatus
    ) -> None:
        """Stores the new state of an attempt that goes on, and what else has been learnt of it."""
        worker = attempt.worker or status.worker
        self._change(attempt, state=state, message=words, awaited_since=None, worker=worker)
        if status.native_id and not attempt.native_id:
            self._change(attempt, native_id=status.native_id)
        if state is State.RUNNING and not attempt.started_at:
            self._change(attempt, started_at=self._now)
        self._move_job(attempt, Outcome(state, message=words))

    def start_waiting(self, attempt: LiveAttempt) -> None:
        """Starts the attempt's wait for late files, or for its release."""
        self._change(attempt, awaited_since=self._now)

    def free_slot(self, attempt: LiveAttempt, status: SchedulerStatus) -> None:
        """Stops following a lingering attempt, now that the scheduler has let go of it."""
        self._change(attempt, live=False, native_id=attempt.native_id or status.native_id)

    def withdraw(self, attempt: LiveAttempt, why: str | None = None) -> None:
        """Takes back an attempt that never began, as if it had not been made."""
        self._withdrawn.append(attempt.id)
        self.changed_batches.add(attempt.batch_id)
        outcome = Outcome(State.WAITING, message=why)
        if queue.history(self._connection, attempt.job_id).stop == Stop.CANCEL:
            outcome = Outcome(State.CANCELLED, message="cancelled before it started")
        self._move_job(attempt, outcome, attempts=attempt.number - 1, stop=None)

    def follow_requeue(self, attempt: LiveAttempt, root: str, status: SchedulerStatus) -> None:
        """Ends the attempt, and adds one for the scheduler's own restart. It costs no retry."""
        requeued = _REQUEUED
        if status.words:
            requeued = replace(requeued, message=f"{requeued.message} ({status.words})")
        self._close(attempt, Ending(requeued, status))
        self._move_job(attempt, Outcome(State.WAITING))
        self._flush()
        successor = NewAttempt(
            run_id=self._run.id,
            job_id=attempt.job_id,
            batch_id=attempt.batch_id,
            number=attempt.number + 1,
            member=attempt.member,
            directory=attempt_directory(root, attempt.job, attempt.number + 1),
            restart=attempt.restart + 1,
            native_id=attempt.native_id or status.native_id,
        )
        queue.add_attempts(self._connection, self.revision, [successor])
        self.notes.append(("INFO", f"job {attempt.job} was requeued by the scheduler"))

    def end(self, attempt: LiveAttempt, ending: Ending) -> None:
        """Ends an attempt. Its job succeeds, is cancelled, waits for another attempt, or fails."""
        if ending.outcome.cause is Cause.CAPPED:
            ending = replace(ending, outcome=replace(ending.outcome, state=State.CANCELLED))
        self._close(attempt, ending)
        outcome = ending.outcome
        if outcome.state is State.SUCCEEDED or outcome.cause is Cause.CAPPED:
            self._move_job(attempt, outcome, stop=None)
            return
        history = queue.history(self._connection, attempt.job_id)
        handed_back = ending.status.handed_back and not history.stop
        if handed_back and ending.status.is_suspect:
            alone = replace(Request.decode(history.last_request), alone=True)
            waiting = Outcome(
                State.WAITING, message="to run alone, since it may have taken too much memory"
            )
            self._move_job(attempt, waiting, request=alone.encode())
        elif history.stop == Stop.REQUEUE or handed_back:
            waiting = Outcome(State.WAITING)
            self._move_job(attempt, waiting, stop=None, first_attempt=attempt.number + 1)
        elif history.stop or outcome.cause is None:
            self._move_job(attempt, Outcome(State.CANCELLED, message=outcome.message), stop=None)
        else:
            self._retry_or_fail(attempt, ending, outcome.cause, history)

    def change_worker(self, worker: LiveWorker, **columns: Unpack[WorkerColumns]) -> None:
        workers.change(self._connection, worker.id, **columns)
        self.changed_batches.add(worker.batch_id)

    def remove_worker(self, worker: LiveWorker) -> None:
        workers.remove(self._connection, worker.id)
        self.changed_batches.add(worker.batch_id)

    def finish(self) -> None:
        """Writes what is gathered. Once `max_failures` is reached, cancels the unstarted jobs."""
        self._flush()
        if not (self._any_job_failed and self._too_many_failures()):
            return
        connection, run = self._connection, self._run
        why = f"not submitted, since {run.plan.max_failures} jobs failed (max_failures)"
        self.changed_batches.update(workers.stop_untaken(connection, run.id))
        all_jobs = next(job_changes.selections(run.id, None))
        if count := job_changes.cancel_waiting(connection, self.revision, all_jobs, why):
            self.notes.append(("WARNING", f"{count} jobs are {why}"))

    def _retry_or_fail(
        self, attempt: LiveAttempt, ending: Ending, cause: Cause, history: queue.JobHistory
    ) -> None:
        # Each hold but the last was followed by a release, which counts as a retry.
        spent = history.retries_spent + max(0, ending.status.holds - 1)
        first, last = Request.decode(history.first_request), Request.decode(history.last_request)
        retry = next_step(self._run.plan.retries, cause, spent, first, last)
        if retry is None or self._too_many_failures():
            self._any_job_failed = True
            self._move_job(attempt, ending.outcome)
            return
        self._move_job(
            attempt,
            Outcome(State.WAITING, message=f"to be retried after {cause}"),
            request=retry.request.encode(),
            retries_spent=spent + 1,
            not_before=self._now + retry.delay,
        )
        message = ending.outcome.message
        self.notes.append(("INFO", f"job {attempt.job}: {cause}, {message}; retrying"))

    def _too_many_failures(self) -> bool:
        most = self._run.plan.max_failures
        if not most:
            return False
        self._flush()
        return queue.count_failed(self._connection, self._run.id) >= most

    def _close(self, attempt: LiveAttempt, ending: Ending) -> None:
        """Stores an ending in the attempt's own row, and leaves its job alone."""
        status, record = ending.status, ending.record
        self._change(
            attempt,
            state=ending.outcome.state,
            live=ending.lingers,
            directory=attempt.directory,
            native_id=attempt.native_id or status.native_id,
            host=status.host or (record.host if record else None),
            worker=attempt.worker or status.worker,
            log_tail=ending.log_tail,
            ended_at=self._now,
            **outcome_columns(ending.outcome),
        )
        if record:
            start, end = record.command_span or (None, None)
            self._change(
                attempt,
                cpu_model=record.cpu_model,
                cores=record.cores,
                started_at=record.began or attempt.started_at,
                command_start=start,
                command_end=end,
                cpu_wait=record.cpu_wait,
                build_memory=record.build_memory,
            )
        if ending.outcome.state is State.SUCCEEDED:
            self._note_reading(attempt, ending.outcome)
        if ending.software:
            self._change(attempt, software_id=self._software_id(ending.software))
        self._samples[attempt.id] = ending.samples
        queue.add_regions(self._connection, attempt.id, ending.regions)

    def _note_reading(self, attempt: LiveAttempt, success: Outcome) -> None:
        """Stores how a success's files were read, and marks them if nothing needs them any more.

        A success with a remark, such as a metric that was not found, keeps them to be looked at.
        """
        plan = self._run.plan
        if not attempt.unread:  # or its node has checked the `outputs` of an earlier plan
            self._change(attempt, read_as=plan.reading_digest)
        if plan.keep == "failures" and not (plan.match_baseline or success.message):
            self._change(attempt, to_drop=True)

    def _software_id(self, found: Software) -> int:
        key = found.encode()
        if key not in self._software_ids:
            self._software_ids[key] = software.id_of(self._connection, self._run.id, found)
        return self._software_ids[key]

    def _change(self, attempt: LiveAttempt, **columns: Unpack[AttemptColumns]) -> None:
        self._changes.setdefault(attempt.id, {}).update(columns)
        self.changed_batches.add(attempt.batch_id)

    def _move_job(self, attempt: LiveAttempt, to: Outcome, **columns: Unpack[JobColumns]) -> None:
        if attempt.job_id in self._moves:  # the lifecycle checks each move, so both must be made
            self._flush()
        self._moves[attempt.job_id] = to.state, job_columns(to, self.revision) | columns
        if to.state != attempt.state:
            why = f" ({to.cause})" if to.cause else ""
            self.notes.append(("DEBUG", f"job {attempt.job}: {attempt.state} -> {to.state}{why}"))

    def _flush(self) -> None:
        queue.change_attempts(self._connection, self._changes)
        by_state: dict[State, dict[int, JobColumns]] = defaultdict(dict)
        for job_id, (state, columns) in self._moves.items():
            by_state[state][job_id] = columns
        for state, moves in by_state.items():
            queue.move_jobs(self._connection, state, moves)
        queue.add_samples(self._connection, self._samples)
        queue.delete_attempts(self._connection, self._withdrawn)
        self._changes, self._moves, self._samples, self._withdrawn = {}, {}, {}, []


# A change that has been decided, and is written later with the others of its pass.
Update = Callable[[AttemptWriter], None]


class Fenced(NamedTuple):
    """An update that may be written only if the driver gets this claim before any node does."""

    claim: FenceRequest
    update: Update


@contextmanager
def writing_attempts(context: DriverContext, run: Run, epoch: int) -> Iterator[AttemptWriter]:
    """One transaction with its writer. What happened is logged only once it is committed."""
    with context.store.write() as connection:
        writer = AttemptWriter(connection, run, epoch, context.clock())
        yield writer
        writer.finish()
    context.live.committed(run.id, writer.revision, writer.changed_batches)
    log = logger.bind(sweep=run.name)
    for level, note in writer.notes:
        log.log(level, note)
