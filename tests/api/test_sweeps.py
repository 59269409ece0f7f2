import asyncio
import os
import pickle
import pty
import subprocess
import threading
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy
import pandas
import pytest

from prefect_sweep import JobFailed, SpecError, Sweep, SweepFailed, load_result, start_sweep
from tests.harness import SLURM, wait_until


def test_a_callable_gets_objects_and_the_result_leads_to_the_winner(home):
    def fit(frame, alpha, depth, seed):
        return {"loglik": frame.x.sum() - alpha - (depth or 0) + seed / 100, "model": {depth}}

    sweep = Sweep(
        name="fit<b>",
        function=partial(fit, frame=pandas.DataFrame({"x": [1, 2]})),
        parameters={"alpha": numpy.logspace(-1, 0, 2), "depth": [None, 8]},
        repeats=2,
        repeat_as="seed",
        compare="loglik",
        metrics={"loglik": {"better": "higher"}},
    )
    handle = start_sweep(sweep)
    for result in (handle.result(), pickle.loads(pickle.dumps(load_result("fit<b>", run=1)))):
        assert result.best.arguments == {"alpha": 0.1, "depth": None}
        assert result.best.parameters == {"alpha": 0.1, "depth": "null"}
        assert [job.value["loglik"] for job in result.best.jobs] == pytest.approx([2.91, 2.92])
        assert result.best.jobs[0].value["model"] == {None}
        assert result.best.jobs[0].message is None
        assert Path(result.best.jobs[0].directory).is_dir()
    jobs, points = result.to_frame(per="job"), result.to_frame(per="point")
    assert list(jobs.depth[:4]) == [None, None, 8, 8]
    assert (len(jobs), jobs.alpha.dtype, jobs.loglik.dtype, jobs["repeat"].dtype) == (8, *"ddl")
    assert (points.loglik_n.dtype, points.speedup.dtype, points["rank"][0]) == (*"ld", "best")
    assert list(result.to_frame().depth) == ["null", 8, "null", 8]
    assert "jobs" not in asdict(result.best)
    page = result._repr_html_()
    assert ("<table>" in page, "<img" in page, "<b>" in page) == (True, True, False)
    assert (handle.done(), handle.status().counts["succeeded"]) == (True, 8)


def test_values_keep_their_types_and_get_readable_labels(home):
    class Solver:
        pass

    values = ["007", 1, "1", (1, 2), {"b": 1}, numpy.eye(2), numpy.ones((2, 2)), sorted, Solver()]
    sweep = Sweep(
        function=lambda v, n: repr(type(v)),
        parameters={"v": values, "n": {"from": 1, "to": 1}},
        baseline={"v": {"b": 1}},
        exclude=[{"v": sorted}],
    )
    result = start_sweep(sweep).result()
    kept = [value for value in values if value is not sorted]
    assert [point.parameters["v"] for point in result.points] == [
        *("007", 1, "1 #2", [1, 2], "{'b': 1}", "ndarray(2x2)", "ndarray(2x2) #2", "Solver")
    ]
    assert [type(point.arguments["v"]) for point in result.points] == list(map(type, kept))
    assert [point.jobs[0].value for point in result.points[:7]] == [repr(type(v)) for v in kept[:7]]
    assert result.points[4].speedup.value == 1
    assert result.points[0].arguments["n"] == 1


def test_a_sweep_that_follows_gets_the_objects_and_not_their_labels(home):
    first = Sweep(name="s", function=lambda o: o["n"], parameters={"o": [{"n": 2}, {"n": 1}]})
    start_sweep(first.model_copy(update={"compare": "result"})).result()
    follower = Sweep(function=lambda o: [o], follows={"sweep": "s", "take": "best"})
    assert start_sweep(follower).result().points[0].jobs[0].value == [{"n": 1}]


def test_an_override_is_read_like_a_value_in_a_file(home):
    sweep = Sweep(function=lambda n: n, parameters={"n": [1]})
    result = start_sweep(sweep, overrides=["parameters.n=[2, null]"]).result()
    assert [point.jobs[0].value for point in result.points] == [2, None]


def test_a_named_function_gives_its_value_and_takes_objects_too(home):
    (home.directory / "study.py").write_text(
        "def f(v: str, o=None): return {'n': 1, 'got': [v, o]}"
    )
    spec = {"name": "s", "function": "study:f", "parameters": {"v": ["3.10"], "o": [{1}]}}
    [point] = start_sweep(spec).result().points
    assert point.jobs[0].value["got"] == ["3.10", {1}]
    assert point.arguments == {"v": "3.10", "o": {1}}


AGAIN = """
import os
import helpers
from functools import cache
from prefect_sweep import Sweep, start_sweep

SCALE = 1

class Config:
    def __init__(self, words):
        self.words = words

@cache
def inner(n):
    return n if n < 2 else inner(n - 1)

def work(config):
    return Config([inner(3) * SCALE + helpers.OFFSET, os.getpid(), "x" in {"x", "y", "z"}])

sweep = Sweep(name="s", function=work, parameters={"config": [Config({"a", "b", "c"})]})
value = start_sweep(sweep).result().points[0].jobs[0].value
assert isinstance(value, Config)
print(value.words)
"""


def test_the_same_call_in_a_new_process_is_the_same_job_and_a_changed_module_is_not(user):
    (user.directory / "helpers.py").write_text("OFFSET = 0")
    first = user.call(*user.script(AGAIN))
    assert first.stderr == ""
    assert user.call(*user.script("# moved down\n\n" + AGAIN)).stdout == first.stdout
    (user.directory / "helpers.py").write_text("OFFSET = 10")
    assert user.call(*user.script(AGAIN)).stdout.startswith("[11, ")


