"""What sites do to jobs: preemption, maintenance, limits and defaults. All on real Slurm."""

import secrets
from pathlib import Path

import pytest

from tests.harness import SLURM, wait_until

pytestmark = pytest.mark.slurm

ONCE = ("succeeded", None, 1)
# It stops cleanly when it is told to, as many solvers do. Only its first attempt is slow.
SOLVER = """#!/bin/bash
trap 'echo half > result; exit 0' TERM
touch "$1"
while [ "$SWEEP_ATTEMPT" = 1 ]; do sleep 0.2 & wait $!; done
echo whole > result
"""
OOM_LINE = "slurmstepd: error: Detected 1 oom_kill event in StepId=$SLURM_JOB_ID.batch."


def causes(user):
    return [cause for (cause,) in user.query("SELECT cause FROM attempts ORDER BY job_id, number")]


@pytest.fixture
def partition(user):
    """A partition of the shared cluster, for this test alone to change."""
    name = f"p{secrets.token_hex(4)}"
    user.call("scontrol", "create", f"PartitionName={name}", "Nodes=ALL")
    return name


def change(user, partition, *settings):
    user.call("scontrol", "update", f"PartitionName={partition}", *settings)


def reconfigure(user, cluster, old, new):
    config = cluster / "slurm.conf"
    config.write_text(config.read_text().replace(old, new))
    user.call("scontrol", "reconfigure")
    wanted = new.replace("=", "").casefold()

    def shown():
        return "".join(user.call("scontrol", "show", "config", expect=None).stdout.split())

    wait_until(lambda: wanted in shown().replace("=", "").casefold())


def preempt(user):
    """Takes the whole node for a moment."""
    user.call("sbatch", "--exclusive", "--output=/dev/null", "--wrap=true")


def solver_spec(user, redirect="", **backend):
    (user.directory / "solver").write_text(SOLVER)
    return user.spec(
        inputs=["solver"],
        command=f"srun bash solver {user.directory}/began {redirect}",
        outputs=["result"],
        backend=SLURM | {"partition": "low"} | backend,
    )


def run_and_preempt(user, spec):
    process = user.start("run", spec)
    wait_until((user.directory / "began").exists)
    preempt(user)
    user.finish(process)


def assert_solved_on_the_second_attempt(user):
    assert causes(user) == ["preempted", None]
    assert Path(user.jobs()[0]["directory"], "result").read_text() == "whole\n"


@pytest.mark.parametrize(
    ("mode", "keys"),
    [
        ("REQUEUE", {}),
        pytest.param("CANCEL", {}, marks=pytest.mark.full),
        pytest.param("REQUEUE", {"workers": 1}, marks=pytest.mark.full),
    ],
    ids=["requeued", "cancelled", "packed"],
)
def test_a_solver_that_exits_cleanly_on_preemption_has_not_succeeded(user, own_slurm, mode, keys):
    change(user, "low", f"PreemptMode={mode}")
    run_and_preempt(user, solver_spec(user, **keys))
    assert_solved_on_the_second_attempt(user)


@pytest.mark.full
def test_accounting_shows_a_preempted_step_whose_messages_went_elsewhere(user, accounted_slurm):
    run_and_preempt(user, solver_spec(user, "2>/dev/null"))
    assert_solved_on_the_second_attempt(user)


@pytest.mark.full
def test_a_preemption_is_found_after_the_requeued_copy_has_come_and_gone(user, own_slurm):
    spec = solver_spec(user)
    user.sweep("run", spec, "--detach")
    wait_until((user.directory / "began").exists)
    preempt(user)
    wait_until(lambda: not user.queued(), 300)
    user.sweep("run", spec)
    assert_solved_on_the_second_attempt(user)


@pytest.mark.full
def test_a_job_without_steps_that_finishes_in_its_grace_time_has_succeeded(user, accounted_slurm):
    spec = user.spec(command=f"{user.count}; {user.gate}", backend=SLURM | {"partition": "low"})
    process = user.start("run", spec)
    wait_until(user.executions)
    preempt(user)
    wait_until(lambda: "T" in user.call("squeue", "-h", "-plow", "-OPreemptTime").stdout)
    user.open_gate()
    user.finish(process)
    assert (user.endings(), user.executions()) == ([ONCE], {1: 1})


@pytest.mark.parametrize("workers", [None, 1])
def test_a_step_that_the_job_stops_itself_spoils_nothing(user, workers):
    command = (
        "srun sh -c 'touch up; sleep 600' & until [ -e up ]; do sleep 0.1; done\n"
        "scancel --signal=TERM $SLURM_JOB_ID.0; wait"
    )
    user.sweep("run", user.spec(command=command, backend=SLURM | {"workers": workers}))
    assert user.endings() == [ONCE]
    assert "CANCELLED AT" in Path(user.jobs()[0]["directory"], "..", "stderr.log").read_text()


