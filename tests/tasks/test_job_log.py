"""What a job's task says in its log."""

import re
import socket
from pathlib import Path

import pytest

from prefect_sweep.core.jobs.lifecycle import Stop
from prefect_sweep.store import job_changes, open_store
from tests.harness import SLURM, wait_until

pytestmark = pytest.mark.xdist_group("prefect")


def test_both_forms_of_the_task_log_the_same_and_have_the_specs_retries(user, server):
    user.env["MY_KEY"] = "correct-horse-battery"
    spec = user.spec(
        "told",
        parameters={"n": [1]},
        command="seq 100; echo got 7; echo key $KEY >&2; [ $SWEEP_ATTEMPT = 2 ] # {{ n }}",
        env={"KEY": {"env": "MY_KEY"}},
        metrics={"m": r"got (\d+)"},
        retries=3,
    )
    script = f"""
from prefect import flow
from prefect_sweep.flows import run_sweep
from prefect_sweep.tasks import run_job
run_sweep({str(spec)!r})
flow(lambda: run_job({str(spec)!r}, {{"n": 2}}), name="told", flow_run_name="told-alone")()
"""
    printed = user.call(*user.script(script)).stderr
    assert (printed.count("Retry 1/3 will start"), "horse" in printed) == (2, False)
    for job, name in enumerate(["told", "told-alone"], 1):
        [flow_run] = server.flow_runs(name)
        [task] = [t for t in server.ended_tasks(flow_run, 3 - job) if t["name"] == f"n={job}"]
        assert (task["run_count"], task["empirical_policy"]["retries"]) == (2, 3)
        logs = server.logs(flow_run, f"Job {job}, attempt 2 succeeded")
        text = "\n".join(log["message"] for log in logs if log["task_run_id"] == task["id"])
        assert re.findall(r"submitted to \S+ as (\S+)", text) == [
            each for (each,) in user.query(f"SELECT native_id FROM attempts WHERE job_id = {job}")
        ]
        paths = re.findall("Submit file: (.*)", text)
        assert [Path(path).is_file() for path in paths] == [True, True]
        assert f"attempt 1 failed on {socket.gethostname()} (exit_code)" in text
        assert re.search(r"Metrics: .*\bm=7\b", text)
        assert "| 100\n| got 7\nEnd of standard error:\n| key ***" in text
        assert "| 50\n" not in text


@pytest.mark.full
@pytest.mark.backends("slurm-ssh", "condor", "ray", full="none")
def test_a_running_job_has_its_id_and_submit_file_in_the_log(user, server, backend):
    name = f"running-{backend['type']}"
    process = user.start("run", user.spec(name, command=f"{user.gate}; echo bye", backend=backend))
    [flow_run] = wait_until(lambda: server.flow_runs(name))
    text = "\n".join(log["message"] for log in server.logs(flow_run, "Submit file"))
    assert f" as {user.native_ids()[0]}\n" in text
    paths = re.findall("Submit file: (.*)", text)
    assert all(path.startswith("login:") == ("ssh" in backend) for path in paths)
    assert all(Path(path.removeprefix("login:")).is_file() for path in paths)
    user.open_gate()
    user.finish(process)
    server.logs(flow_run, "| bye")


@pytest.mark.full
@pytest.mark.slurm
def test_a_packed_job_has_its_workers_submit_file(user, server):
    user.sweep("run", user.spec("in-pack", command="true", backend=SLURM | {"workers": 1}))
    logs = server.logs(*server.flow_runs("in-pack"), "went to the worker")
    [path] = re.findall("Submit file: (.*)", "\n".join(log["message"] for log in logs))
    assert "run_worker" in Path(path).read_text()


@pytest.mark.full
def test_output_is_left_out_where_a_secret_has_changed(user, server):
    user.env["MY_KEY"] = "correct-horse-battery"
    spec = user.spec("rotated", command="echo $KEY", env={"KEY": {"env": "MY_KEY"}})
    user.sweep("run", spec)
    user.env["MY_KEY"] = "another"
    script = f"from prefect_sweep.tasks import run_job\nrun_job({str(spec)!r})"
    printed = user.call(*user.script(script)).stderr
    assert ("Its output is left out" in printed, "horse" in printed) == (True, False)


@pytest.mark.full
def test_the_last_try_of_a_task_stands_for_attempts_that_cost_no_retry(user, server):
    spec = user.spec("requeued", command=f"{user.count}; {user.gate}", retries=0)
    process = user.start("run", spec)
    wait_until(lambda: user.states() == ["running"])
    with open_store(f"sqlite:///{user.home}/store.db").write() as connection:
        job_changes.stop(connection, 1, None, Stop.REQUEUE)
    wait_until(lambda: user.query("SELECT 1 FROM attempts WHERE number = 2"))
    user.open_gate()
    user.finish(process)
    [flow_run] = server.flow_runs("requeued")
    assert [task["state_type"] for task in server.ended_tasks(flow_run, 2)] == ["COMPLETED"] * 2
    server.logs(flow_run, "Job 1, attempt 2 succeeded")
