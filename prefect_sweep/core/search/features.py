"""Turns positions into vectors, between which the model can measure distances.

| Dimension | Its features |
|---|---|
| Continuous | Its share |
| Category | One for each level, which is set where the position has that level |
| Ordered | Its level as a share and, if it has few levels, the features of a category too |

An ordered dimension has both because tuning is often not smooth: a block of 64 may be far better
than one of 48 or of 80. Features come in *groups*, each of which the model gives a weight of its
own, so it learns which of the two views fits. Within a group, no two positions are more than 1
apart. An inactive dimension lies in the middle of its groups.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prefect_sweep.core.search.domain import Dimension, Kind, Position

Array = NDArray[np.float64]

_MOST_ORDERED_LEVELS = 32  # with more, too few are ever tried twice to learn of each on its own
_MOST_CATEGORY_LEVELS = 128  # with more, several levels share a feature
# The usual weights: of a flag or a category, of a share, and of an ordered dimension's levels.
_CHOICE, _SLOPE, _LEVEL = 1.0, 3.0, 0.3


class Features:
    """The features of one space. `groups` has the number of the group of each."""

    def __init__(self, dimensions: Sequence[Dimension]) -> None:
        self._dimensions = dimensions
        # A flag needs only its share, which is 0 or 1.
        self._shares = [
            index
            for index, each in enumerate(dimensions)
            if each.kind is not Kind.CATEGORY or each.size <= 2
        ]
        self._highest = np.array([float(max(1, dimensions[i].size - 1)) for i in self._shares])
        self._levels = {
            index: min(each.size, _MOST_CATEGORY_LEVELS)
            for index, each in enumerate(dimensions)
            if each.size > 2 and (each.kind is Kind.CATEGORY or each.size <= _MOST_ORDERED_LEVELS)
        }
        widths = [1] * len(self._shares) + list(self._levels.values())
        self.groups = np.repeat(np.arange(len(widths)), widths)

    def usual_weights(self) -> Array:
        """Returns each group's weight before any data. With more dimensions, each matters less."""
        weights = [_CHOICE if self._dimensions[i].size == 2 else _SLOPE for i in self._shares]
        for index in self._levels:
            weights.append(_CHOICE if self._dimensions[index].kind is Kind.CATEGORY else _LEVEL)
        return np.array([weight / len(self._dimensions) for weight in weights])

    def of(self, positions: Sequence[Position] | Array) -> Array:
        """Returns a row for each position. In an array of positions, NaN stands for None."""
        table = np.asarray(positions, dtype=float).reshape(len(positions), len(self._dimensions))
        blocks = [np.nan_to_num(table[:, self._shares] / self._highest, nan=0.5)]
        for index, width in self._levels.items():
            levels = table[:, [index]]
            block = np.where(np.isnan(levels), 1 / width, levels % width == np.arange(width))
            blocks.append(block / math.sqrt(2))
        return np.hstack(blocks)
