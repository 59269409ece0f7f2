"""Parameter sweeps from one YAML file, run once and measured properly.

The public interface is what this module exports, with `prefect_sweep.flows`,
`prefect_sweep.tasks` and `prefect_sweep.blocks`. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from prefect_sweep import released_modules

if TYPE_CHECKING:
    from prefect_sweep.api.executor import SweepExecutor
    from prefect_sweep.api.options import job_options
    from prefect_sweep.api.sweeps import SweepHandle, load_result, start_sweep
    from prefect_sweep.core.errors import SpecError, SweepError
    from prefect_sweep.core.results import (
        JobFailed,
        JobResult,
        PointResult,
        SweepFailed,
        SweepResult,
        Winner,
    )
    from prefect_sweep.core.spec.sweep import Sweep
    from prefect_sweep.tasks.task_runner import SweepTaskRunner

__all__ = [
    "JobFailed",
    "JobResult",
    "PointResult",
    "SpecError",
    "Sweep",
    "SweepError",
    "SweepExecutor",
    "SweepFailed",
    "SweepHandle",
    "SweepResult",
    "SweepTaskRunner",
    "Winner",
    "job_options",
    "load_result",
    "start_sweep",
]
# The modules that hold those names, with the quickest to import first.
_MODULES = (
    *("core.errors", "core.spec.sweep", "core.results"),
    *("api.options", "api.sweeps", "api.executor", "tasks.task_runner"),
)

released_modules.keep_importable()


def __getattr__(name: str) -> object:
    """Imports a public name on its first use.

    Importing this package then costs nothing, and `__main__.py` can turn the garbage collector off
    before the slow imports.
    """
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
