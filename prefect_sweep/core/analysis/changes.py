"""How each point has changed from one run to another."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from prefect_sweep.core.analysis.speedups import Measured, gain
from prefect_sweep.core.analysis.statistics import Speedup, geometric_mean
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain

Trend = Literal["regression", "worse", "better", "no clear change", "one sample", "not comparable"]


@dataclass(frozen=True)
class Change:
    parameters: dict[str, Plain]
    before: float | None
    after: float | None
    slowdown: Speedup | None  # how many times worse it has become
    verdict: Trend


def changes(
    plan: StoredPlan, old: Iterable[Measured], new: Iterable[Measured], threshold: float
) -> list[Change]:
    """Points are matched by their parameters, since it is the program that has changed."""
    earlier, later = ({repr(sorted(p.parameters.items())): p for p in r} for r in (old, new))

    def samples(point: Measured | None) -> list[float]:
        return point.samples + point.fresh if point else []

    found = []
    for key, point in {**later, **earlier, **later}.items():
        before, after = samples(earlier.get(key)), samples(later.get(key))
        slowdown = gain(plan, before, after)
        was, now = (m.value if (m := geometric_mean(side)) else None for side in (before, after))
        found.append(
            Change(dict(point.parameters), was, now, slowdown, _verdict(slowdown, threshold))
        )
    return found


def _verdict(slowdown: Speedup | None, threshold: float) -> Trend:
    if slowdown is None:
        return "not comparable"
    if slowdown.low is None or slowdown.high is None:
        return "one sample"
    if slowdown.low > 1:
        return "regression" if slowdown.value > 1 + threshold else "worse"
    return "better" if slowdown.high < 1 else "no clear change"
