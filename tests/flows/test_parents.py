"""Sweeps inside users' own flows, which no worker supervises."""

import pytest

from tests.harness import wait_until

pytestmark = pytest.mark.xdist_group("prefect")

IMPORTS = """
import time
from prefect import flow, task
from prefect_sweep import SweepTaskRunner
from prefect_sweep.flows import run_sweep
from prefect_sweep.tasks import run_job
"""


@pytest.mark.parametrize(
    ("case", "body"),
    [
        ("sweep", 'run_sweep("s.yaml")'),
        pytest.param(
            "jobs", 'run_job.map("s.yaml", [{"n": 1}, {"n": 2}]).result()', marks=pytest.mark.full
        ),
        pytest.param("runner", "nap.map([600, 600]).result()", marks=pytest.mark.full),
    ],
    ids=["sweep", "jobs", "runner"],
)
def test_cancelling_any_flow_above_cancels_the_jobs(user, server, case, body):
    user.spec(command="sleep 600", parameters={"n": [1, 2]}, backend={"slots": 2})
    script = f"""
@task
def nap(seconds):
    time.sleep(seconds)

@flow(task_runner=SweepTaskRunner({{"type": "local", "slots": 2}}))
def inner():
    {body}

@flow
def lower():
    inner()

@flow(flow_run_name="above-{case}")
def upper():
    lower()

flow(name="root")(lambda: upper())()
"""
    process = user.spawn(*user.script(IMPORTS + script))
    wait_until(lambda: user.states() == ["running"] * 2)
    server.cancel(*server.flow_runs(f"above-{case}"))
    wait_until(lambda: user.states() == ["cancelled"] * 2)
    wait_until(lambda: process.poll() is not None)


RETRIED = {
    "itself": "again = run_sweep.with_options(retries=1)",
    "grandparent": """
@flow
def parent(*arguments, **options):
    return run_sweep(*arguments, **options)

@flow(retries=1)
def again(*arguments, **options):
    return parent(*arguments, **options)
""",
}


@pytest.mark.parametrize("retried", ["itself", pytest.param("grandparent", marks=pytest.mark.full)])
def test_a_retry_of_a_fresh_flow_run_goes_on_with_its_run(user, server, retried):
    command = f"{user.count}; [ $SWEEP_JOB_ID.$SWEEP_ATTEMPT != 2.1 ]"
    user.spec(command=command, repeats=2, retries=0)
    script = f"{IMPORTS}{RETRIED[retried]}\nprint(again('s.yaml', fresh=True).run)"
    assert user.call(*user.script(script)).stdout == "1\n"
    assert user.executions() == {1: 1, 2: 2}


@pytest.mark.full
def test_each_fresh_call_of_a_flow_and_each_flow_run_gets_a_run_of_its_own(user, server):
    user.spec(command="true")
    script = """
@flow
def twice():
    return run_sweep("s.yaml", fresh=True).run, run_sweep(["s.yaml", "s.yaml"], fresh=True).run

print(*twice(), *twice())
"""
    assert user.call(*user.script(IMPORTS + script)).stdout == "1 3 4 6\n"
