"""Keeps the store's paths right when its home has been moved or copied.

The store names the directory of each run, batch and attempt by its whole path. In an SQLite store
each run also notes where the store lies, so on opening we see that it has been moved or copied:

- A run's directory that came along, in `jobs/` beside the store, is renamed in the store.
- Any other directory, under a `workdir` or on a cluster, is where it was. After a move it is still
  ours. After a copy, which we know by the old store still having the run, it is the original's.
  The copy then lists it as borrowed: it reads it, never deletes it, and runs new jobs elsewhere.

A store that lies outside the home, such as PostgreSQL, follows only directories that have moved.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import bindparam, delete, select, update

from prefect_sweep.node import layout, ownership
from prefect_sweep.store import job_changes, queue, runs, tables, views
from prefect_sweep.store.parts import parts
from prefect_sweep.store.queue import LiveAttempt
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import attempts, batches

if TYPE_CHECKING:
    from prefect_sweep.store.database import Store


def follow_home(store: "Store", home: Path) -> None:
    """Mends the stored paths if the home has been moved or copied.

    A run's `store_path` is set last, so what is interrupted is done again at the next opening.
    """
    path = store.path
    if path is None or path.parent != home:
        _follow_moved_directories(store, home)
    if path is None:
        return
    with store.read() as connection:
        moved = runs.last_seen_elsewhere(connection, str(path))
    inferred = _infer_earlier_path(moved, path)
    for run in moved:
        before = Path(run.store_path) if run.store_path else inferred
        if before and _is_same(before, path):  # it is only reached through a link
            continue
        _relocate(store, run, path.parent, copied=bool(before and _still_holds(before, run)))
        with store.write() as connection:
            runs.change(connection, run.id, store_path=str(path))


def _infer_earlier_path(moved: list[Run], path: Path) -> Path | None:
    """Where the store lay before, for runs from before `runs.store_path`, or None if it lay here.

    Their directories show it, since by default those are HOME/jobs/SWEEP/RUN.
    """
    for run in moved:
        directory = Path(run.directory)
        if not run.store_path and run.is_readable and (run.remote or not run.backend.workdir):
            earlier = directory.parents[2] / path.name
            if not _is_same(earlier, path):
                return earlier
    return None


def _still_holds(old_store: Path, run: Run) -> bool:
    """Whether the store at the old path still has this run, which makes ours a copy.

    That a file is there proves nothing: after a move, a command from cron may have made a new one.
    """
    if not old_store.exists():
        return False
    try:
        with closing(sqlite3.connect(f"{old_store.as_uri()}?mode=ro", uri=True)) as old:
            query = "SELECT 1 FROM runs WHERE id = ? AND created_at = ?"
            return bool(old.execute(query, (run.id, run.created_at)).fetchall())
    except sqlite3.Error:
        return True  # in doubt, its files are not ours to delete


def _is_same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _twin_in(home: Path, directory: str) -> Path | None:
    """The run's directory of the same name in this home. Such names are unique."""
    twin = home.joinpath("jobs", *Path(directory).parts[-2:])
    return twin if ownership.is_ours(twin) else None


def _follow_moved_directories(store: "Store", home: Path) -> None:
    """Renames each run's directory that is gone from its stored path, and is in this home."""
    with store.read() as connection:
        query = select(*tables.runs.c["id", "directory"]).filter_by(owner=runs.current_owner())
        rows = connection.execute(query)
        elsewhere = [row for row in rows if not row.directory.startswith(f"{home}/")]
    for run_id, directory in elsewhere:
        if (twin := _twin_in(home, directory)) and not Path(directory).exists():
            _rename(store, run_id, directory, str(twin))


def _relocate(store: "Store", run: Run, home: Path, copied: bool) -> None:
    """Renames the run's directories that came along. A copy is also cut off from its original."""
    with store.read() as connection:
        roots = views.directories(connection, run.id) | {run.directory: run.remote}
    borrowed = set(run.borrowed) | {remote for remote in roots.values() if remote}
    for root in roots:
        if twin := _twin_in(home, root):
            _rename(store, run.id, root, str(twin))
        else:
            borrowed.add(root)
    if not copied:
        return
    _let_go_of_live_attempts(store, run)
    with store.write() as connection:
        # The processes that these name work on the original.
        runs.change(connection, run.id, lease_holder=None, discarded=None, disk=None)
        connection.execute(update(tables.calls).filter_by(run_id=run.id).values(holder=None))
        runs.change(connection, run.id, borrowed=json.dumps(sorted(borrowed)))
        if run.directory in borrowed or run.remote:
            name = ownership.new_name(run.number)
            renamed = runs.get(connection, run.id)
            remote = str(Path(run.remote).with_name(name)) if run.remote else None
            directory = str(Path(renamed.directory).with_name(name))
            runs.change(connection, run.id, directory=directory, remote=remote)


def _let_go_of_live_attempts(store: "Store", run: Run) -> None:
    """Has a copy forget what is at a scheduler: that is the original's, to cancel or to close.

    An attempt that has left its exit record is collected as usual. The others go back in the queue.
    """
    with store.read() as connection:
        live = queue.live_attempts(connection, run.id)
        batch_ids = {attempt.batch_id for attempt in live}
        rows = {batch_id: queue.batch(connection, batch_id) for batch_id in batch_ids}

    def has_ended(attempt: LiveAttempt) -> bool:
        batch = rows[attempt.batch_id]
        directory = layout.batch_directory(batch.root, batch.token)
        return Path(directory, f"{attempt.member}.{attempt.restart}.{layout.EXIT}").exists()

    for part in parts([attempt for attempt in live if not has_ended(attempt)]):
        with store.write() as connection:
            job_changes.let_go(connection, run.id, [attempt.id for attempt in part])
    with store.write() as connection:
        connection.execute(delete(tables.workers).filter_by(run_id=run.id))


def _rename(store: "Store", run_id: int, old: str, new: str) -> None:
    """Replaces one of a run's directories in every stored path. No file is moved.

    The batches go last, since they are how the old directory is found after an interruption.
    """
    if old == new:
        return
    with store.read() as connection:
        query = select(*attempts.c["id", "directory"]).where(attempts.c.run_id == run_id)
        rows = [
            {"attempt": attempt, "directory": new + directory.removeprefix(old)}
            for attempt, directory in connection.execute(query)
            if directory.startswith(f"{old}/")
        ]
    for part in parts(rows):
        with store.write() as connection:
            connection.execute(update(attempts).where(attempts.c.id == bindparam("attempt")), part)
    with store.write() as connection:
        connection.execute(update(batches).filter_by(run_id=run_id, root=old).values(root=new))
        same_run = update(tables.runs).filter_by(id=run_id, directory=old)
        connection.execute(same_run.values(directory=new))
