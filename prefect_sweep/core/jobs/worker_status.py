"""What became of a worker, and what that means for the packed jobs that it had."""

from dataclasses import dataclass, replace

from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import (
    GONE,
    NOT_ASKED,
    NodeEvidence,
    Presence,
    SchedulerStatus,
    never_began,
)

# Makes `judge` take an attempt back, as if it had not been made.
UNSTARTED = SchedulerStatus(Presence.UNSTARTED)
_RESTARTED = failure(Cause.PREEMPTED, "the scheduler took its worker off the node")


@dataclass(frozen=True)
class WorkerStatus:
    """The scheduler's word on a worker, and what the worker itself has left."""

    status: SchedulerStatus
    trace: NodeEvidence
    stopped: bool  # whether we have asked for it to be cancelled
    confirmed: bool = True  # whether the scheduler is known to have accepted it

    @property
    def gone(self) -> bool:
        return self.status.presence in GONE

    @property
    def doomed(self) -> bool:
        """Whether it is still at the scheduler, but will do no more work."""
        seen = self.status
        return seen.presence is Presence.ACTIVE and bool(seen.outcome or seen.restarts)

    @property
    def outcome(self) -> Outcome | None:
        trace, seen = self.trace, self.status
        return trace.memory_kill or (_RESTARTED if seen.restarts else seen.outcome or trace.logged)

    @property
    def found_no_work(self) -> bool:
        return bool(self.trace.record and self.trace.record.outcome.state is State.SUCCEEDED)

    @property
    def fault(self) -> Outcome | None:
        """Why it could not work. A job must pay for that, or it would be replaced for ever."""
        record, outcome = self.trace.record, self.outcome
        if record:
            return record.outcome if record.stage == "prepare" else None
        if self.stopped or self.trace.claimed or not (self.gone or self.doomed):
            return None
        if outcome:
            return outcome if outcome.cause else None
        forgotten = self.status.presence is Presence.ABSENT and self.confirmed
        if forgotten or self.status.presence is Presence.ENDED:
            return never_began("its worker", self.status.words)
        return None

    @property
    def works(self) -> bool:
        started = self.trace.claimed or self.status.state is State.RUNNING
        return started and not (self.gone or self.doomed or self.stopped or self.trace.record)


def of_current_job(worker_status: WorkerStatus) -> SchedulerStatus:
    """For the job that a worker has begun, and not finished in the ordinary way."""
    seen, outcome = worker_status.status, worker_status.outcome
    if not (worker_status.gone or worker_status.doomed):
        return replace(seen, holds=0, needs_credentials=False)
    ended = replace(seen, restarts=0, holds=0, needs_credentials=False, outcome=outcome)
    if worker_status.stopped and worker_status.gone:
        return _handed_back(ended, "its worker was stopped")
    if outcome and outcome.cause in (
        None,
        Cause.TIME_LIMIT,
    ):  # the job's own limit is the wrapper's
        why = "ran out of time" if outcome.cause else "was cancelled at the scheduler"
        outcome = failure(Cause.PREEMPTED, f"its worker {why}")
    if outcome:
        return replace(ended, presence=Presence.ENDED, outcome=outcome)
    return ended


def of_assigned_job(worker_status: WorkerStatus, claimed: bool, alone: bool) -> SchedulerStatus:
    """For a job in a worker's hand. Nothing shows of any of them until the worker has ended."""
    seen, outcome = worker_status.status, worker_status.outcome
    if seen is NOT_ASKED:
        return seen
    if not (worker_status.gone or worker_status.doomed):
        running = seen.state is State.RUNNING
        words = "its worker is running" if running else seen.words
        state = State.SUBMITTED if running else seen.state
        return SchedulerStatus(Presence.ACTIVE, state, words, native_id=seen.native_id)
    if claimed:
        return of_current_job(worker_status)
    if worker_status.trace.claimed and not (alone and worker_status.fault):
        return UNSTARTED
    if not (seen.host or worker_status.fault):  # it never reached a node
        return UNSTARTED
    if (alone and not worker_status.stopped) or (outcome and outcome.cause is Cause.REJECTED):
        blame = worker_status.fault or of_current_job(worker_status).outcome
        return SchedulerStatus(Presence.ENDED, outcome=blame, words=seen.words, host=seen.host)
    return _handed_back(replace(seen, restarts=0), "its worker sent nothing back")


def _handed_back(seen: SchedulerStatus, why: str) -> SchedulerStatus:
    outcome = Outcome(State.CANCELLED, message=why)
    return replace(seen, presence=Presence.ENDED, handed_back=True, outcome=outcome, holds=0)
