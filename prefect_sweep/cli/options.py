"""The options that every command takes, and the way to Prefect for those that need it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Parameter

from prefect_sweep.cli import terminal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.wording import command
from prefect_sweep.store import Store, open_store, runs, views
from prefect_sweep.store.runs import Run


@Parameter(name="*", group="General options")
@dataclass(frozen=True, kw_only=True)
class Common:
    """
    Args:
        store: The name of a Sweep Store block, in place of the store in the settings.
        log_level: How much to log. `debug` adds every change of a job's state.
        log_file: Also append the log to this file.
    """

    store: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_file: Path | None = None

    def start_logging(self) -> None:
        terminal.start_logging(self.log_level.upper(), self.log_file)

    def open(self) -> Store:
        """Opens the store that `--store` names, or else the one in the settings."""
        if self.store is None:
            return open_store()
        from prefect_sweep.blocks.lookup import store_named

        return store_named(self.store)

    def start(self) -> Store:
        """Starts logging, and opens the store."""
        self.start_logging()
        return self.open()


DEFAULTS = Common()


def find_run(store: Store, sweep: str, number: int | None = None, owner: str | None = None) -> Run:
    """A sweep's run of this number, or its latest. The owner is this user unless one is given."""
    with store.read() as connection:
        return runs.find(connection, owner or runs.current_owner(), sweep, number)


def chosen_jobs(store: Store, run: Run, numbers: Sequence[int]) -> set[int] | None:
    """The jobs that were named, or None for all. Raises UsageError if one does not exist."""
    if not numbers:
        return None
    # A database would refuse a number that its integers cannot hold.
    possible = {number for number in numbers if 0 < number < 2**31}
    with store.read() as connection:
        found = {job.id for job in views.list_jobs(connection, run.id, numbers=possible)}
    if missing := set(numbers) - found:
        raise UsageError(
            f"{run.name} has no job {min(missing)}; see: {command('status', run.name)}"
        )
    return found
