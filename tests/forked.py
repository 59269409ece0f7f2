"""Runs the command line in a fork of a process that has its imports behind it.

Those take a second for each call, and the tests make a thousand calls.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
# Nothing here may read the environment as it is imported, as `prefect_sweep.cli` does.
_CONTEXT.set_forkserver_preload(
    [
        *("alembic.command", "cyclopts", "httpx", "rich.progress", "scipy.special"),
        *("sqlalchemy.dialects.sqlite", "prefect_sweep.service.enqueue"),
    ]
)


def run(arguments, env, cwd, timeout):
    with tempfile.TemporaryDirectory() as scratch:
        logs = Path(scratch, "out"), Path(scratch, "err")
        child = _CONTEXT.Process(target=_main, args=(arguments, env, cwd, logs))
        child.start()
        try:
            child.join(timeout)
            if child.exitcode is None:
                raise subprocess.TimeoutExpired(arguments, timeout, stderr=logs[1].read_text())
        finally:
            child.kill()
        return subprocess.CompletedProcess(arguments, child.exitcode, *map(Path.read_text, logs))


def _main(arguments, env, cwd, logs):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, path in enumerate((os.devnull, *logs)):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    sys.argv = ["prefect-sweep", *arguments]
    from prefect_sweep.__main__ import main

    try:
        main()
    finally:
        atexit._run_exitfuncs()
