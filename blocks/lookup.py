"""Finds saved blocks for the layers below, which know nothing of Prefect."""

from typing import Any

from prefect.blocks.core import Block
from prefect.blocks.system import Secret as SecretBlock
from prefect.exceptions import ObjectNotFound

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.blocks.backends import HTCondorPool, LocalMachine, SlurmCluster, SSHConnection
from prefect_sweep.blocks.store import SweepStore
from prefect_sweep.core.errors import Mistake, SweepError, UsageError, suggest
from prefect_sweep.core.spec import Secret
from prefect_sweep.store import Store, open_store

_BACKENDS = {
    block.get_block_type_slug(): block
    for block in (LocalMachine, SlurmCluster, HTCondorPool, SSHConnection)
}


def _load(kind: type[Block], name: str) -> Any:
    slug = kind.get_block_type_slug()
    name = name.removeprefix(f"{slug}/")
    try:
        return kind.load(name, _sync=True)  # type: ignore[call-arg]
    except Exception as error:
        if isinstance(error.__cause__, ObjectNotFound):
            raise UsageError(
                f"Prefect has no block {slug}/{name}. Save it in the UI, or check PREFECT_API_URL."
            ) from None
        # Only our backends' blocks are sure to hold nothing secret for an error to repeat.
        cause = error.__cause__ or error
        why = cause if kind in _BACKENDS.values() else type(cause).__name__
        raise SweepError(f"cannot load the block {slug}/{name} from Prefect: {why}") from None


def backend_block(reference: str) -> object:
    slug, _, name = reference.partition("/")
    if slug not in _BACKENDS:
        raise Mistake(
            f"`{slug}` is not a backend's block; {suggest(slug, _BACKENDS)}", ("backend",)
        )
    return _load(_BACKENDS[slug], name)


def secret_value(secret: Secret) -> str:
    if secret.block is None:
        return secret_from_environment(secret)
    return str(_load(SecretBlock, secret.block).get())


def store_named(block: str | None) -> Store:
    """The store of a saved block or, with no name, the one in the settings."""
    return open_store(_load(SweepStore, block).url.get_secret_value() if block else None)
