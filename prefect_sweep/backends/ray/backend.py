"""The process's one backend for each way of reaching a Ray cluster."""

import json
import os
from collections.abc import Mapping
from functools import cache

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.backends.ray.access import open_api
from prefect_sweep.backends.ray.api import JobsApi
from prefect_sweep.backends.ray.config import RayConfig
from prefect_sweep.backends.ray.credentials import Credentials, credentials_of
from prefect_sweep.backends.ray.jobs import RayJobs
from prefect_sweep.backends.ray.tasks import RayTasks

_TOKEN_PATH = "RAY_AUTH_TOKEN_PATH"


def connect(config: RayConfig, captured: Mapping[str, str], secrets: SecretSource) -> Backend:
    """Returns the process's one backend for this cluster, its credentials and the `mode`."""
    if config.mode == "jobs":
        return _jobs(api_of(config, captured, secrets))
    assert config.cluster_address, "it is filled in when a spec is loaded"
    token = credentials_of(config, secrets).token
    return _tasks(config.cluster_address, token, json.dumps(config.runtime_env))


def api_of(config: RayConfig, captured: Mapping[str, str], secrets: SecretSource) -> JobsApi:
    """Returns the process's one client of the Jobs API for this cluster and its credentials."""
    path = os.environ.get(_TOKEN_PATH) or captured.get(_TOKEN_PATH, "")
    return _api(config.address, credentials_of(config, secrets), config.verify, path)


@cache
def _api(address: str | None, given: Credentials, verify: bool | str, token_path: str) -> JobsApi:
    environment = {**os.environ, _TOKEN_PATH: token_path}
    return open_api(
        address, dict(given.headers) or None, verify, given.token, environment, given.login
    )


@cache
def _jobs(api: JobsApi) -> Backend:
    return RayJobs(api)


@cache
def _tasks(address: str, token: str | None, runtime_env: str) -> Backend:
    return RayTasks(address, token, json.loads(runtime_env))
