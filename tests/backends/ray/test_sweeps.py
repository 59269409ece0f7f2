"""Sweeps on the real head, from a home that its workers cannot see."""

import json
import os
import re
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from prefect_sweep.backends.ray.access import open_api
from prefect_sweep.backends.ray.api import RayJob
from prefect_sweep.backends.ray.jobs import status
from prefect_sweep.backends.ray.replies import Exists, NoSuchJob
from prefect_sweep.core.errors import SpecError, UsageError
from prefect_sweep.core.jobs.verdict import Presence
from prefect_sweep.planning.load import load
from tests.harness import RAY, wait_until
from tests.proxy import Proxy, is_log

pytestmark = pytest.mark.ray
TASKS = RAY | {"mode": "tasks"}


def token():
    return Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()


def test_inputs_go_up_once_and_everything_comes_back(user, proxy):
    program = user.directory / "tool"
    program.write_text(f"#!/bin/sh\n# {time.time()}\nprintf '\\377%s' \"$1\" | tee 'é \"\n'\n")
    program.chmod(0o755)
    backend = RAY | {
        "address": proxy.address,
        "headers": {"X-Team": "optics"},
        "metadata": {"who": "me"},
        "runtime_env": {"env_vars": {"N": 7}, "config": {"setup_timeout_seconds": 300}},
        "resources": {"node:127.0.0.1": 0.01},
    }
    values = ["$HOME; 'a'", "b"]
    spec = user.spec(
        parameters={"v": values}, inputs="tool", command="./tool {{ v }}$N", backend=backend
    )
    user.sweep("run", spec)
    for job, value in zip(user.jobs(), values, strict=True):
        assert os.listdir(job["directory"]) == ['é "\n']
        assert Path(job["directory"], 'é "\n').read_bytes() == b"\xff%s7" % value.encode()
    submits = [json.loads(request.content) for request in proxy.seen if request.method == "POST"]
    assert [submit["metadata"]["who"] for submit in submits] == ["me", "me"]
    assert user.native_ids() == [
        name for (name,) in user.query("SELECT token FROM batches ORDER BY id")
    ]
    assert (proxy.count("PUT", "packages"), proxy.count("GET", "/logs")) == (1, 2)
    assert {request.headers["x-team"] for request in proxy.seen} == {"optics"}
    assert b"optics" not in b"".join(path.read_bytes() for path in user.home.glob("store.db*"))


@pytest.mark.parametrize("arrives", ["at once", pytest.param("late", marks=pytest.mark.full)])
def test_a_submit_with_no_answer_runs_once(user, proxy, arrives):
    held = []

    def meddle(request, forward):
        if request.method != "POST" or held:
            return forward()
        held.append(json.loads(request.content))
        if arrives == "at once":
            forward()
        return None

    proxy.meddle = meddle
    user.sweep(
        "run", user.spec(command=user.count, retries=0, backend=RAY | {"address": proxy.address})
    )
    if arrives == "late":  # the empty job that has taken its id must outlast the sweep
        with pytest.raises(Exists):
            open_api().submit(held[0])
    assert user.executions() == {1: 1}
    assert (user.native_ids() == [held[0]["submission_id"]]) == (arrives == "at once")


@pytest.mark.full
def test_a_head_that_restarts_has_lost_its_jobs_and_they_are_retried(user, own_ray):
    (user.directory / "input").touch()
    command = f"{user.count}; [ $SWEEP_ATTEMPT = 2 ] || sleep 600"
    spec = user.spec(inputs="input", command=command, backend=RAY | {"grace": "1s"})
    process = user.start("run", spec)
    wait_until(user.executions)
    process.send_signal(signal.SIGSTOP)
    own_ray()
    process.send_signal(signal.SIGCONT)
    user.finish(process)
    assert user.query("SELECT cause FROM attempts ORDER BY number") == [("lost",), (None,)]


@pytest.mark.backends("ray", "ray-tasks", full="^$")
def test_a_wrong_token_gives_one_line_and_the_one_that_is_given_wins(user, backend):
    user.env |= {"RAY_AUTH_TOKEN": "wrong", "MINE": token()}
    said = user.sweep("run", user.spec(command="true", backend=backend), expect=1).stderr
    assert [line for line in said.splitlines() if "refuses the token" in line or "Ray" in line] == [
        said.splitlines()[-1]
    ]
    assert user.states() == []
    user.sweep("run", user.spec(command="true", backend=backend | {"token": {"env": "MINE"}}))


