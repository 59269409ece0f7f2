import json
from pathlib import Path

import pytest

from prefect_sweep.core.errors import SpecError
from prefect_sweep.planning.load import load

MODULE = """
import json, sys, time

time.sleep(1)

def train(rate, size, seed, version: str, fast: "bool | None", layers, text):
    assert not [name for name in sys.modules if name.startswith("prefect")]
    json.dump([rate, size, seed, version, fast, layers, text], open("seen", "w"))
    if rate > 1:
        raise ValueError("the rate\\nis too high")
    return {"loss": rate * 2, "model": "tiny"}
"""


@pytest.mark.backends("local", "condor")
def test_a_function_gets_typed_values_and_gives_metrics_or_a_message(user, backend):
    (user.directory / "study.py").write_text(MODULE)
    text = "it's $(x) {{ y }}\n"
    parameters = {"rate": ["1e-3", "2"], "size": 8, "seed": "007", "version": "3.10"}
    parameters |= {"fast": "no", "layers": [[1, 2]], "text": text}
    spec = user.spec(
        function="study:train",
        parameters=parameters,
        compare="loss",
        baseline={"rate": "1e-3"},
        backend=backend,
    )
    done = user.sweep("run", spec, expect=1)
    good, bad = user.jobs()
    seen = json.loads(Path(good["directory"], "seen").read_text())
    assert seen == [0.001, 8, "007", "3.10", False, [1, 2], text]
    assert good["metrics"]["loss"] == 0.002
    assert good["metrics"]["wall_time"] < 1
    assert (bad["cause"], bad["message"]) == ("exit_code", "ValueError: the rate is too high")
    assert "loss" in done.stdout
    assert "no `model`: not a finite number" in done.stderr
    assert user.results()[0]["speedup"]["value"] == 1


@pytest.mark.parametrize("where", [".", pytest.param("site", marks=pytest.mark.full)])
def test_a_changed_function_runs_again(user, where):
    module = user.directory / where / "pack" / "sums.py"
    module.parent.mkdir(parents=True)
    user.env["PYTHONPATH"] = str(user.directory / "site")
    spec = user.spec(function="pack.sums:f")
    for value in (1, 22):
        module.write_text(f"def f(): return {value}")
        user.sweep("run", spec)
        assert user.results()[0]["metrics"]["result"]["samples"] == [value]


def test_a_secret_in_an_exception_is_masked(user):
    (user.directory / "m.py").write_text("import os\ndef f(): raise KeyError(os.environ['K'])")
    user.env["KEY"] = "hunter2"
    user.sweep("run", user.spec(function="m:f", env={"K": {"env": "KEY"}}), expect=1)
    assert user.jobs()[0]["message"] == "KeyError: '***'"


def test_a_module_that_exits_before_the_call_is_no_success(user):
    (user.directory / "m.py").write_text("def f(): pass\nraise SystemExit(0)")
    user.sweep("run", user.spec(function="m:f"), expect=1)
    assert user.jobs()[0]["message"] == "SystemExit: 0"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"function": "study.py:train"}, "write package.module:name"),
        ({"function": "study:trian"}, "did you mean `train`"),
        ({"function": "study:train", "command": "x"}, "keep one of them"),
        ({"command": "x", "metrics": {"m": {"unit": "s"}}}, "m.regex: is required"),
    ],
)
def test_a_mistake_is_named(user, keys, message):
    (user.directory / "study.py").write_text(MODULE)
    with pytest.raises(SpecError, match=message):
        load(user.spec(**keys), None)
