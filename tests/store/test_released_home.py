"""What a released version has stored opens whole, repeats nothing and finishes.

The release itself makes the home, from this repository's history, and submits to the real Slurm.
"""

import json
import shutil
import sys
import time

import pytest

from tests.harness import SLURM, wait_until


def note(user, name):
    """Shell text that notes one execution of a sweep's job."""
    return f'echo {name} "$SWEEP_JOB_ID" >> {user.directory}/executions'


def executions(user):
    return sorted((user.directory / "executions").read_text().splitlines())


def install_package(user):
    package = user.directory / "site" / "study"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "model.py").write_text("SCALE = 1\n")
    (package / "train.py").write_text(
        "from study.model import SCALE\ndef fit(rate): return {'loss': rate * SCALE}\n"
    )
    spec = {"function": "study.train:fit", "parameters": {"rate": [1, 2]}}
    return package, user.spec("function", setup=note(user, "function"), **spec)


def finished_specs(user):
    (user.directory / "data.txt").write_text("7\n")
    user.env["PASSED"] = "on"
    plain = user.spec(
        "plain",
        parameters={"v": ["a", "b c"]},
        inputs=["data.txt"],
        pass_env=["PASSED"],
        command=f"{note(user, 'plain')}; : {{{{ v }}}}; cat data.txt",
        metrics={"m": r"\d+"},
        baseline={"v": "a"},
        match_baseline=True,
        repeats=2,
    )
    adaptive = user.spec(
        "adaptive",
        parameters={"n": [1, 2]},
        command=f"{note(user, 'adaptive')}; echo {{{{ n }}}}.0$SWEEP_REPEAT",
        metrics={"m": r"\S+"},
        compare="m",
        baseline={"n": 2},
        repeats={"min": 2, "max": 4},
    )
    regions = user.spec(
        "regions",
        parameters={"n": [1, 2]},
        command=f"{note(user, 'regions')}; echo 1:{{{{ n }}}} > a_run_time_result.txt; "
        "echo 3 > total_runtime.txt",
        regions=True,
        baseline={"n": 1},
    )
    return [plain, adaptive, regions, install_package(user)[1]]


def queued_specs(user):
    def gated(name, backend):
        command = f"{note(user, name)}; {user.gate}; cat data.txt"
        keys = {"inputs": ["data.txt"], "metrics": {"m": r"\d+"}, "repeats": 4}
        return user.spec(name, command=command, backend=backend, **keys)

    return [
        gated("queued", SLURM | {"options": {"begin": "now+5"}}),
        gated("packed", SLURM | {"workers": 1}),
    ]


def rounded(answer):
    return json.loads(json.dumps(answer), parse_float=lambda text: f"{float(text):.9g}")


def as_released(answer):
    """JSON without the keys that have been added since the release."""
    if isinstance(answer, list):
        return [as_released(item) for item in answer]
    if isinstance(answer, dict):
        added = {"difference", "kernel", "modules", "record", "commit", "dirty"}
        return {key: value for key, value in answer.items() if key not in added}
    return answer


@pytest.mark.slurm
def test_a_released_home_opens_whole_repeats_nothing_and_finishes(user, released):
    finished, queued = finished_specs(user), queued_specs(user)
    released("-m", "prefect_sweep", "run", *finished)
    released("-m", "prefect_sweep", "run", *queued, "--detach")
    questions = [("results", spec.stem, "--format", "json") for spec in finished]
    questions.append(("results", "regions", "--regions", "--format", "json"))
    answers = [json.loads(released("-m", "prefect_sweep", *words)) for words in questions]
    jobs = json.loads(released("-m", "prefect_sweep", "status", "plain", "--json"))["jobs"]
    wait_until(lambda: "packed 1" in executions(user))
    before = [line for line in executions(user) if not line.startswith(("queued", "packed"))]
    assert user.query("SELECT version_num FROM sweep_version") == [("0005",)]
    assert len(user.queued()) == 5

    assert as_released([json.loads(user.sweep(*words).stdout) for words in questions]) == answers
    assert as_released(user.jobs("plain")) == jobs
    assert user.sweep("run", *finished).stderr.count(" 0 new jobs") == len(finished)
    user.sweep("advance")
    user.open_gate()
    user.sweep("run", *queued)

    once_each = [f"{spec.stem} {job}" for spec in queued for job in range(1, 5)]
    assert executions(user) == sorted(before + once_each)
    # Running them has computed their intervals anew, which may round the last digit differently.
    again = as_released([json.loads(user.sweep(*words).stdout) for words in questions])
    assert rounded(again) == rounded(answers)
    for spec in queued:
        assert user.results(spec.stem)[0]["metrics"]["m"]["samples"] == [7] * 4
    assert user.query("SELECT DISTINCT number FROM runs") == [(1,)]


