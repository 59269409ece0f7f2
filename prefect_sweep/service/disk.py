"""Says what runs take on disk, and keeps that in the store for those too large to walk often."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from prefect_sweep.backends.transport.routes import mirror_of
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.node import disk_use, ownership
from prefect_sweep.node.disk_use import DiskUse
from prefect_sweep.store import Store, runs, views
from prefect_sweep.store.runs import Run

# In seconds: for all that one `status` measures, and for a run that has just finished. That gets
# a hundredth of the time that it took, within these bounds.
_FOR_STATUS, _LEAST_AT_END, _MOST_AT_END = 0.15, 0.3, 3.0
# A run with no more files than this is measured each time, since a cleaner may have been at it.
_FEW_FILES = 2000


@dataclass(frozen=True)
class SweepDisk:
    """What all the runs of a sweep take."""

    here: DiskUse
    remote_bytes: int | None  # behind SSH, when its runs last finished; None if that is not known


@dataclass(frozen=True)
class _Record:
    """What the column `runs.disk` holds."""

    revision: int  # the run's, when it was measured
    here: DiskUse
    remote_bytes: int | None

    @staticmethod
    def of(run: Run) -> "_Record | None":
        if not run.disk:
            return None
        stored = json.loads(run.disk)
        return _Record(stored["revision"], DiskUse(**stored["here"]), stored["remote_bytes"])


def own_directories(store: Store, run: Run) -> tuple[list[str], list[str]]:
    """Returns the run's directories here that carry our mark, and those behind SSH.

    It leaves out those that belong to the home which this one was copied from.
    """
    with store.read() as connection:
        used = views.directories(connection, run.id)
    here = {*used, run.directory, run.discarded or run.directory} - set(run.borrowed)
    remote = {path for path in used.values() if path} - set(run.borrowed)
    return sorted(root for root in here if ownership.is_ours(Path(root))), sorted(remote)


def measure(roots: Sequence[str], seconds: float = math.inf) -> DiskUse:
    """Measures these directories together, in about this many seconds."""
    return sum((disk_use.measure(root, seconds / len(roots)) for root in roots), DiskUse())


def record(store: Store, run: Run) -> None:
    """Measures a run that has finished, and stores that.

    A cluster behind SSH is asked only if this process has fetched files from it, which shows that
    it can be reached.
    """
    before = _Record.of(run)
    if before and before.revision == run.revision:
        return
    roots, remote = own_directories(store, run)
    remote_bytes = before.remote_bytes if before else None
    if (ssh := ssh_of(run.backend)) and mirror_of(ssh).has_fetched(run.directory):
        with suppress(SweepError):
            remote_bytes = mirror_of(ssh).size_of(remote, _MOST_AT_END)
    seconds = min(max((time.time() - run.created_at) / 100, _LEAST_AT_END), _MOST_AT_END)
    text = json.dumps(asdict(_Record(run.revision, measure(roots, seconds), remote_bytes)))
    with store.write() as connection:
        now = runs.get_if_present(connection, run.id)
        if now and now.directory == run.directory:  # or it has been pruned meanwhile
            runs.change(connection, run.id, disk=text)


def of_sweeps(store: Store, owner: str, names: Sequence[str]) -> dict[str, SweepDisk]:
    """What each of these sweeps takes. It is quick at any size, and asks no cluster."""
    with store.read() as connection:
        wanted = [run for run in runs.of_owner(connection, owner) if run.name in names]
    here = dict.fromkeys(names, DiskUse())
    remote: dict[str, int] = {}
    deadline = time.monotonic() + _FOR_STATUS
    for index, run in enumerate(wanted):
        stored = _Record.of(run)
        if stored and stored.remote_bytes is not None:
            remote[run.name] = remote.get(run.name, 0) + stored.remote_bytes
        seconds = max(0, deadline - time.monotonic()) / min(4, len(wanted) - index)
        here[run.name] += _use_of(store, run, stored, seconds)
    return {name: SweepDisk(here[name], remote.get(name)) for name in names}


def _use_of(store: Store, run: Run, stored: _Record | None, seconds: float) -> DiskUse:
    """The better of what is stored and what can be measured in this time."""
    current = stored.here if stored and stored.revision == run.revision else None
    if current and not seconds:
        return current
    if current and current.files > _FEW_FILES and Path(run.directory).is_dir():
        return current
    measured = measure(own_directories(store, run)[0], seconds)
    return current if current and not measured.exact else measured
