"""From each point's samples to speedups, winners, and the repeats that are still worth making."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from prefect_sweep.core.analysis.ranking import confirmations, next_round, rank
from prefect_sweep.core.analysis.statistics import Logs, Speedup, geometric_mean, logs_of, ratio
from prefect_sweep.core.results import Winner
from prefect_sweep.core.spec.measuring import Adaptive
from prefect_sweep.core.spec.sweep import Sweep, baseline_values
from prefect_sweep.core.units import parse_percent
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


def groups(spec: Sweep, points: Sequence[Mapping[str, Plain]]) -> list[Group]:
    base = plain(baseline_values(spec))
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


def baselines(spec: Sweep, points: Sequence[Mapping[str, Plain]]) -> list[int | None]:
    of = {index: group.baseline for group in groups(spec, points) for index in group.members}
    return [of[index] for index in range(len(points))]


def gain(spec: Sweep, ours: Sequence[float], theirs: Sequence[float]) -> Speedup | None:
    return ratio(ours, theirs) if spec.higher_is_better else ratio(theirs, ours)


def unity(samples: Sequence[float]) -> Speedup | None:
    if logs_of(samples) is None:
        return None
    return Speedup(1.0, 1.0, 1.0) if len(samples) > 1 else Speedup(1.0, None, None)


def _groups(spec: Sweep, points: Sequence[Measured]) -> list[Group]:
    return groups(spec, [point.parameters for point in points])


def _costs(spec: Sweep, points: Sequence[Measured], group: Group) -> dict[int, Logs]:
    if any(is_unrankable(spec, points[index]) for index in group.members):
        return {}
    valid = (index for index in group.members if not points[index].invalid)
    costs = {index: logs_of(points[index].samples, spec.higher_is_better) for index in valid}
    return {index: cost for index, cost in costs.items() if cost}


def analyse(spec: Sweep, points: Sequence[Measured]) -> tuple[list[Speedup | None], list[Winner]]:
    speedups: list[Speedup | None] = [None] * len(points)
    winners = []
    for group in _groups(spec, points):
        base = Measured({}) if group.baseline is None else points[group.baseline]
        for index in group.members:
            ours = points[index].samples
            speedups[index] = (
                unity(ours) if index == group.baseline else gain(spec, ours, base.samples)
            )
        if not (
            spec.seeks_winner and len(group.members) > 1 and (costs := _costs(spec, points, group))
        ):
            continue
        ranking = rank(costs)
        best, ties, confirmed = points[ranking.best], ranking.ties, None
        if len(best.fresh) > 1 and (len(base.fresh) > 1 or not base.samples):
            confirmed = True
            if ranking.best != group.baseline and group.baseline is not None:
                speedups[ranking.best] = fresh = gain(spec, best.fresh, base.fresh)
                if fresh and (fresh.low or 0) <= 1:
                    confirmed, ties = False, list(dict.fromkeys([group.baseline, *ties]))
        level = geometric_mean(best.samples if confirmed is None else best.fresh)
        tied = [dict(points[index].parameters) for index in ties]
        speedup = speedups[ranking.best]
        winners.append(Winner(group.within, dict(best.parameters), tied, level, speedup, confirmed))
    return speedups, winners


def is_unrankable(spec: Sweep, point: Measured) -> bool:
    """Whether it may be the best, with a value that has no logarithm."""
    return not (spec.higher_is_better or point.invalid) and min(point.samples, default=1) <= 0


def further_jobs(
    spec: Sweep, adaptive: Adaptive, points: Sequence[Measured]
) -> Iterator[tuple[int, int, bool]]:
    """For the next round: points, how many jobs each gets, and whether those are to confirm."""
    precision = parse_percent(adaptive.precision)
    for group in _groups(spec, points):
        if not (costs := _costs(spec, points, group)):
            continue
        wanted = next_round(costs, group.baseline, adaptive.max, precision)
        if wanted := {index: more for index, more in wanted.items() if not points[index].spoilt}:
            yield from ((index, more, False) for index, more in wanted.items())
            continue
        pair = [
            at
            for at in dict.fromkeys([rank(costs).best, group.baseline])
            if at is not None and at in costs
        ]
        more = confirmations(costs, pair, adaptive.max, precision)
        for index in pair if len(costs) > 1 else ():
            if not (points[index].confirming or points[index].spoilt):
                yield index, more, True


def scaling_parameter(spec: Sweep) -> str | None:
    """The parameter that counts threads or nodes."""
    if spec.scaling:
        return spec.scaling
    asked = (spec.resources.nodes, spec.resources.tasks, spec.resources.cpus)
    used = [m[1] for text in asked if (m := re.fullmatch(r"\{\{\s*(\w+)\s*\}\}", text or ""))]
    names = [*used, *filter(_COUNTS.fullmatch, spec.parameters)]
    return next((name for name in names if len(spec.listed.get(name, ())) > 1), None)


def efficiencies(spec: Sweep, points: Sequence[Measured]) -> list[float | None]:
    """Each point's gain over the one with the smallest count, as a share of the ideal gain."""
    found: list[float | None] = [None] * len(points)
    name = scaling_parameter(spec) if spec.seeks_winner or spec.scaling else None
    curves: dict[str, list[tuple[float, int]]] = {}
    for index, point in enumerate(points):
        count = point.parameters.get(name or "")
        if isinstance(count, int | float) and count > 0:
            others = sorted(item for item in point.parameters.items() if item[0] != name)
            curves.setdefault(repr(others), []).append((count, index))
    for curve in curves.values():
        least, first = min(curve)
        for count, index in curve:
            sides = (logs_of(points[at].samples, spec.higher_is_better) for at in (first, index))
            before, after = sides
            if before and after:
                found[index] = math.exp(min(700, before.mean - after.mean)) * least / count
    return found
