"""Drops the files of successes under `keep: failures`, once the store has what it needs of them.

The commit of a success marks it `to_drop`. Its logs then go to an archive, its files are removed,
and last the mark is cleared. Each of those steps can be repeated, so a kill loses nothing.

A member's claim normally keeps its job from running twice, and it is removed too. That is safe
because the job's file is removed first: a node that takes the claim anew finds nothing to run.
"""

import math
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prefect_sweep.backends.batch import Pack
from prefect_sweep.backends.transport.routes import mirror_of
from prefect_sweep.core.spec.backend import ssh_of
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import layout, log_archive, ownership
from prefect_sweep.store import Store, dropping
from prefect_sweep.store.dropping import Droppable
from prefect_sweep.store.runs import Run

_AT_ONCE = 1000


class _Removals(NamedTuple):
    """Paths in a run's directory, in the order in which they go."""

    trees: list[str]
    if_empty: list[str]  # a job's directory may hold failed attempts, and a log may have text


def drop_successes(store: Store, run: Run, seconds: float = math.inf) -> None:
    """Drops marked attempts for about this long."""
    deadline = time.monotonic() + seconds
    while run.plan.keep == "failures" and time.monotonic() < deadline:
        with store.read() as connection:
            found = dropping.droppable(connection, run.id, _AT_ONCE)
        if not found:
            return
        by_root = defaultdict(list)
        for attempt in found:
            by_root[attempt.root, attempt.remote].append(attempt)
        for (root, remote), attempts in by_root.items():
            if root not in run.borrowed and ownership.is_ours(Path(root)):
                with writing_to(root):
                    _drop(run, root, remote, attempts)
        with store.write() as connection:
            dropping.mark_dropped(connection, found)
        if len(found) < _AT_ONCE:
            return


def _drop(run: Run, root: str, remote: str | None, attempts: Sequence[Droppable]) -> None:
    _archive_logs(attempts)
    removals = _removals_of(root, attempts)
    # The cluster goes first, or the next look would copy its claims here again.
    if remote and (ssh := ssh_of(run.backend)):
        mirror_of(ssh).remove_inside(remote, *removals)
    ownership.remove_inside(Path(root), *removals)


def _archive_logs(attempts: Sequence[Droppable]) -> None:
    by_archive = defaultdict(list)
    for attempt in attempts:
        for name in (layout.STEPS, layout.STDOUT, layout.STDERR):
            log = f"{attempt.directory}/{name}"
            with suppress(OSError):
                if os.stat(log).st_size:
                    by_archive[log.rsplit("/", 3)[0]].append(Path(log))
    for logs in by_archive.values():
        log_archive.add(logs)


def _removals_of(root: str, attempts: Sequence[Droppable]) -> _Removals:
    removals = _Removals([], [])
    tokens = {attempt.token for attempt in attempts}
    batches = {token: layout.batch_directory(".", token) for token in tokens}
    for attempt in attempts:
        directory = attempt.directory.removeprefix(f"{root}/")
        job = os.path.dirname(directory)
        member = f"{batches[attempt.token]}/{attempt.member}"
        removals.trees.append(f"{member}.{layout.JOB}")
        claim = layout.TAKEN if attempt.role == Pack.role else layout.CLAIM
        removals.trees.extend(f"{member}.{attempt.restart}.{end}" for end in (layout.EXIT, claim))
        removals.trees.extend([directory, f"{job}/{layout.CHECKPOINT}"])
        removals.if_empty.append(job)
        if attempt.role != Pack.role:
            removals.if_empty.append(f"{member}.{layout.LOG}")
    return removals
