"""Trouble around the driver gives one clear message, and running again finishes the sweep."""

import os
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.harness import wait_until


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


def test_a_locked_store(user):
    user.env["PREFECT_SWEEP_STORE_TIMEOUT"] = "1"
    spec = gated_spec(user)
    process = interrupted(user, spec)
    with closing(sqlite3.connect(user.home / "store.db", timeout=60)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        user.open_gate()
        one_error(user.finish(process, 1), "locked")
    user.sweep("run", spec)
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
