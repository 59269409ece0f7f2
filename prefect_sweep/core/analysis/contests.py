"""Who competes with whom for the win, and who wins.

As a rule each point of a group is a *contender*. In a suite (`across: kernel`) a contender is a
*configuration*: the points that differ only in their *case*, such as `-O3` on every kernel. Its
figures are means over those cases. A single point is just a contender with one case, so ranking,
adaptive repeats and the confirmation of a winner work alike for both.

`statistics.py` explains the scales and intervals, and `ranking.py` the choice of a leader.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from prefect_sweep.core.analysis.groups import Group, Measured, case_names, groups, key_of, without
from prefect_sweep.core.analysis.ranking import Ranking, rank, ties_with
from prefect_sweep.core.analysis.statistics import (
    Estimate,
    Moments,
    Scale,
    Speedup,
    as_ratio,
    average,
)
from prefect_sweep.core.results import Winner
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain


@dataclass(frozen=True)
class Contender:
    """One point, or one configuration of a suite."""

    parameters: dict[str, Plain]
    cases: dict[int, Measured]  # its points, by their indices in the list of all points
    lacks_case: bool = False  # whether it has no sample of a case that a rival has measured

    @property
    def can_win(self) -> bool:
        return self.is_measured and all(point.can_win for point in self.cases.values())

    @property
    def is_measured(self) -> bool:
        """Whether it has samples of every case."""
        points = self.cases.values()
        return bool(points) and not self.lacks_case and all(point.samples for point in points)

    @property
    def has_fresh_samples(self) -> bool:
        return self.is_measured and all(len(point.fresh) > 1 for point in self.cases.values())

    @cached_property
    def scale(self) -> Scale:
        points = self.cases.values()
        return Scale.for_samples(each for point in points for each in point.samples + point.fresh)

    def moments(self, scale: Scale, fresh: bool = False) -> Moments:
        """Its mean over its cases, from their first samples or else their fresh ones."""
        points = self.cases.values()
        return average([scale.moments(point.fresh if fresh else point.samples) for point in points])


@dataclass(frozen=True)
class Contest:
    """Contenders that are compared with each other. They are named by their indices."""

    within: dict[str, Plain]  # the values that they share
    contenders: list[Contender]
    baseline: int | None
    higher_is_better: bool
    is_search: bool = False

    @cached_property
    def scale(self) -> Scale:
        """Linear if the baseline or any that can win needs that, as all are ranked on one scale.

        A time of 0 from a contender that is out of the running must not change how the rest rank.
        """
        for index, contender in enumerate(self.contenders):
            counts = contender.can_win or (index == self.baseline and contender.is_measured)
            if counts and contender.scale is Scale.LINEAR:
                return Scale.LINEAR
        return Scale.LOGARITHMIC

    def _scale_for(self, contender: Contender) -> Scale:
        """The contest's scale, unless this contender's own samples do not fit it."""
        return self.scale if contender.scale is Scale.LOGARITHMIC else Scale.LINEAR

    @cached_property
    def costs(self) -> dict[int, Moments]:
        """The moments of the contenders that can win, with the sign that makes lower better."""
        costs = {}
        for index, contender in enumerate(self.contenders):
            if contender.can_win:
                moments = contender.moments(self.scale)
                costs[index] = moments.negated() if self.higher_is_better else moments
        return costs

    def level(self, index: int, fresh: bool = False) -> Estimate | None:
        """A contender's mean: geometric or, on a linear scale, arithmetic."""
        contender = self.contenders[index]
        if not contender.is_measured:
            return None
        scale = self._scale_for(contender)
        return scale.level(contender.moments(scale, fresh))

    def speedup(self, index: int, fresh: bool = False) -> Speedup | None:
        """How many times better a contender is than the baseline, if both are positive."""
        if not (pair := self._pair(index)) or any(each.scale is Scale.LINEAR for each in pair):
            return None
        above, below = pair if self.higher_is_better else reversed(pair)
        return as_ratio(_gap(Scale.LOGARITHMIC, above, below, fresh))

    def difference(self, index: int, fresh: bool = False) -> Estimate | None:
        """A contender's mean less the baseline's, where it is on the linear scale."""
        if (pair := self._pair(index)) and self._scale_for(pair[0]) is Scale.LINEAR:
            return _gap(Scale.LINEAR, *pair, fresh)
        return None

    def _pair(self, index: int) -> tuple[Contender, Contender] | None:
        """A contender and the baseline, if both are measured."""
        if self.baseline is None:
            return None
        pair = self.contenders[index], self.contenders[self.baseline]
        return pair if all(each.is_measured for each in pair) else None

    def winner(self) -> Winner | None:
        """Describes the leader, unless it has no rival or no contender can win.

        The best of many noisy results is likely to have been lucky, so the samples that ranked it
        flatter it (the "winner's curse"). Where there are fresh samples, its figures come from them
        alone. It is then confirmed, unless they allow that it is no better than the baseline.
        """
        if len(self.contenders) < 2 or not self.costs:
            return None
        ranking = self._ranking_of_search() if self.is_search else rank(self.costs)
        best, ties = ranking.best, ranking.ties
        fresh = all(each.has_fresh_samples for each in self._pair(best) or [self.contenders[best]])
        confirmed = True if fresh else None
        if fresh and self.baseline is not None and self._fails_against_baseline(best):
            confirmed = False
            ties = list(dict.fromkeys([self.baseline, *ties]))
        return Winner(
            within=self.within,
            parameters=self.contenders[best].parameters,
            ties=[self.contenders[index].parameters for index in ties],
            level=self.level(best, fresh),
            speedup=self.speedup(best, fresh),
            confirmed=confirmed,
            difference=self.difference(best, fresh),
        )

    def _ranking_of_search(self) -> Ranking[int]:
        """A search's leader is the one that it chose to confirm, and not the luckiest of all.

        Only a rival that has raced can tie with it, since one sample can be told from nothing.
        """
        chosen = [
            index
            for index, contender in enumerate(self.contenders)
            if any(point.confirming_jobs for point in contender.cases.values())
        ]
        chosen = [index for index in chosen if index != self.baseline] or chosen
        raced = {index: cost for index, cost in self.costs.items() if cost.sd is not None}
        best = chosen[0] if chosen and chosen[0] in self.costs else rank(raced or self.costs).best
        leader = self.costs[best]
        if self.contenders[best].has_fresh_samples:
            leader = self.contenders[best].moments(self.scale, fresh=True)
            leader = leader.negated() if self.higher_is_better else leader
        rivals = {index: raced[index] for index in raced if index not in (best, self.baseline)}
        return Ranking(best, ties_with(leader, rivals))

    def _fails_against_baseline(self, best: int) -> bool:
        """Whether the leader's fresh samples allow that it is no better than the baseline."""
        if best == self.baseline:
            return False
        if difference := self.difference(best, fresh=True):
            if self.higher_is_better:
                return difference.low is None or difference.low <= 0
            return difference.high is None or difference.high >= 0
        speedup = self.speedup(best, fresh=True)
        return speedup is not None and (speedup.low is None or speedup.low <= 1)


