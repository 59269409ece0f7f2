"""The commands that change sweeps without running jobs: cancel, priority and delete."""

import sys
from typing import Annotated

from cyclopts import Parameter, validators
from loguru import logger

from prefect_sweep import operations
from prefect_sweep.cli import terminal
from prefect_sweep.cli.common import DEFAULTS, Common, chosen_jobs, find_run, secret_value
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.wording import count
from prefect_sweep.store import runs


def cancel(sweep: str, /, *jobs: int, force: bool = False, common: Common = DEFAULTS) -> None:
    """Cancel a sweep's jobs, and wait until they have stopped.

    Args:
        sweep: The sweep's name.
        jobs: The ids of the jobs. The default is all that are unfinished.
        force: If they cannot be stopped, as when their cluster is gone, give them up all the same.
    """
    store = common.start()
    run = find_run(store, sweep)
    cancelled = operations.cancel(store, run, chosen_jobs(store, run, jobs), secret_value, force)
    logger.bind(sweep=sweep).info("cancelled {}", count(cancelled, "job"))


def priority(
    sweep: str,
    n: Annotated[int, Parameter(validator=validators.Number(gte=-(10**9), lte=10**9))],
    /,
    *,
    common: Common = DEFAULTS,
) -> None:
    """Change the priority of a sweep's jobs that are still waiting.

    Args:
        sweep: The sweep's name.
        n: The new priority. Higher goes first.
    """
    store = common.start()
    run = find_run(store, sweep)
    with store.write() as connection:
        runs.change(connection, run.id, priority=n)
    logger.bind(sweep=sweep).info("its priority is now {}", n)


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
        operations.catch_up(store, run, secret_value) if run.is_active else run
        for run in sweep_runs
    ]
    operations.refuse_active(sweep_runs)
    if not yes:
        directories = list(map(str, operations.directories_of(store, sweep_runs)))
        remote = {} if keep_remote else operations.remote_directories_of(store, sweep_runs)
        directories += [f"{path} on {run.target}" for path, run in remote.items()]
        terminal.errors.print(f"This deletes {count(len(sweep_runs), 'run')} of {sweep}, with:")
        for line in ("all their results in the store", *directories):
            terminal.errors.print(f"  {line}")
        terminal.errors.print("Delete them? [y/N] ", end="")
        answer = sys.stdin.readline()
        if not answer:
            raise UsageError("there was no answer, so nothing was deleted; add --yes")
        if answer.strip().lower() not in ("y", "yes"):
            raise SweepError("nothing was deleted")
    operations.delete(store, sweep_runs, keep_remote)
    logger.bind(sweep=sweep).info("deleted")
