"""Masks the text that is stored about an attempt, or leaves it out where the mask is not sure."""

from dataclasses import replace

from prefect_sweep.core.jobs.exit_record import ExitRecord, last_lines
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State
from prefect_sweep.core.jobs.verdict import SchedulerStatus
from prefect_sweep.core.masking import UNSURE, Mask
from prefect_sweep.core.wording import printable
from prefect_sweep.store.runs import Run


def log_tail(log: str, mask: Mask, directory: str) -> str:
    if mask.sure or not log.strip():
        return last_lines(mask.hide(log))
    return printable(f"(left out, since {UNSURE}; the logs are in {directory})")


def masked_status(seen: SchedulerStatus, mask: Mask, run: Run) -> SchedulerStatus:
    """Masks the scheduler's own words about an attempt."""
    if mask.hides_nothing:
        return seen
    clean = mask.quote if run.backend.quotes_jobs else mask.hide
    if seen.words:
        words = clean(seen.words) if seen.state is State.HELD else mask.hide(seen.words)
        seen = replace(seen, words=words)
    if seen.outcome and seen.outcome.cause and seen.outcome.message:
        seen = replace(seen, outcome=replace(seen.outcome, message=clean(seen.outcome.message)))
    return seen


def masked_outcome(outcome: Outcome, record: ExitRecord | None, mask: Mask, run: Run) -> Outcome:
    if not outcome.message:
        return outcome
    if record and outcome == record.outcome and _quotes_the_job(record, run):
        return replace(outcome, message=mask.quote(outcome.message))
    return replace(outcome, message=mask.hide(outcome.message))


def _quotes_the_job(record: ExitRecord, run: Run) -> bool:
    """Whether its message has a function's exception, or the name of a file that the job made."""
    raised = bool(run.plan.function) and record.outcome.cause is Cause.EXIT_CODE
    return raised or record.stage == "return"
