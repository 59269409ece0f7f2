"""Repeats the points that could still win, and then confirms the winner on fresh samples.

Each contest (`analysis/contests.py`) goes through two phases. First, round after round, the
contenders that the leader does not clearly beat get more samples, until they are precise enough or
at the limit. Then the leader and the baseline get one round of *fresh* samples, which played no
part in the choice. `analysis/ranking.py` has the statistics of both.
"""

import math
from collections.abc import Sequence

from prefect_sweep.core.analysis.contests import Contest, deciding_contests
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.ranking import confirmations, next_round, rank
from prefect_sweep.core.analysis.statistics import Scale
from prefect_sweep.core.search.strategy import MoreRepeats, Proposal, Purpose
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
        """Returns the next round of jobs for all contests, or None once none needs more."""
        repeats: list[MoreRepeats] = []
        for contest in deciding_contests(self._plan, points):
            if contest.costs:
                repeats += self._narrow(contest) or self._confirm(contest)
        if not repeats:
            return None
        if all(repeat.purpose is Purpose.CONFIRMATION for repeat in repeats):
            return Proposal(repeats, "to confirm the winner")
        return Proposal(repeats, "for more precision")

    def _widest_margin(self, contest: Contest) -> float:
        """The precision on the contest's scale.

        On the linear one it is a share of the largest mean, since the leader's own may well be 0.
        """
        if contest.scale is Scale.LOGARITHMIC:
            return math.log1p(self._precision)
        return self._precision * max(abs(cost.mean) for cost in contest.costs.values())

    def _narrow(self, contest: Contest) -> list[MoreRepeats]:
        """Asks for more samples of the contenders whose intervals are still too wide."""
        widest, racing = self._widest_margin(contest), self._plan.seeks_winner
        wanted = next_round(contest.costs, contest.baseline, self._most, widest, racing=racing)
        repeats = []
        for contender, more in wanted.items():
            total = contest.costs[contender].n + more
            cases = contest.contenders[contender].cases
            if not any(point.lacks_samples for point in cases.values()):
                repeats += [
                    MoreRepeats(index, total - len(point.samples), Purpose.SAMPLE)
                    for index, point in cases.items()
                    if total > len(point.samples)
                ]
        return repeats

    def _confirm(self, contest: Contest) -> list[MoreRepeats]:
        """Asks for fresh samples of the leader and the baseline, unless they have had them.

        The leader was chosen for its good samples, so those flatter it.
        """
        costs, baseline = contest.costs, contest.baseline
        if len(costs) < 2 or not self._plan.seeks_winner:
            return []
        pair = [rank(costs).best]
        if baseline is not None and baseline in costs and baseline not in pair:
            pair.append(baseline)
        jobs = confirmations(costs, pair, self._most, self._widest_margin(contest))
        return [
            MoreRepeats(index, jobs, Purpose.CONFIRMATION)
            for contender in pair
            for index, point in contest.contenders[contender].cases.items()
            if not (point.confirming_jobs or point.lacks_samples)
        ]
