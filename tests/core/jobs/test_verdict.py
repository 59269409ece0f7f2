"""What `judge` makes of each combination of the store's, the node's and the scheduler's word."""

from dataclasses import replace
from itertools import product

import pytest

from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import (
    ABSENT,
    NOT_ASKED,
    Action,
    Active,
    NodeEvidence,
    Presence,
    SchedulerStatus,
    StoredAttempt,
    SuccessCheck,
    judge,
)

ACCEPTED = StoredAttempt(
    State.SUBMITTED, restart=0, confirmed=True, stopping=False, settled=True, overdue=False
)
INTENT = replace(ACCEPTED, confirmed=False)
STOPPING = replace(ACCEPTED, stopping=True)
OVERDUE = replace(ACCEPTED, overdue=True)
FORGIVING = replace(ACCEPTED, releases=1)

SUCCESS = Outcome(State.SUCCEEDED, exit_code=0)
EXIT_3 = failure(Cause.EXIT_CODE, "exited", 3)
NO_MEMORY = failure(Cause.OUT_OF_MEMORY, "killed")
NO_TIME = failure(Cause.TIME_LIMIT, "timed out")
REFUSED = failure(Cause.REJECTED, "never")
ON_HOLD = failure(Cause.HELD, "held")

NOTHING = NodeEvidence()
CLAIMED = NodeEvidence(claimed=True)
SUCCEEDED = replace(CLAIMED, record=ExitRecord(SUCCESS, "done"))
FAILED = replace(CLAIMED, record=ExitRecord(EXIT_3, "command"))

QUEUED = SchedulerStatus(Presence.ACTIVE)
RUNNING = SchedulerStatus(Presence.ACTIVE, State.RUNNING)
HELD = SchedulerStatus(Presence.ACTIVE, State.HELD, outcome=ON_HOLD, holds=1)
ENDED = SchedulerStatus(Presence.ENDED, words="COMPLETED")
DROPPED = SchedulerStatus(Presence.DROPPED)
UNSTARTED = SchedulerStatus(Presence.UNSTARTED)

STORED = [ACCEPTED, INTENT, STOPPING, OVERDUE, FORGIVING]
STATUSES = [NOT_ASKED, QUEUED, RUNNING, HELD, ENDED, DROPPED, ABSENT, UNSTARTED]
LOST, CANCELLED = (State.FAILED, Cause.LOST), (State.CANCELLED, None)

