"""Follows jobs through a batch's event log.

HTCondor appends an event to `events.log`, in the batch's directory, whenever something happens to
one of the batch's jobs. An event has a header with its number, the job's id and the time, then any
indented lines, and ends in a line of three dots:

    012 (123.004.000) 2024-05-01 10:00:00 Job was held.
        Error from slot1@node7: Job has gone over memory limit
        Code 34 Subcode 0
    ...

`EventLog` remembers how far it has read, so each look reads only what is new. It keeps a `Job` for
each id: a small state machine whose transitions are the table `_MOVES`. None of this is stored,
since a new driver gets the same state by reading the log from its start.

A log is not tidy. Its last event may be half written, a writer that died may have left half an
event in the middle, and events can come twice or out of order. So only whole events are read, and
one that is a repeat, or does not fit the job's phase, moves nothing. For events that never come,
monitor.py checks with the schedd.

A site may have *late materialisation* as its default. The schedd then keeps a cluster as a
`Factory`, which puts only a few jobs in the queue at a time, in order. The others are in neither
the log nor the queue, and only the factory shows that they are still to come. Its own events have
-1 for a process.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from prefect_sweep.core.jobs.verdict import SchedulerStatus

NAME = "events.log"
# A factory's pause codes, which its jobs get as hold codes. Both kinds have 1 for `condor_hold`.
FACTORY_HELD, FACTORY_BROKEN = 1, -1
_HEADER = re.compile(r"([0-9]{3}) \(([0-9]+)\.(-?[0-9]+)\.[0-9]+\) ([0-9/-]+[ T][0-9:]+)")


class Phase(Enum):
    """A job's state, in HTCondor's words."""

    IDLE = auto()
    RUNNING = auto()
    SUSPENDED = auto()
    HELD = auto()
    TERMINATED = auto()
    REMOVED = auto()


OVER = (Phase.TERMINATED, Phase.REMOVED)
_ACTIVE = (Phase.RUNNING, Phase.SUSPENDED)
_ANY = (Phase.IDLE, *_ACTIVE, Phase.HELD)
_EXECUTE, _EVICTED, _HOLD = 1, 4, 12
_FACTORY_REMOVED, _FACTORY_PAUSED, _FACTORY_RESUMED = 36, 37, 38
_ERRORS = (7, 21)  # of its shadow, and of its node
# For each event that matters: the phases in which it can come, and the one that it leads to.
# Several daemons write to the log, so an eviction may well follow the hold that caused it.
_MOVES: dict[int, tuple[tuple[Phase, ...], Phase]] = {
    _EXECUTE: ((Phase.IDLE, *_ACTIVE), Phase.RUNNING),
    _EVICTED: (_ACTIVE, Phase.IDLE),
    5: (_ANY, Phase.TERMINATED),
    7: (_ACTIVE, Phase.IDLE),  # its shadow failed
    9: (_ANY, Phase.REMOVED),
    10: ((Phase.RUNNING,), Phase.SUSPENDED),
    11: ((Phase.SUSPENDED,), Phase.RUNNING),
    _HOLD: ((Phase.IDLE, *_ACTIVE), Phase.HELD),
    13: ((Phase.HELD,), Phase.IDLE),  # released
    24: (_ACTIVE, Phase.IDLE),  # its node could not be reached again
}


@dataclass(frozen=True)
class Hold:
    """One time that HTCondor held a job, with its HoldReasonCode and HoldReason."""

    code: int
    reason: str


@dataclass
class Job:
    """What is known of one HTCondor job, from its events or from `condor_q`."""

    cluster: int
    process: int
    phase: Phase = Phase.IDLE
    starts: int = 0
    host: str | None = None
    holds: list[Hold] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # that led to another start, and not to a hold
    words: str = ""  # the first line that the latest event has to say
    remark: str | None = None  # why it is idle, if that is not for want of a machine
    is_materialised: bool = True  # False while its factory has yet to put it in the queue
    applied: list[tuple[str, int]] = field(default_factory=list)  # the time and number of each
    # Until the next event: the reason for waiting that `replies.status` was given, and its result.
    cached_status: tuple[str | None, SchedulerStatus] | None = None

    @property
    def native_id(self) -> str:
        return f"{self.cluster}.{self.process}"

    def apply(self, number: int, when: str, text: str) -> None:
        """Moves the job on by one event, given its number, its time and its whole text."""
        self.cached_status = None
        lines = text.splitlines()
        words = lines[1].strip() if len(lines) > 1 else ""
        if number in _ERRORS:
            self.errors.append(words)
        sources, target = _MOVES.get(number, ((), self.phase))
        if self.phase not in sources or self._is_repeat(number, when):
            return
        self.applied.append((when, number))
        self.phase, self.words, self.remark = target, words, None
        if number == _EVICTED and (reason := re.search(r"^\s+Reason: (.+)", text, re.MULTILINE)):
            self.remark = f"HTCondor evicted it: {reason[1]}"
        if number == _EXECUTE:
            self.starts += 1
            host = re.search(r"SlotName: \S*@(\S+)", text) or re.search(r"alias=([\w.-]+)", text)
            self.host = host[1] if host else None
        if number == _HOLD:
            self.errors.clear()
            code = re.search(r"^\s+Code ([0-9]+) Subcode", text, re.MULTILINE)
            self.holds.append(Hold(int(code[1]) if code else 0, self.words))

    def _is_repeat(self, number: int, when: str) -> bool:
        """Returns whether an event is a second copy of one that was applied.

        The clock counts seconds, so within the latest second the same thing can really happen
        twice, provided that something else happened in between.
        """
        if (when, number) not in self.applied:
            return False
        latest_time, latest_number = self.applied[-1]
        return when != latest_time or number == latest_number


@dataclass
class Factory:
    """A cluster whose jobs materialise late, from its events or from `condor_q -factory`."""

    cluster: int
    made: int = 0  # how many of its jobs have been put in the queue
    pause_code: int = 0
    words: str = ""  # why it is paused, or how it has ended
    is_removed: bool = False

    @property
    def is_broken(self) -> bool:
        """Whether it has stopped because it could not make a job."""
        return self.pause_code == FACTORY_BROKEN

    def apply(self, number: int, text: str) -> None:
        """Takes one of its own events, given the number and the whole text."""
        words = " ".join(text.partition("\n")[2].split())
        if number == _FACTORY_PAUSED:
            code = re.search(r"PauseCode (-?[0-9]+)", words)
            self.pause_code = int(code[1]) if code else 0
            self.words = words.partition("PauseCode")[0].strip()
        elif number == _FACTORY_RESUMED:
            self.pause_code = 0
        elif number == _FACTORY_REMOVED:
            self.is_removed, self.words = True, words
            if made := re.search(r"Materialized ([0-9]+) jobs", words):
                self.made = int(made[1])

    def job(self, process: int) -> Job | None:
        """Returns a job that it has not made. Of one that it has made, it knows nothing."""
        if process < self.made:
            return None
        job = Job(self.cluster, process, words=self.words, is_materialised=False)
        if self.is_removed:
            job.phase = Phase.REMOVED
        elif self.pause_code in (FACTORY_HELD, FACTORY_BROKEN):
            job.phase, job.holds = Phase.HELD, [Hold(self.pause_code, self.words)]
        else:
            job.remark = "HTCondor has yet to put it in the queue (late materialisation)"
        return job


@dataclass
class EventLog:
    """The jobs of one batch, as the first `offset` bytes of its event log have them."""

    offset: int = 0
    jobs: dict[int, dict[int, Job]] = field(default_factory=dict)  # by process, then by cluster
    factory: Factory | None = None
    removal: str | None = None  # the reason of the latest job that was removed

    def feed(self, data: bytes) -> None:
        """Takes what the file holds from `offset` on. Half an event is left for the next time."""
        whole, end, _ = data.rpartition(b"\n...\n")
        self.offset += len(whole + end)
        for text in whole.decode(errors="replace").split("\n...\n"):
            # A writer that died may have left half an event in front of this one.
            headers = list(_HEADER.finditer(text))
            if not headers:
                continue
            header = headers[-1]
            number, cluster, process = map(int, header.groups()[:3])
            self._apply(number, cluster, process, header[4], text[header.start() :])

    def _apply(self, number: int, cluster: int, process: int, when: str, text: str) -> None:
        if process < 0:
            if not self.factory or self.factory.cluster != cluster:
                self.factory = Factory(cluster)
            self.factory.apply(number, text)
            # The event does not say who has removed it, but those of its jobs that went with it do.
            if number == _FACTORY_REMOVED and self.removal and not self.factory.is_broken:
                self.factory.words = self.removal
            return
        job = self.jobs.setdefault(process, {}).setdefault(cluster, Job(cluster, process))
        job.apply(number, when, text)
        if job.phase is Phase.REMOVED:
            self.removal = job.words
        if self.factory and self.factory.cluster == cluster:
            self.factory.made = max(self.factory.made, process + 1)

    def job(self, process: int) -> Job | None:
        """Returns the job of the member `process`, or None if the log does not mention it.

        If the batch was submitted twice by hand, a copy that has not ended wins, then the newest.
        """
        copies = self.jobs.get(process, {}).values()
        if not copies and self.factory:
            return self.factory.job(process)
        return max(copies, key=lambda job: (job.phase not in OVER, job.cluster), default=None)
