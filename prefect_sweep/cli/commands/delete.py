"""The `delete` command."""

from loguru import logger

from prefect_sweep.api.lookup import secret_value
from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.wording import count
from prefect_sweep.service import advance
from prefect_sweep.service.delete import (
    delete_runs,
    directories_of,
    refuse_active,
    remote_directories_of,
)
from prefect_sweep.store import runs


def delete(
    sweep: str, /, *, yes: bool = False, keep_remote: bool = False, common: Common = DEFAULTS
) -> None:
    """Remove every run of a sweep from the store, and their directories.

    Args:
        sweep: The sweep's name.
        yes: Do not ask first.
        keep_remote: Leave the directories behind SSH, as you must if that cluster is gone.
    """
    store = common.start()
    with store.read() as connection:
        sweep_runs = runs.named(connection, runs.current_owner(), sweep)
    sweep_runs = [
        advance.catch_up(store, run, secret_value) if run.is_active else run for run in sweep_runs
    ]
    refuse_active(sweep_runs)
    if not yes:
        directories = list(map(str, directories_of(store, sweep_runs)))
        remote = {} if keep_remote else remote_directories_of(store, sweep_runs)
        directories += [f"{path} on {run.target}" for path, run in remote.items()]
        terminal.errors.print(f"This deletes {count(len(sweep_runs), 'run')} of {sweep}, with:")
        for line in ("all their results in the store", *directories):
            terminal.errors.print(f"  {line}")
        terminal.confirm("Delete them?", "deleted")
    delete_runs(store, sweep_runs, keep_remote)
    logger.bind(sweep=sweep).info("deleted")
