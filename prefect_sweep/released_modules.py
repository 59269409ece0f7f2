"""Keeps the module paths of earlier releases importable, for what users have stored.

A pickle names each class by its module, and Prefect pickles the results of flows and tasks. A
deployment can name its flow by its module too. Both outlive an upgrade, so a module that has moved
is still found under its old name. Our own code never uses these names.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PREFIX = "prefect_sweep."
# Each released module, with those that now hold its classes and flows.
_MOVED = {
    "core.backend_config": (
        "core.spec.backend",
        *(f"backends.{kind}.config" for kind in ("local", "slurm", "htcondor", "ray")),
    ),
    "core.fields": ("core.spec.fields",),
    "core.lifecycle": ("core.jobs.lifecycle",),
    "core.measuring": ("core.spec.measuring",),
    "core.packing": ("core.jobs.packing",),
    "core.resources": ("core.spec.resources",),
    "core.retry": ("core.jobs.retry",),
    "core.series": ("core.spec.series",),
    "core.sources": ("core.spec.sources",),
    "core.spec": ("core.spec.sweep",),
    "core.statistics": ("core.analysis.statistics",),
    "flows.cancellation": ("flows.hooks",),
    "flows.ledger": ("flows.sync_ledger",),
    "flows.queue": ("flows.advance_queue",),
    "flows.sweep": ("flows.run_sweep",),
    "tasks.jobs": ("tasks.run_job",),
    "tasks.results": ("tasks.write_results",),
}


def moved_name(old_module: str, name: str) -> object:
    """What a released module had under this name. Raises AttributeError, as a module would."""
    if not name.startswith("__"):
        for new in _MOVED[old_module.removeprefix(_PREFIX)]:
            module = import_module(_PREFIX + new)
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {old_module!r} has no attribute {name!r}")


class _Finder(MetaPathFinder, Loader):
    """Python asks it last, and so only for a module that has no file."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.startswith(_PREFIX) and fullname.removeprefix(_PREFIX) in _MOVED:
            return ModuleSpec(fullname, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: moved_name(module.__name__, name)


def keep_importable() -> None:
    sys.meta_path.append(_Finder())
