"""From a backend's config to its scheduler, and to the files of its jobs."""

import socket
from collections.abc import Mapping
from pkgutil import resolve_name

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.environment import SecretSource, secret_from_environment
from prefect_sweep.backends.registry import BACKENDS
from prefect_sweep.backends.transport.routes import mirror_of
from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.core.spec.backend import BackendConfig, ssh_of


def connect(
    config: BackendConfig,
    captured: Mapping[str, str],
    secrets: SecretSource = secret_from_environment,
) -> Backend:
    """Returns the process's one backend for this way of reaching a scheduler.

    `captured` holds the variables that the run has stored. Runs that get the same object share one
    driver, and so one query.
    """
    backend: Backend = resolve_name(f"{BACKENDS[config.type]}.backend:connect")(
        config, captured, secrets
    )
    return backend


def workspace_of(config: BackendConfig, backend: Backend) -> Workspace:
    """Returns the workspace through which the driver writes and reads this backend's batches."""
    if own := backend.own_workspace():
        return own
    if ssh := ssh_of(config):
        return mirror_of(ssh)
    return Workspace()


def target_of(config: BackendConfig) -> str:
    """Returns the name of a run's target, such as `local:laptop`, `slurm` or `slurm@login`.

    Login nodes rotate, so a cluster's name does not hold the name of the host that we run on.
    """
    if ssh := ssh_of(config):
        return f"{config.target_name}@{ssh.host}"
    if config.runs_here:
        return f"{config.target_name}:{socket.gethostname()}"
    return config.target_name
