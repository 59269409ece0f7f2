"""A call gets the results of exactly the points that it asked for, or fails."""

import json
import re
import shutil
import signal
import sys

import pytest

from tests.harness import SLURM, wait_until

LATEST_RESULT = "SELECT value FROM samples WHERE metric = 'result' ORDER BY attempt_id DESC LIMIT 1"
ROOMY = {"type": "local", "slots": 8}


def gated(user, **keys):
    """A spec whose jobs note their `x`, wait at the gate and give `x` as the metric `m`."""
    command = f"echo {{{{ x }}}} >> {user.directory}/ran; {user.gate}; echo m={{{{ x }}}}"
    spec = {"parameters": {"x": [1]}, "command": command, "metrics": {"m": r"m=(\d+)"}}
    return user.spec(**(spec | {"backend": ROOMY} | keys))


def ran(user):
    """The `x` of every execution so far, sorted."""
    path = user.directory / "ran"
    return sorted(map(int, path.read_text().split())) if path.exists() else []


def start(user, spec, values, *more):
    """Starts `run` in the background, with these values for `x`."""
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
@pytest.mark.full
def test_packed_jobs_of_two_calls_run_once(user):
    spec = gated(user, backend=SLURM | {"workers": 1})
    first = start(user, spec, [1, 2, 3])
    wait_until(lambda: ran(user))
    second = start(user, spec, [3, 4])
    wait_until(lambda: len(user.states()) == 4)
    user.open_gate()
    assert [printed_values(user.finish(call)) for call in (first, second)] == [[1, 2, 3], [3, 4]]
    assert ran(user) == [1, 2, 3, 4]


@pytest.mark.parametrize("quick_one_is", ["first", "second"])
@pytest.mark.full
def test_a_call_neither_waits_for_another_calls_jobs_nor_fails_with_them(user, quick_one_is):
    command = (
        f"until [ -e {user.directory}/go{{{{ x }}}} ]; do sleep 0.1; done; [ {{{{ x }}}} != 9 ]"
    )
    spec = user.spec(parameters={"x": [0]}, command=command, backend=ROOMY)
    values = [[1, 2], [8, 9]] if quick_one_is == "first" else [[8, 9], [1, 2]]
    processes = {}
    for xs in values:
        processes[xs[0]] = start(user, spec, xs)
        wait_until(lambda: user.states().count("running") == 2 * len(processes))
    assert "for an earlier call" in user.sweep("status").stdout
    for x in (9, 1, 2):
        (user.directory / f"go{x}").touch()
    assert "2 of 2 jobs succeeded" in user.finish(processes[1])
    (user.directory / "go8").touch()
    assert "1 of 2 jobs failed" in user.finish(processes[8], 1)


@pytest.mark.full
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


@pytest.mark.full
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


@pytest.mark.parametrize("name", ["PATH", "TOKEN"])
@pytest.mark.full
def test_no_job_gets_another_calls_path_or_secret(user, name):
    command = f"{user.gate}; echo ${{{name}##*:}} >> {user.directory}/ran"
    keys = {"env": {"TOKEN": {"env": "TOKEN"}}, "repeats": 2, "backend": {"slots": 1}}
    spec, processes = gated(user, command=command + " # {{ x }}", **keys), []
    user.env["TOKEN"] = "token"
    for x in (1, 2):
        user.env[name] += f":{x}"
        processes.append(start(user, spec, [x]))
        wait_until(lambda: re.search("new jobs|waiting for its turn", processes[-1].output()))
    user.open_gate()
    for process in processes:
        user.finish(process)
    assert ran(user) == [1, 1, 2, 2]


@pytest.mark.full
def test_other_variables_that_differ_between_two_calls_are_named(user):
    spec = gated(user)
    first = start(user, spec, [1])
    wait_until(lambda: ran(user))
    user.env |= {"OMP_NUM_THREADS": "8", "SSH_TTY": "/dev/pts/9"}
    second = start(user, spec, [2])
    wait_until(lambda: len(ran(user)) == 2)
    user.open_gate()
    user.finish(first)
    assert "with other values of OMP_NUM_THREADS. " in user.finish(second)


