import json
import os
import secrets
import signal
import zipfile
from types import SimpleNamespace

import httpx
import pytest

from prefect_sweep.backends.ray.api import RayJob
from prefect_sweep.contrib.single_jobs.on_ray import status_of
from tests.harness import BIN, ROOT, wait_until
from tests.proxy import Proxy, is_log


def status(user, job_id, *options):
    return json.loads(user.sweep("job", "status", job_id, "--json", *options).stdout)


@pytest.mark.backends("local", "slurm", full="condor$")
def test_a_job_prints_its_id_and_its_log_and_exits_as_it_did(user, backend):
    where = ["--backend", backend["type"], "--set", "backend.poll_interval=0.5"]
    (user.directory / "code").mkdir()
    (user.directory / "code" / "a.sh").write_text('printf "%s\\n" "$@"; exit 3')
    arguments = ["a  b", "{{ x }}", "$HOME", "--help"]
    submit = "job", "submit", *where, "--working-dir", "code", "--", "sh", "a.sh", *arguments
    job_id, *log = user.sweep(*submit, expect=1).stdout.splitlines()
    assert log == arguments == user.sweep("job", "logs", job_id).stdout.splitlines()
    [listed] = json.loads(user.sweep("job", "list", "--json").stdout)
    assert (listed["id"], listed["status"], listed["exit_code"]) == (job_id, "FAILED", 3)
    assert listed["ended_at"] >= listed["submitted_at"]


def test_a_job_outlives_its_command_and_is_deleted_only_once_it_has_ended(user):
    submit = "job", "submit", "--submission-id", "mine", "--", "sh", "-c", f"pwd; {user.gate}"
    process = user.start(*submit)
    wait_until(lambda: str(user.directory) in process.output())
    process.send_signal(signal.SIGINT)
    user.finish(process, 130)
    assert "named mine already" in user.sweep(*submit, expect=1).stderr
    assert "mine is RUNNING. Stop it first" in user.sweep("job", "delete", "mine", expect=1).stderr
    assert user.sweep("job", "stop", "mine").stdout.startswith("mine: STOPPED")
    user.sweep("job", "delete", "mine")
    assert (user.sweep("job", "list", "--json").stdout, user.states()) == ("[]\n", [])


def test_a_job_that_is_not_waited_for_runs_here_and_says_so_to_a_user_of_ray(user):
    user.env["RAY_ADDRESS"] = "http://127.0.0.1:9"
    done = user.sweep("job", "submit", "--no-wait", "--", "touch", "made")
    assert "runs locally" in done.stderr
    job_id = done.stdout.strip()
    wait_until((user.directory / "made").exists)
    wait_until(lambda: status(user, job_id)["status"] == "SUCCEEDED")


def test_an_option_of_rays_is_not_ignored_elsewhere(user):
    said = user.sweep("job", "submit", "--runtime-env-json", "{}", "--", "true", expect=2).stderr
    assert "add --backend ray" in said
    said = user.sweep("job", "submit", "--set", "repeats=2", "--", "true", expect=2).stderr
    assert "write a spec" in said


@pytest.mark.ray
@pytest.mark.full
@pytest.mark.parametrize("ending", ["SUCCEEDED", "FAILED", "STOPPED"])
def test_ray_job_and_ours_agree(user, ending):
    script = {"SUCCEEDED": "true", "FAILED": "exit 3", "STOPPED": "sleep 600"}[ending]
    tools = {"ray": [BIN / "ray", "job"], "ours": [BIN / "prefect-sweep", "job"]}
    exits = {}
    user.env["PYTHONUNBUFFERED"] = "1"  # `ray job submit` does not flush the log that it follows
    for name, tool in tools.items():
        job_id, address = secrets.token_hex(6), f"--address={os.environ['RAY_API_SERVER_ADDRESS']}"
        command = "sh", "-c", f"echo out$((1 + 1)); echo err >&2; {script}"
        process = user.spawn(*tool, "submit", address, "--submission-id", job_id, "--", *command)
        wait_until(lambda process=process: "\nerr\n" in process.output())
        if ending == "STOPPED":
            user.call(*tool, "stop", job_id)
        exits[name] = process.wait(120)
        copies = 2 if name == "ray" and ending == "FAILED" else 1
        assert process.output().count("\nout2\n") == copies
        assert status(user, job_id)["status"] == ending
        assert ending in user.call(*tools["ray"], "status", job_id).stdout.upper()
        theirs = user.call(*tools["ray"], "logs", job_id).stdout
        assert theirs.endswith(ours := user.sweep("job", "logs", job_id).stdout)
        assert {"out2", "err"} <= set(ours.splitlines())
    assert exits == dict.fromkeys(tools, int(ending == "FAILED"))
    user.sweep("job", "delete", job_id)
    assert "does not exist" in user.sweep("job", "status", job_id, expect=1).stderr


