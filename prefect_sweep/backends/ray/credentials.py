"""Finds the credentials of a Ray backend, without a secret ever entering a stored spec.

A secret that the spec only refers to is looked up whenever it is needed. One that was written as a
value is taken out of the config by `resolve_config`, and kept in this process's memory. Another
process finds it again only if it came from a saved block.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.backends.ray.access import Credentials, ambient_address
from prefect_sweep.backends.ray.config import RayConfig
from prefect_sweep.backends.ray.values import head_address, split_password
from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.files import input_files

BLOCK = "ray-cluster/"

# Secrets that were given as values, by the cluster that they are for. They end with the process.
_held: dict[object, Credentials] = {}


def _cluster_key(config: RayConfig) -> object:
    return config.cluster_address or config.address, config.block


def resolve_config(config: RayConfig, base: Path) -> RayConfig:
    """Returns the config as a run stores it, with its address and paths complete.

    Secrets that were given as values move from the config to `_held`. Paths start at `base`.
    """
    changes: dict[str, Any] = {"runtime_env": _with_paths(config.runtime_env, base)}
    if isinstance(config.verify, str):
        changes["verify"] = str(input_files.expand_path(config.verify, base))
    values = {
        name: value.get_secret_value()
        for name, value in config.headers.items()
        if isinstance(value, SecretStr)
    }
    token = config.token.get_secret_value() if isinstance(config.token, SecretStr) else None
    changes["headers"] = {
        name: value for name, value in config.headers.items() if name not in values
    }
    changes["token"] = None if token is not None else config.token
    login = None
    try:
        if config.mode == "tasks":
            changes["address"] = None
            changes["cluster_address"] = config.cluster_address or _ambient_head()
        else:
            changes["address"], login = split_password(config.address or _ambient_dashboard())
            changes["cluster_address"] = None
    except ValueError as error:
        key = "cluster_address" if config.mode == "tasks" else "address"
        raise SpecIssue(str(error), ("backend", key)) from None
    config = config.model_copy(update=changes)
    if token or values or login or not config.block:
        _held[_cluster_key(config)] = Credentials(token, tuple(values.items()), login)
    return config


def _ambient_head() -> str:
    if not (address := os.environ.get("RAY_ADDRESS")):
        raise ValueError(
            "is needed for `mode: tasks`; write the head's host:port or ray://host:port"
        )
    return head_address(address)


def _ambient_dashboard() -> str:
    if not (address := ambient_address()):
        raise ValueError("is needed; write the dashboard's, like http://head:8265")
    return address


def _with_paths(environment: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Returns a runtime environment in which the names of local files start at `base`."""

    def absolute(item: object) -> object:
        return str(base / item) if isinstance(item, str) and (base / item).exists() else item

    found = dict(environment)
    for key in found.keys() & {"pip", "uv", "conda"}:
        found[key] = absolute(found[key])
    if isinstance(found.get("py_modules"), list):
        found["py_modules"] = [absolute(item) for item in found["py_modules"]]
    return found


def read_block_again(config: RayConfig, secrets: SecretSource) -> None:
    """Replaces the secrets that are held for a config with those that its block has now."""
    if not config.block:
        return
    held = _held.get(_cluster_key(config), Credentials())
    saved = json.loads(secrets(Secret(block=BLOCK + config.block)))
    headers = dict(held.headers or ()) | saved["headers"]
    token = saved["token"] or held.token
    _held[_cluster_key(config)] = Credentials(token, tuple(headers.items()), held.login)


def credentials_of(config: RayConfig, secrets: SecretSource) -> Credentials:
    """Returns a resolved config's secrets: those held or in its block, and those it refers to."""
    if _cluster_key(config) not in _held:
        read_block_again(config, secrets)
    held = _held.get(_cluster_key(config), Credentials())
    named = (
        (name, secrets(value))
        for name, value in config.headers.items()
        if isinstance(value, Secret)
    )
    token = secrets(config.token) if isinstance(config.token, Secret) else held.token
    headers = (*(held.headers or ()), *named)
    return Credentials(token, headers or None, held.login)
