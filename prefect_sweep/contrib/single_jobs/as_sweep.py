"""A single job on any other backend. It is a sweep of one job, named after its id."""

import math
import os
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.contrib.single_jobs import records
from prefect_sweep.contrib.single_jobs.job import JobStatus
from prefect_sweep.contrib.single_jobs.options import Submission
from prefect_sweep.contrib.single_jobs.records import SingleJob
from prefect_sweep.contrib.single_jobs.session import Session
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import State, Stop
from prefect_sweep.core.spec.backend import BackendConfig, ssh_of
from prefect_sweep.driver.watch import Watch
from prefect_sweep.planning.load import load
from prefect_sweep.service import advance, cancel, delete
from prefect_sweep.service.conclude import conclude
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import job_changes, runs, views
from prefect_sweep.store.runs import Run

# Ray's word for each state of a job. Any other state is PENDING.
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
    session: Session,
    config: BackendConfig,
    name: str,
    command: tuple[str, ...],
    given: Submission,
    overrides: Sequence[str],
) -> "AsSweep":
    """Queues a command as a sweep of one job, and records it. `AsSweep.step` then starts it."""
    for option in _RAY_ONLY:
        if getattr(given, option):
            raise UsageError(f"--{option.replace('_', '-')} is for Ray; add --backend ray")
    if config.runs_here and not config.stated_slots:
        config = config.model_copy(update={"slots": 10**6})  # nothing would start it later
    plan = load(_spec(config, name, command, given), session.blocks, config, overrides)
    if plan.name != name or plan.space.size * plan.spec.first_repeats != 1:
        raise UsageError(
            "--set cannot rename a single job or make more of it; write a spec for that"
        )
    store, owner = session.store, runs.current_owner()
    with store.read() as connection:
        if runs.latest(connection, owner, name):
            raise SweepError(f"there is a job or a sweep named {name} already; choose another id")
    row = SingleJob(owner, name, "", shlex.join(command), "PENDING", time.time())
    enqueue_sweep(store, plan, session.secrets)
    with store.write() as connection:
        records.put(connection, row)
    return AsSweep(session, row)


def _spec(
    config: BackendConfig, name: str, command: tuple[str, ...], given: Submission
) -> dict[str, Any]:
    """The spec of a sweep that runs this one command.

    It runs in a copy of `--working-dir` if that is given, and else in the current directory where
    the node shares it.
    """
    memory: int | str | None = given.entrypoint_memory
    if given.entrypoint_memory:
        memory = f"{math.ceil(given.entrypoint_memory / 2**20)}MB"
    cpus = math.ceil(given.entrypoint_num_cpus) if given.entrypoint_num_cpus else None
    gpus = math.ceil(given.entrypoint_num_gpus) if given.entrypoint_num_gpus else None
    spec: dict[str, Any] = {
        "name": name,
        "parameters": {"command": [command]},
        "command": "{{ command }}",
        "resources": {"cpus": cpus, "gpus": gpus, "memory": memory},
    }
    directory = None if ssh_of(config) or config.transfers_files else os.getcwd()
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
    """A `Job` that is the only job of a sweep."""

    def __init__(self, session: Session, row: SingleJob) -> None:
        self._session = session
        self._store = session.store
        self._row = row

    @property
    def _run(self) -> Run:
        with self._store.read() as connection:
            return runs.find(connection, self._row.owner, self._row.name)

    def step(self) -> None:
        """Takes one step of the driver for the job's run, unless that has finished."""
        if (run := self._run).unfinished:
            errors = list(advance.step(self._store, self._session.secrets, [run]))
            if errors:
                raise SweepError(errors[0])

    def status(self) -> JobStatus:
        self.step()
        return self.last_seen()

    def last_seen(self) -> JobStatus:
        """The job's status as the store has it, without asking the scheduler."""
        row, run = self._row, self._run
        if not (run.unfinished or run.finished_at):
            conclude(self._store, run)
        with self._store.write() as connection:
            [job] = views.list_jobs(connection, run.id)
            status = _STATUS.get(job.state, "PENDING")
            records.set_status(connection, row, status)
            ended_at = views.last_ending(connection, run.id) if status in FINAL else None
        message = ": ".join(part for part in (job.cause, job.message) if part) or None
        return JobStatus(
            id=row.name,
            status=status,
            backend=run.target_label,
            command=row.command,
            message=message,
            exit_code=job.exit_code,
            submitted_at=row.created_at,
            ended_at=ended_at,
        )

    def print_log(self, follow: bool) -> None:
        if not (follow and self._run.unfinished):
            self.step()
            self._session.print_log(self._store, self._run, lambda: False)
            return None
        with (
            Watch(self._store, self._run, self._session.secrets) as watch,
            suppress(KeyboardInterrupt),
        ):
            self._session.print_log(self._store, self._run, lambda: not watch.finished.done())
            return watch.finished.result()
        raise KeyboardInterrupt  # outside the watch, so that the job carries on as a Ray job would

    def stop(self, wait: bool) -> None:
        if wait:
            cancel.cancel_run(self._store, self._run, None, self._session.secrets)
        elif (run := self._run).unfinished:
            with self._store.write() as connection:
                job_changes.stop(connection, run.id, None, Stop.CANCEL)
            self.step()

    def delete(self) -> None:
        with self._store.read() as connection:
            sweep_runs = runs.named(connection, self._row.owner, self._row.name)
        delete.delete_runs(self._store, sweep_runs)
