"""Runs recipes through the node's scripts as Slurm would start them, with no driver or store."""

import os
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from prefect_sweep.backends.batch import Batch, Member, Pack, WorkerBatch
from prefect_sweep.backends.slurm.backend import Slurm
from prefect_sweep.backends.slurm.config import SlurmConfig
from prefect_sweep.backends.workspace import Limits, Workspace
from prefect_sweep.core.jobs.exit_record import ExitRecord
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.driver.packing.pools import worker_files
from prefect_sweep.node import layout

BARE = {"PATH": os.defpath, "SLURM_ARRAY_TASK_ID": "0"}  # the fixture `bash` changes this PATH


def node_bash():
    return shutil.which("bash", path=BARE["PATH"])


def recipe(command="true", **keys):
    return replace(Recipe([], None, command, None, {}, None, [], {}), **keys)


@dataclass
class Ran:
    record: ExitRecord
    attempt: Path

    @property
    def ending(self):
        outcome = self.record.outcome
        return outcome.cause or outcome.state, outcome.exit_code

    def read(self, name=layout.STDOUT):
        path = self.attempt / name
        return os.fsdecode(path.read_bytes()) if path.exists() else ""


def run(root, recipes, env=None, packed=False, limits=Limits(), first=1, **options):  # noqa: B008
    """Runs the recipes as one batch, or one pack and its worker, and returns how each ended.

    `packed` may be the worker's request.

    `first` is the id of the first job, for a second batch in one run's directory. `options` go to
    `subprocess.run`.
    """
    files, slurm = Workspace(), Slurm(None, {}, None)
    members = [Member(job, 1, 1, recipe) for job, recipe in enumerate(recipes, first)]
    batch = Batch(f"jobs-{first}", str(root), Request(), len(members), 0)
    if packed:
        batch = replace(Pack.like(batch), pool="pool")
        files.write(batch, members, limits, {})
        started = replace(WorkerBatch.like(batch), token=f"workers-{first}", size=1)
        if isinstance(packed, Request):
            started = replace(started, request=packed)
        texts = worker_files(slurm, SlurmConfig(), started, [[]], lambda _: limits)
        files.write(started, [], limits, texts)
    else:
        started = batch
        files.write(batch, members, limits, slurm.render(batch, members))
    if "user" in options:
        subprocess.run(["chown", "-R", options["user"], root], check=True)
    for member in range(started.size):
        variables = BARE | (env or {}) | {"SLURM_ARRAY_TASK_ID": str(member)}
        command = [node_bash(), "-p", started.submit_file]
        subprocess.run(command, env=variables, cwd=root, timeout=100, **options)
    return [
        Ran(files.record(batch, index, 0), Path(layout.attempt_directory(root, member.job, 1)))
        for index, member in enumerate(members)
    ]
