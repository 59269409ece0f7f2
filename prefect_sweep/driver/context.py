"""What a driver works with. Tests put a model scheduler, file system and clock in here."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.connect import connect, workspace_of
from prefect_sweep.backends.environment import SecretSource, secret_from_environment
from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.driver.live import LiveCache
from prefect_sweep.store import Store
from prefect_sweep.store.runs import Run


@dataclass(frozen=True)
class DriverContext:
    """Everything outside that a driver touches."""

    store: Store
    backend: Backend
    secrets: SecretSource = secret_from_environment
    workspace: Workspace = field(default_factory=Workspace)
    clock: Callable[[], float] = time.time
    live: LiveCache = field(default_factory=LiveCache)


def context_of(store: Store, run: Run, secrets: SecretSource) -> DriverContext:
    """The real scheduler and files of a run."""
    backend = connect(run.backend, run.environment, secrets)
    return DriverContext(store, backend, cache(secrets), workspace_of(run.backend, backend))
