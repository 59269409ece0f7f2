"""Speedups as ratios of geometric means, with Welch's interval on the logarithms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

CONFIDENCE = 0.95
# An outlier is this many robust standard deviations, and this share, away from the median.
_OUTLIER_DEVIATIONS, _OUTLIER_SHARE = 5, 0.1
_FEWEST_FOR_OUTLIERS = 5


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


@dataclass(frozen=True)
class Logs:
    """The logarithms of some samples."""

    mean: float
    sd: float | None
    n: int


def summarise(samples: Sequence[float]) -> Summary:
    n = len(samples)
    mean = samples[0] if len(set(samples)) == 1 else math.fsum(s / n for s in samples)
    sd = math.hypot(*(s - mean for s in samples)) / math.sqrt(n - 1) if n > 1 else math.inf
    return Summary(mean, sd if math.isfinite(sd) else None, n, list(samples))


def logs_of(samples: Sequence[float], negated: bool = False) -> Logs | None:
    """None when there are no samples, or one that has no logarithm."""
    if not samples or min(samples) <= 0:
        return None
    summary = summarise([math.log(sample) for sample in samples])
    return Logs(-summary.mean if negated else summary.mean, summary.sd, summary.n)


def margin(sides: Sequence[Logs], quantile: float = (1 + CONFIDENCE) / 2) -> float | None:
    """Student's for the mean of one side, and Welch's for the difference of two."""
    parts = [(side.sd**2 / side.n, side.n - 1) for side in sides if side.sd is not None]
    if len(parts) < len(sides):
        return None
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return 0.0
    from scipy.special import stdtrit

    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    return float(stdtrit(freedom, quantile)) * math.sqrt(variance)


def ratio(above: Sequence[float], below: Sequence[float]) -> Speedup | None:
    top, bottom = logs_of(above), logs_of(below)
    if top is None or bottom is None:
        return None
    centre, doubt = top.mean - bottom.mean, margin([top, bottom])
    if doubt is None:
        return Speedup(_exp(centre), None, None)
    return Speedup(_exp(centre), _exp(centre - doubt), _exp(centre + doubt))


def geometric_mean(samples: Sequence[float]) -> Speedup | None:
    """With its interval, as its ratio to an exact 1."""
    return ratio(samples, [1, 1])


def count_outliers(samples: Sequence[float]) -> int:
    if len(samples) < _FEWEST_FOR_OUTLIERS:
        return 0
    centre = median(samples)
    # For normal data, the median deviation is 0.6745 standard ones.
    spread = median(abs(sample - centre) for sample in samples) / 0.6745
    limit = max(_OUTLIER_DEVIATIONS * spread, _OUTLIER_SHARE * abs(centre))
    return sum(abs(sample - centre) > limit for sample in samples)


def _exp(power: float) -> float:
    return math.exp(min(power, 700))  # JSON has no infinity
