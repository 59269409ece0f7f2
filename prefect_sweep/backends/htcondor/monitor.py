"""Follows HTCondor's jobs through their event logs, and checks those with the schedd.

HTCondor appends each change of a job to its batch's event log (events.py). Reading that costs the
schedd nothing, while `condor_q` is a load on a daemon that many users share. So `observe` goes by
the logs. But a log can be late, lose events or be deleted, so the schedd is asked too, at most once
in each interval:

- about members that are *in doubt*: the log does not know them, or disagreed with the schedd at
  the last query. Until it may be asked, such a member is reported as NOT_ASKED, never as absent;
- every `_CHECK_EVERY` intervals, to find jobs that have left the queue without an event.

An ending in the log is final. In any other disagreement the schedd is right.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from prefect_sweep.backends.base import Observation, Unreachable
from prefect_sweep.backends.batch import Batch, MemberKey, Members, by_cluster
from prefect_sweep.backends.htcondor import events, replies
from prefect_sweep.backends.htcondor.events import OVER, EventLog, Factory, Job, Phase
from prefect_sweep.backends.htcondor.schedd import Schedd
from prefect_sweep.backends.transport.commands import in_parts
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.verdict import NOT_ASKED

# In poll intervals: how long a batch may wait before we ask why, and how often we check that the
# schedd still has the jobs that the logs call active.
_ANALYSE_AFTER, _CHECK_EVERY = 3, 30
_MOST_READ = 2**26  # bytes of an event log, in one look
_NO_MATCH = "it matches no machine; see why with: condor_q -better-analyze {}"


class JobMonitor:
    """Keeps what the event logs and the schedds have said. Several threads may use it."""

    def __init__(
        self, own_schedd: Schedd, interval: float, warn_once: Callable[[str, SweepError], None]
    ) -> None:
        """`interval` is the least time between two questions to a schedd."""
        self._own_schedd = own_schedd
        self._interval = interval
        self._warn_once = warn_once
        self._lock = threading.Lock()
        self._logs: dict[str, EventLog] = {}  # by token
        self._doubted: set[MemberKey] = set()  # members on which log and schedd disagreed
        self._unmatched: dict[str, bool] = {}  # by token: whether no machine fits the batch
        self._asked_at = -math.inf  # when the schedds were last asked for their queues
        self._silence: Unreachable | None = None  # the error, if that failed

    def observe(self, members: Members) -> Observation:
        """Reads the event logs, and asks the schedds only when the module's docstring says so."""
        with self._lock:
            self._logs = {
                batch.token: self._logs.get(batch.token) or EventLog() for batch in members
            }
            jobs = self._logged(members)
            doubted = {key for key, job in jobs.items() if self._is_doubted(key, job)}
            now = time.monotonic()
            period = _CHECK_EVERY * self._interval
            is_check_due = now - self._asked_at >= period and any(
                _age(batch) >= period for batch in members
            )
            if is_check_due or (doubted and now - self._asked_at >= self._interval):
                self._asked_at = now
                self._silence = None
                try:
                    jobs, doubted = self._confirmed(members, jobs), set()
                except Unreachable as error:
                    self._silence = error
            if doubted and self._silence:
                raise self._silence
            self._analyse(members, jobs, again=is_check_due)
            return self._observation(jobs, doubted)

    def is_running(self, batch: Batch, native_id: str) -> bool:
        """Returns whether the batch's event log shows a job as running. No schedd is asked."""
        member = int(native_id.partition(".")[2])
        with self._lock:
            self._logs.setdefault(batch.token, EventLog())
            job = self._logged({batch: {member: native_id}})[batch.token, member]
        return job is not None and job.phase is Phase.RUNNING

    def note_removal(self, members: Members) -> None:
        """Puts members in doubt after `condor_rm`, if their batch has a factory.

        The log tells of a factory's removal only when its last job has left.
        """
        with self._lock:
            for batch in members:
                if batch.token in self._logs and self._logs[batch.token].factory:
                    self._doubted.update((batch.token, member) for member in members[batch])

    def _schedd(self, name: str | None) -> Schedd:
        return replace(self._own_schedd, name=name)

    def _is_doubted(self, key: MemberKey, job: Job | None) -> bool:
        """Returns whether the schedd must be asked about a member, given the job in its log."""
        return job is None or (key in self._doubted and job.phase not in OVER)

    def _logged(self, members: Members) -> dict[MemberKey, Job | None]:
        """Reads on in the event logs, and returns each member's job as they have it, if at all."""
        logs = {batch.there.directory / events.NAME: self._logs[batch.token] for batch in members}
        offsets = {path: log.offset for path, log in logs.items()}
        for path, data in self._own_schedd.transport.read(offsets, _MOST_READ).items():
            logs[path].feed(data)
        return {
            (batch.token, member): self._logs[batch.token].job(member)
            for batch in members
            for member in members[batch]
        }

    def _confirmed(
        self, members: Members, so_far: Mapping[MemberKey, Job | None]
    ) -> dict[MemberKey, Job | None]:
        """Returns each member's job after checking the logs against the schedds' queues.

        A job moves from its factory, if it has one, to the queue, and when it leaves that it is
        only in the log. So they are read in this order. Where the log disagrees, the schedd's job
        is returned, or None, and the member stays in doubt. `so_far` has the jobs of the logs.
        """
        unqueued = {key[0] for key, job in so_far.items() if not (job and job.is_materialised)}
        factories: dict[str, Factory] = {}
        queued: dict[MemberKey, Job] = {}
        for name, batches in by_cluster(members).items():
            schedd = self._schedd(name)
            factories |= schedd.factories(
                {batch: batches[batch] for batch in batches if batch.token in unqueued}
            )
            queued |= schedd.jobs(batches)
        jobs = self._logged(members)
        self._doubted = set()
        for key, logged in jobs.items():
            token, member = key
            listed = queued.get(key)
            if not listed and token in factories:
                listed = factories[token].job(member)
            if logged is None or not (logged.phase in OVER or _agree(logged, listed)):
                self._doubted.add(key)
                jobs[key] = listed
        return jobs

    def _analyse(self, members: Members, jobs: Mapping[MemberKey, Job | None], again: bool) -> None:
        """Notes in `_unmatched` whether any machine fits the batches that have waited for long.

        Each batch is analysed once, and another time with `again`.
        """
        self._unmatched = {
            batch.token: self._unmatched[batch.token]
            for batch in members
            if batch.token in self._unmatched
        }
        for schedd, batches in by_cluster(members).items():
            idle = {}
            for batch in batches:
                logged = self._logs[batch.token].jobs.values()
                if any(job.starts for copies in logged for job in copies.values()):
                    self._unmatched[batch.token] = False
                elif _age(batch) >= _ANALYSE_AFTER * self._interval and (
                    again or batch.token not in self._unmatched
                ):
                    found = (jobs[batch.token, member] for member in batches[batch])
                    queued = [job for job in found if job and job.is_materialised]
                    waiting = [job for job in queued if job.phase is Phase.IDLE]
                    if waiting:
                        idle[batch.token] = waiting[0]
            clusters = self._without_machine(self._schedd(schedd), idle.values())
            self._unmatched |= {token: job.cluster in clusters for token, job in idle.items()}

    def _without_machine(self, schedd: Schedd, jobs: Collection[Job]) -> set[int]:
        """Returns the clusters of those idle jobs that no machine fits."""
        clusters: set[int] = set()
        try:
            for ids in in_parts(job.native_id for job in jobs):
                analysis = schedd.ask("condor_q", "-better-analyze", *ids).stdout
                clusters.update(replies.unmatched(analysis))
        except SweepError as error:
            self._warn_once("cannot tell whether any machine fits the waiting jobs", error)
        return clusters

    def _observation(
        self, jobs: Mapping[MemberKey, Job | None], doubted: Collection[MemberKey]
    ) -> Observation:
        """Translates the jobs into statuses. A hold for credentials pauses all submitting."""
        statuses = dict.fromkeys(doubted, NOT_ASKED)
        for key, job in jobs.items():
            if job and key not in doubted:
                why = _NO_MATCH.format(job.cluster) if self._unmatched.get(key[0]) else None
                if job.cached_status is None or job.cached_status[0] != why:
                    job.cached_status = why, replies.status(job, why)
                statuses[key] = job.cached_status[1]
        paused = next(
            (status.words for status in statuses.values() if status.needs_credentials), None
        )
        return Observation(statuses, paused=paused)


def _age(batch: Batch) -> float:
    return time.time() - batch.created_at


def _agree(logged: Job, listed: Job | None) -> bool:
    """Returns whether the schedd has a job too, and agrees with the log on whether it is held.

    A job that a removed factory has not made will get no event, so there the schedd must be heard.
    """
    if listed is None or (listed.phase in OVER and not listed.is_materialised):
        return False
    return (listed.phase is Phase.HELD) == (logged.phase is Phase.HELD)
