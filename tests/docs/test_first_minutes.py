"""What a new user meets first: the demo, the README and the tutorials."""

import re
import shutil
import sys
import zipfile

import pytest

from tests.harness import BIN, ROOT, wait_until
from tests.manual import adapted, blocks, save_files


def follow(user, page, changes=None):
    """Saves a tutorial's files and runs its commands. Returns all that they print."""
    page = f"docs/tutorials/{page}.md"
    save_files(page, user.directory)
    commands = adapted("".join(blocks(page, "sh")), changes or {})
    commands = commands.replace("# fails", "&& exit 1")
    done = user.call("bash", "-ec", commands)
    return done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("gzip"), reason="needs gzip")
def test_the_first_sweep(user):
    printed = follow(user, "first-sweep")
    assert "3 new jobs" in printed
    assert "3 of 6 jobs failed" in printed
    assert (user.status("levels")["run"], len(user.results("levels"))) == (2, 3)


@pytest.mark.full
@pytest.mark.parametrize(
    "scheduler",
    [
        pytest.param("slurm", marks=pytest.mark.slurm),
        pytest.param("htcondor", marks=pytest.mark.condor),
    ],
)
def test_taking_it_to_a_cluster(user, scheduler):
    follow(
        user,
        "cluster",
        {"prefect-sweep doctor": f"sed -i s/slurm/{scheduler}/ *.yaml\nprefect-sweep doctor"},
    )
    wait_until(lambda: user.sweep("advance") and user.status("levels")["counts"]["succeeded"] == 15)
    assert user.status("levels")["target"].startswith(scheduler)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("xz"), reason="needs xz")
def test_the_first_search(user):
    printed = follow(user, "first-search")
    assert "with 30 jobs" in printed
    assert "with 40 jobs" in printed


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_python_and_prefect(user, server):
    del user.env["PREFECT_API_URL"]  # the tutorial sets it halfway
    printed = follow(user, "python-and-prefect", {"http://127.0.0.1:4200/api": server.url})
    assert "The best is {'degree': 5}" in printed
    assert "{'degree': 5} has an error of 0.01" in printed
    assert user.status("checks")["counts"]["succeeded"] == 5
    [sweep] = server.flow_runs("degrees")
    assert len(server.ended_tasks(sweep, 10)) == 10


def test_the_readme_quotes_the_examples_that_it_runs():
    sweep, search = blocks("README.md", "yaml")
    assert sweep == (ROOT / "examples/compression/compression.yaml").read_text()
    assert search in (ROOT / "examples/matmul/matmul.yaml").read_text()
    assert blocks("README.md", "python") == [(ROOT / "examples/primes.py").read_text()]


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_the_readmes_flow_prints_what_the_readme_shows(user, server):
    printed = user.call(sys.executable, ROOT / "examples/primes.py").stdout
    assert printed.strip() == blocks("README.md", "text")[-1].splitlines()[0]
    assert user.status("primes")["counts"]["succeeded"] == 3


@pytest.mark.full
def test_the_demo_leaves_only_its_report(user):
    user.env["PREFECT_API_URL"] = "http://127.0.0.1:1/api"  # the user's own, which it must not use
    report = user.directory / "report.html"
    done = user.call(ROOT / "scripts/demo", report)
    assert re.search(r"(?m)^gzip +6 .* baseline$", done.stdout)
    assert "Best: tool=gzip level=1" in done.stderr
    assert "No Prefect API is set" in done.stderr
    assert str(report) in done.stderr
    assert "tool=gzip" in report.read_text()
    assert not user.home.exists()


def test_the_installer_uses_the_index_that_pip_is_set_to(user):
    folder = user.directory / "index/only-here"
    folder.mkdir(parents=True)
    wheel = folder / "only_here-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        info = "only_here-1.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: only-here\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    (folder / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    config = user.directory / "pip.conf"
    config.write_text(f"[global]\nindex-url = {folder.parent.as_uri()}\n")
    user.env = {k: v for k, v in user.env.items() if not k.startswith(("PIP_", "UV_"))}
    user.env["PIP_CONFIG_FILE"] = str(config)
    target = user.directory / "installed"
    options = "--offline", "--no-cache", "--target", target
    user.call(ROOT / "scripts/install", sys.executable, BIN.parent, *options, "only-here")
    assert (target / info).exists()
