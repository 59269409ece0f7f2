"""Decides what has become of an attempt.

There are three witnesses, and none can be believed alone:

| Witness | Knows | But |
|---|---|---|
| `StoredAttempt` | What we sent, and asked for since | Not whether an unclear submit arrived |
| `NodeEvidence` | That the job began, and how it ended | Its files show late, or never |
| `SchedulerStatus` | Whether it is queued, and who killed it | It forgets jobs, and may be silent |

`judge` weighs them by these rules, in this order:

1. Only an exit record makes a success. It is final, unless the scheduler shows that it cut the job
   short: it can kill one process of a pipeline, or tell a step to stop, and the command may still
   exit 0. Where that may have happened, the success waits for the scheduler's word.
2. If the scheduler has started the job again by itself, that is followed as a new attempt.
3. While the scheduler has not been asked, or still has the job, the attempt goes on. Even a record
   of failure waits, since only the scheduler can tell a memory kill or a preemption from a crash.
   The exception is a job that the scheduler holds, or will never start. A limit that keeps it from
   starting is first given some time to be lifted.
4. An attempt that never reached a node is withdrawn, and costs no retry.
5. Otherwise it has ended. The scheduler's cause comes first, then the record's. With neither, the
   record is awaited for the grace period, and then the attempt is lost.

The function is pure. Acting on a verdict, and closing the attempt to late copies first, is the job
of `driver/collect.py`.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure


class Presence(Enum):
    """Whether a scheduler has a job."""

    NOT_ASKED = auto()  # which is never the same as absent
    ACTIVE = auto()  # queued, running or held
    ENDED = auto()  # it still knows the job, and says that it is over
    DROPPED = auto()  # it knows the batch, but not this member of it
    ABSENT = auto()  # it knows nothing of the batch
    UNSTARTED = auto()  # it is certain that the job never began, and never will


# The presences in which the scheduler runs the job no more.
GONE = (Presence.ENDED, Presence.DROPPED, Presence.ABSENT, Presence.UNSTARTED)


@dataclass(frozen=True)
class SchedulerStatus:
    """What a scheduler says about one member of a batch."""

    presence: Presence
    state: State = State.SUBMITTED  # while it is active: submitted, running or held
    words: str | None = None  # the scheduler's own, on why it waits or how it ended
    # The scheduler's reason for ending the job or, if it is active, for never starting it.
    outcome: Outcome | None = None
    restarts: int = 0  # how often the scheduler has requeued it
    host: str | None = None
    native_id: str | None = None  # the scheduler's id for it
    holds: int = 0  # if it is held for a fault that may pass: how often that has happened
    needs_credentials: bool = False  # whether it is held until the user has renewed them
    worker: str | None = None  # if it is packed: the name of the worker that has it
    handed_back: bool = False  # whether we ended it ourselves, so it goes again at no retry
    is_suspect: bool = False  # if it is handed back: whether it must run alone from now on
    may_pass: bool = False  # whether what keeps it from starting is a limit that sites change
    preempted: bool = False  # whether its preemption has begun; it may have a grace time left
    has_steps: bool = False  # if it was preempted: whether it had steps, which are told to stop


NOT_ASKED = SchedulerStatus(Presence.NOT_ASKED)
ABSENT = SchedulerStatus(Presence.ABSENT)
UNSTARTED = SchedulerStatus(Presence.UNSTARTED)
CANCELLED_THERE = Outcome(State.CANCELLED, message="cancelled at the scheduler")
_CUT_SHORT = failure(
    Cause.PREEMPTED, "the scheduler preempted it; it exited with status 0, but may be half done", 0
)


@dataclass(frozen=True)
class NodeEvidence:
    """What the node has left on the file system about one attempt, or about one worker."""

    claimed: bool = False  # whether it has taken its claim, which is the first thing it does
    restarts: int = 0  # the latest restart of the same member that has taken a claim
    record: ExitRecord | None = None
    logged: Outcome | None = None  # an ending that the scheduler wrote only in the job's log
    signalled_step: bool = False  # whether that log says that a part of the job was told to stop

    @property
    def succeeded(self) -> bool:
        return self.record is not None and self.record.outcome.state is State.SUCCEEDED

    @property
    def memory_kill(self) -> Outcome | None:
        """A memory kill in the log. It outranks the scheduler's status, which can hide one."""
        if self.logged and self.logged.cause is Cause.OUT_OF_MEMORY:
            return self.logged
        return None


class SuccessCheck(Enum):
    """How a recorded success is checked against the scheduler, which may have cut the job short."""

    NONE = auto()  # its scheduler cannot stop a part of a job
    IF_KNOWN = auto()  # a memory kill overrules it, if the scheduler has already reported one
    AWAITED = auto()  # likewise, and the success waits until the scheduler has let go of the job


@dataclass(frozen=True)
class StoredAttempt:
    """What the store and the clock say about an attempt that has not ended."""

    state: State
    restart: int  # how many requeues by the scheduler came before it
    confirmed: bool  # whether the scheduler is known to have accepted the batch
    stopping: bool  # whether it is marked to be stopped
    settled: bool  # whether a submit that was under way has had time to land
    overdue: bool  # whether the grace period for late files has passed
    releases: int = 0  # how many holds the retry policy would still forgive
    success_check: SuccessCheck = SuccessCheck.NONE
    bears_limit: bool = False  # whether a limit that keeps it from starting still has time to pass


