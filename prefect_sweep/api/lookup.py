"""Finds saved blocks. Importing Prefect takes over a second, so only a block's name does that."""

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.store import Store, open_store


def backend_block(reference: str) -> object:
    """The saved block that `type/name` names."""
    from prefect_sweep.blocks import lookup

    return lookup.backend_block(reference)


def secret_value(secret: Secret) -> str:
    """A secret's value, from the environment or from a saved block."""
    if secret.block is None:
        return secret_from_environment(secret)
    from prefect_sweep.blocks import lookup

    return lookup.secret_value(secret)


def store_named(block: str | None) -> Store:
    """The store of a saved block or, with no name, the one in the settings."""
    if block is None:
        return open_store()
    from prefect_sweep.blocks import lookup

    return lookup.store_named(block)
