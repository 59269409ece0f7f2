"""Flows and tasks against a real Prefect server and a real process worker."""

import json
import logging
import os
import re
import signal

import pytest
from sqlalchemy import text

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.planning.load import load
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.cancel import cancel_flow_run
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store
from tests.harness import BIN, ROOT, SLURM, wait_until

pytestmark = pytest.mark.xdist_group("prefect")

STENCIL = ROOT / "examples/stencil/stencil.yaml"
PREFECT = BIN / "prefect"


@pytest.fixture(scope="session")
def deployments(shared_server):
    shared_server.deploy()
    found = shared_server.post("deployments/filter")
    # The tests start every flow run themselves.
    for deployment in found:
        shared_server.post(f"deployments/{deployment['id']}/pause_deployment")
    return {deployment["entrypoint"].rpartition(".")[2]: deployment for deployment in found}


@pytest.fixture
def worker(user, server, deployments):
    user.env["PREFECT_WORKER_QUERY_SECONDS"] = "1"
    user.spawn(PREFECT, "worker", "start", "--pool", "sweeps")


def the_flow_run(server, name, state=None):
    def found():
        return [run for run in server.flow_runs(name) if state in (None, run["state_type"])]

    [run] = wait_until(found)
    return run


@pytest.mark.slurm
@pytest.mark.parametrize(
    "route",
    ["deployment", *(pytest.param(r, marks=pytest.mark.full) for r in ("command", "python"))],
)
def test_the_openmp_example_on_slurm(user, server, route, request):
    name = f"stencil-by-{route}"
    overrides = [f"name={name}", "repeats=2"]
    if route == "command":
        sets = [word for item in overrides for word in ("--set", item)]
        assert "Task run" not in user.sweep("run", STENCIL, "--backend", "slurm", *sets).stderr
    elif route == "python":
        call = f"run_sweep({str(STENCIL)!r}, backend='slurm', overrides={overrides})"
        script = f"from prefect_sweep.flows import run_sweep\nprint({call}.points[0].speedup.value)"
        assert user.call(*user.script(script)).stdout == "1.0\n"
    else:
        request.getfixturevalue("worker")
        parameters = [f"spec={STENCIL}", "backend=slurm", f"overrides={json.dumps(overrides)}"]
        flags = [word for item in parameters for word in ("-p", item)]
        user.call(PREFECT, "deployment", "run", "run-sweep/default", *flags, "--watch")
    flow_run = the_flow_run(server, name, "COMPLETED")
    *jobs, last = server.ended_tasks(flow_run, 9)
    assert {task["name"] for task in jobs} == {
        f"opt={opt} threads={n} #{repeat}"
        for opt in ("-O0", "-O3")
        for n in (1, 2)
        for repeat in (1, 2)
    }
    assert (len(jobs), last["name"]) == (8, "write_results")
    assert last["start_time"] >= max(task["end_time"] for task in jobs)
    assert {task["state_type"] for task in jobs} == {"COMPLETED"}
    artifacts = {a["type"]: a["data"] for a in server.of_flow_run("artifacts", flow_run)}
    assert artifacts["progress"] == 100
    assert json.loads(artifacts["table"])[0]["speedup"] == "1.00"
    assert flow_run["name"] == f"{name} (run 1)"
    logs = "\n".join(log["message"] for log in server.logs(flow_run, "8 of 8 jobs succeeded"))
    assert "submitted 4 jobs" in logs
    assert set(re.findall(r"submitted to slurm\S* as (\S+)", logs)) == set(user.native_ids())
    assert len(user.query("SELECT * FROM speedups WHERE low <= value AND value <= high")) == 4
    assert len(user.native_ids()) == 8


