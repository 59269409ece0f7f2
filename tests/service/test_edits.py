"""An edit reaches every job that it concerns, whatever that job is doing at the time."""

import pytest

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.driver import reprocess
from prefect_sweep.planning import plan
from prefect_sweep.planning.load import load
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import merge, open_store
from tests.harness import SLURM, wait_until

PACKED = SLURM | {"workers": 1}


@pytest.mark.slurm
def test_jobs_that_were_running_need_a_newly_required_output_too(user):
    keys = {"command": f"{user.count}; {user.gate}", "repeats": 2, "backend": PACKED}
    user.sweep("run", user.spec(**keys), "--detach")
    wait_until(user.executions)
    spec = user.spec(outputs=["result.txt"], **keys)
    user.sweep("run", spec, "--detach")
    user.open_gate()
    user.sweep("run", spec, expect=1)
    assert [cause for _, cause, _ in user.endings()] == ["missing_output"] * 2


@pytest.mark.slurm
def test_a_new_request_reaches_packed_jobs_that_have_not_started(user):
    command = f"echo $SLURM_MEM_PER_NODE >> {user.directory}/memory; {user.count}; {user.gate}"
    spec = user.spec(command=command, repeats=3, resources={"memory": "100MB"}, backend=PACKED)
    user.sweep("run", spec, "--detach")
    wait_until(user.executions)
    user.sweep("run", spec, "--detach", "--set", "resources.memory=200MB")
    user.open_gate()
    user.sweep("run", spec, "--set", "resources.memory=200MB")
    assert (user.directory / "memory").read_text().split() == ["100", "200", "200"]


@pytest.mark.parametrize(("retries", "status", "executions"), [(3, 0, 2), (0, 1, 1)])
def test_an_output_that_differs_from_the_baselines_is_retried(user, retries, status, executions):
    command = f"{user.count}; [ {{{{ v }}}}$SWEEP_ATTEMPT = a1 ] && echo 41 || echo 42"
    keys = {"baseline": {"v": "base"}, "match_baseline": True, "retries": retries}
    spec = user.spec(parameters={"v": ["base", "a"]}, command=command, **keys)
    user.sweep("run", spec, expect=status)
    assert user.executions() == {1: 1, 2: executions}


@pytest.mark.slurm
@pytest.mark.parametrize("cluster", [SLURM, PACKED], ids=["unpacked", "packed"])
def test_fresh_and_delete_look_whether_a_detached_run_has_ended(user, cluster):
    spec = user.spec(command=f"{user.count}; {user.gate}", backend=cluster)
    user.sweep("run", spec, "--detach")
    user.open_gate()
    wait_until(lambda: not user.queued())
    assert "starting run 2" in user.sweep("run", spec, "--fresh", "--detach").stderr
    wait_until(lambda: not user.queued())
    assert user.status("s", "--run", 1)["counts"]["succeeded"] == 1
    user.sweep("delete", "s", "--yes")


def enqueue(user, spec):
    store = open_store(f"sqlite:///{user.home}/store.db")
    return enqueue_sweep(store, load(spec, None), secret_from_environment)


def test_no_point_is_rendered_and_no_log_is_read_inside_a_write_transaction(user, monkeypatch):
    keys = {"command": "echo 1 2", "backend": {"workdir": str(user.home / "jobs")}}
    user.sweep("run", user.spec(parameters={"n": [1, 2]}, **keys))
    calls = []

    def watched(function):
        def call(*arguments):
            calls.append((function.__name__, store._turn.locked()))
            return function(*arguments)

        return call

    store = open_store(f"sqlite:///{user.home}/store.db")
    monkeypatch.setattr(plan, "make_point", watched(plan.make_point))
    monkeypatch.setattr(reprocess, "read_again", watched(reprocess.read_again))
    enqueue(user, user.spec(parameters={"n": [1, 2, 3]}, metrics={"m": r"\d"}, **keys))
    assert set(calls) == {("make_point", False), ("read_again", False)}


def test_a_call_that_dies_while_it_adds_jobs_leaves_no_sweep_that_looks_whole(user, monkeypatch):
    backend = {"workdir": str(user.home / "jobs")}
    spec = user.spec(parameters={"n": [1, 2, 3]}, command=user.count, backend=backend)
    add_new = merge.add_new

    def die_at_the_third(connection, run_id, points, repeats, position):
        if position == 2:
            raise KeyboardInterrupt
        return add_new(connection, run_id, points, repeats, position)

    monkeypatch.setattr("prefect_sweep.service.merge.PART_SIZE", 1)
    monkeypatch.setattr("prefect_sweep.service.merge._GROWTH", 1)
    monkeypatch.setattr(merge, "add_new", die_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        enqueue(user, spec)
    for command, status in (("status", 0), ("results", 0), ("retry", 1)):
        assert "only part of its jobs" in user.sweep(command, "s", expect=status).stderr
    assert "only part" not in user.sweep("run", spec).stderr
    assert user.executions() == {1: 1, 2: 1, 3: 1}


@pytest.mark.full
def test_a_call_that_dies_while_it_reads_logs_again_leaves_no_old_reading(user, monkeypatch):
    keys = {"command": "echo 1 2", "repeats": 2, "backend": {"workdir": str(user.home / "jobs")}}
    user.sweep("run", user.spec(metrics={"m": r"^\d"}, **keys))
    spec = user.spec(metrics={"m": r"\d$"}, **keys)

    def die(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(reprocess, "read_again", die)
    with pytest.raises(KeyboardInterrupt):
        enqueue(user, spec)
    assert "is not finished" in user.sweep("results", "s").stderr
    user.sweep("run", spec)
    assert user.results()[0]["metrics"]["m"]["samples"] == [2, 2]
