"""Looks after a run's workers, and speaks for the packed jobs, which no scheduler knows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from prefect_sweep.backends.base import Batch, Observation
from prefect_sweep.backends.workspace import Awaited, Claim, Survey
from prefect_sweep.core import staffing
from prefect_sweep.core.backend_config import query_interval
from prefect_sweep.core.lifecycle import Cause, Outcome, State
from prefect_sweep.core.record import Record
from prefect_sweep.core.staffing import UNSTARTED, Fate
from prefect_sweep.core.verdict import ABSENT, GONE, NOT_ASKED, Presence, Sighting, Trace
from prefect_sweep.steps import World, lanes, timing
from prefect_sweep.steps.live import Live
from prefect_sweep.steps.settle import Change, Fenced, Settlement
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker

_IN_LINE = Sighting(Presence.ACTIVE)


class Staff:
    """One pass: `look`, then `sighting` for each packed attempt, then `changes`."""

    def __init__(
        self, world: World, run: Run, live: Live, observation: Observation | None, capped: bool
    ) -> None:
        self._world, self._run, self._live = world, run, live
        self._observation, self._capped = observation, capped
        self._now = world.clock()
        self._lane_of = cache(partial(lanes.lane_of, run))
        self._workers = {worker.name: worker for worker in live.workers}
        self._fates: dict[str, Fate] = {}
        self._lanes: dict[str, list[Fate]] = defaultdict(list)
        self._faults: dict[str, list[Outcome]] = defaultdict(list)  # that a job must pay for
        self._searched: dict[str, float] = {}  # packs older than this were hidden from a worker
        self._busy: set[str] = set()  # workers whose job is not settled
        self._unwanted: set[str] = set()
        self.to_release: list[LiveWorker] = []

    def seen(self, name: str | None) -> Sighting:
        if not (self._observation and name):
            return NOT_ASKED
        if not (worker := self._workers.get(name)):
            return ABSENT
        seen = self._observation.sightings.get((worker.token, worker.member), ABSENT)
        age = self._now - self._live.batches[worker.batch_id].created_at
        on_its_way = worker.native_id is None and age < query_interval(self._run.backend)
        return NOT_ASKED if seen is ABSENT and on_its_way else seen

    def awaited(self) -> dict[Batch, list[Awaited]]:
        found: dict[Batch, list[Awaited]] = defaultdict(list)
        for name, worker in self._workers.items():
            over = self.seen(name).presence in GONE
            found[self._live.batches[worker.batch_id]].append(
                Awaited(worker.member, 0, 0, 0, over, list)
            )
        return found

    def look(self) -> None:
        """Before the packs are listed, so that all claims of a worker that has left show there."""
        ids = {worker.batch_id for worker in self._live.workers}
        workspace, anew = self._world.workspace, bool(self._observation)
        surveys = {key: workspace.survey(self._live.batches[key], anew) for key in ids}
        for name, worker in self._workers.items():
            batch, seen = self._live.batches[worker.batch_id], self.seen(name)
            trace = self._trace(batch, surveys[worker.batch_id], worker.member, seen)
            self._fates[name] = fate = Fate(seen, trace, worker.stop, worker.native_id is not None)
            self._lanes[worker.lane].append(fate)
            if fate.fault and (fate.gone or fate.doomed) and not worker.stop:
                self._faults[worker.lane].append(fate.fault)
            if fate.found_no_work:
                searched = self._searched.get(worker.lane, 0)
                self._searched[worker.lane] = max(searched, batch.created_at)
        for lane in list(self._faults):
            if any(fate.works for fate in self._lanes[lane]):  # which will get to its jobs
                del self._faults[lane]

    def _trace(self, batch: Batch, survey: Survey, member: int, seen: Sighting) -> Trace:
        workspace, gone = self._world.workspace, seen.presence in GONE
        if batch.request.transfer and not gone:
            return Trace()
        record = workspace.record(batch, member, 0) if (member, 0) in survey.exits else None
        logged = None
        if gone and not record:
            logged = self._world.backend.diagnose(workspace.scheduler_messages(batch, member, None))
        return Trace((member, 0) in survey.claims, 0, record, logged)

    def is_calm(self, pack: Batch) -> bool:
        """Whether nothing but a claim can change anything for a job that waits in this pack."""
        return not (self._observation or self._is_stranded(pack))

    def _is_stranded(self, pack: Batch) -> bool:
        """Whether no worker will ever come for it."""
        stale = pack.lane != self._lane_of(pack.request)
        hidden = not pack.request.transfer and pack.created_at < self._searched.get(
            pack.lane or "", 0
        )
        return stale or hidden

    def sighting(
        self, pack: Batch, attempt: LiveAttempt, claimed: bool, record: Record | None
    ) -> Sighting:
        name = attempt.worker or (record.worker if record else None)
        if claimed and not name:
            name = self._world.workspace.taker(pack, attempt.member)
        worker = self._workers.get(name or "")
        native_id = worker and (worker.native_id or self.seen(name).native_id)
        if record and not record.killed:
            return Sighting(Presence.ENDED, native_id=native_id, worker=name)
        if not name:
            return self._ownerless(pack) if claimed else self._waiting(pack, attempt)
        if attempt.stop:
            self._unwanted.add(name)
        fate = self._fates.get(name) or Fate(self.seen(name), Trace(), False)
        if pack.request.transfer:
            seen = staffing.of_dealt_job(fate, claimed, self._live.hands[name] == 1)
        elif not attempt.worker:  # over SSH, its files are fetched only once that is stored
            seen = Sighting(Presence.ACTIVE, State.RUNNING)
        else:
            seen = staffing.of_current_job(fate)
        if seen is not UNSTARTED:  # then its worker must be closed in the same pass
            self._busy.add(name)
        return replace(seen, native_id=native_id, worker=name)

    def _ownerless(self, pack: Batch) -> Sighting:
        """A worker writes its name just after its claim, unless it is killed in between."""
        anyone = any(not fate.gone for fate in self._lanes[pack.lane or ""])
        return ABSENT if self._observation and not anyone else NOT_ASKED

    def _waiting(self, pack: Batch, attempt: LiveAttempt) -> Sighting:
        if attempt.stop or attempt.outdated or attempt.native_id is None or self._is_stranded(pack):
            return UNSTARTED
        lane = pack.lane or ""
        if (faults := self._faults[lane]) and not pack.request.transfer:
            hopeless = faults[-1].cause is Cause.REJECTED
            return Sighting(Presence.ENDED, outcome=faults[-1] if hopeless else faults.pop())
        if not self._observation:
            return NOT_ASKED
        first = self._lanes[lane][0].sighting if self._lanes[lane] else _IN_LINE
        if first.presence is not Presence.ACTIVE or first.state is State.RUNNING:
            return _IN_LINE
        return Sighting(Presence.ACTIVE, words=first.words)

    def changes(self) -> Iterator[Change | Fenced]:
        wanted = {self._live.batches[key].lane for key in self._live.attempts}
        for name, worker in self._workers.items():
            if change := self._change(worker, self._fates[name], worker.lane in wanted):
                yield change

    def _change(self, worker: LiveWorker, fate: Fate, wanted: bool) -> Change | Fenced | None:
        seen, trace, batch = fate.sighting, fate.trace, self._live.batches[worker.batch_id]
        # A worker that is closed never starts or, if it has, takes no further job.
        closing = Claim(batch, worker.member, range(trace.claimed, 2))

        def setting(**values: object) -> Change:
            return lambda settlement: settlement.change_worker(worker, **values)

        def retire(settlement: Settlement) -> None:
            settlement.retire(worker)

        # Under a cap its place is free only when the scheduler says so.
        left = trace.record and not fate.fault and worker.native_id and not self._capped
        if fate.gone or left:
            if worker.name in self._busy:
                return None
            return retire if trace.record else Fenced(closing, retire)
        if seen.presence is Presence.ACTIVE and worker.native_id is None and not fate.doomed:
            return setting(native_id=seen.native_id)
        if worker.stop:
            return None
        if fate.doomed or worker.name in self._unwanted or not (wanted or trace.claimed):
            return Fenced(closing, setting(stop=True, native_id=worker.native_id or seen.native_id))
        if seen.needs_credentials:
            delay = timing.release_delay(self._run.spec, self._run.backend, True)
            if worker.held_since and self._now - worker.held_since < delay:
                return None
            self.to_release += [worker] * bool(worker.held_since)
            return setting(held_since=self._now)
        return None
