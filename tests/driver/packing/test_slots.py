"""Several jobs at once in one allocation."""

import os
import signal
from pathlib import Path

import pytest

from tests.conftest import own_testbed
from tests.driver.packing.test_sweeps import note_worker, submitted, worker_of
from tests.harness import CONDOR, SLURM, wait_until

HOG = "python3 -c 'import time; x = b\"x\" * 600 * 2**20; time.sleep(300)'"


def with_slots(backend, slots, **resources):
    return backend | {"workers": {"count": 1, "slots": slots, "resources": resources}}


def meet(user, jobs):
    """Waits until this many jobs have begun, which they can only if they run at once."""
    return f"{user.count}; until [ $(ls {user.tally} | wc -l) -ge {jobs} ]; do sleep 0.2; done"


def said(user):
    rows = user.query("SELECT directory FROM attempts WHERE state = 'succeeded' ORDER BY job_id")
    return [Path(directory, "stdout.log").read_text().split() for (directory,) in rows]


def retries_spent(user):
    return [spent for (spent,) in user.query("SELECT retries_spent FROM jobs ORDER BY id")]


@pytest.mark.backends("condor", full="slurm|condor")
def test_jobs_run_at_once_in_one_allocation_and_keep_their_own_endings(user, backend):
    command = f"{meet(user, 3)}; echo $OMP_NUM_THREADS$SLURM_CPUS_ON_NODE; [ $SWEEP_JOB_ID != 5 ]"
    spec = user.spec(command=command, repeats=9, backend=with_slots(backend, 3))
    user.sweep("run", spec, expect=1)
    expected = [("succeeded", None, 1)] * 9
    expected[4] = ("failed", "exit_code", 1)
    assert user.endings() == expected
    assert user.executions() == dict.fromkeys(range(1, 10), 1)
    assert (said(user), submitted(user)) == ([["1"]] * 8, 1)


@pytest.mark.slurm
def test_each_slot_has_its_own_gpu_and_srun_gets_only_its_share(user):
    show = "echo $CUDA_VISIBLE_DEVICES $SLURM_CPUS_PER_TASK"
    step = f"srun bash -c '[ $SLURM_PROCID = 1 ] || {{ {meet(user, 2)}; }}; {show}'"
    spec = user.spec(
        command=f"echo $CUDA_VISIBLE_DEVICES; {step}",
        repeats=2,
        resources={"tasks": 2, "gpus": 1, "memory": "200MB"},
        backend=with_slots(SLURM, "auto", gpus=2),
    )
    user.sweep("run", spec)
    first, second = said(user)
    assert {first[0], second[0]} == {first[1], second[1]} == {"0", "1"}
    assert first[1:] == [first[1], "1"] * 2


@pytest.mark.backends("slurm", full="slurm|condor")
@pytest.mark.full
def test_the_job_that_takes_too_much_memory_fails_and_its_neighbours_spend_no_retry(user, backend):
    wait = f"[ $SWEEP_ATTEMPT != 1 ] || {user.gate}"
    spec = user.spec(
        command=f"{meet(user, 3)}; if [ $SWEEP_JOB_ID = 2 ]; then {HOG}; else {wait}; fi",
        repeats=3,
        resources={"memory": "128MB"},
        retries=0,
        backend=with_slots(backend, 3) | {"grace": "1s"},
    )
    user.sweep("run", spec, expect=1)
    assert [cause for _, cause, _ in user.endings()] == [None, "out_of_memory", None]


@pytest.mark.slurm
def test_a_job_that_is_killed_beside_others_runs_again_alone_and_they_go_on(user):
    command = (
        f"{meet(user, 2)}; echo $SLURM_JOB_ID; case $SWEEP_JOB_ID$SWEEP_ATTEMPT in "
        f"11) sh -c 'kill -KILL $$';; 21) {user.gate};; esac"
    )
    backend = SLURM | {"workers": {"count": 2, "slots": 2}}
    process = user.start("run", user.spec(command=command, repeats=2, retries=0, backend=backend))
    wait_until(lambda: user.states() == ["succeeded", "running"])
    user.open_gate()
    user.finish(process)
    assert user.executions() == {1: 2, 2: 1}
    assert said(user)[0] != said(user)[1]


@pytest.mark.backends("slurm", full="slurm|condor")
@pytest.mark.full
def test_cancelling_one_job_costs_its_neighbour_no_retry(user, backend):
    command = f"{user.count}; [ $SWEEP_ATTEMPT = 2 ] || {user.gate}"
    spec = user.spec(command=command, repeats=2, retries=0, backend=with_slots(backend, 2))
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) == 2)
    user.sweep("cancel", "s", 1)
    user.finish(process, 1)
    assert (user.states(), user.executions()) == (["cancelled", "succeeded"], {1: 1, 2: 2})


@pytest.mark.backends("slurm", full="slurm|condor")
@pytest.mark.full
def test_only_the_job_of_a_killed_slot_spends_an_attempt(user, backend):
    wait = f"[[ $SWEEP_JOB_ID$SWEEP_ATTEMPT != [12]1 ]] || {user.gate}"
    command = f"{user.count}; {note_worker(user)}; {wait}"
    spec = user.spec(command=command, repeats=5, backend=with_slots(backend, 2) | {"grace": "1s"})
    process = user.start("run", spec)
    worker_of(user, 1)
    os.kill(worker_of(user, 2), signal.SIGKILL)
    user.open_gate()
    user.finish(process)
    assert user.executions() == dict.fromkeys(range(1, 6), 1) | {2: 2}
    assert retries_spent(user) == [0, 1, 0, 0, 0]


