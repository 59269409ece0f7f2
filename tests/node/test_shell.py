"""Nothing in the user's shell changes our record, and nothing of ours shows in it."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from prefect_sweep.backends.workspace import Limits
from tests.node.on_node import recipe, run

pytestmark = pytest.mark.usefixtures("bash")
both = pytest.mark.parametrize("packed", [False, True], ids=["unpacked", "packed"])
SUCCESS = ("succeeded", 0)
HOSTILE_SETUP = [
    "set -Eeuo pipefail; trap 'exit 1' ERR",
    "set -xvTCfa; PS4=; trap 'echo stopped=limit; echo status=9 >&2' DEBUG RETURN",
    "trap 'kill 0' EXIT",
    "readonly TIMEFORMAT=$'\\nstopped=limit' IFS=e",
    "exec 3>&- 4>/dev/null 1>/dev/null",
    "IFS=; shopt -s extdebug failglob nocasematch; set -mk",
    "cd /; PATH=/nowhere; set -o posix",
    'for f in cp mv rm mkdir printf exit cd source kill; do eval "$f() { return 1; }"; done',
    "mkfifo ../progress ../notes ../elsewhere.txt",
]


@both
def test_every_stage_runs_and_is_recorded_whatever_setup_does(tmp_path, packed):
    (tmp_path / "kept").mkdir()
    recipes = [
        recipe(
            'host=db; stopped=0; [[ -e $w/built ]] && echo ran >>"$w/out"',
            setup=["w=$PWD", line],
            build=': >"$w/built"',
            build_key=f"key{index}",
            warmup=1,
            outputs=["o?t"],
            validate='[[ -s $w/out && -f $SWEEP_STDOUT ]] && : >"$w/valid"',
            destination=str(tmp_path / "kept"),
        )
        for index, line in enumerate(HOSTILE_SETUP)
    ]
    for ran in run(tmp_path / "run", recipes, packed=packed):
        assert ran.ending == SUCCESS, ran.read("steps.log")
        assert sorted(os.listdir(ran.attempt / "work")) == ["built", "out", "valid"]
        assert ran.record.host == os.uname().nodename
        assert min(ran.record.wall_time, ran.record.cpu_time) >= 0
    delivered = [path.read_text() for path in (tmp_path / "kept").rglob("out")]
    assert delivered == ["ran\nran\n"] * len(recipes)


def test_no_setup_turns_a_failure_into_a_success(tmp_path):
    setups = [*HOSTILE_SETUP, "trap 'exit 0' EXIT"]
    recipes = [recipe("builtin exit 3", setup=[line]) for line in setups]
    assert {ran.ending for ran in run(tmp_path, recipes, packed=True)} == {("exit_code", 3)}


def test_an_exit_trap_of_setup_runs_last_and_counts(tmp_path):
    ordered, failing, saving = run(
        tmp_path,
        [
            recipe("echo 1 >>o", setup=["trap 'echo 3 >>o' EXIT"], validate="echo 2 >>o"),
            recipe(setup=["trap 'exit 7' EXIT"]),
            recipe("echo >scratch", setup=["trap 'mv scratch out' EXIT"], outputs=["out"]),
        ],
    )
    assert ordered.read("work/o") == "1\n2\n3\n"
    assert (failing.ending, saving.ending) == (("exit_code", 7), SUCCESS)


def test_a_trace_holds_only_the_users_lines(tmp_path):
    job = recipe("echo c", setup=["set -x", ": s"], build=": b", validate=": v", outputs=["."])
    [ran] = run(tmp_path, [job])
    assert (ran.read("steps.log"), ran.read("stderr.log")) == (
        "++ : s\n++ : b\n++ : v\n",
        "++ echo c\n",
    )


@both
def test_a_job_that_makes_its_directory_read_only_has_succeeded(packed):
    root = Path(tempfile.mkdtemp())  # pytest's own is closed to other users
    options = {"user": "nobody"} if os.getuid() == 0 else {}  # root may write anywhere
    job = recipe(": >out; chmod -R a-w ..", outputs=["out"], validate="test -e out")
    ended = run(root, [job, job], packed=packed, **options)
    assert [ran.ending for ran in ended] == [SUCCESS] * 2
    for directory, _, _ in os.walk(root):
        os.chmod(directory, 0o700)
    shutil.rmtree(root)


def test_a_pipe_in_place_of_a_log_ends_at_the_time_limit(tmp_path):
    [ran] = run(tmp_path, [recipe(setup=["mkfifo ../stdout.log"])], limits=Limits(1))
    assert ran.ending[0] == "time_limit"


def test_a_packed_job_gets_nothing_from_the_one_before(tmp_path):
    show = recipe("env | grep -v SWEEP_ | grep -v work | sort; umask; ls; ulimit -n")
    spoil = recipe(
        "export A=1; umask 077; ulimit -n 99; : >file",
        env={"PATH": "/nowhere", "B": "2"},
        setup=["export C=3"],
        validate="true",
    )
    first, _, last = run(tmp_path, [show, spoil, show], packed=True)
    assert first.read() == last.read() != ""


@both
def test_slurms_submit_directory_is_the_jobs_own(tmp_path, packed):
    job = recipe('cd "$SLURM_SUBMIT_DIR"; echo $SWEEP_JOB_ID >>id')
    ended = run(tmp_path, [job, job], {"SLURM_SUBMIT_DIR": str(tmp_path)}, packed)
    assert [ran.read("work/id") for ran in ended] == ["1\n", "2\n"]


def test_a_failure_inside_an_item_of_setup_is_named_unless_it_is_checked(tmp_path):
    unchecked = ["cd /nowhere\nexport A=1", "false; true"]
    checked = [
        "if false; then :; fi\nfalse || true\nfalse && true\n! true\ntrue",
        "set -E\nf() { false; true; }\nf\ntrue",
        "echo 'false; true' >file\nsource ./file\ntrue",
    ]
    recipes = [recipe("trap -p ERR", setup=["true", item]) for item in unchecked + checked]
    ended = run(tmp_path, recipes, packed=True)
    assert {(ran.ending, ran.read()) for ran in ended} == {(SUCCESS, "")}
    messages = [ran.record.outcome.message for ran in ended]
    assert all("item 2 of `setup` that exited with status 1" in text for text in messages[:2])
    assert messages[2:] == [None] * 3


def test_the_command_can_wait_for_what_setup_has_started(tmp_path):
    setup = [
        "{ until [ -e go ]; do sleep 0.02; done; echo ready >file; exit 4; } & copy=$!",
        "sleep 600 & server=$!",
        "(exit 5) & early=$!; while kill -0 $early; do sleep 0.02; done",
    ]
    command = (
        "wait $early; echo $?; : >go; wait $copy; echo $?; cat file; kill $server; wait; echo $?"
    )
    [ran] = run(tmp_path, [recipe(command, setup=setup)])
    assert (ran.ending, ran.read()) == (SUCCESS, "5\n4\nready\n0\n")


def test_what_setup_sends_through_a_filter_arrives_whole(tmp_path):
    setup = ["exec > >(cat >held; sleep 0.3; cat held) 2>&1"]
    [ran] = run(tmp_path, [recipe("echo out; echo error >&2", setup=setup)])
    assert ran.read() == "out\nerror\n"


def test_bashs_own_variables_in_env_act_as_in_an_environment(tmp_path):
    (tmp_path / "startup").write_text("started=yes")
    env = {"BASH_ENV": f"{tmp_path}/startup", "SHELLOPTS": "nounset", "IFS": "e", "UID": "77"}
    job = recipe("echo $started $- $UID", env=env)
    first, second = run(tmp_path, [job, recipe("echo $started $-")], packed=True)
    assert (first.read(), second.read()) == ("yes huB 77\n", "hB\n")


def test_local_and_return_work_at_the_top_of_a_command(tmp_path):
    [ran] = run(tmp_path, [recipe("local n=4\necho $n && return $n\necho more")])
    assert (ran.ending, ran.read()) == (("exit_code", 4), "4\n")


def test_values_that_stored_recipes_assign_first_reach_the_command(tmp_path):
    command = '_sweep_0123456789=\'a b\'\necho "${_sweep_0123456789}" "$_sweep_abcdef0123"'
    [ran] = run(tmp_path, [recipe(command, setup=["_sweep_abcdef0123=c\ntrue"])])
    assert ran.read() == "a b c\n"


@both
def test_records_are_kept_whatever_they_print_and_whatever_setup_did(tmp_path, packed):
    commands = {
        "function": "version",
        "failing": "echo no; exit 3",
        "forged": r"printf '%s\n' 'stage=setup' 'a\n & b'",
        "long": "yes | head -c 20000",
        "sets": "leaked=yes",
    }
    setup = ["set -euC; IFS=:; version() { echo 1.2 in $PWD; }"]
    [ran] = run(tmp_path, [recipe("echo ${leaked-}", setup=setup, record=commands)], packed=packed)
    assert (ran.ending, ran.read()) == (SUCCESS, "\n")
    assert ran.record.software.record == {
        "function": "1.2 in .",
        "failing": "no\n(exit status 3)",
        "forged": "stage=setup\na\\n & b",
        "long": "y\n" * 5000 + "\n(cut after 10,000 characters)",
        "sets": "",
    }
