"""Means, ratios and differences, and their confidence intervals.

Positive samples are compared by their logarithms. Noise in a timing tends to be proportional to it,
and a speedup is a ratio; logarithms turn both into plain differences, for which the textbook
methods are made. A ratio is thus found in three steps:

1. Take the mean of the logarithms of each side's samples. (The exponential of such a mean is the
   *geometric mean* of the samples.)
2. Subtract one mean from the other, and put a *margin* of error on either side of the difference.
3. Take the exponential of all three numbers. That gives the ratio, and its interval.

Zero and negative numbers have no logarithm. Where a comparison has any, its `Scale` is linear: the
samples are taken as they are, and step 2 alone gives a difference in the metric's own unit.

A *95% confidence interval* is one that would hold the true value in 95 of 100 repetitions of the
whole experiment. That assumes independent samples that, on their scale, have roughly a normal
distribution. tests/core/analysis/test_error_rates.py checks the rate by simulation.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import median

CONFIDENCE = 0.95
# An outlier is this many robust standard deviations, and this share, away from the median.
_OUTLIER_DEVIATIONS = 5
_OUTLIER_SHARE = 0.1
_FEWEST_FOR_OUTLIERS = 5
_ROUNDING = 1e-14  # a little more than the share of a number that floating point may get wrong


@dataclass(frozen=True)
class Estimate:
    """A figure, with its 95% interval from `low` to `high`. One sample gives no interval."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Speedup(Estimate):
    """A ratio, such as how many times better a point is than its baseline."""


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
class Moments:
    """The mean, standard deviation and number of some samples, on a `Scale`. One has no `sd`.

    `freedom`, the degrees of freedom, says how well `sd` is known. For plain samples it is n - 1.
    """

    mean: float
    sd: float | None
    n: int
    freedom: float

    def negated(self) -> "Moments":
        return replace(self, mean=-self.mean)


class Scale(Enum):
    """How samples are compared: by ratios, or by differences."""

    LOGARITHMIC = auto()
    LINEAR = auto()

    @staticmethod
    def for_samples(samples: Iterable[float]) -> "Scale":
        """The scale on which all of these can be compared."""
        return Scale.LOGARITHMIC if all(sample > 0 for sample in samples) else Scale.LINEAR

    def moments(self, samples: Sequence[float]) -> Moments:
        """Summarises one or more samples that fit this scale."""
        if self is Scale.LOGARITHMIC:
            samples = [math.log(sample) for sample in samples]
        summary = summarise(samples)
        return Moments(summary.mean, summary.sd, summary.n, summary.n - 1)

    def restore(self, value: float) -> float:
        """Takes a number on this scale back to the metric's own. JSON has no infinity."""
        if self is Scale.LOGARITHMIC:
            return math.exp(min(value, 700))
        return max(-sys.float_info.max, min(value, sys.float_info.max))

    def estimate(self, centre: float, half_width: float | None) -> Estimate:
        """Restores a number on this scale, with the interval of this margin around it."""
        if half_width is None:
            return Estimate(self.restore(centre), None, None)
        ends = centre - half_width, centre + half_width
        return Estimate(self.restore(centre), *map(self.restore, ends))

    def level(self, side: Moments) -> Estimate:
        """The geometric or the arithmetic mean, with its interval."""
        return self.estimate(side.mean, margin([side]))

    def gap(self, one: Moments, other: Moments) -> Estimate:
        """The ratio of one mean to the other, or their difference, with Welch's interval."""
        return self.estimate(one.mean - other.mean, margin([one, other]))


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


def _error_of_sum(sides: Sequence[Moments]) -> tuple[float, float] | None:
    """Returns the standard error of the sum of the sides' means, and its degrees of freedom.

    A standard error is how much a mean varies between experiments. A difference has the same one as
    the sum. Returns None if a side has only one sample.
    """
    errors = [side.sd / math.sqrt(side.n) for side in sides if side.sd is not None]
    if len(errors) < len(sides):
        return None
    error = math.hypot(*errors)
    if error == 0:
        return 0.0, sum(side.freedom for side in sides)
    # The Welch-Satterthwaite equation. For one side, it gives that side's own freedom.
    shares = ((own / error) ** 4 / side.freedom for own, side in zip(errors, sides, strict=True))
    return error, 1 / sum(shares)


def margin(sides: Sequence[Moments], quantile: float = (1 + CONFIDENCE) / 2) -> float | None:
    """Returns half the width of the interval for one side's mean, or for the difference of two.

    That is the standard error times a quantile of Student's t distribution, which is larger for
    fewer samples, since their spread is itself uncertain. For two sides this is Welch's method,
    which does not assume that they are equally noisy or have equally many samples.

    `quantile` is the chance that the truth lies below the upper end. The default leaves 2.5% beyond
    each end. Returns None if a side has only one sample.
    """
    if (found := _error_of_sum(sides)) is None:
        return None
    from scipy.special import stdtrit  # the quantiles of Student's t; SciPy is slow to import

    error, freedom = found
    return float(stdtrit(freedom, quantile)) * error


def average(cases: Sequence[Moments]) -> Moments:
    """Returns the mean of several means, in which each counts alike, as if it were one side.

    Its uncertainty is that of the samples alone. So it describes these very cases, and not others
    that might have been chosen in their place.
    """
    if len(cases) == 1:
        return cases[0]
    mean = math.fsum(case.mean / len(cases) for case in cases)
    n = min(case.n for case in cases)
    if (found := _error_of_sum(cases)) is None:
        return Moments(mean, None, n, 0)
    error, freedom = found
    # Where no sample varies, the last bit of the mean must not make 2 and 8 better than 4 and 4.
    error = max(error, _ROUNDING * len(cases) * max(abs(case.mean) for case in cases))
    return Moments(mean, error / len(cases) * math.sqrt(n), n, freedom)


def ratio(above: Sequence[float], below: Sequence[float]) -> Speedup | None:
    """Returns the geometric mean of `above` over that of `below`, with Welch's 95% interval.

    Returns None if a side has no samples, or one that is not positive.
    """
    scale = Scale.for_samples([*above, *below])
    if not (above and below) or scale is not Scale.LOGARITHMIC:
        return None
    return as_ratio(scale.gap(scale.moments(above), scale.moments(below)))


def as_ratio(estimate: Estimate) -> Speedup:
    return Speedup(estimate.value, estimate.low, estimate.high)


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
    if limit == 0:  # most are exactly 0, as error counts are, so there is no measure of distance
        return 0
    return sum(1 for sample in samples if abs(sample - centre) > limit)
