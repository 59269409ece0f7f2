"""Means, ratios and their confidence intervals.

Samples are compared by their logarithms. Noise in a timing tends to be proportional to it, and a
speedup is a ratio; logarithms turn both into plain differences, for which the textbook methods are
made. A ratio is thus found in three steps:

1. Take the mean of the logarithms of each side's samples. (The exponential of such a mean is the
   *geometric mean* of the samples.)
2. Subtract one mean from the other, and put a *margin* of error on either side of the difference.
3. Take the exponential of all three numbers. That gives the ratio, and its interval.

A *95% confidence interval* is one that would hold the true value in 95 of 100 repetitions of the
whole experiment. That assumes independent samples whose logarithms have roughly a normal
distribution. tests/core/analysis/test_error_rates.py checks the rate by simulation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

CONFIDENCE = 0.95
# An outlier is this many robust standard deviations, and this share, away from the median.
_OUTLIER_DEVIATIONS = 5
_OUTLIER_SHARE = 0.1
_FEWEST_FOR_OUTLIERS = 5


@dataclass(frozen=True)
class Speedup:
    """How many times better than the baseline, with the 95% interval from `low` to `high`.

    One sample on either side gives no interval.
    """

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Summary:
    """The samples of one metric, with their number, arithmetic mean and standard deviation.

    `sd` is None for a single sample, or if it is too large for a float.
    """

    mean: float
    sd: float | None
    n: int
    samples: list[float]


@dataclass(frozen=True)
class Logs:
    """The mean, standard deviation and number of some samples' logarithms. One has no `sd`."""

    mean: float
    sd: float | None
    n: int


def summarise(samples: Sequence[float]) -> Summary:
    """Returns the mean and the sample standard deviation of one or more samples."""
    n = len(samples)
    # Equal samples must have a spread of exactly 0, which rounding in the mean would spoil.
    # Dividing before the sum, and `hypot` for the root of the squares, both avoid overflow.
    mean = samples[0] if len(set(samples)) == 1 else math.fsum(s / n for s in samples)
    if n < 2:
        return Summary(mean, None, n, list(samples))
    sd = math.hypot(*(s - mean for s in samples)) / math.sqrt(n - 1)
    return Summary(mean, sd if math.isfinite(sd) else None, n, list(samples))


def logs_of(samples: Sequence[float], negated: bool = False) -> Logs | None:
    """Summarises the samples' logarithms. Returns None if there are none, or one is not positive.

    `negated` flips the sign of the mean, so that lower is better for a metric where higher is.
    """
    if not samples or min(samples) <= 0:
        return None
    summary = summarise([math.log(sample) for sample in samples])
    return Logs(-summary.mean if negated else summary.mean, summary.sd, summary.n)


def margin(sides: Sequence[Logs], quantile: float = (1 + CONFIDENCE) / 2) -> float | None:
    """Returns half the width of the interval for one side's mean, or for the difference of two.

    That is the standard error (how much such a mean varies between experiments) times a quantile of
    Student's t distribution, which is larger for fewer samples, since their spread is itself
    uncertain. For two sides this is Welch's method, which does not assume that they are equally
    noisy or have equally many samples.

    `quantile` is the chance that the truth lies below the upper end. The default leaves 2.5% beyond
    each end. Returns None if a side has only one sample.
    """
    # For each side: the variance of its mean, and its degrees of freedom.
    parts = [(side.sd**2 / side.n, side.n - 1) for side in sides if side.sd is not None]
    if len(parts) < len(sides):
        return None
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return 0.0
    from scipy.special import stdtrit  # the quantiles of Student's t; SciPy is slow to import

    # The Welch-Satterthwaite equation. For one side, it gives n - 1.
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    return float(stdtrit(freedom, quantile)) * math.sqrt(variance)


def ratio(above: Sequence[float], below: Sequence[float]) -> Speedup | None:
    """Returns the geometric mean of `above` over that of `below`, with Welch's 95% interval.

    Returns None if a side has no samples, or one that is not positive.
    """
    top, bottom = logs_of(above), logs_of(below)
    if top is None or bottom is None:
        return None
    centre = top.mean - bottom.mean
    half_width = margin([top, bottom])
    if half_width is None:
        return Speedup(_exp(centre), None, None)
    return Speedup(_exp(centre), _exp(centre - half_width), _exp(centre + half_width))


def geometric_mean(samples: Sequence[float]) -> Speedup | None:
    """Returns the samples' geometric mean with its 95% interval, or None as `ratio` does.

    It is their ratio to an exact 1: two equal samples, which add nothing to the margin.
    """
    return ratio(samples, [1, 1])


def count_outliers(samples: Sequence[float]) -> int:
    """Counts the samples that lie far from the others. With fewer than five, none does.

    Distance is measured from the median, in units of the median absolute deviation. An outlier
    would drag the mean and inflate the standard deviation, and so hide itself. It must also be a
    tenth of the median away, or very steady samples would make an outlier of any small wobble.
    """
    if len(samples) < _FEWEST_FOR_OUTLIERS:
        return 0
    centre = median(samples)
    # For normal data, the median deviation is 0.6745 standard ones.
    spread = median(abs(sample - centre) for sample in samples) / 0.6745
    limit = max(_OUTLIER_DEVIATIONS * spread, _OUTLIER_SHARE * abs(centre))
    return sum(1 for sample in samples if abs(sample - centre) > limit)


def _exp(power: float) -> float:
    return math.exp(min(power, 700))  # JSON has no infinity
