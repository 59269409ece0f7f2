"""The states of a job, the moves between them, and the causes of failure."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class State(StrEnum):
    """Where a job stands, as users see it. An attempt has the same states, but for `waiting`."""

    WAITING = "waiting"
    SUBMITTED = "submitted"
    RUNNING = "running"
    HELD = "held"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


# Why an attempt failed. The retry policy goes by this.
class Cause(StrEnum):
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    LOST = "lost"
    HELD = "held"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    MISSING_OUTPUT = "missing_output"
    INVALID_OUTPUT = "invalid_output"
    REJECTED = "rejected"
    BUILD = "build"
    CAPPED = "capped"  # by a search's `cap`; such a job is cancelled, and has not failed


class AttemptPhase(Enum):
    """How far a live attempt has got between us and its scheduler.

    `State` says what the job is doing. The phase says what the driver may conclude when the
    scheduler does not list it: an intent may never have arrived, while an accepted attempt has
    ended or is lost. docs/internals/architecture.md has the diagram.
    """

    INTENT = auto()  # committed, but its submit is not confirmed, or its pack is not whole
    IN_PACK = auto()  # its pack is written, and no worker is known to run it
    ACCEPTED = auto()  # the scheduler has given it, or its worker, an id
    LINGERING = auto()  # it has ended, but keeps its slot until the scheduler lets go of it


class Stop(StrEnum):
    """What is to become of a job once the scheduler has let go of it."""

    CANCEL = "cancel"
    REQUEUE = "requeue"


AT_SCHEDULER = frozenset({State.SUBMITTED, State.RUNNING, State.HELD})
UNFINISHED = AT_SCHEDULER | {State.WAITING}
ENDED = frozenset(State) - UNFINISHED
UNSUCCESSFUL = ENDED - {State.SUCCEEDED}

# A job can end only by way of a scheduler, or by being cancelled before it gets there. From a
# scheduler it can go anywhere, since we may look too rarely to see the states in between.
TRANSITIONS: Mapping[State, frozenset[State]] = {
    State.WAITING: frozenset({State.SUBMITTED, State.CANCELLED}),
    State.SUBMITTED: frozenset(State),
    State.RUNNING: frozenset(State),
    State.HELD: frozenset(State),
    # Back to waiting if its kept files are gone; failed if they differ from its baseline's.
    State.SUCCEEDED: frozenset({State.WAITING, State.FAILED}),
    State.FAILED: frozenset({State.WAITING}),
    State.CANCELLED: frozenset({State.WAITING}),
}


def sources(state: State) -> frozenset[State]:
    """The states from which a job may move to this one."""
    return frozenset(origin for origin, targets in TRANSITIONS.items() if state in targets)


@dataclass(frozen=True)
class Outcome:
    """How one attempt ended."""

    state: State
    cause: Cause | None = None
    exit_code: int | None = None
    message: str | None = None


def failure(cause: Cause, message: str, exit_code: int | None = None) -> Outcome:
    return Outcome(State.FAILED, cause, exit_code, message)
