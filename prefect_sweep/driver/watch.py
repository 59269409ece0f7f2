"""Keeps a driver stepping, in a thread of its own, for as long as someone waits for a run."""

import math
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from types import TracebackType
from typing import Self

from loguru import logger

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import ENDED, State, Stop
from prefect_sweep.core.units import parse_wait
from prefect_sweep.core.wording import describe
from prefect_sweep.driver import timing
from prefect_sweep.driver.context import DriverContext, context_of
from prefect_sweep.driver.step import Driver, StepReport
from prefect_sweep.store import Store, calls, holders, job_changes, queue, runs, views
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run

# The pause between two steps, in seconds: the shortest after a change, growing while none comes.
_LOCAL_PAUSES = (0.05, 0.5)
_CLUSTER_PAUSES = (0.05, 2.0)
_HURRIED = 0.002
# Steps take at most about this share of the time, and counting a run's jobs this share.
_STEPPING, _COUNTING = 1 / 4, 1 / 50
# Jobs that arrive one by one are gathered until none has come for a while, but not for ever.
_GATHER_QUIET, _GATHER_LONGEST = 0.7, 10.0
_PROGRESS_EVERY = 5.0
_LONGEST_STEP = 5.0


class Abandoned(Exception):
    """The watch was closed before what was waited for had happened."""


