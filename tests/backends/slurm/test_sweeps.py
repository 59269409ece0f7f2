"""Real Slurm. Replies that the testbed cannot produce are injected in front of its commands."""

import os
import re
import secrets
import signal
from pathlib import Path

import pytest

from tests.harness import BIN, SLURM, wait_until

pytestmark = pytest.mark.slurm

PARKED = SLURM | {"partition": "parked"}
ONCE = ("succeeded", None, 1)
HOG = "/usr/bin/perl -e '$a = \"x\"; $a x= 150e6; sleep 6'"


def causes(user):
    return [cause for (cause,) in user.query("SELECT cause FROM attempts ORDER BY job_id, number")]


def test_notices_around_the_id_and_a_cluster_after_it(user):
    user.shim(
        "sbatch", 'echo "sbatch: 120 hours left"; echo "$(real "$@");testbed"; echo "7 nodes up"'
    )
    user.shim("squeue", 'real "$@"')
    user.sweep(
        "run", user.spec(command="echo $SLURM_ARRAY_JOB_ID; exit 1", backend=SLURM), expect=1
    )
    assert user.jobs()[0]["native_id"] == user.sweep("logs", "s", 1).stdout.strip() + "_0"
    assert all("--clusters=testbed" in call for call in user.calls("squeue"))
    assert user.calls("squeue")


@pytest.mark.parametrize(("accepted", "submits"), [('real "$@" >/dev/null', 1), ("true", 2)])
def test_a_submit_that_times_out_runs_once_whether_or_not_it_was_accepted(user, accepted, submits):
    failure = "echo 'Batch job submission failed: Socket timed out on send/recv operation' >&2"
    user.shim("sbatch", f'if first; then {accepted}; {failure}; exit 1; fi; real "$@"')
    user.sweep("run", user.spec(command=user.count, repeats=3, backend=SLURM))
    assert user.executions() == {1: 1, 2: 1, 3: 1}
    assert user.endings() == [ONCE] * 3
    assert len(user.calls("sbatch")) == submits
    assert len(user.native_ids()) == 3


def test_2500_jobs_go_as_three_arrays_watched_by_one_query(user, own_slurm):
    for program in ("sbatch", "squeue", "scancel"):
        user.shim(program, 'real "$@"')
    user.sweep("run", user.spec(command="true", repeats=2500, backend=PARKED), "--detach")
    assert user.query("SELECT size FROM batches") == [(1001,), (1001,), (498,)]
    assert (len(user.calls("sbatch")), len(user.queued())) == (3, 2500)
    user.sweep("advance")
    assert len(user.calls("squeue")) == 1
    assert "2,500 jobs pending: PartitionDown" in user.sweep("status").stdout
    user.sweep("cancel", "s")
    assert user.queued() == []
    assert set(user.states()) == {"cancelled"}


def test_arrays_follow_a_smaller_limit(user):
    user.shim("scontrol", """real "$@" | sed 's/^MaxArraySize.*/MaxArraySize = 2/'""")
    user.sweep("run", user.spec(command="true", repeats=5, backend=SLURM))
    assert user.query("SELECT size FROM batches") == [(2,), (2,), (1,)]


def test_a_submit_limit_makes_batches_smaller_and_spends_no_retry(user):
    account = f"limited{secrets.token_hex(3)}"
    user.call("sacctmgr", "-i", "add", "account", account)
    user.call("sacctmgr", "-i", "add", "user", "root", f"account={account}", "MaxSubmitJobs=4")
    wait_until(lambda: account in user.call("scontrol", "show", "assoc", "flags=assoc").stdout)
    spec = user.spec(
        command=user.count, repeats=12, retries=0, backend=SLURM | {"account": account}
    )
    assert user.sweep("run", spec).stderr.count("AssocMaxSubmitJobLimit") == 1
    assert user.endings() == [ONCE] * 12
    assert set(user.executions().values()) == {1}


