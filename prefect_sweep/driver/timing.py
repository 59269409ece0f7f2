"""How long a run's driver and wrappers wait for things."""

import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from prefect_sweep.backends.base import Backend, Batch
from prefect_sweep.backends.workspace import Limits
from prefect_sweep.core.spec.backend import (
    BackendConfig,
    ClusterSettings,
    HTCondorConfig,
    RayConfig,
    is_attached,
    query_interval,
    ssh_of,
    transfers_files,
)
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.units import parse_limit, parse_size, parse_wait
from prefect_sweep.files.mounts import is_shared

LONGEST_QUERY_INTERVAL = 60.0
# NFS caches a directory's contents for up to a minute by default.
GRACE = 90.0
# A Ray job's files are in its log when it ends, so this only bridges a log that cannot be had.
_RAY_GRACE = 20.0
# How often files may be read that take a round trip, and an event log that does not.
_MIRROR_INTERVAL, _EVENT_LOG_INTERVAL = 3.0, 1.0
# In query intervals: how often a job that is held for its credentials tries them again.
_CREDENTIALS_EVERY = 30

_is_shared = lru_cache(maxsize=64)(is_shared)


def sync_interval(config: BackendConfig) -> float:
    return min(query_interval(config), _MIRROR_INTERVAL if ssh_of(config) else 0)


def look_interval(config: BackendConfig) -> float:
    """The least time between two observations. HTCondor's seldom reach its schedd."""
    if not isinstance(config, HTCondorConfig):
        return query_interval(config)
    return min(query_interval(config), max(sync_interval(config), _EVENT_LOG_INTERVAL))


def release_delay(spec: Sweep, config: BackendConfig, for_credentials: bool) -> float:
    if for_credentials:
        return _CREDENTIALS_EVERY * query_interval(config)
    return max(parse_wait(spec.retries.delay), query_interval(config))


def longest_outage(config: BackendConfig) -> float:
    return parse_wait(config.max_outage) if isinstance(config, ClusterSettings) else 60


def record_grace(config: BackendConfig) -> float:
    """How long an exit record may take to appear after its job has gone."""
    if is_attached(config) or not isinstance(config, ClusterSettings):
        return 0
    default = _RAY_GRACE if isinstance(config, RayConfig) else GRACE
    return parse_wait(config.grace) if config.grace else default


def file_grace(config: BackendConfig, root: str) -> float:
    """How long a job's outputs may take to appear. Unless stated, only a network delays them."""
    if isinstance(config, ClusterSettings) and config.grace:
        return record_grace(config)
    late = not (ssh_of(config) or transfers_files(config)) and _is_shared(Path(root))
    return record_grace(config) if late else 0


def fetch_limit(config: BackendConfig) -> int:
    """In bytes."""
    return parse_size(config.fetch_limit) * 2**20 if isinstance(config, ClusterSettings) else 0


def wrapper_limits(spec: Sweep, config: BackendConfig, backend: Backend, batch: Batch) -> Limits:
    request = batch.request
    limit = request.time if batch.role or not backend.enforces(request.time or 0) else None
    grace = math.ceil(file_grace(config, batch.root))
    least_peak = spec.seeks_winner or not batch.role
    limits = Limits(limit, grace=grace, least_peak=least_peak, largest=fetch_limit(config))
    if not (spec.checkpoint and request.time):
        return limits
    warn_after = request.time - parse_limit(spec.checkpoint.before)
    return replace(limits, warning=spec.checkpoint.signal, warn_after=warn_after)
