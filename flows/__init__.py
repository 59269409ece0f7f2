"""The Prefect flows, and the hook that cancels a flow run's jobs."""

from prefect_sweep.flows.cancellation import cancel_jobs
from prefect_sweep.flows.ledger import sync_ledger
from prefect_sweep.flows.queue import advance_queue
from prefect_sweep.flows.sweep import run_sweep

__all__ = ["advance_queue", "cancel_jobs", "run_sweep", "sync_ledger"]
