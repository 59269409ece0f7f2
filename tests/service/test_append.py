"""`--append` adds points to a run, and leaves the run's other jobs as they are."""

import json

import pytest

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.core.errors import UsageError
from prefect_sweep.planning.load import load
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import merge, open_store
from tests.harness import BIN, CONDOR, SLURM, wait_until
from tests.service.test_calls import gated, printed_values, ran, start

JOBS = "SELECT parameters, state, attempts FROM jobs JOIN points p ON p.id = point_id WHERE current"


def enqueue(user, append=True, file="s", fresh=False, **keys):
    """Stores a spec's jobs, in this process, and runs none."""
    usual = {"command": "true", "backend": {"workdir": str(user.home / "jobs")}}
    store = open_store(f"sqlite:///{user.home}/store.db")
    spec = user.spec(file, **usual | keys)
    plan = load(spec, str, overrides=["name=s"], store=lambda: store, append=append)
    return enqueue_sweep(store, plan, secret_from_environment, fresh=fresh)


def todays_files(user, **texts):
    """Replaces the files in `in/`."""
    folder = user.directory / "in"
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    for name, text in texts.items():
        (folder / name).write_text(text)


def values(user, name):
    return [point["parameters"][name] for point in user.results()]


def test_an_append_skips_what_is_there_retries_nothing_and_answers_for_its_own_points(user):
    command = f"{user.count}; [ {{{{ x }}}} != 2 ]"
    spec = user.spec(parameters={"x": [1, 2]}, command=command, retries=1)
    failed = user.sweep("run", spec, "--append", expect=1).stderr
    assert "with another `name`" in failed  # and not a `run` that would drop other points
    done = user.sweep("run", spec, "--append", "--set", "parameters.x=[3, 1]")
    assert "1 new job, 1 skipped as there already" in done.stderr
    assert printed_values(done.stdout) == [1, 3]
    user.sweep("run", spec, "--append", "--set", "parameters.x=[2, 4]", expect=1)
    assert user.executions() == {1: 1, 2: 2, 3: 1, 4: 1}
    assert values(user, "x") == [1, 2, 3, 4]


@pytest.mark.backends("slurm", full="condor$|slurm-ssh$")
def test_a_detached_queue_is_fed_by_priority_after_earlier_files_have_gone(user, backend):
    keys = {"parameters": {"f": {"files": "in/*"}}, "backend": backend | {"max_jobs": 1}}
    keys["command"] = f"{user.gate}; cat {{{{ f }}}} >> {user.directory}/order"
    for priority, files in ((0, "ab"), (-5, "c"), (5, "db")):
        todays_files(user, **{name: name for name in files})
        user.sweep("run", user.spec(priority=priority, **keys), "--append", "--detach")
    between = user.spec(
        "t", command=f"printf t >> {user.directory}/order", priority=3, backend=backend
    )
    user.sweep("run", between, "--detach")
    todays_files(user)
    user.open_gate()
    wait_until(lambda: user.sweep("advance") and user.states() == ["succeeded"] * 5, 400)
    assert (user.directory / "order").read_text() == "adtbc"


@pytest.mark.condor
@pytest.mark.full
def test_htcondor_gets_the_priority_of_the_new_jobs_alone(user):
    for priority, listed in ((1, [1]), (7, [1, 2])):
        spec = gated(user, parameters={"x": listed}, priority=priority, backend=CONDOR)
        user.sweep("run", spec, "--append", "--detach")
    assert user.call("condor_q", *user.native_ids(), "-af", "JobPrio").stdout.split() == ["1", "7"]
    user.sweep("cancel", "s")