class Watch:
    """One caller's interest in a run. It follows the store, whichever process holds the lease."""

    def __init__(
        self,
        store: Store,
        run: Run,
        secrets: SecretSource,
        *,
        submit: bool = True,
        one_job: bool = False,
    ) -> None:
        self.store, self.run, self.secrets = store, run, secrets
        self.submit, self.one_job = submit, one_job
        self.finished: Future[None] = Future()
        self.counts = dict.fromkeys(State, 0)
        self._lock = threading.Lock()
        self._waiters: dict[int, tuple[int, Future[bool]]] = {}
        self._new: set[int] = set()
        self._error: BaseException | None = None
        self._revision: int | None = None
        self._counted: int | None = None  # the revision
        self._asked_at: int | None = None  # the revision at which its call was not yet answered
        self._count_from = 0.0
        self._announced = self.counts, -math.inf

    def __enter__(self) -> Self:
        self._loop = _Loop.join(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            if kind is KeyboardInterrupt:
                self.interrupt()
        finally:
            self._loop.driver.taking_over.discard(self.run.id)
            self.fail(Abandoned())
            self._loop.leave(self)

    @property
    def failed(self) -> bool:
        return self._error is not None

    @property
    def error(self) -> BaseException | None:
        return self._error

    def interrupt(self) -> None:
        """What Ctrl-C means: local jobs go back in the queue, and a cluster's carry on."""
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
        """All that have started, but for those that a call in another process waits for."""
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
                return
        if ours or not others:
            log = logger.bind(sweep=self.run.name)
            log.warning("stopping its jobs; the same command runs them again")
        for part in parts(sorted(ours)):
            with self.store.write() as connection:
                job_changes.stop(connection, run_id, part, Stop.REQUEUE)
                if others:
                    job_changes.park(connection, run_id, part)
        self.wait_until_stopped(20)

    def take_over(self) -> None:
        """Drives the run even if another process holds its lease. That one can commit no more."""
        self._loop.driver.taking_over.add(self.run.id)

    def wait_until_stopped(self, timeout: float, everything: bool = False) -> int:
        """Waits for the jobs that are marked to stop. Returns how many have not.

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
        """Done when this attempt of a job has ended, with whether another follows."""
        future: Future[bool] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self._error:
                future.set_exception(self._error)
                return future
            self._waiters[job] = attempt, future
            self._new.add(job)
        self._loop.wake.set()
        return future

    def fail(self, error: BaseException) -> None:
        with self._lock:
            self._error = self._error or error
            if not self.finished.done():
                self.finished.set_exception(error)
            for _, future in self._waiters.values():
                future.set_exception(error)
            self._waiters.clear()

    def refresh(self, revision: int, unfinished: bool) -> None:
        """`unfinished` is about the whole run, of which a call may wait for only a part."""
        if self.run.call and not self.one_job and not self.finished.done():
            unfinished = self._is_unanswered(revision, unfinished)
        with self._lock:
            if self._error:
                return
            if revision != self._revision or self._new:
                self._catch_up(revision)
            due = not unfinished or time.monotonic() >= self._count_from
            if due and revision != self._counted and not self.one_job:
                self._count(revision)
            now, (announced, when) = time.monotonic(), self._announced
            if unfinished and self.counts != announced and now - when >= _PROGRESS_EVERY:
                self._announced = self.counts, now
                logger.bind(sweep=self.run.name, progress=True).info(describe(self.counts))
            if not unfinished and not self.finished.done():
                self.finished.set_result(None)

    def _is_unanswered(self, revision: int, unfinished: bool) -> bool:
        """Raises SweepError if the call can no longer be answered."""
        if unfinished and revision == self._asked_at:
            return True
        with self.store.read() as connection:
            answered = calls.is_answered(connection, calls.reread(connection, self.run))
        self._asked_at = revision
        return not answered

    def _catch_up(self, revision: int) -> None:
        since = revision if self._revision is None else self._revision
        if self._waiters:
            with self.store.read() as connection:
                for job in views.progress(connection, self.run.id, since, self._new):
                    self._tell(job)
        self._revision, self._new = revision, set()

    def _count(self, revision: int) -> None:
        began = time.monotonic()
        with self.store.read() as connection:
            seen = calls.reread(connection, self.run)
            self.counts = views.counts(connection, seen.id, seen.pinned_call)
        self._counted = revision
        self._count_from = began + (time.monotonic() - began) / _COUNTING
        # Too frequent for a log, but a progress bar wants every change.
        logger.bind(sweep=self.run.name, counts=self.counts).trace(describe(self.counts))

    def _tell(self, job: views.Progress) -> None:
        if job.number not in self._waiters:
            return
        attempt, future = self._waiters[job.number]
        again = job.attempts > attempt or (job.attempts == attempt and job.state == State.WAITING)
        if again or job.state in ENDED:
            del self._waiters[job.number]
            future.set_result(again)


_loops: dict[object, "_Loop"] = {}
_registry = threading.Lock()


class _Loop:
    """The process's one driver for a store and a target."""

    def __init__(self, key: object, context: DriverContext, run: Run) -> None:
        self._thread = threading.Thread(target=self._run, name="prefect-sweep-driver", daemon=True)
        self.driver = Driver(context, run.owner, run.target, run.cluster)
        self.wake = threading.Event()
        self.stepping = threading.Lock()
        self._key = key
        self._store_silent_since: float | None = None
        self._watches: list[Watch] = []
        self._arrivals = (0.0, 0.0)  # the first and the latest, of jobs that come one by one
        self._shortest, longest = _LOCAL_PAUSES if run.is_local else _CLUSTER_PAUSES
        stated = run.backend.poll_interval
        self._longest = min(longest, parse_wait(stated)) if stated else longest

    @classmethod
    def join(cls, watch: Watch) -> "_Loop":
        run = watch.run
        context = context_of(watch.store, run, watch.secrets)
        key = (watch.store, context.backend, run.cluster)
        with _registry:
            if key not in _loops:
                _loops[key] = cls(key, context, run)
                _loops[key]._thread.start()
            loop = _loops[key]
            loop._watches.append(watch)
            if watch.one_job and not run.is_attached:
                now, (first, latest) = time.monotonic(), loop._arrivals
                gathering = now - latest < _GATHER_QUIET and now - first < 2 * _GATHER_LONGEST
                loop._arrivals = (first if gathering else now), now
        loop.wake.set()
        return loop

    def leave(self, watch: Watch) -> None:
        with _registry:
            self._watches.remove(watch)
            last = not self._watches
            if last:
                del _loops[self._key]
        if last:
            self.wake.set()
            # A step stuck on a silent scheduler is left behind: a crash there loses nothing either.
            self._thread.join(timeout=10)

    def _run(self) -> None:
        pause = self._shortest
        while True:
            self.wake.clear()
            with _registry:
                watches = list(self._watches)
            if not watches:
                break
            began, report = time.thread_time(), StepReport()
            try:
                with self.stepping:
                    report = self._step(watches)
                self._store_silent_since = None
            except StoreUnavailable as error:
                self._bear(error, watches)
            except Exception as error:
                for watch in watches:
                    watch.fail(error)
            rest = max(self._shortest, (time.thread_time() - began) * (1 / _STEPPING - 1))
            rest = min(_HURRIED if report.in_a_hurry else rest, self._longest)
            pause = rest if report.changed else min(self._longest, max(rest, pause * 1.1))
            time.sleep(min(rest, self._shortest))
            self.wake.wait(max(0, pause - min(rest, self._shortest)))
        with suppress(SweepError):  # a lease that cannot be given up runs out, or dies with us
            self.driver.release()

    def _bear(self, error: StoreUnavailable, watches: list[Watch]) -> None:
        """A store that is locked or restarting is waited for, like a scheduler that is silent.

        Each step starts from what the store holds, so one that broke off is simply taken again.
        """
        now = time.monotonic()
        if self._store_silent_since is None:
            self._store_silent_since = now
            logger.warning("the store does not answer ({}); waiting for it", error.reason)
        for watch in watches:
            if now - self._store_silent_since >= timing.longest_outage(watch.run.backend):
                watch.fail(error)

    def _step(self, watches: list[Watch]) -> StepReport:
        now, (first, latest) = time.monotonic(), self._arrivals
        gathering = now - latest < _GATHER_QUIET and now - first < _GATHER_LONGEST
        wanted: dict[int, bool] = {}
        for watch in watches:
            if not watch.failed:
                wanted[watch.run.id] = wanted.get(watch.run.id) or (watch.submit and not gathering)
        report = self.driver.step(wanted)
        with self.driver.context.store.read() as connection:
            fresh = {run_id: runs.get_if_present(connection, run_id) for run_id in wanted}
        for watch in watches:
            if not watch.failed:
                _pass_on(watch, fresh[watch.run.id], report.errors.get(watch.run.id))
        report.changed |= gathering
        return report


def _pass_on(watch: Watch, run: Run | None, error: Exception | None) -> None:
    """Tells one watch how its run stands after a step. Its trouble is not the other watches'."""
    try:
        if run is None:
            raise UsageError("the sweep was deleted")
        if run.plan_error:
            raise run.plan_error
        watch.refresh(run.revision, run.unfinished)
    except StoreUnavailable:
        raise
    except SweepError as trouble:
        watch.fail(trouble)
    if error:
        watch.fail(error)
