import json
import signal

import pytest

from tests.harness import CONDOR, SLURM, wait_until

PIPELINE = """
import asyncio, logging, os, sys, threading, time
from pathlib import Path
from prefect import allow_failure, flow, get_run_logger, tags, task, unmapped
from prefect.cache_policies import INPUTS
from prefect_sweep import SweepTaskRunner, job_options

HERE = Path.cwd()
hooked = []

def note(task, run, state):
    hooked.append((task.name, state.name))

def tally(name):
    with open(HERE / name, "a") as file:
        file.write("ran\\n")
    return len((HERE / name).read_text().split())

@task
def double(n):
    return 2 * n

@task
def prepare():
    while not (HERE / "open").exists():
        time.sleep(0.1)
    print("printed <here>")
    get_run_logger().warning("two\\nlines")
    assert "prefect" not in sys.modules
    return double(5)

@task(on_completion=[note])
async def train(n, data, *, scale=1):
    await asyncio.sleep(0)
    return (n + data) * scale, os.environ["SLURM_MEM_PER_NODE"]

@task(retries=2, on_failure=[note])
def flaky():
    if tally("flaky") < 2:
        raise OSError("not yet")
    return "mended"

@task(retries=2, retry_condition_fn=lambda *_: False, on_failure=[note])
def broken():
    raise KeyError(tally("broken"))

@task(timeout_seconds=0.5)
def slow():
    time.sleep(300)

@task(cache_policy=INPUTS, persist_result=True)
def cached(n):
    return tally("cached")

@task
def nosy():
    from prefect import get_client, get_run_logger
    from prefect.runtime import task_run
    get_run_logger().info("try %s of %s", task_run.run_count, task_run.task_name)
    get_client(sync_client=True)

@flow(flow_run_name=NAME, task_runner=SweepTaskRunner(BACKEND, resources={"memory": "400MB"}))
def pipeline():
    data = prepare.submit()
    with job_options(resources={"memory": "200MB"}), tags("gpu"):
        models = train.map([1, 2], unmapped(data), scale=2)
    (HERE / "open").touch()  # so nothing above has waited for `prepare`
    others = flaky.submit(), broken.submit(), slow.submit(), nosy.submit()
    first = cached.submit(1)
    second = cached.submit(1, wait_for=[first])
    skipped = double.submit(others[1])
    unpicklable = double.submit(n=threading.Lock())
    assert models.result() == [(22, "200"), (24, "200")]
    assert others[0].result() == "mended"
    error = others[1].result(raise_on_failure=False)
    assert repr(error) == "KeyError(1)" and "raise KeyError" in str(error.__cause__)
    assert isinstance(others[2].result(raise_on_failure=False), TimeoutError)
    assert "API URL" in str(others[3].result(raise_on_failure=False))
    assert "`n`, a lock, cannot be pickled" in str(unpicklable.result(raise_on_failure=False))
    assert (second.result(), second.state.name, others[2].state.name) == (1, "Cached", "TimedOut")
    skipped.wait()
    assert skipped.state.name == "NotReady"
    assert sorted(hooked) == [("broken", "Failed"), ("train", "Completed"), ("train", "Completed")]
    flaky.submit()  # nobody waits for it, and it runs all the same

pipeline()
assert (HERE / "flaky").read_text().count("ran") == 3
"""


def script(user, source, backend):
    name = user.directory.name
    return name, user.script(f"NAME, BACKEND = {name!r}, {backend!r}\n{source}")


@pytest.mark.slurm
def test_ordinary_tasks_behave_as_with_prefects_own_runners(user, server):
    name, command = script(user, PIPELINE, SLURM)
    user.call(*command)
    [flow_run] = server.flow_runs(name)

    def logs():
        found = server.of_flow_run("logs", flow_run)
        return sum("Finished in state" in log["message"] for log in found) >= 13 and found

    said = {(log["level"], log["message"]): log["task_run_id"] for log in wait_until(logs)}
    assert said[20, "printed <here>"] == said[30, "two\nlines"] is not None
    assert said[20, "try 1 of nosy"]
    wait_until(
        lambda: [t["tags"] for t in server.of_flow_run("task_runs", flow_run)].count(["gpu"]) == 2
    )


MAPPED = """
import os, sys, threading, time
from prefect import flow, task
from prefect_sweep import SweepTaskRunner

HERE = os.getcwd()

@task(tags=sys.argv[2:])
def work(n):
    with open(f"{HERE}/tally/{n}", "a") as tally:
        tally.write("ran\\n")
    while n >= COUNT // 3 and not os.path.exists(f"{HERE}/open"):
        time.sleep(0.2)
    return n

COUNT = int(sys.argv[1])

@flow(flow_run_name=NAME, task_runner=SweepTaskRunner(BACKEND, name="s", setup=SETUP))
def mapped():
    total = sum(work.map(range(COUNT)).result())
    print("total", total, "threads", threading.active_count())

mapped()
"""


