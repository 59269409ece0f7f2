"""Whole sweeps on the real pool. A script in front of a command injects what it cannot produce."""

import functools
import http.server
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest

from prefect_sweep.backends.batch import Batch, new_token
from prefect_sweep.backends.htcondor.backend import HTCondor
from prefect_sweep.backends.transport.commands import LocalTransport
from prefect_sweep.core.jobs.request import Request
from tests.harness import CONDOR, wait_until

pytestmark = pytest.mark.condor
SHARED = CONDOR | {"shared_filesystem": True}
HOG = """python3 -c 'import time; a = b"x" * 150_000_000; time.sleep(600)'"""


def ad(user, native_id, *names):
    return user.call("condor_q", native_id, "-af:t", *names).stdout.rstrip("\n").split("\t")


def causes(user):
    return [cause for (cause,) in user.query("SELECT cause FROM attempts ORDER BY id")]


def test_the_request_and_the_options_reach_the_job_as_typed(user):
    value = 'a "b" $(c) \\d, é'
    options = {"+ProjectName": "optics", "+Note": "{{ v }}", "+Rank2": "(1 + 1)", "hold": True}
    spec = user.spec(
        parameters={"v": [value]},
        command="true",
        repeats=3,
        resources={"cpus": 2, "memory": "1GB", "disk": "2MB", "gpus": "a100:1", "time": "10m"},
        priority=7,
        backend=CONDOR | {"requirements": "Memory > 5", "flavour": "espresso", "options": options},
    )
    user.sweep("run", spec, "--detach")
    first, *rest = user.native_ids()
    assert rest == [first[:-1] + "1", first[:-1] + "2"]
    names = "RequestCpus RequestMemory RequestDisk RequestGPUs JobPrio JobFlavour ProjectName Rank2"
    expected = ["2", "1024", "2048", "1", "7", "espresso", "optics", "2", value]
    assert ad(user, first, *names.split(), "Note") == expected
    whole = user.call("condor_q", first, "-long").stdout
    assert "(Memory > 5)" in whole
    assert '"a100"' in whole
    user.sweep("cancel", "s")
    wait_until(lambda: not user.queued())


def test_a_job_that_exits_3_without_its_output_reports_that_with_its_log(user):
    spec = user.spec(command="pwd; echo no mesh >&2; exit 3", outputs=["out"], backend=CONDOR)
    assert "| no mesh" in user.sweep("run", spec, expect=1).stderr
    [job] = user.jobs()
    assert (job["cause"], job["exit_code"], job["attempts"]) == ("exit_code", 3, 1)
    assert "/condor/execute/" in user.sweep("logs", "s", 1).stdout


def test_inputs_go_in_and_whatever_the_job_makes_comes_back(user):
    (user.directory / "src" / "empty").mkdir(parents=True)
    for name in ("kept", "changed"):
        (user.directory / "src" / name).write_text("in\n")
    (user.directory / "big").mkdir()
    spec = user.spec(
        inputs=["src", {"path": "big", "link": True}, {"program": "gzip"}],
        command="""test -d src/empty -a -L big -a "$(command -v gzip)" = "$PWD/gzip" || exit
            echo out >> src/changed; mkdir -p 'a, b/c'; cp src/kept 'a, b/c/.d'
            ln -s /etc to-directory; ln -s nowhere dangling; mkfifo pipe
            echo x > shut; chmod 0 shut""",
        backend=CONDOR,
    )
    user.sweep("run", spec)
    work = Path(user.jobs()[0]["directory"])
    files = {str(p.relative_to(work)): p.read_text() for p in work.rglob("*") if not p.is_dir()}
    assert files == {"src/changed": "in\nout\n", "a, b/c/.d": "in\n", "shut": "x\n"}


@pytest.fixture
def website(user):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=user.directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.backends("local", "condor", full="shared$")
def test_an_input_may_be_a_url(user, backend, website):
    (user.directory / "table.txt").write_text("fetched\n")
    if backend == CONDOR:
        user.shim("curl", "exit 1")
    spec = user.spec(inputs=[f"{website}/table.txt"], command="cat table.txt", backend=backend)
    user.sweep("run", spec)
    assert user.sweep("logs", "s", 1).stdout == "fetched\n"


@pytest.mark.backends("condor", full="condor")
def test_a_job_over_its_memory_is_held_and_then_retried_with_more(user, backend):
    command = f"[ $SWEEP_ATTEMPT = 2 ] || {HOG}"
    user.sweep(
        "run", user.spec(command=command, resources={"memory": "128MB"}, retries=1, backend=backend)
    )
    assert causes(user) == ["out_of_memory", None]
    assert re.search(r"memory usage exceeded.*\n.*memory 256", user.sweep("logs", "s", 1).stderr)
    assert user.queued() == []


