"""Decides which backend a `job` command means."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from loguru import logger
from pydantic import SecretStr

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.ray.access import ambient_address, parse_headers
from prefect_sweep.backends.ray.api import JobsApi
from prefect_sweep.backends.ray.backend import api_of
from prefect_sweep.backends.ray.config import RayConfig
from prefect_sweep.backends.ray.credentials import resolve_config
from prefect_sweep.backends.ray.values import FINAL, to_verify
from prefect_sweep.backends.registry import to_backend
from prefect_sweep.contrib.single_jobs import as_sweep, on_ray, records
from prefect_sweep.contrib.single_jobs.as_sweep import AsSweep
from prefect_sweep.contrib.single_jobs.job import Job, JobStatus
from prefect_sweep.contrib.single_jobs.on_ray import OnRay
from prefect_sweep.contrib.single_jobs.options import BackendOptions, Submission
from prefect_sweep.contrib.single_jobs.records import SingleJob
from prefect_sweep.contrib.single_jobs.session import Session
from prefect_sweep.core.errors import SweepError, UsageError, suggest
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.store import runs


def _stated_backend(session: Session, where: BackendOptions) -> BackendConfig | None:
    """The backend that `--backend` or `--address` names, if either is given."""
    name = where.backend or ("ray" if where.address else None)
    if not name:
        return None
    try:
        config = to_backend(session.blocks(name) if "/" in name else name)
    except ValueError as error:
        raise UsageError(f"--backend: {error}") from None
    assert not isinstance(config, str)
    if where.address and not isinstance(config, RayConfig):
        raise UsageError(f"--address is for Ray, and not for --backend {name}")
    return config


def _connect(
    session: Session, config: RayConfig, where: BackendOptions
) -> tuple[RayConfig, JobsApi]:
    """Applies the command's options to a Ray config. Returns it, with a client for its API."""
    changes: dict[str, object] = {"mode": "jobs", "address": where.address or config.address}
    if where.verify is not None:
        changes["verify"] = to_verify(where.verify)
    if where.headers is not None:
        headers = parse_headers(where.headers, "--headers")
        os.environ.pop("RAY_JOB_HEADERS", None)  # the flag wins, also if it names no header
        changes["headers"] = config.headers | {n: SecretStr(v) for n, v in headers.items()}
    try:
        config = resolve_config(config.model_copy(update=changes), Path.cwd())
    except ValueError as error:
        raise UsageError(f"--address {error}") from None
    return config, api_of(config, {}, session.secrets)


def _recorded_backend(session: Session, row: SingleJob) -> RayConfig:
    """The Ray cluster that a job was submitted to. Its block, if it had one, is read anew."""
    config = RayConfig.model_validate_json(row.backend)
    saved = to_backend(session.blocks(f"ray-cluster/{config.block}")) if config.block else config
    assert isinstance(saved, RayConfig)
    return saved.model_copy(update={"address": config.address})


def submit(
    session: Session,
    where: BackendOptions,
    name: str,
    command: tuple[str, ...],
    given: Submission,
    overrides: Sequence[str],
) -> Job:
    """Submits one command as the job `name`, to the stated backend or else to this machine."""
    config = _stated_backend(session, where) or to_backend("local")
    assert not isinstance(config, str)
    if not isinstance(config, RayConfig):
        if where.headers or where.verify:
            raise UsageError("--headers and --verify are for Ray; add --backend ray")
        started = as_sweep.submit(session, config, name, command, given, overrides)
        if not where.backend and ambient_address():
            logger.warning(
                "this job runs locally, on this machine, although Ray's address is set in the "
                "environment. For Ray, add --backend ray; to hide this warning, --backend local"
            )
        started.step()
        return started
    if overrides:
        raise UsageError("--set is not for Ray; use the --entrypoint and --runtime-env options")
    on_ray.call_hook(where.address, command, given)
    job = OnRay(session.store, *_connect(session, config, where), name)
    job.submit(command, given)
    return job


def find(session: Session, where: BackendOptions, name: str) -> Job:
    """Finds a job by its id: on the Ray that the options name, or else by the store's record.

    Failing both, it is looked for on the cluster that Ray's own variables name.
    """
    config, rows = _stated_backend(session, where), _rows(session)
    row = next((row for row in reversed(rows) if row.name == name), None)
    if row and not row.backend and not isinstance(config, RayConfig):
        return AsSweep(session, row)
    if row and row.backend and (config is None or (config == RayConfig() and not where.address)):
        config = _recorded_backend(session, row)
    if config is None and ambient_address():
        config = RayConfig()
    if not isinstance(config, RayConfig):
        hint = suggest(name, [row.name for row in rows])
        raise SweepError(f"there is no job {name} in the store; {hint}")
    return OnRay(session.store, *_connect(session, config, where), name)


def list_jobs(session: Session, where: BackendOptions, in_detail: bool) -> list[JobStatus]:
    """The status of every job on the Ray that the options name, or else of the user's records.

    With `in_detail`, Ray is also asked about jobs that have ended, since the store keeps no
    metadata or runtime environment.
    """
    config = _stated_backend(session, where)
    if isinstance(config, RayConfig):
        _, api = _connect(session, config, where)
        return [on_ray.status_of(api, job) for job in api.jobs()]
    if config is None and ambient_address():
        logger.info("these are the jobs in the store; for all of Ray's, add --backend ray")
    rows = [row for row in _rows(session) if not (config and row.backend)]
    unreachable: set[str] = set()
    found = [_latest(session, where, row, in_detail, unreachable) for row in rows]
    return [job for job in found if not config or job.backend.startswith(config.type)]


def _rows(session: Session) -> list[SingleJob]:
    with session.store.read() as connection:
        return records.of_owner(connection, runs.current_owner())


def _latest(
    session: Session, where: BackendOptions, row: SingleJob, in_detail: bool, unreachable: set[str]
) -> JobStatus:
    """A recorded job's status now or, if its backend cannot be asked, as it was last seen.

    A Ray cluster that gives no answer is added to `unreachable`, and is not asked again.
    """
    is_live = row.status not in FINAL
    try:
        if not row.backend and is_live:
            return AsSweep(session, row).status()
        if row.backend and row.backend not in unreachable and (is_live or in_detail):
            config, api = _connect(session, _recorded_backend(session, row), where)
            return OnRay(session.store, config, api, row.name).status()
    except Unreachable as error:
        unreachable.add(row.backend)
        logger.warning("{} and any later jobs there are as last seen: {}", row.name, error)
    except SweepError as error:
        logger.warning("{} is as last seen: {}", row.name, error)
    if not row.backend:
        return AsSweep(session, row).last_seen()
    target = f"ray:{json.loads(row.backend)['address'].rpartition('://')[2]}"
    return JobStatus(row.name, row.status, target, row.command, None, None, row.created_at)
