"""Searches, from the spec to the answer."""

import json
import random
import signal
import time
from collections import Counter

import pytest
import yaml

from prefect_sweep import SpecError, Sweep, load_result, start_sweep
from prefect_sweep.planning.load import load
from tests.harness import BIN, ROOT, SLURM, wait_until

LOCAL = {"type": "local", "slots": 8}
SPACE = {
    "x": {"from": 1, "to": 9, "step": 1},
    "unroll": {"flag": "-u"},
    "depth": {"values": [2, 4], "when": "unroll"},
}
# Lowest at x=6 with unroll and depth=4. The job's id gives it a little noise.
COST = "{{ 100 + 100 * (x - 6) ** 2 + (400 // depth if unroll else 300) }}"
MEASURED = {"metrics": {"t": r"t=(\d+)"}, "compare": "t"}
PRINT = f"echo t=$(({COST} + SWEEP_JOB_ID % 3))"
BEST = {"x": 6, "unroll": ["-u"], "depth": 4}


def spec(user, jobs=20, search=(), **keys):
    search = {"parameters": SPACE, "budget": {"jobs": jobs}, "parallel": 4, **dict(search)}
    keys = {"command": f"{user.count}; {PRINT}", "backend": LOCAL, **MEASURED, **keys}
    return user.spec(search=search, **keys)


def winners(user):
    return [point["parameters"] for point in user.results() if point["rank"] == "best"]


def most_at_once(user):
    spans = user.query(
        "SELECT created_at, ended_at FROM attempts JOIN batches ON batches.id = batch_id"
    )
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