def test_a_dead_address_is_told_at_once_and_without_its_password(user):
    spec = user.spec(
        command="true", backend={"type": "ray", "address": "http://a:hunter2@127.0.0.1:1"}
    )
    said = user.sweep("run", spec, expect=1).stderr
    assert ("127.0.0.1:1 does not answer" in said, "hunter2" in said) == (True, False)


def test_a_certificate_is_checked_against_the_given_authority(user):
    pem = user.directory / "ca.pem"
    subject = "-subj", "/CN=head", "-addext", "subjectAltName=IP:127.0.0.1"
    user.call(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        *subject,
        "-keyout",
        pem,
        "-out",
        pem,
    )
    with Proxy(pem) as proxy:
        listing = "job", "list", "--address", proxy.address
        assert "is not trusted" in user.sweep(*listing, expect=1).stderr
        user.sweep(*listing, "--verify", "ca.pem")
        user.sweep(*listing, "--verify", "false")


@pytest.mark.full
def test_inputs_past_the_upload_limit_are_refused_with_the_largest_named(user, proxy):
    (user.directory / "small").touch()
    with (user.directory / "huge").open("wb") as file:
        file.write(os.urandom(101 * 2**20))
    spec = user.spec(
        inputs=["small", "huge"], command="true", backend=RAY | {"address": proxy.address}
    )
    assert "The largest are huge (101MB), small" in user.sweep("run", spec, expect=1).stderr
    assert (user.endings(), proxy.count("PUT", "")) == ([("waiting", None, 0)], 0)


def test_an_output_too_large_to_come_back_fails_its_job_and_a_long_log_does_not(user):
    spec = user.spec(
        parameters={"name": ["out", "scratch"]},
        command="touch out; seq 300000 | tee {{ name }}",
        outputs="out",
        metrics={"last": r"\d+"},
        backend=TASKS | {"fetch_limit": "1MB"},
    )
    assert "out is too large to come back" in user.sweep("run", spec, expect=1).stderr
    large, fine = user.jobs()
    assert (large["cause"], fine["metrics"]["last"]) == ("missing_output", 300000)


@pytest.mark.full
def test_a_log_is_followed_and_a_job_that_cannot_start_is_cancelled(user):
    spec = user.spec(
        parameters={"gpus": [0, 9]},
        resources={"gpus": "{{ gpus }}"},
        command=f"echo early; {user.gate}; echo late",
        backend=RAY,
    )
    user.sweep("run", spec, "--detach")
    follower = user.start("logs", "s", 1, "--follow")
    user.sweep("cancel", "s", 2)
    wait_until(lambda: "early" in follower.output())
    user.open_gate()
    assert "early\nlate\n" in user.finish(follower)
    user.sweep("advance")
    assert user.states() == ["succeeded", "cancelled"]


@pytest.mark.backends("ray-tasks", full="ray")
def test_a_runtime_environment_that_cannot_be_made_is_a_build_failure(user, backend):
    backend["runtime_env"] = {"py_modules": ["file:///no/such.zip"]}
    user.sweep("run", user.spec(command="true", backend=backend), expect=1)
    assert user.endings() == [("failed", "build", 1)]


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.full)]
)
def test_tasks_end_with_their_driver_and_a_rerun_does_the_rest(user, number):
    command = (
        f"{user.count}; [ $SWEEP_JOB_ID = 1 ] || {{ echo $$ > {user.directory}/pid; {user.gate}; }}"
    )
    spec = user.spec(command=command, repeats=2, retries=0, backend=TASKS)
    assert "--detach needs `mode: jobs`" in user.sweep("run", spec, "--detach", expect=2).stderr
    process = user.start("run", spec)
    wait_until(lambda: user.states() == ["succeeded", "running"] and len(user.executions()) == 2)
    shell = psutil.Process(int(wait_until((user.directory / "pid").read_text)))
    process.send_signal(number)
    process.wait(60)
    wait_until(lambda: not shell.is_running() or shell.status() == psutil.STATUS_ZOMBIE)
    user.open_gate()
    user.sweep("run", spec)
    assert user.executions() == {1: 1, 2: 2}


def client_address():
    host, port = os.environ["RAY_ADDRESS"].split(":")
    return f"ray://{host}:{int(port) + 2}"


