"""Finds saved blocks for the layers below, which know nothing of Prefect."""

import json
from pathlib import Path
from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.system import Secret as SecretBlock
from prefect.exceptions import ObjectNotFound

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.backends.ray.api import JobsApi
from prefect_sweep.backends.ray.backend import api_of
from prefect_sweep.backends.ray.config import RayConfig
from prefect_sweep.backends.ray.credentials import resolve_config
from prefect_sweep.backends.registry import to_backend
from prefect_sweep.blocks._api_errors import credentials_advice, describe_error
from prefect_sweep.blocks.backends import (
    HTCondorPool,
    LocalMachine,
    RayCluster,
    SlurmCluster,
    SSHConnection,
)
from prefect_sweep.blocks.store import SweepStore
from prefect_sweep.core.errors import SpecIssue, SweepError, UsageError, suggest
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.store import Store, open_store

_BACKENDS = {
    block.get_block_type_slug(): block
    for block in (LocalMachine, SlurmCluster, HTCondorPool, RayCluster, SSHConnection)
}


def _load(kind: type[Block], name: str) -> Any:
    """Loads a saved block by its name, with or without `type/` before that."""
    slug = kind.get_block_type_slug()
    name = name.removeprefix(f"{slug}/")
    try:
        return kind.load(name, _sync=True)  # type: ignore[call-arg]
    except Exception as error:
        if isinstance(error.__cause__, ObjectNotFound):
            raise UsageError(
                f"Prefect has no block {slug}/{name}. Save it in the UI, or check PREFECT_API_URL."
            ) from None
        # An error may repeat what the block holds, and some blocks hold secrets.
        cause = error.__cause__ or error
        holds_secrets = kind is RayCluster or kind not in _BACKENDS.values()
        why = describe_error(cause) if holds_secrets or credentials_advice(cause) else cause
        raise SweepError(f"cannot load the block {slug}/{name} from Prefect: {why}") from None


def backend_block(reference: str) -> object:
    """The saved block of a backend or an SSH connection that `type/name` names."""
    slug, _, name = reference.partition("/")
    if slug not in _BACKENDS:
        raise SpecIssue(
            f"`{slug}` is not a backend's block; {suggest(slug, _BACKENDS)}", ("backend",)
        )
    return _load(_BACKENDS[slug], name)


def secret_value(secret: Secret) -> str:
    """A secret's value, from the environment or from a saved block.

    For a Ray block, that is its token and headers as JSON.
    """
    if secret.block is None:
        return secret_from_environment(secret)
    if secret.block.startswith(f"{RayCluster.get_block_type_slug()}/"):
        block = _load(RayCluster, secret.block)
        token = block.token.get_secret_value() if block.token else None
        return json.dumps({"token": token, "headers": block.headers.get_secret_value()})
    # The block's own `get` would read text as JSON, and so turn `84213e07` into a number.
    value = _load(SecretBlock, secret.block).value.get_secret_value()
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def ray_api(name: str) -> JobsApi:
    """The Jobs API of the cluster that a saved block names."""
    config = to_backend(_load(RayCluster, name))
    assert isinstance(config, RayConfig)
    try:
        config = resolve_config(config.model_copy(update={"mode": "jobs"}), Path.cwd())
    except ValueError as error:
        raise UsageError(f"the address in the block {name} {error}") from None
    return api_of(config, {}, secret_value)


def store_named(block: str | None) -> Store:
    """The store of a saved block or, with no name, the one in the settings."""
    return open_store(_load(SweepStore, block).url.get_secret_value() if block else None)
