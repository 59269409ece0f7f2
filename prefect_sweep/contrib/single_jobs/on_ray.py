"""A single job on Ray. It is a plain Ray job, whether or not we submitted it."""

import importlib
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from loguru import logger

from prefect_sweep.backends.base import Rejected, Unreachable
from prefect_sweep.backends.ray import options, versions
from prefect_sweep.backends.ray.access import parse_object
from prefect_sweep.backends.ray.api import JobsApi, RayJob
from prefect_sweep.backends.ray.config import RayConfig
from prefect_sweep.backends.ray.package import CARRIERS
from prefect_sweep.backends.ray.replies import Exists, Failed
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.contrib.single_jobs import records
from prefect_sweep.contrib.single_jobs.job import JobStatus
from prefect_sweep.contrib.single_jobs.options import Submission
from prefect_sweep.contrib.single_jobs.records import SingleJob
from prefect_sweep.core import yaml_parser
from prefect_sweep.core.credentials import HIDDEN, hide_in_urls, is_credential_name
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.units import parse_wait
from prefect_sweep.core.wording import printable
from prefect_sweep.driver.pacing import Outage
from prefect_sweep.store import Store, runs

_PAUSE = 1.0
# Tokens of Hugging Face, GitHub, GitLab, Slack and model providers, HTTP's logins and private keys.
_TOKEN = re.compile(
    r"\b(hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|sk-|Bearer |Basic )[\w.-]{0,60}[^\W_]{16}"
    r"|PRIVATE KEY-----"
)


def status_of(api: JobsApi, job: RayJob) -> JobStatus:
    """A job from Ray's API, in the form that the `job` commands show."""
    target = f"ray:{api.address.partition('://')[2]}"
    message = printable(job.message) or None
    return JobStatus(
        id=job.id,
        status=job.status,
        backend=target,
        command=job.entrypoint,
        message=message,
        exit_code=job.exit_code,
        submitted_at=job.started_at,
        ended_at=job.ended_at,
        metadata=_masked_mapping(job.metadata),
        runtime_env=_masked_mapping(job.runtime_env),
    )


def _masked_mapping(mapping: Mapping[str, object]) -> dict[str, object]:
    """A job's metadata or runtime environment, with `***` for what may be a secret."""
    return {
        name: HIDDEN if name in CARRIERS or is_credential_name(name) else _masked(value)
        for name, value in mapping.items()
    }


def _masked(item: object) -> object:
    if isinstance(item, dict):
        return _masked_mapping(item)
    if isinstance(item, list):
        return [_masked(part) for part in item]
    if not isinstance(item, str):
        return item
    hidden = hide_in_urls(item)
    if _TOKEN.search(hidden):
        return HIDDEN
    # A container's options set variables, as in `--env=HF_TOKEN=...`.
    for assignment in re.finditer(r"(?<![\w-])([\w-]+)=(?!\*\*\*)", hidden):
        if is_credential_name(assignment[1]):
            return hidden[: assignment.end()] + HIDDEN
    return hidden


class _Printer:
    """Prints a log once, however often it is read from its start."""

    def __init__(self) -> None:
        self._printed = 0

    def add(self, pieces: Iterable[str]) -> bool:
        """Prints what is new in a log that is read from its start. Returns whether it had text."""
        seen = 0
        for text in pieces:
            new = text[max(0, self._printed - seen) :]
            print(printable(new) if sys.stdout.isatty() else new, end="", flush=True)
            seen += len(text)
            self._printed = max(self._printed, seen)
        return seen > 0


