"""Follows jobs through a batch's event log."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from prefect_sweep.core.jobs.verdict import SchedulerStatus

NAME = "events.log"
_HEADER = re.compile(r"([0-9]{3}) \(([0-9]+)\.([0-9]+)\.[0-9]+\) ([0-9/-]+[ T][0-9:]+)")


class Phase(Enum):
    IDLE = auto()
    RUNNING = auto()
    SUSPENDED = auto()
    HELD = auto()
    TERMINATED = auto()
    REMOVED = auto()


OVER = (Phase.TERMINATED, Phase.REMOVED)
_ACTIVE = (Phase.RUNNING, Phase.SUSPENDED)
_ANY = (Phase.IDLE, *_ACTIVE, Phase.HELD)
_EXECUTE, _HOLD = 1, 12
_ERRORS = (7, 21)  # of its shadow, and of its node
# For each event that matters: the phases in which it can come, and the one that it leads to.
# Several daemons write to the log, so an eviction may well follow the hold that caused it.
_MOVES: dict[int, tuple[tuple[Phase, ...], Phase]] = {
    _EXECUTE: ((Phase.IDLE, *_ACTIVE), Phase.RUNNING),
    4: (_ACTIVE, Phase.IDLE),  # evicted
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
    code: int
    reason: str


@dataclass
class Job:
    cluster: int
    process: int
    phase: Phase = Phase.IDLE
    starts: int = 0
    host: str | None = None
    holds: list[Hold] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # that led to another start, and not to a hold
    words: str = ""  # the first line that the latest event has to say
    applied: list[tuple[str, int]] = field(default_factory=list)  # the time and number of each
    seen: tuple[str | None, SchedulerStatus] | None = None  # what this meant, until the next event

    @property
    def native_id(self) -> str:
        return f"{self.cluster}.{self.process}"

    def apply(self, number: int, when: str, text: str) -> None:
        self.seen = None
        words = [*text.splitlines(), ""][1].strip()
        if number in _ERRORS:
            self.errors.append(words)
        sources, target = _MOVES.get(number, ((), self.phase))
        if self.phase not in sources or self._is_repeat(number, when):
            return
        self.applied.append((when, number))
        self.phase, self.words = target, words
        if number == _EXECUTE:
            self.starts += 1
            host = re.search(r"SlotName: \S*@(\S+)", text) or re.search(r"alias=([\w.-]+)", text)
            self.host = host[1] if host else None
        if number == _HOLD:
            self.errors.clear()
            code = re.search(r"^\s+Code ([0-9]+) Subcode", text, re.MULTILINE)
            self.holds.append(Hold(int(code[1]) if code else 0, self.words))

    def _is_repeat(self, number: int, when: str) -> bool:
        """The clock counts seconds, so within the latest one the same thing can happen twice."""
        known = (when, number) in self.applied
        return known and (when != self.applied[-1][0] or number == self.applied[-1][1])


@dataclass
class EventLog:
    offset: int = 0
    jobs: dict[int, dict[int, Job]] = field(default_factory=dict)  # by process, then by cluster

    def feed(self, data: bytes) -> None:
        """Takes what the file holds from `offset` on. Half an event is left for the next time."""
        whole, end, _ = data.rpartition(b"\n...\n")
        self.offset += len(whole + end)
        for text in whole.decode(errors="replace").split("\n...\n"):
            # A writer that died may have left half an event in front of this one.
            for header in list(_HEADER.finditer(text))[-1:]:
                number, cluster, process = map(int, header.groups()[:3])
                job = self.jobs.setdefault(process, {}).setdefault(cluster, Job(cluster, process))
                job.apply(number, header[4], text[header.start() :])

    def job(self, process: int) -> Job | None:
        """If a batch was submitted twice by hand, the copy that is still there."""
        copies = self.jobs.get(process, {}).values()
        return max(copies, key=lambda job: (job.phase not in OVER, job.cluster), default=None)
