"""The manual's commands work as written."""

import getpass
import os
import secrets
import shutil

import pytest
import yaml

from prefect_sweep.backends.ray.access import open_api
from tests.harness import ROOT, SLURM, wait_until
from tests.manual import adapted, blocks, save_files


def shell(user, text, changes=None):
    return user.call("bash", "-ec", adapted(text, changes or {}))


@pytest.mark.skipif(not shutil.which("gzip"), reason="needs gzip")
@pytest.mark.xdist_group("prefect")
def test_the_page_on_prefect(user, server):
    save_files("docs/tutorials/first-sweep.md", user.directory)
    user.call(*user.script("".join(blocks("docs/guides/prefect.md", "python"))))
    assert len(user.results("levels")) == 5
    assert all(point["speedup"] for point in user.results("levels"))


def test_the_page_on_python(user, server):
    user.call(*user.script("".join(blocks("docs/guides/python.md", "python"))))
    assert [user.status(name)["counts"]["succeeded"] for name in ("fits", "pipeline")] == [4, 3]


@pytest.mark.parametrize("page", ["docs/reference/points.md", "docs/guides/moving.md"])
def test_a_page_that_gives_its_files_runs_as_written(user, page):
    save_files(page, user.directory)
    done = user.call("bash", "-ec", "".join(blocks(page, "sh")))
    assert "warning" not in done.stderr
    assert len(user.query(*blocks("docs/reference/store.md", "sql"))) >= 14


@pytest.fixture
def stencil(user):
    """The example that the manual's commands name, with one repeat."""
    folder = shutil.copytree(ROOT / "examples/stencil", user.directory / "examples/stencil")
    path = folder / "stencil.yaml"
    path.write_text(adapted(path.read_text(), {"repeats: 3": "repeats: 1"}))
    return path


def test_the_report(user, stencil):
    user.sweep("run", stencil)
    shell(user, blocks("docs/guides/report.md", "sh")[0])
    assert "opt=-O3" in (user.directory / "stencil.html").read_text()


@pytest.mark.slurm
@pytest.mark.postgres
def test_the_queue(user, postgres_url):
    detached, _, shared = blocks("docs/guides/queue.md", "sh")
    user.env["PREFECT_SWEEP_STORE_URL"] = postgres_url
    user.spec("big", command=user.count, parameters={"n": [1, 2]}, backend=SLURM)
    assert "big" in shell(user, detached).stdout
    wait_until(lambda: user.sweep("advance") and user.status("big")["counts"]["succeeded"] == 2)
    del user.env["PREFECT_SWEEP_STORE_URL"]
    ours = {"postgresql://user:password@host/sweeps": postgres_url, "alice": getpass.getuser()}
    assert "wall_time" in shell(user, shared, ours | {"pip": "# pip", "stencil": "big"}).stdout
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.slurm
@pytest.mark.full
def test_feeding_the_queue(user):
    (user.directory / "grid.yaml").write_text(*blocks("docs/guides/queue.md", "yaml"))
    (user.directory / "incoming").mkdir()
    for day, command in enumerate(blocks("docs/guides/queue.md", "sh")[1].splitlines()):
        (user.directory / f"incoming/{day}.dat").touch()
        assert "1 new job" in shell(user, command).stderr
    wait_until(lambda: user.sweep("advance") and user.states() == ["succeeded"] * 2)


@pytest.mark.slurm
@pytest.mark.ray
def test_single_jobs(user):
    folder = user.directory / "project"
    folder.mkdir()
    (folder / "simulate").write_text('#!/bin/sh\necho "simulated $1"\n')
    (folder / "simulate").chmod(0o755)
    (folder / "train.py").write_text("print('trained', 6 * 7)\n")
    [commands] = blocks("docs/guides/single-jobs.md", "sh")
    done = shell(user, f"cd project\n{commands}", {"http://head:8265": open_api().address})
    assert {"simulated 100", "trained 42"} <= set(done.stdout.splitlines())


@pytest.fixture
def ledger(user):
    """The page's ledger, whose job has ended since. Returns the changes that make the id ours."""
    theirs = "pbt_lr_Swimmer-v5_2025-12-06_23:32:43"
    api, job = open_api(), theirs.replace("lr", secrets.token_hex(4))
    api.submit({"submission_id": job, "entrypoint": "echo Run ID: a1b2c3"})
    example, patterns, rules = blocks("docs/guides/ledger.md", "yml")
    for name in ("runs.yaml", "pbt.yaml"):
        (user.directory / name).write_text(adapted(example, {theirs: job}))
    (user.directory / "ids.txt").write_text(job)
    others = {"id_contains: raysubmit_": f"id_lacks: '{job}'"}
    (user.directory / "ledgers.yaml").write_text(patterns + adapted(rules, others))
    wait_until(lambda: api.job(job).status == "SUCCEEDED")
    return {theirs: job}


def status_in(path):
    return yaml.safe_load(path.read_text())["pbt_lr"]["run_ids"]["Swimmer-v5"]["a1b2c3"]["status"]


@pytest.mark.ray
def test_ledgers(user, ledger):
    shell(user, blocks("docs/guides/ledger.md", "sh")[0], ledger)
    assert [status_in(user.directory / n) for n in ("runs.yaml", "pbt.yaml")] == ["SUCCEEDED"] * 2


@pytest.mark.full
@pytest.mark.slurm
@pytest.mark.ray
def test_deployments_and_blocks(user, own_server, stencil, ledger):
    _, deploying, registering = blocks("docs/guides/prefect.md", "sh")
    pool, deploy, worker, run = deploying.splitlines()
    shell(user, f"prefect-sweep init\n{pool}\n{deploy}\n{registering}")
    user.spawn("bash", "-c", f"exec {worker}")
    shell(user, run, {"/path/to/stencil.yaml": str(stencil)})
    assert user.status("stencil")["counts"]["succeeded"] == 4

    block = f"RayCluster(address={os.environ['RAY_API_SERVER_ADDRESS']!r}).save('prod')"
    user.call(*user.script(f"from prefect_sweep.blocks import RayCluster\n{block}"))
    ours = {"/repo": str(user.directory), "--watch": "-p config=$PWD/ledgers.yaml --watch"}
    shell(user, blocks("docs/guides/ledger.md", "sh")[1], ours)
    assert status_in(user.directory / "runs.yaml") == "SUCCEEDED"
