"""How workers are sized, shared between pools, and assigned their jobs."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_sweep.core.jobs.packing import (
    SMALL_PACK,
    Workers,
    allocation,
    assign,
    few_live_jobs,
    jobs_at_once,
    share,
)
from prefect_sweep.core.jobs.request import Request


@pytest.mark.parametrize(
    ("job", "stated", "site_time", "expected"),
    [
        (Request(), {}, None, Request()),
        (Request(), {}, 1200, Request(time=1200)),
        (Request(time=60), {}, None, Request(time=660)),
        (Request(time=300), {}, None, Request(time=1800)),
        (Request(time=7200), {}, None, Request(time=10800)),
        (Request(time=60), {"time": "1h"}, 1200, Request(time=3600)),
        (Request(time=3600), {"time": "1h"}, None, Request(time=3610)),
        (Request(cpus=4, memory=100), {"cpus": 2, "memory": "1GB"}, None, Request(4, 1024)),
    ],
)
def test_what_a_worker_asks_for(job, stated, site_time, expected):
    assert allocation(job, Workers(count=1, resources=stated), site_time) == expected


@pytest.mark.parametrize(
    ("free", "needs", "expected"),
    [
        (8, {"a": 30, "b": 10}, {"a": 6, "b": 2}),
        (8, {"a": 2, "b": 1}, {"a": 2, "b": 1}),
        (4, {"a": 1, "b": 1000}, {"a": 1, "b": 3}),
        (1, {"a": 1, "b": 1000}, {"a": 1}),
        (2, {"a": 0, "b": 5}, {"b": 2}),
        (0, {"a": 5}, {}),
    ],
)
def test_free_slots_are_shared_in_proportion(free, needs, expected):
    assert share(free, needs) == expected


@given(st.integers(0, 50), st.dictionaries(st.integers(), st.integers(0, 100), max_size=6))
def test_no_more_is_shared_than_is_free_or_needed(free, needs):
    shares = share(free, needs)
    assert sum(shares.values()) <= free
    assert all(0 < count <= needs[pool] for pool, count in shares.items())


@pytest.mark.parametrize(
    ("losses", "workers", "fair", "expected"),
    [
        ([0] * 6, 2, 3, [[0, 2, 4], [1, 3, 5]]),
        ([0] * 6, 1, 3, [[0, 1, 2]]),
        ([0] * 2, 4, 1, [[0], [1]]),
        ([1] * 9, 2, 100, [[0, 2, 4, 6, 8], [1, 3, 5, 7]]),
        ([0, 2, 1, 5, 1], 4, 100, [[1], [3], [2, 4], [0]]),
        ([0, 2], 1, 100, [[1]]),
        ([], 3, 1, []),
    ],
)
def test_jobs_whose_worker_was_lost_go_first_and_in_smaller_groups(losses, workers, fair, expected):
    assert assign(losses, workers, fair) == expected


@given(st.lists(st.integers(0, 3), max_size=60), st.integers(1, 9), st.integers(1, 20))
def test_no_job_is_assigned_twice(losses, workers, fair):
    assignments = assign(losses, workers, fair)
    jobs = [job for of_worker in assignments for job in of_worker]
    assert len(jobs) == len(set(jobs))
    assert len(assignments) <= workers
    assert all(0 < len(of_worker) <= fair for of_worker in assignments)


JOB = Request(cpus=2, memory=100, gpus=1)


@pytest.mark.parametrize(
    ("job", "slots", "stated", "nodes_cores_memory_gpus", "at_once"),
    [
        (JOB, 4, {}, (1, 8, 400, 4), 4),
        (JOB, 4, {"cpus": 32, "memory": "200MB"}, (1, 32, 400, 4), 4),
        (JOB, 5, {"nodes": 2}, (2, 12, 300, 3), 5),
        (JOB, "auto", {}, (1, 2, 100, 1), 1),
        (JOB, "auto", {"cpus": 16}, (1, 16, 800, 8), 8),
        (JOB, "auto", {"cpus": 16, "gpus": 2}, (1, 16, 200, 2), 2),
        (JOB, "auto", {"nodes": 3, "memory": "450MB"}, (3, 24, 450, 4), 12),
        (Request(cpus=2, tasks=3), 2, {}, (1, 12, None, 0), 2),
        (Request(), "auto", {"tasks": 8}, (1, 8, None, 0), 8),
        (replace(JOB, alone=True), 8, {"nodes": 2}, (1, 2, 100, 1), 1),
        (replace(JOB, exclusive=True), 4, {}, (None, 2, 100, 1), 1),
        (replace(JOB, nodes=2), 4, {}, (2, 4, 100, 1), 1),
    ],
)
def test_what_a_worker_with_slots_asks_for(job, slots, stated, nodes_cores_memory_gpus, at_once):
    worker = allocation(job, Workers(count=1, slots=slots, resources=stated), None)
    assert (worker.nodes, worker.cores, worker.memory, worker.gpus) == nodes_cores_memory_gpus
    assert jobs_at_once(worker) == at_once
    assert Request.decode(worker.encode()) == worker


def test_without_slots_a_workers_request_is_stored_as_it_always_was():
    worker = allocation(JOB, Workers(count=1), None)
    assert worker.encode() == '{"cpus": 2, "memory": 100, "gpus": 1}'


@pytest.mark.parametrize(
    ("workers", "at_once"),
    [
        ({"count": 16}, 16),
        ({"count": 16, "slots": 128}, 16 * 128),
        ({"count": 2, "slots": "auto", "resources": {"nodes": 8}}, 2 * 8 * 128),
    ],
)
def test_sparing_files_leaves_no_slot_without_a_job(workers, at_once):
    assert few_live_jobs(Workers(**workers)) - SMALL_PACK > at_once
