"""What sites do to a pool: limits, transforms, credentials and late materialisation.

A `_condor_` variable sets up HTCondor's commands for one test. What only a daemon reads takes a
pool of the test's own.
"""

import os
import re
import time

import pytest

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Batch, new_token
from prefect_sweep.backends.htcondor.backend import HTCondor
from prefect_sweep.backends.transport.commands import LocalTransport
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.node import layout
from tests.harness import CONDOR, wait_until

pytestmark = pytest.mark.condor
PARKED = CONDOR | {"options": {"hold": True}}
SHARED = CONDOR | {"shared_filesystem": True}


def configure(user, pool, **settings):
    with (pool / "condor_config").open("a") as file:
        file.writelines(f"{name} = {value}\n" for name, value in settings.items())
    user.call("condor_reconfig", "-schedd")
    name, value = settings.popitem()
    asked = "condor_config_val", "-schedd", name
    wait_until(lambda: user.call(*asked, expect=None).stdout == f"{value}\n")


def attempts(user):
    return user.query("SELECT cause, message FROM attempts ORDER BY id")


def cluster_sizes(user):
    clusters = [native_id.partition(".")[0] for native_id in user.queued()]
    return sorted(map(clusters.count, set(clusters)))


def materialise_one_at_a_time(user):
    user.env["_condor_SUBMIT_FACTORY_JOBS_BY_DEFAULT"] = "true"
    user.shim("condor_submit", 'real max_materialize=1 "$@"')


def factories(user):
    [(token,)] = user.query("SELECT token FROM batches")
    query = "-factory", "-constraint", f'SweepToken == "{token}"', "-af", "ClusterId"
    return user.call("condor_q", *query).stdout.split()


def test_a_failed_credential_step_pauses_the_sweep_and_spends_no_retry(user):
    failing = 'echo "klist: no cache" >&2; export _condor_SEC_CREDENTIAL_PRODUCER=/bin/false'
    user.shim("condor_submit", f'if first; then {failing}; fi; real "$@"')
    said = user.sweep("run", user.spec(command="true", retries=0, backend=CONDOR)).stderr
    assert re.search("does not accept your credentials.*to read any data from /bin/false", said)
    assert user.endings() == [("succeeded", None, 1)]


def test_an_unknown_refusal_is_said_and_waited_out_for_max_outage(user):
    user.shim("condor_submit", "echo 'The quota service is away' >&2; exit 1")
    spec = user.spec(command="true", backend=CONDOR | {"max_outage": "1s"})
    assert "The quota service is away" in user.sweep("run", spec, expect=1).stderr
    assert user.states() == ["waiting"]
    assert len(user.calls("condor_submit")) > 1


@pytest.mark.full
def test_a_submit_requirement_rejects_at_once_in_the_sites_words(user, own_condor):
    rule = {"SUBMIT_REQUIREMENT_NAMES": "P", "SUBMIT_REQUIREMENT_P": "ProjectName isnt undefined"}
    configure(user, own_condor, **rule, SUBMIT_REQUIREMENT_P_REASON='"Name a project"')
    said = user.sweep("run", user.spec(command="true", backend=CONDOR), expect=1).stderr
    assert "Name a project" in said
    assert user.endings() == [("failed", "rejected", 1)]


def test_a_cancel_that_the_schedd_refuses_fails_with_its_words(user):
    user.sweep("run", user.spec(command="true", backend=PARKED), "--detach")
    user.shim("condor_rm", '_condor_SEC_CLIENT_AUTHENTICATION_METHODS=PASSWORD real "$@"')
    said = user.sweep("cancel", "s", expect=1).stderr
    assert re.search("could not stop its jobs.*(Failed to authenticate|No auth methods)", said)
    user.shim("condor_rm", 'real "$@"')
    user.sweep("cancel", "s")
    assert user.states() == ["cancelled"]


