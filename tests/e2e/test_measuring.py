"""Measurements, through whole sweeps. Jobs print made-up timings, so nothing here is timed."""

import csv
import io
import json
import os
import shutil
import signal
import sys
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import pytest

from prefect_sweep.core.spec.measuring import Match
from prefect_sweep.node.match_baseline import difference
from prefect_sweep.store import open_store, results, runs, timeline
from tests.harness import ROOT, SLURM, wait_until

COST = {"metrics": {"cost": {"json": "cost"}}, "compare": "cost"}


def cost(expression):
    return f"""echo '{{"cost": '$(({expression}))'}}'"""


def stored(user, name="s"):
    with open_store(f"sqlite:///{user.home}/store.db").read() as connection:
        return results.read(connection, runs.find(connection, runs.current_owner(), name))


@pytest.mark.backends("local", "slurm", full="condor-shared$|slurm")
def test_repeats_share_one_build_and_each_warms_up(user, backend):
    spec = user.spec(
        parameters={"v": ["a", "b"]},
        build=f"echo {{{{ v }}}} | tee -a {user.directory}/builds > made; sleep 1",
        command='echo "$(cat made)${SWEEP_WARMUP:+ warm}" >> seen; cat seen',
        warmup=2,
        repeats=3,
        backend=backend,
    )
    user.sweep("run", spec)
    assert sorted((user.directory / "builds").read_text().split()) == ["a", "b"]
    assert user.sweep("logs", "s").stdout == "a warm\na warm\na\n" * 3 + "b warm\nb warm\nb\n" * 3


def test_a_build_that_fails_once_is_made_by_the_next_job(user):
    build = f"if mkdir {user.directory}/once; then sleep 1; exit 1; fi; touch made"
    user.sweep(
        "run",
        user.spec(build=build, command="test -e made", repeats=2, backend={"slots": 2}),
        expect=1,
    )
    assert sorted(user.states()) == ["failed", "succeeded"]


def test_a_build_that_names_its_own_directory_is_not_shared(user):
    spec = user.spec(build='echo "$PWD" > where', command='[ "$(cat where)" = "$PWD" ]', repeats=3)
    assert "so that each job makes its own" in user.sweep("run", spec).stderr
    assert user.states() == ["succeeded"] * 3


def test_a_builder_that_runs_out_of_time_leaves_no_lock(user):
    spec = user.spec(
        build="sleep 600", command="true", repeats=2, resources={"time": "1s"}, backend={"slots": 1}
    )
    user.sweep("run", spec, expect=1)
    assert [list(part.iterdir()) for part in user.home.glob("jobs/s/*/builds/*")] == [[]]


def test_peak_memory_is_the_commands_and_the_node_is_recorded(user):
    hog = f"""{sys.executable} -c 'a = b"x" * {{}} * 2**20'"""
    user.sweep("run", user.spec(build=hog.format(300), command=hog.format(100)))
    [job] = user.jobs()
    assert 100 < job["metrics"]["peak_memory"] < 200
    assert (job["host"], bool(job["cpu_model"])) == (os.uname().nodename, True)
    with open_store(f"sqlite:///{user.home}/store.db").read() as connection:
        [span] = timeline.spans(connection, 1)
    assert span.memory > 300  # from which the report suggests a request


@pytest.mark.backends("local", full="slurm$|condor$|tasks")
@pytest.mark.parametrize("exclusive", [True, False])
def test_exclusive_jobs_take_turns_and_others_get_a_caution(user, backend, exclusive):
    meet = f"{user.count}; until [ $(ls {user.tally} | wc -l) = 4 ]; do sleep 0.1; done"
    spec = user.spec(
        parameters={"n": [1, 2]},
        command="sleep 0.3" if exclusive else meet,
        baseline={"n": 1},
        repeats=2,
        exclusive=exclusive,
        backend=backend,
    )
    assert ("shared cores" in user.sweep("run", spec).stderr) != exclusive
    spans = user.query("SELECT command_start, command_end FROM attempts ORDER BY 1")
    assert all(a[1] < b[0] for a, b in pairwise(spans)) == exclusive