@pytest.mark.slurm
@pytest.mark.parametrize("route", ["command", "deployment"])
def test_cancelling_the_flow_run_leaves_nothing_in_the_queue(user, server, route, request):
    name = f"cancelled-{route}"
    backend = SLURM | {"partition": "{{ where }}", "max_jobs": 4}
    spec = user.spec(
        name,
        command="sleep 600",
        parameters={"where": ["main", "parked"]},
        repeats=3,
        backend=backend,
    )
    if route == "deployment":
        request.getfixturevalue("worker")
        user.call(PREFECT, "deployment", "run", "run-sweep/default", "-p", f"spec={spec}")
    else:
        user.start("run", spec)
    wait_until(lambda: "running" in user.states() and len(user.queued()) == 4)
    server.cancel(the_flow_run(server, name))
    wait_until(lambda: user.states() == ["cancelled"] * 6)
    assert user.queued() == []
    logs = server.logs(the_flow_run(server, name, "CANCELLED"), " 6 jobs")
    assert [log["message"] for log in logs if log["level"] >= logging.ERROR] == []
    counts = re.findall(r"(?i)cancell\w+ (\d+) job", "\n".join(log["message"] for log in logs))
    assert counts == ["6"]


def test_retries_show_in_tasks_and_a_failed_job_fails_the_flow_after_its_results(user, server):
    command = "[ $SWEEP_ATTEMPT -ge {{ needs }} ] || { echo '<b>not yet</b>'; exit 3; }"
    spec = user.spec("retried", command=command, parameters={"needs": [1, 3, 9]}, retries=2)
    script = f"""
from prefect_sweep import SweepFailed
from prefect_sweep.flows import run_sweep
try:
    run_sweep({str(spec)!r})
except SweepFailed as error:
    print(*(point.state for point in error.result.points))
"""
    done = user.call(*user.script(script))
    assert done.stdout == "succeeded succeeded failed\n"
    assert "Traceback" not in done.stderr
    assert "NoneType" not in done.stderr
    assert "Retry 2/2 will start" in done.stderr
    flow_run = the_flow_run(server, "retried", "FAILED")
    assert flow_run["state"]["message"] == "retried: 1 of 3 jobs failed"
    assert {
        t["name"]: (t["run_count"], t["state_type"]) for t in server.ended_tasks(flow_run, 4)
    } == {
        "needs=1": (1, "COMPLETED"),
        "needs=3": (3, "COMPLETED"),
        "needs=9": (3, "FAILED"),
        "write_results": (1, "COMPLETED"),
    }
    [failures] = [a for a in server.of_flow_run("artifacts", flow_run) if a["type"] == "markdown"]
    assert "        | <b>not yet</b>" in failures["data"]


@pytest.mark.slurm
def test_run_job_alone_and_mapped_into_shared_arrays(user, server):
    command = user.count + "; echo got {{ n }}; [ {{ n }}.$SWEEP_ATTEMPT != 3.1 -a {{ n }} != 99 ]"
    spec = user.spec(
        command=command,
        parameters={"n": [1, 2]},
        metrics={"m": r"got (\d+)"},
        retries=1,
        backend=SLURM,
    )
    script = f"""
from prefect import flow
from prefect_sweep import JobFailed
from prefect_sweep.tasks import run_job, write_results

@flow(flow_run_name="mapped")
def mine():
    jobs = run_job.map({str(spec)!r}, [{{"n": n}} for n in range(1, 13)]).result()
    return [int(job.metrics["m"]) for job in jobs], len(write_results("s").points)

print(run_job({str(spec)!r}, {{"n": 1}}).state)
print(*mine())
try:
    run_job({str(spec)!r}, {{"n": 99}})
except JobFailed as error:
    print(error.job.cause, error.job.attempts)
"""
    lines = user.call(*user.script(script)).stdout.splitlines()
    assert lines == ["succeeded", f"{list(range(1, 13))} 12", "exit_code 2"]
    assert sorted(user.executions().values()) == [1] * 11 + [2, 2]
    assert max(user.query("SELECT size FROM batches"))[0] > 3
    tasks = server.ended_tasks(the_flow_run(server, "mapped"), 13)
    assert [task["name"] for task in tasks if task["run_count"] == 2] == ["n=3"]