def _gap(scale: Scale, one: Contender, other: Contender, fresh: bool) -> Estimate:
    """The ratio or the difference of two contenders' means."""
    moments = one.moments(scale, fresh)
    if one is other:  # exactly no gap; Welch's method would take them for two experiments
        return scale.estimate(0.0, None if moments.sd is None else 0.0)
    return scale.gap(moments, other.moments(scale, fresh))


def _contest(
    plan: StoredPlan, within: dict[str, Plain], contenders: list[Contender], baseline: int | None
) -> Contest:
    return Contest(within, contenders, baseline, plan.higher_is_better, bool(plan.search))


def point_contests(plan: StoredPlan, points: Sequence[Measured]) -> list[Contest]:
    """Returns a contest between the points of each group."""
    contests = []
    for group in groups(plan, [point.parameters for point in points]):
        contenders = [
            Contender(dict(points[index].parameters), {index: points[index]})
            for index in group.members
        ]
        baseline = None if group.baseline is None else group.members.index(group.baseline)
        contests.append(_contest(plan, group.within, contenders, baseline))
    return contests


def suite_contests(plan: StoredPlan, points: Sequence[Measured]) -> list[Contest]:
    """Returns the contest between a suite's configurations.

    There are several if a parameter is neither in the baseline nor one of the cases.
    """
    parameters = [point.parameters for point in points]
    names = case_names(plan, parameters)
    suites: dict[str, list[Group]] = {}
    for case in groups(plan, parameters):
        suites.setdefault(key_of(without(case.within, names)), []).append(case)
    return [_suite_contest(plan, points, cases, names) for cases in suites.values()]


def _suite_contest(
    plan: StoredPlan, points: Sequence[Measured], cases: Sequence[Group], names: Sequence[str]
) -> Contest:
    """A case that no configuration has measured is left out. Every other must be there for all."""
    configurations: dict[str, tuple[dict[str, Plain], dict[int, Measured]]] = {}
    baseline_key = None
    counted = 0
    for case in cases:
        counts = any(points[index].samples for index in case.members)
        if counts:
            counted += 1
        for index in case.members:
            values = without(points[index].parameters, names)
            _, own_points = configurations.setdefault(key_of(values), (values, {}))
            if counts and points[index].samples:
                own_points[index] = points[index]
            if index == case.baseline:
                baseline_key = key_of(values)
    contenders = [
        Contender(values, own_points, lacks_case=len(own_points) < counted)
        for values, own_points in configurations.values()
    ]
    baseline = list(configurations).index(baseline_key) if baseline_key else None
    return _contest(plan, without(cases[0].within, names), contenders, baseline)


def deciding_contests(plan: StoredPlan, points: Sequence[Measured]) -> list[Contest]:
    """Returns the contests whose winners are the sweep's answer."""
    return suite_contests(plan, points) if plan.across else point_contests(plan, points)