@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_a_job_that_shares_its_core_with_another_program_gets_a_caution(user):
    bound = f"taskset -c {min(os.sched_getaffinity(0))} bash -c"
    spec = user.spec(
        setup=f"{bound} 'while :; do :; done' &",
        command=f"{bound} 'for ((i = 0; i < 200000; i++)); do :; done'",
        exclusive=True,
    )
    assert "1 job waited for a CPU" in user.sweep("run", spec).stderr


@pytest.mark.xdist_group("prefect")
@pytest.mark.full
def test_a_flow_records_no_task_while_exclusive_jobs_run_on_its_machine(user, server):
    user.sweep("run", user.spec("quiet", command="sleep 1", repeats=3, exclusive=True))
    tasks = server.ended_tasks(*server.flow_runs("quiet"), 4)
    [(last_end,)] = user.query("SELECT max(command_end) FROM attempts")
    assert datetime.fromisoformat(tasks[0]["start_time"]).timestamp() > last_end


@pytest.mark.full
def test_prefects_temporary_server_is_paused_while_an_exclusive_job_runs(user):
    state = "ps -o stat=,args= --ppid $FLOW | grep uvicorn | cut -c1"
    source = f"""
import os
from prefect_sweep.flows import run_sweep
os.environ["FLOW"] = str(os.getpid())
run_sweep({{"name": "s", "command": {state!r}, "repeats": 3, "exclusive": True}})
"""
    user.call(*user.script(source))
    states = [Path(job["directory"], "../stdout.log").read_text() for job in user.jobs()]
    assert states[1:] == ["T\n", "T\n"]


@pytest.mark.slurm
def test_repeats_are_interleaved_across_requests(user):
    keys = {"parameters": {"n": [1, 2]}, "resources": {"cpus": "{{ n }}"}, "baseline": {"n": 1}}
    user.sweep("run", user.spec(command="true", repeats=4, backend=SLURM, **keys), "--detach")
    order = "SELECT repeat FROM attempts JOIN jobs ON job_id = jobs.id ORDER BY batch_id, member"
    assert [repeat for (repeat,) in user.query(order)] == [1, 1, 2, 2, 3, 3, 4, 4]


def test_a_job_whose_output_differs_from_the_baselines_keeps_its_timings_and_never_wins(user):
    keys = {
        "parameters": {"x": ["1.00001", "1.1"], "size": [1, 2]},
        "command": "echo size {{ size }}: {{ x }} > out; "
        + cost("{{ 1 if x > 1.01 else 5 if x > 1 else 10 }}"),
        "baseline": {"x": "1"},
        **COST,
    }
    said = user.sweep(
        "run", user.spec(**keys, match_baseline={"files": "out", "rtol": 0.001}), expect=1
    ).stderr
    assert "runs for the baseline alone" in said
    assert "out differs from the baseline's at line 1: 1.1 is not close to 1" in said
    assert "Best for size=2: x=1.00001, a speedup of 2.00 (one sample)" in said
    assert [p["speedup"] and round(p["speedup"]["value"]) for p in user.results()] == [
        1,
        1,
        2,
        2,
        None,
        None,
    ]
    last = user.jobs()[-1]
    assert (last["cause"], last["metrics"]["cost"]) == ("invalid_output", 1)
    user.sweep("run", user.spec(**keys, match_baseline="out"), expect=1)
    assert user.states() == ["succeeded"] * 2 + ["failed"] * 4