@pytest.mark.full
def test_a_denied_removal_or_release_is_an_error(user, own_condor):
    user.sweep("run", user.spec(command="true", backend=PARKED), "--detach")
    configure(user, own_condor, **{"SCHEDD.DENY_WRITE": "*", "MARK": "denied"})
    assert "DENIED" in user.sweep("cancel", "s", expect=1).stderr
    batch = Batch(new_token(), str(user.home), Request(), 1, time.time())
    with pytest.raises(Unreachable, match="DENIED"):
        HTCondor(LocalTransport(120), user.env, 0).release({batch: {0: None}})


def test_a_failed_query_or_wipe_is_never_taken_for_an_answer(user):
    user.shim("condor_q", """echo "Couldn't find the site's schedd list" >&2; exit 1""")
    condor = HTCondor(LocalTransport(120), user.env, 0)
    batch = Batch(new_token(), str(user.home), Request(), 1, time.time())
    with pytest.raises(Unreachable, match="schedd list"):
        condor.observe({batch: {0: None}})
    (batch.directory / layout.EXPORTS).mkdir(parents=True)
    with pytest.raises(Unreachable, match="could not wipe"):
        condor.forget_secrets([batch])


@pytest.mark.full
def test_a_failed_analysis_or_look_at_a_log_is_said(user):
    user.shim(
        "condor_q", '[[ $* != *analyze* ]] || { echo "no analysis here"; exit 1; }; real "$@"'
    )
    user.shim("condor_tail", "echo ENABLE_PEEK_JOB=false >&2; exit 1")
    later = CONDOR | {"requirements": "MY.Go =?= true"}
    process = user.start("run", user.spec(command=user.gate, backend=later))
    wait_until(lambda: "no analysis here" in process.output())
    user.call("condor_qedit", *user.native_ids(), "Go", "true")
    wait_until(lambda: user.states() == ["running"])
    assert "ENABLE_PEEK_JOB=false" in user.sweep("logs", "s", 1).stderr
    user.open_gate()
    user.finish(process)


def test_the_logs_of_an_idle_job_are_not_waited_for(user):
    never = CONDOR | {"requirements": "MY.Go =?= true"}
    user.sweep("run", user.spec(command="true", backend=never), "--detach")
    user.shim("condor_tail", "echo it would wait until the job starts >&2; exit 1")
    assert "would wait" not in user.sweep("logs", "s", 1).stderr
    user.sweep("cancel", "s")


def test_only_a_plain_condor_rm_is_a_cancel_and_each_reason_is_kept(user):
    user.sweep("run", user.spec(command="true", repeats=2, retries=0, backend=PARKED), "--detach")
    first, second = user.native_ids()
    user.call("condor_rm", first)
    user.call("condor_rm", "-reason", "Needed for the beam test", second)
    wait_until(
        lambda: user.sweep("advance", expect=None) and user.states() == ["cancelled", "failed"]
    )
    (_, cancelled), (cause, removed) = attempts(user)
    assert "via condor_rm" in cancelled
    assert (cause, "Needed for the beam test" in removed) == ("preempted", True)


@pytest.mark.parametrize("logged", [True, pytest.param(False, marks=pytest.mark.full)])
def test_jobs_that_materialise_late_are_waited_for(user, logged):
    materialise_one_at_a_time(user)
    if not logged:
        user.shim(
            "condor_submit", """sed -i '/^log =/d' submit.sub; real max_materialize=1 "$@" """
        )
    command = f"{user.count}; {user.gate}"
    backend = CONDOR | {"grace": "0s", "poll_interval": 0.05}
    user.shim("condor_q", 'real "$@"')
    process = user.start("run", user.spec(command=command, repeats=2, retries=0, backend=backend))
    wait_until(lambda: user.states() == ["running", "submitted"])
    wait_until(lambda: sum("-factory" in call for call in user.calls("condor_q")) > 1)
    assert "late materialisation" in user.sweep("status").stdout
    user.open_gate()
    user.finish(process)
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.full
def test_a_cancel_ends_the_factory_when_no_job_is_left_for_it_and_spares_the_others(user):
    materialise_one_at_a_time(user)
    command = f"{user.count}; [ $SWEEP_JOB_ID = 1 ] || {user.gate}"
    process = user.start("run", user.spec(command=command, repeats=5, retries=0, backend=CONDOR))
    wait_until(lambda: user.states()[:2] == ["succeeded", "running"])
    user.sweep("cancel", "s", 2)
    wait_until(lambda: user.states()[2] == "running")
    user.sweep("cancel", "s", 4, 5)
    user.open_gate()
    user.finish(process, 1)
    assert user.states() == ["succeeded", "cancelled", "succeeded", "cancelled", "cancelled"]
    wait_until(lambda: not factories(user))
    assert set(user.executions()) <= {1, 2, 3}


