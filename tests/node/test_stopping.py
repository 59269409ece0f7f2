"""A job that its scheduler stops gets TERM once, and all the time that the site gives it."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from prefect_sweep.backends.workspace import Limits
from tests.harness import SLURM, wait_until
from tests.node.on_node import recipe, run

PAST_OUR_BOUND = 7  # seconds; the wrapper's own KILL comes after five
full = pytest.mark.full


def saver(directory, seconds, name="TERM"):
    script = Path(__file__).with_name("slow_saver.py")
    return f"{sys.executable} {script} {directory} {name} {seconds}"


def times_signalled(directory):
    wait_until((directory / "saved").exists, 60)
    return int((directory / "saved").read_text())


def wrapper_alone(wrapper):
    wrapper.terminate()


def wrapper_first(wrapper):
    for process in [wrapper, *wrapper.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def wrapper_last(wrapper):
    for process in [*wrapper.children(recursive=True), wrapper]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def stopped(tmp_path, command, stop, **options):
    """Runs the command, calls `stop` with the wrapper once it is ready, and returns the record."""
    job = recipe(command, setup=[f"echo $PPID >{tmp_path}/wrapper"])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, tmp_path / "run", [job], start_new_session=True, **options)
        wait_until((tmp_path / "ready").exists)
        stop(psutil.Process(int((tmp_path / "wrapper").read_text())))
        return running.result()[0].record


@pytest.mark.usefixtures("bash")
@pytest.mark.parametrize(
    ("stop", "packed", "prefix"),
    [
        (wrapper_alone, True, ""),
        pytest.param(wrapper_alone, False, "", marks=full),
        pytest.param(wrapper_first, False, "", marks=full),
        pytest.param(wrapper_last, True, "", marks=full),
        pytest.param(wrapper_alone, False, "set -m;", marks=full),
        pytest.param(wrapper_first, False, "set -m;", marks=full),
    ],
)
def test_the_wrapper_stays_until_the_job_has_saved(tmp_path, stop, packed, prefix):
    command = f"{prefix} {saver(tmp_path, PAST_OUR_BOUND)}; echo done"
    record = stopped(tmp_path, command, stop, packed=packed)
    assert (tmp_path / "saved").read_text() == "1"
    assert record.killed


@pytest.mark.usefixtures("bash")
def test_a_term_that_went_to_every_process_is_not_sent_again(tmp_path):
    stopped(tmp_path, saver(tmp_path, 2), wrapper_first)
    assert (tmp_path / "saved").read_text() == "1"


@full
@pytest.mark.parametrize("number", [signal.SIGALRM, signal.SIGUSR2], ids=["limit", "hurry"])
def test_our_own_reasons_to_stop_keep_their_bound(tmp_path, number):
    def stop(wrapper):
        wrapper.terminate()
        wait_until((tmp_path / "saving").exists)
        wrapper.send_signal(number)

    record = stopped(tmp_path, saver(tmp_path, 600), stop, limits=Limits(600))
    assert record.outcome.state == "failed"


@pytest.mark.backends("slurm", full="condor$|ray$")
def test_a_cancelled_job_gets_one_term_and_the_sites_time(user, backend):
    # The testbed's Slurm gives five seconds, and its HTCondor ten minutes.
    seconds = 1.5 if backend["type"] == "slurm" else PAST_OUR_BOUND
    if backend["type"] == "ray":
        backend["runtime_env"] = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "60"}}
    user.sweep(
        "run", user.spec(command=saver(user.directory, seconds), backend=backend), "--detach"
    )
    wait_until((user.directory / "ready").exists)
    user.sweep("cancel", "s")
    assert times_signalled(user.directory) == 1


@full
@pytest.mark.slurm
@pytest.mark.parametrize("workers", [None, 1])
def test_srun_is_spared_where_slurm_signals_only_the_wrapper_and_the_tasks(user, workers):
    spec = user.spec(
        setup=f"echo $SLURM_JOB_ID >{user.directory}/id",
        command=f"srun {saver(user.directory, PAST_OUR_BOUND)}",
        backend=SLURM | {"workers": workers},
    )
    user.sweep("run", spec, "--detach")
    wait_until((user.directory / "ready").exists)
    job = (user.directory / "id").read_text().strip()
    # That is what Slurm does with cgroups, which the testbed has not.
    user.call("scancel", "--signal=TERM", job)
    user.call("scancel", "--signal=TERM", "--batch", job)
    assert times_signalled(user.directory) == 1


def warned_behind_srun(user, name, workers=None, argument=""):
    # The job asks its wrapper for the warning once the program is ready for it.
    ask = f"(until [ -e {user.directory}/ready ]; do sleep 0.05; done; kill -USR1 $PPID) &"
    return user.spec(
        command=f"{ask} srun {saver(user.directory, 0.3, name)} {argument}",
        resources={"time": "2m"},
        checkpoint={"signal": name, "before": "1s"},
        retries=0,
        backend=SLURM | {"workers": workers},
    )


@pytest.mark.slurm
@pytest.mark.parametrize(
    ("name", "workers"),
    [
        ("TERM", None),
        *(pytest.param(name, None, marks=full) for name in ("HUP", "INT", "USR1")),
        pytest.param("TERM", 1, marks=full),
    ],
)
def test_the_warning_reaches_a_program_behind_srun(user, name, workers):
    user.sweep("run", warned_behind_srun(user, name, workers), expect=1)
    assert (user.directory / "saved").read_text() == "1"
    assert user.endings() == [("failed", "time_limit", 1)]


@full
@pytest.mark.slurm
def test_a_program_behind_srun_that_finishes_after_the_warning_has_succeeded(user):
    user.sweep("run", warned_behind_srun(user, "TERM", argument="finishes"))
    assert user.endings() == [("succeeded", None, 1)]


@full
@pytest.mark.backends("ray-tasks", full="ray-tasks")
def test_a_cancelled_ray_task_is_killed_though_ray_sends_no_kill(user, backend):
    command = f"echo $BASHPID >{user.directory}/id; exec {saver(user.directory, 600)}"
    user.start("run", user.spec(command=command, backend=backend))
    wait_until((user.directory / "ready").exists)
    program = psutil.Process(int((user.directory / "id").read_text()))
    user.sweep("cancel", "s")
    program.wait(120)
