"""The last part of a driver's step: writes packs, and submits batches until nothing more fits.

For each batch it first commits the intent to submit (`reserve.py`), and then submits (`send.py`).
The intent holds a token by which the batch is found if the scheduler's answer is lost.
"""

from enum import Enum, auto

from loguru import logger

from prefect_sweep.backends.base import Full, Paused, TooLarge, Unreachable
from prefect_sweep.driver import reserve, send, timing
from prefect_sweep.driver.intents import Intent
from prefect_sweep.driver.packing import packs
from prefect_sweep.driver.reserve import Turn
from prefect_sweep.driver.state import DriverState, Wanted
from prefect_sweep.store.runs import LeaseLost, Run


class _Answer(Enum):
    """What a scheduler did with a batch."""

    ACCEPTED = auto()
    TOO_LARGE = auto()  # it takes fewer in one call, so smaller batches may follow at once
    NOT_ACCEPTED = auto()  # it refused for another reason, or gave no clear answer


class Submitter:
    """Submits the waiting jobs of the runs that a driver holds."""

    def __init__(self, state: DriverState) -> None:
        self._state = state
        self._context = state.context

    def make_packs(self, wanted: Wanted) -> None:
        """Writes waiting jobs into packs. They take no slots, so no limit holds them up."""
        state = self._state
        for run in self._runs_that_may_submit(wanted):
            with state.working_on(run):
                epoch = state.leases.epoch(run.id)
                while intent := packs.reserve_pack(self._context, run, epoch, state.patient):
                    state.report.changed = True
                    with state.asking("pack"):
                        send.send(self._context, intent)
                    if state.throttle.outage.error:
                        return

    def submit(self, wanted: Wanted, other_jobs: int) -> None:
        """Reserves and sends batches of jobs or workers, until nothing more fits.

        `other_jobs` is the number of the user's jobs that are not ours and count towards the cap.
        """
        state, throttle, clock = self._state, self._state.throttle, self._context.clock
        if not throttle.may_submit(clock()):
            return
        no_more_workers = throttle.runs_with_new_workers(clock())
        while turn := self._turn(wanted, other_jobs, no_more_workers):
            now = clock()
            try:
                intent = reserve.next_batch(self._context, state.owner, turn)
            except LeaseLost:
                return
            if intent is None:
                return
            state.report.changed = True
            throttle.submitting(now)
            answer = _Answer.NOT_ACCEPTED  # stays if a guard swallows an error
            with state.working_on(intent.run), state.asking("submit"):
                answer = self._send(intent)
            if answer is _Answer.TOO_LARGE:
                self.make_packs(wanted)  # the jobs that were assigned to its workers wait again
            elif not intent.batch.holds_jobs:
                throttle.sent_workers(intent.run.id, now)
                if answer is _Answer.NOT_ACCEPTED:  # or the same would be asked for again at once
                    no_more_workers.add(intent.run.id)
            throttle.expect_news(clock())

    def _runs_that_may_submit(self, wanted: Wanted) -> list[Run]:
        state = self._state
        if not state.site or state.throttle.outage.error or state.paused:
            return []
        now = self._context.clock()
        return [
            run
            for run in state.runs
            if wanted.get(run.id, not run.is_attached)  # an adopted cluster run goes on too
            and run.id in state.leases
            and run.id not in state.broken
            and not state.throttle.is_full(run.id, now)
            and not state.throttle.pauses.holds(run, now)
        ]

    def _turn(self, wanted: Wanted, other_jobs: int, no_more_workers: set[int]) -> Turn | None:
        """What `reserve` must know to choose a batch. None if no run of ours could have one."""
        state = self._state
        submitting = self._runs_that_may_submit(wanted)
        if not state.site or not any(run.has_jobs_left for run in submitting):
            return None
        epochs = {run.id: state.leases.epoch(run.id) for run in submitting}
        leased = {run.id for run in state.runs if run.id in state.leases}
        sitting_out = state.broken | (leased - epochs.keys())
        return Turn(state.target, state.site, epochs, sitting_out, other_jobs, no_more_workers)

    def _send(self, intent: Intent) -> _Answer:
        """Submits one batch. After a refusal that may pass, the next submit is put off."""
        run, throttle, clock = intent.run, self._state.throttle, self._context.clock
        try:
            accepted = send.send(self._context, intent)
        except Paused as refusal:
            patience = timing.longest_outage(run.backend) if self._state.patient else 0
            throttle.pauses.refused(run, refusal, clock(), patience)
            return _Answer.NOT_ACCEPTED
        except Unreachable:
            throttle.put_off_submits(clock())
            raise
        except TooLarge as refusal:
            self._state.site = self._context.backend.site()  # which now has a lower `max_batch`
            self._note_full(intent, refusal)
            return _Answer.TOO_LARGE
        except Full as refusal:
            self._note_full(intent, refusal)
            return _Answer.NOT_ACCEPTED
        throttle.pauses.ended(run)
        return _Answer.ACCEPTED if accepted else _Answer.NOT_ACCEPTED

    def _note_full(self, intent: Intent, refusal: Full) -> None:
        """Notes that a batch was over a limit of the scheduler, and warns once for each run."""
        run, throttle = intent.run, self._state.throttle
        if not throttle.was_ever_full(run.id):
            logger.bind(sweep=run.name).warning("sending fewer jobs at a time: {}", refusal)
        throttle.refused(run.id, intent.batch.size, self._context.clock())
