"""What the wrapper on a node is told beside its recipe: time limits, `scratch` and `keep`."""

import math
from dataclasses import replace

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.workspace import Limits
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.units import parse_limit
from prefect_sweep.driver import timing


def wrapper_limits(
    plan: StoredPlan, config: BackendConfig, backend: Backend, batch: Batch
) -> Limits:
    """The limits that the wrapper keeps to, for the jobs of a batch."""
    time = batch.request.time
    has_own_allocation = batch.is_submitted and batch.holds_jobs
    scheduler_keeps_time = has_own_allocation and backend.enforces(time or 0)
    limits = Limits(
        limit=None if scheduler_keeps_time else time,
        grace=math.ceil(timing.file_grace(config, batch.root)),
        least_peak=plan.compares_points or has_own_allocation,
        largest=timing.fetch_limit(config),
        scratch=_scratch(plan, batch),
        keep=_kept_on_node(plan, batch),
        keeps_outputs=plan.keep != "failures",
    )
    if not (plan.checkpoint and time):
        return limits
    warn_after = time - parse_limit(plan.checkpoint.before)
    return replace(limits, warning=plan.checkpoint.signal, warn_after=warn_after)


def _scratch(plan: StoredPlan, batch: Batch) -> str | None:
    if isinstance(plan.scratch, str):
        return plan.scratch
    # A job whose files the scheduler carries runs in the node's own storage already.
    return "true" if plan.scratch and not batch.request.transfer else None


def _kept_on_node(plan: StoredPlan, batch: Batch) -> tuple[str, ...] | None:
    """Under `keep: failures` a node trims only what would travel. The driver drops the rest."""
    travels = plan.scratch or batch.remote or batch.request.transfer
    if plan.keep == "all" or (plan.keep == "failures" and not travels):
        return None
    return tuple(plan.match_baseline.files) if plan.match_baseline else ()
