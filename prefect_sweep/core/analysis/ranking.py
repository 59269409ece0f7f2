"""Which point is best, which others cannot be told apart from it, and what to measure next.

A point's *cost* is the `Moments` of its samples, with the sign chosen so that lower is better. The
*leader* is the point with the lowest mean cost. Noise alone always makes some point the leader, so
it is said to *beat* another only if the gap between them exceeds the margin of error
(`statistics.py`). Points are named by keys of any type.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from prefect_sweep.core.analysis.statistics import CONFIDENCE, Moments, margin

K = TypeVar("K")
# How often a round may take a point for a clear loser that is as good as the leader.
_LOSER_RISK = 0.01
_GROWTH = 1.5  # each round multiplies the number of a point's samples by this


@dataclass(frozen=True)
class Ranking(Generic[K]):
    """The leader, and the points that it does not clearly beat, the best of them first."""

    best: K
    ties: list[K]


def _beats(leader: Moments, other: Moments, risk: float) -> bool:
    """Returns whether the leader is clearly better, by a one-sided Welch's t-test.

    `risk` is the chance of a yes for two given points that are in truth equally good. With a single
    sample on either side, the answer is no.
    """
    half_width = margin([leader, other], 1 - risk)
    return half_width is not None and other.mean - leader.mean > half_width


def rank(costs: Mapping[K, Moments]) -> Ranking[K]:
    """Returns the point with the lowest mean cost, and those that tie with it.

    A point ties if the 95% interval of its gap to the leader allows that there is none. Each is
    tested on its own, with no correction for the number of tests: to be the sole winner, the
    leader must pass them all.
    """
    best, *others = sorted(costs, key=lambda key: costs[key].mean)
    return Ranking(best, ties_with(costs[best], {key: costs[key] for key in others}))


def ties_with(leader: Moments, others: Mapping[K, Moments]) -> list[K]:
    """Returns those that the leader does not clearly beat, the best of them first."""
    risk = (1 - CONFIDENCE) / 2
    in_order = sorted(others, key=lambda key: others[key].mean)
    return [key for key in in_order if not _beats(leader, others[key], risk)]


def next_round(
    costs: Mapping[K, Moments], baseline: K | None, most: int, widest: float, *, racing: bool = True
) -> dict[K, int]:
    """Returns how many more samples each point needs. An empty result ends the sampling.

    In *racing*, no more jobs are spent on a point that the leader clearly beats. Each of the
    others gets half as many samples again, up to `most` in all, while its margin of error is over
    `widest`. With a baseline, that margin is the speedup's, which depends on the baseline's samples
    too. So the baseline gets more whenever any point is too imprecise.
    """
    leader = min(costs.values(), key=lambda cost: cost.mean)
    baseline_cost = None if baseline is None else costs.get(baseline)
    imprecise = []
    for key, cost in costs.items():
        if racing and _beats(leader, cost, _LOSER_RISK):
            continue
        sides = [cost, baseline_cost] if baseline_cost and key != baseline else [cost]
        if _too_wide(sides, widest):
            imprecise.append(key)
    if imprecise and baseline_cost and baseline is not None:
        imprecise.append(baseline)
    wanted = {}
    for key in imprecise:
        total = min(most, math.ceil(costs[key].n * _GROWTH))
        if total > costs[key].n:
            wanted[key] = total - costs[key].n
    return wanted


def confirmations(costs: Mapping[K, Moments], pair: Sequence[K], most: int, widest: float) -> int:
    """Returns how many fresh samples the leader and its baseline are each to get.

    `pair` is the leader, followed by the baseline if that is another point. The number is the
    smallest that should give a margin within `widest`, but at least as many as the leader
    has, and at most `most`. It is fixed before any fresh sample is seen, since stopping as soon as
    an interval looks good makes it hold the truth less often than it claims.

    The pair's own spread may look small only because sampling stopped when it did. So each is
    taken to be at least as noisy as all points are on average.
    """
    pooled = _pooled_sd(costs.values())
    spreads = [max(costs[key].sd or 0, pooled) for key in pair]
    least = max(2, costs[pair[0]].n)
    for n in range(least, most):
        if not _too_wide([Moments(0, sd, n, n - 1) for sd in spreads], widest):
            return n
    return most


def _pooled_sd(costs: Iterable[Moments]) -> float:
    """Returns one standard deviation for all points, in which those with more samples count more.

    It is 0 if no point has two samples.
    """
    known = [(cost.sd, cost.n - 1) for cost in costs if cost.sd is not None]
    if not known:
        return 0.0
    squares = sum(sd**2 * degrees for sd, degrees in known)
    return math.sqrt(squares / sum(degrees for _, degrees in known))


def _too_wide(sides: Sequence[Moments], widest: float) -> bool:
    """Returns whether the margin of the 95% interval is unknown, or over `widest`."""
    half_width = margin(sides)
    return half_width is None or half_width > widest