@pytest.mark.full
def test_a_shared_job_keeps_the_request_of_the_call_that_came_first(user):
    spec = gated(user, resources={"time": "9m"}, backend={"slots": 1})
    first = start(user, spec, [1, 2])
    wait_until(lambda: ran(user))
    second = start(user, spec, [2, 3], "--set", "resources.time=8m")
    wait_until(lambda: "1 new job" in second.output())
    user.open_gate()
    for process in (first, second):
        user.finish(process)
    asked = user.query("SELECT request FROM batches ORDER BY id")
    assert [json.loads(request)["time"] for (request,) in asked] == [540, 540, 480]


@pytest.mark.full
def test_a_newly_required_output_holds_for_a_call_that_is_no_longer_the_latest(user):
    user.start("run", gated(user))
    wait_until(lambda: ran(user))
    spec = gated(user, outputs=["never"])
    edited = user.start("run", spec)
    wait_until(lambda: "from before" in edited.output())
    start(user, spec, [9])
    wait_until(lambda: len(ran(user)) == 2)
    user.open_gate()
    assert "missing_output" in user.finish(edited, 1)
    assert "repeat the call" in user.sweep("retry", "s", 1, expect=2).stderr


@pytest.mark.full
def test_a_comment_is_no_edit(user):
    spec = gated(user)
    first = start(user, spec, [2])
    wait_until(lambda: ran(user))
    spec.write_text(spec.read_text() + "# a note\n")
    start(user, spec, [3])
    wait_until(lambda: len(ran(user)) == 2)
    user.open_gate()
    assert printed_values(user.finish(first)) == [2]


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


@pytest.mark.full
def test_an_edit_that_only_adds_values_leaves_the_waiting_call_its_own(user):
    first = user.start("run", gated(user, parameters={"x": [1, 2]}))
    wait_until(lambda: len(ran(user)) == 2)
    second = user.start("run", gated(user, parameters={"x": [1, 2, 3]}))
    wait_until(lambda: len(ran(user)) == 3)
    user.open_gate()
    assert [printed_values(user.finish(call)) for call in (first, second)] == [[1, 2], [1, 2, 3]]


@pytest.mark.full
def test_cancel_stops_the_jobs_of_every_call_and_each_fails(user):
    spec, processes = gated(user), []
    for x in (1, 2):
        processes.append(start(user, spec, [x]))
        wait_until(lambda: len(ran(user)) == len(processes))
    user.sweep("cancel", "s")
    for process in processes:
        assert "1 of 1 job cancelled" in user.finish(process, 1)


@pytest.mark.parametrize("interrupted", [0, 1])
@pytest.mark.full
def test_ctrl_c_stops_a_calls_own_jobs_and_spares_those_of_another(user, interrupted):
    spec, values, processes = gated(user), ([1, 2], [2, 3]), []
    for xs in values:
        processes.append(start(user, spec, xs))
        wait_until(lambda: len(ran(user)) == len(processes) + 1)
    processes[interrupted].send_signal(signal.SIGINT)
    assert "stopping its jobs" in user.finish(processes[interrupted], 130)
    user.open_gate()
    assert printed_values(user.finish(processes[1 - interrupted])) == values[1 - interrupted]
    assert ran(user) == [1, 2, 3]
    user.finish(start(user, spec, values[interrupted]))
    assert ran(user) == ([1, 1, 2, 3] if interrupted == 0 else [1, 2, 3, 3])


@pytest.mark.full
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


@pytest.mark.full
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
    """A git repository of specs, in the user's directory."""

    def __init__(self, user):
        self._user, self._clones = user, 0
        self._origin = user.directory / "origin"
        user.call("git", "init", "--quiet", self._origin)

    def clone_with(self, spec):
        """Commits a spec, and returns its path in a fresh clone."""
        call = self._user.call
        self._clones += 1
        (self._origin / "specs").mkdir(exist_ok=True)
        spec.rename(self._origin / "specs" / spec.name)
        call("git", "add", ".", cwd=self._origin)
        author = "-c", "user.name=test", "-c", "user.email=test@localhost"
        call("git", *author, "commit", "--quiet", "--message=edit", cwd=self._origin)
        clone = f"clone-{self._clones}"
        call("git", "clone", "--quiet", self._origin, clone)
        return self._user.directory / clone / "specs" / spec.name


