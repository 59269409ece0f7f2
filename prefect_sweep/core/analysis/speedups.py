"""From each point's samples to speedups, winners and parallel efficiencies.

`statistics.py` explains the ratios and their intervals, and `ranking.py` the choice of a leader.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from prefect_sweep.core.analysis.ranking import Ranking, rank
from prefect_sweep.core.analysis.statistics import Logs, Speedup, geometric_mean, logs_of, ratio
from prefect_sweep.core.results import Winner
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, plain

# Names of parameters that count processors, such as `threads`, `n_cores` and `OMP_NUM_THREADS`.
_COUNTS = re.compile(r"(?i)(omp_)?(n|n_|num_?)?(threads|nodes|cores|cpus|procs|ranks|tasks)")


@dataclass(slots=True)
class Measured:
    """A point's samples of the metric that is compared, from valid jobs alone."""

    parameters: Mapping[str, Plain]
    samples: list[float] = field(default_factory=list)
    fresh: list[float] = field(default_factory=list)  # taken to confirm a chosen winner
    invalid: bool = False  # whether any job's output was wrong
    lacks_samples: bool = (
        False  # whether any job gave no sample, so that more jobs would hardly help
    )
    unchecked: int = 0  # jobs that succeeded, but were not compared with a baseline's output
    confirming_jobs: int = 0  # how many jobs were made for fresh samples


@dataclass(frozen=True)
class Group:
    """Points that are compared with each other: all, or those that share a baseline."""

    within: dict[str, Plain]  # the values that they share, of parameters that the baseline omits
    members: list[int]  # indices into the list of all points
    baseline: int | None  # the index of the member that is the baseline, if one is