def test_a_missing_input_is_released_up_to_the_limit_then_removed(user):
    user.shim("condor_release", 'real "$@"')
    spec = user.spec(inputs=[f"file://{user.directory}/absent"], command=user.count, backend=CONDOR)
    said = user.sweep("run", spec, expect=1).stderr
    assert re.search("HTCondor holds it: .*absent", said)
    assert user.endings() == [("failed", "held", 1)]
    [log] = user.home.rglob("events.log")
    assert log.read_text().count("Job was released") == 2
    assert (user.queued(), user.executions()) == ([], {})


@pytest.mark.full
def test_a_fault_that_passes_costs_no_new_submit(user):
    late = user.directory / "late"
    user.shim("condor_release", f'echo here > {late}; real "$@"')
    user.sweep("run", user.spec(inputs=[f"file://{late}"], command="cat late", backend=CONDOR))
    assert user.endings() == [("succeeded", None, 1)]


@pytest.mark.parametrize(
    "config", [CONDOR, pytest.param(SHARED, marks=pytest.mark.full)], ids=["transfer", "shared"]
)
def test_a_users_hold_is_left_alone_and_each_restart_is_a_clean_attempt(user, config):
    user.shim("condor_release", 'real "$@"')
    command = f"test ! -e mine && touch mine && {user.count}; {user.gate}; echo $SWEEP_ATTEMPT"
    process = user.start("run", user.spec(command=command, retries=0, backend=config))
    wait_until(user.executions)
    [job] = wait_until(user.native_ids)
    user.call("condor_hold", job)
    wait_until(lambda: user.states() == ["held"])
    assert "via condor_hold" in user.sweep("status").stdout
    assert (user.states(), user.calls("condor_release")) == (["held"], [])
    user.call("condor_release", job)
    wait_until(lambda: user.executions() == {1: 2})
    user.call("condor_vacate_job", job)
    wait_until(lambda: user.executions() == {1: 3})
    user.open_gate()
    user.finish(process)
    assert causes(user) == ["preempted", "preempted", None]
    assert user.sweep("logs", "s", 1).stdout == "3\n"


def test_a_removal_from_outside_is_a_cancel(user):
    process = user.start("run", user.spec(command=user.gate, backend=CONDOR))
    user.call("condor_rm", *wait_until(user.native_ids))
    user.finish(process, 1)
    assert user.endings() == [("cancelled", None, 1)]


def test_status_says_when_no_machine_matches(user):
    backend = CONDOR | {"requirements": 'OpSys == "PLAN9"'}
    user.start("run", user.spec(command="true", backend=backend))
    wait_until(lambda: user.query("SELECT 1 FROM jobs WHERE message IS NOT NULL"))
    assert "1 job pending: it matches no machine" in user.sweep("status").stdout
    user.sweep("cancel", "s")


def test_each_result_belongs_to_its_point_and_the_schedd_is_hardly_asked(user):
    for program in ("condor_q", "condor_submit"):
        user.shim(program, 'real "$@"')
    spec = user.spec(
        parameters={"n": list(range(30))},
        command="echo {{ n }}",
        metrics={"n2": r"\d+"},
        backend={"type": "htcondor", "poll_interval": "1m"},
    )
    user.sweep("run", spec)
    assert [point["metrics"]["n2"]["mean"] for point in user.results()] == list(range(30))
    assert (len(user.calls("condor_submit")), user.calls("condor_q")) == (1, ["-totals"])


def test_jobs_that_left_the_queue_are_found_by_their_token_after_a_crash(user):
    user.shim("condor_submit", 'real "$@" && kill -KILL $PPID')
    spec = user.spec(command=user.count, repeats=2, backend=CONDOR)
    user.finish(user.start("run", spec), -signal.SIGKILL)
    wait_until(lambda: len(user.executions()) == 2 and not user.queued())
    assert user.native_ids() == []
    user.sweep("run", spec)
    assert (user.executions(), len(user.native_ids())) == ({1: 1, 2: 1}, 2)


def test_without_its_event_log_a_job_is_watched_through_the_schedd(user):
    user.shim("condor_submit", """sed -i '/^log =/d' submit.sub; real "$@" """)
    process = user.start("run", user.spec(command=f"{user.count}; {user.gate}", backend=CONDOR))
    wait_until(lambda: user.states() == ["running"])
    user.open_gate()
    user.finish(process)
    assert user.executions() == {1: 1}


@pytest.mark.parametrize("accepted", [True, False])
def test_a_submit_with_no_clear_answer_runs_once(user, accepted):
    complaint = 'echo "ERROR: Failed to commit job submission into the queue." >&2; exit 1'
    accept = 'real "$@" >/dev/null; ' * accepted
    user.shim("condor_submit", f'if first; then {accept}{complaint}; fi; real "$@"')
    user.sweep("run", user.spec(command=user.count, repeats=2, retries=0, backend=CONDOR))
    assert user.executions() == {1: 1, 2: 1}
    assert len(user.calls("condor_submit")) == (1 if accepted else 2)


def test_a_bad_option_is_rejected_in_htcondors_words(user):
    spec = user.spec(command="true", backend=CONDOR | {"requirements": "Memory >"})
    assert "Parse error" in user.sweep("run", spec, expect=1).stderr
    assert user.endings() == [("failed", "rejected", 1)]


