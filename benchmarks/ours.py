"""Runs and measures one sweep of ours, as a user would start it."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from tests.harness import User, wait_until

RUNS = int(os.environ.get("RUNS", 3))
SUBMITS, QUERIES = ("sbatch", "condor_submit"), ("squeue", "sacct", "scontrol", "condor_q")


@dataclass(frozen=True)
class Sitting:
    seconds: float
    megabytes: float = 0
    submits: int = 0
    queries: int = 0


@contextmanager
def fresh_user() -> Iterator[User]:
    """With a store that exists already, and with the schedulers' calls counted."""
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        user = User(Path(directory))
        for program in filter(shutil.which, (*SUBMITS, *QUERIES)):
            user.shim(program, f'SLURM_CONF={os.environ.get("SLURM_CONF", "")} real "$@"')
        user.sweep("status")
        try:
            yield user
        finally:
            user.clean_up()
            wait_until(_queues_are_empty, 600)


def _queues_are_empty() -> bool:
    listings = (["squeue", "--noheader"], ["condor_q", "-af", "ProcId"])
    return not any(shutil.which(each[0]) and subprocess.check_output(each) for each in listings)


def calls(user: User) -> tuple[int, int]:
    submits, queries = (sum(len(user.calls(p)) for p in of) for of in (SUBMITS, QUERIES))
    return submits, queries


def tiny_jobs(user: User, jobs: int, backend: dict[str, Any], **keys: object) -> Path:
    return user.spec(
        parameters={"n": {"from": 1, "to": jobs}},
        command="echo {{ n }} > out.txt",
        outputs=["out.txt"],
        backend=backend,
        **keys,
    )


def reap(process: "subprocess.Popen[bytes]") -> float:
    """Waits for a process that must succeed. Returns its peak memory in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, process.output()
    return usage.ru_maxrss / 1024


def run(user: User, jobs: int, backend: dict[str, Any], **keys: object) -> Sitting:
    spec, began = tiny_jobs(user, jobs, backend, **keys), time.monotonic()
    megabytes = reap(user.start("run", spec))
    seconds = time.monotonic() - began
    assert user.query("SELECT count(*) FROM jobs WHERE state = 'succeeded'") == [(jobs,)]
    return Sitting(seconds, megabytes, *calls(user))


def repeat(measure: Callable[..., Sitting], *arguments: object, runs: int = RUNS) -> list[Sitting]:
    sittings = []
    for _ in range(runs):
        with fresh_user() as user:
            sittings.append(measure(user, *arguments))
    return sittings


def typical(sittings: list[Sitting]) -> float:
    return median(each.seconds for each in sittings)


def spell(sittings: list[Sitting]) -> str:
    times = sorted(each.seconds for each in sittings)
    text = f"{typical(sittings):.1f} s"
    if len(times) > 1:
        text += f" ({times[0]:.1f} to {times[-1]:.1f})"
    submits, queries = (max(getattr(s, kind) for s in sittings) for kind in ("submits", "queries"))
    if submits:
        text += f", submits {submits}, queries {queries}"
    return text


def against(name: str, mine: list[Sitting], theirs: list[Sitting]) -> str:
    ratio = typical(mine) / typical(theirs)
    return f"{name}: {spell(mine)}; {ratio:.2f} times theirs, or {1 / ratio:.1f} times as fast"