@dataclass(frozen=True)
class Active:
    """The verdict that the attempt goes on, in this state."""

    state: State


class Action(Enum):
    """The verdicts that ask the driver to do something."""

    AWAIT_FILES = auto()  # the job is over, and its record may still appear
    WITHDRAW = auto()  # it never began, so take the attempt back as if it had not been made
    FOLLOW_REQUEUE = auto()  # end this attempt, and follow the scheduler's restart as the next
    AWAIT_LIMIT = auto()  # a limit keeps it from starting, and may still be lifted
    RELEASE = auto()  # it is held for a fault that may pass, so let it try again


# An `Outcome` is the verdict that the attempt has ended.
Verdict = Active | Outcome | Action


def judge(stored: StoredAttempt, evidence: NodeEvidence, status: SchedulerStatus) -> Verdict:
    """Applies the rules at the top of this file to one attempt."""
    if evidence.record and evidence.succeeded:
        return _judge_success(stored, evidence, status, evidence.record.outcome)
    if max(evidence.restarts, status.restarts) > stored.restart:
        return Action.FOLLOW_REQUEUE
    if status.presence is Presence.NOT_ASKED:
        return _going_on(stored.state, evidence)
    if status.presence is Presence.ACTIVE:
        return _judge_active(stored, evidence, status)
    if status.presence is Presence.UNSTARTED:
        return Action.WITHDRAW
    if status.presence is Presence.ABSENT and not stored.confirmed and not evidence.claimed:
        return Action.WITHDRAW if stored.settled else Active(stored.state)
    return _judge_ended(stored, evidence, status)


def never_began(who: str, words: str | None) -> Outcome:
    """The failure of a job or a worker that its scheduler ran, and that took no claim."""
    return failure(
        Cause.LOST,
        f"{who} ended ({words or 'unseen'}) before it began its work; "
        "check that the nodes can write to `workdir`, and that it is not full",
    )


def _judge_success(
    stored: StoredAttempt, evidence: NodeEvidence, status: SchedulerStatus, success: Outcome
) -> Active | Outcome:
    """The verdict on an attempt whose exit record says that it succeeded."""
    ending = status.outcome if status.presence is Presence.ENDED else None
    if evidence.memory_kill:
        return replace(evidence.memory_kill, exit_code=0)
    is_checked = stored.success_check is not SuccessCheck.NONE
    if is_checked and ending and ending.cause is Cause.OUT_OF_MEMORY:
        return replace(ending, exit_code=0)
    # A job that was preempted and had no step to stop has simply finished in its grace time.
    was_requeued = max(evidence.restarts, status.restarts) > stored.restart
    if (status.preempted or was_requeued) and (evidence.signalled_step or status.has_steps):
        return _CUT_SHORT
    if ending and evidence.signalled_step:
        return replace(ending, exit_code=0)
    if stored.success_check is not SuccessCheck.AWAITED or status.presence in GONE:
        return success
    if was_requeued and status.presence is Presence.ACTIVE:
        return success  # what the scheduler has now is a copy, which will find this record
    return Active(stored.state)


def _judge_active(
    stored: StoredAttempt, evidence: NodeEvidence, status: SchedulerStatus
) -> Verdict:
    """The verdict on an attempt that the scheduler still has."""
    hold_is_forgiven = status.holds > 0 and status.holds <= stored.releases
    if (status.needs_credentials or hold_is_forgiven) and not stored.stopping:
        return Action.RELEASE
    if status.outcome and status.state is State.HELD:
        return status.outcome
    if status.outcome and not evidence.claimed:
        return Action.AWAIT_LIMIT if stored.bears_limit else status.outcome
    return _going_on(status.state, evidence)


def _judge_ended(
    stored: StoredAttempt, evidence: NodeEvidence, status: SchedulerStatus
) -> Outcome | Action:
    """The verdict on an attempt that the scheduler had, runs no more, and that left no success."""
    if stored.stopping:
        return Outcome(State.CANCELLED, message="stopped on request")
    if cause := _schedulers_cause(evidence, status):
        if evidence.record:
            return replace(cause, exit_code=evidence.record.outcome.exit_code)
        return cause
    if evidence.record:
        return evidence.record.outcome
    if status.presence is Presence.DROPPED and not evidence.claimed:
        return Outcome(State.CANCELLED, message="cancelled at the scheduler before it started")
    if status.presence is Presence.ENDED and not evidence.claimed:
        return never_began("it", status.words)
    if not stored.overdue:
        return Action.AWAIT_FILES
    ending = f"ended ({status.words})" if status.presence is Presence.ENDED else "vanished"
    return failure(Cause.LOST, f"it {ending} and left no exit record")


def _going_on(state: State, evidence: NodeEvidence) -> Active:
    """Keeps the state, unless a claim shows a start that the scheduler has not reported yet."""
    if state is State.SUBMITTED and evidence.claimed and not evidence.record:
        return Active(State.RUNNING)
    return Active(state)


def _schedulers_cause(evidence: NodeEvidence, status: SchedulerStatus) -> Outcome | None:
    """Why the scheduler ended the job, if it did. Once it has forgotten, its log may still say."""
    if evidence.memory_kill:
        return evidence.memory_kill
    return status.outcome if status.presence is Presence.ENDED else evidence.logged
