"""What each run has at its scheduler. A step reads again only what has changed since the last."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from sqlalchemy import Connection

from prefect_sweep.backends.batch import BATCH_KINDS, Batch, Members
from prefect_sweep.core.jobs.lifecycle import UNSUCCESSFUL, AttemptPhase
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.store import queue, runs, workers
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.workers import LiveWorker

# What a scheduler can have of ours: an unpacked attempt, or a worker.
Tracked = LiveAttempt | LiveWorker


@dataclass(frozen=True)
class Live:
    """One run's attempts and workers, by the id of their batch."""

    batches: Mapping[int, Batch] = field(default_factory=dict)
    attempts: Mapping[int, Sequence[LiveAttempt]] = field(default_factory=dict)
    workers: Sequence[LiveWorker] = ()

    def __bool__(self) -> bool:
        return bool(self.batches)

    def is_packed(self, attempt: LiveAttempt) -> bool:
        return not self.batches[attempt.batch_id].is_submitted

    @cached_property
    def all_attempts(self) -> list[LiveAttempt]:
        return list(chain.from_iterable(self.attempts.values()))

    @cached_property
    def at_scheduler(self) -> Members:
        """All that the scheduler is to be asked about."""
        return self.members(self._tracked())

    @cached_property
    def unwanted(self) -> list[Tracked]:
        """What is marked to stop, and failed attempts that the scheduler still holds."""
        return [
            entry
            for entry in self._tracked()
            if entry.stop or (isinstance(entry, LiveAttempt) and entry.state in UNSUCCESSFUL)
        ]

    @cached_property
    def always_examined(self) -> Mapping[int, Sequence[LiveAttempt]]:
        """By batch: the attempts that can change with no news from their node or scheduler."""
        return {
            batch_id: list(filter(_can_change_by_itself, attempts))
            for batch_id, attempts in self.attempts.items()
        }

    @cached_property
    def jobs_per_worker(self) -> Counter[str]:
        """How many live attempts each worker has, by its name."""
        return Counter(attempt.worker for attempt in self.all_attempts if attempt.worker)

    def members(self, entries: Iterable[Tracked]) -> Members:
        """Groups attempts and workers by their batch, as a backend takes them."""
        grouped: dict[int, dict[int, str | None]] = {}
        for entry in entries:
            grouped.setdefault(entry.batch_id, {})[entry.member] = entry.native_id
        return {self.batches[batch_id]: members for batch_id, members in grouped.items()}

    def _tracked(self) -> list[Tracked]:
        tracked: list[Tracked] = []
        for batch_id, attempts in self.attempts.items():
            if self.batches[batch_id].is_submitted:
                tracked += attempts
        return [*tracked, *self.workers]


def _can_change_by_itself(attempt: LiveAttempt) -> bool:
    """Whether it waits for time to pass, for something that a user asked, or on a worker."""
    if attempt.phase is AttemptPhase.INTENT or attempt.awaited_since:
        return True
    return bool(attempt.stop or attempt.outdated or attempt.worker)


def read_batch(connection: Connection, batch_id: int) -> Batch:
    row = queue.batch(connection, batch_id)
    kind, request = BATCH_KINDS[row.role], Request.decode(row.request)
    return kind(
        row.token, row.root, request, row.size, row.created_at, row.cluster, row.remote, row.pool
    )


def read_live(connection: Connection, run_id: int) -> Live:
    """Reads all of a run's live attempts and workers, with no cache."""
    attempts: dict[int, list[LiveAttempt]] = {}
    for attempt in queue.live_attempts(connection, run_id):
        attempts.setdefault(attempt.batch_id, []).append(attempt)
    return _assemble(connection, run_id, attempts, {})


def _assemble(
    connection: Connection,
    run_id: int,
    attempts: Mapping[int, Sequence[LiveAttempt]],
    known: Mapping[int, Batch],
) -> Live:
    """Adds the workers to these attempts, and reads those of their batches that are not `known`."""
    live_workers = workers.live(connection, run_id)
    ids = sorted({*attempts, *(worker.batch_id for worker in live_workers)})
    batches = {
        batch_id: known.get(batch_id) or read_batch(connection, batch_id) for batch_id in ids
    }
    return Live(batches, attempts, live_workers)


@dataclass
class _Cached:
    live: Live
    revision: int | None
    changed: set[int] = field(default_factory=set)  # batches, by our own commits up to `revision`


class LiveCache:
    """Spares a step from reading 20,000 live attempts when only one batch has changed.

    Every commit raises a run's revision by one, and the driver reports its own commits here. If
    the revisions have a gap, someone else has changed the run, and all of it is read again.
    """

    def __init__(self) -> None:
        self._cached: dict[int, _Cached] = {}

    def committed(self, run_id: int, revision: int, batch_ids: Collection[int]) -> None:
        """Notes a commit of our own, which changed these batches and led to this revision."""
        cached = self._cached.get(run_id)
        if cached and cached.revision == revision - 1:
            cached.revision = revision
            cached.changed.update(batch_ids)

    def read(self, connection: Connection, run_id: int) -> Live:
        cached = self._cached.get(run_id)
        revision = runs.revision(connection, run_id)
        if not cached or cached.revision != revision:
            live = read_live(connection, run_id)
        elif cached.changed:
            live = _reread_changed(connection, run_id, cached)
        else:
            return cached.live
        self._cached[run_id] = _Cached(live, revision)
        return live


def _reread_changed(connection: Connection, run_id: int, cached: _Cached) -> Live:
    attempts, known = dict(cached.live.attempts), dict(cached.live.batches)
    for batch_id in cached.changed:
        known.pop(batch_id, None)
        attempts[batch_id] = queue.live_in_batch(connection, batch_id)
        if not attempts[batch_id]:
            del attempts[batch_id]
    return _assemble(connection, run_id, attempts, known)
