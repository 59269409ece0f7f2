"""Trouble around the driver gives one clear message, and running again finishes the sweep."""

import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from tests.conftest import own_testbed
from tests.harness import SLURM, wait_until
from tests.ports import free_ports


@pytest.fixture
def disk(user):
    """A small file system, to be filled or made read-only."""
    path = user.directory / "disk"
    path.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", path]
    if subprocess.run(mount, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a small disk needs root")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def one_error(said, *parts):
    [line] = [line for line in said.splitlines() if line.startswith("error:")]
    assert "Traceback" not in said
    for part in (*parts, "nothing is lost"):
        assert part in line


def interrupted(user, spec):
    """Starts a sweep whose first job is done and whose second waits at the gate."""
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) == 2)
    return process


@contextmanager
def locked_store(user):
    with closing(sqlite3.connect(user.home / "store.db", timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def stopped_postgresql(directory):
    """Shuts a test's own server down, and starts it again as it was started."""
    [pid_file] = directory.rglob("postmaster.pid")
    server = psutil.Process(int(pid_file.read_text().split()[0]))
    command, owner = server.cmdline(), server.username()
    server.send_signal(signal.SIGINT)
    wait_until(lambda: not pid_file.exists())
    yield
    again = subprocess.Popen(command, user=owner, cwd="/", start_new_session=True)
    with (directory.parent / "pids").open("a") as pids:
        print(again.pid, file=pids)


def gated_spec(user, **backend):
    command = f"{user.count}; [ $SWEEP_REPEAT = 1 ] || {user.gate}"
    return user.spec(command=command, repeats=5, backend={"slots": 1, **backend})


@pytest.mark.parametrize("holds", ["jobs", "store"])
def test_a_disk_that_fills_up(user, disk, holds):
    if holds == "store":
        user.env["PREFECT_SWEEP_STORE_URL"] = f"sqlite:///{disk}/store.db"
    spec = gated_spec(user, workdir=str(disk if holds == "jobs" else user.home))
    process = interrupted(user, spec)
    with suppress(OSError):
        (disk / "ballast").write_bytes(bytes(2**23))
    user.open_gate()
    one_error(user.finish(process, 1), str(disk), "space")
    (disk / "ballast").unlink()
    user.sweep("run", spec)
    assert user.executions() == dict.fromkeys(range(1, 6), 1)


def test_a_job_that_fails_on_a_full_disk_is_run_again(user, disk):
    command = f"{user.count}; [ $SWEEP_ATTEMPT = 2 ] || cat /dev/zero > {disk}/ballast"
    spec = user.spec(command=command, backend={"workdir": str(disk)})
    one_error(user.sweep("run", spec, expect=1).stderr, "space")
    (disk / "ballast").unlink()
    user.sweep("run", spec)
    assert user.executions() == {1: 2}


def test_a_directory_that_cannot_be_written(user, disk):
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    user.open_gate()
    one_error(user.sweep("run", gated_spec(user, workdir=str(disk)), expect=1).stderr, "Read-only")
    user.sweep("run", gated_spec(user))
    assert user.executions() == dict.fromkeys(range(1, 6), 1)


@pytest.mark.slurm
def test_a_store_that_stays_locked_past_the_longest_outage(user):
    user.env["PREFECT_SWEEP_STORE_TIMEOUT"] = "1"
    command = f"{user.count}; [ $SWEEP_REPEAT = 1 ] || {user.gate}"
    backend = SLURM | {"max_jobs": 1, "max_outage": "2s"}
    spec = user.spec(command=command, repeats=5, backend=backend)
    process = interrupted(user, spec)
    with locked_store(user):
        user.open_gate()
        one_error(user.finish(process, 1), "locked")
    user.sweep("run", spec)
    assert user.executions() == dict.fromkeys(range(1, 6), 1)


def test_a_busy_store_is_waited_for(user):
    user.env["PREFECT_SWEEP_STORE_TIMEOUT"] = "1"
    process = interrupted(user, gated_spec(user))
    with locked_store(user):
        user.open_gate()
        wait_until(lambda: "the store does not answer (database is locked)" in process.output())
    assert "5 of 5 jobs succeeded" in user.finish(process)
    assert user.executions() == dict.fromkeys(range(1, 6), 1)


@pytest.mark.parametrize("when", ["while it waits for jobs", "before it has enqueued"])
@pytest.mark.full
def test_ctrl_c_works_while_the_store_is_locked(user, when):
    user.env["PREFECT_SWEEP_STORE_TIMEOUT"] = "3600"
    user.sweep("status")
    process = interrupted(user, gated_spec(user)) if "waits" in when else None
    with locked_store(user):
        if not process:
            process = user.start("run", gated_spec(user))
            wait_until(lambda: any(user.home.glob("jobs/s/run-*")))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


@pytest.mark.postgres
@pytest.mark.full
def test_a_restart_of_postgresql_is_ridden_out(user):
    port = free_ports()
    with own_testbed("postgres", port) as directory:
        url = re.search("TESTBED_POSTGRES=(.*)", (directory.parent / "env").read_text())[1]
        user.env["PREFECT_SWEEP_STORE_URL"] = f"{url}/postgres"
        user.env["PREFECT_SWEEP_STORE_TIMEOUT"] = "1"
        process = interrupted(user, gated_spec(user))
        with stopped_postgresql(directory):
            user.open_gate()
            wait_until(lambda: "the store does not answer" in process.output())
        assert "5 of 5 jobs succeeded" in user.finish(process)
    assert user.executions() == dict.fromkeys(range(1, 6), 1)


@pytest.mark.full
def test_a_prefect_server_that_goes_away(user, own_server):
    spec = gated_spec(user)
    process = interrupted(user, spec)
    own_server.process.kill()
    user.open_gate()
    said = user.finish(process)
    assert "Traceback" not in said
    assert said.count("warning:") == 1
    assert "5 of 5 jobs succeeded" in said
    assert "does not answer" in user.sweep("run", spec).stderr
    assert user.executions() == dict.fromkeys(range(1, 6), 1)


@pytest.mark.slurm
@pytest.mark.full
def test_ctrl_c_ends_a_step_whose_scheduler_hangs(user):
    user.env["PREFECT_SWEEP_COMMAND_TIMEOUT"] = "3600"
    user.sweep("run", user.spec(command=user.gate, backend=SLURM), "--detach")
    user.shim("squeue", user.gate)
    process = user.start("advance")
    wait_until(lambda: user.calls("squeue"))
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
