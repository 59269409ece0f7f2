"""The executor and the task runner, beside submitit and prefect-submitit."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks.others import FILES, PROGRAMS
from benchmarks.ours import Sitting, calls, fresh_user, repeat, spell, typical
from prefect_sweep.settings import read_settings
from tests.conftest import PrefectServer
from tests.harness import User, wait_until

CALLS, PENDING = 200, 10_000


@contextmanager
def _serving(user: User, means: str) -> Iterator[None]:
    """Gives the user a Prefect server, if this means needs one."""
    if means not in ("task_runner", "prefect_submitit"):
        yield
        return
    server = PrefectServer(user.directory / "server")
    user.env["PREFECT_API_URL"] = server.url
    try:
        yield
    finally:
        server.admin.clean_up()


def _small_calls(user: User, means: str) -> Sitting:
    python = PROGRAMS / "python" if means.endswith("submitit") else sys.executable
    user.shim("srun", f'SLURM_CONF={os.environ["SLURM_CONF"]} real "$@"')  # submitit drops it
    with _serving(user, means):
        began = time.monotonic()
        user.call(python, FILES / "small_calls.py", means, CALLS, timeout=3600)
        return Sitting(time.monotonic() - began, 0, *calls(user))


def _beside(theirs: str, *ours: str) -> Iterator[str]:
    other = repeat(_small_calls, theirs)
    yield f"{CALLS} small calls, {theirs}: {spell(other)}"
    for means in ours:
        mine = repeat(_small_calls, means)
        yield f"{means}: {spell(mine)}; {typical(other) / typical(mine):.1f} times as fast"


def executor() -> Iterator[str]:
    return _beside("submitit", "executor", "packed_executor", "chunks")


def runner() -> Iterator[str]:
    return _beside("prefect_submitit", "task_runner")


def futures() -> Iterator[str]:
    for means, at_slurm in (("executor", PENDING), ("task_runner", read_settings().max_tasks)):
        with fresh_user() as user, _serving(user, means):
            process = user.spawn(sys.executable, FILES / "pending_futures.py", means, PENDING)
            wait_until(lambda: "all are pending" in process.output(), 900)  # noqa: B023
            submitted = "SELECT count(native_id) FROM attempts"
            wait_until(lambda: user.query(submitted) == [(at_slurm,)], 900)  # noqa: B023
            waiting = psutil.Process(process.pid)
            figures = f"{waiting.memory_info().rss / 2**20:.0f} MB, {waiting.num_threads()} threads"
            process.kill()
            user.sweep("cancel", "s")
        yield f"{PENDING:,} pending futures, {means}: {figures}"
