"""A single job on Ray. It is a plain Ray job, whether or not we submitted it."""

import importlib
import os
import shlex
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml
from loguru import logger

from prefect_sweep.backends.base import Rejected, Unreachable
from prefect_sweep.backends.ray import options
from prefect_sweep.backends.ray.access import parse_object
from prefect_sweep.backends.ray.api import Exists, Failed, JobsApi, RayJob
from prefect_sweep.backends.ray.config import RayConfig
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.contrib.single_jobs import records
from prefect_sweep.contrib.single_jobs.job import JobStatus
from prefect_sweep.contrib.single_jobs.options import Submission
from prefect_sweep.contrib.single_jobs.records import SingleJob
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.units import parse_wait
from prefect_sweep.core.wording import printable
from prefect_sweep.driver.pacing import Outage
from prefect_sweep.files.text import encoding_of
from prefect_sweep.store import Store, runs

_PAUSE = 1.0


def status_of(api: JobsApi, job: RayJob) -> JobStatus:
    place = f"ray:{api.address.partition('://')[2]}"
    message = printable(job.message) or None
    return JobStatus(
        job.id, job.status, place, job.entrypoint, message, job.exit_code, job.started_at
    )


class _Printer:
    """Prints a log once, however often it is read from its start."""

    def __init__(self) -> None:
        self._printed = 0

    def add(self, pieces: Iterable[str]) -> bool:
        seen = 0
        for text in pieces:
            new = text[max(0, self._printed - seen) :]
            print(printable(new) if sys.stdout.isatty() else new, end="", flush=True)
            seen += len(text)
            self._printed = max(self._printed, seen)
        return seen > 0


class OnRay:
    def __init__(self, store: Store, config: RayConfig, api: JobsApi, job_id: str) -> None:
        self._store, self._config, self._api, self._id = store, config, api, job_id
        way = config.model_dump_json(include={"type", "address", "verify", "block"})
        self._row = SingleJob(runs.current_owner(), job_id, way, "", "PENDING", time.time())

    def submit(self, command: tuple[str, ...], given: Submission) -> None:
        config, entrypoint = self._config, shlex.join(command)
        request: dict[str, Any] = {
            "submission_id": self._id,
            "entrypoint": entrypoint,
            "metadata": config.metadata | parse_object(given.metadata_json, "--metadata-json"),
            "entrypoint_num_cpus": given.entrypoint_num_cpus,
            "entrypoint_num_gpus": given.entrypoint_num_gpus,
            "entrypoint_memory": given.entrypoint_memory,
            "entrypoint_resources": config.resources
            | parse_object(given.entrypoint_resources, "--entrypoint-resources")
            or None,
            "entrypoint_label_selector": config.label_selector
            | parse_object(given.entrypoint_label_selector, "--entrypoint-label-selector")
            or None,
        }
        environment = config.runtime_env | _runtime_env(given)
        self._api.version()  # a wrong address or token is best told before an upload
        request["runtime_env"] = options.prepared(self._api, environment)
        with self._store.write() as connection:
            rows = records.of_owner(connection, self._row.owner, self._id)
            if new := all(row.backend != self._row.backend for row in rows):
                records.put(connection, self._row._replace(command=entrypoint))
        try:
            self._send(request, entrypoint)
        except (Rejected, Exists):
            if new:
                self._forget()
            raise

    def _send(self, request: Mapping[str, Any], entrypoint: str) -> None:
        try:
            try:
                self._api.submit(request)
            except Unreachable:  # Ray takes an id only once, so it is safe to ask again
                self._api.submit(request)
        except Exists:
            there = self._api.job(self._id)
            if (there.entrypoint, there.runtime_env) != (entrypoint, request["runtime_env"]):
                raise
            logger.info("Ray has this job already, so it is not started again")
        except Unreachable as error:
            raise SweepError(f"{error}. If the job did arrive, its id is {self._id}") from None

    def status(self) -> JobStatus:
        job = self._api.job(self._id)
        with self._store.write() as connection:
            records.set_status(connection, self._row, job.status)
        return status_of(self._api, job)

    def print_log(self, follow: bool) -> None:
        printer, outage = _Printer(), Outage()
        patience = parse_wait(self._config.max_outage) * follow
        while True:
            try:
                if not follow or self._api.job(self._id).status in FINAL:
                    return self._print_rest(printer, must=not follow)
                outage.answered("log")
                if not printer.add(self._api.tail(self._id)):  # a proxy may let no stream through
                    with suppress(Failed):
                        printer.add([self._api.log(self._id)])
            except Unreachable as error:
                if outage.failed(error, time.time(), patience, "log"):
                    raise
            time.sleep(_PAUSE)

    def _print_rest(self, printer: _Printer, must: bool) -> None:
        try:
            printer.add([self._api.log(self._id)])
        except Failed as error:
            said = (
                f"Ray cannot serve the log, as when it is not UTF-8 or its node has gone: {error}"
            )
            if must:
                raise SweepError(said) from None
            logger.warning(said)

    def stop(self, wait: bool) -> None:
        self._api.stop(self._id)
        said = False
        while wait and (status := self._api.job(self._id).status) not in FINAL:
            if status == "PENDING" and not said:
                logger.info("Ray stops a pending job only when its turn comes; waiting for that")
                said = True
            time.sleep(_PAUSE / 2)

    def delete(self) -> None:
        self._api.delete(self._id)
        self._forget()

    def _forget(self) -> None:
        with self._store.write() as connection:
            records.remove(connection, self._row)


def call_hook(address: str | None, command: tuple[str, ...], given: Submission) -> None:
    """With the arguments that `ray job submit` passes to RAY_JOB_SUBMIT_HOOK."""
    if not (path := os.environ.get("RAY_JOB_SUBMIT_HOOK")):
        return
    arguments: dict[str, Any] = asdict(given) | {"address": address, "entrypoint": command}
    arguments["job_id"] = arguments["submission_id"] = given.submission_id or given.job_id
    for name in ("metadata_json", "entrypoint_resources", "entrypoint_label_selector"):
        arguments[name] = arguments[name] and parse_object(
            arguments[name], f"--{name.replace('_', '-')}"
        )
    module, _, name = path.rpartition(".")
    try:
        getattr(importlib.import_module(module), name)(**arguments)
    except Exception as error:
        raise SweepError(f"RAY_JOB_SUBMIT_HOOK {path}: {type(error).__name__}: {error}") from None


def _runtime_env(given: Submission) -> dict[str, Any]:
    if given.runtime_env and given.runtime_env_json:
        raise UsageError("give either --runtime-env or --runtime-env-json")
    found: Any = parse_object(given.runtime_env_json, "--runtime-env-json")
    if given.runtime_env:
        try:
            data = Path(given.runtime_env).read_bytes()
            found = yaml.safe_load(data.decode(encoding_of(data[:4]))) or {}
        except OSError as error:
            raise UsageError(f"--runtime-env {given.runtime_env}: {error.strerror}") from None
        except (yaml.YAMLError, UnicodeError) as error:
            # YAML's own message would quote a line that may hold a secret.
            mark = getattr(error, "problem_mark", None)
            line = f":{mark.line + 1}" if mark else ""
            raise UsageError(f"--runtime-env {given.runtime_env}{line}: is not YAML") from None
        if not isinstance(found, dict):
            raise UsageError(f"--runtime-env {given.runtime_env}: must be a mapping")
    return dict(found) | ({"working_dir": given.working_dir} if given.working_dir else {})
