"""A worker that runs out of jobs stays for as long as the driver has promised it more."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from prefect_sweep.backends.batch import Member, Pack, WorkerBatch
from prefect_sweep.backends.slurm.backend import Slurm
from prefect_sweep.backends.slurm.config import SlurmConfig
from prefect_sweep.backends.workspace import FenceRequest, Limits, Workspace
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.driver.packing.pools import worker_files
from prefect_sweep.node import layout
from tests.harness import wait_until
from tests.node.on_node import BARE, node_bash, recipe

FILES = Workspace()


def write_pack(root, number, more, request=None):
    pack = Pack(f"jobs-{number}", str(root), request or Request(), 1, number, pool="pool")
    FILES.write(pack, [Member(number, 1, 1, recipe())], Limits(), {layout.MORE: ""} if more else {})
    return pack


@contextmanager
def paused_worker(tmp_path, pack, request):
    """A worker's batch and process, once it has been through a pack and has paused for the next."""
    workers = replace(WorkerBatch.like(pack), token="workers", request=request)
    texts = worker_files(Slurm(None, {}, None), SlurmConfig(), workers, [[]], lambda _: Limits())
    FILES.write(workers, [], Limits(), texts)
    sleep = tmp_path / "sleep"
    sleep.write_text(f'#!/bin/sh\n[ "$1" != 0.5 ] || : >{tmp_path}/paused\nexec /bin/sleep "$1"\n')
    sleep.chmod(0o755)
    env = BARE | {"PATH": f"{tmp_path}:{BARE['PATH']}"}
    with subprocess.Popen([node_bash(), "-p", workers.submit_file], env=env) as process:
        wait_until(lambda: (tmp_path / "paused").exists() or process.poll() is not None)
        assert process.poll() is None
        yield workers, process


@pytest.fixture
def waiting(tmp_path):
    with paused_worker(tmp_path, write_pack(tmp_path, 1, more=True), Request()) as worker:
        yield worker


def test_a_worker_runs_the_promised_pack_and_leaves_no_notice(tmp_path, waiting):
    _, process = waiting
    last = write_pack(tmp_path, 2, more=False)
    assert process.wait(100) == 0
    assert FILES.record(last, 0, 0).outcome.state == "succeeded"
    assert list(last.notice.parent.iterdir()) == []


def test_a_waiting_worker_leaves_when_it_is_fenced(tmp_path, waiting):
    workers, process = waiting
    FILES.fence([FenceRequest(workers, 0, [1])])
    assert process.wait(100) == 0
    # One that had waited in vain would have withdrawn the promise.
    assert len(list((tmp_path / layout.POOLS / "pool").iterdir())) == 1


def test_a_worker_that_has_waited_leaves_a_job_for_which_it_has_no_time(tmp_path):
    taken = write_pack(tmp_path, 1, more=True)
    (taken.directory / f"0.0.{layout.TAKEN}").write_text("another")
    with paused_worker(tmp_path, taken, Request(time=1000)) as (workers, process):
        long = write_pack(tmp_path, 2, more=False, request=Request(time=1000))
        assert process.wait(100) == 0
    assert not (long.directory / f"0.0.{layout.TAKEN}").exists()
    assert "stopped=limit" in (workers.directory / f"0.0.{layout.EXIT}").read_text()
