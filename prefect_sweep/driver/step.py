"""The driver, whose one `step` moves runs on: look, decide, commit, and only then act.

A waiting flow or command repeats the step (`loop.py`), and `advance` takes it once. Both work
because the store is the only truth. The driver remembers nothing that it could not read again, so
it may be killed at any moment, and the next step, in any process, picks up from the store.

One driver serves all of a user's runs at one target, so that one query covers them all. A step:

1. Takes or renews the lease of each run (`lease_keeper.py`). Every commit checks the lease, so a
   driver that has been replaced can change nothing.
2. Asks the scheduler about the live attempts, if that is due (`throttle.py`).
3. Reads what the nodes have written, judges each attempt, and commits (`collect.py`). This comes
   after the question, so a job that the scheduler calls ended has already written its record.
4. Cancels what is marked to stop. Such a job keeps its state until the scheduler has let go.
5. Reads again the files of jobs that an edit has marked (`reprocess.py`). If no job is left, checks
   outputs against the baseline's and asks the strategy for more jobs (`review.py`).
6. Submits batches until nothing more fits (`submitter.py`).

A scheduler that does not answer changes no job's state, and an error in one run does not stop the
others. `state.py` has the two guards that see to this.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from loguru import logger

from prefect_sweep.backends.base import Observation
from prefect_sweep.backends.batch import Batch, Members
from prefect_sweep.backends.secret_fingerprints import ever_had_secrets
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.verdict import NOT_ASKED
from prefect_sweep.core.spec.backend import host_of_target
from prefect_sweep.driver import reserve, timing
from prefect_sweep.driver.collect import Collector
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.copied_run import make_own_directory
from prefect_sweep.driver.drop import drop_successes
from prefect_sweep.driver.lease_keeper import CLOCK_SLACK, LeaseKeeper
from prefect_sweep.driver.live import Live, LiveCache
from prefect_sweep.driver.reprocess import reprocess
from prefect_sweep.driver.review import review
from prefect_sweep.driver.state import DriverState, StepReport, Wanted
from prefect_sweep.driver.submitter import Submitter
from prefect_sweep.driver.throttle import Throttle
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import ownership
from prefect_sweep.store import results, runs, slots
from prefect_sweep.store.runs import Run

LiveByRun = Mapping[int, Live]

_NOTHING_LIVE = Live()
# In seconds: how long one step may read the files of a run's finished jobs, before others go on.
_READING_SECONDS = 3.0
_DROP_EVERY = 0.5  # in seconds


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
        """A driver that is not `patient` reports a scheduler's silence at once."""
        self.context = replace(context, live=LiveCache())
        self.leases = LeaseKeeper(context.store)
        self._state = DriverState(self.context, self.leases, owner, target, patient)
        self._submitter = Submitter(self._state)
        self._cluster = cluster
        self._to_wipe: set[Batch] = set()  # ended batches whose secrets are still written down
        self._stepped_at = 0.0
        self._next_drop: dict[int, float] = {}  # by run
        self._clock_reviewed: dict[int, int] = {}  # by run: the second of its latest timed review

    def step(self, wanted: Wanted) -> StepReport:
        """Takes one step, as the top of this file describes."""
        state = self._state
        state.report = StepReport()
        state.broken -= wanted.keys()
        now = self.context.clock()
        if now < self._stepped_at - CLOCK_SLACK:
            state.throttle = Throttle()  # its timers would stall until the clock caught up
        self._stepped_at = now

        self._identify_site(wanted)
        at_target = self._take_leases(wanted)
        if not state.runs:
            return state.report
        state.throttle.adopt([run.backend for run in state.runs])

        counts_others = reserve.counts_other_jobs(at_target)
        before = self._read_live(at_target if counts_others else state.runs)
        observation = self._observe(before, always=counts_others)
        self._collect(before, observation, capped=reserve.cap_of(at_target) is not None)
        collected = state.report.changed
        after = self._read_live(state.runs) if collected else before

        self._cancel_unwanted(after)
        if collected:
            self._note_secrets_to_wipe(before, after)
        self._wipe_secrets()
        for run in state.runs:
            with state.working_on(run):
                self._look_at_files(run, collected)

        self._submitter.make_packs(wanted)
        if not counts_others:
            self._submitter.submit(wanted, other_jobs=0)
        elif observation:  # without a fresh count, the cap could be overrun
            self._submitter.submit(wanted, _count_other_jobs(observation, before))

        # Local workers take their next job themselves. Unpacked local jobs need us for that.
        state.report.in_a_hurry = any(
            run.is_local and not after.get(run.id, _NOTHING_LIVE).workers for run in state.runs
        )
        return state.report

    def release(self) -> None:
        """Gives up every lease, so that another driver need not wait for it to run out."""
        self.leases.release_all_but(())

    def _identify_site(self, wanted: Wanted) -> None:
        """Asks the scheduler for its name and limits, until it has answered once.

        Two clusters can share a home directory. The wrong one would call all of a run's jobs
        absent, so the name must be the one that the runs have stored.
        """
        state = self._state
        if state.site or not state.throttle.queries.due(self.context.clock()):
            return
        with self.context.store.read() as connection:
            open_runs = runs.open_runs(connection, state.owner)
        state.runs = [run for run in open_runs if run.id in wanted]
        with state.asking("observe"):
            site = self.context.backend.site()
            if self._cluster not in (None, site.cluster):
                raise SweepError(
                    f"its jobs are on the cluster {self._cluster}, but this machine reaches "
                    f"{site.cluster}. Run this on a login node of {self._cluster}."
                )
            state.site, self._cluster = site, site.cluster
        if not state.site:
            state.throttle.queries.asked(self.context.clock())

    def _take_leases(self, wanted: Wanted) -> list[Run]:
        """Chooses the runs of this step and holds their leases. Returns all runs at the target.

        Besides the wanted runs, it adopts any that nobody drives and that take slots which the
        wanted ones need. They would otherwise keep their share of a limited target for ever.
        """
        state = self._state
        now = self.context.clock()
        with self.context.store.read() as connection:
            at_target = [
                run
                for run in runs.open_runs(connection, state.owner)
                if run.id in wanted or run.is_at(state.target, self._cluster)
            ]
        is_limited = reserve.cap_of(at_target) is not None or bool(host_of_target(state.target))
        adopts_others = is_limited and any(wanted.values())
        state.runs = []
        for run in at_target:
            if run.id in wanted or (adopts_others and self._is_in_the_way(run)):
                if self._hold_lease(run, now):
                    state.runs.append(run)
            elif run.id in self.leases and not run.unfinished and not run.plan.has_exports:
                # An adopted run has ended. One with exports stays open for whoever writes those.
                with state.working_on(run):
                    results.write(self.context.store, run.id, now)
        self.leases.release_all_but([run.id for run in state.runs])
        return at_target

    def _is_in_the_way(self, run: Run) -> bool:
        """Whether a run that is not wanted takes slots, or will, and can be driven from here."""
        if run.id in self._state.broken:
            return False
        if not run.is_attached:
            return run.unfinished
        # Only its own command starts the waiting jobs of an attached run.
        if not run.has_live_attempts:
            return False
        with self.context.store.read() as connection:
            return slots.count_slots(connection, run.id) > 0

    def _hold_lease(self, run: Run, now: float) -> bool:
        """Whether the lease is ours now. A run in a copied home then gets its own directory."""
        if not self.leases.hold(run, self._cluster, now):
            return False
        if run.borrowed and not ownership.is_ours(Path(run.directory)):
            with self._state.working_on(run):
                make_own_directory(self.context.store, run)
        return True

    def _read_live(self, of_runs: Sequence[Run]) -> LiveByRun:
        busy = [run for run in of_runs if run.is_active]
        with self.context.store.read() as connection:
            return {run.id: self.context.live.read(connection, run.id) for run in busy}

    def _observe(self, live: LiveByRun, always: bool) -> Observation | None:
        """Asks the scheduler about all that is live. None if it was not asked or is silent."""
        state, throttle = self._state, self._state.throttle
        members: dict[Batch, Mapping[int, str | None]] = {}
        any_live = False
        for run in state.runs:
            if of_run := live.get(run.id):
                members.update(of_run.at_scheduler)
                any_live = True
        is_needed = any_live or always or throttle.outage.error or state.paused
        if not (is_needed and state.site and throttle.queries.due(self.context.clock())):
            return None
        observation = None
        with state.asking("observe"):
            observation = self.context.backend.observe(members)
            if always:
                counted = self.context.backend.count_jobs({run.schedd for run in state.runs})
                observation = replace(observation, active=observation.active + counted)
            if _shows_an_unconfirmed_submit(observation, members):
                throttle.outage.answered("submit")
            if observation.paused and not state.paused:
                logger.warning("submitting nothing for now. {}", observation.paused)
            state.paused = observation.paused
        throttle.queries.asked(self.context.clock())
        return observation

    def _collect(self, live: LiveByRun, observation: Observation | None, capped: bool) -> None:
        """Judges the live attempts of each run. `capped` says that `max_jobs` limits the target."""
        state = self._state
        context, throttle = self.context, state.throttle
        may_read = throttle.may_read_files(context.clock(), context.workspace.fetches)
        if not observation and not may_read:
            return
        throttle.fetches.asked(context.clock())
        for run in state.runs:
            if not live.get(run.id):
                continue
            has_ceiling = run.ceiling_at(context.clock()) is not None
            slots_are_limited = capped or run.is_local or has_ceiling
            collector = Collector(context, run, live[run.id], observation, slots_are_limited)
            fetching = state.asking("fetch") if context.workspace.fetches else nullcontext()
            with state.working_on(run), fetching, writing_to(run.directory):
                changed = collector.collect(self.leases.epoch(run.id))
                state.report.changed |= changed
                if (changed or collector.awaits_cause) and not throttle.outage.error:
                    throttle.expect_news(context.clock())
            if held := collector.to_release:
                with state.asking("release"):
                    context.backend.release(held)

    def _cancel_unwanted(self, live: LiveByRun) -> None:
        """Asks the scheduler to stop what is unwanted, and asks again until that has left."""
        state = self._state
        now = self.context.clock()
        of_runs = [live[run.id] for run in state.runs if run.id in live]
        due = state.throttle.cancels_due([each for of in of_runs for each in of.unwanted], now)
        if not due or not state.site or state.throttle.outage.error:
            return
        state.throttle.cancelling(due, now)
        members: dict[Batch, Mapping[int, str | None]] = {}
        for of_run in of_runs:
            members.update(of_run.members(each for each in due if each.batch_id in of_run.batches))
        with state.asking("cancel"):
            self.context.backend.cancel(members)

    def _note_secrets_to_wipe(self, before: LiveByRun, after: LiveByRun) -> None:
        """Remembers the batches that have just ended, of runs that may have secrets."""
        for run in self._state.runs:
            if run.backend.keeps_variables or ever_had_secrets(run.plan, run.directory):
                earlier = before.get(run.id, _NOTHING_LIVE).batches
                remaining = after.get(run.id, _NOTHING_LIVE).batches
                self._to_wipe |= {earlier[key] for key in earlier.keys() - remaining.keys()}

    def _wipe_secrets(self) -> None:
        if self._to_wipe and not self._state.throttle.outage.error:
            with self._state.asking("wipe"):
                self.context.backend.forget_secrets(self._to_wipe)
                self._to_wipe.clear()

    def _look_at_files(self, run: Run, collected: bool) -> None:
        """Reads finished jobs again after an edit, and reviews a run whose jobs have ended."""
        store, secrets = self.context.store, self.context.secrets
        if run.has_unread_jobs or collected:
            is_cancelled = run.adapts is False
            reprocess(store, run.id, secrets, requeue=not is_cancelled, seconds=_READING_SECONDS)
            self._state.report.changed = True
        search = run.plan.search
        has_deadline = bool(search and search.budget.time and run.has_jobs_left)
        by_the_clock = has_deadline and self._is_new_second(run)
        # A search must see a retry before it is submitted, and so in the step that has granted it.
        if run.awaits_review or (search and collected) or by_the_clock:
            self._state.report.changed |= review(store, run.id, _READING_SECONDS, by_the_clock)
        self._drop_files(run)

    def _drop_files(self, run: Run) -> None:
        """Drops the files of successes, some at a time. `conclude` drops the last of them."""
        now = self.context.clock()
        if run.plan.keep != "failures" or now < self._next_drop.get(run.id, 0):
            return
        self._next_drop[run.id] = now + max(_DROP_EVERY, timing.sync_interval(run.backend))
        if not self._state.throttle.outage.error:
            with self._state.asking("drop"):
                drop_successes(self.context.store, run, _READING_SECONDS)

    def _is_new_second(self, run: Run) -> bool:
        """Returns True for a run at most once a second, to check a search's time budget."""
        second = int(self.context.clock())
        is_new = self._clock_reviewed.get(run.id) != second
        self._clock_reviewed[run.id] = second
        return is_new


def _count_other_jobs(observation: Observation, live: LiveByRun) -> int:
    """How many of the user's jobs at the scheduler are not ours."""
    ours = {batch.token for of_run in live.values() for batch in of_run.batches.values()}
    return sum(count for name, count in observation.active.items() if name not in ours)


def _shows_an_unconfirmed_submit(observation: Observation, members: Members) -> bool:
    """Whether a submit whose answer was lost has arrived, which shows that submits get through."""
    return any(
        observation.statuses.get((batch.token, member), NOT_ASKED) is not NOT_ASKED
        for batch, native_ids in members.items()
        for member, native_id in native_ids.items()
        if native_id is None
    )
