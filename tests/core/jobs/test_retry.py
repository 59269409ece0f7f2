import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.retry import next_step

ASKED = Request(memory=1000, time=60)


def requests_after(cause, **keys):
    policy, granted = Sweep(command="x", **keys).retries, []
    while retry := next_step(policy, Cause(cause), len(granted), ASKED, (granted or [ASKED])[-1]):
        granted.append(retry.request)
    return granted


@pytest.mark.parametrize(
    ("causes", "by_default", "with_three"),
    [
        (["node_failure", "preempted", "lost", "held"], 2, 3),
        (["out_of_memory", "time_limit"], 0, 3),
        (["exit_code", "signal", "missing_output", "invalid_output"], 0, 3),
        (["rejected", "build"], 0, 0),
    ],
)
def test_the_retry_table(causes, by_default, with_three):
    for cause in causes:
        assert len(requests_after(cause)) == by_default
        assert len(requests_after(cause, retries=3)) == with_three
        assert requests_after(cause, retries=0) == []


def test_memory_doubles_until_it_cannot_grow():
    assert [r.memory for r in requests_after("out_of_memory", retries=9)] == [2000, 4000, 8000]


def test_the_long_form():
    retries = {
        "max": 3,
        "causes": ["out_of_memory", "time_limit"],
        "memory": {"factor": 1.5, "limit": "2000MB"},
        "time": {"factor": 3, "limit": "5m"},
    }
    assert [r.memory for r in requests_after("out_of_memory", retries=retries)] == [1500, 2000]
    assert [r.time for r in requests_after("time_limit", retries=retries)] == [180, 300, 300]
    assert requests_after("lost", retries=retries) == []
