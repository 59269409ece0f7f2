"""From each point's samples to speedups, winners, and the repeats that are still worth making."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from prefect_sweep.core.analysis.ranking import rank
from prefect_sweep.core.analysis.statistics import Logs, Speedup, geometric_mean, logs_of, ratio
from prefect_sweep.core.results import Winner
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain, plain

_COUNTS = re.compile(r"(?i)(omp_)?(n|n_|num_?)?(threads|nodes|cores|cpus|procs|ranks|tasks)")


@dataclass(slots=True)
class Measured:
    """A point's samples of the metric that is compared, from valid jobs alone."""

    parameters: Mapping[str, Plain]
    samples: list[float] = field(default_factory=list)
    fresh: list[float] = field(default_factory=list)  # taken to confirm a chosen winner
    invalid: bool = False  # whether any job's output was wrong
    spoilt: bool = False  # whether any job gave no sample, so that more would hardly help
    unchecked: int = 0  # jobs that succeeded, but were not compared with a baseline's output
    confirming: int = 0  # how many jobs were made for fresh samples


@dataclass(frozen=True)
class Group:
    """Points that are compared with each other: all, or those that share a baseline."""

    within: dict[str, Plain]
    members: list[int]
    baseline: int | None


def groups(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[Group]:
    base = plain(baseline_values(plan))
    found: dict[str, tuple[dict[str, Plain], list[int]]] = {}
    for index, parameters in enumerate(points):
        within = {name: v for name, v in parameters.items() if base and name not in base}
        found.setdefault(repr(sorted(within.items())), (within, []))[1].append(index)

    def is_baseline(index: int) -> bool:
        return bool(base) and all(repr(points[index].get(n)) == repr(v) for n, v in base.items())

    return [
        Group(within, members, next(filter(is_baseline, members), None))
        for within, members in found.values()
    ]


def baselines(plan: StoredPlan, points: Sequence[Mapping[str, Plain]]) -> list[int | None]:
    of = {index: group.baseline for group in groups(plan, points) for index in group.members}
    return [of[index] for index in range(len(points))]


def gain(plan: StoredPlan, ours: Sequence[float], theirs: Sequence[float]) -> Speedup | None:
    return ratio(ours, theirs) if plan.higher_is_better else ratio(theirs, ours)


def unity(samples: Sequence[float]) -> Speedup | None:
    if logs_of(samples) is None:
        return None
    return Speedup(1.0, 1.0, 1.0) if len(samples) > 1 else Speedup(1.0, None, None)


def groups_of(plan: StoredPlan, points: Sequence[Measured]) -> list[Group]:
    return groups(plan, [point.parameters for point in points])


def costs_in(plan: StoredPlan, points: Sequence[Measured], group: Group) -> dict[int, Logs]:
    if any(is_unrankable(plan, points[index]) for index in group.members):
        return {}
    valid = (index for index in group.members if not points[index].invalid)
    costs = {index: logs_of(points[index].samples, plan.higher_is_better) for index in valid}
    return {index: cost for index, cost in costs.items() if cost}


def analyse(
    plan: StoredPlan, points: Sequence[Measured]
) -> tuple[list[Speedup | None], list[Winner]]:
    speedups: list[Speedup | None] = [None] * len(points)
    winners = []
    for group in groups_of(plan, points):
        base = Measured({}) if group.baseline is None else points[group.baseline]
        for index in group.members:
            ours = points[index].samples
            speedups[index] = (
                unity(ours) if index == group.baseline else gain(plan, ours, base.samples)
            )
        if not (
            plan.seeks_winner
            and len(group.members) > 1
            and (costs := costs_in(plan, points, group))
        ):
            continue
        ranking = rank(costs)
        best, ties, confirmed = points[ranking.best], ranking.ties, None
        if len(best.fresh) > 1 and (len(base.fresh) > 1 or not base.samples):
            confirmed = True
            if ranking.best != group.baseline and group.baseline is not None:
                speedups[ranking.best] = fresh = gain(plan, best.fresh, base.fresh)
                if fresh and (fresh.low or 0) <= 1:
                    confirmed, ties = False, list(dict.fromkeys([group.baseline, *ties]))
        level = geometric_mean(best.samples if confirmed is None else best.fresh)
        tied = [dict(points[index].parameters) for index in ties]
        speedup = speedups[ranking.best]
        winners.append(Winner(group.within, dict(best.parameters), tied, level, speedup, confirmed))
    return speedups, winners


def is_unrankable(plan: StoredPlan, point: Measured) -> bool:
    """Whether it may be the best, with a value that has no logarithm."""
    return not (plan.higher_is_better or point.invalid) and min(point.samples, default=1) <= 0


def scaling_parameter(plan: StoredPlan) -> str | None:
    """The parameter that counts threads or nodes."""
    if plan.scaling:
        return plan.scaling
    asked = (plan.resources.nodes, plan.resources.tasks, plan.resources.cpus)
    used = [m[1] for text in asked if (m := re.fullmatch(r"\{\{\s*(\w+)\s*\}\}", text or ""))]
    names = [*used, *filter(_COUNTS.fullmatch, plan.parameters)]
    return next((name for name in names if len(plan.listed.get(name, ())) > 1), None)


def efficiencies(plan: StoredPlan, points: Sequence[Measured]) -> list[float | None]:
    """Each point's gain over the one with the smallest count, as a share of the ideal gain."""
    found: list[float | None] = [None] * len(points)
    name = scaling_parameter(plan) if plan.seeks_winner or plan.scaling else None
    curves: dict[str, list[tuple[float, int]]] = {}
    for index, point in enumerate(points):
        count = point.parameters.get(name or "")
        if isinstance(count, int | float) and count > 0:
            others = sorted(item for item in point.parameters.items() if item[0] != name)
            curves.setdefault(repr(others), []).append((count, index))
    for curve in curves.values():
        least, first = min(curve)
        for count, index in curve:
            sides = (logs_of(points[at].samples, plan.higher_is_better) for at in (first, index))
            before, after = sides
            if before and after:
                found[index] = math.exp(min(700, before.mean - after.mean)) * least / count
    return found
