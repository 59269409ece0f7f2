"""How the driver learns of an attempt: the interface, and its form for ordinary jobs.

An ordinary job is known to its scheduler, and a packed job only through its worker. That is the
whole difference for `collect.py`, which asks a `Tracker` and then treats both alike. The other
implementation is `WorkerMonitor`, in `packing/monitor.py`.
"""

from dataclasses import replace
from typing import Protocol

from prefect_sweep.backends.base import Observation
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.workspace import BatchListing
from prefect_sweep.core.jobs.verdict import (
    ABSENT,
    GONE,
    NOT_ASKED,
    NodeEvidence,
    Presence,
    SchedulerStatus,
)
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.store.queue import LiveAttempt


class Tracker(Protocol):
    """Speaks for the attempts of some batches, during one pass over a run."""

    # Whether an attempt takes a slot of its own at the target.
    takes_slot: bool
    # Whether the scheduler can requeue an attempt, so that its next restart must be fenced too.
    can_restart: bool

    def allocation_status(self, batch: Batch, attempt: LiveAttempt) -> SchedulerStatus:
        """The scheduler's status of the allocation that the attempt runs in."""

    def has_no_news(self, batch: Batch) -> bool:
        """Whether, in this pass, only a new file could change an attempt that simply waits."""

    def confirms_store(self, batch: Batch, attempt: LiveAttempt) -> bool:
        """Whether the scheduler certainly says of the attempt just what the store has."""

    def evidence(self, batch: Batch, listing: BatchListing, attempt: LiveAttempt) -> NodeEvidence:
        """Reads what the node has left about the attempt."""

    def job_status(
        self, batch: Batch, attempt: LiveAttempt, evidence: NodeEvidence
    ) -> SchedulerStatus:
        """The status that `judge` gets for the attempt."""


class ScheduledJobs:
    """The `Tracker` of jobs that each have an allocation of their own."""

    takes_slot = True
    can_restart = True

    def __init__(self, context: DriverContext, observation: Observation | None) -> None:
        self._context, self._observation = context, observation

    def allocation_status(self, batch: Batch, attempt: LiveAttempt) -> SchedulerStatus:
        if not self._observation:
            return NOT_ASKED
        return self._observation.statuses.get((batch.token, attempt.member), ABSENT)

    def has_no_news(self, batch: Batch) -> bool:
        return not self._observation

    def confirms_store(self, batch: Batch, attempt: LiveAttempt) -> bool:
        status = self.allocation_status(batch, attempt)
        if status.presence is not Presence.ACTIVE:
            return False
        if status.outcome or status.needs_credentials or status.restarts > attempt.restart:
            return False
        return status.state == attempt.state and status.words == attempt.message

    def evidence(self, batch: Batch, listing: BatchListing, attempt: LiveAttempt) -> NodeEvidence:
        evidence = listed_evidence(self._context, batch, listing, attempt.member, attempt.restart)
        if not evidence.succeeded and self.allocation_status(batch, attempt).presence not in GONE:
            return evidence
        return with_logs(self._context, evidence, batch, attempt.member, attempt.directory)

    def job_status(
        self, batch: Batch, attempt: LiveAttempt, evidence: NodeEvidence
    ) -> SchedulerStatus:
        return self.allocation_status(batch, attempt)


def listed_evidence(
    context: DriverContext, batch: Batch, listing: BatchListing, member: int, restart: int
) -> NodeEvidence:
    """A member's claims, and its exit record if the listing shows one."""
    record = None
    if (member, restart) in listing.exits:
        record = context.workspace.record(batch, member, restart)
    return NodeEvidence(
        (member, restart) in listing.claims, listing.restarts.get(member, 0), record
    )


def with_logs(
    context: DriverContext, evidence: NodeEvidence, batch: Batch, member: int, directory: str | None
) -> NodeEvidence:
    """Adds what the scheduler has announced in a member's logs, such as a memory kill."""
    backend = context.backend
    if evidence.succeeded and not backend.can_cut_short:
        return evidence
    log = context.workspace.scheduler_messages(batch, member, directory)
    signalled_step = backend.shows_signalled_step(log)
    return replace(evidence, logged=backend.diagnose(log), signalled_step=signalled_step)