@pytest.mark.slurm
@pytest.mark.full
def test_an_idle_slot_takes_a_retry_while_its_neighbour_is_busy(user):
    command = f"case $SWEEP_JOB_ID$SWEEP_ATTEMPT in 11) {user.gate};; 21) exit 3;; esac"
    spec = user.spec(command=command, repeats=2, retries=1, backend=with_slots(SLURM, 2))
    process = user.start("run", spec)
    wait_until(lambda: user.states() == ["running", "succeeded"])
    user.open_gate()
    user.finish(process)
    assert submitted(user) == 1


@pytest.mark.slurm
@pytest.mark.full
def test_workers_whose_slots_die_before_their_first_job_are_not_replaced_for_ever(user):
    user.shim("taskset", "kill -KILL $PPID")
    spec = user.spec(command="true", retries=0, backend=with_slots(SLURM, 1))
    user.sweep("run", spec, expect=1)
    assert user.endings() == [("failed", "lost", 1)]


@pytest.mark.slurm
@pytest.mark.full
def test_the_warning_reaches_only_the_steps_of_the_job_whose_time_is_up(user):
    task = 'trap "echo warned; exit" TERM; while true; do sleep 0.2; done'
    late = f"trap 'echo warned' TERM; {user.gate}"
    command = (
        f"case $SWEEP_JOB_ID in 1) srun bash -c '{task}'; touch {user.directory}/open;; "
        f'2) sleep 8;; 3) srun bash -c "{late}";; esac'
    )
    spec = user.spec(
        command=command,
        repeats=3,
        resources={"time": "75s"},
        checkpoint={"signal": "TERM", "before": "60s"},
        backend=with_slots(SLURM, 2),
    )
    user.sweep("run", spec, expect=None)
    warned = ["warned" in user.sweep("logs", "s", job).stdout for job in (1, 3)]
    assert warned == [True, False]


@pytest.mark.slurm
@pytest.mark.full
def test_an_allocation_spans_nodes_and_each_job_keeps_to_its_own(user, monkeypatch):
    monkeypatch.setenv("NODES", "2")
    with own_testbed("slurm") as directory:
        user.env["SLURM_CONF"] = str(directory / "slurm.conf")
        show = "echo $SLURMD_NODENAME"
        spec = user.spec(
            command=f"{show}; srun bash -c '{show}; {meet(user, 4)}'",
            repeats=6,
            resources={"memory": "100MB"},
            backend=with_slots(SLURM, 4, nodes=2),
        )
        user.sweep("run", spec)
    nodes = said(user)
    assert all(of_job == of_step for of_job, of_step in nodes)
    assert (len({node for node, _ in nodes}), submitted(user)) == (2, 1)


@pytest.mark.slurm
@pytest.mark.full
def test_an_idle_node_takes_a_retry_and_a_cancel_spares_the_other_node(user, monkeypatch):
    monkeypatch.setenv("NODES", "2")
    with own_testbed("slurm") as directory:
        user.env["SLURM_CONF"] = str(directory / "slurm.conf")
        stay = f"srun bash -c 'trap \"exit 0\" TERM; {user.count}; {user.gate}'"
        spec = user.spec(
            command=f"case $SWEEP_JOB_ID$SWEEP_ATTEMPT in 21) exit 3;; 11 | 22) {stay};; esac",
            repeats=2,
            retries=1,
            backend=with_slots(SLURM, 2, nodes=2),
        )
        process = user.start("run", spec)
        wait_until(lambda: len(user.executions()) == 2)
        assert submitted(user) == 1
        user.sweep("cancel", "s", 1)
        user.finish(process, 1)
    assert user.endings() == [("cancelled", None, 1), ("succeeded", None, 3)]


@pytest.mark.parametrize(
    ("config", "lines"),
    [
        (SLURM, ["--array=0-1", "--cpus-per-task=8", "--mem=4096M", "--gres=gpu:4", "--nodes=1"]),
        (CONDOR, ["request_cpus = 8", "request_memory = 4096MB", "request_gpus = 4"]),
    ],
)
def test_a_dry_run_shows_what_the_slots_ask_for_and_what_idle_ones_cost(user, config, lines):
    spec = user.spec(
        command="./x",
        repeats=5,
        retries=0,
        resources={"cpus": 2, "memory": "1GB", "gpus": 1, "time": "1h"},
        backend=config | {"workers": {"count": 3, "slots": 4}},
    )
    done = user.sweep("run", spec, "--dry-run")
    assert [line for line in lines if line not in done.stdout] == []
    assert "at most 16 core-hours" in done.stderr


@pytest.mark.slurm
def test_idle_slots_count_as_spent(user):
    user.sweep("run", user.spec(command="sleep 1", backend=with_slots(SLURM, 3)))
    [(seconds,)] = user.query("SELECT command_end - started_at FROM attempts")
    assert user.status()["core_hours"] * 3600 == pytest.approx(3 * seconds, rel=0.01)


def test_an_exclusive_job_keeps_its_machine_to_itself_and_a_line_says_so(user):
    spec = user.spec(command="./x", exclusive=True, backend=with_slots(SLURM, 4))
    done = user.sweep("run", spec, "--dry-run")
    assert "`slots` has no effect" in done.stderr
    assert "slots=" not in done.stdout


def test_auto_on_whole_nodes_asks_for_all_their_memory(user):
    backend = with_slots(SLURM, "auto") | {"options": {"exclusive": True}}
    spec = user.spec(command="./x", resources={"memory": "1GB"}, backend=backend)
    assert "--mem=0\n" in user.sweep("run", spec, "--dry-run").stdout


@pytest.mark.parametrize("slots", [0, "many", True, 1.5])
def test_bad_slots_are_refused(user, slots):
    spec = user.spec(command="x", backend=with_slots(SLURM, slots))
    assert "slots: must be `auto`, or" in user.sweep("run", spec, "--dry-run", expect=2).stderr
