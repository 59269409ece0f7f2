"""Parameter sweeps from one YAML file, run once and measured properly.

The public interface is what this module exports, with `prefect_sweep.flows`,
`prefect_sweep.tasks` and `prefect_sweep.blocks`. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from prefect_sweep import released_modules

if TYPE_CHECKING:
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

released_modules.keep_importable()


def __getattr__(name: str) -> object:
    """Imports a public name on its first use.

    Importing this package then costs nothing, and `__main__.py` can turn the garbage collector off
    before the slow imports.
    """
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (
        import_module(f"{__name__}.core.{part}") for part in ("errors", "spec.sweep", "results")
    )
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
