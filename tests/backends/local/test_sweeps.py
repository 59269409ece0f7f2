import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from prefect_sweep.backends.batch import Batch
from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.local.backend import Local
from prefect_sweep.backends.transport.commands import LocalTransport
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.request import Request
from tests.harness import wait_until

# A child, one in a process group of its own, and one that has left the session and ignores TERM.
TREE = """
    sleep 600 & echo $! >> pids
    timeout 600 sleep 600 & echo $! >> pids
    (setsid bash -c 'trap "" TERM; echo $$ >> pids; exec sleep 600' &)
    wait"""


def tree_of(user):
    def pids():
        files = list(user.home.glob("jobs/s/*/jobs/0/1/attempt-1/work/pids"))
        return files and len(found := files[0].read_text().split()) == 3 and found

    return [int(pid) for pid in wait_until(pids)]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", ["time limit", "cancel", "cancel without a driver", "ctrl-c"])
def test_a_stopped_jobs_whole_process_tree_ends(user, how):
    spec = user.spec(command=TREE, resources={"time": "3s" if how == "time limit" else "9m"})
    process = user.start("run", spec)
    tree = tree_of(user)
    if how == "cancel without a driver":
        process.kill()
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    elif how != "time limit":
        user.sweep("cancel", "s")
    user.finish(process, {"ctrl-c": 130, "cancel without a driver": -9}.get(how, 1))
    wait_until(lambda: not any(map(alive, tree)), 20)
    assert user.states() == [{"time limit": "failed", "ctrl-c": "waiting"}.get(how, "cancelled")]


def test_jobs_stopped_by_ctrl_c_run_again_and_spend_no_retry(user):
    spec = user.spec(
        command=f"{user.count}; {user.gate}", repeats=3, retries=0, backend={"slots": 2}
    )
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) == 2)
    os.killpg(process.pid, signal.SIGINT)
    user.finish(process, 130)
    user.open_gate()
    user.sweep("run", spec)
    assert user.executions() == {1: 2, 2: 2, 3: 1}


@pytest.mark.parametrize(
    ("keys", "most"),
    [({"backend": {"slots": 3}}, 3), ({"resources": {"cpus": len(os.sched_getaffinity(0))}}, 1)],
)
def test_no_more_jobs_run_at_once_than_fit_even_across_sweeps(user, keys, most):
    log = user.directory / "log"
    command = f"echo 1 >> {log}; {user.gate}; sleep 0.1; echo -1 >> {log}"
    processes = [user.start("run", user.spec(n, command=command, repeats=5, **keys)) for n in "ab"]
    wait_until(lambda: len(user.states()) == 10 and user.states().count("running") == most)
    user.open_gate()
    for process in processes:
        user.finish(process)
    steps = [int(line) for line in log.read_text().split()]
    assert max(sum(steps[:end]) for end in range(len(steps))) == most


def test_jobs_that_run_together_get_distinct_gpus(user):
    user.env["CUDA_VISIBLE_DEVICES"] = "4,5,6"
    spec = user.spec(
        command=f"echo $CUDA_VISIBLE_DEVICES > gpus; {user.count}; {user.gate}",
        parameters={"n": [2, 1, 3]},
        resources={"gpus": "{{ n }}"},
        backend={"slots": 3},
    )
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) == 2)
    assert user.states()[2] == "waiting"
    user.open_gate()
    user.finish(process)
    seen = [Path(job["directory"], "gpus").read_text().strip() for job in user.jobs()]
    assert seen == ["4,5", "6", "4,5,6"]


def test_a_job_that_vanishes_is_lost_and_tried_again(user):
    spec = user.spec(command=f'{user.count}; [ "$SWEEP_ATTEMPT" = 2 ] || sleep 600')
    process = user.start("run", spec)
    wait_until(lambda: user.executions() and user.native_ids())
    os.kill(int(user.native_ids()[0]), signal.SIGKILL)
    user.finish(process)
    assert user.query("SELECT cause FROM attempts ORDER BY number") == [("lost",), (None,)]


@pytest.mark.parametrize("pause", [0, pytest.param(2.5, marks=pytest.mark.full)])
def test_a_daemon_ends_with_the_job_that_started_it(user, pause):
    daemon = "setsid bash -c 'echo $$ > pid; exec sleep 600' &"
    command = f"{daemon} until [ -s pid ]; do sleep 0.02; done; sleep {pause}"
    user.sweep("run", user.spec(command=command))
    assert not alive(int(Path(user.jobs()[0]["directory"], "pid").read_text()))


def test_a_packed_jobs_daemon_ends_with_its_worker(user):
    daemon = f"setsid bash -c 'echo $$ > {user.directory}/pid; exec sleep 600' &"
    started = f"until [ -s {user.directory}/pid ]; do sleep 0.02; done"
    command = f"[ $SWEEP_JOB_ID != 150 ] || {{ {daemon} {started}; }}"
    user.sweep("run", user.spec(command=command, repeats=150, backend={"slots": 1}))
    wait_until(lambda: not alive(int((user.directory / "pid").read_text())), 20)


MPIRUN = "mpirun --allow-run-as-root --mca btl self,vader --mca oob_tcp_if_include lo -np 1"
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("launcher", "resources"),
    [("", {}), ("", {"cpus": 1}), pytest.param(MPIRUN, {"tasks": 1}, marks=needs_mpi)],
)
def test_jobs_that_ask_for_cores_get_their_own_and_others_get_all(user, launcher, resources):
    show = "python3 -c 'import os; print(*os.sched_getaffinity(0))'"
    command = f"{launcher} {show} > cores; {user.count}; {user.gate}"
    process = user.start("run", user.spec(command=command, repeats=2, resources=resources))
    wait_until(lambda: len(user.executions()) == 2)
    user.open_gate()
    user.finish(process)
    first, second = (
        set(map(int, Path(job["directory"], "cores").read_text().split())) for job in user.jobs()
    )
    if resources:
        assert (len(first), len(second), first & second) == (1, 1, set())
    else:
        assert first == second == os.sched_getaffinity(0)


def test_a_missing_directory_is_not_taken_for_a_missing_program(tmp_path):
    environment = Environment(os.environ)
    with pytest.raises(SweepError, match="gone does not exist"):
        LocalTransport(60).run(["true"], environment, tmp_path / "gone")
    with pytest.raises(SweepError, match="token does not exist"):
        Local().submit(Batch("token", str(tmp_path), Request(), 1, 0), environment)
