"""When jobs run again, the log names what has changed."""

import sys
import types

import pytest
from loguru import logger

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.planning.load import load
from prefect_sweep.service.caller import Caller
from prefect_sweep.service.enqueue import enqueue_job, enqueue_sweep
from prefect_sweep.store import open_store


@pytest.fixture
def enqueue(user):
    """Stores a spec's jobs without running them, and returns the warnings."""
    store = open_store(f"sqlite:///{user.home}/store.db")

    def call(one_job=False, **keys):
        keys = {"parameters": {"x": [1]}, "backend": {"workdir": str(user.home / "jobs")}} | keys
        in_python = callable(keys.get("function"))
        plan = load(keys | {"name": "s"} if in_python else user.spec(**keys), str)
        said = []
        sink = logger.add(said.append, level="WARNING", format="{message}")
        try:
            with Caller() as caller:
                if one_job:
                    enqueue_job(store, plan, secret_from_environment, plan.one_point({}), 1, caller)
                else:
                    enqueue_sweep(store, plan, secret_from_environment)
        finally:
            logger.remove(sink)
        return "".join(said)

    return call


def write(user, files):
    for name, text in files.items():
        (user.directory / name).parent.mkdir(exist_ok=True, parents=True)
        (user.directory / name).write_text(text)


def test_the_file_inside_a_directory_is_named_before_anything_runs_and_in_a_dry_run(user):
    write(user, {"data/a": "1", "data/deep/b": "1", "data/c": "1"})
    spec = user.spec(command=user.count, inputs="data", repeats=2)
    user.sweep("run", spec)
    write(user, {"data/deep/b": "2", "data/d": "1"})
    (user.directory / "data/c").unlink()
    why = (
        "2 finished jobs run again, since the input `data/c` is gone; "
        "the input `data/d` is new; the input `data/deep/b` has changed"
    )
    assert why in user.sweep("run", spec, "--dry-run").stderr
    assert len(user.executions()) == 2
    said = user.sweep("run", spec).stderr
    assert said.index(why) < said.index("2 new jobs")


def test_a_dry_run_needs_no_working_store(user):
    write(user, {"home/store.db": "This is no database. " * 100})
    said = user.sweep("run", user.spec(command="true"), "--dry-run").stderr
    assert "cannot tell what would run again" in said


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ({"command": "false"}, "`command` has changed"),
        ({"setup": "true", "warmup": 1}, "`setup` has changed; `warmup` has changed"),
        ({"env": {"A": "1", "B": "2"}}, "the variable `B` is new"),
        ({"inputs": "https://example.org/a.csv"}, "the input `a.csv` is new"),
        ({"parameters": {"x": [1], "y": [1]}}, "the parameter `y` is new"),
    ],
)
@pytest.mark.parametrize("one_job", [False, True])
def test_the_key_is_named(enqueue, edit, named, one_job):
    keys = {"command": "true", "env": {"A": "1"}}
    enqueue(one_job, **keys)
    assert f"since {named}\n" in enqueue(one_job, **keys | edit)


def test_an_edit_of_a_search_is_named(enqueue):
    keys = {"search": {"parameters": {"y": [1, 2, 3]}, "budget": {"jobs": 30}}}
    enqueue(command="true {{ y }}", **keys)
    assert "since `command` has changed\n" in enqueue(command="echo {{ y }}", **keys)


def test_a_search_can_lose_a_value_of_its_other_parameters(enqueue):
    keys = {"search": {"parameters": {"y": [1, 2, 3]}, "budget": {"jobs": 60}}}
    keys["command"] = "true {{ x }} {{ y }}"
    enqueue(parameters={"x": [1, 2]}, **keys)
    said = enqueue(parameters={"x": [1]}, **keys)
    assert "no longer count" in said
    assert "replaced" not in said


def test_a_variable_is_named_without_its_values(enqueue, monkeypatch):
    for value in ("hunter2", "swordfish"):
        monkeypatch.setenv("TOKEN", value)
        said = enqueue(command="true", pass_env="TOKEN")
    assert "since the variable `TOKEN` has changed\n" in said
    assert "hunter2" not in said
    assert "swordfish" not in said


def test_only_the_points_whose_own_file_has_changed_are_counted(user, enqueue):
    keys = {"command": "true", "parameters": {"f": {"files": "in/*"}}}
    write(user, {"in/a": "1", "in/b": "1"})
    enqueue(**keys)
    write(user, {"in/b": "2", "in/c": "1"})
    assert "of 1 point are replaced, since the input `in/b` has changed\n" in enqueue(**keys)


def test_the_module_that_a_function_imports_is_named(user, enqueue):
    files = {"main.py": "import lib\ndef f(x): pass", "site/lib/__init__.py": ""}
    write(user, files | {"site/lib/one.py": "", "site/lib/two.py": ""})
    keys = {"function": "main:f", "env": {"PYTHONPATH": str(user.directory / "site")}}
    enqueue(**keys)
    write(user, {"site/lib/two.py": "EDITED = True"})
    assert "since the function's file `lib/two.py` has changed\n" in enqueue(**keys)


NOTEBOOK = """
SCALE = 2
def inner(x): return x + 1
def outer(x): return SCALE * inner(x)
def fit(x): return outer(x) if x else fit(1)
"""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [("x + 1", "x + 2", "the code of `inner`"), ("= 2", "= 'hunter2'", "the value `SCALE`")],
)
def test_the_helper_of_a_notebooks_function_is_named(enqueue, monkeypatch, old, new, named):
    for source in (NOTEBOOK, NOTEBOOK.replace(old, new)):
        notebook = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", notebook)
        exec(source, vars(notebook))
        said = enqueue(function=notebook.fit)
    assert f"since {named} has changed\n" in said
