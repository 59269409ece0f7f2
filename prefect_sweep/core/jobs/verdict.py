"""Weighs a job's own evidence against the scheduler's word, to decide what became of it."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure


class Presence(Enum):
    NOT_ASKED = auto()  # which is never the same as absent
    ACTIVE = auto()
    ENDED = auto()
    DROPPED = auto()  # the scheduler knows the batch, but not this member of it
    ABSENT = auto()
    UNSTARTED = auto()


@dataclass(frozen=True)
class SchedulerStatus:
    """What a scheduler says about one member of a batch."""

    presence: Presence
    state: State = State.SUBMITTED  # if it has ended, `waiting` hands it back for no retry
    words: str | None = None  # why it waits, or how it ended
    # The scheduler's own reason for ending the job or, if it is active, for never starting it.
    outcome: Outcome | None = None
    restarts: int = 0
    host: str | None = None
    native_id: str | None = None
    holds: int = 0  # if it is held for a fault that may pass: how often that has happened
    needs_credentials: bool = False  # if it is held until the user has renewed them
    worker: str | None = None  # if it is packed: the one that has it
    handed_back: bool = False


NOT_ASKED = SchedulerStatus(Presence.NOT_ASKED)
ABSENT = SchedulerStatus(Presence.ABSENT)
CANCELLED_THERE = Outcome(State.CANCELLED, message="cancelled at the scheduler")
GONE = (Presence.ENDED, Presence.DROPPED, Presence.ABSENT, Presence.UNSTARTED)


@dataclass(frozen=True)
class NodeEvidence:
    """What the wrapper has left on the file system."""

    claimed: bool = False
    restarts: int = 0
    record: ExitRecord | None = None
    logged: Outcome | None = None  # an ending that the scheduler wrote only in the job's log

    @property
    def memory_kill(self) -> Outcome | None:
        """It outranks the scheduler's word, which can hide one."""
        return self.logged if self.logged and self.logged.cause is Cause.OUT_OF_MEMORY else None


@dataclass(frozen=True)
class StoredAttempt:
    """What the store knows about an attempt that has not ended."""

    state: State
    restart: int
    confirmed: bool  # whether the scheduler is known to have accepted the batch
    stopping: bool
    settled: bool  # whether a submit that was under way has had time to land
    overdue: bool  # whether the grace period for late files has passed
    releases: int = 0  # how many holds the retry policy would still forgive


@dataclass(frozen=True)
class Active:
    state: State


class Action(Enum):
    AWAIT_FILES = auto()  # the job is over, and its record may still appear
    WITHDRAW = auto()  # the submit never arrived
    FOLLOW_REQUEUE = auto()
    RELEASE = auto()


Verdict = Active | Outcome | Action


def judge(stored: StoredAttempt, trace: NodeEvidence, status: SchedulerStatus) -> Verdict:
    record, presence = trace.record, status.presence
    if record and record.outcome.state is State.SUCCEEDED:
        return record.outcome
    if max(trace.restarts, status.restarts) > stored.restart:
        return Action.FOLLOW_REQUEUE
    if presence is Presence.NOT_ASKED:
        return _active(stored.state, trace)
    if presence is Presence.ACTIVE:
        forgiven = status.needs_credentials or 0 < status.holds <= stored.releases
        if forgiven and not stored.stopping:
            return Action.RELEASE
        if status.outcome and (status.state is State.HELD or not trace.claimed):
            return status.outcome
        return _active(status.state, trace)
    if presence is Presence.ABSENT and not stored.confirmed and not trace.claimed:
        return Action.WITHDRAW if stored.settled else Active(stored.state)
    if presence is Presence.UNSTARTED:
        return Action.WITHDRAW
    if stored.stopping:
        return Outcome(State.CANCELLED, message="stopped on request")
    if word := _scheduler_word(trace, status):
        return replace(word, exit_code=record.outcome.exit_code) if record else word
    if record:
        return record.outcome
    if presence is Presence.DROPPED and not trace.claimed:
        return Outcome(State.CANCELLED, message="cancelled at the scheduler before it started")
    if presence is Presence.ENDED and not trace.claimed:
        return never_began("it", status.words)
    if not stored.overdue:
        return Action.AWAIT_FILES
    ending = f"ended ({status.words})" if presence is Presence.ENDED else "vanished"
    return failure(Cause.LOST, f"it {ending} and left no exit record")


def never_began(who: str, words: str | None) -> Outcome:
    return failure(
        Cause.LOST,
        f"{who} ended ({words or 'unseen'}) before it began its work; "
        "check that the nodes can write to `workdir`, and that it is not full",
    )


def _active(state: State, trace: NodeEvidence) -> Active:
    started = state is State.SUBMITTED and trace.claimed and not trace.record
    return Active(State.RUNNING if started else state)


def _scheduler_word(trace: NodeEvidence, status: SchedulerStatus) -> Outcome | None:
    """The log speaks for a scheduler that has forgotten the job."""
    ended = status.presence is Presence.ENDED
    return trace.memory_kill or (status.outcome if ended else trace.logged)
