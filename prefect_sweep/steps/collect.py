"""Gathers the evidence about a run's live attempts, and acts on the verdicts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from prefect_sweep.backends.base import Batch, Observation
from prefect_sweep.backends.environment import redact
from prefect_sweep.backends.readings import Readings, has_outputs, read_metrics
from prefect_sweep.backends.workspace import Awaited, Claim, Survey, attempt_directory
from prefect_sweep.core.backend_config import query_interval
from prefect_sweep.core.expansion import Recipe
from prefect_sweep.core.lifecycle import ENDED, Cause, Outcome, State, failure
from prefect_sweep.core.record import last_lines
from prefect_sweep.core.request import Request
from prefect_sweep.core.retry import releases_left
from prefect_sweep.core.spec import PEAK_MEMORY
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


class _Fenced(NamedTuple):
    """A change that may be made only once a claim is ours."""

    claim: Claim
    change: Change


def by_batch(attempts: Iterable[LiveAttempt]) -> dict[Batch, list[LiveAttempt]]:
    grouped: dict[int, list[LiveAttempt]] = {}
    for attempt in attempts:
        grouped.setdefault(attempt.batch_id, []).append(attempt)
    return {_batch(members[0]): members for members in grouped.values()}


def _batch(of: LiveAttempt) -> Batch:
    request = Request.decode(of.request)
    return Batch(of.token, of.root, request, of.size, of.created_at, of.cluster, of.remote)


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
        self.to_release: list[LiveAttempt] = []

    def collect(self, attempts: Sequence[LiveAttempt], epoch: int) -> bool:
        """Whether anything changed."""
        workspace, batches = self._world.workspace, by_batch(attempts)
        if workspace.fetches:
            awaited = {batch: [*map(self._awaited, of)] for batch, of in batches.items()}
            workspace.sync(awaited, timing.fetch_limit(self._run.backend))
        found: list[Change | _Fenced | None] = []
        for batch, members in batches.items():
            survey = workspace.survey(batch)
            found += [self._examine(batch, survey, attempt) for attempt in members]
        changes = [change for change in found if change and not isinstance(change, _Fenced)]
        if fenced := [change for change in found if isinstance(change, _Fenced)]:
            taken = workspace.fence([each.claim for each in fenced])
            changes += [each.change for each, ours in zip(fenced, taken, strict=True) if ours]
        if changes:
            with settling(self._world, self._run, epoch) as settlement:
                for change in changes:
                    change(settlement)
        return bool(changes)

    def _seen(self, attempt: LiveAttempt) -> Sighting:
        if not self._observation:
            return NOT_ASKED
        return self._observation.sightings.get((attempt.token, attempt.member), ABSENT)

    def _awaited(self, attempt: LiveAttempt) -> Awaited:
        return Awaited(
            attempt.member,
            attempt.job,
            attempt.number - attempt.restart,
            attempt.restart,
            over=self._seen(attempt).presence in _GONE,
            metric_files=lambda: self._recipe(attempt).metric_files.values(),
            incomplete=attempt.awaited_since is not None,
        )

    def _examine(
        self, batch: Batch, survey: Survey, attempt: LiveAttempt
    ) -> Change | _Fenced | None:
        seen = self._seen(attempt)
        # Files that the scheduler carries back are whole only when it has let go of the job.
        if batch.request.transfer and seen.presence not in _GONE:
            survey = Survey()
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
            claim = Claim(batch, attempt.member, [attempt.restart], unseen=True)
            return _Fenced(claim, lambda settlement: settlement.withdraw(attempt, seen.words))
        if verdict is Step.RELEASE:
            return self._release(attempt, seen)
        return _awaiting(attempt)

    def _release(self, attempt: LiveAttempt, seen: Sighting) -> Change | None:
        delay = timing.release_delay(self._run.spec, self._run.backend, seen.needs_credentials)
        if self._overdue(attempt, delay):
            self.to_release.append(attempt)
        elif attempt.awaited_since is not None:
            return None

        def wait(settlement: Settlement) -> None:
            settlement.update(attempt, State.HELD, seen.words, seen)
            settlement.await_files(attempt)

        return wait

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
            settled=self._now - attempt.created_at >= query_interval(config),
            overdue=self._overdue(attempt, timing.record_grace(config)),
            releases=releases_left(self._run.spec.retries, attempt.retries_spent),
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
        if readings.file_missing or not self._outputs_arrived(attempt):
            config = self._run.backend
            # We cannot tell what kind of file system a login node has.
            far = attempt.remote and not Request.decode(attempt.request).transfer
            grace = timing.record_grace(config) if far else timing.file_grace(config, attempt.root)
            if grace and not self._overdue(attempt, grace):
                return _awaiting(attempt)
        # Under a cap its place is free only when the scheduler says so, a moment after the record.
        watched = self._capped or not (attempt.native_id or seen.native_id)
        ending = Ending(
            replace(outcome, message=readings.message),
            seen,
            trace.record,
            samples={n: v for n, v in _times(trace).items() if n not in self._run.spec.metrics}
            | readings.values,
            regions=readings.regions,
            lingers=watched and seen.presence not in _GONE,
        )
        return lambda settlement: settlement.end(attempt, ending)

    def _outputs_arrived(self, attempt: LiveAttempt) -> bool:
        mirrored = attempt.remote and self._run.spec.outputs
        return not mirrored or has_outputs(self._recipe(attempt), attempt.directory)

    def _readings(self, attempt: LiveAttempt) -> Readings:
        if not (self._run.spec.metrics or self._run.spec.function or self._run.spec.regions):
            return Readings()
        return read_metrics(self._run.spec, self._recipe(attempt), attempt.directory, self._redact)

    def _recipe(self, attempt: LiveAttempt) -> Recipe:
        with self._world.store.read() as connection:
            return queue.recipe_of(connection, attempt.job_id)

    def _failure(
        self, batch: Batch, attempt: LiveAttempt, outcome: Outcome, trace: Trace, seen: Sighting
    ) -> _Fenced:
        workspace, member, record = self._world.workspace, attempt.member, trace.record
        if record and outcome == record.outcome and workspace.is_full(batch):
            outcome = failure(Cause.NODE_FAILURE, f"the disk was full, and {outcome.message}")
        if self._run.spec.function and outcome.message:
            outcome = replace(outcome, message=self._redact(outcome.message))
        log = workspace.failure_log(
            batch, member, attempt.directory, record.stage if record else None
        )
        ending = Ending(
            outcome,
            seen,
            record,
            log_tail=last_lines(self._redact(log)),
            samples=_times(trace),
            lingers=seen.presence is Presence.ACTIVE,
        )
        # Before the job may go again, this submission must be unable to start it, now or later.
        claim = Claim(batch, member, range(attempt.restart + trace.claimed, attempt.restart + 2))
        return _Fenced(claim, lambda settlement: settlement.end(attempt, ending))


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
    peak = {PEAK_MEMORY: record.peak_memory} if record.peak_memory else {}
    return {"wall_time": record.wall_time, "cpu_time": record.cpu_time, **peak}
