"""From another login node, or under a new host name, there is a way through and no repeat."""

import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.harness import BIN, SLURM, wait_until


def on(host, *arguments):
    """The command line for a call under this host name."""
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("another host name needs root")
    renamed = "unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"'
    return (*renamed, host, BIN / "prefect-sweep", *arguments)


def kill_on_another_machine(user, process):
    """Kills a driver, and leaves its lease as one that this machine cannot look behind."""
    process.kill()
    process.wait()
    with closing(sqlite3.connect(user.home / "store.db", timeout=60)) as store, store:
        store.execute("UPDATE runs SET lease_holder = 'login1/1/boot 1 1 a'")
        store.execute("UPDATE calls SET holder = 'login1/1/boot 1 1 a'")


def let_the_lease_run_out(user):
    with closing(sqlite3.connect(user.home / "store.db", timeout=60)) as store, store:
        store.execute("UPDATE runs SET lease_until = 0")
        store.execute("UPDATE calls SET alive_until = 0")


def two_jobs(user, **backend):
    return user.spec(command=f"{user.count}; {user.gate}", repeats=2, backend=backend)


def test_a_new_host_name_repeats_no_finished_sweep(user):
    user.open_gate()
    for host in ("login1", "login2"):
        user.call(*on(host, "run", two_jobs(user)))
    assert (user.executions(), user.status()["run"]) == ({1: 1, 2: 1}, 1)


@pytest.mark.full
def test_a_renamed_machine_picks_up_its_running_job(user):
    spec = two_jobs(user, slots=1)
    process = user.spawn(*on("login1", "run", spec))
    wait_until(user.executions)
    process.kill()
    process.wait()
    process = user.spawn(*on("login2", "run", spec))
    wait_until(lambda: "from before" in process.output())
    user.open_gate()
    user.finish(process)
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.full
def test_a_local_job_that_may_still_run_on_another_machine_is_not_repeated(user):
    spec = two_jobs(user, slots=1)
    process = user.spawn(*on("login1", "run", spec))
    wait_until(user.executions)
    kill_on_another_machine(user, process)
    let_the_lease_run_out(user)
    said = user.call(*on("login2", "run", spec), expect=2).stderr
    assert "1 job that may still be running on login1" in said
    user.open_gate()
    wait_until(lambda: any(user.home.rglob("0.0.exit")))
    user.call(*on("login2", "run", spec))
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.full
def test_a_local_sweep_of_another_machine_can_be_cancelled_and_deleted(user):
    process = user.spawn(*on("login1", "run", two_jobs(user, slots=1)))
    wait_until(user.executions)
    kill_on_another_machine(user, process)
    assert "may still be running on login1" in user.call(*on("login2", "cancel", "s")).stderr
    assert user.states() == ["cancelled"] * 2
    user.call(*on("login2", "delete", "s", "--yes"))


@pytest.mark.slurm
def test_cancel_takes_over_from_a_driver_that_died_on_another_login_node(user):
    process = user.start("run", two_jobs(user, **SLURM))
    wait_until(lambda: len(user.executions()) == 2)
    kill_on_another_machine(user, process)
    assert "cancelled 2 jobs" in user.sweep("cancel", "s").stderr
    assert (user.states(), user.queued()) == (["cancelled"] * 2, [])


@pytest.mark.slurm
@pytest.mark.full
def test_jobs_on_a_cluster_that_is_gone_can_be_given_up(user):
    user.sweep("run", two_jobs(user, **SLURM), "--detach")
    user.shim("scontrol", "echo 'Unable to contact slurm controller' >&2; exit 1")
    assert "add --force" in user.sweep("cancel", "s", expect=1).stderr
    assert "gave up 2 jobs" in user.sweep("cancel", "s", "--force").stderr
    assert user.states() == ["cancelled"] * 2
    user.sweep("delete", "s", "--yes")