def test_fresh_clones_continue_one_run(user):
    repository = Repository(user)
    user.open_gate()
    for values in ([1], [1, 2]):
        user.sweep("run", repository.clone_with(gated(user, parameters={"x": values})))
    assert (ran(user), user.status()["run"]) == ([1, 2], 1)


@pytest.mark.slurm
@pytest.mark.parametrize("first_is", ["waiting", "detached"])
@pytest.mark.full
def test_fresh_clones_cancel_none_of_each_others_jobs(user, first_is):
    repository = Repository(user)
    old, new = (
        repository.clone_with(gated(user, parameters={"x": values}, backend=SLURM))
        for values in ([1, 2], [2, 3])
    )
    flags = ["--detach"] if first_is == "detached" else []
    first = user.start("run", old, *flags)
    wait_until(lambda: len(ran(user)) == 2)
    second = user.start("run", new)
    wait_until(lambda: len(ran(user)) == 3)
    user.open_gate()
    for process in (first, second):
        user.finish(process)
    wait_until(lambda: user.sweep("advance") and user.states() == ["succeeded"] * 3)
    assert (ran(user), user.status()["run"]) == ([1, 2, 3], 1)


@pytest.mark.slurm
@pytest.mark.full
def test_the_jobs_of_a_clone_that_is_gone_do_not_hold_up_the_next_clone(user):
    repository = Repository(user)
    keys = {"inputs": ["s.yaml"], "backend": SLURM | {"workdir": "work", "max_jobs": 1}}
    old = repository.clone_with(gated(user, parameters={"x": [1, 2]}, **keys))
    user.open_gate()
    user.sweep("run", old, "--detach")
    wait_until(lambda: ran(user) and not user.queued())
    shutil.rmtree(old.parent)
    keys["backend"]["grace"] = "1s"
    new = repository.clone_with(gated(user, parameters={"x": [3]}, retries=0, **keys))
    assert "from another clone are gone" in user.sweep("run", new).stderr
    assert ran(user) == [1, 3]


@pytest.mark.full
def test_a_spec_and_logs_inside_a_functions_package_are_not_its_code(user):
    package = user.directory / "src" / "study"
    (package / "sweeps").mkdir(parents=True)
    (package / "train.py").write_text("def fit(x): return x")
    user.env["PYTHONPATH"] = str(package.parent)
    for values in ([1], [1, 2]):
        (package / "train.log").write_text(str(values))
        spec = user.spec(function="study.train:fit", parameters={"x": values}, setup=user.count)
        user.sweep("run", spec.rename(package / "sweeps" / "s.yaml"))
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.full
def test_linked_code_and_code_on_the_jobs_own_python_path_count(user):
    for folder in ("site/study", "linked", "lib"):
        (user.directory / folder).mkdir(parents=True)
    (user.directory / "site/study/parts").symlink_to(user.directory / "linked")
    (user.directory / "site/study/train.py").write_text(
        "import units\nfrom study.parts import model\ndef fit(): return model.A + units.B"
    )
    python_path = f"{user.directory}/site:{user.directory}/lib"
    spec = user.spec(function="study.train:fit", env={"PYTHONPATH": python_path})
    for a, b in ((1, 1), (20, 1), (20, 300)):
        (user.directory / "linked/model.py").write_text(f"A = {a}")
        (user.directory / "lib/units.py").write_text(f"B = {b}")
        user.sweep("run", spec)
        assert user.results()[0]["metrics"]["result"]["mean"] == a + b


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
        [(result,)] = user.query(LATEST_RESULT)
        return result

    assert result_after(files) == 1
    assert result_after({"study/model.py": "from units import UNIT\nSCALE = 20\n"}) == 20
    assert result_after({"units.py": "UNIT = 300\n"}) == 6000
    user.call(sys.executable, "-c", "import study.train")  # which may write caches
    assert result_after({"unrelated.py": ""}) == 6000
    assert len(user.executions()) == 3