@pytest.mark.slurm
@pytest.mark.full
def test_a_priority_that_cannot_pass_packed_jobs_is_mentioned(user):
    spec = gated(user, parameters={"x": [1, 2, 3]}, backend=SLURM | {"workers": 1})
    user.sweep("run", spec, "--detach")
    today = "--set", "parameters.x=[4]", "--set", "priority=1", "--append"
    assert "submitted or packed" in user.sweep("run", spec, *today, "--detach").stderr
    user.open_gate()
    user.sweep("run", spec, *today)
    wait_until(lambda: user.sweep("advance") and user.states() == ["succeeded"] * 4)
    assert ran(user) == [1, 2, 3, 4]


def test_the_priority_command_also_reaches_appended_jobs(user):
    backend = {"slots": 1, "workdir": str(user.home / "jobs")}
    keys = {"command": f"printf {{{{ x }}}} >> {user.directory}/order", "backend": backend}
    enqueue(user, parameters={"x": [1]}, **keys)
    enqueue(user, parameters={"x": [2]}, priority=9, **keys)
    user.sweep("priority", "s", 1)
    enqueue(user, parameters={"x": [3]}, priority=2, **keys)
    user.sweep("retry", "s")
    assert (user.directory / "order").read_text() == "312"


def test_appends_beside_a_waiting_run_each_get_their_own_points(user):
    spec = gated(user)
    waiting = start(user, spec, [1, 2])
    wait_until(lambda: len(user.states()) == 2)
    gated(user, priority=4)  # an edit of its file, which without --append would supersede it
    appends = [start(user, spec, listed, "--append") for listed in ([3, 4], [4, 5])]
    wait_until(lambda: len(user.states()) == 5)
    user.open_gate()
    printed = [sorted(printed_values(user.finish(each))) for each in (waiting, *appends)]
    assert printed == [[1, 2], [3, 4], [4, 5]]
    assert ran(user) == sorted(values(user, "x")) == [1, 2, 3, 4, 5]


def test_a_plain_run_names_append_when_it_drops_points_and_an_append_brings_them_back(user):
    keys = {"command": user.count, "backend": {"workdir": str(user.home / "jobs")}}
    enqueue(user, append=False, parameters={"x": [1]}, **keys)
    spec = user.spec(parameters={"x": [2]}, **keys)
    assert "use --append" in user.sweep("run", spec, "--dry-run").stderr
    assert "would get 1 new point" in user.sweep("run", spec, "--dry-run", "--append").stderr
    assert user.states() == ["waiting"]
    assert "use --append" in user.sweep("run", spec).stderr
    assert user.states() == ["cancelled", "succeeded"]
    user.sweep("run", spec, "--append", "--set", "parameters.x=[1]")
    assert user.executions() == {1: 1, 2: 1}


SEARCH = {"parameters": {"y": [1, 2, 3]}, "budget": {"jobs": 30}}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"fresh": True}, "only one of them"),
        ({"search": SEARCH}, "a search chooses"),
        ({"repeats": {"min": 3, "max": 9}}, "adaptive `repeats`"),
        ({"parameters": {"y": [2]}}, "its points have `x`, and the new ones have `y`"),
        ({"metrics": {"m": "(.)"}}, "differs in `metrics`"),
        ({"baseline": {"x": 2}}, "differs in `baseline`"),
        ({"parameters": {"x": [2, 1]}, "command": "false"}, "such as x=1, but `command` has"),
        pytest.param({"backend": SLURM}, "another target", marks=pytest.mark.slurm),
    ],
)
def test_an_append_that_does_not_fit_is_refused_and_changes_nothing(user, keys, said):
    enqueue(user, parameters={"x": [1]})
    stored = "SELECT spec, incomplete, state FROM runs JOIN jobs ON runs.id = run_id"
    before = user.query(stored)
    with pytest.raises(UsageError, match=said):
        enqueue(user, **{"parameters": {"x": [2]}} | keys)
    assert user.query(stored) == before


