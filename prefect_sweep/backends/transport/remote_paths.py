"""Resolves the paths in a spec that lie on the cluster. A bad one raises ValueError."""

import os
import re
from functools import cache
from pathlib import Path

from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.transport.ssh import Connection

_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}")


@cache
def _variable(connection: Connection, name: str) -> str:
    reply = connection.run(["printenv", name], Environment({}))
    if reply.status != 0:
        raise ValueError(f"${name} is not set on {connection.host}")
    return os.fsdecode(reply.raw).removesuffix("\n")


def expand(connection: Connection, text: str) -> Path:
    """Returns a path with `~` and variables expanded as a login on the cluster has them.

    A relative path starts at the home directory there.
    """
    filled = _VARIABLE.sub(lambda match: _variable(connection, match[1] or match[2]), text)
    path = Path(_variable(connection, "HOME"), re.sub("^~(/|$)", "", filled))
    return Path(os.path.normpath(path))


@cache
def existing(connection: Connection, text: str) -> Path:
    """Returns the expanded path, which must exist on the cluster."""
    path = expand(connection, text)
    if connection.run(["test", "-e", str(path)], Environment({})).status != 0:
        raise ValueError(
            f"{path} does not exist on {connection.host}, where jobs would look for it"
        )
    return path


@cache
def program(connection: Connection, name: str) -> Path:
    """Returns the path of a program on the PATH of a login on the cluster."""
    reply = connection.run(["bash", "-c", 'type -P -- "$0"', name], Environment({}))
    if reply.status != 0:
        raise ValueError(f"`{name}` is not on PATH on {connection.host}")
    return Path(os.fsdecode(reply.raw).removesuffix("\n"))
