"""Jobs that run one after another inside a few allocations."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.harness import CONDOR, SLURM, wait_until

SHARED = "slurm|shared"
everywhere = pytest.mark.backends("slurm", full="slurm|condor")


def submitted(user):
    return sum(n for (n,) in user.query("SELECT size FROM batches WHERE role = 'workers'"))


def note_worker(user):
    """The command's shell is a child of the worker."""
    return f"echo $PPID > {user.directory}/worker-of-$SWEEP_JOB_ID"


def worker_of(user, job):
    path = user.directory / f"worker-of-{job}"
    return int(wait_until(lambda: path.exists() and path.read_text()))


@pytest.mark.backends("slurm-ssh", "condor", full="slurm|condor")
def test_each_job_keeps_its_directory_logs_limit_cause_and_retries(user, backend):
    (user.directory / "data.txt").write_text("7\n")
    spec = user.spec(
        parameters={"n": list(range(12))},
        inputs=["data.txt"],
        command=f"{user.count}; echo said {{{{ n }}}}; cat data.txt > out.txt\n"
        "case {{ n }}-$SWEEP_ATTEMPT in 3-*) exit 3;;"
        " 5-1) echo kept > $SWEEP_CHECKPOINT_DIR/c; exit 4;;"
        " 5-2) cat $SWEEP_CHECKPOINT_DIR/c;; 7-*) sleep 300;; esac",
        outputs=["out.txt"],
        metrics={"said": r"said (\d+)"},
        resources={"time": "{{ '3s' if n == 7 else '2m' }}"},
        retries={"max": 1, "causes": ["exit_code"]},
        backend=backend | {"workers": {"count": 2, "resources": {"time": "20m"}}},
    )
    user.sweep("run", spec, expect=1)
    expected = [("succeeded", None, 1)] * 12
    expected[3], expected[5] = ("failed", "exit_code", 2), ("succeeded", None, 2)
    expected[7] = ("failed", "time_limit", 1)
    assert user.endings() == expected
    assert user.executions() == dict.fromkeys(range(1, 13), 1) | {4: 2, 6: 2}
    done = [job for job in user.jobs() if job["state"] == "succeeded"]
    assert all(job["metrics"]["said"] == job["parameters"]["n"] for job in done)
    assert {Path(job["directory"], "out.txt").read_text() for job in done} == {"7\n"}
    assert all(job["native_id"] for job in done)
    assert user.sweep("logs", "s", 6).stdout.startswith("said 5\nkept\n")
    assert submitted(user) <= 6
    wait_until(lambda: not user.queued())


@pytest.mark.backends("slurm", full=SHARED)
@pytest.mark.full
def test_a_long_job_holds_up_no_other(user, backend):
    command = f"{user.count}; [ $SWEEP_JOB_ID != 1 ] || {user.gate}"
    process = user.start(
        "run", user.spec(command=command, repeats=20, backend=backend | {"workers": 2})
    )
    wait_until(lambda: user.states().count("succeeded") == 19)
    wait_until(lambda: len(user.queued()) == 1)
    user.open_gate()
    user.finish(process)
    assert sorted(Counter(job["native_id"] for job in user.jobs()).values()) == [1, 19]


@everywhere
def test_only_the_current_job_of_a_killed_worker_spends_an_attempt(user, backend):
    command = (
        f"{user.count}; {note_worker(user)}; [ $SWEEP_JOB_ID$SWEEP_ATTEMPT != 31 ] || {user.gate}"
    )
    spec = user.spec(command=command, repeats=6, backend=backend | {"workers": 1, "grace": "1s"})
    process = user.start("run", spec)
    os.kill(worker_of(user, 3), signal.SIGKILL)
    user.finish(process)
    assert [job["attempts"] for job in user.jobs()] == [1, 1, 2, 1, 1, 1]
    assert user.executions() == dict.fromkeys(range(1, 7), 1) | {3: 2}
    assert submitted(user) == 2


