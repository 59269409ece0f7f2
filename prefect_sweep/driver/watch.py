"""A watch: one caller waiting for a run, or for single jobs of it.

Opening a watch keeps a driver stepping in this process (`loop.py`). But the watch learns only from
the store, so it works just as well while another process holds the run's lease.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from types import TracebackType
from typing import Self

from loguru import logger

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import ENDED, State, Stop
from prefect_sweep.core.wording import describe_states
from prefect_sweep.driver.loop import Loop
from prefect_sweep.store import Store, calls, holders, job_changes, queue, views
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run

# Counting a large run's jobs takes at most this share of the time.
_COUNTING_SHARE = 1 / 50
# In seconds: how often progress is logged, and how long Ctrl-C waits for a step and for its jobs.
_PROGRESS_EVERY = 5.0
_LONGEST_STEP = 5.0
_LONGEST_STOP = 20.0


class Abandoned(Exception):
    """The watch was closed before what was waited for had happened."""


class Watch:
    """A context manager whose future `finished` is done when the caller's jobs have all ended.

    Without `submit`, its run's jobs are followed, but none is started for it. With `one_job`, the
    caller waits through `attempt_end`, and the run's jobs are not counted. The loop enters
    `silence` whenever it gives way to an exclusive job.
    """

    def __init__(
        self,
        store: Store,
        run: Run,
        secrets: SecretSource,
        *,
        submit: bool = True,
        one_job: bool = False,
        silence: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.store, self.run, self.secrets = store, run, secrets
        self.submit, self.one_job = submit, one_job
        self.silence = silence
        self.finished: Future[None] = Future()
        self.counts = dict.fromkeys(State, 0)
        self._lock = threading.Lock()  # between the caller's threads and the loop's
        self._error: BaseException | None = None
        self._waiters: dict[int, tuple[int, Future[bool]]] = {}  # by job: an attempt and its future
        self._new_waiters: set[int] = set()  # jobs that may have ended before they were waited for
        # The revisions of the run at which each of these was last done:
        self._told_waiters_at: int | None = None
        self._counted_at: int | None = None
        self._found_unanswered_at: int | None = None
        self._next_count = 0.0
        self._logged_counts = self.counts
        self._logged_when = -math.inf

    def __enter__(self) -> Self:
        self._loop = Loop.join(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            if kind is KeyboardInterrupt:
                self.interrupt()
        finally:
            self._loop.driver.leases.taking_over.discard(self.run.id)
            self.fail(Abandoned())
            self._loop.leave(self)

    @property
    def failed(self) -> bool:
        return self._error is not None

    @property
    def error(self) -> BaseException | None:
        return self._error

    def interrupt(self) -> None:
        """Acts on Ctrl-C: attached jobs go back in the queue, and a cluster's carry on."""
        if not self.submit:
            return
        self.submit = False
        log = logger.bind(sweep=self.run.name)
        if not self.run.is_attached:
            log.warning("its jobs stay on the cluster; the same command picks them up again")
            return
        # Jobs that cannot be marked carry on, as they do when their driver is killed.
        with self.store.impatient(), suppress(StoreUnavailable):
            self._put_jobs_back()

    def _put_jobs_back(self) -> None:
        """Stops our jobs that have started, and puts them back in the queue.

        If calls in other processes share the run, the jobs that they want go on. All our other
        unfinished jobs are then also *parked*, until a call asks for them again, or the driver of
        those processes would start them.
        """
        # A step that is under way could still submit. One that is stuck must not hold us up.
        if self._loop.stepping.acquire(timeout=_LONGEST_STEP):
            self._loop.stepping.release()
        now, run_id = time.time(), self.run.id
        with self.store.read() as connection:
            alive = [call for call in calls.of_run(connection, run_id) if call.is_alive(now)]
            others = [call for call in alive if not holders.is_this_process(call.holder or "")]
            if others:
                wanted = calls.unfinished_jobs(connection, others)
                ours = set(views.unfinished_numbers(connection, run_id)) - wanted
            elif run_id in self._loop.driver.leases:
                ours = {attempt.job for attempt in queue.live_attempts(connection, run_id)}
            else:
                return  # another process drives the run, and its jobs are not ours to stop
        all_are_wanted_by_others = bool(others) and not ours
        if not all_are_wanted_by_others:
            log = logger.bind(sweep=self.run.name)
            log.warning("stopping its jobs; the same command runs them again")
        for part in parts(sorted(ours)):
            with self.store.write() as connection:
                job_changes.stop(connection, run_id, part, Stop.REQUEUE)
                if others:
                    job_changes.park(connection, run_id, part)
        self.wait_until_stopped(_LONGEST_STOP)

    def between_jobs(self) -> AbstractContextManager[object]:
        """For work that would disturb a timing: no exclusive local job starts during the block.

        It waits for one that is running to end, or for the loop's next step if that comes first.
        """
        return self._loop.quiet

    def wake(self) -> None:
        """Has the next step taken soon, since jobs have been added or marked."""
        self._loop.wake.set()

    def take_over(self) -> None:
        """Drives the run even if another process holds its lease, which then can commit no more."""
        self._loop.driver.leases.taking_over.add(self.run.id)

    def wait_until_stopped(self, timeout: float, everything: bool = False) -> int:
        """Waits for the jobs that are marked to stop. Returns how many have not stopped.

        With `everything`, it also waits for attempts that have ended and are still listed.
        """
        self._loop.wake.set()
        deadline = time.monotonic() + timeout
        while True:
            with self.store.read() as connection:
                left = views.count_stopping(connection, self.run.id)
                if everything and not left:
                    left = queue.count_live(connection, self.run.id)
            if not left or self._error or time.monotonic() > deadline:
                return left
            time.sleep(0.1)

    def attempt_end(self, job: int, attempt: int) -> "Future[bool]":
        """A future for the end of one attempt of a job. Its result is whether another follows."""
        future: Future[bool] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._error:
                future.set_exception(self._error)
                return future
            self._waiters[job] = attempt, future
            self._new_waiters.add(job)
        self._loop.wake.set()
        return future

    def fail(self, error: BaseException) -> None:
        """Ends the watch, and raises the error in everyone who still waits on it."""
        with self._lock:
            self._error = self._error or error
            if not self.finished.done():
                self.finished.set_exception(error)
            for _, future in self._waiters.values():
                future.set_exception(error)
            self._waiters.clear()

    def after_step(self, run: Run | None, error: Exception | None) -> None:
        """The loop calls this with the run as it is now, and the step's error for it, if any."""
        try:
            if run is None:
                raise UsageError("the sweep was deleted")
            if run.plan_error:
                raise run.plan_error
            self._refresh(run.revision, run.unfinished)
        except StoreUnavailable:
            raise  # the loop waits for the store
        except SweepError as trouble:
            self.fail(trouble)
        if error:
            self.fail(error)

    def _refresh(self, revision: int, run_is_unfinished: bool) -> None:
        """Completes the futures that are due, and updates the counts."""
        unfinished = run_is_unfinished
        if self.run.call and not self.one_job and not self.finished.done():
            # A call may wait for only some of its run's jobs.
            unfinished = self._is_unanswered(revision, run_is_unfinished)
        with self._lock:
            if self._error:
                return
            if revision != self._told_waiters_at or self._new_waiters:
                self._tell_waiters(revision)
            count_is_due = not unfinished or time.monotonic() >= self._next_count
            if count_is_due and revision != self._counted_at and not self.one_job:
                self._count(revision)
            if unfinished:
                self._log_progress()
            elif not self.finished.done():
                self.finished.set_result(None)

    def _is_unanswered(self, revision: int, run_is_unfinished: bool) -> bool:
        """Whether the call must go on waiting. Raises SweepError if it can never be answered."""
        if run_is_unfinished and revision == self._found_unanswered_at:
            return True
        with self.store.read() as connection:
            answered = calls.is_answered(connection, calls.reread(connection, self.run))
        self._found_unanswered_at = revision
        return not answered

    def _tell_waiters(self, revision: int) -> None:
        """Looks at the jobs that have changed since the last time, or are newly waited for."""
        since = revision if self._told_waiters_at is None else self._told_waiters_at
        if self._waiters:
            with self.store.read() as connection:
                for job in views.progress(connection, self.run.id, since, self._new_waiters):
                    self._tell_waiter(job)
        self._told_waiters_at = revision
        self._new_waiters = set()

    def _tell_waiter(self, job: views.Progress) -> None:
        if job.number not in self._waiters:
            return
        attempt, future = self._waiters[job.number]
        waits_for_the_next = job.attempts == attempt and job.state == State.WAITING
        another_follows = job.attempts > attempt or waits_for_the_next
        if another_follows or job.state in ENDED:
            del self._waiters[job.number]
            future.set_result(another_follows)

    def _count(self, revision: int) -> None:
        began = time.monotonic()
        with self.store.read() as connection:
            run = calls.reread(connection, self.run)
            self.counts = views.counts(connection, run.id, run.pinned_call)
        self._counted_at = revision
        self._next_count = began + (time.monotonic() - began) / _COUNTING_SHARE
        # Too frequent for a log, but a progress bar wants every change.
        logger.bind(sweep=self.run.name, counts=self.counts).trace(describe_states(self.counts))

    def _log_progress(self) -> None:
        now = time.monotonic()
        if self.counts != self._logged_counts and now - self._logged_when >= _PROGRESS_EVERY:
            self._logged_counts, self._logged_when = self.counts, now
            logger.bind(sweep=self.run.name, progress=True).info(describe_states(self.counts))
