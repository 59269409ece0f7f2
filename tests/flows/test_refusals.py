"""A Prefect API that refuses requests. The refusals are injected in front of a real server."""

from collections import Counter

import pytest

from prefect_sweep.tasks._pace import END, START
from tests.flows.gateway import Gateway
from tests.harness import wait_until

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.fixture
def gateway(user, server):
    with Gateway(server.url) as gateway:
        user.env["PREFECT_API_URL"] = gateway.url
        yield gateway


@pytest.mark.parametrize("api", ["own", pytest.param("cloud", marks=pytest.mark.full)])
def test_a_rate_limit_is_waited_out(user, server, gateway, api):
    refused = Counter()

    def refuse(path, body):
        is_end = path.endswith("set_state") and b"COMPLETED" in body
        is_log = api == "cloud" and path.endswith("/logs/")
        if (is_end or is_log or b'"table"' in body) and refused[path] < 4:
            refused[path] += 1
            return 429
        return None

    gateway.refuse = refuse
    if api == "cloud":
        user.env |= {"PREFECT_CLOUD_API_URL": gateway.url, "PREFECT_API_KEY": "made-up"}
    assert "Prefect" not in user.sweep("run", user.spec(f"limited-{api}", command="true")).stderr
    [flow_run] = server.flow_runs(f"limited-{api}")
    assert flow_run["state_type"] == "COMPLETED"
    assert "table" in [artifact["type"] for artifact in server.of_flow_run("artifacts", flow_run)]
    assert list(refused.values()) == [4] * (3 if api == "cloud" else 2)
    logs = server.logs(flow_run, "1 of 1 job")
    of_job = next(log["task_run_id"] for log in logs if "attempt 1" in log["message"])
    assert sum(log["task_run_id"] == of_job for log in logs) == START.logs + END.logs


@pytest.mark.full
def test_a_rate_limit_that_never_ends_does_not_keep_the_results(user, gateway):
    gateway.refuse = lambda path, body: 429 if "flow_runs" in path else None
    said = user.sweep("run", user.spec(command=user.count)).stderr
    assert "429" in said
    assert user.executions() == {1: 1}


@pytest.mark.parametrize(
    "command",
    [
        ["run", "s.yaml"],
        pytest.param(["doctor"], marks=pytest.mark.full),
        pytest.param(["status", "--store", "team"], marks=pytest.mark.full),
    ],
    ids=["run", "doctor", "block"],
)
def test_refused_credentials_are_named_and_not_shown(user, gateway, command):
    gateway.refuse = lambda path, body: 401
    user.env["PREFECT_API_KEY"] = "hunter2"
    user.spec(command="true")
    done = user.sweep(*command, expect=0 if command[0] == "run" else 1)
    said = done.stdout + done.stderr
    assert "PREFECT_API_KEY" in said
    for wrong in ("hunter2", "does not answer", "Start the server"):
        assert wrong not in said


@pytest.mark.full
def test_a_key_that_expires_during_a_sweep_is_named_and_the_sweep_ends(user, gateway):
    process = user.start("run", user.spec(command=f"{user.count}; {user.gate}"))
    wait_until(user.executions)
    gateway.refuse = lambda path, body: 401
    user.open_gate()
    assert "PREFECT_API_KEY" in user.finish(process)
    assert user.endings() == [("succeeded", None, 1)]


@pytest.mark.full
def test_what_a_task_runners_job_prints_is_paced_for_cloud(user, server):
    user.env |= {"PREFECT_CLOUD_API_URL": server.url, "PREFECT_API_KEY": "made-up"}
    script = """
from prefect import flow, task
from prefect_sweep import SweepTaskRunner
from prefect_sweep.tasks import _pace

booked = []
_pace._delay = lambda count, *_: booked.append(count) or 0

@task
def talk():
    print("line\\n" * 50)

flow(name="talking", task_runner=SweepTaskRunner("local"))(lambda: talk.submit().result())()
print(max(booked))
"""
    assert int(user.call(*user.script(script)).stdout) > 50