@pytest.mark.full
@pytest.mark.slurm
@pytest.mark.parametrize("action", [["scancel"], ["scontrol", "requeue"]])
def test_a_worker_that_slurm_takes_away_is_replaced(user, action):
    command = f"{user.count}; [ $SWEEP_JOB_ID$SWEEP_ATTEMPT != 21 ] || {user.gate}"
    process = user.start(
        "run", user.spec(command=command, repeats=3, backend=SLURM | {"workers": 1})
    )
    wait_until(lambda: 2 in user.executions())
    user.call(*action, *user.queued())
    user.finish(process)
    assert user.query("SELECT cause FROM attempts WHERE cause IS NOT NULL") == [("preempted",)]
    assert user.executions() == {1: 1, 2: 2, 3: 1}
    wait_until(lambda: not user.queued())


@pytest.mark.backends("slurm", full="condor")
@pytest.mark.full
def test_a_job_that_takes_too_much_memory_is_the_one_to_fail(user, backend):
    hog = "python3 -c 'import time; x = b\"x\" * 400 * 2**20; time.sleep(300)'"
    spec = user.spec(
        command=f"[ $SWEEP_JOB_ID != 2 ] || {hog}",
        repeats=3,
        resources={"memory": "128MB"},
        backend=backend | {"workers": 1},
    )
    user.sweep("run", spec, expect=1)
    assert [cause for _, cause, _ in user.endings()] == [None, "out_of_memory", None]


@pytest.mark.backends("slurm", full="condor$")
@pytest.mark.full
def test_a_worker_starts_no_job_that_could_outlast_it(user, backend):
    workers = {"count": 1, "resources": {"time": "61s"}}
    spec = user.spec(
        command="sleep 2",
        repeats=3,
        resources={"time": "50s"},
        backend=backend | {"workers": workers},
    )
    user.sweep("run", spec)
    assert (user.endings(), submitted(user)) == ([("succeeded", None, 1)] * 3, 3)


@everywhere
def test_cancelling_one_job_spares_the_rest_and_cancelling_all_leaves_nothing(user, backend):
    command = f"{user.count}; {user.gate}"
    process = user.start(
        "run", user.spec(command=command, repeats=4, backend=backend | {"workers": 1})
    )
    wait_until(user.executions)
    user.sweep("cancel", "s", 1, 3)
    wait_until(lambda: 2 in user.executions())
    assert [state == "cancelled" for state in user.states()] == [True, False, True, False]
    user.sweep("cancel", "s")
    user.finish(process, 1)
    assert (user.states(), user.queued()) == (["cancelled"] * 4, [])
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.slurm
@pytest.mark.parametrize(
    "keys", [{"partition": "none"}, {"workers": {"count": 2, "resources": {"cpus": 999}}}]
)
def test_jobs_whose_workers_can_never_start_are_rejected(user, keys):
    user.sweep(
        "run", user.spec(command="true", repeats=5, backend=SLURM | {"workers": 2} | keys), expect=1
    )
    assert (user.endings(), user.queued()) == ([("failed", "rejected", 1)] * 5, [])


@pytest.mark.slurm
def test_workers_that_never_reach_their_work_are_not_replaced_for_ever(user):
    user.shim("sbatch", 'sed -i "s/^source.*/exit 1/" "${@: -1}"; real "$@"')
    spec = user.spec(command="true", repeats=2, retries=0, backend=SLURM | {"workers": 2})
    assert "before it began its work" in user.sweep("run", spec, expect=1).stderr
    assert user.endings() == [("failed", "lost", 1)] * 2


@everywhere
def test_workers_that_die_just_before_their_first_job_are_not_replaced_for_ever(user, backend):
    user.shim("mkdir", '[[ ${@: -1} != */work ]] || kill -KILL $PPID; real "$@"')
    spec = user.spec(command="true", retries=0, backend=backend | {"workers": 1})
    user.sweep("run", spec, expect=1)
    assert user.states() == ["failed"]


@pytest.mark.slurm
def test_workers_count_under_the_cap_and_a_detached_sweep_needs_no_driver(user):
    backend = SLURM | {"workers": 8, "max_jobs": 2}
    spec = user.spec(command=f"{user.gate}; {user.count}", repeats=30, backend=backend)
    user.sweep("run", spec, "--detach")
    user.sweep("advance")
    assert len(user.queued()) == 2
    user.open_gate()
    wait_until(lambda: len(user.executions()) == 30 and not user.queued())
    user.sweep("advance")
    assert user.endings() == [("succeeded", None, 1)] * 30