@pytest.mark.full
def test_removing_a_factory_by_hand_cancels_the_jobs_that_it_had_not_made(user):
    materialise_one_at_a_time(user)
    process = user.start("run", user.spec(command=user.gate, repeats=3, backend=CONDOR))
    wait_until(lambda: "running" in user.states())
    user.call("condor_rm", *factories(user))
    user.finish(process, 1)
    assert user.endings() == [("cancelled", None, 1)] * 3


def test_clusters_are_halved_where_the_schedd_does_not_tell_the_limit(user):
    user.env["_condor_SUBMIT_MAX_PROCS_IN_CLUSTER"] = "3"
    user.sweep("run", user.spec(command="true", repeats=9, backend=PARKED), "--detach")
    assert cluster_sizes(user) == [1, 2, 2, 2, 2]
    user.sweep("cancel", "s")


@pytest.mark.full
@pytest.mark.parametrize(
    "packing",
    [{}, {"workers": {"count": 8}}, {"workers": {"count": 8}, "shared_filesystem": True}],
    ids=["jobs", "workers", "shared-workers"],
)
def test_a_limit_on_one_submission_gives_smaller_clusters_and_no_cap(user, own_condor, packing):
    configure(user, own_condor, MAX_JOBS_PER_SUBMISSION=3)
    user.sweep("run", user.spec(command="true", repeats=8, backend=PARKED | packing), "--detach")
    assert cluster_sizes(user) == [2, 3, 3]
    assert user.query("SELECT ceiling FROM runs") == [(None,)]


@pytest.mark.full
def test_the_cap_can_count_all_of_the_users_jobs(user, own_condor):
    theirs = "executable = /bin/true\nhold = true\nqueue 3"
    cluster = user.call("condor_submit", "-terse", input=theirs).stdout.partition(".")[0]
    backend = PARKED | {"max_jobs": 5, "count_all_jobs": True}
    user.sweep("run", user.spec(command="true", repeats=9, backend=backend), "--detach")
    user.sweep("advance")
    assert len(user.queued()) == 2
    user.call("condor_rm", cluster)
    user.sweep("advance")
    assert len(user.queued()) == 5


def test_counting_asks_the_schedd_once_in_an_interval(user):
    user.shim("condor_q", 'real "$@"')
    condor = HTCondor(LocalTransport(120), user.env, 3600)
    assert condor.count_jobs([None]) == condor.count_jobs([None])
    assert len(user.calls("condor_q")) == 1


def test_condor_q_shows_the_sweeps_name_and_a_renamed_job_is_still_found(user):
    name = "fit $(Process) \\"
    spec = user.spec(command="true", backend=PARKED | {"poll_interval": 0.01, "grace": "0s"})
    spec.write_text(f"name: '{name}'\n{spec.read_text()}")
    user.sweep("run", spec, "--detach")
    [job] = user.native_ids()
    assert "fit _(Process) _" in user.call("condor_q", "-wide", "-batch", job).stdout
    user.call("condor_qedit", job, "JobBatchName", '"other"', "SweepToken", '"other"')
    user.shim("condor_q", 'real "$@"')
    wait_until(lambda: user.sweep("advance") and len(user.calls("condor_q")) > 1)
    assert user.states() == ["held"]
    user.sweep("cancel", name)
    wait_until(lambda: not user.call("condor_q", job, "-af", "ProcId").stdout)


