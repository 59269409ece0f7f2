"""`run_sweep` in a coroutine."""

import os
import signal

import pytest

from tests.harness import wait_until

pytestmark = pytest.mark.xdist_group("prefect")

IMPORTS = """
import asyncio, pathlib
from prefect import flow
from prefect_sweep.flows import run_sweep
"""


def test_an_awaited_sweep_leaves_the_loop_free_and_a_plain_call_gets_a_warning(user, server):
    user.spec("awaited", command=f"{user.count}; {user.gate}")
    script = """
async def open_gate():
    while not any(pathlib.Path("tally").iterdir()):
        await asyncio.sleep(0.05)
    pathlib.Path("open").touch()

@flow(flow_run_name="awaiting")
async def parent():
    opening = asyncio.create_task(open_gate())
    print((await run_sweep("awaited.yaml")).succeeded)
    await opening
    [error] = await asyncio.gather(run_sweep.aio({"comand": "true"}), return_exceptions=True)
    print(type(error).__name__, run_sweep("awaited.yaml").succeeded)

asyncio.run(parent())
"""
    done = user.call(*user.script(IMPORTS + script))
    assert done.stdout.split() == ["True", "SpecError", "True"]
    assert done.stderr.count("blocks the flow's event loop") == 1
    tasks = server.of_flow_run("task_runs", *server.flow_runs("awaiting"))
    assert sorted(task["dynamic_key"] for task in tasks) == ["0", "1", "2"]


@pytest.mark.full
def test_ctrl_c_puts_the_local_jobs_of_an_awaited_sweep_back(user, server):
    user.spec(command=f"{user.count}; sleep 600")
    process = user.spawn(*user.script(IMPORTS + 'asyncio.run(run_sweep.aio("s.yaml"))'))
    wait_until(user.executions)
    os.killpg(process.pid, signal.SIGINT)
    user.finish(process, -signal.SIGINT)
    assert user.states() == ["waiting"]


@pytest.mark.full
def test_cancelling_an_async_parent_cancels_the_jobs_of_its_sweeps(user, server):
    spec = user.spec(command="sleep 600")
    script = f"""
@flow(flow_run_name="async-parent")
async def parent():
    await run_sweep({str(spec)!r})

if __name__ == "__main__":
    parent.serve("async-parent")
"""
    user.env["PREFECT_RUNNER_POLL_FREQUENCY"] = "1"
    user.spawn(*user.script(IMPORTS + script))
    named = {"name": {"any_": ["async-parent"]}}
    [deployment] = wait_until(lambda: server.post("deployments/filter", deployments=named))
    server.post(f"deployments/{deployment['id']}/create_flow_run")
    wait_until(lambda: user.states() == ["running"])
    server.cancel(*server.flow_runs("async-parent"))
    wait_until(lambda: user.states() == ["cancelled"])
