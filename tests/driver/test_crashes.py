"""No job is lost and none runs twice, counted by the jobs themselves."""

import os
import signal
import time
from random import Random

import pytest

from tests.harness import FULL, SLURM, wait_until


@pytest.mark.backends("local", "slurm", full="slurm|condor|ray$")
@pytest.mark.timeout(900)
def test_the_driver_is_killed_at_seeded_moments(user, backend):
    kill_and_resume(user, backend, seed=0)


@pytest.mark.full
@pytest.mark.backends("local", "slurm", full="^$")
@pytest.mark.parametrize("seed", [1, 2])
def test_the_driver_is_killed_at_other_moments(user, backend, seed):
    kill_and_resume(user, backend, seed)


@pytest.mark.full
@pytest.mark.backends("slurm", full="slurm|condor")
@pytest.mark.timeout(900)
def test_the_driver_is_killed_while_jobs_are_packed(user, backend):
    kill_and_resume(user, backend | {"workers": {"count": 8}}, seed=3)


@pytest.mark.full
@pytest.mark.backends("slurm", full="slurm|condor")
@pytest.mark.timeout(900)
def test_the_driver_is_killed_while_jobs_run_in_slots(user, backend):
    kill_and_resume(user, backend | {"workers": {"count": 3, "slots": 4}}, seed=4)


def kill_and_resume(user, backend, seed):
    random, kills = Random(seed), 20 if FULL else 6
    jobs = 60 if backend["type"] == "ray" else 200  # a Ray job takes seconds of CPU to start
    if submit := {"slurm": "sbatch", "htcondor": "condor_submit"}.get(backend["type"]):
        backend["max_jobs"] = 24
        user.shim(submit, 'real "$@" && if first; then kill -KILL "$(cat "$here/driver")"; fi')
    # Jobs are let through a share at a time, so that every kill finds work under way.
    allowed = user.directory / "allowed"
    allowed.mkdir()
    command = f"{user.count}; until [ -e {allowed}/$SWEEP_JOB_ID ]; do sleep 0.3; done"
    command += "; echo $SWEEP_JOB_ID"
    spec = user.spec(
        parameters={"n": list(range(jobs))},
        command=command,
        metrics={"id": r"\d+"},
        backend=backend,
    )
    if submit:
        process = user.start("run", spec)
        (user.directory / "driver").write_text(str(process.pid))
        user.finish(process, -signal.SIGKILL)
        expected = backend["workers"]["count"] if "workers" in backend else 24
        assert (len(user.queued()), user.native_ids()) == (expected, [])
        kills -= 1
    share = (jobs - 1) // kills
    for done in range(0, share * kills, share):
        process = user.start("run", spec)
        wait_until(lambda process=process: "run 1 on" in process.output())
        for job in range(done + 1, done + share + 1):
            (allowed / str(job)).touch()
        moment = done + random.randrange(share)
        wait_until(lambda moment=moment: len(user.executions()) > moment)
        time.sleep(random.uniform(0, 0.5))
        process.kill()
        user.finish(process, -signal.SIGKILL)
    for job in range(1, jobs + 1):
        (allowed / str(job)).touch()
    user.sweep("run", spec)
    assert user.executions() == dict.fromkeys(range(1, jobs + 1), 1)
    assert [p["metrics"]["id"]["samples"] for p in user.results()] == [[n + 1] for n in range(jobs)]
    assert {job["attempts"] for job in user.jobs()} == {1}


@pytest.mark.backends("local", full="slurm|condor$|ray$")
def test_two_runs_and_an_advance_started_together(user, backend, store_url):
    user.env["PREFECT_SWEEP_STORE_URL"] = store_url
    spec = user.spec(command=user.count, repeats=24, backend=backend | {"max_jobs": 12})
    for process in [user.start("run", spec), user.start("run", spec), user.start("advance")]:
        user.finish(process)
    assert user.executions() == dict.fromkeys(range(1, 25), 1)
    assert (user.status()["run"], user.endings()) == (1, [("succeeded", None, 1)] * 24)


def test_a_follower_takes_over_when_the_holder_dies(user):
    spec = user.spec(command=f"{user.count}; {user.gate}", repeats=4, backend={"slots": 2})
    holder = user.start("run", spec)
    wait_until(user.executions)
    follower = user.start("run", spec)
    wait_until(lambda: "running" in follower.output())
    holder.kill()
    user.open_gate()
    user.finish(follower)
    assert user.executions() == dict.fromkeys(range(1, 5), 1)


@pytest.mark.slurm
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_and_a_hang_up_leave_cluster_jobs_running(user, number):
    spec = user.spec(command=f"{user.count}; {user.gate}", repeats=2, backend=SLURM)
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) == 2)
    os.killpg(process.pid, number)
    assert process.wait(60) != 0
    assert len(user.queued()) == 2
    user.open_gate()
    user.sweep("run", spec)
    assert user.executions() == {1: 1, 2: 1}
