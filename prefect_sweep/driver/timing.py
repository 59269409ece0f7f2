"""How long a run's driver and wrappers wait for things."""

import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.workspace import Limits
from prefect_sweep.core.spec.backend import BackendConfig, ClusterSettings, ssh_of
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.units import parse_limit, parse_size, parse_wait
from prefect_sweep.files.mounts import is_shared

LONGEST_QUERY_INTERVAL = 60.0
# In seconds: how often the files behind SSH may be fetched.
_MIRROR_INTERVAL = 3.0
# In query intervals: how often a job that is held for its credentials tries them again.
_CREDENTIALS_EVERY = 30

_is_shared = lru_cache(maxsize=64)(is_shared)


def sync_interval(config: BackendConfig) -> float:
    return min(config.query_interval, _MIRROR_INTERVAL if ssh_of(config) else 0)


def look_interval(config: BackendConfig) -> float:
    """The least time between two observations."""
    if config.cheap_look_interval is None:
        return config.query_interval
    return min(config.query_interval, max(sync_interval(config), config.cheap_look_interval))


def release_delay(plan: StoredPlan, config: BackendConfig, for_credentials: bool) -> float:
    if for_credentials:
        return _CREDENTIALS_EVERY * config.query_interval
    return max(parse_wait(plan.retries.delay), config.query_interval)


def longest_outage(config: BackendConfig) -> float:
    return parse_wait(config.max_outage) if isinstance(config, ClusterSettings) else 60


def record_grace(config: BackendConfig) -> float:
    """How long an exit record may take to appear after its job has gone."""
    if config.is_attached or not isinstance(config, ClusterSettings):
        return 0
    return parse_wait(config.grace) if config.grace else config.default_grace


def file_grace(config: BackendConfig, root: str) -> float:
    """How long a job's outputs may take to appear. Unless stated, only a network delays them."""
    if isinstance(config, ClusterSettings) and config.grace:
        return record_grace(config)
    late = not (ssh_of(config) or config.transfers_files) and _is_shared(Path(root))
    return record_grace(config) if late else 0


def fetch_limit(config: BackendConfig) -> int:
    """In bytes."""
    return parse_size(config.fetch_limit) * 2**20 if isinstance(config, ClusterSettings) else 0


def wrapper_limits(
    plan: StoredPlan, config: BackendConfig, backend: Backend, batch: Batch
) -> Limits:
    request = batch.request
    limit = (
        request.time
        if (not batch.is_submitted) or not backend.enforces(request.time or 0)
        else None
    )
    grace = math.ceil(file_grace(config, batch.root))
    least_peak = plan.seeks_winner or batch.is_submitted
    limits = Limits(limit, grace=grace, least_peak=least_peak, largest=fetch_limit(config))
    if not (plan.checkpoint and request.time):
        return limits
    warn_after = request.time - parse_limit(plan.checkpoint.before)
    return replace(limits, warning=plan.checkpoint.signal, warn_after=warn_after)
