"""Draws untried positions at random, without listing the space."""

import math
from collections.abc import Iterator, Sequence
from random import Random

from prefect_sweep.core.search.domain import Dimension, Domain, Kind, Position

# A space counts as used up after this many excluded or tried positions on end. One that has no
# more positions than this is gone through whole, so there the verdict is certain.
_MOST_MISSES = 10_000


def draw_untried(domain: Domain, tried: set[Position], count: int, rng: Random) -> list[Position]:
    """Returns `count` allowed positions that are not in `tried`, or fewer if there are no more."""
    found: dict[Position, None] = {}
    misses = 0
    for drawn in _draws(domain.dimensions, rng):
        if len(found) >= count or misses == _MOST_MISSES:
            break
        position = None if drawn in tried else domain.settle(drawn)
        if position is None or position in tried or position in found:
            misses += 1
        else:
            found[position] = None
            misses = 0
    return list(found)


def draw_value(dimension: Dimension, rng: Random) -> int | float:
    """Returns any level or share of a dimension, each as likely as the next."""
    return rng.random() if dimension.kind is Kind.CONTINUOUS else rng.randrange(dimension.size)


def _draws(dimensions: Sequence[Dimension], rng: Random) -> Iterator[Position]:
    """Yields each position of a small space once, or those of a large one without end."""
    size = math.prod(dimension.size for dimension in dimensions)
    if 0 < size <= _MOST_MISSES:
        for number in rng.sample(range(size), size):
            levels = []
            for dimension in dimensions:
                number, level = divmod(number, dimension.size)
                levels.append(level)
            yield tuple(levels)
    else:
        while True:
            yield tuple(draw_value(dimension, rng) for dimension in dimensions)