@pytest.mark.ray
def test_the_options_and_the_hook_of_ray_job_and_a_stream_that_cannot_be_had(user):
    (user.directory / "code").mkdir()
    (user.directory / "code" / "a.sh").write_text('echo "$A" "$1"; sleep 2; echo end')
    (user.directory / "env.yaml").write_text("env_vars: {A: set, HF_TOKEN: t}\nworking_dir: /x")
    (user.directory / "hook.py").write_text("def f(**k): open('hooked', 'w').write(repr(k))")
    user.env |= {"RAY_JOB_SUBMIT_HOOK": "hook.f", "PYTHONPATH": f"{user.directory}:{ROOT}"}
    user.env["RAY_JOB_HEADERS"] = '{"X-Team": "ambient"}'
    job_id = f"a:b_{secrets.token_hex(4)}"
    with Proxy() as proxy:
        done = user.sweep(
            *("job", "submit", "--address", proxy.address, "--job-id", job_id),
            *("--runtime-env", "env.yaml", "--working-dir", "code"),
            *("--metadata-json", '{"k": "v"}', "--headers", '{"X-Team": "given"}'),
            *("--entrypoint-num-cpus", "0.5", "--entrypoint-memory", "1000000"),
            *("--entrypoint-resources", '{"node:127.0.0.1": 0.01}'),
            *("--entrypoint-label-selector", '{"rack": "!none"}', "--", "sh", "a.sh", "$B 'c'"),
        )
        assert {request.headers["x-team"] for request in proxy.seen} == {"given"}
        assert user.sweep("job", "status", job_id).stdout == f"{job_id}: SUCCEEDED\n"
        assert proxy.seen[-1].headers["x-team"] == "ambient"
        [listed] = json.loads(user.sweep("job", "list", "--json").stdout)
        assert listed["metadata"] == {"k": "v"}
        assert listed["runtime_env"]["env_vars"] == {"A": "set", "HF_TOKEN": "***"}
        assert listed["ended_at"] > listed["submitted_at"]
        user.sweep("job", "status", job_id, "--headers", "{}")
        assert "x-team" not in proxy.seen[-1].headers
    assert done.stdout.startswith(f"{job_id}\n")
    lines = done.stdout.splitlines()
    assert [line for line in lines if line.startswith(("set", "end"))] == ["set $B 'c'", "end"]
    [sent] = [json.loads(request.content) for request in proxy.seen if request.method == "POST"]
    assert (sent["entrypoint_num_cpus"], sent["metadata"]) == (0.5, {"k": "v"})
    assert sent.keys() >= {"entrypoint_memory", "entrypoint_resources", "entrypoint_label_selector"}
    assert "'metadata_json': {'k': 'v'}" in (user.directory / "hooked").read_text()


@pytest.mark.ray
@pytest.mark.full
def test_the_heads_own_address_a_remote_zip_and_a_repeated_submit(user):
    with zipfile.ZipFile(user.directory / "code.zip", "w") as archive:
        archive.writestr(
            "code/a.sh", user.count.replace("$SWEEP_JOB_ID", "1").replace("$SWEEP_ATTEMPT", "x")
        )
    del user.env["RAY_API_SERVER_ADDRESS"]
    zipped = f"file://{user.directory}/code.zip"
    submit = "job", "submit", "--backend", "ray", "--submission-id", secrets.token_hex(6)
    for _ in range(2):
        user.sweep(*submit, "--working-dir", zipped, "--", "sh", "a.sh")
    assert user.executions() == {1: 1}
    assert "submission id already" in user.sweep(*submit, "--", "other", expect=1).stderr


@pytest.mark.ray
@pytest.mark.full
def test_a_log_that_ray_cannot_serve_leaves_the_exit_status_alone(user):
    with Proxy() as proxy:
        gone = httpx.Response(500, text="Agent for node id: 1 doesn't exist.")
        proxy.meddle = lambda request, forward: gone if is_log(request) else forward()
        said = user.sweep("job", "submit", "--address", proxy.address, "--", "true").stderr
    assert "cannot serve the log" in said


@pytest.mark.ray
@pytest.mark.full
def test_a_log_that_is_not_utf_8_is_printed(user):
    printed = user.sweep("job", "submit", "--backend", "ray", "--", "printf", "caf\\351").stdout
    assert "caf\ufffd" in printed


def test_secrets_in_a_runtime_environment_are_masked():
    def environment(secret):
        return {
            "env_vars": {"PGPASSWORD": secret, "SWEEP_EXPORTS": secret, "TOKENIZERS": "4"},
            "working_dir": f"https://host/a.zip?X-Amz-Signature={secret}&part=1",
            "pip": {"packages": ["numpy==2", f"git+https://{secret}@host/a.git@v1"]},
            "container": {"run_options": [f"--env=HF_TOKEN={secret}"]},
        }

    job = RayJob("j", "RUNNING", runtime_env=environment("hunter2"))
    assert status_of(SimpleNamespace(address="http://head"), job).runtime_env == environment("***")


@pytest.mark.parametrize(
    "value",
    ["hf_" + "a1" * 17, "ghp_" + "a1" * 18, "sk-" + "a1" * 20, "Bearer a1b2c3d4e5f6a1b2c3d4"],
)
def test_a_token_of_a_known_form_is_masked_under_any_name(value):
    variables = {"HUB": value, "MODEL": "sk-learn-random-forest-baseline-2"}
    job = RayJob("j", "RUNNING", runtime_env={"env_vars": variables})
    shown = status_of(SimpleNamespace(address="http://head"), job).runtime_env
    assert shown == {"env_vars": variables | {"HUB": "***"}}