def test_sweeps_group_under_a_parent_also_inside_a_running_event_loop(user, server):
    script = """
import asyncio
from prefect import flow
from prefect_sweep import SpecError, Sweep
from prefect_sweep.flows import run_sweep

@flow(flow_run_name="parent")
def study():
    first = run_sweep(Sweep(name="child-a", command="true", validate="true", repeats=2))
    second = run_sweep({"name": "child-b", "command": "true {{ x }}", "parameters": {"x": [0.5]}})
    return first.counts["succeeded"], second.points[0].parameters

async def notebook_cell():
    print(*study())

asyncio.run(notebook_cell())
try:
    run_sweep({"comand": "true"})
except SpecError as error:
    print(error)
"""
    lines = user.call(*user.script(script)).stdout.splitlines()
    assert lines == ["2 {'x': 0.5}", "spec: comand: unknown key; did you mean `command`?"]
    tasks = {task["id"] for task in server.of_flow_run("task_runs", the_flow_run(server, "parent"))}
    assert {
        the_flow_run(server, f"child-{x}", "COMPLETED")["parent_task_run_id"] for x in "ab"
    } == tasks


@pytest.mark.slurm
@pytest.mark.full
def test_the_hook_cancels_the_jobs_of_a_users_own_served_flow(user, server):
    own = user.spec("own", command="sleep 600", backend=SLURM)
    inner = user.spec("inner", command="sleep 600", repeats=2, backend=SLURM)
    script = f"""
from prefect import flow
from prefect_sweep.flows import cancel_jobs, run_sweep
from prefect_sweep.tasks import run_job

@flow(flow_run_name="served", on_cancellation=[cancel_jobs])
def mine():
    job = run_job.submit({str(own)!r})
    run_sweep({str(inner)!r})
    job.wait()

if __name__ == "__main__":
    mine.serve("served")
"""
    user.env["PREFECT_RUNNER_POLL_FREQUENCY"] = "1"
    user.spawn(*user.script(script))
    [deployment] = wait_until(
        lambda: server.post("deployments/filter", deployments={"name": {"any_": ["served"]}})
    )
    server.post(f"deployments/{deployment['id']}/create_flow_run")
    wait_until(lambda: user.states() == ["running"] * 3)
    server.cancel(the_flow_run(server, "served"))
    wait_until(lambda: user.states() == ["cancelled"] * 3)
    assert user.queued() == []


