"""Hands the jobs of a `mode: tasks` sweep to prefect-ray, for as long as its flow runs."""

import contextvars
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from uuid import UUID

from prefect.logging import get_logger
from prefect.runtime import flow_run
from prefect.settings import (
    PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED,
    get_current_settings,
    temporary_settings,
)

from prefect_sweep.backends.connect import connect
from prefect_sweep.backends.ray.tasks import RayTasks, launchers
from prefect_sweep.backends.ray.worker import Order
from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.blocks.lookup import secret_value
from prefect_sweep.core.wording import one_line
from prefect_sweep.driver.timing import longest_outage
from prefect_sweep.flows._job_tasks import TaskedJob
from prefect_sweep.flows._tag_limits import TagLimits
from prefect_sweep.store import Store, views
from prefect_sweep.store.runs import Run
from prefect_sweep.tasks._job_log import describe_end, describe_submission


class _WorkerTask(NamedTuple):
    """The task run of one attempt."""

    job: int
    id: UUID
    name: str


@contextmanager
def on_workers(store: Store, run: Run, jobs: Sequence[TaskedJob]) -> Iterator[bool]:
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

    from prefect_sweep.tasks._on_ray import Attempt, AttemptRunner, run_on_worker

    patience = longest_outage(run.backend) if TagLimits(store, run).slots else None
    names = {job.job: one_line(job.name)[:200] for job in jobs}
    launched: dict[str, _WorkerTask] = {}  # by the native id of its attempt
    # Each new worker would ask the API for its version, and wait a minute if that is down.
    with temporary_settings({PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED: False}):
        context = contextvars.copy_context()  # the driver's thread is outside the flow run

    def submit(job: int, order: Order, package: Any, options: Mapping[str, Any]) -> Any:
        name = names.get(job, f"job {job}")
        parameters = {"name": name, "attempt": Attempt(order, package, patience)}
        with remote_options(**options):
            future = runner.submit(run_on_worker, parameters)
        launched[order.started_key] = _WorkerTask(job, future.task_run_id, name)
        return future.wrapped_future

    with AttemptRunner(address=backend.address) as runner:
        launchers[run.directory] = lambda *arguments: context.copy().run(submit, *arguments)
        try:
            yield True
        finally:
            del launchers[run.directory]
    _log_attempts(store, run, launched)


def _log_attempts(store: Store, run: Run, launched: Mapping[str, _WorkerTask]) -> None:
    """Writes to each task's log what any job's task has there. A worker cannot read the store."""
    masks = Masks(run.plan, secret_value)
    for native_id, task in launched.items():
        with store.read() as connection:
            [job] = views.list_jobs(connection, run.id, numbers=[task.job])
            attempts = views.attempts_of(connection, run.id, job.id)
        whose = {
            "flow_run_id": flow_run.id,
            "task_run_id": str(task.id),
            "task_run_name": task.name,
        }
        log = logging.LoggerAdapter(get_logger("prefect.task_runs"), whose)
        for attempt in attempts:
            if attempt.native_id == native_id:
                log.info("%s", describe_submission(run, job.id, attempt))
                log.info("%s", describe_end(run, job, attempt, masks))
