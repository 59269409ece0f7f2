"""What a worker's end means for the packed jobs that it had."""

from dataclasses import replace

import pytest

from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import (
    ABSENT,
    CANCELLED_THERE,
    NOT_ASKED,
    NodeEvidence,
    Presence,
    SchedulerStatus,
)
from prefect_sweep.core.jobs.worker_status import (
    WorkerStatus,
    of_assigned_job,
    of_current_job,
    of_neighbour,
)

QUEUED = SchedulerStatus(Presence.ACTIVE)
RUNNING = SchedulerStatus(Presence.ACTIVE, State.RUNNING, host="node")
ENDED = SchedulerStatus(Presence.ENDED, host="node")
NO_MEMORY = failure(Cause.OUT_OF_MEMORY, "killed")
KILLED = replace(ENDED, outcome=NO_MEMORY)
REFUSED = replace(QUEUED, outcome=failure(Cause.REJECTED, "never"))
NO_DISK = ExitRecord(failure(Cause.NODE_FAILURE, "no disk"), "prepare")
LEFT = ExitRecord(Outcome(State.SUCCEEDED), "done")


def worker(status, stopped=False, confirmed=True, **evidence):
    return WorkerStatus(status, NodeEvidence(**evidence), stopped, confirmed)


def meaning(status):
    """In a word: the job's state, its cause, or that it goes back to wait."""
    if status.handed_back:
        return "handed back"
    if status.outcome:
        return status.outcome.cause
    if status.presence is Presence.ACTIVE:
        return status.state
    return status.presence


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (worker(QUEUED), None),
        (worker(ENDED, claimed=True, record=LEFT), None),
        (worker(KILLED, claimed=True), None),
        (worker(ENDED, stopped=True), None),
        (worker(replace(ENDED, outcome=CANCELLED_THERE)), None),
        (worker(ABSENT, confirmed=False), None),
        (worker(ABSENT), Cause.LOST),
        (worker(ENDED), Cause.LOST),
        (worker(REFUSED), Cause.REJECTED),
        (worker(ENDED, claimed=True, record=NO_DISK), Cause.NODE_FAILURE),
    ],
)
def test_a_worker_is_at_fault_only_if_it_could_not_begin(status, cause):
    assert getattr(status.fault, "cause", None) == cause


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (worker(NOT_ASKED), Presence.NOT_ASKED),
        (worker(RUNNING), State.RUNNING),
        (worker(KILLED), Cause.OUT_OF_MEMORY),
        (worker(ABSENT, logged=NO_MEMORY), Cause.OUT_OF_MEMORY),
        (worker(replace(ENDED, outcome=failure(Cause.TIME_LIMIT, "late"))), Cause.PREEMPTED),
        (worker(replace(ENDED, outcome=CANCELLED_THERE)), Cause.PREEMPTED),
        (worker(replace(QUEUED, restarts=1)), Cause.PREEMPTED),
        (worker(KILLED, stopped=True), "handed back"),
        (worker(ABSENT), Presence.ABSENT),
    ],
)
def test_the_job_that_a_worker_is_running(status, expected):
    job = of_current_job(status)
    assert meaning(job) == expected
    assert job.restarts == 0  # a packed job is never requeued with its worker


@pytest.mark.parametrize(
    ("status", "claimed", "alone", "expected"),
    [
        (worker(NOT_ASKED), False, False, Presence.NOT_ASKED),
        (worker(RUNNING), False, False, State.SUBMITTED),
        (worker(replace(QUEUED, state=State.HELD)), False, False, State.HELD),
        # The worker's files came back, and show whether it got to the job.
        (worker(KILLED, claimed=True), True, False, Cause.OUT_OF_MEMORY),
        (worker(KILLED, claimed=True), False, False, Presence.UNSTARTED),
        (worker(ENDED, claimed=True, record=NO_DISK), False, False, Presence.UNSTARTED),
        (worker(ENDED, claimed=True, record=NO_DISK), False, True, Cause.NODE_FAILURE),
        # Nothing came back.
        (worker(ABSENT, confirmed=False), False, False, Presence.UNSTARTED),
        (worker(ABSENT, stopped=True), False, False, "handed back"),
        (worker(KILLED), False, False, "handed back"),
        (worker(KILLED), False, True, Cause.OUT_OF_MEMORY),
        (worker(KILLED, stopped=True), False, True, "handed back"),
        (worker(REFUSED), False, False, Cause.REJECTED),
    ],
)
def test_a_job_that_travels_with_its_worker(status, claimed, alone, expected):
    assert meaning(of_assigned_job(status, claimed, alone)) == expected


def test_a_memory_kill_in_slots_is_charged_only_to_a_job_that_was_the_only_one():
    with_slots = replace(worker(KILLED), has_several_slots=True)
    assert of_current_job(with_slots).is_suspect
    assert meaning(of_assigned_job(with_slots, claimed=False, alone=True)) is Cause.OUT_OF_MEMORY


@pytest.mark.parametrize(
    ("stopped", "record", "signalled_step", "is_handed_back"),
    [
        (True, NO_DISK, False, True),
        (True, LEFT, True, True),
        (True, LEFT, False, False),
        (False, NO_DISK, False, False),
    ],
)
def test_a_neighbour_that_our_stop_may_have_ended_runs_again(
    stopped, record, signalled_step, is_handed_back
):
    record = replace(record, has_neighbours=True)
    evidence = NodeEvidence(True, record=record, signalled_step=signalled_step)
    status = of_neighbour(worker(RUNNING, stopped), evidence)
    assert bool(status and status.handed_back) == is_handed_back
