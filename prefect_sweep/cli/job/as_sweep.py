"""A single job on any other backend. It is a sweep of one job, named after its id."""

import math
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect_sweep import operations
from prefect_sweep.cli import job_logs
from prefect_sweep.cli.common import backend_block, find_run, secret_value
from prefect_sweep.cli.job.options import Submission
from prefect_sweep.cli.job.shared import JobStatus
from prefect_sweep.core.backend_config import BackendConfig, LocalConfig, ssh_of, transfers_files
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.lifecycle import State, Stop
from prefect_sweep.enqueue import enqueue_sweep
from prefect_sweep.loading import load
from prefect_sweep.store import Store, requests, runs, single_jobs, views
from prefect_sweep.store.runs import Run
from prefect_sweep.store.single_jobs import SingleJob
from prefect_sweep.watch import Watch

_STATUS: Mapping[str, str] = {
    State.RUNNING: "RUNNING",
    State.SUCCEEDED: "SUCCEEDED",
    State.FAILED: "FAILED",
    State.CANCELLED: "STOPPED",
}
_RAY_ONLY = (
    "runtime_env",
    "runtime_env_json",
    "metadata_json",
    "entrypoint_resources",
    "entrypoint_label_selector",
)


def submit(
    store: Store,
    config: BackendConfig,
    name: str,
    command: tuple[str, ...],
    given: Submission,
    overrides: Sequence[str],
) -> "AsSweep":
    for option in filter(vars(given).get, _RAY_ONLY):
        raise UsageError(f"--{option.replace('_', '-')} is for Ray; add --backend ray")
    if isinstance(config, LocalConfig) and not config.slots:
        config = config.model_copy(update={"slots": 10**6})  # nothing would start it later
    plan = load(_spec(config, name, command, given), backend_block, config, overrides)
    if plan.name != name or plan.space.size * plan.spec.first_repeats != 1:
        raise UsageError(
            "--set cannot rename a single job or make more of it; write a spec for that"
        )
    owner = runs.current_owner()
    with store.read() as connection:
        if runs.latest(connection, owner, name):
            raise SweepError(f"there is a job or a sweep named {name} already; choose another id")
    row = SingleJob(owner, name, "", shlex.join(command), "PENDING", time.time())
    enqueue_sweep(store, plan, secret_value)
    with store.write() as connection:
        single_jobs.put(connection, row)
    return AsSweep(store, row)


def _spec(
    config: BackendConfig, name: str, command: tuple[str, ...], given: Submission
) -> dict[str, Any]:
    memory = given.entrypoint_memory and f"{math.ceil(given.entrypoint_memory / 2**20)}MB"
    cpus, gpus = (
        math.ceil(n) if n else None for n in (given.entrypoint_num_cpus, given.entrypoint_num_gpus)
    )
    spec: dict[str, Any] = {
        "name": name,
        "parameters": {"command": [command]},
        "command": "{{ command }}",
        "resources": {"cpus": cpus, "gpus": gpus, "memory": memory},
    }
    directory = None if ssh_of(config) or transfers_files(config) else os.getcwd()
    if given.working_dir:
        if not (folder := Path(os.path.abspath(given.working_dir))).is_dir():
            raise UsageError(f"--working-dir {given.working_dir}: is not a folder")
        spec["inputs"] = [str(folder)]
        directory = str(
            folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder.name
        )
    if directory:
        spec["parameters"]["directory"] = [directory]
        spec["setup"] = ["cd -- {{ directory }}"]
    return spec


class AsSweep:
    def __init__(self, store: Store, row: SingleJob) -> None:
        self._store, self._row = store, row

    @property
    def _run(self) -> Run:
        return find_run(self._store, self._row.name)

    def step(self) -> None:
        if (run := self._run).unfinished:
            for error in operations.step(self._store, secret_value, [run]):
                raise SweepError(error)

    def status(self) -> JobStatus:
        self.step()
        return self.last_seen()

    def last_seen(self) -> JobStatus:
        row, run = self._row, self._run
        if not (run.unfinished or run.finished_at):
            operations.conclude(self._store, run)
        with self._store.write() as connection:
            [job] = views.list_jobs(connection, run.id)
            single_jobs.set_status(connection, row, status := _STATUS.get(job.state, "PENDING"))
        message = ": ".join(filter(None, (job.cause, job.message))) or None
        return JobStatus(
            row.name, status, run.place, row.command, message, job.exit_code, row.created_at
        )

    def print_log(self, follow: bool) -> None:
        if not (follow and self._run.unfinished):
            self.step()
            job_logs.show_bare(self._store, self._run, lambda: False)
            return None
        with Watch(self._store, self._run, secret_value) as watch, suppress(KeyboardInterrupt):
            job_logs.show_bare(self._store, self._run, lambda: not watch.finished.done())
            return watch.finished.result()
        raise KeyboardInterrupt  # outside the watch, so that the job carries on as a Ray job would

    def stop(self, wait: bool) -> None:
        if wait:
            operations.cancel(self._store, self._run, None, secret_value)
        elif (run := self._run).unfinished:
            with self._store.write() as connection:
                requests.stop(connection, run.id, None, Stop.CANCEL)
            self.step()

    def delete(self) -> None:
        with self._store.read() as connection:
            sweep_runs = runs.named(connection, self._row.owner, self._row.name)
        operations.delete(self._store, sweep_runs)