@pytest.mark.backends("condor-ssh")
def test_a_search_spends_its_budget_and_confirms_a_winner(user, backend):
    (user.directory / "cost").write_text(COST)
    inputs = [{"path": "cost", "template": True}]
    command = f"{user.count}; echo t=$(($(cat cost) + SWEEP_JOB_ID % 3))"
    keys = {"inputs": inputs, "command": command, "baseline": {"x": 1}, "backend": backend}
    done = user.sweep("run", spec(user, 10, {"parallel": 5}, **keys))
    assert "confirmed on fresh samples" in done.stderr
    assert user.executions() == dict.fromkeys(range(1, 11), 1)
    for point in user.results():
        x, unroll, depth = point["parameters"].values()
        cost = 100 + 100 * (x - 6) ** 2 + (400 // depth if unroll else 300)
        assert 0 <= point["metrics"]["t"]["mean"] - cost <= 2


def test_it_learns_past_failures_and_wrong_output_and_goes_on_with_more_budget(user):
    command = f"{user.count}; [ {{{{ x }}}} != 3 ] || exit 1; echo {{{{ x == 8 }}}} > out; "
    command += f"if [ {{{{ x }}}} = 8 ]; then echo t=1; else {PRINT}; fi"
    keys = {"command": command, "match_baseline": "out", "baseline": {"x": 6}}
    keys["exclude"] = ["depth > x", {"x": 9}]
    user.sweep("run", spec(user, 12, **keys))
    assert "0 new jobs" in user.sweep("run", spec(user, 12, **keys)).stderr
    assert len(user.executions()) == 12
    done = user.sweep("run", spec(user, 60, **keys))
    assert "Best: unroll=-u depth=4, a speedup of " in done.stderr
    assert winners(user) == [BEST]
    assert set(user.executions().values()) == {1}
    points = [point["parameters"] for point in user.results()]
    assert len(points) == len({repr(point) for point in points}) == 20  # all that there are
    assert {job["cause"] for job in user.jobs()} == {None, "exit_code", "invalid_output"}
    assert most_at_once(user) == 4
    assert user.results("s", "--effects")[0].items() >= {"parameter": "x", "best_value": 6}.items()
    user.sweep("report", "s", "--output", "s.html")
    page = (user.directory / "s.html").read_text()
    assert ("The best so far" in page, "Which parameters matter" in page) == (True, True)

    # An edit that takes the winner away must not leave the baseline to pass for it.
    user.sweep("run", spec(user, 70, **keys | {"exclude": [*keys["exclude"], {"depth": 4}]}))
    assert winners(user) == [BEST | {"depth": 2}]


@pytest.mark.backends("local", full="slurm$|condor-ssh|ray$")
def test_cap_stops_a_hopeless_command_and_leaves_the_build_alone(user, backend):
    search = {"parameters": {"x": [1, 2, 3]}, "parallel": 1, "cap": "2x"}
    keys = {"build": "[ {{ x }} != 3 ] || sleep 1", "baseline": {"x": 1}, "compare": "wall_time"}
    command = "sleep {{ [0.05, 300, 0][x - 1] }}"
    if backend["type"] == "slurm":
        backend |= {"workers": 1}
    done = user.sweep(
        "run", spec(user, 7, search, command=command, metrics={}, backend=backend, **keys)
    )
    assert "searched 3 points with 7 jobs, 1 capped" in done.stderr
    endings = {(job["parameters"]["x"], job["state"], job["cause"]) for job in user.jobs()}
    assert endings == {(1, "succeeded", None), (2, "cancelled", "capped"), (3, "succeeded", None)}
    assert not list(user.home.rglob("commanding"))


def test_each_other_point_has_its_search_and_a_suite_has_one(user):
    command = "echo t=$(({{ size * (100 + 90 * (x - best) ** 2) }} + SWEEP_JOB_ID % 2))"
    keys = {"parameters": {"best": [1, 3], "size": [1, 5]}, "command": command, "across": "size"}
    search = {"parameters": {"x": [3, 2, 1]}}
    user.sweep("run", spec(user, 33, search, baseline={"x": 2}, **keys))
    overall = user.results("s", "--overall")
    best = [row["parameters"] for row in overall if row["rank"] == "best"]
    assert best == [{"best": 1, "x": 1}, {"best": 3, "x": 3}]
    assert len(user.jobs()) <= 33


def test_a_failed_baseline_ends_it_and_running_again_tries_that_anew(user):
    command = f"[ {{{{ x }}}} != 10 ] || [ -e {user.directory}/open ] && {PRINT}"
    path = spec(user, 12, {"parallel": 1}, command=command, baseline={"x": 10})
    assert "The baseline has failed" in user.sweep("run", path, expect=1).stderr
    assert len(user.jobs()) == 1
    user.open_gate()
    user.sweep("run", path)
    assert Counter(user.states()) == {"succeeded": 12}


def test_a_search_goes_on_after_its_inputs_were_purged(user):
    (user.directory / "cost").write_text("{{ x }}")
    keys = {"inputs": [{"path": "cost", "template": True}], "command": "echo t=$(cat cost)"}
    search = {"parameters": {"x": [1, 2, 3]}}
    user.sweep("run", spec(user, 7, search, baseline={"x": 3}, **keys))
    for file in user.home.glob("jobs/s/*/inputs/**/cost"):
        file.unlink()
    user.sweep("run", spec(user, 20, search, baseline={"x": 3}, **keys))
    assert (set(user.states()), winners(user)) == ({"succeeded"}, [{"x": 1}])


def test_a_cancelled_search_adds_nothing_until_it_is_run_again(user):
    path = spec(user, 10, command=f"{user.gate}; {PRINT}")
    process = user.start("run", path)
    wait_until(lambda: user.states().count("running") == 4)
    user.sweep("cancel", "s")
    user.finish(process, expect=1)
    assert user.states() == ["cancelled"] * 4
    user.open_gate()
    user.sweep("run", path)
    assert user.states() == ["succeeded"] * 10


def test_a_budget_in_core_hours_holds_even_if_jobs_run_to_their_limits(user):
    search = {"parameters": {"x": {"from": 0, "to": 1}}, "budget": {"core_hours": 7 / 3600}}
    keys = {"resources": {"cpus": 2, "time": "1s"}, "retries": {"max": 5, "time": {"factor": 1}}}
    done = user.sweep("run", spec(user, search=search, command="sleep 300", **keys), expect=1)
    assert "at most 0.00194 core-hours" in done.stderr
    assert user.query("SELECT count(*) FROM attempts") == [(3,)]
    assert user.status()["core_hours"] == pytest.approx(6 / 3600, rel=0.2)


@pytest.mark.full
@pytest.mark.parametrize("budget", [{"time": "25s"}, {"core_hours": 30 / 3600}])
def test_a_budget_in_time_or_core_hours_is_mostly_spent_and_ends_confirmed(user, budget):
    search = {"parameters": {"x": {"from": 0.0, "to": 1.0}}, "budget": budget}
    keys = {"command": "sleep 0.3; echo t={{ (100 + 1000 * x) | int }}", "baseline": {"x": 1}}
    done = user.sweep("run", spec(user, search=search, resources={"time": "2s"}, **keys))
    assert "confirmed on fresh samples" in done.stderr
    [(seconds,)] = user.query("SELECT max(command_end) - min(started_at) FROM attempts")
    spent = seconds / 25 if "time" in budget else user.status()["core_hours"] * 3600 / 30
    assert 0.5 < spent <= 1


@pytest.mark.slurm
@pytest.mark.full
def test_jobs_that_are_still_queued_when_the_time_is_up_are_cancelled(user):
    keys = {"resources": {"time": "1s"}, "backend": SLURM | {"partition": "parked"}}
    done = user.sweep("run", spec(user, search={"budget": {"time": "3s"}}, **keys), expect=1)
    assert "its budget is spent" in done.stderr
    assert user.queued() == []


@pytest.mark.slurm
def test_a_detached_search_needs_only_the_store(user):
    (user.directory / "cost").write_text(COST)
    keys = {"inputs": [{"path": "cost", "template": True}], "command": "echo t=$(cat cost)"}
    path = spec(user, 6, backend=SLURM, **keys)
    user.sweep("run", path, "--detach")
    path.unlink()
    (user.directory / "cost").unlink()
    wait_until(lambda: user.sweep("advance") and user.query("SELECT 1 FROM runs WHERE finished_at"))
    assert (user.states(), len(winners(user))) == (["succeeded"] * 6, 1)


@pytest.mark.slurm
@pytest.mark.full
@pytest.mark.parametrize("workers", [None, 4])
def test_a_search_whose_driver_is_killed_20_times_spends_exactly_its_budget(user, workers):
    search = {"parameters": SPACE | {"y": {"from": 0.0, "to": 1.0}}, "parallel": 6}
    keys = {"command": f"{user.count}; sleep 1; {PRINT}", "baseline": {"x": 1, "y": 0}}
    path = spec(user, 150, search, backend=SLURM | {"workers": workers}, **keys)
    chance = random.Random(0)
    for _ in range(20):
        before = len(user.states())
        process = user.start("run", path)
        wait_until(lambda: len(user.states()) > before)  # noqa: B023
        time.sleep(chance.uniform(0, 0.3))  # into the submit that follows
        process.send_signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    assert "confirmed on fresh samples" in user.sweep("run", path).stderr
    assert user.executions() == dict.fromkeys(range(1, 151), 1)


def test_a_function_gets_objects_and_none_for_what_is_inactive(user, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_HOME", str(user.home))
    space = {
        "shape": [None, {"deep": True}],
        "depth": {"values": [1, 2], "when": "shape != 'null'"},
    }

    def loss(shape, depth, seed):
        return {"loss": seed / 100 - (depth or 0), "got": (shape, depth)}

    search = {"parameters": space, "budget": {"jobs": 9}, "parallel": 3}
    keys = {"compare": "loss", "repeat_as": "seed", "baseline": {"shape": {0}, "depth": 0}}
    sweep = Sweep(name="s", function=loss, search=search, **keys)
    assert start_sweep(sweep).result().best.arguments == {"shape": {"deep": True}, "depth": 2}
    for point in load_result("s").points:
        assert point.jobs[0].value["got"] == tuple(point.arguments.values())
    got = [point.jobs[0].value["got"] for point in load_result("s").points]
    assert (got[0], (None, None) in got) == (({0}, 0), True)


def test_it_names_the_best_point_for_each_loop(user):
    command = "printf '1:{{ x }}\\n2:{{ 4 - x }}\\n' > a_run_time_result.txt; echo t={{ x }}"
    command += "; echo 5 > total_runtime.txt"
    search = {"parameters": {"x": [1, 2, 3]}}
    user.sweep("run", spec(user, 7, search, command=command, regions=True, baseline={"x": 2}))
    [found] = user.results("s", "--choices")
    assert [choice["parameters"] for choice in found["choices"]] == [{"x": 1}, {"x": 3}]


def test_in_a_flow_each_job_is_a_task_and_failures_do_not_fail_it(user, server):
    name = user.directory.name
    command = "[ {{ x }} != 2 ] && echo t={{ x }}"
    path = spec(user, 5, {"parameters": {"x": [1, 2, 3]}}, command=command)
    user.sweep("run", path, "--set", f"name={name}")
    [flow_run] = server.post("flow_runs/filter", flow_runs={"name": {"like_": name}})
    states = Counter(task["state_type"] for task in server.ended_tasks(flow_run, 6))
    assert (flow_run["state_type"], states) == ("COMPLETED", {"COMPLETED": 5, "FAILED": 1})


@pytest.mark.slurm
@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_example_runs_on_slurm_through_a_deployment(user, own_server):
    own_server.deploy()
    user.spawn(BIN / "prefect", "worker", "start", "--pool", "sweeps")
    parameters = {"spec": str(ROOT / "examples/matmul/matmul.yaml"), "backend": SLURM}
    [first, *_] = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]
    arguments = f"run-sweep/{first['name']}", "--params", json.dumps(parameters), "--watch"
    user.call(BIN / "prefect", "deployment", "run", *arguments, timeout=800)
    [best] = [point for point in user.results("matmul") if point["rank"] == "best"]
    assert (len(user.jobs("matmul")), best["speedup"]["low"] > 1) == (80, True)
    print(
        user.sweep("results", "matmul", "--top", "3"), user.sweep("results", "matmul", "--effects")
    )


@pytest.mark.parametrize(
    ("search", "keys", "message"),
    [
        ({}, {"exclude": ["x > 0"]}, "exclude: leaves no point of the search"),
        ({"budget": {"jobs": 3}}, {}, "budget.jobs: is too small to confirm anything"),
        ({"budget": {"time": "1h"}}, {}, "needs `resources.time`"),
        ({"budget": {"time": "1h"}}, {"resources": {"time": "1h"}}, "is too short to confirm"),
        ({"budget": {"core_hours": 1}}, {"resources": {"time": "1h"}}, "one job can cost 1"),
        ({"budget": {}}, {}, "needs `jobs`, `time` or `core_hours`"),
        ({"parameters": {"x": {"values": [1], "when": "y"}}}, {}, "x.when: `y` is not a parameter"),
        ({"parameters": {"x": {"values": [1], "when": "x"}}}, {}, "depends on itself"),
        ({}, {"exclude": ["x > 99 and detph > 1"]}, "did you mean `depth`"),
        ({"parameters": {"x": [1, 1]}}, {}, "lists `1` twice"),
        ({"parameters": {"x": []}}, {}, "has no values"),
        ({"cap": "0.5x"}, {}, "is not a multiple above 1"),
        ({}, {"baseline": {"unroll": True}}, "needs a value for `x`, `depth` too"),
        ({}, {"baseline": {"x": 1, "unroll": "-v"}}, "is a flag"),
        ({}, {"parameters": {"x": [1]}}, "is a parameter outside `search` too"),
        ({}, {"parameters": {"n": [1]}, "baseline": {"n": 1}}, "is not a searched parameter"),
        ({}, {"repeats": {"min": 3}}, "a search repeats its leaders"),
        ({}, {"inputs": ["{{ x }}.c"]}, "cannot depend on `x`, which is searched"),
        ({}, {"command": "{{ y }}"}, "`y`"),
    ],
)
def test_a_mistake_is_refused_before_any_job(user, search, keys, message):
    with pytest.raises(SpecError, match=message):
        next(load(spec(user, search=search, **keys), None).points())


def test_any_sweep_says_the_most_that_it_can_cost(user):
    keys = {"parameters": {"n": [1, 2]}, "repeats": 2, "command": "true"}
    resources = {"cpus": "{{ n }}", "time": "30m"}
    done = user.sweep("run", user.spec(resources=resources, retries=1, **keys), "--dry-run")
    assert "at most 3 core-hours, or 9 core-hours if every job used up its retries" in done.stderr
    assert "have no bound" in user.sweep("run", user.spec(**keys)).stderr
