"""The Prefect flows, and the hook that cancels a flow run's jobs."""

from prefect_sweep.flows.advance_queue import advance_queue
from prefect_sweep.flows.hooks import cancel_jobs
from prefect_sweep.flows.run_sweep import run_sweep
from prefect_sweep.flows.sync_ledger import sync_ledger

__all__ = ["advance_queue", "cancel_jobs", "run_sweep", "sync_ledger"]
