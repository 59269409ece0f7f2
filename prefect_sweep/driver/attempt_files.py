"""Reads what is stored about an ended attempt from its files: metrics, or the end of a log.

All of it passes the mask of the job's secrets. Where those are no longer known, text is left out.
"""

from dataclasses import replace
from functools import lru_cache

from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.exit_record import ExitRecord, last_lines
from prefect_sweep.core.jobs.lifecycle import Cause, Outcome, State, failure
from prefect_sweep.core.jobs.verdict import SchedulerStatus
from prefect_sweep.core.masking import UNSURE, Mask
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.provenance import Software
from prefect_sweep.core.wording import printable
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.driver.reading_budget import ReadingBudget
from prefect_sweep.node.metrics import Metrics, read_metrics
from prefect_sweep.node.outputs import has_outputs
from prefect_sweep.store import queue
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run

_UNREAD = "its metrics unread, so as not to delay a stop; `retry --reprocess` reads them"


class AttemptFiles:
    """Serves one pass over a run, and limits the time that it spends on reading."""

    def __init__(self, context: DriverContext, run: Run) -> None:
        self._context, self._plan = context, run.plan
        self._masks = Masks(run.plan, context.secrets)
        self._budget = ReadingBudget()
        self.recipe = lru_cache(maxsize=1)(self._read_recipe)

    def metrics(
        self, batch: Batch, attempt: LiveAttempt, status: SchedulerStatus
    ) -> Metrics | None:
        """The metrics of a success, or None if the time is spent and they must wait a pass.

        An attempt that is marked to stop cannot wait, and goes without.
        """
        plan = self._plan
        is_measured = plan.metrics or plan.function or plan.regions
        has_fetched_outputs = batch.remote and plan.outputs and plan.keep != "failures"
        if not (is_measured or has_fetched_outputs):
            return Metrics()
        if self._budget.is_spent:
            if not attempt.stop:
                return None
            return Metrics(problems=[_UNREAD] if is_measured else [])
        recipe, mask = self.recipe(attempt.job_id), self._mask(batch, attempt, status)
        metrics = Metrics()
        with self._budget.spending():
            try:
                metrics = read_metrics(plan, recipe, attempt.directory, mask)
                if has_fetched_outputs and not has_outputs(recipe, attempt.directory):
                    metrics.file_missing = True
            except Exception as error:
                metrics.problems.append(f"files that could not be read: {type(error).__name__}")
        return metrics

    def explain(
        self,
        batch: Batch,
        attempt: LiveAttempt,
        outcome: Outcome,
        record: ExitRecord | None,
        status: SchedulerStatus,
    ) -> tuple[Outcome, str]:
        """A failure as it may be stored, and the end of the log that shows it best."""
        mask = self._mask(batch, attempt, status)
        own_record = record if record and outcome == record.outcome else None
        if outcome.message:
            quotes_job = own_record is not None and self._quotes_the_job(own_record)
            message = mask.quote(outcome.message) if quotes_job else mask.hide(outcome.message)
            outcome = replace(outcome, message=message)
        if own_record and self._context.workspace.is_full(batch):
            outcome = failure(Cause.NODE_FAILURE, f"the disk was full, and {outcome.message}")
        return outcome, self._log_tail(batch, attempt, record.stage if record else None, mask)

    def software(
        self, batch: Batch, attempt: LiveAttempt, record: ExitRecord | None, status: SchedulerStatus
    ) -> Software | None:
        """What the attempt found on its node, as it may be stored."""
        if record is None or record.software is None:
            return None
        return record.software.masked(self._mask(batch, attempt, status), self._plan.record)

    def masked_status(
        self, batch: Batch, attempt: LiveAttempt, status: SchedulerStatus
    ) -> SchedulerStatus:
        """Masks the scheduler's own words about an attempt."""
        if not (status.words or status.outcome):
            return status
        mask = self._mask(batch, attempt, status)
        if mask.hides_nothing:
            return status
        # Only the reason for a hold or a failure can quote the job.
        mask_reason = mask.quote if self._plan.backend.quotes_jobs else mask.hide
        if status.words:
            is_held = status.state is State.HELD
            words = mask_reason(status.words) if is_held else mask.hide(status.words)
            status = replace(status, words=words)
        outcome = status.outcome
        if outcome and outcome.cause and outcome.message:
            status = replace(status, outcome=replace(outcome, message=mask_reason(outcome.message)))
        return status

    def _mask(self, batch: Batch, attempt: LiveAttempt, status: SchedulerStatus) -> Mask:
        return self._masks.of(batch.root, batch.token, attempt.worker or status.worker)

    def _read_recipe(self, job_id: int) -> Recipe:
        with self._context.store.read() as connection:
            return queue.recipe_of(connection, job_id)

    def _quotes_the_job(self, record: ExitRecord) -> bool:
        """Whether its message has a function's exception, or names a file that the job made."""
        raised = bool(self._plan.function) and record.stage == "command"
        raised = raised and record.outcome.cause in (Cause.EXIT_CODE, Cause.BUILD)
        return raised or record.stage == "return"

    def _log_tail(self, batch: Batch, attempt: LiveAttempt, stage: str | None, mask: Mask) -> str:
        workspace = self._context.workspace
        try:
            log = workspace.failure_log(batch, attempt.member, attempt.directory, stage)
        except SweepError:
            raise
        except Exception as error:
            return f"(its logs could not be read: {type(error).__name__})"
        if mask.knows_all_secrets or not log.strip():
            return last_lines(mask.hide(log))
        return printable(f"(left out, since {UNSURE}; the logs are in {attempt.directory})")
