"""A sweep's progress bar, in a notebook's cell or in a terminal."""

import html
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from prefect_sweep.core.jobs.lifecycle import ENDED, State
from prefect_sweep.core.wording import describe_states


def terminal_bar(console: Console) -> Progress:
    """A bar that vanishes when it is stopped."""
    words = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), words)
    return Progress(*columns, console=console, transient=True, refresh_per_second=2)


def _is_in_notebook() -> bool:
    ipython: Any = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressBar:
    """A notebook shows it in the cell that made it. A terminal shows it only during `waiting`.

    There it would otherwise get in the way of whatever is typed or printed meanwhile.
    """

    def __init__(self, sweep: str) -> None:
        self._sweep = sweep
        self._counts: Mapping[State, int] = {}
        self._bar = terminal_bar(Console(stderr=True, force_jupyter=False))
        self._task = self._bar.add_task(f"{sweep}: starting", total=None)
        self._cell: Any = None
        if _is_in_notebook():
            display = sys.modules["IPython.display"].display
            self._cell = display(_for_cell(f"{sweep}: starting", 0, 1), raw=True, display_id=True)

    def update(self, counts: Mapping[State, int]) -> None:
        total = sum(counts.values())
        if counts == self._counts or not total:
            return
        self._counts = counts
        words = f"{self._sweep}: {describe_states(counts)}"
        done = sum(counts[state] for state in ENDED)
        self._bar.update(self._task, completed=done, total=total, description=words)
        if self._cell:
            self._cell.update(_for_cell(words, done, total), raw=True)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if self._cell or not sys.stderr.isatty():
            yield
            return
        with self._bar:
            yield


def _for_cell(words: str, done: int, total: int) -> dict[str, str]:
    """The bar as the browser's own element, which needs no widgets, and as text."""
    bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(words)}'
    return {"text/html": bar, "text/plain": words}
