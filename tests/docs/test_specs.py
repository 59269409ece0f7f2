"""The whole specs on the backends' pages run there, with small programs standing in."""

import json
import os
from pathlib import Path

import pytest

from tests.manual import adapted, blocks


def run(user, page, changes, at=0):
    """Returns what each job printed."""
    (user.directory / "shims").mkdir()
    for name in ("simulate", "solver", "probe", "train", "shims/madx"):
        (user.directory / name).write_text('#!/bin/sh\necho "ran" "$@"\n')
        (user.directory / name).chmod(0o755)
    (user.directory / "job.madx").touch()
    (user.directory / "train.py").write_text("def main(rate):\n    print('ran', rate)\n")
    spec = blocks(f"docs/guides/{page}.md", "yaml")[at]
    (user.directory / "s.yaml").write_text(adapted(spec, changes))
    user.sweep("run", "s.yaml")
    logs = (Path(job["directory"]).with_name("stdout.log") for job in user.jobs())
    return [log.read_text().strip() for log in logs]


def test_local(user):
    user.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    assert run(user, "local", {}) == ["ran 1", "ran 2", "ran 3", "ran 4"]


@pytest.mark.slurm
def test_slurm(user):
    user.env["SCRATCH"] = str(user.directory / "scratch")
    smaller = {"8GB": "1GB", "constraint: avx2, exclusive: true, ": ""}
    assert run(user, "slurm", smaller) == ["ran 100", "ran 200"]


@pytest.mark.slurm
def test_slurm_with_mpi(user):
    smaller = {"nodes: 2": "nodes: 1", "cpus: 8": "cpus: 1", "a100:4": "a100:1"}
    assert run(user, "slurm", smaller, at=1) == ["ran\nran\nran\nran"]


@pytest.mark.slurm
def test_packing(user):
    smaller = {"100000": "20", "count: 16": "count: 2"}
    assert run(user, "packing", smaller) == [f"ran {n}" for n in range(1, 21)]


@pytest.mark.slurm
@pytest.mark.ssh
def test_ssh(user):
    ours = {"{host: me@login.example.org}": json.dumps(user.go_remote())}
    assert run(user, "ssh", ours) == ["ran 100", "ran 200"]


@pytest.mark.condor
def test_htcondor(user):
    ours = {'OpSysAndVer == "AlmaLinux9"': 'OpSys == "LINUX"', "disk: 1GB": "disk: 10MB"}
    assert run(user, "htcondor", ours) == [f"ran job.madx {seed}" for seed in (1, 2, 3)]


@pytest.mark.ray
def test_ray_jobs(user):
    user.env["TEAM_RAY_TOKEN"] = Path(user.env.pop("RAY_AUTH_TOKEN_PATH")).read_text().strip()
    ours = {
        "https://head.example.org:8265": os.environ["RAY_API_SERVER_ADDRESS"],
        ", gpus: 1": "",
        "pip: [torch]": "",
    }
    assert run(user, "ray", ours) == ["ran 0.001", "ran 0.01"]


@pytest.mark.ray
def test_ray_tasks(user):
    ours = {"ray://head:10001": os.environ["RAY_ADDRESS"]}
    assert run(user, "ray", ours, at=1) == ["ran 1", "ran 2", "ran 3"]


@pytest.mark.slurm
@pytest.mark.full
def test_packing_into_whole_nodes(user, own_slurm):
    smaller = {"100000": "20", "count: 4": "count: 1"}
    assert run(user, "packing", smaller, at=1) == [f"ran {n}" for n in range(1, 21)]
    workers = [path.read_text() for path in user.home.glob("jobs/*/*/batches/*/*/submit.sh")]
    assert ["--mem=0" in script for script in workers] == [True]
