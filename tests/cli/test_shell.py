"""`shell` opens a job's environment in a copy of its files."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.service import job_copy
from tests.harness import BIN, SLURM, wait_until


def shell(user, commands, *arguments, **options):
    return user.sweep("shell", "s", 1, *arguments, input=commands, **options)


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_the_job_can_be_run_again_in_its_environment_and_nothing_of_it_is_spoilt(user):
    (user.directory / "large").write_bytes(b"x" * 2**19)  # and so shared by hard links
    (user.directory / "linked").write_text("original")
    user.env["TOKEN"] = "hunter2-hunter2"
    spec = user.spec(
        parameters={"word": ["it's a $word"]},
        inputs=["large", {"path": "linked", "link": True}],
        env={"WORD": "{{ word }}", "KEY": {"env": "TOKEN"}},
        setup="set -eu; cat; greet() { echo hello; }; exec >log",
        build='ln -s "$PWD/large" absolute; echo "echo no > $PWD/large" > made.sh',
        command='echo saved > "$SWEEP_CHECKPOINT_DIR/state"; echo ran {{ word }}; false; echo on',
    )
    user.sweep("run", spec, expect=1)
    before = contents(user.home / "jobs")
    done = shell(
        user,
        """greet; echo "$WORD $SWEEP_JOB_ID ${#KEY}"; cat "$SWEEP_CHECKPOINT_DIR/state"
        sweep_command; echo "status $?"; grep -rl "$KEY" ..
        sh made.sh
        for file in * "$SWEEP_CHECKPOINT_DIR/state"; do echo spoilt >> "$file"; done
        pwd; exit 7""",
        expect=7,
    )
    *said, copy = done.stdout.splitlines()
    assert said == ["hello", "it's a $word 1 15", "saved", "ran it's a $word", "status 1"]
    assert "sweep_command runs:" in done.stderr
    assert not Path(copy).exists()
    assert contents(user.home / "jobs") == before
    assert (user.directory / "linked").read_text() == "original"


def test_dropped_files_are_made_again_from_the_inputs(user):
    (user.directory / "source").write_text("text\n")
    keys = {"inputs": ["source"], "build": "cp source built", "command": "cat built"}
    user.sweep("run", user.spec(keep="failures", **keys))
    done = shell(user, "sweep_command", "--directory", "kept")
    assert done.stdout == "text\n"
    assert "`keep: failures` has dropped" in done.stderr
    assert (user.directory / "kept/work/built").exists()
    assert "not empty" in user.sweep("shell", "s", 1, "--directory", "kept", expect=2).stderr
    user.sweep("prune", "s", "--files-only", "--yes")
    assert "were pruned" in user.sweep("shell", "s", 1, expect=1).stderr


def test_setup_finds_only_the_inputs_and_the_shell_finds_the_jobs_files(user):
    user.sweep("run", user.spec(setup="mkdir out && cd out", command="echo left > file"))
    assert shell(user, "cat file").stdout == "left\n"


def test_a_shell_opens_in_spite_of_a_failing_setup_and_a_missing_secret(user):
    spec = user.spec(setup="exit 3", command="true", env={"KEY": {"env": "TOKEN"}})
    user.env["TOKEN"] = "hunter2-hunter2"
    user.sweep("run", spec, expect=1)
    del user.env["TOKEN"]
    done = shell(user, "echo in")
    assert done.stdout == "in\n"
    assert "`setup` ended with status 3" in done.stderr
    assert "$KEY is not set" in done.stderr


def test_a_large_linked_input_stays_a_link_and_a_link_to_the_run_does_not(tmp_path):
    work = tmp_path / "run/jobs/0/1/attempt-1/work"
    for directory in (work, tmp_path / "run/builds", tmp_path / "copy"):
        directory.mkdir(parents=True)
    (tmp_path / "run/builds/program").write_text("built")
    (work / "program").symlink_to("../../../../../builds/program")
    (work / "loop").symlink_to("loop")
    os.mkfifo(work / "pipe")
    with (tmp_path / "data").open("wb") as data:
        data.truncate(2**30)
    recipe = Recipe([], None, "x", None, {}, None, [], {}, links={"data": str(tmp_path / "data")})
    copy = job_copy.copy_job(str(tmp_path / "run"), str(work.parent), recipe, tmp_path / "copy")
    assert copy.outside_links == ["data"]
    assert not (copy.work / "program").is_symlink()
    assert (copy.work / "program").read_text() == "built"


@pytest.mark.full
def test_a_terminal_gets_a_prompt_and_the_command_in_its_history(user):
    user.sweep("run", user.spec(setup="set -e", command="echo $((6 * 7)) >> ../answer"))
    ours, theirs = pty.openpty()
    kept = user.directory / "kept"
    command = ["setsid", "--ctty", "--wait", BIN / "prefect-sweep", "shell", "s", "1"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen([*command, "--directory", kept], env=user.env, **streams)
    user.started.append(process)
    os.close(theirs)
    screen = b""
    while b"(job 1) work" not in screen:
        screen += os.read(ours, 4096)
    os.write(ours, b"\x10\nfalse\nexit 5\n")  # Ctrl-P is the up arrow
    wait_until(lambda: process.poll() is not None)
    os.close(ours)
    assert (process.returncode, (kept / "answer").read_text()) == (5, "42\n")


@pytest.mark.full
def test_a_pickled_function_is_called_again(user):
    source = """
from prefect_sweep import Sweep, start_sweep
sweep = Sweep(name="s", function=lambda x: print(x) or 1 / 0, parameters={"x": [{1: 2}]})
start_sweep(sweep).result()
"""
    assert "repeat the call" in user.call(*user.script(source), expect=1).stderr
    done = user.call(BIN / "prefect-sweep", "shell", "s", 1, input="sweep_command", expect=1)
    assert done.stdout == "{1: 2}\n"
    assert "ZeroDivisionError" in done.stderr


@pytest.mark.full
@pytest.mark.backends("slurm", "condor", "slurm-ssh", "ray", full="^$")
def test_the_inputs_and_the_build_are_there_wherever_the_job_ran(user, backend):
    (user.directory / "source").write_text("text\n")
    keys = {"inputs": ["source"], "setup": "export SET=up", "build": "cp source built"}
    user.sweep("run", user.spec(command="false", backend=backend, **keys), expect=1)
    done = shell(user, 'cat source built; echo "set $SET"')
    is_elsewhere = "ssh" in backend or backend["type"] == "ray"
    assert done.stdout.split() == ["text", "text", "set", *([] if is_elsewhere else ["up"])]
    assert ("this shell runs on this machine" in done.stderr) == is_elsewhere


@pytest.mark.full
@pytest.mark.slurm
def test_slurms_directory_of_submission_is_the_copy(user):
    user.sweep("run", user.spec(command="true", resources={"cpus": 2}, backend=SLURM))
    assert (
        shell(user, '[ "$SLURM_SUBMIT_DIR" = "$PWD" ] && echo $SLURM_CPUS_PER_TASK').stdout == "2\n"
    )


@pytest.mark.full
@pytest.mark.slurm
def test_a_setup_that_removes_the_jobs_own_scratch_removes_no_other(user):
    other = user.directory / "scratch/other"
    other.mkdir(parents=True)
    setup = f"own={other.parent}/$SLURM_JOB_ID; mkdir -p $own; trap 'rm -rf $own' EXIT"
    user.sweep("run", user.spec(setup=setup, command="true", backend=SLURM))
    done = shell(user, "true")
    assert list(other.parent.glob("*")) == [other]
    assert "$SLURM_JOB_ID is 0 here" in done.stderr
