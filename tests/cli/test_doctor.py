import re

import pytest

from tests.harness import SLURM
from tests.ports import free_ports


def verdicts(done):
    """The verdict of each topic in what `doctor` has printed."""
    return {topic: v for v, topic in re.findall(r"(?m)^(\w+) +(\S+(?: \w+)?)  ", done.stdout)}


@pytest.mark.backends("local", "slurm", "condor-ssh")
def test_a_sound_setup_passes_and_nothing_is_left_behind(user, backend):
    spec = user.spec(command=user.count, backend=backend | {"workdir": str(user.directory / "w")})
    found = verdicts(user.sweep("doctor", spec))
    assert found.pop("Prefect") == "note"
    assert set(found.values()) == {"ok"}
    assert found.keys() >= {"store", "commands", "scheduler", "work directory", "test job"}
    has_limits = backend["type"] != "local" and "mode" not in backend
    assert ("connection" in found, "limits" in found) == ("ssh" in backend, has_limits)
    assert (user.executions(), user.states(), list(user.directory.glob("w/*"))) == ({}, [], [])


def test_a_broken_store_and_a_silent_prefect_do_not_hide_the_other_checks(user):
    user.env["PREFECT_SWEEP_STORE_URL"] = f"sqlite:///{user.spec(command='true')}"
    user.env["PREFECT_API_URL"] = f"http://127.0.0.1:{free_ports(1)}/api"
    user.env["PREFECT_CLIENT_MAX_RETRIES"] = "0"
    done = user.sweep("doctor", expect=1)
    assert [verdicts(done)[t] for t in ("store", "Prefect", "test job")] == [
        "failed",
        "failed",
        "ok",
    ]
    assert "Fix: Start the server" in done.stdout


def test_missing_commands_are_named(user):
    user.env["PATH"] = "/usr/bin:/bin"
    said = user.sweep("doctor", "--backend", "htcondor", expect=1).stdout
    assert re.search("not on PATH: condor_submit.*\n +Fix: Load", said)


@pytest.mark.slurm
@pytest.mark.ssh
def test_a_work_directory_that_no_node_sees_and_a_dead_login_node_are_found(user):
    user.go_remote(free_ports(1))
    done = user.sweep("doctor", user.spec(command="x", backend=SLURM), expect=1)
    assert verdicts(done)["work directory"] == "ok"
    assert re.search("failed +test job +lost.*\n +Fix: Set `backend.workdir`", done.stdout)
    done = user.sweep("doctor", user.spec(command="x", backend=SLURM | {"ssh": user.ssh}), expect=1)
    assert re.search("failed +connection +SSH to login failed: .*refused", done.stdout)


@pytest.mark.slurm
def test_a_job_that_does_not_start_is_cancelled_and_missing_accounting_is_a_note(user):
    user.shim("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    user.shim("sbatch", 'real "$@" | tee "$here/id"')
    spec = user.spec(command="x", backend=SLURM | {"partition": "parked"})
    done = user.sweep("doctor", spec, "--timeout", "3s", expect=1)
    assert (verdicts(done)["accounting"], verdicts(done)["test job"]) == ("note", "failed")
    assert "PartitionDown" in done.stdout
    job = (user.directory / "id").read_text().strip()
    assert user.call("squeue", "--noheader", "--jobs", job).stdout == ""
