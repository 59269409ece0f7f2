"""Frees the space of finished runs: their files and, if that is wanted, their results.

Removing files takes long, and meanwhile the process may be killed or the sweep run again. So a run
first *moves out*. One transaction checks that nothing needs the run, and gives it a new, empty
directory. Whatever it does from then on happens there, and nothing is written to its older
directories any more. They can be emptied without a lock, by this process or a later one.

An emptied directory keeps our mark and a note, by which `logs` and `value` know what has happened.
The results go last, as in `delete`.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from prefect_sweep.backends.transport.routes import mirror_of
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.core.wording import command
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import ownership
from prefect_sweep.node.disk_use import DiskUse
from prefect_sweep.service import disk
from prefect_sweep.service.delete import delete_runs
from prefect_sweep.store import Store, calls, runs, views
from prefect_sweep.store.runs import Run

# In seconds. An SSH call that is silent for a minute counts as lost.
_TO_MEASURE_REMOTE = 20


@dataclass(frozen=True)
class Prunable:
    """A run that nothing needs, with what its files take."""

    run: Run
    here: DiskUse
    remote_bytes: int | None  # None if measuring took too long

    @property
    def has_files(self) -> bool:
        return bool(self.here.files) or self.remote_bytes != 0


@dataclass(frozen=True)
class Kept:
    """A run that was asked for, and stays."""

    run: Run
    reason: str


def older_than(store: Store, asked: Sequence[Run], seconds: float) -> list[Run]:
    """The runs in which nothing has happened for so long."""
    since = time.time() - seconds
    with store.read() as connection:
        return [
            run
            for run in asked
            if (run.finished_at or views.last_ending(connection, run.id) or run.created_at) <= since
        ]


def choose(
    store: Store, asked: Sequence[Run], files_only: bool
) -> tuple[list[Prunable], list[Kept]]:
    """Finds out which of these runs can be pruned, in which order, and why the others cannot.

    A run that only other chosen ones need comes after those. It changes nothing.
    """
    chosen: dict[int, Prunable] = {}
    kept: dict[int, Kept] = {}
    left = list(asked)
    while True:
        with store.read() as connection:
            latest = runs.newest(connection, runs.current_owner())
            staying = [run for run in latest if run.id not in chosen]
            reasons = {run.id: _why_needed(connection, run, staying, files_only) for run in left}
        free = [run for run in left if not reasons[run.id]]
        left = [run for run in left if reasons[run.id]]
        if not free:
            needed = [Kept(run, reasons[run.id] or "") for run in left]
            return list(chosen.values()), [*kept.values(), *needed]
        for run in free:
            try:
                chosen[run.id] = _measured(store, run)
            except SweepError as error:
                kept[run.id] = Kept(run, f"its files on the cluster are out of reach: {error}")


def prune(store: Store, chosen: Prunable, files_only: bool, pruned: Collection[int]) -> None:
    """Prunes one run. Raises SweepError if it has come to be needed since it was chosen.

    `pruned` has the ids of the runs that have gone before it.
    """
    run = chosen.run
    if run.discarded:  # a killed prune has left it, and `_move_out` would overwrite its name
        _empty(store, run, [run.discarded])
    # Listed before the move, since any directory that comes after it may be in use.
    roots, remote = disk.own_directories(store, run)
    with store.write() as connection:
        _check_again(connection, run, files_only, pruned)
        runs.change(connection, run.id, followed_run=None, disk=None)
        if run.resumable:  # its calls have no values left to be picked up
            runs.change(connection, run.id, resumable=False)
        if chosen.has_files:
            _move_out(connection, run)
        run = runs.get(connection, run.id)
    if chosen.remote_bytes != 0 and (ssh := ssh_of(run.backend)):
        for directory in remote:
            mirror_of(ssh).remove(directory)
    if chosen.has_files:
        _empty(store, run, roots)
    if not files_only:
        with store.read() as connection:
            if runs.revision(connection, run.id) != run.revision:
                raise SweepError(f"{run.name} has just been run again, so its results stay")
        delete_runs(store, [run], keep_remote=True)


def _check_again(
    connection: Connection, seen: Run, files_only: bool, pruned: Collection[int]
) -> None:
    """Under the write lock: raises SweepError unless the run is as it was seen, and not needed."""
    run = runs.get(connection, seen.id)
    staying = [each for each in runs.newest(connection, run.owner) if each.id not in pruned]
    reason = _why_needed(connection, run, staying, files_only)
    if not reason and (run.revision, run.directory) != (seen.revision, seen.directory):
        reason = "it has just been used"
    if reason:
        raise SweepError(f"run {run.number} of {run.name} stays, since {reason}")


def _why_needed(
    connection: Connection, run: Run, staying: Sequence[Run], files_only: bool
) -> str | None:
    """Why a run must stay, if it must. `staying` are the latest runs that are not pruned."""
    if run.is_active or (run.unfinished and not run.incomplete):
        return f"it is not finished; see: {command('status', run.name)}"
    if any(call.is_alive(time.time()) for call in calls.of_run(connection, run.id)):
        return "a process is using it"
    for other in staying:
        if other.followed_run == run.id:
            how = command("prune", other.name, "--files-only")
            return f"{other.name} follows it. If that will not run again, first: {how}"
        is_later = other.name == run.name and other.number > run.number and other.is_readable
        if is_later and not files_only and other.plan.reference == run.number:
            return f"it is the `reference` of run {other.number}; --files-only keeps its results"
    return None


def _measured(store: Store, run: Run) -> Prunable:
    roots, remote = disk.own_directories(store, run)
    here = disk.measure([root for root in roots if not ownership.is_empty(Path(root))])
    ssh = ssh_of(run.backend) if remote else None
    return Prunable(run, here, mirror_of(ssh).size_of(remote, _TO_MEASURE_REMOTE) if ssh else 0)


def _move_out(connection: Connection, run: Run) -> None:
    """Gives the run a new, empty directory.

    Old directories are found through their batches. One without any is noted in `runs.discarded`.
    """
    name = ownership.new_name(run.number)
    directory = Path(run.directory).with_name(name)
    with writing_to(directory.parent):
        ownership.create(directory)
    remote = str(Path(run.remote).with_name(name)) if run.remote else None
    is_named = run.directory in views.directories(connection, run.id)
    discarded = None if is_named else run.directory
    runs.change(connection, run.id, directory=str(directory), remote=remote, discarded=discarded)


def _empty(store: Store, run: Run, roots: Sequence[str]) -> None:
    """Empties directories that the run has left. One in which no job has run is removed."""
    for root in map(Path, roots):
        if ownership.is_ours(root) and str(root) not in run.borrowed:
            with writing_to(root):
                if str(root) == run.discarded:
                    ownership.remove(root)
                else:
                    ownership.empty(root)
    if run.discarded:
        with store.write() as connection:
            runs.change(connection, run.id, discarded=None)
