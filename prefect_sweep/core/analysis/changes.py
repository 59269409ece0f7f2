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
    """One point in two runs. `before` and `after` are geometric means of the compared metric."""

    parameters: dict[str, Plain]
    before: float | None
    after: float | None
    slowdown: Speedup | None  # how many times worse it has become
    verdict: Trend


def changes(
    plan: StoredPlan, old: Iterable[Measured], new: Iterable[Measured], threshold: float
) -> list[Change]:
    """Compares each point of two runs: those of the new run first, then those only in the old.

    Points are matched by their parameters, since it is the program that has changed. `threshold`
    is the slowdown beyond which a point has regressed, such as 0.05 for 5%.
    """
    earlier, later = _by_parameters(old), _by_parameters(new)
    every_point = later | {key: point for key, point in earlier.items() if key not in later}
    found = []
    for key, point in every_point.items():
        before, after = _samples(earlier.get(key)), _samples(later.get(key))
        slowdown = gain(plan, before, after)
        verdict = _verdict(slowdown, threshold)
        parameters = dict(point.parameters)
        found.append(Change(parameters, _level(before), _level(after), slowdown, verdict))
    return found


def _by_parameters(points: Iterable[Measured]) -> dict[str, Measured]:
    return {repr(sorted(point.parameters.items())): point for point in points}


def _samples(point: Measured | None) -> list[float]:
    return point.samples + point.fresh if point else []


def _level(samples: list[float]) -> float | None:
    mean = geometric_mean(samples)
    return mean.value if mean else None


def _verdict(slowdown: Speedup | None, threshold: float) -> Trend:
    """Names a change. It is clear only if the whole 95% interval lies on one side of 1.

    With enough samples even a trifling change is clear, so a regression must also exceed the
    threshold.
    """
    if slowdown is None:
        return "not comparable"
    if slowdown.low is None or slowdown.high is None:
        return "one sample"
    if slowdown.low > 1:
        return "regression" if slowdown.value > 1 + threshold else "worse"
    return "better" if slowdown.high < 1 else "no clear change"
