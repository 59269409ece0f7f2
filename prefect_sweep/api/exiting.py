"""Runs hooks when the program ends, while they can still start and wait for threads."""

import concurrent.futures.thread  # noqa: F401 - its own hook must come first, so as to run last
import os
import sys
import threading
from collections.abc import Callable

# Each is given the class of the exception that has ended the program, if one has.
Hook = Callable[[type[BaseException] | None], None]

_hooks: set[Hook] = set()


def call_at_exit(hook: Hook) -> None:
    _hooks.add(hook)


def forget(hook: Hook) -> None:
    _hooks.discard(hook)


def _run_hooks() -> None:
    for hook in _hooks.copy():
        hook(getattr(sys, "last_type", None))


# Python's own executors use this hook too. By the time of `atexit`, no thread can be started.
threading._register_atexit(_run_hooks)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_hooks.clear)
