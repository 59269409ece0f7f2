"""The Prefect tasks that sweeps are made of, for use in your own flows too."""

from prefect_sweep.tasks.jobs import run_job
from prefect_sweep.tasks.results import write_results

__all__ = ["run_job", "write_results"]