CASES = {
    "nothing is known": (ACCEPTED, NOTHING, NOT_ASKED, Active(State.SUBMITTED)),
    "a claim shows a start": (ACCEPTED, CLAIMED, NOT_ASKED, Active(State.RUNNING)),
    "a claim is newer than the queue": (ACCEPTED, CLAIMED, QUEUED, Active(State.RUNNING)),
    "the scheduler shows a start": (ACCEPTED, NOTHING, RUNNING, Active(State.RUNNING)),
    "a failure waits to be asked about": (ACCEPTED, FAILED, NOT_ASKED, Active(State.SUBMITTED)),
    "a failure waits for the job's end": (ACCEPTED, FAILED, RUNNING, Active(State.RUNNING)),
    "a failure by its record": (ACCEPTED, FAILED, ENDED, EXIT_3),
    "a forgotten failure": (ACCEPTED, FAILED, ABSENT, EXIT_3),
    "the scheduler's cause, the record's code": (
        *(ACCEPTED, FAILED, replace(ENDED, outcome=NO_TIME)),
        replace(NO_TIME, exit_code=3),
    ),
    "a logged memory kill outranks the scheduler": (
        *(ACCEPTED, replace(CLAIMED, logged=NO_MEMORY), replace(ENDED, outcome=NO_TIME)),
        NO_MEMORY,
    ),
    "the log speaks for a forgotten job": (
        *(ACCEPTED, replace(CLAIMED, logged=NO_TIME), ABSENT),
        NO_TIME,
    ),
    "the log does not speak for a known job": (
        *(ACCEPTED, replace(FAILED, logged=NO_TIME), ENDED),
        EXIT_3,
    ),
    "a requeue by the scheduler": (
        *(ACCEPTED, FAILED, replace(QUEUED, restarts=1)),
        Action.FOLLOW_REQUEUE,
    ),
    "a requeue by the claims": (
        *(ACCEPTED, replace(CLAIMED, restarts=1), NOT_ASKED),
        Action.FOLLOW_REQUEUE,
    ),
    "a requeue that is followed already": (
        *(replace(ACCEPTED, restart=1), NOTHING, replace(QUEUED, restarts=1)),
        Active(State.SUBMITTED),
    ),
    "a job that can never start": (ACCEPTED, NOTHING, replace(QUEUED, outcome=REFUSED), REFUSED),
    "one that has started after all": (
        *(ACCEPTED, CLAIMED, replace(QUEUED, outcome=REFUSED)),
        Active(State.RUNNING),
    ),
    "a hold with no retry left": (ACCEPTED, CLAIMED, HELD, ON_HOLD),
    "a hold that is forgiven": (FORGIVING, CLAIMED, HELD, Action.RELEASE),
    "one hold too many": (FORGIVING, CLAIMED, replace(HELD, holds=2), ON_HOLD),
    "a hold for credentials": (
        *(ACCEPTED, NOTHING, replace(HELD, needs_credentials=True)),
        Action.RELEASE,
    ),
    "no release of what is to stop": (replace(FORGIVING, stopping=True), NOTHING, HELD, ON_HOLD),
    "a submit that never arrived": (INTENT, NOTHING, ABSENT, Action.WITHDRAW),
    "a submit that may yet arrive": (
        *(replace(INTENT, settled=False), NOTHING, ABSENT),
        Active(State.SUBMITTED),
    ),
    "a submit that arrived unconfirmed": (INTENT, CLAIMED, ABSENT, Action.AWAIT_FILES),
    "a job that is given back": (ACCEPTED, NOTHING, UNSTARTED, Action.WITHDRAW),
    "a stop waits for the scheduler": (STOPPING, CLAIMED, RUNNING, Active(State.RUNNING)),
    "a stop that has worked": (STOPPING, FAILED, ENDED, CANCELLED),
    "cancelled there before its start": (ACCEPTED, NOTHING, DROPPED, CANCELLED),
    "ended without a claim": (ACCEPTED, NOTHING, ENDED, LOST),
    "its record may be late": (ACCEPTED, CLAIMED, ENDED, Action.AWAIT_FILES),
    "vanished, with files that may be late": (ACCEPTED, NOTHING, ABSENT, Action.AWAIT_FILES),
    "its record never came": (OVERDUE, CLAIMED, ENDED, LOST),
    "vanished": (OVERDUE, NOTHING, ABSENT, LOST),
}


@pytest.mark.parametrize(("stored", "evidence", "status", "expected"), CASES.values(), ids=CASES)
def test_the_verdict(stored, evidence, status, expected):
    verdict = judge(stored, evidence, status)
    if isinstance(expected, tuple):
        verdict = verdict.state, verdict.cause
    assert verdict == expected


def test_a_record_of_success_is_final():
    for stored, status in product(STORED, [*STATUSES, replace(QUEUED, restarts=1)]):
        assert judge(stored, SUCCEEDED, status) == SUCCESS


@pytest.mark.parametrize(
    ("check", "while_it_runs", "after_a_memory_kill"),
    [
        (SuccessCheck.NONE, State.SUCCEEDED, State.SUCCEEDED),
        (SuccessCheck.IF_KNOWN, State.SUCCEEDED, State.FAILED),
        (SuccessCheck.AWAITED, State.SUBMITTED, State.FAILED),
    ],
)
def test_a_success_is_checked_only_as_far_as_asked(check, while_it_runs, after_a_memory_kill):
    stored = replace(ACCEPTED, success_check=check)
    assert judge(stored, SUCCEEDED, RUNNING).state is while_it_runs
    assert judge(stored, SUCCEEDED, replace(ENDED, outcome=NO_MEMORY)).state is after_a_memory_kill


def test_nothing_else_is_a_success():
    for stored, evidence, status in product(STORED, [NOTHING, CLAIMED, FAILED], STATUSES):
        assert getattr(judge(stored, evidence, status), "state", None) is not State.SUCCEEDED


def test_no_attempt_is_given_up_without_asking_the_scheduler():
    for stored, evidence in product(STORED, [NOTHING, CLAIMED, FAILED]):
        assert isinstance(judge(stored, evidence, NOT_ASKED), Active)