def test_requests_that_can_never_run_are_rejected_in_slurms_words(user):
    spec = user.spec(
        command="true",
        parameters={"bad": ["partition", "account", "memory", "cpus", "option"]},
        resources={
            "memory": "{{ 900 if bad == 'memory' else 1 }}G",
            "cpus": "{{ 99 if bad == 'cpus' else 1 }}",
        },
        retries=3,
        backend=SLURM
        | {
            "partition": "{{ 'nowhere' if bad == 'partition' else 'main' }}",
            "account": "{{ 'nobody' if bad == 'account' else 'lab' }}",
            "max_outage": "10s",
            "options": {"mail-type": "{{ 'x' if bad == 'option' else 'NONE' }}"},
        },
    )
    user.sweep("run", spec, expect=1)
    assert user.endings() == [("failed", "rejected", 1)] * 5
    words = [
        "Invalid partition",
        "Invalid account",
        "Memory spec",
        "CPU count per node|PartitionConfig",  # Slurm 22.05 queues such a job
        "--mail-type",
    ]
    for job, expected in zip(user.jobs(), words, strict=True):
        assert re.search(expected, job["message"])
    assert user.queued() == []


def test_without_accounting_every_ending_keeps_its_cause(user, own_slurm):
    spec = user.spec(
        parameters={"do": ["true", "exit 3", HOG, "sleep 600"]},
        command="{{ do | raw }}",
        resources={"memory": "50MB"},
        backend=SLURM,
    )
    process = user.start("run", spec)
    wait_until(lambda: user.states()[3:] == ["running"])
    user.call("scancel", user.native_ids()[3])
    user.finish(process, 1)
    failures = [("failed", "exit_code", 1), ("failed", "out_of_memory", 1), ("cancelled", None, 1)]
    assert user.endings() == [ONCE, *failures]


def test_a_pending_member_cancelled_from_outside_is_not_retried(user, own_slurm):
    user.sweep("run", user.spec(command="true", repeats=3, backend=PARKED), "--detach")
    user.call("scancel", user.native_ids()[1])
    user.sweep("advance")
    assert user.states() == ["submitted", "cancelled", "submitted"]


@pytest.mark.parametrize("sacct", ['real "$@"', "true"], ids=["accounted", "unaccounted"])
def test_jobs_that_the_queue_has_purged_keep_their_outcomes(user, sacct):
    user.shim("squeue", """real "$@" | grep -E 'PENDING|RUNNING|COMPLETING'; true""")
    user.shim("sacct", sacct)
    spec = user.spec(
        parameters={"do": ["exit 3", "sleep 600", user.gate]},
        command="{{ do | raw }}",
        backend=SLURM,
    )
    process = user.start("run", spec)
    wait_until(lambda: user.states() == ["failed", "running", "running"])
    user.call("scancel", user.native_ids()[1])
    wait_until(lambda: user.states()[1] != "running")
    user.open_gate()
    user.finish(process, 1)
    assert user.endings() == [("failed", "exit_code", 1), ("cancelled", None, 1), ONCE]
    assert all("--starttime=now-" in call and "--jobs=" in call for call in user.calls("sacct"))


def test_another_job_with_a_reused_id_is_not_mistaken_for_ours(user):
    user.shim(
        "squeue",
        """real "$@" | sed -E 'p; s/^([^|]*).*/\\1|CANCELLED|0|0|n|p|q|-|None|w|theirs|/'""",
    )
    user.sweep("run", user.spec(command="sleep 3", backend=SLURM))
    assert user.endings() == [ONCE]


def test_a_memory_kill_that_shows_only_on_a_step(user):
    rows = "9_0|FAILED|1:0|n|$(echo $here/home/jobs/*/*/batches/*/*)|s\n"
    user.shim("sacct", f'echo "{rows}9_0.0|OUT_OF_MEMORY|0:125|n||step"')
    user.sweep("run", user.spec(command="exit 1", backend=SLURM), expect=1)
    assert user.endings() == [("failed", "out_of_memory", 1)]


def test_an_out_of_memory_job_succeeds_on_doubled_memory(user):
    user.sweep(
        "run", user.spec(command=HOG, resources={"memory": "120MB"}, retries=2, backend=SLURM)
    )
    assert causes(user) == ["out_of_memory", None]
    history = user.sweep("logs", "s", 1).stderr
    assert re.search(
        r"attempt 1 on \S+: out_of_memory.*120MB\nattempt 2 on \S+: succeeded.*240MB", history
    )