@pytest.mark.full
def test_a_server_for_our_client_that_dies_at_its_start_is_asked_for_again(user):
    died, python = user.directory / "died", user.directory / "python"
    python.write_text(f'#!/bin/sh\nmkdir {died} && exit 1\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    keys = {"cluster_address": client_address(), "runtime_env": {"py_executable": str(python)}}
    user.sweep("run", user.spec(command=user.count, backend=TASKS | keys))
    assert (died.exists(), user.executions()) == (True, {1: 1})


@pytest.mark.xdist_group("prefect")
@pytest.mark.full
@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_with_a_prefect_api_each_attempt_is_a_prefect_task_on_a_worker(user, server, scheme):
    address = client_address() if scheme else os.environ["RAY_ADDRESS"]
    spec = user.spec(
        name := f"on-workers{len(scheme)}",
        parameters={"code": [0, 3]},
        command="ps -o args= $(ps -o ppid= $(ps -o ppid= $PPID)); exit {{ code }}",
        resources={"cpus": 2},
        backend=TASKS | {"cluster_address": address},
    )
    user.sweep("run", spec, expect=1)
    assert [job["exit_code"] for job in user.jobs(name)] == [0, 3]
    assert user.sweep("logs", name, 1).stdout.startswith("ray::run_job")
    tasks = server.ended_tasks(*server.flow_runs(name), 3)
    assert {task["name"]: task["state_type"] for task in tasks} == {
        "code=0": "COMPLETED",
        "code=3": "FAILED",
        "write_results": "COMPLETED",
    }
    logs = server.logs(*server.flow_runs(name), "Job 2, attempt 1 failed")
    [failed] = [task["id"] for task in tasks if task["name"] == "code=3"]
    assert any("| ray::run_job" in log["message"] for log in logs if log["task_run_id"] == failed)


@pytest.mark.xdist_group("prefect")
@pytest.mark.full
def test_a_block_keeps_its_secrets_from_the_store_and_serves_a_later_step(user, server, proxy):
    user.call(
        *user.script(f"""
from prefect_sweep.blocks import RayCluster
block = RayCluster(address={proxy.address!r}, token={token()!r}, headers={{"X-Key": "hunter2"}})
block.save("head")
""")
    )
    user.env["RAY_AUTH_TOKEN"] = "wrong"
    user.sweep("run", user.spec(command="true", backend="ray-cluster/head"), "--detach")
    wait_until(lambda: not user.queued())
    user.sweep("advance")
    assert user.states() == ["succeeded"]
    assert {request.headers["x-key"] for request in proxy.seen} == {"hunter2"}
    stored = b"".join(path.read_bytes() for path in user.home.rglob("*") if path.is_file())
    assert (b"hunter2" in stored, token().encode() in stored) == (False, False)


def test_a_log_that_cannot_be_had_at_first_loses_no_result(user, proxy):
    def meddle(request, forward):
        broken = is_log(request) and proxy.count("GET", "/logs") <= 2
        return httpx.Response(500, text="agent is away") if broken else forward()

    proxy.meddle = meddle
    user.sweep("run", user.spec(command=user.count, backend=RAY | {"address": proxy.address}))
    assert user.executions() == {1: 1}


def test_what_ray_says_of_a_job_that_never_ran_or_was_killed():
    never = status(RayJob("a", "FAILED", error_type="JOB_SUPERVISOR_ACTOR_START_TIMEOUT"))
    assert (never.presence, never.outcome) == (Presence.UNSTARTED, None)
    died = RayJob("a", "FAILED", "", "the node running low on memory", "JOB_SUPERVISOR_ACTOR_DIED")
    assert status(died).outcome.cause == "out_of_memory"
    assert "unknown status" in status(RayJob("a", "PAUSED")).words


@pytest.mark.parametrize("error_type", ["A_NEW_KIND", None])
def test_a_failure_that_we_do_not_know_keeps_rays_reason_and_is_tried_again(error_type):
    outcome = status(RayJob("a", "FAILED", "", "the node was drained", error_type)).outcome
    assert (outcome.cause, outcome.message) == ("node_failure", "Ray: the node was drained")


@pytest.mark.parametrize("address", ["auto", "local", "http://head:8265"])
def test_no_address_can_make_ray_start_a_cluster(address):
    with pytest.raises(SpecError, match="must be the head's"):
        load({"command": "x", "backend": TASKS | {"cluster_address": address}}, None)


def test_a_request_that_ray_refuses_is_rejected_at_once(user):
    spec = user.spec(command="true", backend=RAY | {"label_selector": {"zone": "eu west"}})
    assert "label selector" in user.sweep("run", spec, expect=1).stderr
    assert user.endings() == [("failed", "rejected", 1)]


def test_a_runtime_environment_is_part_of_a_jobs_identity():
    specs = ({"command": "x", "backend": RAY | {"runtime_env": {"pip": [v]}}} for v in "ab")
    assert len({next(load(spec, None).points()).digest for spec in specs}) == 2


def test_a_token_that_is_written_out_is_not_recorded():
    from prefect_sweep.flows import run_sweep

    backend = {"type": "ray", "token": "hunter2", "headers": {"A": "hunter2"}}
    backend["address"] = "http://me:hunter2@head:8265"
    recorded = run_sweep.serialize_parameters({"spec": {"backend": backend}, "backend": backend})
    assert "hunter2" not in repr(recorded)
    for override in ("backend={type: ray, token: x}", "backend.headers.A=x", "backend.token=x"):
        with pytest.raises(UsageError, match="cannot hold a secret"):
            load({"command": "x", "backend": RAY}, None, None, [override])
    load({"command": "x", "backend": RAY}, None, None, ["backend.headers={A: {env: X}}"])


def test_a_job_with_secrets_shows_no_output_at_ray_and_is_deleted_there(user):
    user.env["MINE"] = "pässword-hunter"
    command = 'echo "$KEY"; echo "$KEY" >&2; sleep 1; exit 1'
    spec = user.spec(env={"KEY": {"env": "MINE"}}, command=command, backend=RAY)
    user.sweep("run", spec, "--detach")
    api, [native_id] = open_api(), user.native_ids()
    wait_until(lambda: api.job(native_id).status == "FAILED")
    job = api.job(native_id)
    assert "hunter" not in job.message + api.log_start(job)
    assert "| ***" in user.sweep("run", spec, expect=1).stderr
    with pytest.raises(NoSuchJob):
        api.job(native_id)


@pytest.mark.full
def test_a_job_whose_package_has_lost_files_on_its_node_runs_on_a_new_one(user):
    (user.directory / "data").mkdir()
    for name in "ab":
        (user.directory / "data" / name).write_text(f"{user.directory}\n")
    clean = 'rm -f "${SWEEP_CHECKPOINT_DIR%/jobs/*}"/inputs/*/data/a'
    spec = user.spec(
        inputs=["data"],
        command=f"ls data > seen; {clean}",
        repeats=2,
        backend=RAY | {"max_jobs": 1},
    )
    user.sweep("run", spec)
    assert [Path(job["directory"], "seen").read_text() for job in user.jobs()] == ["a\nb\n"] * 2
    assert user.query("SELECT cause FROM attempts WHERE cause IS NOT NULL") == [("node_failure",)]


@pytest.mark.backends("ray", full="ray-tasks")
def test_a_job_with_a_large_file_runs_and_can_catch_sigint(user, backend):
    # Each way to unblock the signal must do alone: a task's is for nodes with an older `env`.
    if backend.get("mode") == "tasks":
        user.shim("env", '[[ $1 != --default-signal* ]] && real "$@"')
        backend["runtime_env"] = {"env_vars": {"PATH": f"{user.directory}/shims:/usr/bin:/bin"}}
    command = f"""
        : {"x" * 150_000}
        bash -c 'trap "echo caught" INT; kill -INT $$'
        echo $(($(nice) - $(ps -o nice= -p {ray_head().pid})))"""
    user.sweep("run", user.spec(command=command, backend=backend))
    niceness = 15 if backend.get("mode") == "tasks" else 0
    assert user.sweep("logs", "s", 1).stdout == f"caught\n{niceness}\n"


def ray_head(directory=None):
    """The process of `ray start`, in the shared testbed or in another."""
    pids = Path(directory or os.environ["TESTBED"], "pids").read_text().split()
    running = (psutil.Process(int(pid)) for pid in pids if psutil.pid_exists(int(pid)))
    return next(process for process in running if "--dashboard-port" in process.cmdline())


def test_variables_that_would_crash_rays_worker_are_refused(user):
    user.env["LARGE"] = "x" * 100_000
    spec = user.spec(pass_env=["LARGE"], command="true", backend=RAY)
    assert "Put large values in a file" in user.sweep("run", spec, expect=1).stderr
    assert user.endings() == [("waiting", None, 0)]


@pytest.mark.full
def test_a_gpus_model_is_found_whatever_its_case(user):
    spec = user.spec(command="true", resources={"gpus": "amd-instinct-mi300x-oam:1"}, backend=TASKS)
    user.sweep("run", spec, timeout=120)


@pytest.mark.full
def test_large_outputs_take_no_memory_on_the_head_or_here(user, own_ray):
    def peaks():
        head = ray_head(Path(user.env["RAY_AUTH_TOKEN_PATH"]).parents[1])
        found = {}
        for process in head.children(recursive=True):
            with suppress(OSError, TypeError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                found[process.pid] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024
        return found

    user.sweep("run", user.spec("small", command="true", backend=RAY))
    before = peaks()
    command = "for n in 1 2 3 4; do head -c 95M /dev/urandom >$n.out; done; cksum *.out >sums"
    run = "run", user.spec(command=command, outputs="*.out", backend=RAY), "--detach"
    user.sweep(*run)
    process = user.start(*run[:2])
    ours = 0
    while process.poll() is None:
        with suppress(OSError, TypeError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            ours = max(ours, int(re.search(r"RssAnon:\s*(\d+)", status)[1]) // 1024)
        time.sleep(0.05)
    user.finish(process)
    growth = max(peak - before[pid] for pid, peak in peaks().items() if pid in before)
    print(f"In MB: {growth} more on the head, {ours} here")
    assert growth < 150
    assert ours < 400
    work = Path(user.jobs()[0]["directory"])
    assert user.call("sh", "-c", "cksum *.out", cwd=work).stdout == (work / "sums").read_text()
    shutil.rmtree(work)


@pytest.mark.xdist_group("prefect")
@pytest.mark.full
@pytest.mark.parametrize(
    ("tag", "down_from"), [(None, "start"), ("free", "start"), ("limited", "end")]
)
def test_tasks_go_on_and_spend_no_retry_while_prefect_answers_503(user, server, tag, down_from):
    """With a tag, Prefect's engine calls the API before a task, and under a limit after it too."""
    if tag == "limited":
        server.post("concurrency_limits/", tag=tag, concurrency_limit=2)

    def meddle(request, forward):
        has_begun = user.states() if down_from == "start" else user.executions()
        if has_begun and set(user.states()) - {"succeeded", "failed"}:
            return httpx.Response(503)
        return forward()

    spec = user.spec(command=user.count, retries=0, backend=TASKS)
    script = f"""
from prefect import tags
from prefect_sweep.flows import run_sweep
with tags(*{[tag] if tag else []}):
    run_sweep({str(spec)!r})
"""
    with Proxy(upstream=server.url.removesuffix("/api")) as proxy:
        proxy.meddle = meddle
        user.env["PREFECT_API_URL"] = f"{proxy.address}/api"
        user.env["PREFECT_CLIENT_MAX_RETRIES"] = "0"
        said = user.call(*user.script(script), expect=None).stderr
    assert (user.endings(), user.executions()) == ([("succeeded", None, 1)], {1: 1}), said
    assert ("Prefect failed on one of Ray's workers" in said) == bool(tag)


@pytest.mark.xdist_group("prefect")
@pytest.mark.full
def test_under_a_tags_limit_a_task_waits_until_prefect_gives_it_a_slot(user, server):
    server.post("concurrency_limits/", tag="licence", concurrency_limit=1)
    runs_at_each_request = []

    def meddle(request, forward):
        if "increment" in request.url.path:
            runs_at_each_request.append(user.executions())
            if len(runs_at_each_request) == 1:
                return httpx.Response(503)
        return forward()

    spec = user.spec(command=user.count, retries=0, backend=TASKS)
    script = f"""
from prefect import tags
from prefect_sweep.flows import run_sweep
with tags("licence"):
    run_sweep({str(spec)!r})
"""
    with Proxy(upstream=server.url.removesuffix("/api")) as proxy:
        proxy.meddle = meddle
        user.env["PREFECT_API_URL"] = f"{proxy.address}/api"
        user.env["PREFECT_CLIENT_MAX_RETRIES"] = "0"
        user.call(*user.script(script))
    assert runs_at_each_request[:2] == [{}, {}]
    assert user.endings() == [("succeeded", None, 1)]
