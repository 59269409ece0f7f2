"""Which point is best, which others cannot be told apart from it, and what to measure next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from prefect_sweep.core.analysis.statistics import CONFIDENCE, Logs, margin

K = TypeVar("K")
# How often a round may take a point for a clear loser that is as good as the leader.
_LOSER_RISK = 0.01
_GROWTH = 1.5


@dataclass(frozen=True)
class Ranking(Generic[K]):
    best: K
    ties: list[K]


def _beats(leader: Logs, other: Logs, risk: float) -> bool:
    doubt = margin([leader, other], 1 - risk)
    return doubt is not None and other.mean - leader.mean > doubt


def rank(costs: Mapping[K, Logs]) -> Ranking[K]:
    """Lower is better. A tie is a point whose interval against the best includes no difference."""
    best, *others = sorted(costs, key=lambda key: costs[key].mean)
    risk = (1 - CONFIDENCE) / 2
    return Ranking(best, [key for key in others if not _beats(costs[best], costs[key], risk)])


def next_round(
    costs: Mapping[K, Logs], baseline: K | None, most: int, precision: float
) -> dict[K, int]:
    """How many more samples each point needs. None at all means that the leader is settled."""
    leader = min(costs.values(), key=lambda cost: cost.mean)
    against = costs.get(baseline) if baseline is not None else None

    def is_vague(key: K) -> bool:
        sides = [costs[key], *([against] if against and key != baseline else [])]
        return _too_wide(sides, precision)

    vague = [
        k for k, cost in costs.items() if not _beats(leader, cost, _LOSER_RISK) and is_vague(k)
    ]
    if vague and against and baseline is not None:
        vague.append(baseline)
    wanted = {key: min(most, math.ceil(costs[key].n * _GROWTH)) - costs[key].n for key in vague}
    return {key: more for key, more in wanted.items() if more > 0}


def confirmations(costs: Mapping[K, Logs], pair: Sequence[K], most: int, precision: float) -> int:
    """How many fresh samples the winner and its baseline get. It is fixed before any is seen.

    Their own spread may look small only because sampling stopped when it did, so the spread of
    all points counts too.
    """
    known = [cost for cost in costs.values() if cost.sd is not None]
    squares = sum((cost.sd or 0) ** 2 * (cost.n - 1) for cost in known)
    pooled = math.sqrt(squares / (sum(cost.n - 1 for cost in known) or 1))
    spreads = [max(costs[key].sd or 0, pooled) for key in pair]
    least = min(most, max(2, *(costs[key].n for key in pair[:1])))
    enough = (
        n
        for n in range(least, most)
        if not _too_wide([Logs(0, sd, n) for sd in spreads], precision)
    )
    return next(enough, most)


def _too_wide(sides: Sequence[Logs], precision: float) -> bool:
    doubt = margin(sides)
    return doubt is None or doubt > math.log1p(precision)
