"""Runs the cases that are named, or all of them, and prints a line for each figure."""

import json
import os
import shlex
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks import crowded_store, footprint, others, ours, python_calls
from benchmarks.ours import Sitting, against, fresh_user, repeat, spell
from tests.conftest import PrefectServer, own_testbed
from tests.harness import ROOT, User, wait_until

Figures = Iterator[str]
SLURM, CONDOR = {"type": "slurm"}, {"type": "htcondor"}
PACKED = {"workers": 16}


def _thousand(backend: dict[str, Any], raw: Callable[[User, int], Sitting]) -> Figures:
    theirs = repeat(raw, 1000)
    yield f"1,000 jobs, raw {raw.__name__}: {spell(theirs)}"
    yield against("ours", repeat(ours.run, 1000, backend), theirs)
    yield against("ours, packed", repeat(ours.run, 1000, backend | PACKED), theirs)
    if backend is CONDOR:
        shared = backend | PACKED | {"shared_filesystem": True}
        yield against("ours, packed, shared file system", repeat(ours.run, 1000, shared), theirs)
    recorded: list[float] = []
    served = repeat(_with_server, 1000, backend, recorded)
    yield against("ours, with Prefect", served, theirs)
    yield f"its tasks were all recorded {median(recorded):.0f} s after the results were stored"


