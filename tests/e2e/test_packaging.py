"""The package as users install it."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.harness import BIN, ROOT

pytestmark = pytest.mark.xdist_group("prefect")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository with the work tree's files, committed or not."""
    path = tmp_path_factory.mktemp("clone") / "repository"
    shutil.copytree(
        ROOT, path, symlinks=True, ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache")
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (
        ["init"],
        ["add", "."],
        [*identity, "commit", "-m", "test"],
        ["clean", "-fdx"],
    ):
        subprocess.run(["git", *arguments], cwd=path, check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def wheel(clone):
    """Built from the source distribution, so that it is tested too."""
    out = clone.parent / "dist"
    build = [BIN / "uv", "build", "--quiet", "--python", sys.executable, "--out-dir", out, clone]
    subprocess.run(build, check=True)
    return next(out.glob("*.whl"))


def test_the_wheel_holds_every_source_file_under_our_name_alone(clone, wheel):
    tracked = subprocess.check_output(["git", "ls-files"], cwd=clone, text=True).splitlines()
    expected = {
        f"prefect_sweep/{f}" for f in tracked if f.startswith(("flows/", "tasks/", "blocks/"))
    }
    expected |= {f for f in tracked if f.startswith("prefect_sweep/") and (clone / f).is_file()}
    assert "prefect_sweep/py.typed" in expected
    assert {f for f in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in f} == expected


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_a_clean_install_runs_beside_a_flows_package_of_the_users(
    user, clone, wheel, source, request
):
    if source == "wheel":  # the other waits for Prefect's temporary server
        request.getfixturevalue("server")
    user.env.pop("PYTHONPATH", None)
    environment = user.directory / "environment"
    python = environment / "bin" / "python"
    user.call(BIN / "uv", "venv", "--python", sys.executable, environment)
    requirement = wheel if source == "wheel" else f"git+file://{clone}"
    user.call(BIN / "uv", "pip", "install", "--python", python, requirement)
    (user.directory / "flows").mkdir()
    (user.directory / "flows" / "__init__.py").write_text("WHOSE = 'theirs'\n")
    user.spec(command=user.count, parameters={"n": [1, 2]}, baseline={"n": 1})
    alone = {name: value for name, value in user.env.items() if name != "PREFECT_API_URL"}
    user.call(environment / "bin" / "prefect-sweep", "run", "s.yaml", env=alone)
    script = """
import flows, prefect_sweep.flows as ours
print(flows.WHOSE, ours.run_sweep("s.yaml", fresh=True).run, ours.__file__)
"""
    said = user.call(python, "-c", script).stdout
    assert said.startswith(f"theirs 2 {environment}")
    assert user.executions() == {1: 2, 2: 2}
    shutil.rmtree(environment)
