"""Says, before a sweep runs, the most that it can cost."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.jobs import packing
from prefect_sweep.core.jobs.cost import core_hours_at_limit, most_cost
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import make_request
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.wording import core_hours, count
from prefect_sweep.planning.plan import Plan

_NO_LIMIT = "its core-hours have no bound, since its jobs have no `resources.time`"


def describe_cost(plan: Plan, requests: Mapping[Request, int]) -> str:
    """Returns a sentence for the log. `requests` says how many points have each."""
    spec = plan.spec
    if spec.search:
        return _of_search(plan, spec.search, requests)
    repeats = spec.first_repeats
    if spec.adaptive:
        repeats = 2 * spec.adaptive.max  # a leader gets as many fresh samples again
    jobs = Counter({request: points * repeats for request, points in requests.items()})
    return _bound(plan, jobs)


def _bound(plan: Plan, jobs: Mapping[Request, int]) -> str:
    if (most := most_cost(_as_charged(plan, jobs), plan.spec.retries)) is None:
        return _NO_LIMIT
    text = f"it can cost at most {core_hours(most.once)}"
    if most.with_retries > most.once:
        text += f", or {core_hours(most.with_retries)} if every job used up its retries"
    if (workers := workers_of(plan.backend)) and workers.slots == "auto":
        text += ", if its workers get no more cores than they ask for"
    return text


def _as_charged(plan: Plan, jobs: Mapping[Request, int]) -> Mapping[Request, int]:
    """Counts jobs in slots by the round, which takes a whole worker however few it has."""
    workers = workers_of(plan.backend)
    if not workers:
        return jobs
    charged: Counter[Request] = Counter()
    for request, number in jobs.items():
        worker = packing.allocation(request, workers, None)
        if not worker.slots:
            charged[request] += number
            continue
        at_once = packing.jobs_at_once(worker)
        if plan.spec.search:
            at_once = min(at_once, plan.spec.search.at_once)
        charged[replace(worker, time=request.time)] += math.ceil(number / at_once)
    return charged


def _of_search(plan: Plan, search: Search, requests: Mapping[Request, int]) -> str:
    budget = search.budget
    dearest = _dearest(plan, max(requests, key=lambda each: core_hours_at_limit(each) or 0))
    limits = [count(budget.jobs, "job") if budget.jobs else "", budget.time]
    limits.append(core_hours(budget.core_hours) if budget.core_hours else "")
    text = f"searching within {' and '.join(filter(None, limits))}, {search.at_once} jobs at a time"
    firm = [budget.core_hours] if budget.core_hours else []
    if budget.seconds:
        at_once = _as_charged(plan, {dearest: search.at_once})
        cores = sum(request.cores * number for request, number in at_once.items())
        firm.append(cores * budget.seconds / 3600)
    by_jobs = None
    if budget.jobs:
        by_jobs = most_cost(_as_charged(plan, {dearest: budget.jobs}), plan.spec.retries)
    if firm and not (by_jobs and by_jobs.with_retries < min(firm)):
        return f"{text}; it can cost at most {core_hours(min(firm))}"
    return f"{text}; {_bound(plan, {dearest: budget.jobs or 0})}"


def _dearest(plan: Plan, request: Request) -> Request:
    """The most cores and time that a searched point asks for, as far as its values show."""
    spec = plan.spec
    values = {name: listed[0] for name, listed in spec.listed.items()}
    for name, listed in spec.listed.items():
        for value in listed:
            try:
                other = make_request(spec, plan.backend, values | {name: value}, None)
            except SpecIssue:
                continue
            if (other.cores, other.time or 0) > (request.cores, request.time or 0):
                values[name] = value
                request = replace(other, time=max(other.time or 0, request.time or 0) or None)
    return request
