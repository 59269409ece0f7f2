"""The run that an executor or a task runner keeps adding jobs to, for as long as it is open.

It is one call in the sense of `core/jobs/calls.py`, whose list of jobs grows. The run is marked as
**resumable** until its caller has ended normally. The next caller of the same name continues such a
run: a call that it makes again finds its job there, finished or in a queue. Otherwise it starts a
new run, since to reuse what has ended normally would be caching, and nobody has asked for that.

Jobs that the earlier caller left waiting are parked until they are asked for. Whatever has not been
asked for by a normal end is cancelled.

Two callers that are alive at once never share jobs. The second takes the name `NAME (2)`.
"""

import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from loguru import logger

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.backends.secret_fingerprints import Masks, ever_had_secrets
from prefect_sweep.core.jobs.lifecycle import ENDED, State, Stop
from prefect_sweep.core.masking import Mask
from prefect_sweep.core.results import JobResult
from prefect_sweep.core.spec.sweep import LONGEST_NAME
from prefect_sweep.driver.watch import Watch
from prefect_sweep.files.writing import writing_to
from prefect_sweep.planning.call_points import CallPoints, PickledCall
from prefect_sweep.planning.plan import Plan
from prefect_sweep.service import cancel
from prefect_sweep.service.caller import Caller, forget
from prefect_sweep.service.conclude import conclude
from prefect_sweep.service.opening import CallOpener, OpenedCall
from prefect_sweep.store import Store, calls, holders, job_changes, runs, views
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run


class EndedJob(NamedTuple):
    """A job that has ended, with what is needed to tell its caller."""

    sweep: str
    job: JobResult
    log_tail: str | None
    mask: Mask


class News(NamedTuple):
    """What has become of a run's jobs."""

    running: list[int]
    ended: list[EndedJob]


class CallRun:
    """An open run of calls. Only one thread may use it."""

    def __init__(self, plan: Plan, opened: OpenedCall, watch: Watch) -> None:
        self.name = plan.name
        self._points = CallPoints(plan)
        self._merge = opened.merge
        self._watch = watch
        self._store, self._run = watch.store, watch.run
        self._revision: int | None = None  # of the last look
        self._unseen: set[int] = set()  # jobs that may have ended before they were added

    def add(self, new: Sequence[PickledCall]) -> list[int]:
        """Gives each call a job that has succeeded or is to run. Returns their ids."""
        with writing_to(self._run.directory):
            points = self._points.save(new, self._run.directory)
        numbers = self._merge.add_calls(points)
        self._unseen.update(numbers)
        self._watch.wake()
        return numbers

    def cancel(self, numbers: Collection[int]) -> None:
        """Has the driver stop these jobs, and does not wait for that."""
        for part in parts(sorted(numbers)):
            with self._store.write() as connection:
                job_changes.stop(connection, self._run.id, part, Stop.CANCEL)
        self._watch.wake()

    def news(self, awaited: Collection[int]) -> News:
        """What these jobs have done since the last look. Raises any error of the driver."""
        if self._watch.error:
            raise self._watch.error
        run = self._run
        with self._store.read() as connection:
            revision = runs.revision(connection, run.id)
            if revision == self._revision and not self._unseen:
                return News([], [])
            since = (revision if self._revision is None else self._revision) or 0
            changed = views.progress(connection, run.id, since, self._unseen)
            states = {job.number: job.state for job in changed if job.number in awaited}
            over = [number for number in states if states[number] in ENDED]
            has_secrets = ever_had_secrets(run.plan, run.directory)
            masks = Masks(run.plan, self._watch.secrets)
            ended = []
            for job in views.list_jobs(connection, run.id, numbers=over):
                log_tail, mask = None, Mask()
                if job.attempts and (has_secrets or job.state is State.FAILED):
                    last = views.attempts_of(connection, run.id, job.id)[-1]
                    log_tail, mask = last.log_tail, masks.of(last.root, last.token, last.worker)
                ended.append(EndedJob(self.name, job, log_tail, mask))
        self._revision, self._unseen = revision, set()
        return News([number for number in states if states[number] == State.RUNNING], ended)

    def leave(self) -> None:
        """Leaves the jobs for the next caller. Those that need this process are stopped."""
        self._watch.interrupt()

    def finish(self, resumable: bool) -> None:
        """Cancels what nobody waits for, and returns once the scheduler has let go of all."""
        store, run = self._store, self._run
        if not resumable:
            with store.write() as connection:
                runs.change(connection, run.id, resumable=False)
        with store.read() as connection:
            current = runs.get(connection, run.id)
        if current.has_jobs_left and resumable:
            return
        if current.has_jobs_left:
            cancel.cancel_run(store, run, None, self._watch.secrets)
        while current.unfinished and not self._watch.error:
            time.sleep(0.05)
            with store.read() as connection:
                current = runs.get(connection, run.id)
        conclude(store, run)


