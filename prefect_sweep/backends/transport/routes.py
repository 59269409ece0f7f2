"""The process's one transport, SSH connection and mirror for each host."""

from functools import cache

from prefect_sweep.backends.transport.commands import LocalTransport, Transport
from prefect_sweep.backends.transport.mirror import Mirror
from prefect_sweep.backends.transport.ssh import Connection
from prefect_sweep.core.spec.backend import SSH
from prefect_sweep.settings import read_settings


def transport_to(ssh: SSH | None) -> Transport:
    """Returns the way to run a scheduler's commands: on a login node or, with None, here."""
    return connection_to(ssh) if ssh else LocalTransport(read_settings().command_timeout)


@cache
def connection_to(ssh: SSH) -> Connection:
    """Returns the process's one connection to a login node. It logs in at its first call."""
    return Connection(ssh, read_settings().command_timeout)


@cache
def mirror_of(ssh: SSH) -> Mirror:
    """Returns the process's one workspace for the runs behind a login node."""
    return Mirror(connection_to(ssh))