def test_slurms_own_time_limit(user):
    spec = user.spec(command="sleep 600", resources={"time": "10m"}, backend=SLURM)
    process = user.start("run", spec)
    wait_until(lambda: user.states() == ["running"])
    # Slurm counts in minutes, so the job's end is moved up to save most of one.
    user.call("scontrol", "update", f"JobId={user.native_ids()[0]}", "EndTime=now+2seconds")
    user.finish(process, 1)
    assert user.endings() == [("failed", "time_limit", 1)]
    assert "Slurm ended it" in user.jobs()[0]["message"]


@pytest.mark.full
def test_a_job_that_times_out_succeeds_on_doubled_time(user):
    command = '[ "$SWEEP_ATTEMPT" = 2 ] || sleep 600; squeue -h -j $SLURM_JOB_ID -o %l'
    user.sweep(
        "run", user.spec(command=command, resources={"time": "1m"}, retries=1, backend=SLURM)
    )
    assert causes(user) == ["time_limit", None]
    assert user.sweep("logs", "s", 1).stdout.split()[-1] == "2:00"


def test_a_requeue_by_slurm_is_waited_for_as_a_new_attempt_in_a_clean_directory(user):
    user.shim("sbatch", 'real "$@"')
    command = f'ls; touch left; {user.count}; [ "$SWEEP_ATTEMPT" = 2 ] || sleep 600'
    process = user.start("run", user.spec(command=command, retries=0, backend=SLURM))
    wait_until(user.executions)
    user.call("scontrol", "requeue", user.native_ids()[0])
    user.finish(process)
    assert causes(user) == ["preempted", None]
    assert (user.executions(), len(user.calls("sbatch"))) == ({1: 2}, 1)
    assert "the scheduler requeued it" in user.sweep("logs", "s", 1).stderr
    assert user.sweep("logs", "s", 1).stdout == ""


def test_a_held_job_is_shown_and_left_alone(user):
    process = user.start(
        "run", user.spec(command="true", backend=SLURM | {"options": {"hold": True}})
    )
    wait_until(lambda: user.states() == ["held"])
    user.call("scontrol", "release", user.native_ids()[0])
    user.finish(process)
    assert user.endings() == [ONCE]


def test_outputs_that_appear_late_get_a_grace_period(user):
    spec = user.spec(
        parameters={"delay": [2, 600]},
        command="(sleep {{ delay }}; touch out) &",
        outputs=["out"],
        backend=SLURM | {"grace": "8s"},
    )
    user.sweep("run", spec, expect=1)
    assert user.endings() == [ONCE, ("failed", "missing_output", 1)]


@pytest.mark.parametrize(("grace", "cause"), [("5m", None), ("1s", "lost")])
def test_a_job_without_a_record_is_lost_only_after_the_grace_period(user, grace, cause):
    user.shim("squeue", 'real "$@" | sed s/RUNNING/COMPLETED/')
    process = user.start(
        "run", user.spec(command=user.gate, retries=0, backend=SLURM | {"grace": grace})
    )
    wait_until(lambda: user.query("SELECT 1 FROM attempts WHERE awaited_since OR ended_at"))
    if cause is None:
        user.open_gate()
    user.finish(process, 1 if cause else 0)
    assert causes(user) == [cause]


def test_the_controller_is_stopped_and_restarted_during_a_sweep(user, own_slurm):
    spec = user.spec(command=f"{user.count}; {user.gate}", repeats=20, backend=SLURM)
    process = user.start("run", spec)
    wait_until(lambda: user.states().count("running") == 16)
    os.kill(int((own_slurm / "slurmctld.pid").read_text()), signal.SIGTERM)
    wait_until(lambda: "warning" in process.output())
    assert sorted(user.states()) == ["running"] * 16 + ["submitted"] * 4
    user.spawn("slurmctld", "-D")
    user.open_gate()
    assert user.finish(process).count("warning") == 1
    assert user.endings() == [ONCE] * 20
    assert user.executions() == dict.fromkeys(range(1, 21), 1)


