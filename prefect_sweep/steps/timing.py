"""How long a run's driver and wrappers wait for things."""

import math
from functools import lru_cache
from pathlib import Path

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.workspace import Timing
from prefect_sweep.core.backend_config import BackendConfig, SlurmConfig
from prefect_sweep.core.request import Request
from prefect_sweep.core.spec import Sweep
from prefect_sweep.core.units import parse_limit, parse_wait
from prefect_sweep.filesystem import is_shared

QUERY_INTERVAL = 10.0
LONGEST_QUERY_INTERVAL = 60.0
# NFS caches a directory's contents for up to a minute by default.
GRACE = 90.0

_is_shared = lru_cache(maxsize=64)(is_shared)


def query_interval(config: BackendConfig) -> float:
    """The least time between two questions to the scheduler. Local ones cost nothing."""
    if not isinstance(config, SlurmConfig):
        return 0
    return parse_wait(config.poll_interval) if config.poll_interval else QUERY_INTERVAL


def longest_outage(config: BackendConfig) -> float:
    return parse_wait(config.max_outage) if isinstance(config, SlurmConfig) else 60


def record_grace(config: BackendConfig) -> float:
    """How long an exit record may take to appear after its job has gone."""
    if not isinstance(config, SlurmConfig):
        return 0
    return parse_wait(config.grace) if config.grace else GRACE


def file_grace(config: BackendConfig, root: str) -> float:
    """How long a job's outputs may take to appear. Unless stated, only a network delays them."""
    stated = isinstance(config, SlurmConfig) and config.grace
    return record_grace(config) if stated or _is_shared(Path(root)) else 0


def wrapper_timing(
    spec: Sweep, config: BackendConfig, backend: Backend, request: Request, root: str
) -> Timing:
    limit = request.time if request.time and not backend.enforces(request.time) else None
    grace = math.ceil(file_grace(config, root))
    if not (spec.checkpoint and request.time):
        return Timing(limit, grace=grace)
    warn_after = request.time - parse_limit(spec.checkpoint.before)
    return Timing(limit, spec.checkpoint.signal, warn_after, grace)
