"""What became of a worker, and what that means for the packed jobs that it had."""

from dataclasses import dataclass, replace

from prefect_sweep.core.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.verdict import GONE, NOT_ASKED, Presence, Sighting, Trace, never_began

# Makes `judge` take an attempt back, as if it had not been made.
UNSTARTED = Sighting(Presence.ENDED, State.WAITING)
_RESTARTED = failure(Cause.PREEMPTED, "the scheduler took its worker off the node")


@dataclass(frozen=True)
class Fate:
    """The scheduler's word on a worker, and what the worker itself has left."""

    sighting: Sighting
    trace: Trace
    stopped: bool  # whether we have asked for it to be cancelled
    confirmed: bool = True  # whether the scheduler is known to have accepted it

    @property
    def gone(self) -> bool:
        return self.sighting.presence in GONE

    @property
    def doomed(self) -> bool:
        """Whether it is still at the scheduler, but will do no more work."""
        seen = self.sighting
        return seen.presence is Presence.ACTIVE and bool(seen.outcome or seen.restarts)

    @property
    def outcome(self) -> Outcome | None:
        trace, seen = self.trace, self.sighting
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
        forgotten = self.sighting.presence is Presence.ABSENT and self.confirmed
        if forgotten or self.sighting.presence is Presence.ENDED:
            return never_began("its worker", self.sighting.words)
        return None

    @property
    def works(self) -> bool:
        started = self.trace.claimed or self.sighting.state is State.RUNNING
        return started and not (self.gone or self.doomed or self.stopped or self.trace.record)


def of_current_job(fate: Fate) -> Sighting:
    """For the job that a worker has begun, and not finished in the ordinary way."""
    seen, outcome = fate.sighting, fate.outcome
    if not (fate.gone or fate.doomed):
        return replace(seen, holds=0, needs_credentials=False)
    ended = replace(seen, restarts=0, holds=0, needs_credentials=False, outcome=outcome)
    if fate.stopped and fate.gone:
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


def of_dealt_job(fate: Fate, claimed: bool, alone: bool) -> Sighting:
    """For a job in a worker's hand. Nothing shows of any of them until the worker has ended."""
    seen, outcome = fate.sighting, fate.outcome
    if seen is NOT_ASKED:
        return seen
    if not (fate.gone or fate.doomed):
        running = seen.state is State.RUNNING
        words = "its worker is running" if running else seen.words
        state = State.SUBMITTED if running else seen.state
        return Sighting(Presence.ACTIVE, state, words, native_id=seen.native_id)
    if claimed:
        return of_current_job(fate)
    if fate.trace.claimed and not (alone and fate.fault):
        return UNSTARTED
    if not (seen.host or fate.fault):  # it never reached a node
        return UNSTARTED
    if (alone and not fate.stopped) or (outcome and outcome.cause is Cause.REJECTED):
        blame = fate.fault or of_current_job(fate).outcome
        return Sighting(Presence.ENDED, outcome=blame, words=seen.words, host=seen.host)
    return _handed_back(replace(seen, restarts=0), "its worker sent nothing back")


def _handed_back(seen: Sighting, why: str) -> Sighting:
    outcome = Outcome(State.CANCELLED, message=why)
    return replace(seen, presence=Presence.ENDED, state=State.WAITING, outcome=outcome, holds=0)
