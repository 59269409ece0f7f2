"""What jobs can cost, in core-hours."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.jobs.retry import RetryPolicy, next_step


def core_hours_at_limit(request: Request) -> float | None:
    """The cost of an attempt that runs until its time limit, or None if it has none."""
    return request.cores * request.time / 3600 if request.time else None


class MostCost(NamedTuple):
    """The core-hours of some jobs that all run until their time limits."""

    once: float
    with_retries: float


def most_cost(jobs: Mapping[Request, int], retries: RetryPolicy) -> MostCost | None:
    """`jobs` says how many have each request. Returns None if any has no time limit."""
    once = with_retries = 0.0
    for request, number in jobs.items():
        if (first := core_hours_at_limit(request)) is None:
            return None
        once += number * first
        with_retries += number * (first + _of_retries(request, retries))
    return MostCost(once, with_retries)


def _of_retries(first: Request, policy: RetryPolicy) -> float:
    """The most that a job's retries cost. Those after a time limit ask for more time."""
    if not policy.causes:
        return 0
    cause = Cause.TIME_LIMIT if Cause.TIME_LIMIT in policy.causes else policy.causes[0]
    total, last = 0.0, replace(first, memory=None)
    for spent in range(policy.max):
        retry = next_step(policy, cause, spent, first, last)
        last = retry.request if retry else last
        total += core_hours_at_limit(last) or 0
    return total
