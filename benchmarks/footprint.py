"""What tiny jobs cost in time beside HyperQueue, and what they leave on disk."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import others, ours
from benchmarks.ours import against, fresh_user, repeat, spell

_LOCAL = {"type": "local", "slots": 16}
_keeping_failures = partial(ours.run, keep="failures")


def hyperqueue() -> Iterator[str]:
    """The three take turns, since a file system is slower just after many files were deleted."""
    theirs, plain, sparing = [], [], []
    for _ in range(ours.RUNS):
        theirs += repeat(others.hyperqueue, 5000, runs=1)
        plain += repeat(ours.run, 5000, _LOCAL, runs=1)
        sparing += repeat(_keeping_failures, 5000, _LOCAL, runs=1)
    yield f"5,000 local jobs, HyperQueue: {spell(theirs)}"
    yield against("ours", plain, theirs)
    yield against("ours, keeping failures", sparing, theirs)


def slots() -> Iterator[str]:
    theirs = repeat(others.sbatch, 1000)
    yield f"1,000 jobs, raw sbatch: {spell(theirs)}"
    backend = {"type": "slurm", "workers": {"count": 1, "slots": 16}}
    yield against("ours, in 16 slots", repeat(_keeping_failures, 1000, backend), theirs)


def inodes() -> Iterator[str]:
    """One run, whose files are counted every two seconds."""
    jobs, most = 100_000, 0
    with fresh_user() as user:
        spec = ours.tiny_jobs(user, jobs, {"type": "slurm", "workers": 16}, keep="failures")
        process = user.start("run", spec)
        while process.poll() is None:
            most = max(most, _count_inodes(user.home))
            time.sleep(2)
        assert user.query("SELECT count(*) FROM jobs WHERE state = 'succeeded'") == [(jobs,)]
        left = _count_inodes(user.home)
    yield f"100,000 packed jobs leave {left / jobs:.3f} inodes a job, and had {most:,} at most"


def _count_inodes(root: Path) -> int:
    return sum(len(directories) + len(files) for _, directories, files in os.walk(root))


def inputs() -> Iterator[str]:
    with fresh_user() as user:
        (user.directory / "data").write_bytes(os.urandom(50 * 10**6))
        for command in ("cksum data", "wc -c data"):
            user.sweep("run", user.spec(command=command, inputs=["data"], repeats=8))
        size = int(user.call("du", "-s", "--block-size=1", user.home).stdout.split()[0])
    yield f"a 50 MB input, eight jobs and an edit leave {size / 10**6:.0f} MB"
