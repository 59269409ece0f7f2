"""Deletes runs, with their directories here and on the cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.transport.routes import mirror_of
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.wording import command
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import layout, ownership
from prefect_sweep.store import Store, calls, merge, runs, views
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run


def delete_runs(store: Store, sweep_runs: Sequence[Run], keep_remote: bool = False) -> None:
    """Deletes runs: their directories behind SSH, those on this machine, and then their rows.

    The rows go last, so that an interrupted delete can be repeated.
    """
    with store.read() as connection:
        refuse_active([runs.get(connection, run.id) for run in sweep_runs])
    if not keep_remote:
        _remove_remote_directories(store, sweep_runs)
    for directory in directories_of(store, sweep_runs):
        with writing_to(directory):
            ownership.remove(directory)
        with suppress(OSError):  # the sweep's own directory, if that is empty now
            directory.parent.rmdir()
    for run in sweep_runs:
        _remove_from_store(store, run)
        for borrowed in run.borrowed:
            logger.bind(sweep=run.name).info(
                "left {}, which belongs to the home that this one was copied from", borrowed
            )


def refuse_active(sweep_runs: Sequence[Run]) -> None:
    """Raises SweepError if a job of any of these runs may still run."""
    for run in sweep_runs:
        if run.is_active:
            raise SweepError(
                f"{run.name} has unfinished jobs. Cancel them first: {command('cancel', run.name)}"
            )


def directories_of(store: Store, sweep_runs: Sequence[Run]) -> list[Path]:
    """The directories that deleting these runs would remove: our own, that carry our mark."""
    with store.read() as connection:
        roots = {
            root
            for run in sweep_runs
            for root in (run.directory, run.discarded, *views.directories(connection, run.id))
            if root and root not in run.borrowed
        }
    paths = {path for root in map(Path, roots) for path in (root, root.with_name(layout.DRY_RUN))}
    return sorted(filter(ownership.is_ours, paths))


def remote_directories_of(store: Store, sweep_runs: Sequence[Run]) -> dict[str, Run]:
    """The directories behind SSH that deleting these runs would remove, each with its run."""
    with store.read() as connection:
        return {
            remote: run
            for run in sweep_runs
            for remote in views.directories(connection, run.id).values()
            if remote and remote not in run.borrowed
        }


def _remove_remote_directories(store: Store, sweep_runs: Sequence[Run]) -> None:
    for remote, run in remote_directories_of(store, sweep_runs).items():
        try:
            if ssh := ssh_of(run.backend):
                mirror_of(ssh).remove(remote)
        except SweepError as error:
            raise SweepError(
                f"{error}\nTo leave {remote} where it is, add --keep-remote."
            ) from None


def _remove_from_store(store: Store, run: Run) -> None:
    """Deletes a run's rows part by part. Each part checks anew that no job has been queued."""
    with store.read() as connection:
        numbers = views.numbers_where(connection, run.id)
        point_ids = merge.point_ids(connection, run.id)

    @contextmanager
    def removing() -> Iterator[Connection]:
        with store.write() as connection:
            refuse_active([runs.get(connection, run.id)])
            waiting = [call.id for call in calls.of_run(connection, run.id)]
            calls.change(connection, waiting, error="the sweep was deleted.")
            runs.change(connection, run.id, incomplete=True)
            yield connection

    for part in parts(numbers):
        with removing() as connection:
            merge.remove_jobs(connection, run.id, part)
    for part in parts(point_ids):
        with removing() as connection:
            merge.remove_points(connection, part)
    with removing() as connection:
        runs.remove(connection, run)
