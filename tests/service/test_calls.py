"""A call gets the results of exactly the points that it asked for, or fails."""

import json
import signal
import sys

import pytest

from tests.harness import SLURM, wait_until

ROOMY = {"type": "local", "slots": 8}


def gated(user, **keys):
    """A spec whose jobs note their `x`, wait at the gate and give `x` as the metric `m`."""
    command = f"echo {{{{ x }}}} >> {user.directory}/ran; {user.gate}; echo m={{{{ x }}}}"
    spec = {"parameters": {"x": [1]}, "command": command, "metrics": {"m": r"m=(\d+)"}}
    return user.spec(**(spec | {"backend": ROOMY} | keys))


def ran(user):
    path = user.directory / "ran"
    return sorted(map(int, path.read_text().split())) if path.exists() else []


def start(user, spec, values, *more):
    return user.start("run", spec, "--set", f"parameters.x={values}", *more)


def printed_values(said):
    """The first column of the table of results."""
    return [int(line.split()[0]) for line in said.splitlines() if line[:1].isdigit()]


@pytest.mark.backends("local", "slurm", full="condor$|ray$")
def test_two_terminals_with_other_values_both_finish_and_share_their_common_job(user, backend):
    spec = gated(user, backend=backend)
    first = start(user, spec, [2, 1])
    wait_until(lambda: len(user.states()) == 2)
    second = start(user, spec, [2, 3])
    wait_until(lambda: len(user.states()) == 3)
    user.open_gate()
    assert printed_values(user.finish(first)) == [2, 1]
    assert printed_values(user.finish(second)) == [2, 3]
    assert ran(user) == [1, 2, 3]
    assert [point["parameters"]["x"] for point in user.results()] == [2, 3]
    assert user.query("SELECT count(*) FROM calls") == [(0,)]


@pytest.mark.slurm
def test_packed_jobs_of_two_calls_run_once(user):
    spec = gated(user, backend=SLURM | {"workers": 1})
    first = start(user, spec, [1, 2, 3])
    wait_until(lambda: ran(user))
    second = start(user, spec, [3, 4])
    wait_until(lambda: len(user.states()) == 4)
    user.open_gate()
    assert [printed_values(user.finish(each)) for each in (first, second)] == [[1, 2, 3], [3, 4]]
    assert ran(user) == [1, 2, 3, 4]


@pytest.mark.parametrize("quick_one_is", ["first", "second"])
def test_a_call_neither_waits_for_another_calls_jobs_nor_fails_with_them(user, quick_one_is):
    command = (
        f"until [ -e {user.directory}/go{{{{ x }}}} ]; do sleep 0.1; done; [ {{{{ x }}}} != 9 ]"
    )
    spec = user.spec(parameters={"x": [0]}, command=command, backend=ROOMY)
    values = [[1, 2], [8, 9]] if quick_one_is == "first" else [[8, 9], [1, 2]]
    processes = {}
    for each in values:
        processes[each[0]] = start(user, spec, each)
        wait_until(lambda: user.states().count("running") == 2 * len(processes))
    assert "for an earlier call" in user.sweep("status").stdout
    for x in (9, 1, 2):
        (user.directory / f"go{x}").touch()
    assert "2 of 2 jobs succeeded" in user.finish(processes[1])
    (user.directory / "go8").touch()
    assert "1 of 2 jobs failed" in user.finish(processes[8], 1)


def test_each_call_compares_with_its_own_baseline(user):
    spec = gated(user, compare="m", baseline={"x": 2})
    first = start(user, spec, [2, 8])
    wait_until(lambda: len(ran(user)) == 2)
    second = start(user, spec, [2, 8], "--set", "baseline.x=8")
    wait_until(lambda: "from before" in second.output())
    user.open_gate()
    assert "0.25" in user.finish(first)
    assert "4.00" in user.finish(second)
    assert ran(user) == [2, 8]


def test_jobs_of_each_call_get_the_values_that_it_passed(user):
    command = f"{user.gate}; echo $N >> {user.directory}/ran"
    spec = user.spec(command=command, pass_env=["N"], repeats=2, backend={"slots": 1})
    processes = []
    for value in "12":
        user.env["N"] = value
        processes.append(user.start("run", spec))
        wait_until(lambda: len(user.states()) == 2 * len(processes))
    user.open_gate()
    for process in processes:
        user.finish(process)
    assert ran(user) == [1, 1, 2, 2]


