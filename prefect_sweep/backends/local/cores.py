"""Gives each local job that asks for cores some of its own, where Linux allows it.

Left alone, every `mpirun` binds its ranks from the first core on, so jobs that run together would
share that one. A job that asks for nothing is never bound, since it may use them all.

A core is reserved by a lock on one byte of /dev/null, which the job's wrapper holds as its standard
input. So all drivers on the machine see it, and it ends with the wrapper, however that ends. Each
core has one byte for the whole machine and one for each home. The jobs of a home never share a
core, and they keep off the cores of other homes as long as there are free ones.
"""

import fcntl
import os
import re
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.settings import read_settings

_MOST_CORES = 2**16


def _asks_for_cores(request: Request) -> bool:
    return bool(request.cpus or request.tasks or request.tasks_per_node)


def unbinds_ranks(request: Request, recipes: Sequence[Recipe], usable: int) -> bool:
    """Whether Open MPI must be told not to bind, since it overrides the cores that it inherits."""
    if request.exclusive or request.cores >= usable:
        return False
    if _asks_for_cores(request):
        return True
    return any(re.search(r"\bmpi(run|exec)\b", recipe.command) for recipe in recipes)


@contextmanager
def reserved(request: Request) -> Iterator[int]:
    """Reserves cores for a request, and gives the file descriptor that holds them.

    A process that is started inside the block is bound to those cores. They stay reserved for as
    long as it keeps the descriptor open.
    """
    holder = os.open(os.devnull, os.O_RDWR)
    try:
        if sys.platform != "linux" or request.exclusive or not _asks_for_cores(request):
            yield holder
            return
        # This is the calling thread's own, and its children inherit it.
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, _take(holder, allowed, request.cores) or allowed)
        try:
            yield holder
        finally:
            os.sched_setaffinity(0, allowed)
    finally:
        os.close(holder)


def _take(holder: int, allowed: set[int], count: int) -> list[int]:
    """Locks `count` of the allowed cores through the descriptor `holder`, and returns them.

    It takes none unless there are enough, as happens with more `slots` than cores.
    """
    home = (zlib.crc32(os.fsencode(read_settings().home)) + 1) * _MOST_CORES
    taken: list[int] = []
    # First the cores that are free on the whole machine, then those that are free in this home.
    for offsets in ((0, home), (home,)):
        for core in sorted(allowed, key=lambda core: (_is_second_thread(core), core)):
            if len(taken) == count or core in taken:
                continue
            if all(_lock(holder, fcntl.F_WRLCK, offset + core) for offset in offsets):
                taken.append(core)
            else:
                _lock(holder, fcntl.F_UNLCK, core)
    if len(taken) == count:
        return taken
    for core in taken:
        _lock(holder, fcntl.F_UNLCK, core)
        _lock(holder, fcntl.F_UNLCK, home + core)
    return []


def _lock(holder: int, kind: int, byte: int) -> bool:
    """Locks or unlocks one byte without waiting, and returns whether that worked.

    Such a lock belongs to the open file and not to a process, so a child can keep it.
    """
    try:
        fcntl.fcntl(holder, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, byte, 1, 0))
    except OSError:
        return False
    return True


@cache
def _is_second_thread(core: int) -> bool:
    """Returns whether a CPU is a further hardware thread of a physical core.

    These are taken last, since mpirun counts only whole cores.
    """
    try:
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return siblings.read_text().replace("-", ",").split(",")[0].strip() != str(core)
    except OSError:
        return False
