"""The Prefect tasks that sweeps are made of, for use in your own flows too."""

from prefect_sweep.tasks.run_job import run_job
from prefect_sweep.tasks.write_results import write_results

__all__ = ["run_job", "write_results"]
