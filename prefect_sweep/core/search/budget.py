"""Keeps a search within a budget in time or core-hours, and to its `parallel`.

A job's cost is known only when it has ended. So a job may start only if the budget would hold even
if it, and every job that is live, ran to its time limit. Jobs that may not start yet wait in line.
Choosing points needs something else, a guess at how many more jobs there will be, and that goes by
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


def is_out_of_time(search: Search, spending: Spending) -> bool:
    """Whether live jobs must be stopped, as can happen when they have queued for long."""
    return bool(search.budget.seconds and spending.seconds >= search.budget.seconds)


def allowance(search: Search, spending: Spending) -> Allowance:
    """Estimates how many more jobs the budget will bear, beyond those that are made already."""
    budget, largest = search.budget, spending.largest
    pending = len(spending.live) + len(spending.waiting)
    jobs = math.inf
    if budget.core_hours:
        at_limit = core_hours_at_limit(largest) or 0
        typical = spending.core_hours / spending.ended if spending.core_hours else at_limit
        spare = budget.core_hours - spending.core_hours - at_limit
        jobs = min(jobs, 1 + _CAUTION * spare / typical - pending)
    if budget.seconds:
        limit = largest.time or 0
        # Until a job has ended, nothing says that they take less than their limit.
        wave = spending.seconds / spending.ended * search.at_once if spending.ended else limit
        wave = min(wave, spending.seconds) if spending.ended else wave
        spare = budget.seconds - spending.seconds - limit
        waves = 1 + _CAUTION * spare / max(wave, 1e-3)
        jobs = min(jobs, max(waves - _LAST_WAVES, waves / 2) * search.at_once - pending)
    return Allowance(jobs, is_open=_fits(search, spending, spending.core_hours, largest))