def mapped(user, backend):
    setup = 'import sys; SETUP = f"export PATH={sys.prefix}/bin:$PATH"\n'
    return script(user, setup + MAPPED, backend)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("target", "count"),
    [
        pytest.param("slurm", 12, marks=pytest.mark.slurm),
        pytest.param("slurm", 1000, marks=[pytest.mark.slurm, pytest.mark.full]),
        pytest.param("condor", 1000, marks=[pytest.mark.condor, pytest.mark.ssh, pytest.mark.full]),
    ],
)
def test_a_map_that_is_killed_and_run_again_executes_each_task_once(user, server, target, count):
    backend = SLURM if target == "slurm" else CONDOR | {"ssh": user.go_remote()}
    _, command = mapped(user, backend)
    first = user.spawn(*command, count)
    wait_until(lambda: count // 3 in user.executions(), 900)
    first.send_signal(signal.SIGKILL)
    first.wait()
    user.open_gate()
    _, total, _, threads = user.call(*command, count, timeout=1500).stdout.split()[-4:]
    assert int(total) == sum(range(count))
    assert user.executions() == dict.fromkeys(range(count), 1)
    assert int(threads) < 40
    assert user.query("SELECT count(*) FROM batches")[0][0] <= 2 + count // 50


@pytest.mark.parametrize("signalled", [True, pytest.param(False, marks=pytest.mark.full)])
def test_cancelling_the_flow_run_cancels_its_jobs(user, server, signalled):
    name, command = mapped(user, {"type": "local", "slots": 1})
    process = user.spawn(*command, 2)
    wait_until(user.executions)
    [flow_run] = server.flow_runs(name)
    server.cancel(flow_run)
    if signalled:  # as a worker does
        process.terminate()
    process.wait(120)
    assert user.states() == ["cancelled"] * 2
    assert [task["state_type"] for task in server.ended_tasks(flow_run, 2)] == ["CANCELLED"] * 2


@pytest.mark.full
def test_a_flow_that_is_only_terminated_leaves_its_jobs_to_the_next(user, server):
    _, command = mapped(user, SLURM)
    process = user.spawn(*command, 2)
    wait_until(user.executions)
    process.terminate()
    process.wait(120)
    user.open_gate()
    user.call(*command, 2)
    assert user.executions() == {0: 1, 1: 1}


@pytest.mark.full
def test_a_tags_limit_holds_jobs_back(user, server):
    name, command = mapped(user, {"type": "local", "slots": 4})
    server.post("concurrency_limits/", tag=name, concurrency_limit=1)
    user.open_gate()
    user.call(*command, 2, name)
    first, second = user.query("SELECT command_start, command_end FROM attempts ORDER BY 1")
    assert first[1] < second[0]


OTHER_FLOWS = """
import asyncio, json, time
from prefect import flow, task
from prefect_sweep import Sweep, SweepTaskRunner
from prefect_sweep.flows import run_sweep
from prefect_sweep.tasks import run_job

@task
def nap(seconds):
    time.sleep(seconds)
    return seconds

@flow(task_runner=SweepTaskRunner(name="async"))
async def from_async():
    sweep = Sweep(name="one", function=lambda o: [o], parameters={"o": [None]})
    return nap.submit(0).result(), run_job.submit(sweep, {"o": {"a": 1}}).result().value

@flow(task_runner=SweepTaskRunner(name="s"), timeout_seconds=3)
def out_of_time():
    nap.submit(300).result()

best = run_sweep(Sweep(function=lambda n: n, parameters={"n": [2, 1]}, compare="result")).best
found = [best.arguments, best.jobs[0].value, asyncio.run(from_async())]
print(json.dumps([*found, out_of_time(return_state=True).name]))
"""


def test_callables_work_in_our_flows_and_tasks_and_a_flows_timeout_ends_its_jobs(user, server):
    done = user.call(*user.script(OTHER_FLOWS))
    assert json.loads(done.stdout.splitlines()[-1]) == [{"n": 1}, 1, [0, [{"a": 1}]], "TimedOut"]
    assert user.status("s")["counts"]["cancelled"] == 1


DEPLOYED = """
import functools, multiprocessing, os, sys
from concurrent.futures import Future
import pydantic
from prefect import flow, task
from prefect_sweep import SweepExecutor, SweepTaskRunner
from library.tasks import constant

class Config(pydantic.BaseModel):
    n: int

@functools.cache
def helper(n):
    return n + 1

def plain(n):
    return helper(n)

@task
def inner(n):
    return n

@task
def outer(config):
    assert "prefect" not in sys.modules
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return Config(n=pool.apply(plain, [inner.fn(config.n)]))

@task
def nested():
    inner.submit(1)

@flow(task_runner=SweepTaskRunner())
def deployed():
    refused, later = nested.submit(), Future()
    first = outer.submit(Config(n=1))
    first.add_done_callback(lambda _: later.set_result(constant.submit().result(timeout=60)))
    assert task(functools.partial(pow, 2), name="power").submit(3).result() == 8
    assert (first.result(), later.result(60)) == (Config(n=2), 5)
    assert "cannot submit the task `inner`" in str(refused.result(raise_on_failure=False))

def pick_up():
    with SweepExecutor(name="s") as executor:
        config, pid = executor.submit(lambda n: (Config(n=plain(n)), os.getpid()), 1).result()
        print(config == Config(n=2), pid)
        sys.exit()
"""
# With the name taken, Prefect calls the module after its path.
LOADER = """
import sys
from prefect.utilities.importtools import load_script_as_module
sys.modules["pipeline"] = sys
module = load_script_as_module(sys.argv[1])
if sys.argv[2:]:
    module.deployed()
module.pick_up()
"""


def test_a_deployments_file_travels_like_a_script_and_is_the_same_in_a_new_place(user, server):
    (library := user.directory / "library").mkdir()
    (library / "__init__.py").touch()
    (library / "constants.py").write_text("FIVE = 5")
    (library / "tasks.py").write_text(
        "from prefect import task\n@task\ndef constant():\n"
        "    from .constants import FIVE\n    return FIVE"
    )
    for clone in ("one", "two"):
        (user.directory / clone).mkdir()
        (user.directory / clone / "pipeline.py").write_text(DEPLOYED)
    first = user.call(*user.script(LOADER), "one/pipeline.py", "with the flow").stdout
    assert first.startswith("True")
    assert user.call(*user.script(LOADER), "two/pipeline.py").stdout == first
