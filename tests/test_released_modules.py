"""What Prefect has stored for a released version still loads."""

import pickle
from pkgutil import resolve_name

import pytest

from prefect_sweep import JobFailed, Sweep, SweepFailed, flows, tasks

KEYS = {
    "command": "true",
    "parameters": {"n": [1, 2], "r": {"from": 1, "to": 3}, "f": {"flag": "-x"}},
    "sample": {"count": 2, "parameters": {"s": {"from": 1, "to": 9}}},
    "inputs": ["a"],
    "env": {"K": {"env": "K"}},
    "resources": {"time": "1h"},
    "metrics": {"m": "x"},
    "repeats": {"min": 2},
    "checkpoint": {},
    "job_folders": "there",
    "backend": {"type": "slurm", "ssh": "login", "workers": 2},
}
PICKLING = f"""
import pickle
from prefect_sweep import *
from prefect_sweep.core.lifecycle import Cause, State
from prefect_sweep.core.statistics import Speedup, summarise
point = PointResult({{"n": 1}}, State.SUCCEEDED, {{"m": summarise([1, 3])}}, Speedup(2, 1, 3))
result = SweepResult("s", 1, {{State.SUCCEEDED: 1}}, [point])
job = JobResult(1, {{}}, 1, State.FAILED, Cause.LOST, None, "gone", 1, None, None)
print(pickle.dumps([Sweep(**{KEYS}), SweepFailed("no", result), JobFailed("no", job)]).hex())
"""


def test_specs_results_and_errors_that_the_release_pickled_load(released):
    spec, sweep_failed, job_failed = pickle.loads(bytes.fromhex(released("-c", PICKLING)))
    assert spec == Sweep(**KEYS)
    assert (type(sweep_failed), type(job_failed)) == (SweepFailed, JobFailed)
    [point] = sweep_failed.result.points
    assert (point.state, point.metrics["m"].mean, point.speedup.high) == ("succeeded", 2, 3)
    assert job_failed.job.cause == "lost"


@pytest.mark.parametrize(
    ("path", "function"),
    [
        ("flows.sweep:run_sweep", flows.run_sweep),
        ("flows.queue:advance_queue", flows.advance_queue),
        ("flows.ledger:sync_ledger", flows.sync_ledger),
        ("tasks.jobs:run_job", tasks.run_job),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_deployment_finds_its_flow_by_the_released_module(path, function):
    assert resolve_name(f"prefect_sweep.{path}") is function