@pytest.mark.parametrize("change", [r"metrics.m=(\d)$", "repeats={min: 2, max: 2}"])
def test_a_call_that_cannot_share_the_run_waits_for_its_turn(user, change):
    spec = gated(user)
    first = start(user, spec, [11, 12])
    wait_until(lambda: len(ran(user)) == 2)
    second = start(user, spec, [12, 13], "--set", change)
    wait_until(lambda: "waiting for its turn" in second.output())
    user.open_gate()
    assert printed_values(user.finish(first)) == [11, 12]
    assert printed_values(user.finish(second)) == [12, 13]
    means = [point["metrics"]["m"]["mean"] for point in user.results()]
    assert means == ([2, 3] if "metrics" in change else [12, 13])


def test_an_edit_of_the_file_cancels_what_it_drops_and_the_waiting_call_says_so(user):
    first = user.start("run", gated(user, parameters={"x": [1, 2]}))
    wait_until(lambda: len(ran(user)) == 2)
    second = user.start("run", gated(user, parameters={"x": [2, 3]}))
    said = user.finish(first, 1)
    assert "s.yaml was edited while this call waited, which has cancelled 1 job" in said
    assert printed_values(said) == []
    wait_until(lambda: user.states()[0] == "cancelled")
    user.open_gate()
    assert printed_values(user.finish(second)) == [2, 3]
    assert ran(user) == [1, 2, 3]


def test_an_edit_that_only_adds_values_leaves_the_waiting_call_its_own(user):
    first = user.start("run", gated(user, parameters={"x": [1, 2]}))
    wait_until(lambda: len(ran(user)) == 2)
    second = user.start("run", gated(user, parameters={"x": [1, 2, 3]}))
    wait_until(lambda: len(ran(user)) == 3)
    user.open_gate()
    assert [printed_values(user.finish(each)) for each in (first, second)] == [[1, 2], [1, 2, 3]]


def test_cancel_stops_the_jobs_of_every_call_and_each_fails(user):
    spec, processes = gated(user), []
    for x in (1, 2):
        processes.append(start(user, spec, [x]))
        wait_until(lambda: len(ran(user)) == len(processes))
    user.sweep("cancel", "s")
    for process in processes:
        assert "1 of 1 job cancelled" in user.finish(process, 1)


def test_ctrl_c_spares_the_jobs_that_another_call_waits_for(user):
    spec = gated(user)
    first = start(user, spec, [1, 2])
    wait_until(lambda: len(ran(user)) == 2)
    second = start(user, spec, [2, 3])
    wait_until(lambda: len(ran(user)) == 3)
    first.send_signal(signal.SIGINT)
    user.finish(first, 130)
    user.open_gate()
    assert printed_values(user.finish(second)) == [2, 3]
    assert [x for x in ran(user) if x > 1] == [2, 3]


def test_a_follower_takes_the_points_of_its_own_callers_sweep(user):
    spec = gated(user)
    then = user.spec("then", follows="s", command=f"echo 1{{{{ x }}}} >> {user.directory}/ran")
    first = user.start("run", spec, then)
    wait_until(lambda: ran(user))
    second = start(user, spec, [2])
    wait_until(lambda: len(ran(user)) == 2)
    user.open_gate()
    for process in (first, second):
        user.finish(process)
    assert ran(user) == [1, 2, 11]


MAPPED = """
import json, pathlib, time
from prefect import flow, task
from prefect_sweep import Sweep
from prefect_sweep.flows import run_sweep
from prefect_sweep.tasks import run_job

def values(result):
    return [point.metrics["m"].samples[0] for point in result.points]

@task
def sweep(xs):
    return values(run_sweep("s.yaml", overrides=[f"parameters.x={xs}"]))

@task
def nameless(value):
    result = run_sweep(Sweep(command="sleep 1; echo $V", env={"V": value}, metrics={"m": "[0-9]"}))
    return result.name, values(result)

@flow
def everything():
    sweeps, job = sweep.map([[1, 2], [2, 3]]), run_job.submit("s.yaml", {"x": 4})
    others = nameless.map([5, 6])
    ran = pathlib.Path("ran")
    while not ran.exists() or len(ran.read_text().split()) < 4:
        time.sleep(0.1)
    pathlib.Path("open").touch()
    return sweeps.result(), job.result().metrics["m"], others.result()

pathlib.Path("answers.json").write_text(json.dumps(everything()))
"""


