"""A worker's slots on its node. The cgroup that counts memory kills is injected."""

import os

import pytest

from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.jobs.packing import Workers, allocation
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.node import layout, script_files
from tests.node.on_node import recipe, run

CORES = sorted(os.sched_getaffinity(0))


def worker(slots, job=Request()):  # noqa: B008
    return allocation(job, Workers(count=1, slots=slots), None)


def wait_for(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def together(directory, *commands):
    """Recipes that each wait until all have begun."""
    begun = "; ".join(wait_for(f"{directory}/begun-{job + 1}") for job in range(len(commands)))
    return [recipe(f"touch {directory}/begun-$SWEEP_JOB_ID; {begun}; {each}") for each in commands]


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_slots_have_cores_and_gpus_of_their_own(tmp_path, bash):
    show = "grep Cpus_allowed_list /proc/self/status | cut -f2; echo $CUDA_VISIBLE_DEVICES"
    ran = run(
        tmp_path,
        together(tmp_path, show, show),
        env={"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b,GPU-c,GPU-d"},
        packed=worker(2, Request(gpus=2)),
        preexec_fn=lambda: os.sched_setaffinity(0, CORES[:2]),
    )
    assert sorted((each.read().split() for each in ran), key=lambda words: words[1]) == [
        [str(CORES[0]), "GPU-a,GPU-b"],
        [str(CORES[1]), "GPU-c,GPU-d"],
    ]


@pytest.mark.parametrize(
    ("job", "given", "slots"),
    [
        (Request(cpus=2), {}, 3),
        (Request(memory=300), {"SLURM_MEM_PER_NODE": "700"}, 2),
        (Request(memory=300), {"SLURM_MEM_PER_CPU": "150"}, 3),
        (Request(gpus=1), {"CUDA_VISIBLE_DEVICES": "0,1"}, 2),
    ],
)
def test_auto_fills_what_the_allocation_has(tmp_path, job, given, slots):
    # Each slot has a directory in its worker's claim from before its first job.
    count = f"ls -d {tmp_path}/batches/*/workers-1/0.0.claim/0.* | wc -l"
    recipes = [*together(tmp_path, *[f"sleep 0.3; {count}"] * slots), recipe()]
    ran = run(tmp_path, recipes, {"SLURM_CPUS_ON_NODE": "7"} | given, worker("auto", job))
    assert {each.read() for each in ran[:slots]} == {f"{slots}\n"}


def test_a_job_in_a_slot_ignores_no_signal_that_another_would_get(tmp_path, bash):
    show = recipe("grep SigIgn /proc/self/status")
    [plain] = run(tmp_path, [show])
    [in_slot] = run(tmp_path, [show], packed=worker(2), first=2)
    assert in_slot.read() == plain.read() != ""


def test_a_stop_that_reaches_only_the_worker_reaches_each_job_once(tmp_path, bash):
    save = f"trap 'echo saved; exit 9' TERM; touch {tmp_path}/ready-$SWEEP_JOB_ID"
    stop = f"{wait_for(tmp_path / 'ready-2')}; kill $(cut -d' ' -f4 /proc/$PPID/stat)"
    stay = "while true; do sleep 0.1; done"
    recipes = [*together(tmp_path, f"{save}; {stop}; {stay}", f"{save}; {stay}"), recipe()]
    *stopped, spared = run(tmp_path, recipes, packed=worker(2))
    assert [(each.read(), each.record.killed) for each in stopped] == [("saved\n", True)] * 2
    assert spared.record is None


@pytest.fixture(params=["0::", "7:memory:"], ids=["version 2", "version 1"])
def count_a_kill(request, tmp_path, monkeypatch):
    """Puts the worker in a cgroup that is only files. Returns a command that counts a kill."""
    (tmp_path / "cgroup").write_text(f"3:cpu:/\n{request.param}/job_1/step_batch\n")
    events = tmp_path / "fs/job_1/step_batch/memory.events"
    if "memory" in request.param:
        events = tmp_path / "fs/memory/job_1/step_batch/memory.oom_control"
    events.parent.mkdir(parents=True)
    events.write_text("oom_kill_disable 0\noom_kill 4\n")
    scripts = dict(script_files.for_jobs())
    runtime = scripts[layout.RUNTIME].replace("/proc/self/cgroup", f"{tmp_path}/cgroup")
    scripts[layout.RUNTIME] = runtime.replace("/sys/fs/cgroup", f"{tmp_path}/fs")
    script_files.version()  # is cached, and must be that of the real scripts
    monkeypatch.setattr(script_files, "for_jobs", lambda: scripts)
    return f"sed -i 's/oom_kill 4/oom_kill 5/' {events}"


def test_a_job_that_ends_with_sigkill_answers_for_a_memory_kill(tmp_path, count_a_kill):
    after = wait_for(f"{tmp_path}/batches/*/jobs-1/0.0.exit")
    recipes = together(tmp_path, f"{count_a_kill}; exit 137", after, f"{after}; exit 3")
    ran = run(tmp_path, recipes, packed=worker(3))
    causes = [each.ending[0] for each in ran]
    assert causes == [Cause.OUT_OF_MEMORY, State.SUCCEEDED, Cause.EXIT_CODE]


def test_no_job_succeeds_during_a_memory_kill_that_none_answers_for(tmp_path, count_a_kill):
    killed = tmp_path / "killed"
    recipes = together(tmp_path, f"{count_a_kill}; touch {killed}", wait_for(killed))
    ran = run(tmp_path, [*recipes, recipe()], packed=worker(2))
    assert [each.ending[0] for each in ran] == [*[Cause.OUT_OF_MEMORY] * 2, State.SUCCEEDED]
    assert all(each.record.has_neighbours for each in ran)
