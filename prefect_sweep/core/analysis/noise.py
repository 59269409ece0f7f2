"""How far a point's mean may move between runs by chance alone.

Three kinds of noise move it, and each is estimated from the runs themselves:

| Noise | Cause | Estimated from |
|---|---|---|
| Between repeats | Anything | The samples within each run |
| Between runs, for one point | Another build or node | The rest of its means' movement |
| Between runs, for all points | A busy or a hot machine | The median movement of all points |

A hundred points are a hundred chances for a false alarm. So the margins for the first two kinds are
those for a risk that is divided by the number of points (Bonferroni's correction). The third kind
strikes all points at once, and takes the risk undivided. The three margins are independent, and so
add up as the sides of a right angle do.

Five runs say little about one point's noise, and a small risk would then need a huge margin. But
the points of a sweep tend to be alike, and `_moderated` lets them share what they know.

Every array here has a row for each point. A matrix has a column for each run, the latest last.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, polygamma, stdtrit

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

_FEWEST_TO_SHARE = 5  # fewer points say too little about what they have in common
# Until the runs give this many degrees of freedom, the noise between them is taken to be at least
# this share of that between repeats.
_ENOUGH_FREEDOM = 3
_ASSUMED_SHARE = 0.5
_TINY = 1e-24  # a variance of 0 has no logarithm


class Means(NamedTuple):
    """Matrices of each run's samples. Where a point has none, all three are 0."""

    mean: Numbers
    variance: Numbers
    n: Numbers


class Contrast(NamedTuple):
    """A change in each point, as a weighted sum of its means, and what that leaves unexplained."""

    weights: Numbers
    residuals: Numbers  # how far each run's mean is from where it should be; NaN if it is not used
    freedom: Numbers  # of each point's residuals


class _Variance(NamedTuple):
    value: Numbers
    freedom: Numbers  # 0 where nothing is known


def margins(means: Means, contrast: Contrast, risk: float, tests: int) -> Numbers:
    """Returns the change that chance exceeds with this risk, in any of so many points.

    It is NaN for a point with single samples in too few runs.
    """
    is_used = ~np.isnan(contrast.residuals) | (contrast.weights != 0)
    degrees = np.where(is_used, np.maximum(means.n - 1, 0), 0)
    repeats = _moderated((means.variance * degrees).sum(1), degrees.sum(1))
    has_repeats = repeats.freedom > 0
    per_sample = np.where(is_used, 1 / np.maximum(means.n, 1), 0)

    # One wild sample moves the latest mean, but it shows in that run's own variance too.
    variances = np.repeat(repeats.value[:, None], means.n.shape[1], axis=1)
    variances[:, -1] = np.maximum(repeats.value, means.variance[:, -1])
    of_repeats = (contrast.weights**2 * variances * per_sample).sum(1)

    own, common = _between_runs(contrast)
    explained = repeats.value * per_sample.sum(1) / np.maximum(is_used.sum(1), 1)
    excess = np.maximum(own.value - explained, 0)
    is_early = contrast.freedom < _ENOUGH_FREEDOM
    assumed = np.where(is_early, np.maximum(_ASSUMED_SHARE**2 * repeats.value - excess, 0), 0)
    squared_weights = (contrast.weights**2).sum(1)
    least_freedom = np.where(has_repeats, _ENOUGH_FREEDOM, 1)

    def squared_margin(variance: Numbers, freedom: Numbers, chance: float) -> Numbers:
        return np.asarray(stdtrit(np.maximum(freedom, 1), 1 - chance) ** 2 * variance)

    total = (
        squared_margin(of_repeats + assumed * squared_weights, repeats.freedom, risk / tests)
        + squared_margin(
            excess * squared_weights, np.maximum(own.freedom, least_freedom), risk / tests
        )
        + squared_margin(
            common.value * squared_weights, np.maximum(common.freedom, least_freedom), risk
        )
    )
    return np.where(has_repeats | (contrast.freedom >= 2), np.sqrt(total), np.nan)


def _between_runs(contrast: Contrast) -> tuple[_Variance, _Variance]:
    """Splits the residuals' variance into each point's own, and that which all have in common."""
    residuals = np.where(contrast.freedom[:, None] > 0, contrast.residuals, np.nan)
    shifts = np.zeros(residuals.shape[1])
    for run, column in enumerate(residuals.T):
        present = column[~np.isnan(column)]
        if len(present) >= _FEWEST_TO_SHARE:
            shifts[run] = np.median(present)
    own = _moderated(np.nansum((residuals - shifts) ** 2, axis=1), contrast.freedom)
    freedom = contrast.freedom.max()
    common = (shifts**2).sum() / max(freedom, 1)
    return own, _Variance(np.full(len(residuals), common), np.full(len(residuals), freedom))


def _moderated(squares: Numbers, freedom: Numbers) -> _Variance:
    """Returns each point's variance, drawn towards that of all points, from its sum of squares.

    This is the empirical Bayes method of Smyth (2004). The variances differ partly by chance, and
    by how much is known. If they differ no more than that, they are pooled, and each has the
    freedom of all. The more they differ beyond it, the more each point keeps its own.
    """
    known = freedom > 0
    variance = squares / np.maximum(freedom, 1)
    if known.sum() < _FEWEST_TO_SHARE:
        return _Variance(variance, freedom)
    half = freedom[known] / 2
    logs = np.log(np.maximum(variance[known], _TINY)) - digamma(half) + np.log(half)
    beyond_chance = logs.var(ddof=1) - polygamma(1, half).mean()
    prior_freedom = freedom[known].sum()
    if beyond_chance > 0:
        # The inverse of the trigamma function, closely enough: that is about 1/x + 1/(2x²).
        prior_half = (1 + np.sqrt(1 + 2 * beyond_chance)) / (2 * beyond_chance)
        prior_freedom = min(prior_freedom, 2 * prior_half)
    prior = np.exp(logs.mean() + digamma(prior_freedom / 2) - np.log(prior_freedom / 2))
    moderated = (prior_freedom * prior + squares) / (prior_freedom + freedom)
    return _Variance(moderated, np.where(known, prior_freedom + freedom, 0))