def test_a_file_that_is_there_with_other_contents_is_refused_by_name(user):
    keys = {"parameters": {"f": {"files": "in/*"}}}
    todays_files(user, a="old")
    enqueue(user, **keys)
    todays_files(user, a="new", b="new")
    with pytest.raises(UsageError, match="the input `in/a` has changed"):
        enqueue(user, **keys)
    assert len(user.query(JOBS)) == 1


def test_earlier_jobs_keep_their_own_command_and_inputs_also_in_a_new_workdir(user):
    (user.directory / "shared").write_text("old")
    note = f"{{{{ x }}}} $(cat shared) >> {user.directory}/seen"
    enqueue(user, parameters={"x": [1]}, inputs="shared", command=f"echo A {note}")
    (user.directory / "shared").write_text("new")
    keys = {"inputs": "shared", "backend": {"slots": 1, "workdir": str(user.directory / "other")}}
    spec = user.spec(parameters={"x": [2]}, command=f"echo B {note}", **keys)
    said = user.sweep("run", spec, "--append").stderr
    assert "`command` has changed; the input `shared` has changed" in said
    assert (user.directory / "seen").read_text() == "A 1 old\nB 2 new\n"


@pytest.mark.parametrize("edited", ["shared", "deck"])
def test_points_that_are_compared_must_all_have_the_same_inputs(user, edited):
    keys = {"inputs": ["shared", {"path": "deck", "template": True}], "compare": "cpu_time"}
    for name in ("shared", "deck"):
        (user.directory / name).write_text("{{ x }}")
    enqueue(user, parameters={"x": [1]}, **keys)
    (user.directory / edited).write_text("new")
    with pytest.raises(UsageError, match=f"compared with each other, but .* `{edited}` has"):
        enqueue(user, parameters={"x": [2]}, **keys)


def test_another_file_of_that_name_appends_with_its_columns_in_any_order(user):
    enqueue(user, file="monday", points=[{"a": 1, "b": 2}])
    run = enqueue(user, file="tuesday", points=[{"b": 2, "a": 1}, {"b": 4, "a": 3}])
    assert (run.number, len(user.query(JOBS))) == (1, 2)
    assert run.plan.parameters == {"a": ["1", "3"], "b": ["2", "4"]}


@pytest.mark.parametrize("source", ["glob", pytest.param("table", marks=pytest.mark.full)])
def test_new_points_are_compared_with_an_earlier_baseline(user, source):
    keys = {"metrics": {"m": r"(\d+)"}, "compare": "m"}
    if source == "glob":
        keys |= {"parameters": {"f": {"files": "in/*"}}, "baseline": {"f": "in/ref"}}
        spec = user.spec(command=f"{user.count}; cat {{{{ f }}}}", **keys)
    else:
        keys |= {"table": "t.csv", "baseline": {"f": "ref"}}
        spec = user.spec(command=f"{user.count}; echo {{{{ cost }}}}", **keys)
    for day in ({"ref": "8", "a": "4"}, {"b": "2"}):
        todays_files(user, **day)
        rows = "".join(f"{name},{cost}\n" for name, cost in day.items())
        (user.directory / "t.csv").write_text(f"f,cost\n{rows}")
        done = user.sweep("run", spec, "--append")
    assert "4.00" in done.stdout
    assert "baseline alone" not in done.stderr
    assert sorted(point["speedup"]["value"] for point in user.results()) == pytest.approx([1, 2, 4])
    assert len(user.executions()) == 3


def test_a_failed_point_takes_new_resources_for_its_retry_and_a_waiting_one_does_not(user):
    keys = {"command": "false", "retries": 0, "backend": {"workdir": str(user.home / "jobs")}}
    user.sweep("run", user.spec(parameters={"x": [1]}, **keys), expect=1)
    enqueue(user, parameters={"x": [2]}, **keys)
    enqueue(user, parameters={"x": [1, 2]}, resources={"memory": "64MB"}, **keys)
    assert user.states() == ["failed", "waiting"]
    requests = user.query("SELECT request FROM points ORDER BY id")
    assert [json.loads(text).get("memory") for (text,) in requests] == [64, None]


