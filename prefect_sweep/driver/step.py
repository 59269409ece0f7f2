"""The one loop: observe, decide, act. A waiting flow repeats the step; `advance` takes it once."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from loguru import logger

from prefect_sweep.backends.base import Full, Observation, Unreachable
from prefect_sweep.backends.batch import Batch, Members
from prefect_sweep.backends.secret_fingerprints import ever_had_secrets
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.verdict import NOT_ASKED
from prefect_sweep.core.spec.backend import host_of_target
from prefect_sweep.core.units import format_duration, parse_wait
from prefect_sweep.driver import submit, timing
from prefect_sweep.driver.collect import Collection
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.copied_run import make_own_directory
from prefect_sweep.driver.intents import Intent
from prefect_sweep.driver.live import Live, LiveCache
from prefect_sweep.driver.pacing import Outage, Pacing
from prefect_sweep.driver.packing import packs
from prefect_sweep.driver.reprocess import reprocess
from prefect_sweep.driver.review import review
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import ownership
from prefect_sweep.store import holders, leases, queue, results, runs
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.holders import LEASE_SECONDS
from prefect_sweep.store.runs import LeaseLost, Run

Lives = Mapping[int, Live]  # by run
_NOTHING = Live()
# In seconds: how long one step may read the files of a run's finished jobs, before others go on.
_READING_SECONDS = 3.0
# A clock that goes back by more than this has been set, and timers that use it would stall.
_CLOCK_SLACK = 5.0


@dataclass
class StepReport:
    changed: bool = False
    in_a_hurry: bool = False  # whether a free core waits for the next step
    errors: dict[int, Exception] = field(default_factory=dict)  # by run; each ends its driving


def _joined(parts: Iterable[Members]) -> Members:
    return {batch: members for part in parts for batch, members in part.items()}


class Driver:
    """Works on one owner's runs at one target, and watches them all with one query."""

    def __init__(
        self,
        context: DriverContext,
        owner: str,
        target: str,
        cluster: str | None,
        *,
        patient: bool = True,
    ) -> None:
        """One that is not patient reports a scheduler's silence at once, and does not wait."""
        self._patient = patient
        self.context = replace(context, live=LiveCache())
        self.leases: dict[int, int] = {}  # the epoch of each run's lease
        self.taking_over: set[int] = set()  # runs whose lease is to be taken from a live holder
        self._owner, self._target, self._cluster = owner, target, cluster
        self._holder = holders.new_name()
        self._site: Site | None = None
        self._interval = 0.0  # between two questions to the scheduler
        self._paused: str | None = None
        self._to_wipe: set[Batch] = set()
        self._runs: list[Run] = []
        self._report = StepReport()
        self._broken: set[int] = set()
        self._told_of_holder: set[int] = set()
        self._stepped_at = 0.0
        self._reset_timers()

    def _reset_timers(self) -> None:
        self._outage = Outage()
        self._pacing, self._syncs = Pacing(), Pacing()
        self._submit_from = 0.0
        self._full_until: dict[int, float] = {}
        self._staffed_until: dict[int, float] = {}
        self._asked_to_stop: dict[tuple[int, int], float] = {}  # by batch and member

    def step(self, wanted: Mapping[int, bool]) -> StepReport:
        """Moves the wanted runs on. Each says whether its waiting jobs may be submitted."""
        self._report = StepReport()
        self._broken -= wanted.keys()
        now = self.context.clock()
        if now < self._stepped_at - _CLOCK_SLACK:
            self._reset_timers()
        self._stepped_at = now
        self._meet_scheduler(wanted)
        at_target = self._lease(wanted)
        if not self._runs:
            return self._report
        configs = [run.backend for run in self._runs]
        self._interval = self._outage.interval = min(config.query_interval for config in configs)
        self._pacing.interval = min(map(timing.look_interval, configs))
        self._syncs.interval = min(map(timing.sync_interval, configs))
        counts_all = submit.counts_all_jobs(at_target)
        live = self._live(at_target if counts_all else self._runs)
        observation = self._observe(live, counts_all)
        self._collect(live, observation, capped=submit.cap_of(at_target) is not None)
        after = self._live(self._runs) if self._report.changed else live
        self._stop(after)
        self._forget_secrets(live, after)
        for run in self._runs:
            with self._working_on(run):
                self._look_at_files(run, collected=after is not live)
        self._pack(wanted)
        if not counts_all:
            self._submit(wanted, others=0)
        elif observation:
            ours = {batch.token for each in live.values() for batch in each.batches.values()}
            self._submit(
                wanted, sum(n for name, n in observation.active.items() if name not in ours)
            )
        local = (after.get(run.id, _NOTHING) for run in self._runs if run.is_local)
        self._report.in_a_hurry = any(not each.workers for each in local)
        return self._report

    def _look_at_files(self, run: Run, collected: bool) -> None:
        """Reads finished jobs again after an edit, and reviews a run whose jobs have ended."""
        store, secrets = self.context.store, self.context.secrets
        if run.has_unread_jobs or collected:
            cancelled = run.adapts is False
            reprocess(store, run.id, secrets, requeue=not cancelled, seconds=_READING_SECONDS)
            self._report.changed = True
        if run.awaits_review:
            self._report.changed |= review(store, run.id, _READING_SECONDS)

    def release(self) -> None:
        for run_id in list(self.leases):
            self._release(run_id)

    def _release(self, run_id: int) -> None:
        with self.context.store.write() as connection:
            leases.release_lease(connection, run_id, self.leases.pop(run_id))

    def _meet_scheduler(self, wanted: Mapping[int, bool]) -> None:
        """Two clusters can share a home directory, and one knows nothing of the other's jobs."""
        if self._site or not self._pacing.due(self.context.clock()):
            return
        with self.context.store.read() as connection:
            self._runs = [r for r in runs.open_runs(connection, self._owner) if r.id in wanted]
        with self._asking("observe"):
            site = self.context.backend.site()
            if self._cluster not in (None, site.cluster):
                raise SweepError(
                    f"its jobs are on the cluster {self._cluster}, but this machine reaches "
                    f"{site.cluster}. Run this on a login node of {self._cluster}."
                )
            self._site, self._cluster = site, site.cluster
        if not self._site:
            self._pacing.asked(self.context.clock())

    def _lease(self, wanted: Mapping[int, bool]) -> list[Run]:
        """Takes the leases that this step needs, and returns every open run at the target."""
        now = self.context.clock()
        with self.context.store.read() as connection:
            everyone = runs.open_runs(connection, self._owner)
        at_target = [r for r in everyone if r.id in wanted or r.is_at(self._target, self._cluster)]
        # Runs that nobody drives would keep their share of a limited target for ever.
        shared = submit.cap_of(at_target) is not None or bool(host_of_target(self._target))
        self._runs = []
        for run in at_target:
            in_the_way = run.id not in wanted and shared and self._is_in_the_way(run)
            minded = in_the_way and any(wanted.values()) and run.id not in self._broken
            if (run.id in wanted or minded) and self._hold(run, now):
                self._runs.append(run)
            elif run.plan.job_folders:
                continue  # those are written by whoever concludes it
            elif run.id in self.leases and not run.unfinished and run.id not in wanted:
                with self._working_on(run):
                    results.write(self.context.store, run.id, now)
        for run_id in self.leases.keys() - {run.id for run in self._runs}:
            self._release(run_id)
        return at_target

    def _is_in_the_way(self, run: Run) -> bool:
        if not (run.is_attached and run.has_live_attempts):
            return run.unfinished and not run.is_attached
        with self.context.store.read() as connection:
            return bool(queue.count_slots(connection, run.id))

    def _hold(self, run: Run, now: float) -> bool:
        """Takes or renews the run's lease, if it can be had."""
        left = run.lease_until - now
        clock_set_back = left > LEASE_SECONDS + _CLOCK_SLACK
        ours = run.lease_holder == self._holder
        needs_renewal = left <= LEASE_SECONDS / 2 or clock_set_back or run.cluster != self._cluster
        if ours and run.id in self.leases and not needs_renewal:
            return True
        if not ours and run.id not in self.taking_over and leases.is_driven(run, now):
            self._tell_of_holder(run, left)
            return False
        with self.context.store.write() as connection:
            if (epoch := leases.take_lease(connection, run, self._holder, now)) is None:
                return False
            if run.cluster != self._cluster:
                runs.change(connection, run.id, cluster=self._cluster)
            if clock_set_back:
                runs.revise(connection, run.id)
                queue.pull_back_times(connection, run.id, now, parse_wait(run.plan.retries.delay))
        self.leases[run.id] = epoch
        if run.borrowed and not ownership.is_ours(Path(run.directory)):
            with self._working_on(run):
                make_own_directory(self.context.store, run)
        return True

    def _tell_of_holder(self, run: Run, left: float) -> None:
        """Waiting for a holder on another machine would look like a hang, if that has died."""
        holder = run.lease_holder or ""
        if run.id not in self._told_of_holder and not holders.is_on_this_machine(holder):
            self._told_of_holder.add(run.id)
            logger.bind(sweep=run.name).info(
                "a process on {} drives it; if that has died, it can be taken over in {}",
                holders.host_of(holder),
                format_duration(math.ceil(left)),
            )

    def _live(self, of: Sequence[Run]) -> Lives:
        busy = [run for run in of if run.has_live_attempts or run.has_jobs_left]
        with self.context.store.read() as connection:
            return {run.id: self.context.live.read(connection, run.id) for run in busy}

    def _observe(self, live: Lives, always: bool) -> Observation | None:
        ours = [each for run in self._runs if (each := live.get(run.id))]
        needed = ours or always or self._outage.error or self._paused
        if not (needed and self._site and self._pacing.due(self.context.clock())):
            return None
        observation = None
        with self._asking("observe"):
            members = _joined(each.at_scheduler for each in ours)
            observation = self.context.backend.observe(members)
            landed = any(
                observation.statuses.get((batch.token, member), NOT_ASKED) is not NOT_ASKED
                for batch, native_ids in members.items()
                for member, native_id in native_ids.items()
                if native_id is None
            )
            if landed:
                self._outage.answered("submit")
            if observation.paused and not self._paused:
                logger.warning("submitting nothing for now. {}", observation.paused)
            self._paused = observation.paused
        self._pacing.asked(self.context.clock())
        return observation

    def _collect(self, live: Lives, observation: Observation | None, capped: bool) -> None:
        now = self.context.clock()
        # Where files take a round trip, they are not looked at on every step.
        cut_off = self._syncs.interval and self._outage.error
        if not observation and (cut_off or not self._syncs.due(now)):
            return
        self._syncs.asked(now)
        for run in self._runs:
            if not live.get(run.id):
                continue
            limited = capped or run.is_local or run.ceiling_at(self.context.clock()) is not None
            collection = Collection(self.context, run, live[run.id], observation, limited)
            fetching = self._asking("fetch") if self.context.workspace.fetches else nullcontext()
            with self._working_on(run), fetching, writing_to(run.directory):
                changed = collection.collect(self.leases[run.id])
                self._report.changed |= changed
                if (changed or collection.awaits_word) and not self._outage.error:
                    self._expect_news()
            if held := collection.to_release:
                with self._asking("release"):
                    self.context.backend.release(held)

    def _expect_news(self) -> None:
        for pacing in (self._pacing, self._syncs):
            pacing.expect_news(self.context.clock())

    def _forget_secrets(self, before: Lives, after: Lives) -> None:
        for run in self._runs:
            if before is not after and ever_had_secrets(run.plan, run.directory):
                was, still = (live.get(run.id, _NOTHING).batches for live in (before, after))
                self._to_wipe |= {was[key] for key in was.keys() - still.keys()}
        if self._to_wipe and not self._outage.error:
            with self._asking("wipe"):
                self.context.backend.forget_secrets(self._to_wipe)
                self._to_wipe.clear()

    def _stop(self, live: Lives) -> None:
        now, asked = self.context.clock(), self._asked_to_stop
        again = now - max(self._interval, 1)
        self._asked_to_stop, due = {}, []
        for each in (live.get(run.id, _NOTHING) for run in self._runs):
            unwanted = {(e.batch_id, e.member): e for e in each.unwanted}
            self._asked_to_stop |= {key: asked[key] for key in unwanted if key in asked}
            keys = [key for key in unwanted if asked.get(key, again) <= again]
            due += [(keys, each.members(unwanted[key] for key in keys))] * bool(keys)
        if not due or not self._site or self._outage.error:
            return
        if any(key not in asked for keys, _ in due for key in keys):
            self._pacing.hurry(now)
        self._asked_to_stop |= {key: now for keys, _ in due for key in keys}
        with self._asking("cancel"):
            self.context.backend.cancel(_joined(members for _, members in due))

    def _may_submit(self, wanted: Mapping[int, bool]) -> list[Run]:
        if not self._site or self._outage.error or self._paused:
            return []
        now = self.context.clock()
        return [
            run
            for run in self._runs
            if wanted.get(run.id, not run.is_attached)
            and run.id in self.leases.keys() - self._broken
            and now >= self._full_until.get(run.id, 0)
        ]

    def _pack(self, wanted: Mapping[int, bool]) -> None:
        for run in filter(packs.may_pack, self._may_submit(wanted)):
            with self._working_on(run):
                while intent := packs.reserve(self.context, run, self.leases[run.id]):
                    self._report.changed = True
                    with self._asking("pack"):
                        submit.send(self.context, intent)
                    if self._outage.error:
                        return

    def _submit(self, wanted: Mapping[int, bool], others: int) -> None:
        if self.context.clock() < self._submit_from:
            return
        staffed = {
            run for run, until in self._staffed_until.items() if self.context.clock() < until
        }
        while self._site and any(run.has_jobs_left for run in self._may_submit(wanted)):
            now = self.context.clock()
            epochs = {run.id: self.leases[run.id] for run in self._may_submit(wanted)}
            out = self._broken | {run.id for run in self._runs if run.id in self.leases} - {*epochs}
            turn = submit.Turn(self._target, self._site, epochs, out, others, staffed)
            try:
                intent = submit.reserve(self.context, self._owner, turn)
            except LeaseLost:
                return
            if intent is None:
                return
            self._report.changed = True
            # Where we look more often than we may ask, places come free one by one.
            if self._pacing.interval < self._interval:
                self._submit_from = now + self._interval
            accepted = False
            with self._working_on(intent.run), self._asking("submit"):
                accepted = self._send(intent)
            if not intent.batch.holds_jobs:
                self._staffed_until[intent.run.id] = now + self._interval
                staffed |= set() if accepted else {intent.run.id}  # its vacancy is still there
            self._expect_news()

    def _send(self, intent: Intent) -> bool:
        run = intent.run
        try:
            return submit.send(self.context, intent)
        except Unreachable:
            self._submit_from = self.context.clock() + self._interval
            raise
        except Full as refusal:
            if run.id not in self._full_until:
                logger.bind(sweep=run.name).warning("sending fewer jobs at a time: {}", refusal)
            pause = self._interval if intent.batch.size == 1 else 0
            self._full_until[run.id] = self.context.clock() + pause
            return False

    @contextmanager
    def _working_on(self, run: Run) -> Iterator[None]:
        """Keeps one run's trouble from the others."""
        try:
            yield
        except LeaseLost:
            self.leases.pop(run.id, None)
        except StoreUnavailable:
            raise  # which is every run's trouble
        except Exception as error:  # also one that we did not foresee
            self._report.errors[run.id] = error
            self._broken.add(run.id)

    @contextmanager
    def _asking(self, kind: str) -> Iterator[None]:
        """No answer changes nothing, until the silence has lasted too long."""
        try:
            yield
        except Unreachable as error:
            bounds = (timing.longest_outage(run.backend) for run in self._runs)
            bound = min(bounds, default=0) if self._patient else 0
            if self._outage.failed(error, self.context.clock(), bound, kind):
                gave_up = SweepError(
                    f"the scheduler does not answer: {error}. Nothing is lost; "
                    "when it is back, run the same command again."
                )
                self._report.errors |= dict.fromkeys((run.id for run in self._runs), gave_up)
        else:
            self._outage.answered(kind)
