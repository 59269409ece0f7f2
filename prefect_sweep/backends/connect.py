"""The schedulers, and the files through which jobs report back.

Each scheduler is imported when it is used, so that a command starts sooner.
"""

import socket
from collections.abc import Mapping
from functools import cache

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.environment import (
    ADDRESS,
    SecretSource,
    restore,
    secret_from_environment,
)
from prefect_sweep.backends.transport.commands import LocalTransport, Transport
from prefect_sweep.backends.transport.mirror import Mirror
from prefect_sweep.backends.transport.ssh import Connection
from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.core.spec.backend import (
    SSH,
    BackendConfig,
    HTCondorConfig,
    RayConfig,
    SlurmConfig,
    query_interval,
    runs_tasks,
    ssh_of,
)
from prefect_sweep.settings import read_settings

Address = tuple[tuple[str, str], ...]


def target_of(config: BackendConfig) -> str:
    """Login nodes rotate, so only a local run belongs to one host."""
    if ssh := ssh_of(config):
        return f"{config.type}@{ssh.host}"
    if runs_tasks(config):
        return "ray-tasks"
    return f"local:{socket.gethostname()}" if config.type == "local" else config.type


def connect(
    config: BackendConfig,
    captured: Mapping[str, str],
    secrets: SecretSource = secret_from_environment,
) -> Backend:
    """The process's one backend for this way of reaching a scheduler."""
    ssh = ssh_of(config)
    address = () if ssh else tuple((name, captured[name]) for name in ADDRESS if name in captured)
    if isinstance(config, SlurmConfig):
        return _slurm(ssh, address, config.options.get("clusters"))
    if isinstance(config, HTCondorConfig):
        return _htcondor(ssh, address, query_interval(config))
    if isinstance(config, RayConfig):
        from prefect_sweep.backends.ray.backend import connect

        return connect(config, captured, secrets)
    return _local()


def workspace_of(config: BackendConfig, backend: Backend) -> Workspace:
    if isinstance(config, RayConfig):
        from prefect_sweep.backends.ray.backend import workspace_of

        return workspace_of(backend)
    return mirror_of(ssh) if (ssh := ssh_of(config)) else Workspace()


def transport_to(ssh: SSH | None) -> Transport:
    return connection_to(ssh) if ssh else LocalTransport(read_settings().command_timeout)


@cache
def connection_to(ssh: SSH) -> Connection:
    return Connection(ssh, read_settings().command_timeout)


@cache
def mirror_of(ssh: SSH) -> Mirror:
    return Mirror(connection_to(ssh))


@cache
def _local() -> Backend:
    from prefect_sweep.backends.local.backend import Local

    return Local()


@cache
def _slurm(ssh: SSH | None, address: Address, cluster: str | None) -> Backend:
    from prefect_sweep.backends.slurm.backend import Slurm

    return Slurm(transport_to(ssh), restore(dict(address)), cluster)


@cache
def _htcondor(ssh: SSH | None, address: Address, interval: float) -> Backend:
    from prefect_sweep.backends.htcondor.backend import HTCondor

    return HTCondor(transport_to(ssh), restore(dict(address)), interval)
