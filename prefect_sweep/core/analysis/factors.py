"""Describes parameters as *factors*, whose effects a regression can fit.

A factor sorts the points into *levels*. As a rule each value is a level. Where there are too many,
near numbers share a level, and so do the rarest texts. The shapes that its effect can have come in
*terms*, each of which is kept or dropped as a whole. Texts have one term, which allows any shape.
Numbers have four: a trend, a bend, a wave and the rest. So a few points suffice for a trend, and
many can show a single good value among poor ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prefect_sweep.core.values import Plain, to_number

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

# Of all factors together, since the work grows with the cube of their number.
_MOST_LEVELS = 600
_FEWEST_LEVELS = 8  # that one factor may have, however many there are
_RANGES = 32  # levels for numbers that seldom come twice


@dataclass(frozen=True)
class Factor:
    """A parameter that has at least two levels."""

    name: str
    levels: Indices  # of each point; -1 where the parameter is inactive
    values: list[Plain]  # of each level: that of its best point
    # Each has a row for each level and a column for each shape. Over the points, the columns have
    # a mean of 0 and a length of 1, and are at right angles. Where the parameter is inactive they
    # count as 0, which leaves the effect of switching it on to the parameter that does so.
    terms: list[Array]


def factors_of(points: Sequence[Mapping[str, Plain]], names: Sequence[str]) -> list[Factor]:
    """Returns a factor for each of `names` that varies. The best point must come first."""
    columns = {name: _distinct([point.get(name) for point in points]) for name in names}
    wanted = [len(values) for _, values in columns.values()]
    most = _MOST_LEVELS
    while most > _FEWEST_LEVELS and sum(min(count, most) for count in wanted) > _MOST_LEVELS:
        most -= 1
    return [
        _factor(name, codes, values, most)
        for name, (codes, values) in columns.items()
        if len(values) > 1
    ]


def _distinct(column: Sequence[Plain | None]) -> tuple[Indices, list[Plain]]:
    """Returns the index of each point's value, or -1 if it has none, and the distinct values."""
    keys = [tuple(value) if isinstance(value, list) else value for value in column]
    values = {key: value for key, value in zip(keys, column, strict=True) if value is not None}
    indices = {key: index for index, key in enumerate(values)}
    return np.array([indices.get(key, -1) for key in keys]), list(values.values())


def _factor(name: str, codes: Indices, values: Sequence[Plain], most: int) -> Factor:
    active = codes[codes >= 0]
    counts = np.bincount(active)
    numbers = _numbers(values)
    if numbers is None:
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        merged = np.minimum(ranks, most - 1)
    else:
        # Only the order counts, so it makes no difference whether a range is logarithmic.
        ranks = np.argsort(sorted(range(len(values)), key=numbers.__getitem__))
        ranges = most if len(active) >= 2 * len(values) else min(most, _RANGES)
        merged = ranks * min(ranges, len(values)) // len(values)
    _, best_points, sizes = np.unique(merged[active], return_index=True, return_counts=True)
    return Factor(
        name,
        np.where(codes >= 0, merged[codes], -1),
        [values[active[point]] for point in best_points],
        _terms(sizes, ordered=numbers is not None),
    )


def _numbers(values: Sequence[Plain]) -> list[int | float] | None:
    """Returns the values as numbers, if all are. One like `1e-5` is text, to keep its spelling."""
    numbers = []
    for value in values:
        number = to_number(value) if isinstance(value, str) else value
        if not isinstance(number, int | float):
            return None
        numbers.append(number)
    return numbers


def _terms(sizes: Indices, *, ordered: bool) -> list[Array]:
    """Returns the terms of a factor whose levels have these numbers of points."""
    roots = np.sqrt(sizes)[:, None]
    powers = np.vander(np.linspace(-1, 1, len(sizes)), min(len(sizes), 5), increasing=True)
    # This makes the powers up to the fourth orthogonal, and adds columns for every other shape.
    shapes = np.linalg.qr(powers * roots, mode="complete")[0][:, 1:] / roots
    terms = np.split(shapes, [1, 2, 4], axis=1) if ordered else [shapes]
    return [term for term in terms if term.size]
