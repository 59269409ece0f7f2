"""The body of a job's task, which `run_job` and the tasks of `run_sweep` share.

The store decides whether a job is tried again. Each try of the task stands for one attempt of its
job: when that fails and another follows, the task raises AttemptFailed, and Prefect retries it. A
job can have more attempts than the spec's retries allow, since a scheduler's requeue costs none. So
the task's last try stands for all the attempts that are left.

The two forms of the task differ only in how they wait: `run_job` in a thread of its own, and the
thousands of a sweep in one event loop. So the body never waits itself, but yields what to wait for.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from prefect.client.schemas.objects import State as TaskState
from prefect.context import TaskRunContext
from prefect.logging import get_run_logger

from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import JobFailed, JobResult
from prefect_sweep.core.wording import command
from prefect_sweep.driver.watch import Watch
from prefect_sweep.store import Store, calls, views
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._endings import expect
from prefect_sweep.tasks._job_log import describe_end, describe_submission

# Seconds between two looks for an attempt's id at its scheduler. Each pause is thrice the last.
_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 60.0


class AttemptFailed(SweepError):
    """An attempt failed, and the store has granted another."""


def has_another_attempt(_task: object, _run: object, state: TaskState[Any]) -> bool:
    """Tells Prefect to retry the task only if its job has another attempt."""
    return isinstance(state.data, AttemptFailed)


def task_context() -> TaskRunContext:
    context = TaskRunContext.get()
    if context is None:
        raise UsageError("call run_job itself, or its .submit or .map, and not its .fn")
    return context


class Wait(NamedTuple):
    """Asks to wait until a future is done, for at most so many seconds."""

    future: "Future[bool]"
    seconds: float


class FollowedJob:
    """The job that a task run stands for. A try goes through `waits`, and then takes `outcome`."""

    def __init__(self, store: Store, run: Run, job: int, first_attempt: int, masks: Masks) -> None:
        self.store = store
        self.run = run
        self.number = job
        self.has_another_attempt = False  # known once `waits` has ended
        self._masks = masks
        self._attempt = first_attempt
        self._logged_submission_of = 0  # an attempt's number

    def waits(self, watch: Watch, retries: int) -> Iterator[Wait]:
        """Yields what to wait for until this try is over. The task may be retried so many times."""
        is_last_try = task_context().task_run.run_count > retries
        yield from self._until_attempt_ends(watch)
        while self.has_another_attempt and is_last_try:
            self._log_end()
            self._attempt += 1
            yield from self._until_attempt_ends(watch)

    def outcome(self) -> JobResult:
        """Logs how the attempt has ended, and returns the job's result.

        Raises AttemptFailed if another attempt follows, and JobFailed if the job has ended without
        success.
        """
        job, attempt = self._log_end()
        if self.has_another_attempt:
            why = f": {attempt.cause or attempt.state}, {attempt.message}" if attempt else ""
            self._attempt += 1
            raise AttemptFailed(f"attempt {self._attempt - 1} of job {job.id}{why}")
        if job.state is State.SUCCEEDED:
            return job
        expect("cancelled" if job.state is State.CANCELLED else "failed")
        raise JobFailed(self._explain(job, attempt), job)

    def _until_attempt_ends(self, watch: Watch) -> Iterator[Wait]:
        """Meanwhile it logs the attempt's submission, so that a long job can be looked up."""
        ended = watch.attempt_end(self.number, self._attempt)
        pause = _FIRST_PAUSE
        yield Wait(ended, pause)
        while not ended.done():
            if self._logged_submission_of != self._attempt:
                self._look_for_submission()
            pause = min(_LONGEST_PAUSE, 3 * pause)
            yield Wait(ended, pause)
        self.has_another_attempt = ended.result()

    def _look_for_submission(self) -> None:
        with suppress(StoreUnavailable):  # the driver waits for the store, and says so
            attempt = self._read_attempt()
            if attempt and attempt.native_id:
                self._log_submission(attempt)

    def _read_attempt(self) -> views.Attempt | None:
        """The followed attempt, or None while the job waits for its turn."""
        with self.store.read() as connection:
            attempts = views.attempts_of(connection, self.run.id, self.number)
        return next((attempt for attempt in attempts if attempt.number == self._attempt), None)

    def _log_submission(self, attempt: views.Attempt) -> None:
        if self._logged_submission_of != attempt.number:
            self._logged_submission_of = attempt.number
            get_run_logger().info("%s", describe_submission(self.run, self.number, attempt))

    def _log_end(self) -> tuple[JobResult, views.Attempt | None]:
        """Logs the followed attempt, if it was ever made. Returns it with its job."""
        with self.store.read() as connection:
            [job] = views.list_jobs(connection, self.run.id, numbers=[self.number])
        if attempt := self._read_attempt():
            self._log_submission(attempt)
            get_run_logger().info("%s", describe_end(self.run, job, attempt, self._masks))
        return job, attempt

    def _explain(self, job: JobResult, attempt: views.Attempt | None) -> str:
        """The message for a job that has ended without success."""
        with self.store.read() as connection:
            call = calls.get(connection, self.run.call) if self.run.call else None
        cause = f" ({job.cause})" if job.cause else ""
        lines = [f"job {job.id} {job.state}{cause}: {job.message}"]
        if call and call.error:
            lines.append(call.error)
        if attempt and attempt.log_tail:
            lines.append(attempt.log_tail)
        lines.append(f"See the log: {command('logs', self.run.name, job.id)}")
        return "\n".join(lines)
