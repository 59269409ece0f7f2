"""Repeats the driver's step in a thread, for as long as any watch is open.

A process has one loop for each store and target, however many flows and tasks wait there. Steps
follow each other quickly while things change, and grow rarer while nothing does. How often they
reach the scheduler is a separate matter, for `throttle.py`.
"""

import threading
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from loguru import logger

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.units import parse_wait
from prefect_sweep.driver import timing
from prefect_sweep.driver.context import DriverContext, context_of
from prefect_sweep.driver.state import StepReport
from prefect_sweep.driver.step import Driver
from prefect_sweep.store import runs
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.runs import Run

if TYPE_CHECKING:
    from prefect_sweep.driver.watch import Watch

# In seconds: the pause between two steps after a change, and the longest that it grows to.
_SHORTEST_PAUSE = 0.05
_LONGEST_LOCAL_PAUSE = 0.5
_LONGEST_CLUSTER_PAUSE = 2.0
# While nothing changes, a pause is this share of those since the last change.
_PAUSE_SHARE = 0.1
# The pause while a core of this machine may be waiting for its next job.
_HURRIED_PAUSE = 0.002
# While an exclusive job runs on this machine, steps are this far apart. The loop sleeps in short
# spells, so as to notice Ctrl-C and new watches.
_QUIET_PAUSE = 2.0
_QUIET_SPELL = 0.1
# The loop rests this many times as long as a step took of the CPU, to leave that to the jobs.
_REST_PER_STEP = 3
# Mapped tasks bring their jobs one by one. So that those share a batch, nothing is submitted until
# none has come for the first of these times, or the second has passed.
_GATHER_QUIET = 0.7
_GATHER_LONGEST = 10.0

_loops: dict[object, "Loop"] = {}
_loops_lock = threading.Lock()  # also guards each loop's list of watches


class Loop:
    """The thread of the process's one driver for a store and a target."""

    def __init__(self, key: object, context: DriverContext, run: Run) -> None:
        self.driver = Driver(context, run.owner, run.target, run.cluster)
        self.wake = threading.Event()  # cuts a pause short
        self.stepping = threading.Lock()  # held during a step
        self.quiet = threading.Lock()  # held while the loop gives way to an exclusive job
        self._thread = threading.Thread(target=self._run, name="prefect-sweep-driver", daemon=True)
        self._ended = threading.Event()  # set when the last watch has left
        self._key = key
        self._watches: list[Watch] = []
        self._store_silent_since: float | None = None
        self._first_arrival = 0.0  # of the jobs that are being gathered
        self._latest_arrival = 0.0
        self._longest_pause = _LONGEST_LOCAL_PAUSE if run.is_local else _LONGEST_CLUSTER_PAUSE
        if stated := run.backend.poll_interval:
            self._longest_pause = min(self._longest_pause, parse_wait(stated))

    @classmethod
    def join(cls, watch: "Watch") -> "Loop":
        """Adds a watch to the loop of its run's target, which is started if need be."""
        run = watch.run
        context = context_of(watch.store, run, watch.secrets)
        key = (watch.store, context.backend, run.cluster)
        with _loops_lock:
            if key not in _loops:
                _loops[key] = cls(key, context, run)
                _loops[key]._thread.start()
            loop = _loops[key]
            loop._watches.append(watch)
            if watch.one_job and not run.is_attached:
                loop._note_arrival()
        loop.wake.set()
        return loop

    def leave(self, watch: "Watch") -> None:
        """Removes a watch. With the last one, the loop ends and gives up its leases."""
        with _loops_lock:
            self._watches.remove(watch)
            was_last = not self._watches
            if was_last:
                del _loops[self._key]
        if was_last:
            self._ended.set()
            self.wake.set()
            # A step stuck on a silent scheduler is left behind: a crash there loses nothing either.
            self._thread.join(timeout=10)

    def _note_arrival(self) -> None:
        """Under a steady stream of jobs, gathering and submitting take turns of equal length."""
        now = time.monotonic()
        if not self._is_gathering(now, 2 * _GATHER_LONGEST):
            self._first_arrival = now
        self._latest_arrival = now

    def _is_gathering(self, now: float, longest: float = _GATHER_LONGEST) -> bool:
        return now - self._latest_arrival < _GATHER_QUIET and now - self._first_arrival < longest

    def _run(self) -> None:
        waited = 0.0  # since the last change
        while True:
            self.wake.clear()
            with _loops_lock:
                watches = list(self._watches)
            if not watches:
                break
            began = time.thread_time()
            report = self._try_step(watches)
            rest = max(_SHORTEST_PAUSE, (time.thread_time() - began) * _REST_PER_STEP)
            if self._give_way(watches):
                continue
            rest = min(_HURRIED_PAUSE if report.in_a_hurry else rest, self._longest_pause)
            if report.changed:
                waited = 0.0
            pause = min(self._longest_pause, max(rest, waited * _PAUSE_SHARE))
            waited += pause
            # `wake` cannot cut the first part short, or each new watch would cause a step.
            unbroken = min(rest, _SHORTEST_PAUSE)
            self._ended.wait(unbroken)
            self.wake.wait(max(0, pause - unbroken))
        with suppress(SweepError):  # a lease that cannot be given up runs out, or dies with us
            self.driver.release()

    def _give_way(self, watches: list["Watch"]) -> bool:
        """Sleeps while an exclusive job runs here. Returns True if a step is due before its end."""
        with ExitStack() as stack:
            # What is done between two jobs may hang, as on a silent Prefect server.
            if self.quiet.acquire(timeout=_QUIET_PAUSE):
                stack.callback(self.quiet.release)
            for silence in {watch.silence for watch in watches}:
                stack.enter_context(silence())
            until = time.monotonic() + _QUIET_PAUSE
            while self.driver.context.backend.give_way(_QUIET_SPELL):
                if self.wake.is_set() or time.monotonic() >= until:
                    return True
        return False

    def _try_step(self, watches: list["Watch"]) -> StepReport:
        """Takes a step. An error that belongs to no single run goes to every watch."""
        try:
            with self.stepping:
                report = self._step(watches)
        except StoreUnavailable as error:
            self._wait_for_store(error, watches)
        except BaseException as error:  # also a log sink's SystemExit, or the watches would hang
            for watch in watches:
                watch.fail(error)
        else:
            self._store_silent_since = None
            return report
        return StepReport()

    def _wait_for_store(self, error: StoreUnavailable, watches: list["Watch"]) -> None:
        """Bears with a store that is locked or restarting, for as long as with a silent scheduler.

        Each step starts from what the store holds, so one that broke off is simply taken again.
        """
        now = time.monotonic()
        if self._store_silent_since is None:
            self._store_silent_since = now
            logger.warning("the store does not answer ({}); waiting for it", error.reason)
        for watch in watches:
            if now - self._store_silent_since >= timing.longest_outage(watch.run.backend):
                watch.fail(error)

    def _step(self, watches: list["Watch"]) -> StepReport:
        gathering = self._is_gathering(time.monotonic())
        wanted: dict[int, bool] = {}
        for watch in watches:
            if not watch.failed:
                submits = watch.submit and not gathering
                wanted[watch.run.id] = wanted.get(watch.run.id, False) or submits
        report = self.driver.step(wanted)
        with self.driver.context.store.read() as connection:
            fresh = {run_id: runs.get_if_present(connection, run_id) for run_id in wanted}
        for watch in watches:
            if not watch.failed:
                watch.after_step(fresh[watch.run.id], report.errors.get(watch.run.id))
        if gathering:
            report.changed = True  # keeps the pauses short
        return report