def groups(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[Group]:
    """Divides points, given by their parameters, into those that are compared with each other.

    A baseline may name only some parameters. With `baseline: {threads: 1}` and a second parameter
    `size`, there is a group for each size, with a baseline of its own. Without a baseline, all
    points are one group.
    """
    base = plain(baseline_values(plan))
    if not base:
        return [Group({}, list(range(len(points))), None)] if points else []
    # Values are compared by `repr`, since a list cannot be a key, and 1 and 1.0 are two points.
    found: dict[str, tuple[dict[str, Plain], list[int]]] = {}
    for index, parameters in enumerate(points):
        within = {name: value for name, value in parameters.items() if name not in base}
        _, members = found.setdefault(repr(sorted(within.items())), (within, []))
        members.append(index)

    def is_baseline(index: int) -> bool:
        return all(repr(points[index].get(name)) == repr(value) for name, value in base.items())

    return [
        Group(within, members, next(filter(is_baseline, members), None))
        for within, members in found.values()
    ]


def baselines(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[int | None]:
    """Returns the index of each point's baseline, or None for a point that has none."""
    found = {index: group.baseline for group in groups(plan, points) for index in group.members}
    return [found[index] for index in range(len(points))]


def gain(plan: StoredPlan, ours: Sequence[float], theirs: Sequence[float]) -> Speedup | None:
    """Returns how many times better our samples are than theirs, whichever way is better."""
    return ratio(ours, theirs) if plan.higher_is_better else ratio(theirs, ours)


def baseline_speedup(samples: Sequence[float]) -> Speedup | None:
    """Returns a baseline's speedup over itself: exactly 1, or None if its samples allow no ratio.

    `ratio` would take the same samples for two experiments, and give an interval around 1.
    """
    if logs_of(samples) is None:
        return None
    return Speedup(1.0, 1.0, 1.0) if len(samples) > 1 else Speedup(1.0, None, None)


def groups_of(plan: StoredPlan, points: Sequence[Measured]) -> list[Group]:
    """Returns the `groups` of measured points."""
    return groups(plan, [point.parameters for point in points])


def costs_in(plan: StoredPlan, points: Sequence[Measured], group: Group) -> dict[int, Logs]:
    """Returns the costs, by index, of those points in a group that can be ranked.

    Points with a wrong output or without usable samples are left out. If any point `is_unrankable`,
    the result is empty, so that a worse point does not win in its stead.
    """
    if any(is_unrankable(plan, points[index]) for index in group.members):
        return {}
    valid = (index for index in group.members if not points[index].invalid)
    costs = {index: logs_of(points[index].samples, plan.higher_is_better) for index in valid}
    return {index: cost for index, cost in costs.items() if cost}


def analyse(
    plan: StoredPlan, points: Sequence[Measured]
) -> tuple[list[Speedup | None], list[Winner]]:
    """Returns each point's speedup over its baseline, and the winner of each group that has one."""
    speedups: list[Speedup | None] = [None] * len(points)
    winners = []
    for group in groups_of(plan, points):
        base = Measured({}) if group.baseline is None else points[group.baseline]
        for index in group.members:
            if index == group.baseline:
                speedups[index] = baseline_speedup(base.samples)
            else:
                speedups[index] = gain(plan, points[index].samples, base.samples)
        if not plan.seeks_winner or len(group.members) < 2:
            continue
        if costs := costs_in(plan, points, group):
            ranking = rank(costs)
            winner = _winner(plan, points, group, ranking, speedups[ranking.best])
            speedups[ranking.best] = winner.speedup
            winners.append(winner)
    return speedups, winners


def _winner(
    plan: StoredPlan,
    points: Sequence[Measured],
    group: Group,
    ranking: Ranking[int],
    speedup: Speedup | None,
) -> Winner:
    """Describes a group's leader, whose speedup on the samples that ranked it is `speedup`.

    The best of many noisy results is likely to have been lucky, so those samples flatter it (the
    "winner's curse"). Where there are fresh samples, its figures come from them alone. It is then
    confirmed, unless their interval allows that it is no better than the baseline.
    """
    best = points[ranking.best]
    base = Measured({}) if group.baseline is None else points[group.baseline]
    has_fresh_samples = len(best.fresh) > 1 and (len(base.fresh) > 1 or not base.samples)
    ties = ranking.ties
    confirmed = None
    if has_fresh_samples:
        confirmed = True
        if group.baseline is not None and ranking.best != group.baseline:
            speedup = gain(plan, best.fresh, base.fresh)
            if speedup and (speedup.low is None or speedup.low <= 1):
                confirmed = False
                ties = list(dict.fromkeys([group.baseline, *ties]))
    level = geometric_mean(best.fresh if has_fresh_samples else best.samples)
    tied = [dict(points[index].parameters) for index in ties]
    return Winner(group.within, dict(best.parameters), tied, level, speedup, confirmed)


def is_unrankable(plan: StoredPlan, point: Measured) -> bool:
    """Returns whether a point may be the best, yet has a sample that has no logarithm."""
    if plan.higher_is_better or point.invalid:
        return False
    return any(sample <= 0 for sample in point.samples)


def scaling_parameter(plan: StoredPlan) -> str | None:
    """Returns the name of the parameter that counts threads or nodes, if there is one.

    It is the spec's `scaling`, or else the first varied parameter that the request for nodes, tasks
    or CPUs is set to, or else the first that is named like a count.
    """
    if plan.scaling:
        return plan.scaling
    asked = (plan.resources.nodes, plan.resources.tasks, plan.resources.cpus)
    matches = (re.fullmatch(r"\{\{\s*(\w+)\s*\}\}", text) for text in asked if text)
    names = [match[1] for match in matches if match]
    names += [name for name in plan.parameters if _COUNTS.fullmatch(name)]
    return next((name for name in names if len(plan.listed.get(name, ())) > 1), None)


def efficiencies(plan: StoredPlan, points: Sequence[Measured]) -> list[float | None]:
    """Returns each point's parallel efficiency, or None where it has none.

    That is its gain over the point that differs only in having the smallest count, divided by the
    ratio of their counts. Four times the threads at twice the speed is 0.5.
    """
    found: list[float | None] = [None] * len(points)
    name = scaling_parameter(plan) if plan.seeks_winner or plan.scaling else None
    # A curve is the points that differ only in their count, each as that count and its index.
    curves: dict[str, list[tuple[float, int]]] = {}
    for index, point in enumerate(points):
        count = point.parameters.get(name or "")
        if isinstance(count, int | float) and count > 0:
            others = sorted(item for item in point.parameters.items() if item[0] != name)
            curves.setdefault(repr(others), []).append((count, index))
    for curve in curves.values():
        least, first = min(curve)
        before = logs_of(points[first].samples, plan.higher_is_better)
        for count, index in curve:
            after = logs_of(points[index].samples, plan.higher_is_better)
            if before and after:
                # `exp` overflows a little above 700.
                found[index] = math.exp(min(700, before.mean - after.mean)) * least / count
    return found
