"""`run`: what it does again, what it keeps, and what it refuses."""

import os
import pty
import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.harness import BIN, ROOT, SLURM, wait_until


@pytest.mark.full
def test_the_compression_example(user):
    done = user.sweep("run", ROOT / "examples/compression/compression.yaml", "--set", "repeats=2")
    points = {tuple(p["parameters"].values()): p for p in user.results("compression")}
    size = {key: point["metrics"]["size"]["mean"] for key, point in points.items()}
    assert size["xz", 6] < size["gzip", 6] < size["gzip", 1]
    assert points["gzip", 6]["speedup"] == {"value": 1, "low": 1, "high": 1}
    assert all(
        p["speedup"]["low"] <= p["speedup"]["value"] <= p["speedup"]["high"]
        for p in points.values()
    )
    assert len(user.query("SELECT * FROM speedups")) == 6
    assert "95% interval" in done.stdout
    assert "12 of 12 jobs succeeded" in done.stderr
    assert done.stderr.count("prefect server start") == 1


def test_a_mistake_exits_2_before_anything_is_stored(user):
    spec = user.spec(command=user.count, parameters={"n": [1, "x"]}, resources={"cpus": "{{ n }}"})
    assert f"{spec}:7: resources.cpus" in user.sweep("run", spec, expect=2).stderr
    assert user.executions() == {}
    assert user.query("SELECT * FROM runs") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "t.yaml"], "did you mean `s.yaml`"),
        (["run", "s.yaml", "--detach"], "needs a cluster"),
        (["run", "s.yaml", "--set", "oops"], "KEY=VALUE"),
        (["run", "s.yaml", "--frish"], "--frish"),
        (["status", "nothing"], "no sweep named"),
    ],
)
def test_a_bad_call_exits_2(user, arguments, message):
    user.spec(command="true")
    assert message in user.sweep(*arguments, expect=2).stderr


def test_running_again_does_only_what_is_missing(user):
    def run(values, **keys):
        command = f"{user.count}; echo {{{{ n }}}} and 1{{{{ n }}}}"
        user.sweep("run", user.spec(command=command, parameters={"n": values}, **keys))

    run([1, 2])
    run([1, 2], resources={"memory": "1GB"}, retries=5)
    assert user.executions() == {1: 1, 2: 1}
    run([3, 1], repeats=2, metrics={"m": r"and (\d+)"})
    assert user.executions() == dict.fromkeys(range(1, 6), 1)
    assert [p["metrics"]["m"]["samples"] for p in user.results()] == [[13, 13], [11, 11]]
    run([2], metrics={"m": r"(\d+) and"})
    assert user.executions() == dict.fromkeys(range(1, 6), 1)
    assert [p["metrics"]["m"]["samples"] for p in user.results()] == [[2]]


def test_a_changed_command_input_or_variable_never_reuses_a_result(user):
    def measured(number, suffix="", value="0"):
        (user.directory / "n.txt").write_text(number)
        command = f"echo $(cat n.txt)${{V}}{suffix}"
        spec = user.spec(command=command, inputs="n.txt", env={"V": value}, metrics={"m": r"\d+"})
        said = user.sweep("run", spec).stderr
        [point] = user.results()
        return point["metrics"]["m"]["samples"], "the spec has changed" in said

    assert measured("1") == ([10], False)
    assert measured("2") == ([20], True)
    assert measured("2", "5") == ([205], True)
    assert measured("2", "5", "7") == ([275], True)


def test_a_changed_passed_variable_never_reuses_a_result(user):
    spec = user.spec(command="echo $N", pass_env=["N"], metrics={"m": r"\d"})
    for number in (1, 2):
        user.sweep("run", spec, env=user.env | {"N": str(number)})
        assert user.results()[0]["metrics"]["m"]["samples"] == [number]


def test_the_suggested_command_repeats_only_the_failed_job(user):
    spec = user.spec(
        command=f"{user.count}; [ $SWEEP_ATTEMPT = 2 ] || sleep {{{{ s }}}}", parameters={"s": [5]}
    )
    said = user.sweep(
        "run", spec, "--set", "parameters.s=[0, 600]", "--set", "resources.time=3s", expect=1
    )
    shutil.rmtree(user.jobs()[0]["directory"])
    suggested = said.stderr.partition("Try again:")[2].strip()
    assert suggested.count("resources.time") == 1
    user.call("bash", "-c", suggested)
    assert user.executions() == {1: 1, 2: 2}


