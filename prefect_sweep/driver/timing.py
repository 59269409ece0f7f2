"""How long a run's driver and wrappers wait for things, in seconds."""

from functools import lru_cache
from pathlib import Path

from prefect_sweep.backends.batch import Batch
from prefect_sweep.core.jobs.verdict import NodeEvidence
from prefect_sweep.core.spec.backend import BackendConfig, ClusterSettings, ssh_of
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.units import parse_size, parse_wait
from prefect_sweep.files.mounts import is_shared

LONGEST_QUERY_INTERVAL = 60.0
# In seconds: how often the files behind SSH may be fetched.
_MIRROR_INTERVAL = 3.0
# In query intervals: how often a job that is held for its credentials tries them again.
_CREDENTIALS_EVERY = 30

# In seconds: a success of any length may wait this long for the scheduler's word.
_SHORT_WAIT = 2.0
# In MiB: a command that has stayed below this is hardly killed for its memory.
_LITTLE_MEMORY = 100

_is_shared = lru_cache(maxsize=64)(is_shared)


def sync_interval(config: BackendConfig) -> float:
    """The least time between two readings of the nodes' files. Only SSH makes those costly."""
    if ssh_of(config):
        return min(config.query_interval, _MIRROR_INTERVAL)
    return 0


def look_interval(config: BackendConfig) -> float:
    """The least time between two calls of `Backend.observe`."""
    if config.cheap_look_interval is None:
        return config.query_interval
    return min(config.query_interval, max(sync_interval(config), config.cheap_look_interval))


def release_delay(plan: StoredPlan, for_credentials: bool) -> float:
    """How long a held job waits before it is released to try again."""
    if for_credentials:
        return _CREDENTIALS_EVERY * plan.backend.query_interval
    return max(parse_wait(plan.retries.delay), plan.backend.query_interval)


def is_worth_checking(plan: StoredPlan, evidence: NodeEvidence) -> bool:
    """Whether a success waits for the next query, in case the scheduler has cut the job short.

    That costs no call, but up to one `query_interval`. So a brief and small job is judged by its
    logs alone, and so is a function, which has shown by returning that it was not cut short.
    """
    record = evidence.record
    if evidence.signalled_step:
        return True
    if not record or plan.function:
        return False
    if (record.peak_memory or 0) >= _LITTLE_MEMORY:
        return True
    return max(record.wall_time or 0, _SHORT_WAIT) >= plan.backend.query_interval


def longest_outage(config: BackendConfig) -> float:
    """How long a silent scheduler, or a locked store, is waited for."""
    return parse_wait(config.max_outage) if isinstance(config, ClusterSettings) else 60


def record_grace(config: BackendConfig) -> float:
    """How long an exit record may take to appear after its job has gone."""
    if config.is_attached or not isinstance(config, ClusterSettings):
        return 0
    return parse_wait(config.grace) if config.grace else config.default_grace


def file_grace(config: BackendConfig, root: str) -> float:
    """How long a file that a node has written under `root` may take to show.

    Unless the spec sets `grace`, that is no time at all, but on a network file system.
    """
    if isinstance(config, ClusterSettings) and config.grace:
        return record_grace(config)
    if ssh_of(config) or config.transfers_files or not _is_shared(Path(root)):
        return 0
    return record_grace(config)


def output_grace(config: BackendConfig, batch: Batch) -> float:
    """How long the driver waits for a file that is missing after a success."""
    if batch.remote and not batch.request.transfer:
        return record_grace(config)  # we cannot tell what kind of file system a login node has
    return file_grace(config, batch.root)


def fetch_limit(config: BackendConfig) -> int:
    """The size in bytes of the largest file that is copied back from a cluster."""
    return parse_size(config.fetch_limit) * 2**20 if isinstance(config, ClusterSettings) else 0
