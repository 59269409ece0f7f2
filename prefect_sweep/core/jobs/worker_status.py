"""What has become of a worker, and what that means for the packed jobs that it had.

No scheduler knows a packed job, so `judge` would have no `SchedulerStatus` for it. The functions
here derive one from the status of its worker. The aim is that a job pays a retry only for what it
may have caused itself, and that a worker which can never start still ends its jobs in the end.

Jobs in the slots of one worker share its memory, and a memory kill may hit any or all of them,
whichever took too much. So none is blamed. Each *suspect* is handed back, and then runs in a worker
of its own size with no neighbour, where a memory kill can only be its own.
"""

from dataclasses import dataclass, replace

from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import (
    GONE,
    UNSTARTED,
    NodeEvidence,
    Presence,
    SchedulerStatus,
    never_began,
)

_RESTARTED = failure(Cause.PREEMPTED, "the scheduler took its worker off the node")
_SUSPECTED = "it may have been killed for another job's memory, so it runs again alone"


@dataclass(frozen=True)
class WorkerStatus:
    """What the scheduler says of a worker, and what the worker itself has left."""

    status: SchedulerStatus
    evidence: NodeEvidence
    stopped: bool  # whether we have asked for it to be cancelled
    confirmed: bool = True  # whether the scheduler is known to have accepted it
    has_several_slots: bool = False

    @property
    def is_gone(self) -> bool:
        return self.status.presence in GONE

    @property
    def is_doomed(self) -> bool:
        """Whether it is still at the scheduler, but can never start, is held, or was requeued."""
        if self.status.presence is not Presence.ACTIVE:
            return False
        return self.status.outcome is not None or self.status.restarts > 0

    @property
    def is_over(self) -> bool:
        """Whether it will run no more jobs, by the scheduler's word."""
        return self.is_gone or self.is_doomed

    @property
    def is_forgotten(self) -> bool:
        """Whether the scheduler accepted it, and now knows nothing of it."""
        return self.status.presence is Presence.ABSENT and self.confirmed

    @property
    def is_working(self) -> bool:
        started = self.evidence.claimed or self.status.state is State.RUNNING
        return started and not (self.is_over or self.stopped or self.evidence.record)

    @property
    def found_no_work(self) -> bool:
        """Whether it left of its own accord, having looked through every pack that it could see."""
        return self.evidence.succeeded

    @property
    def outcome(self) -> Outcome | None:
        """Why the scheduler ended it, if that is known."""
        if self.evidence.memory_kill:
            return self.evidence.memory_kill
        if self.status.restarts:
            return _RESTARTED
        return self.status.outcome or self.evidence.logged

    @property
    def fault(self) -> Outcome | None:
        """Why it could not begin to work, if that is so.

        Some job must be charged with this failure, or such workers would be replaced for ever.
        """
        if record := self.evidence.record:
            return record.outcome if record.stage == "prepare" else None
        if self.stopped or self.evidence.claimed or not self.is_over:
            return None
        if outcome := self.outcome:
            return outcome if outcome.cause else None  # a cancel has no cause, and is no fault
        if self.is_forgotten or self.status.presence is Presence.ENDED:
            return never_began("its worker", self.status.words)
        return None


def of_current_job(worker: WorkerStatus) -> SchedulerStatus:
    """The status of a job that this worker has claimed, and has not ended in the ordinary way."""
    # A hold or a requeue is the worker's. The job must not be released or followed as a restart.
    status = replace(worker.status, holds=0, needs_credentials=False)
    if not worker.is_over:
        return status
    status = replace(status, restarts=0)
    if worker.stopped and worker.is_gone:
        return _handed_back(status, "its worker was stopped")
    outcome = worker.outcome
    if outcome is None:
        return status
    if outcome.cause is Cause.OUT_OF_MEMORY and worker.has_several_slots:
        return as_suspect(status)
    if outcome.cause is Cause.TIME_LIMIT:  # not the job's own, which the wrapper keeps
        outcome = failure(Cause.PREEMPTED, "its worker ran out of time")
    elif outcome.cause is None:
        why = outcome.message or "cancelled at the scheduler"
        outcome = failure(Cause.PREEMPTED, f"its worker was {why}")
    return replace(status, presence=Presence.ENDED, outcome=outcome)


def is_suspect(evidence: NodeEvidence) -> bool:
    """Whether a job that has ended beside others may have lost a process to a memory kill."""
    record = evidence.record
    if not (record and record.has_neighbours):
        return False
    is_noted = record.outcome.cause is Cause.OUT_OF_MEMORY
    return is_noted or record.got_sigkill or evidence.memory_kill is not None


def of_neighbour(worker: WorkerStatus, evidence: NodeEvidence) -> SchedulerStatus | None:
    """The status of a job with an ordinary record, if our stop of its worker may have ended it.

    A worker is stopped for the sake of one job. A scheduler signals one process after another, so
    a job in another slot can end before its wrapper knows that it was told to.
    """
    if not (worker.stopped and evidence.record and evidence.record.has_neighbours):
        return None
    if evidence.succeeded and not evidence.signalled_step:
        return None
    return _handed_back(SchedulerStatus(Presence.ENDED), "its worker was stopped")


def as_suspect(status: SchedulerStatus) -> SchedulerStatus:
    """The status of a job that is to run again alone, at no cost in retries."""
    return replace(_handed_back(status, _SUSPECTED), is_suspect=True)


def of_assigned_job(worker: WorkerStatus, claimed: bool, alone: bool) -> SchedulerStatus:
    """The status of a job that travels with its worker, and has left no ordinary record.

    Nothing shows of such a job until the worker has ended and its files have come back. `claimed`
    says whether those hold the job's claim, and `alone` whether the worker had no other job.
    """
    status = worker.status
    if alone and not claimed:
        worker = replace(worker, has_several_slots=False)
    if status.presence is Presence.NOT_ASKED:
        return status
    if not worker.is_over:
        return _waiting_for_files(status)
    if claimed:
        return of_current_job(worker)
    files_came_back = worker.evidence.claimed
    if files_came_back and not (alone and worker.fault):
        return UNSTARTED
    may_have_reached_a_node = bool(status.host or worker.fault or worker.is_forgotten)
    if not may_have_reached_a_node:
        return UNSTARTED
    is_rejected = worker.outcome is not None and worker.outcome.cause is Cause.REJECTED
    if (alone and not worker.stopped) or is_rejected:
        blame = worker.fault or of_current_job(worker).outcome
        return SchedulerStatus(Presence.ENDED, outcome=blame, words=status.words, host=status.host)
    return _handed_back(replace(status, restarts=0), "its worker sent nothing back")


def _waiting_for_files(worker: SchedulerStatus) -> SchedulerStatus:
    """A job of a running worker stays `submitted`, since we cannot see whether it has begun."""
    if worker.state is State.RUNNING:
        state, words = State.SUBMITTED, "its worker is running"
        return SchedulerStatus(Presence.ACTIVE, state, words, native_id=worker.native_id)
    return SchedulerStatus(Presence.ACTIVE, worker.state, worker.words, native_id=worker.native_id)


def _handed_back(status: SchedulerStatus, why: str) -> SchedulerStatus:
    outcome = Outcome(State.CANCELLED, message=why)
    return replace(status, presence=Presence.ENDED, handed_back=True, outcome=outcome, holds=0)