def test_mapped_flows_and_a_single_job_each_get_their_own(user, server):
    gated(user)
    user.call(*user.script(MAPPED))
    sweeps, job, nameless = json.loads((user.directory / "answers.json").read_text())
    assert (sweeps, job, ran(user)) == ([[1, 2], [2, 3]], 4, [1, 2, 3, 4])
    assert [values for _, values in nameless] == [[5], [6]]
    assert nameless[0][0] != nameless[1][0]


def test_cancelling_a_flow_run_spares_the_jobs_that_another_call_waits_for(user, server):
    spec = gated(user, name="shared-by-flows")
    first = start(user, spec, [1, 2])
    wait_until(lambda: len(ran(user)) == 2)
    [flow_run] = server.flow_runs("shared-by-flows")
    second = start(user, spec, [2, 3])
    wait_until(lambda: len(ran(user)) == 3)
    server.cancel(flow_run)
    wait_until(lambda: user.states() == ["cancelled", "running", "running"])
    user.open_gate()
    user.finish(first, 1)
    assert printed_values(user.finish(second)) == [2, 3]
    assert ran(user) == [1, 2, 3]


class Repository:
    def __init__(self, user):
        self._user, self._clones = user, 0
        self._origin = user.directory / "origin"
        user.call("git", "init", "--quiet", self._origin)

    def clone_with(self, spec):
        """Commits a spec, and returns its path in a fresh clone."""
        call, self._clones = self._user.call, self._clones + 1
        (self._origin / "specs").mkdir(exist_ok=True)
        spec.rename(self._origin / "specs" / spec.name)
        call("git", "add", ".", cwd=self._origin)
        author = "-c", "user.name=test", "-c", "user.email=test@localhost"
        call("git", *author, "commit", "--quiet", "--message=edit", cwd=self._origin)
        call("git", "clone", "--quiet", self._origin, clone := f"clone-{self._clones}")
        return self._user.directory / clone / "specs" / spec.name


def test_fresh_clones_continue_one_run(user):
    repository = Repository(user)
    user.open_gate()
    for values in ([1], [1, 2]):
        user.sweep("run", repository.clone_with(gated(user, parameters={"x": values})))
    assert (ran(user), user.status()["run"]) == ([1, 2], 1)


@pytest.mark.slurm
@pytest.mark.parametrize("first_is", ["waiting", "detached"])
def test_fresh_clones_cancel_none_of_each_others_jobs(user, first_is):
    repository = Repository(user)
    old, new = (
        repository.clone_with(gated(user, parameters={"x": values}, backend=SLURM))
        for values in ([1, 2], [2, 3])
    )
    first = user.start("run", old, *["--detach"] * (first_is == "detached"))
    wait_until(lambda: len(ran(user)) == 2)
    second = user.start("run", new)
    wait_until(lambda: len(ran(user)) == 3)
    user.open_gate()
    for process in (first, second):
        user.finish(process)
    wait_until(lambda: user.sweep("advance") and user.states() == ["succeeded"] * 3)
    assert (ran(user), user.status()["run"]) == ([1, 2, 3], 1)


def test_a_function_runs_again_when_any_of_its_own_code_changes(user):
    site = user.directory / "site"
    (site / "study").mkdir(parents=True)
    user.env["PYTHONPATH"] = str(site)
    files = {
        "study/__init__.py": "",
        "study/train.py": "from . import model\ndef fit(): return model.SCALE * model.UNIT\n",
        "study/model.py": "from units import UNIT\nSCALE = 1\n",
        "units.py": "UNIT = 1\n",
    }
    spec = user.spec(function="study.train:fit", setup=user.count)

    def result_after(changes):
        for name, text in changes.items():
            (site / name).write_text(text)
        user.sweep("run", spec)
        return user.results()[0]["metrics"]["result"]["mean"]

    assert result_after(files) == 1
    assert result_after({"study/model.py": "from units import UNIT\nSCALE = 20\n"}) == 20
    assert result_after({"units.py": "UNIT = 300\n"}) == 6000
    user.call(sys.executable, "-c", "import study.train")  # which may write caches
    assert result_after({"unrelated.py": ""}) == 6000
    assert len(user.executions()) == 3
