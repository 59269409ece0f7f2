"""Repeats the points that could still win, and then confirms the winner on fresh samples.

Each group of points goes through two phases. First, round after round, the points that the leader
does not clearly beat get more samples, until they are precise enough or at the limit. Then the
leader and the baseline get one round of *fresh* samples, which played no part in the choice.
`analysis/ranking.py` has the statistics of both.
"""

from collections.abc import Mapping, Sequence

from prefect_sweep.core.analysis.ranking import confirmations, next_round, rank
from prefect_sweep.core.analysis.speedups import Group, Measured, costs_in, groups_of
from prefect_sweep.core.analysis.statistics import Logs
from prefect_sweep.core.search.strategy import MoreRepeats, Proposal
from prefect_sweep.core.spec.measuring import Adaptive
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.units import parse_percent


class AdaptiveRepeats:
    """The `Strategy` of `repeats: {min, max, precision}`."""

    def __init__(self, plan: StoredPlan, settings: Adaptive) -> None:
        self._plan = plan
        self._most = settings.max
        self._precision = parse_percent(settings.precision)

    def propose(self, points: Sequence[Measured]) -> Proposal | None:
        """Returns the next round of jobs for all groups, or None once none needs more."""
        repeats: list[MoreRepeats] = []
        for group in groups_of(self._plan, points):
            if costs := costs_in(self._plan, points, group):
                repeats += self._narrow(points, group, costs) or self._confirm(points, group, costs)
        if not repeats:
            return None
        if all(repeat.confirms for repeat in repeats):
            return Proposal(repeats, "to confirm the winner")
        return Proposal(repeats, "for more precision")

    def _narrow(
        self, points: Sequence[Measured], group: Group, costs: Mapping[int, Logs]
    ) -> list[MoreRepeats]:
        """Asks for more samples of the contenders whose intervals are still too wide."""
        wanted = next_round(costs, group.baseline, self._most, self._precision)
        return [
            MoreRepeats(point, jobs, confirms=False)
            for point, jobs in wanted.items()
            if not points[point].lacks_samples
        ]

    def _confirm(
        self, points: Sequence[Measured], group: Group, costs: Mapping[int, Logs]
    ) -> list[MoreRepeats]:
        """Asks for fresh samples of the leader and the baseline, unless they have had them.

        The leader was chosen for its good samples, so those flatter it.
        """
        if len(costs) < 2:
            return []
        pair = [rank(costs).best]
        baseline = group.baseline
        if baseline is not None and baseline in costs and baseline not in pair:
            pair.append(baseline)
        jobs = confirmations(costs, pair, self._most, self._precision)
        return [
            MoreRepeats(point, jobs, confirms=True)
            for point in pair
            if not (points[point].confirming_jobs or points[point].lacks_samples)
        ]
