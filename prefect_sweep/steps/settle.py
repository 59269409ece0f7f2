"""Writes what became of attempts to the store, and applies the retry policy."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.workspace import attempt_directory
from prefect_sweep.core.lifecycle import Cause, Outcome, State, Stop, failure
from prefect_sweep.core.record import Record
from prefect_sweep.core.regions import Key
from prefect_sweep.core.request import Request
from prefect_sweep.core.retry import next_step
from prefect_sweep.core.verdict import NOT_ASKED, Sighting
from prefect_sweep.steps import World
from prefect_sweep.store import queue, requests, runs, views
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run

_REQUEUED = failure(Cause.PREEMPTED, "the scheduler requeued it")


@dataclass(frozen=True)
class Ending:
    outcome: Outcome
    sighting: Sighting = NOT_ASKED
    record: Record | None = None
    log_tail: str | None = None
    samples: Mapping[str, float] = field(default_factory=dict)
    regions: Mapping[Key, float] = field(default_factory=dict)
    lingers: bool = False  # whether it keeps its place until the scheduler has let go of it


class Settlement:
    """One transaction's changes to the jobs of a run, under its lease."""

    def __init__(self, connection: Connection, run: Run, epoch: int, now: float) -> None:
        self._connection = connection
        self._run = run
        self._now = now
        self._revision = runs.revise(connection, run.id, epoch)
        self._failed = False
        self.notes: list[tuple[str, str]] = []

    def update(self, attempt: LiveAttempt, state: State, words: str | None, seen: Sighting) -> None:
        self._change(
            attempt,
            state=state,
            message=words,
            native_id=attempt.native_id or seen.native_id,
            started_at=attempt.started_at or (self._now if state is State.RUNNING else None),
            awaited_since=None,
        )
        self._move(attempt, Outcome(state, message=words))

    def await_files(self, attempt: LiveAttempt) -> None:
        self._change(attempt, awaited_since=self._now)

    def release(self, attempt: LiveAttempt, seen: Sighting) -> None:
        self._change(attempt, live=False, native_id=attempt.native_id or seen.native_id)

    def withdraw(self, attempt: LiveAttempt, why: str | None = None) -> None:
        """Takes back an attempt that never began, as if it had not been made."""
        queue.delete_attempt(self._connection, attempt.id)
        cancelled = queue.history(self._connection, attempt.job_id).stop == Stop.CANCEL
        outcome = Outcome(State.WAITING, message=why)
        if cancelled:
            outcome = Outcome(State.CANCELLED, message="cancelled before it started")
        self._move(attempt, outcome, attempts=attempt.number - 1, stop=None)

    def follow_requeue(self, attempt: LiveAttempt, seen: Sighting) -> None:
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
            "directory": attempt_directory(attempt.root, attempt.job, attempt.number + 1),
        }
        self._move(attempt, Outcome(State.WAITING))
        queue.add_attempts(self._connection, self._revision, [successor])
        self.notes.append(("INFO", f"job {attempt.job} was requeued by the scheduler"))

    def end(self, attempt: LiveAttempt, ending: Ending) -> None:
        self._close(attempt, ending)
        outcome = ending.outcome
        if outcome.state is State.SUCCEEDED:
            self._move(attempt, outcome, stop=None)
            return
        history = queue.history(self._connection, attempt.job_id)
        handed_back = ending.sighting.state is State.WAITING and not history.stop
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
        spent = history.retries_spent + max(0, ending.sighting.holds - 1)  # on releases
        first, last = map(Request.decode, (history.first_request, history.last_request))
        retry = next_step(self._run.spec.retries, cause, spent, first, last)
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
        most = self._run.spec.max_failures
        return bool(most and views.counts(self._connection, self._run.id)[State.FAILED] >= most)

    def finish(self) -> None:
        if self._failed and self._too_many_failures():
            why = f"not submitted, since {self._run.spec.max_failures} jobs failed (max_failures)"
            everything = next(requests.selections(self._run.id, None))
            if count := requests.cancel_waiting(self._connection, self._revision, everything, why):
                self.notes.append(("WARNING", f"{count} jobs are {why}"))

    def _close(self, attempt: LiveAttempt, ending: Ending) -> None:
        self._change(
            attempt,
            state=ending.outcome.state,
            live=ending.lingers,
            directory=attempt.directory,
            native_id=attempt.native_id or ending.sighting.native_id,
            host=ending.sighting.host or (ending.record and ending.record.host),
            log_tail=ending.log_tail,
            ended_at=self._now,
            **queue.outcome_columns(ending.outcome),
            **(_seat(attempt, ending.record) if ending.record else {}),
        )
        queue.add_samples(self._connection, attempt.id, ending.samples)
        queue.add_regions(self._connection, attempt.id, ending.regions)

    def _change(self, attempt: LiveAttempt, **values: object) -> None:
        queue.change_attempt(self._connection, attempt.id, **values)

    def _move(self, attempt: LiveAttempt, to: Outcome, **values: object) -> None:
        row = {"job": attempt.job_id, "revision": self._revision, **queue.outcome_columns(to)}
        queue.move_jobs(self._connection, to.state, [row | values])
        if to.state != attempt.state:
            why = f" ({to.cause})" if to.cause else ""
            self.notes.append(("DEBUG", f"job {attempt.job}: {attempt.state} -> {to.state}{why}"))


def _seat(attempt: LiveAttempt, record: Record) -> dict[str, object]:
    start, end = record.command_span or (None, None)
    return {
        "cpu_model": record.cpu_model,
        "cores": record.cores,
        "started_at": record.began or attempt.started_at,
        "command_start": start,
        "command_end": end,
    }


@contextmanager
def settling(world: World, run: Run, epoch: int) -> Iterator[Settlement]:
    with world.store.write() as connection:
        settlement = Settlement(connection, run, epoch, world.clock())
        yield settlement
        settlement.finish()
    for level, note in settlement.notes:
        logger.bind(sweep=run.name).log(level, note)
