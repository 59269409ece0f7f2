"""Gathers the evidence about a run's live attempts, and acts on the verdicts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from prefect_sweep.backends.base import Batch, Observation
from prefect_sweep.backends.environment import redact
from prefect_sweep.backends.readings import Readings, read_metrics
from prefect_sweep.backends.workspace import Survey, attempt_directory
from prefect_sweep.core.lifecycle import ENDED, Cause, Outcome, State, failure
from prefect_sweep.core.record import last_lines
from prefect_sweep.core.request import Request
from prefect_sweep.core.verdict import (
    ABSENT,
    NOT_ASKED,
    Active,
    Presence,
    Sighting,
    Standing,
    Step,
    Trace,
    judge,
)
from prefect_sweep.steps import World, timing
from prefect_sweep.steps.settle import Ending, Settlement, settling
from prefect_sweep.store import queue
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run

Change = Callable[[Settlement], None]
_GONE = (Presence.ENDED, Presence.DROPPED, Presence.ABSENT)


def by_batch(attempts: Iterable[LiveAttempt]) -> dict[Batch, list[LiveAttempt]]:
    grouped: dict[int, list[LiveAttempt]] = {}
    for attempt in attempts:
        grouped.setdefault(attempt.batch_id, []).append(attempt)
    return {_batch(members[0]): members for members in grouped.values()}


def _batch(of: LiveAttempt) -> Batch:
    return Batch(of.token, of.root, Request.decode(of.request), of.size, of.created_at, of.cluster)


class Collection:
    """One pass over a run.

    The observation must be older than this pass. Then a job that the scheduler calls ended has
    written its record before we look for it.
    """

    def __init__(self, world: World, run: Run, observation: Observation | None, capped: bool):
        self._world = world
        self._run = run
        self._observation = observation
        self._capped = capped
        self._now = world.clock()
        self._redact = partial(redact, spec=run.spec, source=world.secrets)
        self.awaits_word = False  # whether a failure is waiting for the scheduler's cause

    def collect(self, attempts: Sequence[LiveAttempt], epoch: int) -> bool:
        """Whether anything changed."""
        changes = []
        for batch, members in by_batch(attempts).items():
            survey = self._world.workspace.survey(batch)
            changes += [c for attempt in members if (c := self._examine(batch, survey, attempt))]
        if changes:
            with settling(self._world, self._run, epoch) as settlement:
                for change in changes:
                    change(settlement)
        return bool(changes)

    def _examine(self, batch: Batch, survey: Survey, attempt: LiveAttempt) -> Change | None:
        seen = NOT_ASKED
        if self._observation:
            seen = self._observation.sightings.get((batch.token, attempt.member), ABSENT)
        if attempt.state in ENDED:
            gone = seen.presence in _GONE
            return (lambda settlement: settlement.release(attempt, seen)) if gone else None
        attempt = self._earlier_success(batch, survey, attempt) or attempt
        trace = self._trace(batch, survey, attempt, seen)
        verdict = judge(self._standing(attempt), trace, seen)
        if isinstance(verdict, Active):
            self.awaits_word |= trace.record is not None
            return _progress(attempt, verdict.state, seen)
        if isinstance(verdict, Outcome):
            if verdict.state is State.SUCCEEDED:
                return self._success(attempt, verdict, trace, seen)
            return self._failure(batch, attempt, verdict, trace, seen)
        if verdict is Step.FOLLOW_REQUEUE:
            return lambda settlement: settlement.follow_requeue(attempt, seen)
        if verdict is Step.WITHDRAW:
            fenced = self._world.workspace.fence(batch, attempt.member, attempt.restart)
            return (lambda settlement: settlement.withdraw(attempt)) if fenced else None
        return _awaiting(attempt)

    def _earlier_success(
        self, batch: Batch, survey: Survey, attempt: LiveAttempt
    ) -> LiveAttempt | None:
        """A success just before a requeue may show late, and the requeued copy may never start."""
        for restart in range(attempt.restart):
            if (attempt.member, restart) in survey.exits:
                record = self._world.workspace.record(batch, attempt.member, restart)
                if record and record.outcome.state is State.SUCCEEDED:
                    number = attempt.number - attempt.restart + restart
                    directory = attempt_directory(attempt.root, attempt.job, number)
                    return attempt._replace(restart=restart, directory=directory)
        return None

    def _standing(self, attempt: LiveAttempt) -> Standing:
        config = self._run.backend
        return Standing(
            state=State(attempt.state),
            restart=attempt.restart,
            confirmed=attempt.native_id is not None or attempt.restart > 0,
            stopping=attempt.stop is not None,
            settled=self._now - attempt.created_at >= timing.query_interval(config),
            overdue=self._overdue(attempt, timing.record_grace(config)),
        )

    def _overdue(self, attempt: LiveAttempt, grace: float) -> bool:
        return attempt.awaited_since is not None and self._now - attempt.awaited_since >= grace

    def _trace(self, batch: Batch, survey: Survey, attempt: LiveAttempt, seen: Sighting) -> Trace:
        workspace, key = self._world.workspace, (attempt.member, attempt.restart)
        record = workspace.record(batch, *key) if key in survey.exits else None
        logged = None
        if seen.presence in _GONE and not (record and record.outcome.state is State.SUCCEEDED):
            messages = workspace.scheduler_messages(batch, attempt.member, attempt.directory)
            logged = self._world.backend.diagnose(messages)
        return Trace(key in survey.claims, survey.restarts.get(attempt.member, 0), record, logged)

    def _success(
        self, attempt: LiveAttempt, outcome: Outcome, trace: Trace, seen: Sighting
    ) -> Change | None:
        readings = self._readings(attempt)
        if readings.file_missing:
            grace = timing.file_grace(self._run.backend, attempt.root)
            if grace and not self._overdue(attempt, grace):
                return _awaiting(attempt)
        # Under a cap its place is free only when the scheduler says so, a moment after the record.
        watched = self._capped or not (attempt.native_id or seen.native_id)
        ending = Ending(
            replace(outcome, message=readings.message),
            seen,
            host=trace.record.host if trace.record else None,
            samples=_times(trace) | readings.values,
            lingers=watched and seen.presence not in _GONE,
        )
        return lambda settlement: settlement.end(attempt, ending)

    def _readings(self, attempt: LiveAttempt) -> Readings:
        if not self._run.spec.metrics:
            return Readings()
        with self._world.store.read() as connection:
            recipe = queue.recipe_of(connection, attempt.job_id)
        return read_metrics(self._run.spec, recipe, attempt.directory, self._redact)

    def _failure(
        self, batch: Batch, attempt: LiveAttempt, outcome: Outcome, trace: Trace, seen: Sighting
    ) -> Change | None:
        # Before the job may go again, this submission must be unable to start it, now or later.
        workspace, member, record = self._world.workspace, attempt.member, trace.record
        if not trace.claimed and not workspace.fence(batch, member, attempt.restart):
            return None
        if not workspace.fence(batch, member, attempt.restart + 1):
            return None
        if record and outcome == record.outcome and workspace.is_full(batch):
            outcome = failure(Cause.NODE_FAILURE, f"the disk was full, and {outcome.message}")
        log = workspace.failure_log(
            batch, member, attempt.directory, record.stage if record else None
        )
        ending = Ending(
            outcome,
            seen,
            host=record.host if record else None,
            log_tail=last_lines(self._redact(log)),
            samples=_times(trace),
            lingers=seen.presence is Presence.ACTIVE,
        )
        return lambda settlement: settlement.end(attempt, ending)


def _progress(attempt: LiveAttempt, state: State, seen: Sighting) -> Change | None:
    present = seen.presence is Presence.ACTIVE
    words = None if state is State.RUNNING else seen.words if present else attempt.message
    found = present and (attempt.native_id is None or attempt.awaited_since is not None)
    if not found and (state, words) == (attempt.state, attempt.message):
        return None
    return lambda settlement: settlement.update(attempt, state, words, seen)


def _awaiting(attempt: LiveAttempt) -> Change | None:
    if attempt.awaited_since is not None:
        return None
    return lambda settlement: settlement.await_files(attempt)


def _times(trace: Trace) -> dict[str, float]:
    record = trace.record
    if record is None or record.wall_time is None or record.cpu_time is None:
        return {}
    return {"wall_time": record.wall_time, "cpu_time": record.cpu_time}