@pytest.mark.slurm
@pytest.mark.full
def test_jobs_that_wait_for_workers_follow_an_edit_of_the_backend(user):
    spec = user.spec(command=user.count, repeats=3, backend=SLURM | {"workers": 2})
    user.sweep("run", spec, "--detach", env=user.env | {"SBATCH_PARTITION": "parked"})
    user.sweep("run", user.spec(command=user.count, repeats=3, backend=SLURM))
    assert (user.executions(), user.queued()) == ({1: 1, 2: 1, 3: 1}, [])


@pytest.mark.slurm
@pytest.mark.full
def test_the_summary_suggests_packing_for_many_short_jobs(user):
    spec = user.spec(command="true", repeats=50, backend=SLURM)
    assert "backend.workers=16" in user.sweep("run", spec).stderr
    assert "workers=" not in user.sweep("run", spec, "--set", "backend.workers=2").stderr


@pytest.mark.slurm
def test_max_failures_spares_the_jobs_that_no_worker_has(user):
    command = f"[ $SWEEP_JOB_ID != 1 ] && {user.gate}"
    spec = user.spec(command=command, repeats=9, max_failures=1, backend=SLURM | {"workers": 1})
    process = user.start("run", spec)
    wait_until(lambda: user.states().count("cancelled") >= 7)
    user.open_gate()
    user.finish(process, 1)
    assert user.states()[2:] == ["cancelled"] * 7


@pytest.mark.slurm
def test_a_replacement_that_is_refused_fails_no_job_while_others_work(user):
    user.shim("sbatch", 'first && real "$@" || { echo "sbatch: error: no more" >&2; exit 1; }')
    command = f"{user.count}; [ $SWEEP_ATTEMPT = 2 ] || {user.gate}"
    process = user.start(
        "run", user.spec(command=command, repeats=6, backend=SLURM | {"workers": 2})
    )
    wait_until(lambda: len(user.executions()) == 2)
    user.call("scancel", user.queued()[0])
    wait_until(lambda: len(user.calls("sbatch")) > 2)
    user.open_gate()
    user.finish(process)


def test_many_short_local_jobs_are_packed_and_keep_to_their_slots(user):
    lock = user.directory / "lock"
    command = f"{user.count}; mkdir {lock} && rmdir {lock} && [ $SWEEP_JOB_ID != 150 ]"
    user.sweep("run", user.spec(command=command, repeats=200, backend={"slots": 1}), expect=1)
    assert Counter(user.endings()) == {("succeeded", None, 1): 199, ("failed", "exit_code", 1): 1}
    assert user.executions() == dict.fromkeys(range(1, 201), 1)
    assert submitted(user)


def test_ctrl_c_puts_packed_local_jobs_back(user):
    command = f"{user.count}; [ $SWEEP_JOB_ID != 120 ] || {user.gate}"
    spec = user.spec(command=command, repeats=200, backend={"slots": 1})
    process = user.start("run", spec)
    wait_until(lambda: 120 in user.executions())
    process.send_signal(signal.SIGINT)
    user.finish(process, 130)
    assert Counter(user.states()) == {"succeeded": 119, "waiting": 81}
    user.open_gate()
    user.sweep("run", spec)
    assert user.executions() == dict.fromkeys(range(1, 201), 1) | {120: 2}


@pytest.mark.parametrize("config", [SLURM, CONDOR])
def test_a_dry_run_shows_what_workers_ask_for(user, config):
    workers = {"count": 3, "resources": {"cpus": 4}}
    done = user.sweep(
        "run",
        user.spec(command="./x", repeats=9, backend=config | {"workers": workers}),
        "--dry-run",
    )
    assert ("--array=0-2" if config is SLURM else "request_cpus = 4") in done.stdout
    assert "./x" in done.stdout
    assert "9 jobs in 1 submit file" in done.stderr


@pytest.mark.parametrize(
    ("workers", "said"),
    [
        (0, "backend.workers.count: must be greater"),
        ({"count": 2, "resources": {"time": "1m"}}, "is less than a job's"),
        ({"count": 2, "resources": {"cpus": "{{ n }}"}}, "cannot hold a placeholder"),
    ],
)
def test_bad_workers_are_refused(user, workers, said):
    spec = user.spec(command="x", resources={"time": "5m"}, backend=SLURM | {"workers": workers})
    assert said in user.sweep("run", spec, "--dry-run", expect=2).stderr
