"""Writes what became of attempts to the store, and applies the retry policy."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.workspace import Claim
from prefect_sweep.core.analysis.regions import RegionKey
from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, Stop, failure
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.retry import next_step
from prefect_sweep.core.jobs.verdict import NOT_ASKED, SchedulerStatus
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.node.layout import attempt_directory
from prefect_sweep.store import job_changes, queue, runs, workers
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker

_REQUEUED = failure(Cause.PREEMPTED, "the scheduler requeued it")


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    status: SchedulerStatus = NOT_ASKED
    record: ExitRecord | None = None
    log_tail: str | None = None
    samples: Mapping[str, float] = field(default_factory=dict)
    regions: Mapping[RegionKey, float] = field(default_factory=dict)
    lingers: bool = False  # whether it keeps its place until the scheduler has let go of it


class AttemptWriter:
    """One transaction's changes to the jobs of a run, under its lease."""

    def __init__(self, connection: Connection, run: Run, epoch: int, now: float) -> None:
        self._connection = connection
        self._run = run
        self._now = now
        self.revision = runs.revise(connection, run.id, epoch)
        self.batches: set[int] = set()  # those that it changes
        # Rows go to the store together, since a statement costs more than a row.
        self._changes: dict[int, dict[str, object]] = {}
        self._moves: dict[int, tuple[State, dict[str, object]]] = {}
        self._samples: dict[int, Mapping[str, float]] = {}
        self._withdrawn: list[int] = []
        self._failed = False
        self.notes: list[tuple[str, str]] = []

    def update(
        self, attempt: LiveAttempt, state: State, words: str | None, seen: SchedulerStatus
    ) -> None:
        self._change(
            attempt,
            state=state,
            message=words,
            # An empty one says that its pack is in place, so it must not become None.
            native_id=attempt.native_id or seen.native_id or attempt.native_id,
            started_at=attempt.started_at or (self._now if state is State.RUNNING else None),
            awaited_since=None,
            worker=attempt.worker or seen.worker,
        )
        self._move(attempt, Outcome(state, message=words))

    def await_files(self, attempt: LiveAttempt) -> None:
        self._change(attempt, awaited_since=self._now)

    def release(self, attempt: LiveAttempt, seen: SchedulerStatus) -> None:
        self._change(attempt, live=False, native_id=attempt.native_id or seen.native_id)

    def withdraw(self, attempt: LiveAttempt, why: str | None = None) -> None:
        """Takes back an attempt that never began, as if it had not been made."""
        self._withdrawn.append(attempt.id)
        self.batches.add(attempt.batch_id)
        cancelled = queue.history(self._connection, attempt.job_id).stop == Stop.CANCEL
        outcome = Outcome(State.WAITING, message=why)
        if cancelled:
            outcome = Outcome(State.CANCELLED, message="cancelled before it started")
        self._move(attempt, outcome, attempts=attempt.number - 1, stop=None)

    def follow_requeue(self, attempt: LiveAttempt, root: str, seen: SchedulerStatus) -> None:
        """The scheduler runs the job again by itself: a new attempt, but none of our retries."""
        self._close(attempt, Ending(_REQUEUED, seen))
        successor = {
            "run_id": self._run.id,
            "job_id": attempt.job_id,
            "batch_id": attempt.batch_id,
            "member": attempt.member,
            "native_id": attempt.native_id or seen.native_id,
            "number": attempt.number + 1,
            "restart": attempt.restart + 1,
            "directory": attempt_directory(root, attempt.job, attempt.number + 1),
        }
        self._move(attempt, Outcome(State.WAITING))
        self._flush()
        queue.add_attempts(self._connection, self.revision, [successor])
        self.notes.append(("INFO", f"job {attempt.job} was requeued by the scheduler"))

    def end(self, attempt: LiveAttempt, ending: Ending) -> None:
        self._close(attempt, ending)
        outcome = ending.outcome
        if outcome.state is State.SUCCEEDED:
            self._move(attempt, outcome, stop=None)
            return
        history = queue.history(self._connection, attempt.job_id)
        handed_back = ending.status.handed_back and not history.stop
        if history.stop == Stop.REQUEUE or handed_back:
            self._move(attempt, Outcome(State.WAITING), stop=None, first_attempt=attempt.number + 1)
        elif history.stop or outcome.cause is None:
            self._move(attempt, Outcome(State.CANCELLED, message=outcome.message), stop=None)
        else:
            self._retry_or_fail(attempt, ending, outcome.cause, history)

    def _retry_or_fail(
        self, attempt: LiveAttempt, ending: Ending, cause: Cause, history: queue.JobHistory
    ) -> None:
        outcome = ending.outcome
        spent = history.retries_spent + max(0, ending.status.holds - 1)  # on releases
        first, last = map(Request.decode, (history.first_request, history.last_request))
        retry = next_step(self._run.plan.retries, cause, spent, first, last)
        if retry is None or self._too_many_failures():
            self._failed = True
            self._move(attempt, outcome)
            return
        self._move(
            attempt,
            Outcome(State.WAITING, message=f"to be retried after {cause}"),
            request=retry.request.encode(),
            retries_spent=spent + 1,
            not_before=self._now + retry.delay,
        )
        self.notes.append(("INFO", f"job {attempt.job}: {cause}, {outcome.message}; retrying"))

    def _too_many_failures(self) -> bool:
        if not (most := self._run.plan.max_failures):
            return False
        self._flush()
        return queue.count_failed(self._connection, self._run.id) >= most

    def change_worker(self, worker: LiveWorker, **values: object) -> None:
        workers.change(self._connection, worker.id, **values)
        self.batches.add(worker.batch_id)

    def retire(self, worker: LiveWorker) -> None:
        workers.remove(self._connection, worker.id)
        self.batches.add(worker.batch_id)

    def finish(self) -> None:
        self._flush()
        if self._failed and self._too_many_failures():
            why = f"not submitted, since {self._run.plan.max_failures} jobs failed (max_failures)"
            everything = next(job_changes.selections(self._run.id, None))
            self.batches.update(workers.stop_untaken(self._connection, self._run.id))
            if count := job_changes.cancel_waiting(
                self._connection, self.revision, everything, why
            ):
                self.notes.append(("WARNING", f"{count} jobs are {why}"))

    def _close(self, attempt: LiveAttempt, ending: Ending) -> None:
        self._change(
            attempt,
            state=ending.outcome.state,
            live=ending.lingers,
            directory=attempt.directory,
            native_id=attempt.native_id or ending.status.native_id,
            host=ending.status.host or (ending.record and ending.record.host),
            worker=attempt.worker or ending.status.worker,
            log_tail=ending.log_tail,
            ended_at=self._now,
            **queue.outcome_columns(ending.outcome),
            **(_placement_columns(attempt, ending.record) if ending.record else {}),
        )
        self._samples[attempt.id] = ending.samples
        queue.add_regions(self._connection, attempt.id, ending.regions)

    def _change(self, attempt: LiveAttempt, **values: object) -> None:
        self._changes.setdefault(attempt.id, {"attempt": attempt.id}).update(values)
        self.batches.add(attempt.batch_id)

    def _flush(self) -> None:
        changes: dict[object, list[dict[str, object]]] = defaultdict(list)
        moves: dict[tuple[State, object], list[dict[str, object]]] = defaultdict(list)
        for row in self._changes.values():
            changes[frozenset(row)].append(row)
        for state, row in self._moves.values():
            moves[state, frozenset(row)].append(row)
        for rows in changes.values():
            queue.change_attempts(self._connection, rows)
        for (state, _), rows in moves.items():
            queue.move_jobs(self._connection, state, rows)
        queue.add_samples(self._connection, self._samples)
        queue.delete_attempts(self._connection, self._withdrawn)
        self._changes, self._moves, self._samples, self._withdrawn = {}, {}, {}, []

    def _move(self, attempt: LiveAttempt, to: Outcome, **values: object) -> None:
        row = {"job": attempt.job_id, "revision": self.revision, **queue.outcome_columns(to)}
        if attempt.job_id in self._moves:
            self._flush()
        self._moves[attempt.job_id] = to.state, row | values
        if to.state != attempt.state:
            why = f" ({to.cause})" if to.cause else ""
            self.notes.append(("DEBUG", f"job {attempt.job}: {attempt.state} -> {to.state}{why}"))


Update = Callable[[AttemptWriter], None]


class Fenced(NamedTuple):
    """A change that may be made only once a claim is ours."""

    claim: Claim
    change: Update


def _placement_columns(attempt: LiveAttempt, record: ExitRecord) -> dict[str, object]:
    start, end = record.command_span or (None, None)
    return {
        "cpu_model": record.cpu_model,
        "cores": record.cores,
        "started_at": record.began or attempt.started_at,
        "command_start": start,
        "command_end": end,
    }


@contextmanager
def writing_attempts(context: DriverContext, run: Run, epoch: int) -> Iterator[AttemptWriter]:
    with context.store.write() as connection:
        writer = AttemptWriter(connection, run, epoch, context.clock())
        yield writer
        writer.finish()
    context.live.committed(run.id, writer.revision, writer.batches)
    log = logger.bind(sweep=run.name)
    for level, note in writer.notes:
        log.log(level, note)
