"""Which parameters matter: each one's share of the variance of the costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from prefect_sweep.core.values import Plain


@dataclass(frozen=True)
class Effect:
    """A parameter's share of the variance, from 0 to 1, and its value with the lowest cost."""

    parameter: str
    share: float
    best_value: Plain


def effects(
    points: Sequence[Mapping[str, Plain]], costs: Sequence[float], names: Sequence[str]
) -> list[Effect]:
    """Returns the effects, the largest share first, or none if nothing can be said."""
    if len(set(costs)) < 2:
        return []
    mean = fmean(costs)
    total = sum((cost - mean) ** 2 for cost in costs)
    found = []
    for name in names:
        groups: dict[str, tuple[Plain, list[float]]] = {}
        for point, cost in zip(points, costs, strict=True):
            if name in point:
                groups.setdefault(repr(point[name]), (point[name], []))[1].append(cost)
        if len(groups) > 1:
            between = sum(len(own) * (fmean(own) - mean) ** 2 for _, own in groups.values())
            best, _ = min(groups.values(), key=lambda group: fmean(group[1]))
            found.append(Effect(name, between / total, best))
    scale = max(1.0, sum(each.share for each in found))
    found = [Effect(each.parameter, each.share / scale, each.best_value) for each in found]
    return sorted(found, key=lambda each: -each.share)
