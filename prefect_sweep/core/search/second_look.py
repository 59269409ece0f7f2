"""Measures suspected regressions again, before anyone is alerted."""

from collections.abc import Callable, Sequence

from prefect_sweep.core.analysis.changes import Change
from prefect_sweep.core.analysis.groups import Measured, key_of
from prefect_sweep.core.search.strategy import MoreRepeats, Proposal, Purpose
from prefect_sweep.core.stored_plan import StoredPlan

_FEWEST_JOBS = 3

# Compares the run's points with its earlier runs.
Judge = Callable[[Sequence[Measured]], Sequence[Change]]


class SecondLook:
    """The `Strategy` that gives each suspect one more round of jobs.

    A point is a suspect partly because its samples were unlucky, or a passing disturbance hit them.
    New samples have no such bias, so `analysis/regressions.py` judges them on their own.
    """

    def __init__(self, plan: StoredPlan, judge: Judge) -> None:
        self._jobs = max(_FEWEST_JOBS, plan.first_repeats)
        self._judge = judge

    def propose(self, points: Sequence[Measured]) -> Proposal | None:
        """Returns jobs for the suspects that have had none, or None if there is no such point."""
        changes = self._judge(points)
        suspects = {key_of(each.parameters) for each in changes if each.verdict == "regression"}
        repeats = [
            MoreRepeats(index, self._jobs, Purpose.SECOND_LOOK)
            for index, point in enumerate(points)
            if key_of(point.parameters) in suspects and not point.second_look_jobs
        ]
        return Proposal(repeats, "to check a suspected regression") if repeats else None
