"""What happens on the node, through whole sweeps."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from prefect_sweep.backends.batch import Batch, Member
from prefect_sweep.backends.slurm import script
from prefect_sweep.backends.workspace import Limits, Workspace
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from tests.harness import SLURM, wait_until

FAULTS = {
    "fine": ("succeeded", None, 0),
    "exit": ("failed", "exit_code", 3),
    "segfault": ("failed", "signal", 139),
    "own-shell": ("failed", "signal", 137),
    "no-output": ("failed", "missing_output", 0),
    "invalid": ("failed", "invalid_output", 0),
    "setup": ("failed", "build", 1),
    "early-exit": ("failed", "build", 0),
    "build": ("failed", "build", 1),
    "slow": ("failed", "time_limit", 143),
}


@pytest.mark.backends("local", "slurm", "condor")
def test_each_failure_has_its_cause_and_the_others_finish(user, backend):
    command = """
        case {{ fault }} in
            exit) echo "no such mesh" >&2; exit 3 ;;
            segfault) bash -c 'kill -SEGV $$' ;;
            own-shell) kill -KILL $$; sleep 60 ;;
            no-output) ;;
            invalid) echo diverged > out.txt ;;
            slow) sleep 600 ;;
            *) echo converged > out.txt; echo "rate 7" ;;
        esac"""
    spec = user.spec(
        parameters={"fault": list(FAULTS)},
        setup=["[ {{ fault }} != setup ]", "[ {{ fault }} != early-exit ] || exit 0"],
        build="[ {{ fault }} != build ]",
        command=command,
        resources={"time": "{{ '2s' if fault == 'slow' else '5m' }}"},
        outputs=["*.txt"],
        validate='grep -q converged out.txt && grep -q rate "$SWEEP_STDOUT"',
        metrics={"rate": {"regex": r"rate (\d+)"}},
        backend=backend,
    )
    summary = user.sweep("run", spec, expect=1).stderr
    jobs = user.jobs()
    assert {
        j["parameters"]["fault"]: (j["state"], j["cause"], j["exit_code"]) for j in jobs
    } == FAULTS
    assert {job["attempts"] for job in jobs} == {1}
    fine, *failed = user.results()
    assert fine["metrics"]["rate"] == {"mean": 7, "sd": None, "n": 1, "samples": [7]}
    assert all(point["metrics"] == {} for point in failed)
    for expected in ("9 of 10 jobs failed", "with fault=exit", "| no such mesh", "logs s 2"):
        assert expected in summary
    assert "--set resources.time=4s" in summary


@pytest.mark.backends("local", "slurm", "condor", "condor-ssh")
def test_any_value_and_any_path_stay_text(user, backend):
    values = ["a b", "it's", '"$(touch pwned)"', "*", "../up", "a\nb", "", "%j\\", "é", "x" * 999]
    workdir = user.directory / "a b 'c' \"d\" %j #e $ ,$(f)"
    spec = user.spec(
        parameters={"v": values},
        env={"V": "{{ v }}"},
        command='printf "%s|%s" {{ v }} "$V" > seen; echo logged',
        backend=backend | {"workdir": str(workdir)},
    )
    user.sweep("run", spec)
    jobs = user.jobs()
    assert [Path(job["directory"], "seen").read_text() for job in jobs] == [
        f"{v}|{v}" for v in values
    ]
    assert [os.listdir(job["directory"]) for job in jobs] == [["seen"]] * len(values)
    assert user.sweep("logs", "s", 1).stdout == "logged\n"


def test_a_value_in_an_output_is_not_a_glob(user):
    parameters = {"v": ["[a]", "a\\b", "*"]}
    command = "touch a; [ {{ v }} = '*' ] || touch {{ v }}"
    user.sweep(
        "run", user.spec(parameters=parameters, command=command, outputs="{{ v }}"), expect=1
    )
    assert [cause for _, cause, _ in user.endings()] == [None, None, "missing_output"]


def test_inputs_are_private_copies_as_they_were_at_the_start(user):
    (user.directory / "src").mkdir()
    (user.directory / "src" / "a.txt").write_text("first\n")
    (user.directory / "data").mkdir()
    spec = user.spec(
        inputs=["src/*.txt", {"path": "data", "link": True}],
        command=f"{user.count}; {user.gate}; cat src/a.txt; echo spoilt > src/a.txt; test -L data",
        repeats=3,
        backend={"slots": 1},
    )
    process = user.start("run", spec)
    wait_until(user.executions)
    (user.directory / "src" / "a.txt").write_text("second\n")
    user.open_gate()
    user.finish(process)
    assert user.sweep("logs", "s").stdout == "first\n" * 3


def test_setup_shares_the_shell_and_only_the_command_is_timed(user):
    spec = user.spec(
        setup=["set -euo pipefail", "greet() { echo hello $who $SWEEP_REPEAT; }", "who=you"],
        build="cd /; sleep 3",
        parameters={"first": ["true", "false"]},
        command="{{ first }} | cat; greet; sleep 0.1; touch here",
        outputs=["here"],
    )
    user.sweep("run", spec, expect=1)
    good, bad = user.jobs()
    assert user.sweep("logs", "s", 1).stdout == "hello you 1\n"
    assert 0.1 <= good["metrics"]["wall_time"] < 3
    assert bad["cause"] == "exit_code"


@pytest.mark.slurm
def test_module_load_and_conda_activate_work_without_a_login_shell(user):
    (user.directory / "tool").write_text("#%Module\nsetenv TOOL loaded\n")
    user.shim("conda", """[ "$*" = "shell.bash hook" ] && echo 'conda() { ACTIVE=$2; }'""")
    user.env = {k: v for k, v in user.env.items() if not k.startswith(("BASH_FUNC", "CONDA"))}
    setup = [f"module load {user.directory}/tool", "conda activate science"]
    user.sweep("run", user.spec(setup=setup, command="echo $TOOL $ACTIVE", backend=SLURM))
    assert user.sweep("logs", "s", 1).stdout == "loaded science\n"


@pytest.mark.backends("local", "slurm", "condor", "ray-tasks")
def test_a_job_checkpoints_on_the_warning_and_resumes(user, backend):
    spec = user.spec(
        command="""
            if [ -e "$SWEEP_CHECKPOINT_DIR/step" ]; then cp "$SWEEP_CHECKPOINT_DIR/step" .; exit; fi
            trap 'echo 41 > "$SWEEP_CHECKPOINT_DIR/step"; exit 1' USR2
            sleep 600 & wait""",
        outputs=["step"],
        resources={"time": "10m"},
        checkpoint={"signal": "SIGUSR2", "before": "9m56s"},
        retries=1,
        backend=backend,
    )
    user.sweep("run", spec)
    assert Path(user.jobs()[0]["directory"], "step").read_text() == "41\n"
    assert user.query("SELECT cause FROM attempts ORDER BY number") == [("time_limit",), (None,)]


def test_a_program_that_the_warning_kills_is_no_success(user):
    spec = user.spec(
        command="sleep 600; echo done", resources={"time": "60s"}, checkpoint={"before": "58s"}
    )
    user.sweep("run", spec, expect=1)
    assert user.endings() == [("failed", "time_limit", 1)]


def test_what_a_job_leaves_cannot_lead_the_driver_astray(user):
    (user.directory / "private").write_text("t 5")
    spec = user.spec(
        parameters={"make": [["ln", "-s", str(user.directory / "private")], ["mkfifo"], ["true"]]},
        command="{{ make }} t.txt",
        metrics={"t": {"regex": r"t (\d)", "file": "t.txt"}},
    )
    summary = user.sweep("run", spec).stderr
    assert all("t" not in point["metrics"] for point in user.results())
    for why in ("links outside", "not a regular file", "No such file"):
        assert why in summary


@pytest.mark.backends("local", "slurm", "condor", "slurm-ssh", "ray")
def test_secrets_reach_the_job_but_not_the_store_or_our_files(user, backend):
    user.env |= {"MY_TOKEN": "hunter$HOME-secret", "PREFECT_API_KEY": "prefect-secret"}
    backend["workdir"] = str(user.directory / "work")
    spec = user.spec(
        env={"token": {"env": "MY_TOKEN"}},
        command='echo "sent $token$PREFECT_API_KEY." >&2; exit 1',
        backend=backend,
    )
    assert "| sent ***." in user.sweep("run", spec, expect=1).stderr
    files = [*user.home.rglob("*"), *Path(backend["workdir"]).rglob("*")]
    assert {p.name for p in files if p.is_file() and b"-secret" in p.read_bytes()} == {"stderr.log"}
    if backend["type"] == "htcondor":
        [job] = user.native_ids()
        ad = wait_until(lambda: user.call("condor_history", "-long", job).stdout)
        assert "-secret" not in ad


@pytest.mark.backends("slurm", "condor", full="local|shared$|ray|slurm-ssh")
@pytest.mark.parametrize("workers", [None, pytest.param(1, marks=pytest.mark.full)])
def test_variables_with_names_like_ours_arrive_as_they_were(user, backend, workers):
    if workers and backend["type"] in ("slurm", "htcondor"):
        backend["workers"] = workers
    names = ["batch", "status", "member", "restart", "scripts", "root", "job_file", "value", "WORK"]
    user.env |= {name: f"my {name}" for name in names} | {"MINE": "my token"}
    user.env["BASH_FUNC_mkdir%%"] = "() { return 1; }"
    spec = user.spec(
        pass_env=names,
        env={"token": {"env": "MINE"}},
        command=f"printenv token {' '.join(names)} >seen",
        backend=backend,
    )
    user.sweep("run", spec)
    seen = Path(user.jobs()[0]["directory"], "seen").read_text()
    assert seen.splitlines() == [f"my {name}" for name in ["token", *names]]


@pytest.mark.backends("ray-tasks", "slurm-ssh", "condor")
def test_any_file_name_goes_to_the_node_and_comes_back(user, backend):
    names = ["r\udce9sultat", "two\nlines", "-a b\\", "d\udce9/é"]
    (user.directory / "data/d\udce9").mkdir(parents=True)
    for at, name in enumerate(names):
        (user.directory / "data" / name).write_text(str(at))
    spec = user.spec(inputs=["data"], command="cp -R data out", outputs="out/r?s*", backend=backend)
    user.sweep("run", spec)
    out = Path(user.jobs()[0]["directory"], "out")
    assert [(out / name).read_text() for name in names] == ["0", "1", "2", "3"]


@pytest.mark.backends("local", full="slurm|condor")
def test_the_runs_directory_may_have_a_name_that_is_not_utf_8(user, backend):
    workdir = user.directory / "r\udce9sultats"
    (user.directory / "in").write_text("7")
    spec = user.spec(inputs=["in"], command="cp in out", outputs="o*", backend=backend)
    user.sweep("run", spec, "--set", f"backend.workdir={workdir}")
    assert [path.read_text() for path in workdir.rglob("out")] == ["7"]


def test_a_node_needs_only_bash_and_coreutils_and_a_requeue_keeps_a_success(user):
    tools = user.directory / "tools"
    tools.mkdir()
    for name in ("mkdir", "cp", "mv", "ln", "ls", "sleep"):
        (tools / name).symlink_to(shutil.which(name))
    batch, files = Batch("token", str(user.home), Request(), 1, 0), Workspace()
    recipe = Recipe(["a=1"], "true", f"{user.count}; : > out", "true", {}, None, ["out"], {})
    files.write(batch, [Member(1, 1, 1, recipe)], Limits(600), {"submit.sh": script.render(batch)})
    for restart in range(2):
        env = {"PATH": tools, "SLURM_ARRAY_TASK_ID": "0", "SLURM_RESTART_COUNT": str(restart)}
        subprocess.run([shutil.which("bash"), batch.submit_file], env=env, check=True)
        assert files.record(batch, 0, restart).outcome.state is State.SUCCEEDED
    assert user.executions() == {1: 1}
    assert (user.home / "jobs/0/1/attempt-2/work/out").exists()


def test_the_summary_names_a_failure_in_the_middle_of_a_setup_block(user):
    spec = user.spec(setup="false\nexport THREADS=1\n", command="true")
    assert "in item 1 of `setup` that exited with status 1" in user.sweep("run", spec).stderr