@pytest.mark.parametrize(
    ("theirs", "ours", "keys", "expected"),
    [
        ("a\nb\n", "a\nb\n", {}, None),
        ("a\nb\n", "a\nb\nc", {}, "at line 3"),
        ("x 1.0D0, 2\n", "x  1.0001, 2\n", {"rtol": 1e-3}, None),
        ("0\n", "1e-9\n", {"rtol": 1e-3}, "not close"),
        ("0\n", "1e-9\n", {"atol": 1e-6}, None),
        ("1\n", "nan\n", {"atol": 1}, "more than its numbers"),
        ("1\n2\n", "1\n", {"atol": 1}, "at line 2"),
        ("x86\n", "x87\n", {"atol": 5}, "more than its numbers"),
        ("1\n", None, {}, "cannot be compared"),
    ],
)
def test_outputs_are_compared_exactly_or_within_a_tolerance(tmp_path, theirs, ours, keys, expected):
    for name, text in (("theirs", theirs), ("ours", ours)):
        (tmp_path / name / "work/d").mkdir(parents=True)
        if text:
            (tmp_path / name / "work/d/f").write_text(text)
    found = difference(Match(files="d", **keys), tmp_path / "ours", tmp_path / "theirs")
    assert found is None if expected is None else expected in found.message


def test_a_baseline_that_failed_is_named_and_the_rest_is_kept(user):
    spec = user.spec(
        parameters={"n": [0, 2]}, command=cost("8 / {{ n }}"), baseline={"n": 0}, **COST
    )
    assert "the baseline has failed" in user.sweep("run", spec, expect=1).stderr
    assert user.results()[1]["metrics"]["cost"]["samples"] == [4]


def adaptive(user, extra="", **keys):
    return user.spec(
        parameters={"n": [100, 101, 200, 300]},
        command=f"{user.count}; {extra}" + cost("{{ n }} + SWEEP_REPEAT % 3 * 3"),
        baseline={"n": 300},
        repeats={"min": 3, "max": 7, "precision": "0.1%"},
        **COST | keys,
    )


@pytest.mark.backends("local", full="slurm$")
def test_adaptive_repeats_drop_losers_confirm_the_winner_and_survive_a_kill(user, backend):
    spec = adaptive(user, f"[ $SWEEP_REPEAT -lt 5 ] || {user.gate}; ", backend=backend)
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) > 13)
    process.kill()
    user.finish(process, -signal.SIGKILL)
    user.open_gate()
    said = user.sweep("run", spec).stderr
    assert [point["metrics"]["cost"]["n"] for point in user.results()] == [14, 7, 3, 14]
    assert "confirmed on fresh samples. It cannot be told apart from n=101" in said
    assert "biases every interval but" in said
    user.sweep("run", spec)
    assert user.executions() == dict.fromkeys(range(1, 39), 1)
    frame = stored(user).to_frame()
    assert (frame["cost_n"].sum(), list(frame["rank"][:2])) == (38, ["best", "tied"])


def test_a_cancel_ends_adaptive_repeats_even_if_it_finds_every_job_done(user):
    process = user.start(
        "run", adaptive(user, f"[ $SWEEP_JOB_ID != 7 ] || {user.gate}; ", backend={"slots": 4})
    )
    wait_until(lambda: user.states().count("succeeded") == 11)
    process.kill()
    user.open_gate()
    wait_until(lambda: len(list(user.home.rglob("*.exit"))) == 12)
    user.sweep("cancel", "s")
    assert user.states() == ["succeeded"] * 12


def nightly(user, name, slow):
    (user.directory / "slow").write_text(str(slow))
    command = cost(f"100 + SWEEP_REPEAT + {{{{ n }}}} * $(cat {user.directory}/slow)")
    return user.spec(
        name, parameters={"n": [0, 1]}, command=command, repeats=3, baseline={"n": 0}, **COST
    )


def test_compare_exits_1_on_a_clear_slowdown_past_the_threshold(user):
    user.sweep("run", nightly(user, "s", 0))
    assert "only one run" in user.sweep("compare", "s", expect=2).stderr
    user.sweep("run", nightly(user, "s", 20), "--fresh")
    assert "+19.6%" in user.sweep("compare", "s", expect=1).stdout
    for arguments, verdict in ((["--threshold", "25%"], "worse"), ([2, 1], "better")):
        found = json.loads(user.sweep("compare", "s", *arguments, "--json").stdout)
        assert [change["verdict"] for change in found] == ["no clear change", verdict]