def _with_server(user: User, jobs: int, backend: dict[str, Any], lags: list[float]) -> Sitting:
    """Until the results are stored. It fails unless the server then records every task run."""
    server = PrefectServer(user.directory / "server")
    try:
        user.env["PREFECT_API_URL"] = server.url
        spec, began = ours.tiny_jobs(user, jobs, backend), time.monotonic()
        process = user.start("run", spec)
        wait_until(lambda: user.query("SELECT 1 FROM runs WHERE finished_at"), 3600)
        stored = time.monotonic()
        ours.reap(process)
        expected = [("COMPLETED", 1 + (jobs if jobs <= 2000 else jobs // 1000))]
        with closing(sqlite3.connect(user.directory / "server/prefect/prefect.db", 60)) as theirs:
            states = "SELECT state_type, count(*) FROM task_run GROUP BY 1"
            wait_until(lambda: theirs.execute(states).fetchall() == expected, 600)
        lags.append(time.monotonic() - stored)
        return Sitting(stored - began, 0, *ours.calls(user))
    finally:
        server.admin.clean_up()


def slurm() -> Figures:
    return _thousand(SLURM, others.sbatch)


def htcondor() -> Figures:
    return _thousand(CONDOR, others.condor_submit)


def one() -> Figures:
    """Slurm starts jobs once a second, so each run begins at another moment of that second."""
    mine, theirs = [], []
    for tenth in range(10):
        for into, measure in ((theirs, others.submitit), (mine, partial(ours.run, backend=SLURM))):
            with fresh_user() as user:
                time.sleep((tenth / 10 - time.time()) % 1)
                into.append(measure(user, 1))
    yield f"one job, submitit: {spell(theirs)}"
    yield against("ours", mine, theirs)


def peers() -> Figures:
    for peer in (others.submitit, others.snakemake):
        yield f"100 jobs, {peer.__name__}: {spell(repeat(peer, 100, runs=1))}"
    yield f"ours: {spell(repeat(ours.run, 100, SLURM))}"
    yield f"ours, packed: {spell(repeat(ours.run, 100, SLURM | PACKED))}"


def local() -> Figures:
    theirs = repeat(others.gnu_parallel, 1000)
    yield f"1,000 jobs, GNU parallel: {spell(theirs)}"
    yield against("ours", repeat(ours.run, 1000, {}), theirs)


def ray() -> Figures:
    with own_testbed("ray") as directory:
        settings = shlex.split((directory.parent / "env").read_text())
        os.environ.update(word.split("=", 1) for word in settings if "=" in word)
        jobs, tasks = {"type": "ray"}, {"type": "ray", "mode": "tasks"}
        mine, theirs = repeat(ours.run, 200, tasks), repeat(ours.run, 200, jobs, runs=1)
    yield f"200 Ray jobs: {spell(theirs)}"
    yield against("as tasks", mine, theirs)


def overhead() -> Figures:
    with fresh_user() as user:
        user.call("hyperfine", "-N", "--runs=200", "--export-json=h.json", "/bin/sleep 0.01")
        theirs = json.loads((user.directory / "h.json").read_text())["results"][0]["median"]
        spec = user.spec(command="/bin/sleep 0.01", repeats=200, exclusive=True)
        ours.reap(user.start("run", spec))
        mine = median(user.results()[0]["metrics"]["wall_time"]["samples"])
    yield f"sleep 0.01: hyperfine {theirs * 1e3:.2f} ms, ours {mine * 1e3:.2f} ms"


def _idle(user: User, backend: dict[str, Any], shares: list[float]) -> Sitting:
    """For two minutes, from a minute after the last submit. Its commands' time counts too."""
    driver = psutil.Process(user.start("run", ours.tiny_jobs(user, 10_000, backend)).pid)
    wait_until(lambda: user.query("SELECT count(native_id) FROM attempts") == [(10_000,)], 600)
    time.sleep(60)
    before, asked = sum(driver.cpu_times()[:4]), ours.calls(user)[1]
    time.sleep(120)
    shares.append((sum(driver.cpu_times()[:4]) - before) / 120)
    queries = ours.calls(user)[1] - asked
    user.sweep("cancel", "s")
    return Sitting(120, queries=queries)


def waiting() -> Figures:
    for backend in (SLURM | {"partition": "parked"}, CONDOR | {"requirements": "false"}):
        shares: list[float] = []
        queries = max(each.queries for each in repeat(_idle, backend, shares))
        share = f"{median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
        yield f"10,000 pending on {backend['type']}: {share} of a core, queries {queries}"


def prefect() -> Figures:
    for jobs in (2000, 20_000):
        lags: list[float] = []
        stored = spell(repeat(_with_server, jobs, {}, lags))
        recorded = f"every task recorded {median(lags):.0f} s later"
        yield f"{jobs:,} local jobs: stored in {stored}; {recorded}"


def _with_status(user: User, jobs: int, times: list[float]) -> Sitting:
    sitting = ours.run(user, jobs, SLURM | PACKED)
    for _ in range(5):
        began = time.monotonic()
        ours.reap(user.start("status", "s"))
        times.append(time.monotonic() - began)
    return sitting


def _memory(sittings: list[Sitting]) -> str:
    return f"{max(each.megabytes for each in sittings):.0f} MB"


def scale() -> Figures:
    for jobs in (10, 10_000, 100_000):
        times: list[float] = []
        mine = repeat(_with_status, jobs, times)
        yield f"{jobs:,} packed: {spell(mine)}, {_memory(mine)}; status {median(times):.2f} s"


def _against_model(user: User, jobs: int, rests: list[float]) -> Sitting:
    """Its time is that of enqueueing."""
    user.env["PYTHONPATH"] = str(ROOT)
    spec = ours.tiny_jobs(user, jobs, SLURM)
    process = user.spawn(sys.executable, "-m", "benchmarks.model", spec)
    megabytes, took = ours.reap(process), json.loads(process.output())
    assert user.query("SELECT count(*) FROM jobs WHERE state = 'succeeded'") == [(jobs,)]
    rests.append(took["rest"])
    return Sitting(took["enqueue"], megabytes)


def million() -> Figures:
    for jobs in (100_000, 1_000_000):
        rests: list[float] = []
        mine = repeat(_against_model, jobs, rests)
        parts = f"enqueued in {spell(mine)} of CPU, the rest in {median(rests):.0f} s"
        yield f"{jobs:,} jobs against the model: {parts}, {_memory(mine)}"


def lock() -> Figures:
    return crowded_store.figures()


def search() -> Figures:
    """With TABLES, a directory of measured spaces, it searches those too."""
    from benchmarks.search import figures  # which imports Optuna

    return figures(Path(os.environ["TABLES"]) if "TABLES" in os.environ else None)


def speedup() -> Figures:
    script = ROOT / "benchmarks/hyperfine.py"
    yield from subprocess.check_output([sys.executable, script], text=True).splitlines()[-2:]


_ALL = (
    local,
    overhead,
    one,
    slurm,
    htcondor,
    peers,
    footprint.hyperqueue,
    footprint.slots,
    footprint.inodes,
    footprint.inputs,
    python_calls.executor,
    python_calls.runner,
    python_calls.futures,
    ray,
    waiting,
    prefect,
    scale,
    million,
    lock,
    search,
    speedup,
)
CASES = {case.__name__: case for case in _ALL}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - CASES.keys():
        sys.exit(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    for name in sys.argv[1:] or CASES:
        for figure in CASES[name]():
            print(f"{name}: {figure}", flush=True)