@contextmanager
def open_call_run(
    store: Store, plan: Plan, secrets: SecretSource, flow_runs: Collection[str]
) -> Iterator[CallRun]:
    """Continues or starts a run, and keeps a driver stepping during the block."""
    while True:
        name, latest = _free_name(store, plan.name)
        if latest and latest.resumable is False and latest.unfinished:  # killed as it tidied up
            cancel.cancel_run(store, latest, None, secrets)
        named = replace(plan, name=name)
        fresh = not (latest and latest.resumable)
        opener = CallOpener(store, named, secrets, fresh=fresh, points_digest=None)
        with Caller() as caller:
            with opener.turn(caller, lambda: (), flow_runs) as opened:
                if not _take_over(store, opened):
                    continue
            with store.read() as connection:
                run = calls.reread(connection, opened.run)
            doing = "started" if opened.is_new else "did not end normally, and is picked up"
            logger.bind(sweep=name).info("run {} on {} {}", run.number, run.target_label, doing)
            with Watch(store, run, secrets) as watch:
                yield CallRun(named, opened, watch)
            return


def _take_over(store: Store, opened: OpenedCall) -> bool:
    """Makes the run this call's alone. Returns False if another has got there first."""
    run = opened.run
    with store.read() as connection:
        others = [call for call in calls.of_run(connection, run.id) if call.id != run.call]
        waiting = views.current_numbers(connection, run.id, [State.WAITING])
    if any(call.is_alive(time.time()) for call in others):
        return False
    for call in others:
        forget(store, call.id)
    for part in parts(waiting):
        with store.write() as connection:
            job_changes.park(connection, run.id, part)
    opened.merge.begin_calls()
    return True


def _free_name(store: Store, name: str) -> tuple[str, Run | None]:
    """The name, or a numbered one, that no living caller has, and its latest run.

    One whose run is resumable comes first, so that each of several killed callers finds a run.
    """
    free: list[tuple[str, Run | None]] = []
    for number in itertools.count(1):
        numbered = name if number == 1 else f"{name[: LONGEST_NAME - 8]} ({number})"
        with store.read() as connection:
            latest = runs.latest(connection, runs.current_owner(), numbered)
        if latest is None:
            free.append((numbered, None))
            break
        if not _is_taken(store, latest):
            if latest.resumable:
                return numbered, latest
            free.append((numbered, latest))
    return free[0]


def _is_taken(store: Store, run: Run) -> bool:
    """Whether a living caller has the run.

    One on another machine may have been killed a moment ago, and to pass its run over would repeat
    all its jobs. So this waits until its entry has either been renewed or run out.
    """
    first_seen: dict[int, float] = {}
    while True:
        with store.read() as connection:
            alive = [
                call for call in calls.of_run(connection, run.id) if call.is_alive(time.time())
            ]
        if not alive:
            return False
        if not first_seen and not holders.is_on_this_machine(alive[0].holder or ""):
            host = holders.host_of(alive[0].holder or "")
            logger.bind(sweep=run.name).warning("waiting to see if its caller on {} lives", host)
        for call in alive:
            is_renewed = first_seen.setdefault(call.id, call.alive_until) != call.alive_until
            if is_renewed or holders.is_on_this_machine(call.holder or ""):
                return True
        time.sleep(1)
