"""Prefect's task options on `run_job`, and a tag's limit around `run_sweep`."""

from datetime import timedelta

import pytest
from prefect.cache_policies import INPUTS, NO_CACHE

from prefect_sweep.tasks import run_job
from prefect_sweep.tasks._options import warnings_about
from tests.harness import SLURM, wait_until

pytestmark = pytest.mark.xdist_group("prefect")

IMPORTS = """
from prefect import Task, flow, tags
from prefect_sweep import JobFailed
from prefect_sweep.flows import run_sweep
from prefect_sweep.tasks import run_job
"""


def test_retries_on_the_task_replace_those_of_the_spec(user, server):
    user.spec(parameters={"n": [1]}, command=f"{user.count}; exit {{{{ n }}}}", retries=1)
    script = """
once_more = run_job.with_options(retry_condition_fn=lambda _, run, state: run.run_count < 2)
tasks = [
    run_job.with_options(retries=0),
    run_job.with_options(retries=2, retry_delay_seconds=lambda count: [0.01] * count),
    once_more.with_options(retries=5),
    run_job.with_options(retry_delay_seconds=600),
    Task(run_job.fn),
]
for n, task in enumerate(tasks, 1):
    try:
        task("s.yaml", {"n": n})
    except JobFailed as error:
        print(error.job.attempts)
"""
    done = user.call(*user.script(IMPORTS + script))
    assert done.stdout.split() == ["1", "3", "2", "2", "2"]
    assert user.executions() == {1: 1, 2: 3, 3: 2, 4: 2, 5: 2}
    assert done.stderr.count("has no effect without `retries`") == 1
    assert "Traceback" not in done.stderr


@pytest.mark.full
def test_a_retry_does_not_undo_a_cancel(user, server):
    user.spec(command=f"{user.count}; sleep 600")
    process = user.spawn(*user.script(IMPORTS + 'run_job.with_options(retries=3)("s.yaml")'))
    wait_until(user.executions)
    user.sweep("cancel", "s")
    assert "JobFailed: job 1 cancelled" in user.finish(process, 1)
    assert user.executions() == {1: 1}


@pytest.mark.parametrize(
    "backend_keys",
    [
        {"type": "local", "slots": 2},
        pytest.param(SLURM, marks=[pytest.mark.slurm, pytest.mark.full]),
        pytest.param(SLURM | {"workers": 1}, marks=[pytest.mark.slurm, pytest.mark.full]),
    ],
    ids=["local", "slurm", "packed"],
)
def test_a_time_out_stops_the_job_also_from_a_thread(user, server, backend_keys):
    user.spec(parameters={"n": [1]}, command="sleep 600 # {{ n }}", backend=backend_keys)
    script = """
@flow
def impatient():
    task = run_job.with_options(timeout_seconds=2)
    future = task.submit("s.yaml", {"n": 1})
    print(task("s.yaml", {"n": 2}, return_state=True).name)
    future.wait()
    print(future.state.name)

impatient()
"""
    assert user.call(*user.script(IMPORTS + script)).stdout.split() == ["TimedOut"] * 2
    assert set(user.states()) <= {"cancelled"}
    if backend_keys["type"] == "slurm":
        wait_until(lambda: not user.queued())


@pytest.mark.full
def test_a_time_out_spares_a_job_that_another_call_waits_for(user, server):
    other = user.start("run", user.spec(command=f"{user.count}; {user.gate}"))
    wait_until(user.executions)
    script = 'print(run_job.with_options(timeout_seconds=2)("s.yaml", return_state=True).name)'
    assert user.call(*user.script(IMPORTS + script)).stdout == "TimedOut\n"
    user.open_gate()
    user.finish(other)


@pytest.mark.parametrize(
    "call",
    [
        'run_sweep("s.yaml")',
        pytest.param(
            'flow(lambda: run_job.map("s.yaml", [{"n": 1}, {"n": 2}]).result(), name="m")()',
            marks=pytest.mark.full,
        ),
    ],
    ids=["sweep", "mapped"],
)
def test_a_tags_limit_holds_jobs_back(user, server, call):
    alone = f"mkdir {user.directory}/busy; sleep 0.3; rmdir {user.directory}/busy"
    keys = {"parameters": {"n": [1, 2]}, "backend": {"type": "local", "slots": 2}}
    user.spec("limited", command=f"set -e; {alone} # {{{{ n }}}}", **keys)
    tag = user.directory.name
    server.post("concurrency_limits/", tag=tag, concurrency_limit=1)
    script = f"with tags({tag!r}):\n    {call.replace('s.yaml', 'limited.yaml')}"
    assert "WARNING" not in user.call(*user.script(IMPORTS + script)).stderr
    assert user.states() == ["succeeded"] * 2


@pytest.mark.full
def test_a_limit_that_cannot_hold_a_sweeps_jobs_gets_a_warning(user, server):
    user.spec("unheld", command="true", repeats=2)
    user.env["PREFECT_SWEEP_MAX_TASKS"] = "1"
    server.post("concurrency_limits/", tag="unheld", concurrency_limit=1)
    done = user.call(*user.script(f"{IMPORTS}with tags('unheld'):\n    run_sweep('unheld.yaml')"))
    assert "the concurrency limit of the tag unheld cannot hold back" in done.stderr


@pytest.mark.full
def test_a_cache_key_is_honoured(user, server):
    user.spec(parameters={"n": [1]}, command=f"{user.count} # {{{{ n }}}}")
    script = """
task = run_job.with_options(cache_key_fn=lambda *_: "same")
print(*(task("s.yaml", {"n": n}, return_state=True).name for n in (1, 2)))
"""
    done = user.call(*user.script(IMPORTS + script))
    assert (done.stdout, "WARNING" in done.stderr) == ("Completed Cached\n", False)


def test_a_default_gives_way_to_the_option_that_it_would_defeat():
    assert (run_job.cache_policy, run_job.persist_result) == (NO_CACHE, False)
    cached = run_job.with_options(cache_policy=INPUTS).with_options(name="mine")
    assert (cached.cache_policy, cached.persist_result, cached.name) == (INPUTS, True, "mine")
    stored = run_job.with_options(result_serializer="json")
    assert (stored.cache_policy, stored.persist_result) == (NO_CACHE, True)
    assert run_job.with_options(result_storage_key="{parameters[repeat]}").cache_policy is None


def test_a_copy_keeps_hooks_that_were_added_as_decorators():
    task = run_job.with_options(tags=["a"])
    task.on_rollback(print)
    assert task.with_options(retries=1).on_rollback_hooks == [print]
    assert run_job.on_rollback_hooks == []


@pytest.mark.parametrize(
    "given",
    [
        {"refresh_cache": True},
        {"cache_expiration": timedelta(days=1)},
        {"log_prints": True},
        {"retry_jitter_factor": 1},
    ],
    ids=lambda given: next(iter(given)),
)
def test_an_option_that_cannot_work_gets_a_warning(given):
    [warning] = warnings_about(given | {"tags": ["a"], "timeout_seconds": 1})
    assert f"`{next(iter(given))}`" in warning
