"""Which parameters matter: each one's share of the variance of the costs.

The costs are fitted, by least squares, with a sum that has one part for each parameter. A share is
the variance of that part. On a full grid that is the main effect of an analysis of variance. The
parts are fitted together, which matters for the points of a search: a useless flag that happens to
be on in all the good points gets none of the credit for them.

What is left over is noise, or comes from parameters that act only together. It is not shared out:
a part stays in the sum only if noise would rarely explain as much (`regression.py`), and what noise
would explain on average is taken off the shares.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from prefect_sweep.core.values import Plain

_FEWEST_POINTS = 3  # two always differ, and any one parameter would explain that


@dataclass(frozen=True)
class Effect:
    """A parameter's share of the variance, from 0 to 1, and the value at which it costs least.

    With a share of 0, `best_value` is merely its value at the best point that has one.
    """

    parameter: str
    share: float
    best_value: Plain


def effects(
    points: Sequence[Mapping[str, Plain]], costs: Sequence[float], names: Sequence[str]
) -> list[Effect]:
    """Returns the effect of each of `names` that varies, the largest share first.

    A point may come several times, with a cost for each sample. It lacks the parameters that are
    inactive in it. Returns no effects if none stands out from the noise.
    """
    measured = [pair for pair in zip(costs, points, strict=True) if math.isfinite(pair[0])]
    measured.sort(key=lambda pair: pair[0])
    if len(measured) < _FEWEST_POINTS or measured[0][0] == measured[-1][0]:
        return []
    # These import NumPy and SciPy, which are slow to load.
    from prefect_sweep.core.analysis.factors import factors_of
    from prefect_sweep.core.analysis.regression import explain

    factors = factors_of([point for _, point in measured], names)
    parts = explain(factors, [cost for cost, _ in measured])
    if not any(part.share for part in parts):
        return []
    found = [
        Effect(factor.name, part.share, factor.values[part.best_level])
        for factor, part in zip(factors, parts, strict=True)
    ]
    return sorted(found, key=lambda effect: -effect.share)