def test_a_memory_kill_in_a_pipeline_is_found_in_the_log_and_retried_with_more(user):
    log = "$(scontrol show job $SLURM_JOB_ID | sed -n 's/^ *StdOut=//p' | head -n 1)"
    command = f'[ $SWEEP_ATTEMPT = 2 ] || echo "{OOM_LINE}" >> "{log}"'
    backend = SLURM | {"poll_interval": "3s"}
    spec = user.spec(command=command, resources={"memory": "100MB"}, retries=1, backend=backend)
    user.sweep("run", spec)
    assert causes(user) == ["out_of_memory", None]
    assert "200MB" in user.sweep("logs", "s", 1).stderr


def test_a_memory_kill_that_only_the_queue_shows_overrules_a_success(user):
    user.shim("squeue", 'real "$@" | sed s/COMPLETED/OUT_OF_MEMORY/')
    user.sweep("run", user.spec(command="true", backend=SLURM), expect=1)
    assert user.endings() == [("failed", "out_of_memory", 1)]


def test_brief_successes_do_not_wait_for_the_next_query(user):
    user.shim("squeue", "exit 1")
    user.sweep("run", user.spec(command="true", backend=SLURM | {"poll_interval": "1h"}))
    assert user.endings() == [ONCE]


def test_a_drained_partition_pauses_its_own_sweep_and_no_other(user, partition):
    change(user, partition, "State=DRAIN")
    drained = user.spec("drained", command="true", backend=SLURM | {"partition": partition})
    other = user.spec("other", command="true", backend=SLURM)
    script = (
        "from prefect_sweep import start_sweep\n"
        f"first = start_sweep({str(drained)!r})\n"
        f"start_sweep({str(other)!r}).result(); first.result()\n"
    )
    process = user.spawn(*user.script(script))
    wait_until(lambda: sorted(user.states()) == ["succeeded", "waiting"])
    wait_until(lambda: "Required partition not available" in process.output())
    change(user, partition, "State=UP")
    user.finish(process)
    assert user.endings("drained") == [ONCE]


def test_a_refusal_of_a_request_that_was_accepted_before_is_a_pause(user):
    refusal = "sbatch: error: Batch job submission failed: Invalid partition name specified"
    user.shim(
        "sbatch",
        f'if first || [ -e "$here/open" ]; then real "$@"; exit; fi; echo "{refusal}" >&2; exit 1',
    )
    spec = user.spec(command="true", repeats=2, backend=SLURM | {"max_jobs": 1})
    process = user.start("run", spec)
    wait_until(lambda: "Invalid partition name" in process.output())
    user.open_gate()
    user.finish(process)
    assert user.endings() == [ONCE] * 2


def test_a_blocked_account_is_named_and_waited_for_only_so_long(user):
    account = f"blocked{secrets.token_hex(3)}"
    user.call("sacctmgr", "-i", "add", "account", account)
    user.call("sacctmgr", "-i", "add", "user", "root", f"account={account}", "MaxSubmitJobs=0")
    wait_until(lambda: account in user.call("scontrol", "show", "assoc", "flags=assoc").stdout)
    backend = SLURM | {"account": account, "max_outage": "1s"}
    said = user.sweep("run", user.spec(command="true", repeats=3, backend=backend), expect=1).stderr
    assert "error: the scheduler does not take even one job" in said
    assert "AssocMaxSubmitJobLimit" in said.splitlines()[-1]
    assert user.states() == ["waiting"] * 3


@pytest.mark.parametrize(
    "workers", [None, {"count": 1, "resources": {"time": "20m"}}], ids=["plain", "packed"]
)
@pytest.mark.parametrize("is_lifted", [True, False], ids=["lifted", "lasting"])
def test_a_lowered_time_limit_is_waited_out_for_a_while(user, partition, workers, is_lifted):
    change(user, partition, "MaxTime=5")
    outage = "1h" if is_lifted else "2s"
    backend = SLURM | {"partition": partition, "workers": workers, "max_outage": outage}
    process = user.start(
        "run", user.spec(command="true", resources={"time": "10m"}, backend=backend)
    )
    wait_until(lambda: "does not start jobs: Partition" in process.output())
    if is_lifted:
        change(user, partition, "MaxTime=60")
    user.finish(process, 0 if is_lifted else 1)
    assert user.endings() == [ONCE if is_lifted else ("failed", "rejected", 1)]
    assert user.queued() == []


@pytest.mark.backends("slurm", "slurm-ssh", full="^$")
def test_sbatch_is_not_left_to_retry_a_full_queue(user, backend):
    retry = "echo 'sbatch: error: Slurm job queue full, sleeping and retrying' >&2; sleep 600"
    user.shim("sbatch", f'if grep -q "array=0-[2-9]" "${{@: -1}}"; then {retry}; fi; real "$@"')
    user.env["PREFECT_SWEEP_COMMAND_TIMEOUT"] = "600"
    said = user.sweep("run", user.spec(command=user.count, repeats=4, backend=backend)).stderr
    assert "job queue full" in said
    assert user.executions() == dict.fromkeys(range(1, 5), 1)