def test_max_failures_counts_from_the_latest_append(user):
    keys = {"command": "[ {{ x }} -gt 9 ]", "max_failures": 2, "backend": {"slots": 1}}
    for listed in ([1], [2, 10, 3, 11]):
        user.sweep("run", user.spec(parameters={"x": listed}, **keys), "--append", expect=1)
    assert user.states() == ["failed", "failed", "succeeded", "failed", "cancelled"]


def test_a_day_without_files_appends_nothing_and_a_wrong_folder_is_an_error(user):
    keys = {"parameters": {"f": {"files": "in/*"}}, "command": "cat {{ f }}"}
    todays_files(user)
    user.sweep("run", user.spec(**keys), "--append", expect=2)  # it has no run yet
    todays_files(user, a="a")
    enqueue(user, **keys)
    todays_files(user)
    spec, other = user.spec(**keys), user.spec("t", command=user.count)
    assert "`in/*` matches no file" in user.sweep("run", spec, other, "--append").stderr
    assert user.states() == ["waiting", "succeeded"]
    user.sweep("run", spec, expect=2)
    (user.directory / "in").rmdir()
    user.sweep("run", spec, "--append", expect=2)


@pytest.mark.full
def test_the_flow_gives_an_empty_result_on_a_day_without_files(user):
    todays_files(user, a="a")
    enqueue(user, parameters={"f": {"files": "in/*"}})
    todays_files(user)
    script = """
from prefect_sweep.flows import run_sweep
result = run_sweep("s.yaml", append=True)
print(result.name, result.succeeded, result.points, len(result.to_frame()))
"""
    assert user.call(*user.script(script)).stdout == "s True [] 0\n"


def test_an_append_that_dies_half_way_is_finished_by_repeating_it(user, monkeypatch):
    enqueue(user, parameters={"x": [1]})
    add_missing = merge.add_missing

    def die_at_the_third(connection, run_id, points, *more, **options):
        if "3" in points[0].parameters:
            raise KeyboardInterrupt
        return add_missing(connection, run_id, points, *more, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("prefect_sweep.service.appending.PART_SIZE", 1)
        patch.setattr(merge, "add_missing", die_at_the_third)
        enqueue(user, parameters={"x": [2, 3]})
    assert user.query("SELECT incomplete FROM runs") == [(1,)]
    assert not enqueue(user, parameters={"x": [2, 3]}).incomplete
    assert len(user.query(JOBS)) == 3


@pytest.mark.full
def test_start_sweep_appends(user):
    script = """
from prefect_sweep import Sweep, load_result, start_sweep
for listed in ([1, 2], [2, 3]):
    sweep = Sweep(name="s", function=lambda n: n * n, parameters={"n": listed})
    result = start_sweep(sweep, append=True).result()
print([[point.jobs[0].value for point in each.points] for each in (result, load_result("s"))])
"""
    done = user.call(*user.script(script))
    assert json.loads(done.stdout) == [[4, 9], [1, 4, 9]]
    assert "changed" not in done.stderr


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_a_deployment_appends_and_its_log_names_a_change(user, server):
    server.deploy()
    user.spawn(BIN / "prefect", "worker", "start", "--pool", "sweeps")
    user.sweep("run", user.spec("fed", parameters={"x": [1]}, command="true {{ x }}"), "--append")
    spec = user.spec("fed", parameters={"x": [2]}, command="echo {{ x }}")
    options = "-p", f"spec={spec}", "-p", "append=true", "--watch", "--watch-interval", 1
    user.call(BIN / "prefect", "deployment", "run", "run-sweep/default", *options)
    assert [point["parameters"]["x"] for point in user.results("fed")] == [1, 2]
    warnings = {"level": {"ge_": 30}}
    wait_until(lambda: "`command` has changed" in str(server.post("logs/filter", logs=warnings)))
