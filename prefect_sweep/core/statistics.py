"""Speedups as ratios of geometric means, with Welch's interval on the logarithms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Speedup:
    """How many times better than the baseline. One sample on either side gives no interval."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Summary:
    mean: float
    sd: float | None
    n: int
    samples: list[float]


def summarise(samples: Sequence[float]) -> Summary:
    n = len(samples)
    mean = samples[0] if len(set(samples)) == 1 else math.fsum(s / n for s in samples)
    sd = math.hypot(*(s - mean for s in samples)) / math.sqrt(n - 1) if n > 1 else math.inf
    return Summary(mean, sd if math.isfinite(sd) else None, n, list(samples))


def ratio(above: Sequence[float], below: Sequence[float]) -> Speedup | None:
    """None when a side has no samples, or one that has no logarithm."""
    if not above or not below or min(*above, *below) <= 0:
        return None
    top, bottom = (summarise([math.log(s) for s in side]) for side in (above, below))
    centre = top.mean - bottom.mean
    if top.sd is None or bottom.sd is None:
        return Speedup(_exp(centre), None, None)
    a, b = top.sd**2 / top.n, bottom.sd**2 / bottom.n
    margin = 0.0
    if a + b > 0:
        from scipy.special import stdtrit

        freedom = (a + b) ** 2 / (a**2 / (top.n - 1) + b**2 / (bottom.n - 1))
        margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(a + b)
    return Speedup(_exp(centre), _exp(centre - margin), _exp(centre + margin))


def _exp(power: float) -> float:
    return math.exp(min(power, 700))  # JSON has no infinity
