"""A backend is its folder and its line in the registry."""

import ast
import re

import pytest

from prefect_sweep import SpecError
from prefect_sweep.backends import registry
from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.driver.watch import Watch
from prefect_sweep.planning.load import load
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store
from tests.harness import ROOT


@pytest.mark.backends("spool", full="^$")
def test_a_whole_sweep_runs_on_a_new_backend(user, backend, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_HOME", str(user.home))
    spec = {
        "name": "s",
        "parameters": {"q": ["short", "long"]},
        "command": f'echo "$SPOOL_QUEUE" >> {user.directory}/queues',
        "backend": backend | {"queue": "{{ q }}"},
    }
    store = open_store()
    run = enqueue_sweep(store, load(spec, None), secret_from_environment)
    with Watch(store, run, secret_from_environment) as watch:
        watch.finished.result(120)
    assert (run.target, user.states()) == ("spool", ["succeeded"] * 2)
    assert sorted((user.directory / "queues").read_text().split()) == ["long", "short"]


def test_a_backend_that_is_not_in_the_registry_runs_nowhere():
    with pytest.raises(SpecError, match="unknown backend `spool`"):
        load({"command": "true", "backend": "spool"}, None)


@pytest.mark.parametrize(
    "layer", ["core", "files", "node", "store", "planning", "driver", "service"]
)
def test_no_layer_of_a_sweep_names_a_backends_type_or_folder(layer):
    """The placeholders are exempt, since `local` is also a word of bash."""
    kinds = "|".join(registry.BACKENDS)
    for path in (ROOT / "prefect_sweep" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                assert not re.search(rf"backends\.({kinds})\b", " ".join(names)), path
            if isinstance(node, ast.Constant) and "placeholders" not in path.parts:
                assert node.value not in tuple(registry.BACKENDS), path