@pytest.mark.parametrize("changed", ["before the upgrade", "after the upgrade"])
@pytest.mark.full
def test_a_released_function_runs_again_when_its_package_has_changed(user, released, changed):
    package, spec = install_package(user)
    released("-m", "prefect_sweep", "run", spec)
    if changed == "after the upgrade":
        assert "0 new points; 2 would be" in user.sweep("run", spec, "--dry-run").stderr
        assert " 0 new jobs" in user.sweep("run", spec).stderr
    else:  # files that are written together count as one installation
        wait_until(lambda: time.time() > (package / "train.py").stat().st_mtime + 3)
    (package / "model.py").write_text("SCALE = 10\n")
    user.sweep("run", spec)
    assert [point["metrics"]["loss"]["mean"] for point in user.results("function")] == [10, 20]


@pytest.mark.full
def test_a_released_sweep_without_a_name_keeps_its_results(user, released):
    spec = {"command": note(user, "nameless"), "env": {"A": "1"}}
    script = (
        "from prefect_sweep.loading import load; import json\n"
        f"plan = load({spec!r}, None); print(json.dumps(plan.name))"
    )
    name = json.loads(released("-c", script))
    released("-m", "prefect_sweep", "run", user.spec(name, **spec))
    script = script.replace("prefect_sweep.loading", "prefect_sweep.planning.load")
    assert json.loads(user.call(sys.executable, "-c", script).stdout) == name


@pytest.mark.full
def test_a_released_home_that_was_copied_deletes_only_its_own_files(user, released):
    released("-m", "prefect_sweep", "run", user.spec(command="touch out"))
    copy = shutil.copytree(user.home, user.directory / "copy")
    user.sweep("delete", "s", "--yes", env=user.env | {"PREFECT_SWEEP_HOME": str(copy)})
    assert (len(list(user.home.rglob("out"))), list(copy.rglob("out"))) == (1, [])


@pytest.mark.slurm
@pytest.mark.full
def test_a_secret_that_an_edit_removes_stays_out_of_the_store(user, released):
    user.env["KEY"] = "hunter2-of-the-release"
    keys = {"command": f"{user.count}; {user.gate}; echo $K >&2; false", "backend": SLURM}
    with_secret = user.spec(env={"K": {"env": "KEY"}}, **keys)
    released("-m", "prefect_sweep", "run", with_secret, "--detach")
    user.sweep("run", user.spec(**keys), "--detach")
    user.open_gate()
    said = user.sweep("run", user.spec(**keys), expect=1).stderr
    assert user.executions() == {1: 1}
    assert "hunter2" not in said + str(user.query("SELECT * FROM attempts"))


@pytest.mark.full
def test_a_released_snapshot_is_mended_before_a_retry(user, released):
    (user.directory / "data").mkdir()
    for name in "abc":
        (user.directory / "data" / name).touch()
    command = f"ls data | wc -l; [ -e {user.directory}/open ]"
    spec = user.spec(inputs=["data"], command=command, metrics={"files": r"\d"})
    released("-m", "prefect_sweep", "run", spec, expect=1)
    next(user.home.glob("jobs/s/*/inputs/*/data/a")).unlink()
    user.open_gate()
    user.sweep("retry", "s")
    assert user.results()[0]["metrics"]["files"]["mean"] == 3
