"""What each run has at its scheduler. A step reads again only what has changed since the last."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sqlalchemy import Connection

from prefect_sweep.backends.batch import BATCH_KINDS, Batch, Members
from prefect_sweep.core.jobs.lifecycle import ENDED, State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.store import queue, runs, workers
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.workers import LiveWorker

Tracked = LiveAttempt | LiveWorker
_GIVEN_UP = ENDED - {State.SUCCEEDED}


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
    def at_scheduler(self) -> Members:
        return self.members(self._entries())

    @cached_property
    def unwanted(self) -> list[Tracked]:
        """What is marked to stop, and what we gave up on while the scheduler held it."""
        return [
            entry
            for entry in self._entries()
            if entry.stop or (isinstance(entry, LiveAttempt) and entry.state in _GIVEN_UP)
        ]

    @cached_property
    def restless(self) -> Mapping[int, Sequence[LiveAttempt]]:
        """The attempts that can change with no news from their node or their scheduler."""
        return {
            key: [
                a
                for a in of
                if a.stop or a.native_id is None or a.awaited_since or a.worker or a.outdated
            ]
            for key, of in self.attempts.items()
        }

    @cached_property
    def hands(self) -> Counter[str]:
        """How many attempts each worker has."""
        return Counter(a.worker for of in self.restless.values() for a in of if a.worker)

    def _entries(self) -> list[Tracked]:
        unpacked = (of for key, of in self.attempts.items() if self.batches[key].is_submitted)
        return [*(attempt for of in unpacked for attempt in of), *self.workers]

    def members(self, entries: Iterable[Tracked]) -> Members:
        grouped: dict[int, dict[int, str | None]] = {}
        for entry in entries:
            grouped.setdefault(entry.batch_id, {})[entry.member] = entry.native_id
        return {self.batches[key]: members for key, members in grouped.items()}


def read_batch(connection: Connection, batch_id: int) -> Batch:
    row = queue.batch(connection, batch_id)
    kind, request = BATCH_KINDS[row.role], Request.decode(row.request)
    return kind(
        row.token, row.root, request, row.size, row.created_at, row.cluster, row.remote, row.pool
    )


def read_live(connection: Connection, run_id: int) -> Live:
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
    staff = workers.live(connection, run_id)
    ids = {*attempts, *(worker.batch_id for worker in staff)}
    batches = {key: known.get(key) or read_batch(connection, key) for key in sorted(ids)}
    return Live(batches, attempts, staff)


@dataclass
class _Kept:
    live: Live
    revision: int | None
    changed: set[int] = field(default_factory=set)  # batches, by our own commits up to `revision`


class LiveCache:
    """Every commit raises a run's revision by one, so a gap shows that someone else made one."""

    def __init__(self) -> None:
        self._kept: dict[int, _Kept] = {}

    def committed(self, run_id: int, revision: int, batch_ids: Collection[int]) -> None:
        if (kept := self._kept.get(run_id)) and kept.revision == revision - 1:
            kept.revision = revision
            kept.changed.update(batch_ids)

    def read(self, connection: Connection, run_id: int) -> Live:
        kept, revision = self._kept.get(run_id), runs.revision(connection, run_id)
        if not kept or kept.revision != revision:
            live = read_live(connection, run_id)
        elif kept.changed:
            fresh = {key: queue.live_in_batch(connection, key) for key in kept.changed}
            attempts = {key: of for key, of in {**kept.live.attempts, **fresh}.items() if of}
            known = {key: b for key, b in kept.live.batches.items() if key not in kept.changed}
            live = _assemble(connection, run_id, attempts, known)
        else:
            return kept.live
        self._kept[run_id] = _Kept(live, revision)
        return live