def test_expired_credentials_pause_submission_and_spend_no_retry(user):
    refusal = "AUTHENTICATE:1003:Failed to authenticate with any method"
    user.shim(
        "condor_submit", f'[ -e "$here/open" ] && real "$@" || {{ echo {refusal} >&2; exit 1; }}'
    )
    process = user.start("run", user.spec(command=user.count, retries=0, backend=CONDOR))
    wait_until(lambda: len(user.calls("condor_submit")) >= 3)
    user.open_gate()
    assert user.finish(process).count("HTCondor does not accept your credentials") == 1
    assert (user.executions(), user.endings()) == ({1: 1}, [("succeeded", None, 1)])


@pytest.mark.full
def test_a_hold_for_credentials_pauses_the_rest_and_spends_no_retry(user):
    hold = {
        "periodic_hold": "NumHolds =?= undefined && ProcId == 0",
        "periodic_hold_reason": '"the proxy has expired"',
    }
    backend = CONDOR | {"options": hold, "max_jobs": 2}
    command = f"[ $SWEEP_JOB_ID = 3 ] || {user.gate}"
    process = user.start("run", user.spec(command=command, repeats=3, retries=0, backend=backend))
    wait_until(lambda: "submitting nothing for now" in process.output())
    user.open_gate()
    wait_until(lambda: "succeeded" in user.states())
    assert user.states() == ["held", "succeeded", "waiting"]
    user.finish(process)


@pytest.mark.full
def test_a_run_keeps_to_its_schedd_on_another_login_node(user):
    spec = user.spec(command=user.gate, repeats=2, backend=CONDOR | {"max_jobs": 1})
    user.sweep("run", spec, "--detach")
    for program in ("condor_submit", "condor_q", "condor_rm"):
        user.shim(program, '[[ "$*" == *-name* ]] && real "$@"')
    user.sweep("cancel", "s", 1)
    user.open_gate()
    user.sweep("run", spec, expect=1)
    assert user.states() == ["cancelled", "succeeded"]


def test_the_log_of_a_running_job_can_be_followed(user):
    spec = user.spec(command=f"echo early; {user.gate}; echo late", backend=CONDOR)
    user.sweep("run", spec, "--detach")
    follower = user.start("logs", "s", 1, "--follow")
    wait_until(lambda: "early" in follower.output())
    user.open_gate()
    assert "early\nlate\n" in user.finish(follower)


@pytest.mark.full
def test_a_retry_avoids_the_host_that_failed(own_condor, user):
    other = own_condor / "other"
    for name in ("log", "execute", "lock"):
        (other / name).mkdir(parents=True)
    settings = {name: other / name.lower() for name in ("LOG", "EXECUTE", "LOCK")}
    settings |= {"NETWORK_HOSTNAME": "second.test", "SEC_USE_FAMILY_SESSION": False}
    user.spawn("env", *(f"_CONDOR_{k}={v}" for k, v in settings.items()), "condor_startd", "-f")
    wait_until(lambda: len(set(user.call("condor_status", "-af", "Machine").stdout.split())) == 2)
    command = f"""grep '^Machine =' "$_CONDOR_MACHINE_AD" >> {user.tally}/$SWEEP_JOB_ID
        [ $SWEEP_ATTEMPT = 2 ]"""
    user.sweep("run", user.spec(command=command, repeats=6, retries=1, backend=CONDOR))
    assert [len(set(file.read_text().splitlines())) for file in user.tally.iterdir()] == [2] * 6


@pytest.mark.full
def test_a_limit_on_queued_jobs_is_learnt(user, own_condor):
    with (own_condor / "condor_config").open("a") as file:
        file.write("MAX_JOBS_PER_OWNER = 3\n")
    user.call("condor_reconfig", "-schedd")
    asked = "condor_config_val", "-schedd", "MAX_JOBS_PER_OWNER"
    wait_until(lambda: user.call(*asked, expect=None).stdout == "3\n")
    said = user.sweep("run", user.spec(command=user.count, repeats=8, retries=0, backend=CONDOR))
    assert "sending fewer jobs at a time" in said.stderr
    assert user.executions() == dict.fromkeys(range(1, 9), 1)


def test_a_dry_run_shows_the_submit_file_where_htcondor_is_not_installed(user):
    user.env["PATH"] = os.defpath
    spec = user.spec(command="true", resources={"time": "1h"}, backend="htcondor")
    assert "+MaxRuntime = 3900" in user.sweep("run", spec, "--dry-run").stdout


def test_thousands_of_batches_are_asked_about_and_removed_in_parts(user):
    condor = HTCondor(LocalTransport(120), user.env, 0)
    batches = [Batch(new_token(), str(user.home), Request(), 2, time.time()) for _ in range(6000)]
    members = {batch: {0: None} for batch in batches}
    assert condor.observe(members).statuses == {}
    condor.cancel(members)