@pytest.mark.full
def test_a_queue_that_is_really_full_gets_smaller_arrays(user, own_slurm):
    reconfigure(user, own_slurm, "MaxJobCount=200000", "MaxJobCount=10")
    reconfigure(user, own_slurm, "KillWait=5", "MinJobAge=2")
    user.sweep("run", user.spec(command=user.count, repeats=14, backend=SLURM))
    assert user.executions() == dict.fromkeys(range(1, 15), 1)
    assert user.endings() == [ONCE] * 14


def test_a_site_without_arrays_gets_plain_jobs(user):
    user.shim("scontrol", """real "$@" | sed 's/^MaxArraySize.*/MaxArraySize = 0/'""")
    user.shim("sbatch", '! grep -q -e --array "${@: -1}" && real "$@"')
    spec = user.spec(
        parameters={"do": ["true", "exit 3", "sleep 600"]}, command="{{ do | raw }}", backend=SLURM
    )
    process = user.start("run", spec)
    wait_until(lambda: user.states() == ["succeeded", "failed", "running"])
    user.sweep("cancel", "s")
    process.wait(120)
    assert all(each.isdigit() for each in user.native_ids())
    assert (user.states()[2], user.queued()) == ("cancelled", [])


@pytest.mark.full
@pytest.mark.parametrize("workers", [None, 2])
def test_a_site_that_really_has_no_arrays(user, own_slurm, workers):
    reconfigure(user, own_slurm, "MaxArraySize=1001", "MaxArraySize=0")
    user.sweep("run", user.spec(command="true", repeats=3, backend=SLURM | {"workers": workers}))
    assert user.endings() == [ONCE] * 3


def test_the_queue_shows_the_sweeps_name_and_a_renamed_job_is_still_ours(user):
    rename = "scontrol update JobId=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID JobName=mine"
    show = "squeue -h -j ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID -o %.8j"
    spec = user.spec(
        "stencil",
        parameters={"do": ["sleep 2; exit 3", "sleep 600"]},
        command=f"{show}; {rename}; {user.count}; {{{{ do | raw }}}}",
        backend=SLURM | {"grace": "1s"},
    )
    process = user.start("run", spec)
    wait_until(lambda: user.states() == ["failed", "running"] and len(user.executions()) == 2)
    user.sweep("cancel", "stencil")
    process.wait(120)
    assert user.endings("stencil") == [("failed", "exit_code", 1), ("cancelled", None, 1)]
    assert user.sweep("logs", "stencil", 1).stdout == "stencil.\n"
    state = user.call("squeue", "-h", "-tall", "-o%T", "-j", user.native_ids()[1]).stdout
    assert state == "CANCELLED\n"


def test_the_sites_variables_reach_the_job_also_from_inside_another(user):
    site = {"SLURM_MPI_TYPE": "none", "SRUN_EXPORT_ENV": "ALL", "PMIX_MCA_psec": "native"}
    parent = {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "7", "PMIX_RANK": "3", "SLURM_CPU_BIND": "none"}
    user.env |= site | parent
    names = [*site, "SLURM_NTASKS", "PMIX_RANK", "SLURM_CPU_BIND"]
    command = "echo " + " ".join(f"${{{name}:-gone}}" for name in names)
    user.sweep("run", user.spec(command=command, pass_env=["SLURM_CPU_BIND"], backend=SLURM))
    assert user.sweep("logs", "s", 1).stdout == "none ALL native gone gone none\n"


def test_the_variable_that_chooses_a_cluster_is_obeyed(user):
    user.shim("sbatch", 'echo "$SLURM_CLUSTERS" > "$here/chosen"; real "$@"')
    spec = user.spec(command="true", backend=SLURM)
    user.env["SLURM_CLUSTERS"] = "testbed,other"
    assert "names several clusters" in user.sweep("run", spec, expect=2).stderr
    user.env["SLURM_CLUSTERS"] = "testbed"
    user.sweep("run", spec)
    assert (user.directory / "chosen").read_text() == "testbed\n"


@pytest.mark.parametrize("export", ["NONE", "OTHER"])
def test_secrets_and_passed_variables_arrive_whatever_is_exported(user, export):
    user.shim("sbatch", 'real "$@"')
    user.env |= {"PASSED": "a,b", "KEY": "hunter22", "STRAY": "x", "OTHER": "y"}
    spec = user.spec(
        command="echo $PASSED ${#TOKEN} ${STRAY:-gone} ${OTHER:-gone}",
        pass_env=["PASSED"],
        env={"TOKEN": {"env": "KEY"}},
        backend=SLURM | {"options": {"export": export}},
    )
    user.sweep("run", spec)
    other = "y" if export == "OTHER" else "gone"
    assert user.sweep("logs", "s", 1).stdout == f"a,b 8 gone {other}\n"
    assert "hunter22" not in "".join(user.calls("sbatch"))


def test_srun_inherits_cores_that_a_native_option_asks_for(user):
    command = "echo $SRUN_CPUS_PER_TASK; srun printenv SLURM_CPUS_PER_TASK"
    backend = SLURM | {"options": {"cpus-per-task": 3}}
    user.sweep("run", user.spec(command=command, resources={"cpus": 2}, backend=backend))
    assert user.sweep("logs", "s", 1).stdout == "3\n3\n"
