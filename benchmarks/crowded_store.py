"""Does things to a million jobs while a small sweep runs on the same store."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise

from benchmarks.ours import fresh_user, tiny_jobs
from tests.harness import User, wait_until

JOBS = 1_000_000


def figures() -> Iterator[str]:
    with fresh_user() as user:
        starts = user.directory / "starts"
        command = f"date +%s.%N >> {starts}; sleep 0.2"
        small = user.start(
            "run", user.spec("small", command=command, repeats=20_000, exclusive=True)
        )
        wait_until(starts.exists)
        spec = tiny_jobs(user, JOBS, {"type": "slurm", "partition": "parked", "max_jobs": 1})
        commands = {
            "enqueueing": ("run", spec, "--detach"),
            "cancelling": ("cancel", "s"),
            "deleting": ("delete", "s", "--yes"),
        }
        for what, arguments in commands.items():
            began = time.time()
            held = _longest_lock(user, arguments)
            times = [began, *(t for t in map(float, starts.read_text().split()) if t > began)]
            times.append(time.time())
            pause = max(later - earlier for earlier, later in pairwise(times))
            assert small.poll() is None, small.output()
            yield (
                f"{what} {JOBS:,} jobs took {times[-1] - began:.0f} s; the store was locked for "
                f"at most {held:.2f} s on end; the other sweep started {len(times) - 2:,} jobs, "
                f"at most {pause:.1f} s apart"
            )
        user.sweep("cancel", "small")


def _longest_lock(user: User, arguments: tuple[object, ...]) -> float:
    """The longest time for which a try to write, made every 5 ms, failed while the command ran."""
    process, longest, free_at = user.start(*arguments), 0.0, time.monotonic()
    with closing(sqlite3.connect(user.home / "store.db", 0, isolation_level=None)) as probe:
        while process.poll() is None:
            try:
                probe.execute("BEGIN IMMEDIATE")
                probe.execute("ROLLBACK")
                free_at = time.monotonic()
            except sqlite3.OperationalError:
                longest = max(longest, time.monotonic() - free_at)
            time.sleep(0.005)
    assert process.returncode == 0, process.output()
    return longest