@pytest.mark.parametrize(
    ("program", "fault"), [("squeue", "exec sleep 600"), ("scontrol", "exit 1")]
)
def test_the_wait_for_a_silent_slurm_is_bounded_and_loses_nothing(user, program, fault):
    user.env["PREFECT_SWEEP_COMMAND_TIMEOUT"] = "4"
    user.shim(program, f'[ -e "$here/open" ] || {fault}; real "$@"')
    spec = user.spec(command=f"{user.count}; {user.gate}", backend=SLURM | {"max_outage": "2s"})
    said = user.sweep("run", spec, expect=1).stderr
    assert said.count("waiting up to 2s (backend.max_outage)") == 1
    assert "error: the scheduler does not answer" in said
    user.open_gate()
    user.sweep("run", spec)
    assert (user.status()["run"], user.endings(), user.executions()) == (1, [ONCE], {1: 1})


def test_variables_in_the_users_shell_change_nothing(user):
    user.env |= {
        "SBATCH_PARTITION": "parked",
        "SBATCH_ACCOUNT": "lab",
        "SBATCH_JOB_NAME": "mine",
        "SBATCH_OUTPUT": "/dev/null",
        "SBATCH_WAIT": "1",
        "SQUEUE_PARTITION": "parked",
        "SQUEUE_FORMAT": "%u",
        "SACCT_FORMAT": "user",
    }
    command = "echo $SLURM_JOB_PARTITION $SLURM_JOB_ACCOUNT; sleep 2; exit 4"
    user.sweep("run", user.spec(command=command, backend=SLURM | {"partition": "main"}), expect=1)
    assert user.endings() == [("failed", "exit_code", 1)]
    assert user.sweep("logs", "s", 1).stdout == "main lab\n"


def test_a_driver_inside_a_slurm_job_does_not_leak_that_job(user):
    command = "srun printenv SLURM_NTASKS; echo ${SLURM_MEM_PER_NODE:-none} $SLURM_CONF"
    spec = user.spec(command=command, backend=SLURM)
    outer = ("sbatch", "--wait", "--ntasks=2", "--mem=900", "--output=/dev/null")
    user.call(*outer, "--wrap", f"{BIN}/prefect-sweep run {spec}")
    assert user.sweep("logs", "s", 1).stdout == f"1\nnone {user.env['SLURM_CONF']}\n"


def test_gpus_and_native_options_reach_slurm(user):
    comment = "a \"b\" \\ # 'c' $d --exclusive"
    spec = user.spec(
        parameters={"note": [comment]},
        command="echo $CUDA_VISIBLE_DEVICES; squeue -h -j $SLURM_JOB_ID -o '%b|%k'",
        resources={"gpus": "a100:2"},
        backend=SLURM | {"options": {"comment": "{{ note }}"}},
    )
    user.sweep("run", spec)
    devices, line = user.sweep("logs", "s", 1).stdout.splitlines()
    assert devices == "0,1"
    assert line.endswith(f"gpu:a100:2|{comment}")


def test_an_mpi_program_runs_on_its_tasks_under_one_wrapper(user):
    (user.directory / "sum.c").write_text(
        "#include <mpi.h>\n#include <stdio.h>\n"
        "int main(void) { int rank, one = 1, all; MPI_Init(0, 0);"
        " MPI_Comm_rank(MPI_COMM_WORLD, &rank);"
        " MPI_Allreduce(&one, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);"
        ' if (!rank) printf("ranks %d\\n", all); return MPI_Finalize(); }\n'
    )
    flags = "--allow-run-as-root --bind-to none --mca btl self,vader --mca oob_tcp_if_include lo"
    spec = user.spec(
        parameters={"n": [3]},
        inputs=["sum.c"],
        build="mpicc sum.c -o sum",
        command=f"{user.count}; mpirun {flags} ./sum && srun printenv SLURM_PROCID > ids",
        resources={"nodes": 1, "tasks": "{{ n }}"},
        metrics={"ranks": r"ranks (\d+)"},
        backend=SLURM,
    )
    user.sweep("run", spec)
    [job] = user.jobs()
    assert (job["metrics"]["ranks"], user.executions()) == (3, {1: 1})
    assert sorted(Path(job["directory"], "ids").read_text().split()) == ["0", "1", "2"]
