"""The `advance_queue` flow."""

from typing import cast

from prefect import flow
from prefect.states import Failed

from prefect_sweep.blocks.lookup import secret_value, store_named
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.results import SweepResult
from prefect_sweep.report.changes import failed_by_regression
from prefect_sweep.service.advance import advance_runs
from prefect_sweep.tasks import write_results
from prefect_sweep.tasks._logs import forwarding_logs


@flow(name="advance-queue")
def advance_queue(store: str | None = None) -> list[SweepResult]:
    """Moves each of your unfinished cluster sweeps on by one step. Run it on a schedule.

    A step collects the jobs that have ended, retries failures and submits waiting jobs. The flow
    stores and returns the results of the sweeps that have ended.

    Args:
        store: The name of a Sweep Store block, in place of the store in the settings.
    """
    try:
        with forwarding_logs(None):
            advanced = advance_runs(store_named(store), secret_value)
        results = [write_results(run.name, run=run.number, store=store) for run in advanced.ended]
        errors = list(advanced.errors)
        for run, result in zip(advanced.ended, results, strict=True):
            if result.regressions and run.plan.on_regression == "fail":
                errors.append(failed_by_regression(run.name))
        if errors:
            raise SweepError("\n".join(errors))
    except SweepError as error:
        return cast(list[SweepResult], Failed(message=str(error), data=error))
    return results
