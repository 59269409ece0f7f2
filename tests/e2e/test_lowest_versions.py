"""The package on the lowest versions that `pyproject.toml` allows."""

import json
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.harness import BIN, ROOT

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("prefect")]


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    texts = project["dependencies"] + project["optional-dependencies"]["postgres"]
    return {
        canonicalize_name(requirement.name): Version(clause.version)
        for requirement in map(Requirement, texts)
        for clause in requirement.specifier
        if clause.operator == ">="
    }


@pytest.fixture
def lowest(user):
    """The folder of programs of an environment that has those versions."""
    environment, source = user.directory / "environment", user.directory / "source"
    # A build writes into the tree that it builds.
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info"))
    user.env.pop("PYTHONPATH", None)
    user.env["PATH"] = f"{environment}/bin:{user.env['PATH']}"
    user.call(BIN / "uv", "venv", "--python", sys.executable, environment)
    there = "--python", environment / "bin" / "python"
    # With `--resolution lowest-direct`, the newest pydantic-core would bring the newest pydantic.
    pins = [f"{name}=={version}" for name, version in floors().items()]
    user.call(BIN / "uv", "pip", "install", *there, f"{source}[postgres]", *pins)
    yield environment / "bin"
    shutil.rmtree(environment)


@pytest.mark.postgres
@pytest.mark.timeout(900)
def test_sweeps_run_from_the_command_line_and_as_a_flow(user, lowest, postgres_url):
    command = lowest / "prefect-sweep"
    measured = {"command": "echo {{ n }}.$SWEEP_JOB_ID", "metrics": {"m": r"\S+"}, "compare": "m"}
    user.spec(**measured, parameters={"n": [1, 2]}, baseline={"n": 2}, repeats=3)
    user.call(command, "run", "s.yaml")
    points = json.loads(user.call(command, "results", "s", "--format", "json").stdout)
    assert points[0]["speedup"]["low"] > 1
    user.call(command, "report", "s", "--figures", "figures")
    assert list((user.directory / "figures").iterdir())
    search = {"parameters": {"n": {"from": 1, "to": 40, "step": 1}}, "budget": {"jobs": 30}}
    user.call(command, "run", user.spec("searched", **measured, search=search))

    user.env["PREFECT_SWEEP_STORE_URL"] = postgres_url
    script = """
from prefect_sweep import Sweep
from prefect_sweep.flows import run_sweep

print(len(run_sweep("s.yaml").to_frame()))
doubled = run_sweep(Sweep(name="f", function=lambda n: {"m": 2 * n}, parameters={"n": [21]}))
print(doubled.points[0].jobs[0].value)
"""
    done = user.call(lowest / "python", user.script(script)[1])  # on Prefect's temporary server
    assert done.stdout == "2\n{'m': 42}\n"
    assert "Prefect did not take" not in done.stderr