class OnRay:
    """A `Job` on a Ray cluster, reached through the Jobs API."""

    def __init__(self, store: Store, config: RayConfig, api: JobsApi, job_id: str) -> None:
        self._store = store
        self._config = config
        self._api = api
        self._id = job_id
        backend = config.model_dump_json(include={"type", "address", "verify", "block"})
        self._row = SingleJob(runs.current_owner(), job_id, backend, "", "PENDING", time.time())

    def submit(self, command: tuple[str, ...], given: Submission) -> None:
        """Uploads the job's files, records the job and submits it.

        The record comes first, so that a job whose submission gets no answer can still be found.
        """
        config = self._config
        entrypoint = shlex.join(command)
        metadata = config.metadata | parse_object(given.metadata_json, "--metadata-json")
        resources = config.resources | parse_object(
            given.entrypoint_resources, "--entrypoint-resources"
        )
        labels = config.label_selector | parse_object(
            given.entrypoint_label_selector, "--entrypoint-label-selector"
        )
        request: dict[str, Any] = {
            "submission_id": self._id,
            "entrypoint": entrypoint,
            "metadata": metadata,
            "entrypoint_num_cpus": given.entrypoint_num_cpus,
            "entrypoint_num_gpus": given.entrypoint_num_gpus,
            "entrypoint_memory": given.entrypoint_memory,
            "entrypoint_resources": resources or None,
            "entrypoint_label_selector": labels or None,
        }
        environment = config.runtime_env | _runtime_env(given)
        version = self._api.version()  # a wrong address or token is best told before an upload
        if labels and versions.is_before(version, versions.WITH_LABELS):
            raise Rejected(versions.without_labels(version))
        request["runtime_env"] = options.prepared(self._api, environment)
        with self._store.write() as connection:
            rows = records.of_owner(connection, self._row.owner, self._id)
            is_new = all(row.backend != self._row.backend for row in rows)
            if is_new:
                records.put(connection, self._row._replace(command=entrypoint))
        try:
            self._send(request, entrypoint)
        except (Rejected, Exists):
            if is_new:
                self._forget()
            raise

    def _send(self, request: Mapping[str, Any], entrypoint: str) -> None:
        """Submits the request, twice if need be. The very same job there already is no error."""
        try:
            try:
                self._api.submit(request)
            except Unreachable:  # Ray takes an id only once, so it is safe to ask again
                self._api.submit(request)
        except Exists:
            existing = self._api.job(self._id)
            if (existing.entrypoint, existing.runtime_env) != (entrypoint, request["runtime_env"]):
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
        printer = _Printer()
        outage = Outage()
        patience = parse_wait(self._config.max_outage) if follow else 0
        while True:
            try:
                job = self._api.job(self._id)
                if not follow or job.status in FINAL:
                    return self._print_rest(job, printer, required=not follow)
                outage.answered("log")
                if not printer.add(self._api.tail(self._id)):  # a proxy may let no stream through
                    with suppress(Failed):
                        printer.add(self._api.log_text(job))
            except Unreachable as error:
                if outage.failed(error, time.time(), patience, "log"):
                    raise
            time.sleep(_PAUSE)

    def _print_rest(self, job: RayJob, printer: _Printer, required: bool) -> None:
        """Prints the rest of the log. If Ray cannot serve it, it warns, or raises if `required`."""
        try:
            printer.add(self._api.log_text(job))
        except Failed as error:
            message = f"Ray cannot serve the log, as when its node has gone: {error}"
            if required:
                raise SweepError(message) from None
            logger.warning(message)

    def stop(self, wait: bool) -> None:
        self._api.stop(self._id)
        has_explained = False
        while wait and (status := self._api.job(self._id).status) not in FINAL:
            if status == "PENDING" and not has_explained:
                logger.info("Ray stops a pending job only when its turn comes; waiting for that")
                has_explained = True
            time.sleep(_PAUSE / 2)

    def delete(self) -> None:
        self._api.delete(self._id)
        self._forget()

    def _forget(self) -> None:
        with self._store.write() as connection:
            records.remove(connection, self._row)


def call_hook(address: str | None, command: tuple[str, ...], given: Submission) -> None:
    """Calls the function in RAY_JOB_SUBMIT_HOOK, with the arguments that `ray job submit` gives."""
    if not (path := os.environ.get("RAY_JOB_SUBMIT_HOOK")):
        return
    arguments: dict[str, Any] = asdict(given) | {"address": address, "entrypoint": command}
    arguments["job_id"] = arguments["submission_id"] = given.submission_id or given.job_id
    for name in ("metadata_json", "entrypoint_resources", "entrypoint_label_selector"):
        if arguments[name]:
            arguments[name] = parse_object(arguments[name], f"--{name.replace('_', '-')}")
    module, _, name = path.rpartition(".")
    try:
        getattr(importlib.import_module(module), name)(**arguments)
    except Exception as error:
        raise SweepError(f"RAY_JOB_SUBMIT_HOOK {path}: {type(error).__name__}: {error}") from None


def _runtime_env(given: Submission) -> dict[str, Any]:
    """The runtime environment that the command's options ask for."""
    if given.runtime_env and given.runtime_env_json:
        raise UsageError("give either --runtime-env or --runtime-env-json")
    if given.runtime_env:
        environment = _read_runtime_env(given.runtime_env)
    else:
        environment = dict(parse_object(given.runtime_env_json, "--runtime-env-json"))
    if given.working_dir:
        environment["working_dir"] = given.working_dir
    return environment


def _read_runtime_env(path: str) -> dict[str, Any]:
    try:
        data = Path(path).read_bytes()
        found = yaml_parser.typed_values(data.decode(json.detect_encoding(data))) or {}
    except OSError as error:
        raise UsageError(f"--runtime-env {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"--runtime-env {path}: is not YAML") from None
    except yaml_parser.BadYaml as error:
        # YAML's own message could quote text that holds a secret.
        line = f":{error.line}" if error.line else ""
        raise UsageError(f"--runtime-env {path}{line}: is not YAML") from None
    if not isinstance(found, dict):
        raise UsageError(f"--runtime-env {path}: must be a mapping")
    return found
