"""What a spec may hold. `sweep.py` has its top-level keys."""

from prefect_sweep.released_modules import moved_name

# This package was one module in release 0.1.0, and pickles name these classes by it.
_RELEASED = ("Checkpoint", "Input", "JobFolders", "Sweep")


def __getattr__(name: str) -> object:
    if name in _RELEASED:
        return moved_name(__name__, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
