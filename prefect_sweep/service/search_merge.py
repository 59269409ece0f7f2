"""Decides what a call with a `search` keeps of the run that it continues.

A point stays if the spec still makes it in the same way, and it still lies in the space. Its jobs
then count towards the budget, and teach the search as before. Those that failed stay failed.
"""

from dataclasses import dataclass

from sqlalchemy import Connection

from prefect_sweep.core.errors import SpecIssue, UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.search.schedule import fewest_rounds
from prefect_sweep.core.search.searches import Tried, spaces_of
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Parameters
from prefect_sweep.core.wording import count
from prefect_sweep.planning.plan import Plan
from prefect_sweep.planning.search_points import SearchPoints
from prefect_sweep.store import merge, searches, views
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import jobs


@dataclass(frozen=True)
class Continuation:
    """How a call goes on with the search that its run holds, if any."""

    kept: list[Point]  # as the call's plan makes them
    first: list[Point]  # those that the search starts with, and that the run lacks
    reopens: bool  # whether the winner is to be chosen and confirmed anew
    to_requeue: list[int]


def continuation(connection: Connection, plan: Plan, run: Run) -> Continuation:
    """`run` is as it was before the call. Raises UsageError if the budget cannot bear an edit."""
    maker, search = plan.search_points, plan.spec.search
    assert maker
    assert search
    tried = searches.tried(connection, run)
    kept: dict[int, Point] = {}
    for old in merge.current_points(connection, run.id):
        point = _made_again(maker, old.parameters) if old.id in tried else None
        if point and point.digest == old.digest:
            kept[old.id] = point
    digests = {point.digest for point in kept.values()}
    first = [point for point in plan.points() if point.digest not in digests]
    if not plan.spec.baseline:  # a drawn point only gets a search going
        going = [maker.case_of(point.parameters) for point in kept.values()]
        first = [point for point in first if maker.case_of(point.parameters) not in going]
    spent = sum(len(tried[point_id].jobs) for point_id in kept)
    needed = spent + len(first) * plan.spec.first_repeats
    if first and search.budget.jobs and needed > search.budget.jobs:
        raise UsageError(
            f"{plan.name} has spent {count(spent, 'job')} of its budget, and this edit needs "
            "more. Raise `search.budget`, or start anew with --fresh."
        )
    has_lost_points = len(kept) < len(tried)
    return Continuation(
        kept=list(kept.values()),
        first=first,
        reopens=has_lost_points or _asks_anew(run.plan, plan.stored, spent, len(maker.cases)),
        to_requeue=_to_requeue(connection, run, plan.stored, [tried[each] for each in kept]),
    )


def _made_again(maker: SearchPoints, values: Parameters) -> Point | None:
    """The point with these values, if it is the baseline or lies in the space."""
    plan, case = maker.plan, maker.case_of(values)
    if case is None or values.keys() != plan.parameters.keys():
        return None
    [space] = [space for space in spaces_of(plan, maker.others) if case.values in space.cases]
    try:
        if values == {**case.values, **(plan.baseline or {})} or space.position(values) is not None:
            return maker.point(values)[0]
    except SpecIssue:
        pass
    return None


def _asks_anew(old: StoredPlan, new: StoredPlan, spent: int, cases: int) -> bool:
    """Whether the winner that was confirmed under the old plan may not be the new one's."""
    assert new.search

    def question(plan: StoredPlan) -> object:
        return plan.compare, plan.higher_is_better, plan.baseline, plan.across, plan.match_rule

    if not old.search or question(old) != question(new):
        return True
    if (old.search.budget, old.search.parameters) == (new.search.budget, new.search.parameters):
        return False
    # With too few jobs left, reopening would discard its confirmation and not pay for another.
    fewest = fewest_rounds(bool(new.baseline)) * cases * new.first_repeats
    return not new.search.budget.jobs or new.search.budget.jobs - spent >= fewest


def _to_requeue(connection: Connection, run: Run, plan: StoredPlan, kept: list[Tried]) -> list[int]:
    """The jobs that a user has cancelled, and the failures that have kept the search from going."""
    if not run.finished_at:  # picking up a run must not undo a cancel
        return []
    numbers = searches.cancelled_by_user(connection, run)
    failed = set(views.numbers_where(connection, run.id, jobs.c.state == State.FAILED))
    has_success = any(point.measured.samples for point in kept)
    for point in kept:
        is_baseline = plan.baseline and plan.baseline.items() <= point.values.items()
        if is_baseline or not has_success:
            numbers += failed.intersection(point.jobs)
    return numbers
