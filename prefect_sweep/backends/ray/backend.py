"""The process's one backend for each way of reaching a Ray cluster."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.backends.ray.access import Credentials, api_at, locate
from prefect_sweep.backends.ray.api import JobsApi
from prefect_sweep.backends.ray.config import RayConfig
from prefect_sweep.backends.ray.credentials import credentials_of, read_block_again
from prefect_sweep.backends.ray.dashboard import Endpoint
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
    given = credentials_of(config, secrets)
    return _api(_Route(config.address, given, config.verify, path, config, secrets))


@dataclass(frozen=True)
class _Route:
    """One way to a cluster. `config` and `secrets` only serve to read `given` again."""

    address: str | None
    given: Credentials
    verify: bool | str
    token_path: str
    config: RayConfig = field(compare=False)
    secrets: SecretSource = field(compare=False)


@cache
def _api(route: _Route) -> JobsApi:
    is_first = True

    def endpoint() -> Endpoint:
        nonlocal is_first
        given = route.given
        if not is_first:
            read_block_again(route.config, route.secrets)
            given = credentials_of(route.config, route.secrets)
        is_first = False
        return locate(route.address, given, {**os.environ, _TOKEN_PATH: route.token_path})

    return api_at(endpoint, route.verify)


@cache
def _jobs(api: JobsApi) -> Backend:
    return RayJobs(api)


@cache
def _tasks(address: str, token: str | None, runtime_env: str) -> Backend:
    return RayTasks(address, token, json.loads(runtime_env))