def test_compare_leaves_out_what_no_baseline_has_checked(user):
    keys = {"parameters": {"n": [0, 2]}, "baseline": {"n": 0}, "match_baseline": ["out"], **COST}
    user.sweep("run", user.spec(command="touch out; " + cost(8), **keys))
    broken = user.spec(command="touch out; " + cost("8 / {{ n }}"), **keys)
    user.sweep("run", broken, "--fresh", expect=1)
    assert user.results()[1]["metrics"]["cost"]["samples"] == [4]
    found = json.loads(user.sweep("compare", "s", "--json", expect=1).stdout)
    assert [change["before"] for change in found] == pytest.approx([8, 8])
    assert [change["after"] for change in found] == [None, None]


@pytest.mark.xdist_group("prefect")
@pytest.mark.full
def test_a_flow_emits_an_event_on_a_regression_and_has_a_task_for_each_later_repeat(user, server):
    for slow in (0, 20):
        user.sweep("run", nightly(user, "nightly", slow), "--fresh")
    wanted = {
        "event": {"name": ["prefect-sweep.regression"]},
        "resource": {"id": ["prefect-sweep.nightly"]},  # other tests share the server
    }
    [event] = wait_until(lambda: server.post("events/filter", filter=wanted)["events"])
    assert (event["payload"]["run"], event["payload"]["points"][0]["parameters"]) == (2, {"n": 1})
    user.sweep("run", adaptive(user), "--set", "name=adaptive", "--set", "repeats.max=4")
    jobs = len(user.jobs("adaptive"))
    assert len(server.ended_tasks(*server.flow_runs("adaptive"), jobs + 1)) == jobs + 1 > 13


@pytest.mark.backends("local", full="condor$|slurm-ssh|tasks")
def test_regions_are_found_at_any_depth(user, backend):
    spec = user.spec(
        parameters={"n": [1, 2]},
        command="""mkdir -p src/x; echo $((12 / {{ n }})) > total_runtime.txt
            printf '1:%s\\n2:0\\n' $((8 / {{ n }})) >> src/x/a_run_time_result.txt
            [ {{ n }} = 1 ] || echo 'one second' > b_run_time_result.txt""",
        regions={"expect": {"src/x/a.c": 3}},
        warmup=1,
        baseline={"n": 1},
        backend=backend,
    )
    assert "no regions in b_run_time_result.txt: line 1" in user.sweep("run", spec).stderr
    assert user.results()[1]["metrics"]["total_runtime"]["mean"] == 6
    first, *others = user.results("s", "--regions")[3:]
    assert first == {
        "parameters": {"n": 2},
        "file": "src/x/a.c",
        "region": "1",
        "status": "measured",
        "seconds": 4,
        "speedup": {"value": pytest.approx(2), "low": None, "high": None},
    }
    assert [row["status"] for row in others] == ["below_resolution", "dead_code"]
    shown = user.sweep("results", "s", "--regions").stdout
    assert "combining them: 1.50. This is an estimate" in shown
    assert shown.splitlines()[2].endswith("baseline")
    done = user.sweep("results", "s")
    assert done.stdout.split()[:2] == ["n", "samples"]
    assert "One sample cannot tell it apart" in done.stderr


def test_the_openmp_example_measures_the_combination_of_its_choices(user):
    shutil.copytree(ROOT / "examples/stencil", user.directory, dirs_exist_ok=True)
    quick = "--set", "repeats=1", "--set", "warmup=0"
    user.sweep("run", "loops.yaml", *quick)
    choices = user.sweep("results", "loops", "--choices", "--format", "csv").stdout
    (user.directory / "choices.csv").write_text(choices)
    user.sweep("run", "combined.yaml", *quick, "--set", "validate=env | grep ^THREADS_ | sort")
    rows = list(csv.DictReader(io.StringIO(choices)))
    assert len(rows) == 3
    expected = "".join(f"THREADS_{row['region']}={row['threads']}\n" for row in rows)
    assert user.sweep("logs", "combined", 2).stdout == expected
    assert user.results("combined")[1]["speedup"]["value"] > 0
