"""The `write_results` task."""

from loguru import logger
from prefect import task
from prefect.cache_policies import NO_CACHE

from prefect_sweep.blocks.lookup import store_named
from prefect_sweep.core.results import SweepResult
from prefect_sweep.operations import conclude
from prefect_sweep.report.failures import summary
from prefect_sweep.report.findings import answer
from prefect_sweep.report.status import packing_hint
from prefect_sweep.store import results, runs
from prefect_sweep.tasks.artifacts import publish_results
from prefect_sweep.tasks.logs import forwarding_logs
from prefect_sweep.tasks.regressions import announce_regressions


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
    with opened.read() as connection:
        result = results.read(connection, runs.get(connection, found.id))
        hints = packing_hint(connection, found)
        headline, *problems = summary(connection, found)
    with forwarding_logs(sweep):
        logger.bind(summary=True).log(
            "WARNING" if problems else "INFO",
            "\n".join([headline, *answer(found.spec, result), *result.warnings, *problems, *hints]),
        )
        publish_results(found.spec, result, headline, problems)
        announce_regressions(opened, found)
    return result
