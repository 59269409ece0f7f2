"""Hands the jobs of a `mode: tasks` sweep to prefect-ray, for as long as its flow runs."""

import contextvars
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from prefect.settings import get_current_settings

from prefect_sweep.backends.connect import connect
from prefect_sweep.backends.ray.tasks import Launched, RayTasks, launchers
from prefect_sweep.backends.ray.worker import Order
from prefect_sweep.blocks.lookup import secret_value
from prefect_sweep.core.wording import one_line
from prefect_sweep.flows._job_tasks import TaskedJob
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._on_ray import EntrypointFailed, run_on_worker


@contextmanager
def on_workers(run: Run, jobs: Sequence[TaskedJob]) -> Iterator[bool]:
    """Inside the block, a `mode: tasks` run's jobs are launched as Prefect tasks on Ray's workers.

    It yields whether they are. They are not for any other run, nor without a Prefect API, since no
    worker could reach Prefect's temporary server.
    """
    if not (run.backend.ends_with_driver and jobs and get_current_settings().api.url):
        yield False
        return
    backend = connect(run.backend, run.environment, secret_value)
    assert isinstance(backend, RayTasks)
    backend.attach()
    from prefect_ray.context import remote_options
    from prefect_ray.task_runners import RayTaskRunner

    names = {job.job: one_line(job.name)[:200] for job in jobs}
    context = contextvars.copy_context()  # the driver's thread is outside the flow run

    def submit(job: int, order: Order, package: Any, options: Mapping[str, Any]) -> Launched:
        parameters = {"name": names.get(job, f"job {job}"), "order": order, "package": package}
        with remote_options(**options):
            return Launched(runner.submit(run_on_worker, parameters).wrapped_future, _log_in)

    with RayTaskRunner[Any](address=backend.address) as runner:
        launchers[run.directory] = lambda *arguments: context.copy().run(submit, *arguments)
        try:
            yield True
        finally:
            del launchers[run.directory]


def _log_in(state: Any) -> str:
    """The log that the final state of a `run_on_worker` task carries."""
    try:
        return str(state.result())
    except EntrypointFailed as failure:
        return failure.log
