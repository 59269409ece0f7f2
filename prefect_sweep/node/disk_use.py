"""Measures what a run's directory takes on disk, as `du` does: a file with many names counts once.

A run can have a million job directories. With a deadline, only as many of them are visited as there
is time for, chosen at random, and the others are taken to be like those. The directories of
batches are sampled in the same way.
"""

import math
import os
import random
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from prefect_sweep.node import layout

# In seconds: how long after its deadline a walk gives up even the directory that it is in.
_OVERTIME = 0.05


@dataclass(frozen=True)
class DiskUse:
    """What some directories take. Quotas count `files`, which are inodes and so directories too."""

    bytes: int = 0
    files: int = 0
    exact: bool = True  # or else an estimate

    def __add__(self, other: "DiskUse") -> "DiskUse":
        exact = self.exact and other.exact
        return DiskUse(self.bytes + other.bytes, self.files + other.files, exact)


def measure(root: str, seconds: float = math.inf) -> DiskUse:
    """Walks a run's directory for about this long. What cannot be read counts as nothing."""
    walk = _Walk()
    jobs, batches, others = [], [], []
    for path in walk.visit(root):
        name = os.path.basename(path)
        if name == layout.JOBS:
            jobs = [job for group in walk.visit(path) for job in walk.visit(group)]
        elif name == layout.BATCHES:
            batches = [batch for group in walk.visit(path) for batch in walk.visit(group)]
        else:
            others.append(path)
    # These come first, so that a file which they share with jobs is never taken for a job's own.
    walk.descend(others, time.monotonic() + seconds / 3 + _OVERTIME)
    for directories in (batches, jobs):
        walk.sample(directories, time.monotonic() + seconds / 3)
    return walk.use()


class _Walk:
    def __init__(self) -> None:
        self._bytes = self._files = 0.0  # of what has one name
        self._linked: dict[int, int] = {}  # the size of each other file, by its inode
        self._exact = True

    def use(self) -> DiskUse:
        size = round(self._bytes) + sum(self._linked.values())
        return DiskUse(size, round(self._files) + len(self._linked), self._exact)

    def visit(self, path: str) -> list[str]:
        """Counts one entry. Returns the paths in it, if it is a directory."""
        with suppress(OSError):
            status = os.lstat(path)
            is_directory = stat.S_ISDIR(status.st_mode)
            if status.st_nlink > 1 and not is_directory:
                self._linked[status.st_ino] = status.st_blocks * 512
                return []
            self._bytes += status.st_blocks * 512
            self._files += 1
            if is_directory:
                return [f"{path}/{name}" for name in os.listdir(path)]
        return []

    def descend(self, paths: Sequence[str], deadline: float) -> None:
        """Counts these entries and all below them, or as much as there is time for."""
        left = list(paths)
        while left and time.monotonic() < deadline:
            left += self.visit(left.pop())
        if left:
            self._exact = False

    def sample(self, directories: list[str], deadline: float) -> None:
        """Counts these directories or, from at least one of them, estimates them all."""
        size, files, total = self._bytes, self._files, len(directories)
        while directories:
            chosen = random.randrange(len(directories))
            directories[chosen], directories[-1] = directories[-1], directories[chosen]
            self.descend([directories.pop()], max(deadline, time.monotonic()) + _OVERTIME)
            if time.monotonic() > deadline:
                break
        if directories:
            self._exact = False
            for_each_seen = len(directories) / (total - len(directories))
            self._bytes += (self._bytes - size) * for_each_seen
            self._files += (self._files - files) * for_each_seen
