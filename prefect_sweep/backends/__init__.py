"""The schedulers, and the files through which jobs report back."""

import socket
from collections.abc import Mapping
from functools import cache

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.environment import SLURM_ADDRESS, restore
from prefect_sweep.backends.local import Local
from prefect_sweep.backends.slurm import Slurm
from prefect_sweep.backends.transport import LocalTransport
from prefect_sweep.core.backend_config import BackendConfig, SlurmConfig
from prefect_sweep.settings import read_settings


def target_of(config: BackendConfig) -> str:
    """Login nodes rotate, so only a local run belongs to one host."""
    return f"local:{socket.gethostname()}" if config.type == "local" else config.type


def connect(config: BackendConfig, captured: Mapping[str, str]) -> Backend:
    """The process's one backend for this way of reaching a scheduler."""
    if not isinstance(config, SlurmConfig):
        return _local()
    address = tuple((name, captured[name]) for name in ("PATH", *SLURM_ADDRESS) if name in captured)
    return _slurm(config.options.get("clusters"), address)


@cache
def _local() -> Backend:
    return Local()


@cache
def _slurm(cluster: str | None, address: tuple[tuple[str, str], ...]) -> Backend:
    return Slurm(LocalTransport(read_settings().command_timeout), restore(dict(address)), cluster)
