"""The `write_results` task."""

from loguru import logger
from prefect import task
from prefect.cache_policies import NO_CACHE

from prefect_sweep.blocks.lookup import store_named
from prefect_sweep.core.results import SweepResult
from prefect_sweep.report.changes import alert
from prefect_sweep.report.failures import summary
from prefect_sweep.report.findings import answer
from prefect_sweep.report.full_result import MOST_JOBS_OF_A_FLOW, read_full_result
from prefect_sweep.report.status import packing_hint
from prefect_sweep.service.conclude import conclude
from prefect_sweep.store import Store, calls, runs
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._artifacts import publish_results
from prefect_sweep.tasks._logs import forwarding_logs
from prefect_sweep.tasks._regressions import announce_regressions


@task(name="write_results", task_run_name="write_results", cache_policy=NO_CACHE)
def write_results(sweep: str, *, run: int | None = None, store: str | None = None) -> SweepResult:
    """Computes a sweep's speedups, stores them and publishes them as artifacts.

    Args:
        sweep: The sweep's name.
        run: The number of one of its runs. The default is the latest.
        store: The name of a `SweepStore` block, in place of the store in the settings.

    Example:
        ```python
        from prefect_sweep.tasks import write_results

        for point in write_results("stencil").points:
            print(point.parameters, point.speedup)
        ```
    """
    opened = store_named(store)
    with opened.read() as connection:
        found = runs.find(connection, runs.current_owner(), sweep, run)
    if found.finished_at is None:
        conclude(opened, found)
    return _publish(opened, found)


@task(name="write_results", task_run_name="write_results", cache_policy=NO_CACHE)
def write_own_results(store: Store, run: Run) -> SweepResult:
    """The form of `write_results` that `run_sweep` uses, for the points of its own call."""
    conclude(store, run)
    return _publish(store, run)


def _publish(store: Store, stale: Run) -> SweepResult:
    """Logs and publishes a run's result, and returns it."""
    with store.read() as connection:
        run = calls.reread(connection, stale)
        result = read_full_result(connection, run, MOST_JOBS_OF_A_FLOW)
        hints = packing_hint(connection, run)
        headline, *problems = summary(connection, run)
    with forwarding_logs(run.name):
        lines = [*alert(run.plan, result), headline, *answer(run.plan, result), *result.warnings]
        level = "WARNING" if problems or result.regressions else "INFO"
        logger.bind(summary=True).log(level, "\n".join([*lines, *problems, *hints]))
        publish_results(run.plan, result, headline, problems)
        announce_regressions(run.plan, result)
    return result
