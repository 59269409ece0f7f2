"""Parameter sweeps from one YAML file, run once and measured properly.

The public interface is what this module exports, with `prefect_sweep.flows`,
`prefect_sweep.tasks` and `prefect_sweep.blocks`. Every other module is internal.
"""

from prefect_sweep.core.errors import SpecError, SweepError
from prefect_sweep.core.results import (
    JobFailed,
    JobResult,
    PointResult,
    SweepFailed,
    SweepResult,
    Winner,
)
from prefect_sweep.core.spec import Sweep

__all__ = [
    "JobFailed",
    "JobResult",
    "PointResult",
    "SpecError",
    "Sweep",
    "SweepError",
    "SweepFailed",
    "SweepResult",
    "Winner",
]