@pytest.mark.full
def test_jobs_that_the_release_submitted_are_found_and_cancelled(user, released):
    spec = user.spec(command="true", repeats=2, backend=PARKED)
    released("-m", "prefect_sweep", "run", spec, "--detach")
    [log] = user.home.rglob("events.log")
    log.unlink()
    user.sweep("advance")
    assert user.states() == ["held", "held"]
    user.sweep("cancel", "s", "--force")
    assert user.queued() == []


@pytest.mark.parametrize(
    "name", ["_condor_CREDD_HOST", pytest.param("_condor_credd_host", marks=pytest.mark.full)]
)
def test_an_address_in_lower_case_is_remembered_for_cron(user, name):
    user.shim("condor_rm", f'echo "${name}" > "$here/seen"; real "$@"')
    user.env[name] = "127.0.0.1"
    user.sweep("run", user.spec(command="true", backend=PARKED), "--detach")
    del user.env[name]
    user.sweep("cancel", "s")
    assert (user.directory / "seen").read_text() == "127.0.0.1\n"


def test_doctor_warns_of_a_work_directory_on_eos(user):
    (user.directory / "eos").symlink_to("/eos/user/a/ada")
    spec = user.spec(command="true", backend=CONDOR | {"workdir": str(user.directory / "eos/jobs")})
    user.shim("mkdir", '[[ $* != */eos/* ]] && real "$@"')
    said = user.sweep("doctor", spec, expect=1).stdout
    assert re.search("/eos/user/a/ada/jobs is on EOS.*ordinary schedds refuse", said, re.DOTALL)
    assert not os.path.exists("/eos/user/a/ada")


@pytest.mark.full
@pytest.mark.parametrize(
    ("signal", "config"),
    [
        ("USR1", SHARED | {"options": {"kill_sig": "SIGUSR1"}}),
        ("TERM", SHARED),
        ("TERM", CONDOR),
        ("TERM", SHARED | {"workers": {"count": 1}}),
    ],
    ids=["kill_sig", "shared", "transfer", "packed"],
)
def test_an_evicted_job_gets_its_signal_and_its_time_and_is_no_success(user, signal, config):
    seconds = 7 if signal == "TERM" else 0  # the wrapper on its own would give it five
    noted = user.directory / "signals"
    python, solver = user.script(f"""
import os, signal, time
if os.environ["SWEEP_ATTEMPT"] == "2":
    raise SystemExit
noted = open("{noted}", "a", buffering=1)
signal.signal(signal.SIG{signal}, lambda *_: print("got", file=noted))
print("ready", file=noted)
while os.path.getsize(noted.name) == len("ready\\n"):
    time.sleep(0.1)
time.sleep({seconds})
print("saved", file=noted)
""")
    command = f"exec {python} {solver}"
    process = user.start("run", user.spec(command=command, backend=config))
    wait_until(lambda: noted.exists() and noted.read_text())
    user.call("condor_vacate_job", *wait_until(user.queued))
    user.finish(process)
    assert noted.read_text().split() == ["ready", "got", "saved"]
    assert [cause for cause, _ in attempts(user)] == ["preempted", None]


@pytest.mark.full
def test_the_variables_of_the_site_and_of_the_user_arrive(user):
    user.env["SLURM_HINT"] = "passed"
    spec = user.spec(
        command="echo $OMP_NUM_THREADS $OPTION $SLURM_HINT ${_CONDOR_SLOT:+slot}",
        pass_env=["SLURM_HINT"],
        resources={"cpus": 2},
        backend=CONDOR | {"options": {"environment": '"OPTION=set"'}},
    )
    user.sweep("run", spec)
    assert user.sweep("logs", "s", 1).stdout == "2 set passed slot\n"
