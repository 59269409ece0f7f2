"""Keeps a search within a budget in time or core-hours, and to its `parallel`.

A job's cost is known only when it has ended. So a job may start only if the budget would hold even
if it, and every job that is live, ran to its time limit. Jobs that may not start yet wait in line.

The schedule also needs to know how many more jobs there will be. `allowance` estimates that from
what jobs have taken so far.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from prefect_sweep.core.jobs.cost import core_hours_at_limit
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.search.searches import Allowance
from prefect_sweep.core.spec.search import Search

# The race and the confirmation go in waves, each of which waits for its slowest job.
_LAST_WAVES = 5
_CAUTION = 0.9  # the share of an estimate that is relied on


@dataclass(frozen=True)
class Spending:
    """What a search has spent, and what it has committed itself to."""

    core_hours: float  # of the attempts that have ended
    seconds: float  # for which it has been going
    ended: int  # attempts
    live: Sequence[Request]  # of the attempts at the scheduler
    waiting: Sequence[Request]  # of the jobs in line, in their order
    largest: Request  # the one of its jobs so far that could cost most

    def core_hours_at_most(self) -> float:
        return self.core_hours + sum(core_hours_at_limit(each) or 0 for each in self.live)


def _fits(search: Search, spending: Spending, committed: float, request: Request) -> bool:
    """Whether a job may start, when `committed` core-hours may be spent without it."""
    budget = search.budget
    if budget.seconds and spending.seconds + (request.time or 0) > budget.seconds:
        return False
    cost = core_hours_at_limit(request) or 0
    return not budget.core_hours or committed + cost <= budget.core_hours


def admitted(search: Search, spending: Spending) -> int:
    """How many of the jobs in line may be submitted now, from its front."""
    committed = spending.core_hours_at_most()
    room = max(0, search.at_once - len(spending.live))
    for place, request in enumerate(spending.waiting[:room]):
        if not _fits(search, spending, committed, request):
            return place
        committed += core_hours_at_limit(request) or 0
    return min(room, len(spending.waiting))


def is_used_up(search: Search, spending: Spending) -> bool:
    """Whether the budget ends the search although it has unfinished jobs.

    Live jobs are stopped when the time is over, as can happen when they have queued for long. With
    none live, the budget is used up if it does not allow even the first waiting job.
    """
    if spending.live:
        return bool(search.budget.seconds and spending.seconds >= search.budget.seconds)
    return bool(spending.waiting) and admitted(search, spending) == 0


def allowance(search: Search, spending: Spending) -> Allowance:
    """Estimates how many more jobs the budget will bear, beyond those that are made already."""
    budget = search.budget
    jobs = math.inf
    if budget.core_hours:
        jobs = min(jobs, _jobs_within_core_hours(budget.core_hours, spending))
    if budget.seconds:
        jobs = min(jobs, _jobs_within_time(budget.seconds, search.at_once, spending))
    pending = len(spending.live) + len(spending.waiting)
    is_open = _fits(search, spending, spending.core_hours, spending.largest)
    return Allowance(jobs - pending, is_open)


def _jobs_within_core_hours(core_hours: float, spending: Spending) -> float:
    """Estimates how many jobs fit into the core-hours left. The last needs room for its limit."""
    at_limit = core_hours_at_limit(spending.largest) or 0
    typical = spending.core_hours / spending.ended if spending.core_hours else at_limit
    spare = core_hours - spending.core_hours - at_limit
    return 1 + _CAUTION * spare / typical


def _jobs_within_time(seconds: float, at_once: int, spending: Spending) -> float:
    """Estimates how many jobs fit into the time left. A wave is `at_once` jobs side by side."""
    limit = spending.largest.time or 0
    if spending.ended:
        wave_seconds = min(spending.seconds / spending.ended * at_once, spending.seconds)
    else:  # nothing says yet that jobs take less than their limit
        wave_seconds = limit
    spare = seconds - spending.seconds - limit
    waves = 1 + _CAUTION * spare / max(wave_seconds, 1e-3)
    return max(waves - _LAST_WAVES, waves / 2) * at_once