@pytest.mark.slurm
def test_a_detached_run_that_is_rejected_says_so(user):
    spec = user.spec(command="true", backend=SLURM | {"partition": "nowhere"})
    assert "Invalid partition" in user.sweep("run", spec, "--detach", expect=1).stderr


@pytest.mark.backends("local", "slurm")
def test_editing_a_spec_cancels_the_jobs_that_it_supersedes(user, backend):
    first = user.start("run", user.spec(command=f"{user.count}; sleep 600", backend=backend))
    wait_until(user.executions)
    first.kill()
    said = user.sweep("run", user.spec(command="true", backend=backend)).stderr
    assert "the 1 unfinished are cancelled" in said
    assert user.states() == ["cancelled", "succeeded"]
    assert [job["id"] for job in user.jobs()] == [2]


def test_fresh_and_another_spec_start_a_new_run_unless_one_is_unfinished(user):
    spec = user.spec(command=f"{user.count}; {user.gate}")
    other = user.directory / "other.yaml"
    other.write_text("name: s\ncommand: 'true'")
    process = user.start("run", spec)
    wait_until(user.executions)
    for arguments in ([spec, "--fresh"], [other]):
        assert "prefect-sweep cancel s" in user.sweep("run", *arguments, expect=2).stderr
    user.open_gate()
    user.finish(process)
    user.sweep("run", shutil.copy(spec, user.directory / "home" / "s.yaml"))
    assert user.executions() == {1: 1}
    assert "starting run 2" in user.sweep("run", spec, "--fresh").stderr
    assert "starting run 3, since run 2 had another spec" in user.sweep("run", other).stderr
    assert user.executions() == {1: 2}
    assert user.status("s", "--run", 1)["counts"]["succeeded"] == 1


@pytest.mark.slurm
def test_another_target_starts_a_new_run(user):
    spec = user.spec(command=user.count, backend=SLURM)
    user.sweep("run", spec, "--backend", "local")
    assert "another target" in user.sweep("run", spec).stderr
    assert (user.status()["run"], user.executions()) == (2, {1: 2})


def test_a_dry_run_shows_the_submit_files_and_needs_no_scheduler(user):
    spec = user.spec(
        command="echo {{ n }}",
        parameters={"n": [1, 2]},
        resources={"cpus": "{{ n }}"},
        backend=SLURM,
    )
    without_slurm = user.env | {"PATH": str(BIN)}
    for _ in range(2):
        shown = user.sweep("run", spec, "--dry-run", env=without_slurm).stdout
    assert "#SBATCH --cpus-per-task=2" in shown
    assert "'echo 2'" in shown
    assert len(list(user.home.rglob("submit.sh"))) == 2
    assert not (user.home / "store.db").exists()
    assert "not on PATH" in user.sweep("run", spec, env=without_slurm, expect=1).stderr


def test_a_terminal_gets_a_live_bar_and_a_pipe_gets_plain_lines(user):
    spec = user.spec(command="sleep 1.5", repeats=2, backend={"slots": 1})
    ours, theirs = pty.openpty()
    command, env = [BIN / "prefect-sweep", "run", spec], user.env | {"TERM": "xterm"}
    screen = b""
    with subprocess.Popen(command, env=env, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while data := os.read(ours, 4096):
            screen += data
    os.close(ours)
    assert b"1/2" in screen
    assert b"\x1b[" in screen
    plain = user.sweep("run", spec, "--fresh").stderr
    assert "s: 1 waiting, 1 submitted" in plain
    assert "\x1b" not in plain


def test_a_missing_program_points_to_the_spec_and_not_to_a_retry(user):
    spec = user.spec(command="./absent")
    again = f"prefect-sweep run {spec}"
    assert f"mend the spec, then {again}" in user.sweep("run", spec, expect=1).stderr
    assert f"edited spec or input, run: {again}" in user.sweep("retry", "s", expect=1).stderr


def test_a_sweep_goes_on_when_the_reader_of_its_messages_has_left(user):
    spec = user.spec(command=f"{user.gate}; {user.count}", repeats=2)
    reader = f"head -1; exec <&-; touch {user.directory}/open"
    user.call("bash", "-c", f"prefect-sweep run {spec} --log-level debug 2>&1 | ({reader})")
    assert user.endings() == [("succeeded", None, 1)] * 2
