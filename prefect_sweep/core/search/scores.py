"""Puts costs on a scale that a model can learn from.

A few configurations are a hundred times slower than the rest, and a model that took them at face
value would learn only how to avoid those. So costs that are worse than the median are squeezed
logarithmically. Better ones keep their proportions, unless they are wild outliers. A *score* is a
cost on this scale: lower is still better, and the order is the same.
"""

import sys
from collections.abc import Sequence

import numpy as np

from prefect_sweep.core.search.domain import Trial
from prefect_sweep.core.search.features import Array

_WILD = 10  # a good cost is squeezed too, beyond this many units from the median
_HUGE = sys.float_info.max / 1e20  # leaves room for sums and differences


def scores_of(trials: Sequence[Trial]) -> list[list[float]]:
    """Returns the scores of each trial's rounds. At least one trial must be able to win.

    A trial that failed or was stopped gets one poor score, whatever it measured before that.
    """
    typical = np.clip([trial.costs[0] for trial in trials if trial.can_win], -_HUGE, _HUGE)
    good, median, poor = np.quantile(typical, [0.1, 0.5, 0.75])
    unit = (median - good) or (median - typical.min()) or (typical.max() - median) or 1.0
    poor = max(poor, median + unit)

    costs = [_costs(trial, poor) for trial in trials]
    flat = np.clip([cost for own in costs for cost in own], -_HUGE, _HUGE)
    scores = iter(_squeeze(flat - median, unit).tolist())
    return [[next(scores) for _ in own] for own in costs]


def _costs(trial: Trial, poor: float) -> list[float]:
    if trial.bound is not None:
        return [max(trial.bound, poor)]
    return [poor] if trial.failed else trial.costs


def _squeeze(gaps: Array, unit: float) -> Array:
    """Counts gaps in units, and takes the logarithm of what lies outside -`_WILD` to 0."""
    kept = np.clip(gaps, -_WILD * unit, 0)
    beyond = gaps - kept
    squeezed = np.log(unit + np.abs(beyond)) - np.log(unit)
    return np.asarray(kept / unit + np.sign(beyond) * squeezed)
