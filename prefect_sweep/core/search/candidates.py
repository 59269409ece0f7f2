"""Makes the positions among which the model chooses: some anywhere, and most near the leaders.

They are rows of an array of floats, since thousands are made for each one that is used. NaN stands
for an inactive dimension. They are not settled, so they may be excluded or tried already.
"""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from prefect_sweep.core.search.domain import Dimension, Kind, Position
from prefect_sweep.core.search.draws import draw_value
from prefect_sweep.core.search.features import Array

_NEAR, _ANYWHERE = 400, 200  # how many candidates of each sort
_SHORTEST_STEP, _LONGEST_STEP = 0.003, 0.3  # as shares of a dimension


def candidates(
    dimensions: Sequence[Dimension], leaders: Sequence[Position], rng: np.random.Generator
) -> Array:
    """Returns distinct candidates. Of `leaders`, the earlier ones get more neighbours."""
    odds = 1 / np.arange(1, len(leaders) + 1)
    parents = rng.choice(np.array(leaders, dtype=float), _NEAR, p=odds / odds.sum())
    rows = np.vstack([_neighbours(dimensions, parents, rng), _anywhere(dimensions, _ANYWHERE, rng)])
    return np.array(list({row.tobytes(): row for row in rows}.values()))


def to_position(dimensions: Sequence[Dimension], row: Array, rng: Random) -> Position:
    """Returns a candidate with a value in every dimension, as `Domain.settle` wants it."""
    values: list[int | float] = []
    for dimension, value in zip(dimensions, row.tolist(), strict=True):
        if math.isnan(value):
            values.append(draw_value(dimension, rng))
        elif dimension.kind is Kind.CONTINUOUS:
            values.append(value)
        else:  # a float may round the last of 10**30 levels upwards
            values.append(min(int(value), dimension.size - 1))
    return tuple(values)


def _anywhere(dimensions: Sequence[Dimension], count: int, rng: np.random.Generator) -> Array:
    sizes = np.array([float(each.size) for each in dimensions])
    shares = rng.random((count, len(dimensions)))
    return np.where(sizes > 0, np.floor(shares * sizes), shares)


def _neighbours(dimensions: Sequence[Dimension], parents: Array, rng: np.random.Generator) -> Array:
    """Changes one or a few active dimensions of each parent, by a step or to any value."""
    count, shape = len(parents), parents.shape
    sizes = np.array([float(each.size) for each in dimensions])
    lengths = np.exp(rng.uniform(np.log(_SHORTEST_STEP), np.log(_LONGEST_STEP), (count, 1)))
    steps = rng.normal(size=shape) * lengths
    whole_steps = np.sign(steps) * np.ceil(np.abs(steps) * sizes)
    stepped = np.where(
        sizes > 0, np.clip(parents + whole_steps, 0, sizes - 1), np.clip(parents + steps, 0, 1)
    )
    unordered = np.array([each.kind is Kind.CATEGORY for each in dimensions])
    jumps = unordered | (rng.random(shape) < np.where(sizes > 0, 0.5, 0.1))
    moved = np.where(jumps, _anywhere(dimensions, count, rng), stepped)
    moved = np.where(sizes == 2, 1 - parents, moved)

    inactive = np.isnan(parents)
    turns = (rng.random(shape) + inactive).argsort(axis=1).argsort(axis=1)
    changes = (turns < rng.geometric(0.4, (count, 1))) & ~inactive
    return np.where(changes, moved, parents)