def test_the_hook_does_not_count_again_what_the_flow_has_cancelled(user, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_HOME", str(user.home))
    store = open_store()
    plan = load(user.spec(command="true", repeats=3), blocks=None)
    with Caller() as caller:
        enqueue_sweep(store, plan, secret_from_environment, flow_runs=["f"], caller=caller)
        with store.write() as connection:  # as if the flow had been killed while it cancelled
            connection.execute(text("UPDATE jobs SET stop = 'cancel' WHERE number < 3"))
        assert cancel_flow_run(store, "f", secret_from_environment) == 1


def test_write_results_stores_the_results_while_the_jobs_tasks_are_behind(user, server):
    spec = user.spec("behind", command="true", parameters={"n": [1, 2]}, baseline={"n": 1})
    script = f"""
from prefect.runtime import task_run
from prefect_sweep.flows import run_sweep
from prefect_sweep.store import results
from prefect_sweep.tasks import _pace

def write(*arguments, real=results.write):
    print("written by", task_run.name, flush=True)
    real(*arguments)

results.write = write
_pace._delay = lambda *_: 600
run_sweep.with_options(flow_run_name="my own")({str(spec)!r})
"""
    process = user.spawn(*user.script(script))
    wait_until(lambda: len(user.query("SELECT * FROM speedups")) == 2)
    assert re.findall("written by (.*)", process.output()) == ["write_results"]
    assert the_flow_run(server, "my own", "RUNNING")["name"] == "my own"


@pytest.mark.full
def test_the_results_are_stored_even_if_prefect_cannot_run_their_task(user, server):
    spec = user.spec("unaided", command="true", parameters={"n": [1, 2]}, baseline={"n": 1})
    script = f"""
import sys
from prefect_sweep.flows import run_sweep
sys.modules["prefect_sweep.flows.run_sweep"].write_own_results = lambda *_: 1 / 0
run_sweep({str(spec)!r})
"""
    assert "ZeroDivisionError" in user.call(*user.script(script), expect=1).stderr
    assert len(user.query("SELECT * FROM speedups")) == 2


def test_ctrl_c_in_a_flow_puts_local_jobs_back(user, server):
    process = user.start("run", user.spec("interrupted", command=f"{user.count}; sleep 600"))
    wait_until(user.executions)
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in user.finish(process, 130)
    assert user.states() == ["waiting"]


@pytest.mark.slurm
@pytest.mark.full
def test_the_scheduled_flow_finishes_a_detached_sweep(user, server, deployments, worker):
    assert [s["schedule"]["interval"] for s in deployments["advance_queue"]["schedules"]] == [300]
    spec = user.spec(
        "detached", command="true", parameters={"n": [1, 2]}, baseline={"n": 1}, backend=SLURM
    )
    user.sweep("run", spec, "--detach")
    wait_until(lambda: not user.queued())
    user.call(PREFECT, "deployment", "run", "advance-queue/default", "--watch")
    assert len(user.query("SELECT * FROM speedups")) == 2
    assert server.post("artifacts/filter", artifacts={"key": {"any_": ["detached-results"]}})


@pytest.mark.slurm
@pytest.mark.postgres
@pytest.mark.full
def test_saved_blocks_give_the_backend_the_store_and_a_secret(user, server, postgres_url):
    script = f"""
from prefect.blocks.system import Secret
from prefect_sweep.blocks import SlurmCluster, SweepStore
SlurmCluster(partition="parked", options={{"comment": "saved"}}).save("prod")
cluster = SlurmCluster.load("prod")
cluster.partition = "main"
cluster.save("prod", overwrite=True)
SweepStore(url={postgres_url!r}).save("team")
Secret(value="abc").save("licence")
"""
    user.call(*user.script(script))
    command = "squeue -h -j $SLURM_JOB_ID -o '%P %k %a'; echo ${#KEY}"
    spec = user.spec(
        "blocks", command=command, env={"KEY": {"block": "licence"}}, backend="slurm-cluster/prod"
    )
    user.sweep("run", spec, "--store", "team", "--set", "backend.account=lab")
    assert user.sweep("logs", "blocks", 1, "--store", "team").stdout == "main saved lab\n3\n"
    assert not (user.home / "store.db").exists()
    missing = user.sweep("run", spec, "--backend", "slurm-cluster/none", expect=2).stderr
    assert "has no block slurm-cluster/none" in missing


@pytest.mark.full
@pytest.mark.condor
@pytest.mark.ssh
def test_an_ssh_block_serves_a_spec_and_a_pools_block(user, server):
    script = f"""
from prefect_sweep.blocks import HTCondorPool, SSHConnection
SSHConnection(**{user.go_remote()}).save("login")
HTCondorPool(ssh=SSHConnection.load("login")).save("pool")
"""
    user.call(*user.script(script))
    for backend in ("htcondor-pool/pool", {"type": "htcondor", "ssh": "ssh-connection/login"}):
        user.sweep("run", user.spec("by-block", command="true", backend=backend), "--fresh")
        assert user.status("by-block")["target"].startswith("htcondor@login")


def test_past_the_limit_a_task_stands_for_many_jobs_and_failures_get_their_own(user, server):
    user.env["PREFECT_SWEEP_MAX_TASKS"] = "5"
    spec = user.spec("many", parameters={"n": list(range(1001))}, command="[ {{ n }} != 7 ]")
    user.sweep("run", spec, expect=1)
    [flow_run] = server.flow_runs("many")
    assert {task["name"]: task["state_type"] for task in server.ended_tasks(flow_run, 4)} == {
        "jobs 1 to 1,000": "FAILED",
        "jobs 1,001 to 1,001": "COMPLETED",
        "n=7": "FAILED",
        "write_results": "COMPLETED",
    }