def test_repeat_as_is_a_placeholder_too(user):
    spec = user.spec(
        command="echo {{ seed * 10 }} $FROM_ENV $(cat built) > out{{ seed }}",
        build="echo {{ 6 // (3 - seed) }} > built",
        env={"FROM_ENV": "e{{ seed }}"},
        outputs=["out{{ seed }}"],
        metrics={"m": {"regex": r"^\d+", "file": "out{{ seed }}"}},
        repeats=3,
        repeat_as="seed",
    )
    user.sweep("run", spec, expect=1)
    jobs = user.jobs()
    assert Path(jobs[1]["directory"], "out2").read_text() == "20 e2 6\n"
    assert [job["metrics"].get("m") for job in jobs] == [10, 20, None]
    assert "seed=3" in user.sweep("logs", "s", 3).stdout


def test_a_failure_raises_with_the_rest_of_the_result(home):
    handle = start_sweep(Sweep(name="s", function=lambda n: 1 / n, parameters={"n": [0, 1]}))
    with pytest.raises(SweepFailed, match="ZeroDivisionError") as raised:
        handle.result()
    bad, good = (point.jobs[0] for point in raised.value.result.points)
    assert (good.value, raised.value.result.best) == (1, None)
    with pytest.raises(JobFailed, match="job 1 has no value"):
        _ = bad.value


def test_a_value_that_cannot_be_kept_leaves_the_metrics_and_says_why(home):
    sweep = Sweep(function=lambda: {"loss": 1, "model": threading.Lock()}, compare="loss")
    [job] = start_sweep(sweep).result().points[0].jobs
    assert job.metrics["loss"] == 1
    assert "`value['model']`, a lock, cannot be pickled" in job.message


def test_mistakes_are_raised_before_anything_starts(home):
    with pytest.raises(SpecError, match=r"parameters\.x: `x=.*`, a lock, cannot be pickled"):
        start_sweep(Sweep(function=lambda x: x, parameters={"x": [threading.Lock()]}))
    with pytest.raises(SpecError, match="is a set, which has no order"):
        start_sweep({"function": print, "parameters": {"x": {1, 2}}})
    with pytest.raises(SpecError, match="lists `1` twice"):
        start_sweep({"function": print, "parameters": {"x": [1, 1]}})
    with pytest.raises(SpecError, match="`x` is taken"):
        start_sweep({"command": "true", "parameters": {"x": 1}, "repeat_as": "x"})
    with pytest.raises(SpecError, match="must be text or a number"):
        start_sweep(home.spec(function="json:dumps", parameters={"obj": [{"a": 1}]}))
    assert home.states() == []


def test_a_handle_can_time_out_be_awaited_and_be_cancelled(home):
    handle = start_sweep(Sweep(name="s", function=partial(time.sleep, 300)))
    with pytest.raises(TimeoutError):
        handle.result(timeout=0.01)

    async def wait(seconds):
        return await asyncio.wait_for(handle, seconds)

    with pytest.raises(TimeoutError):
        asyncio.run(wait(0.01))
    wait_until(lambda: handle.status().counts["running"] == 1)
    handle.cancel()
    with pytest.raises(SweepFailed, match="1 of 1 job cancelled"):
        asyncio.run(wait(60))


@pytest.mark.slurm
def test_a_program_that_ends_leaves_its_jobs_on_the_cluster_and_never_imports_prefect(user):
    spec = {"name": "s", "command": f"{user.count}; {user.gate}", "backend": SLURM}
    source = f"import sys, prefect_sweep as p\nhandle = p.start_sweep({spec})\n"
    assert "jobs stay on the cluster" in user.call(*user.script(source)).stderr
    wait_until(user.executions)
    user.open_gate()
    user.call(*user.script(source + "handle.result(); assert 'prefect' not in sys.modules"))
    assert user.executions() == {1: 1}


def test_a_terminal_shows_a_bar(user):
    source = f"import prefect_sweep as p\np.start_sweep(dict(command={user.gate!r})).result()"
    ours, theirs = pty.openpty()
    env = user.env | {"TERM": "xterm"}
    with subprocess.Popen(user.script(source), env=env, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"1 running" not in shown:
            shown += os.read(ours, 4096)
        user.open_gate()
        assert process.wait(60) == 0
    os.close(ours)
    assert b"0/1" in shown


def test_a_single_none_a_type_and_dates_arrive_as_themselves(home):
    dates = numpy.array(["2020-01-01"], "datetime64[ns]")
    parameters = {"depth": None, "kind": numpy.float32, "day": dates, "n": "1"}
    sweep = Sweep(function=lambda **given: given, parameters=parameters)
    copy = sweep.model_copy(update={"parameters": sweep.parameters | {"n": [1]}})
    [point] = start_sweep(copy).result().points
    assert repr(point.jobs[0].value) == repr({**parameters, "day": dates[0], "n": 1})
    assert point.parameters["day"].startswith("2020-01-01")


def test_an_equal_object_means_the_same_value():
    sweep = Sweep(
        function=print,
        points=[{"model": partial(round, ndigits=1), "n": n} for n in numpy.arange(3)],
        baseline={"model": partial(round, ndigits=1), "n": 0},
        exclude=[{"n": 2}],
    )
    assert len(sweep.objects.by_label["model"]) == 1
    assert list(sweep.objects.by_label["n"]) == ["0", "1", "2"]


def test_a_named_function_keeps_a_main_module_with_a_file(home):
    (home.directory / "study.py").write_text(
        "import __main__\ndef f(): return len(__main__.__file__)"
    )
    assert start_sweep({"function": "study:f"}).result().succeeded
