"""The spaces that `search.py` searches, each with a true value at every point."""

import csv
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from prefect_sweep.core.search.domain import Dimension, Kind, Position

NOISE = 0.05
FLAG = Dimension(Kind.CATEGORY, 2)
SHARE = Dimension(Kind.CONTINUOUS, 0)
# The five flags that matter, and what each does to the time when it is on.
FLAGS_THAT_MATTER = {3: 0.7, 11: 1.25, 19: 0.85, 26: 0.9, 37: 1.1}


@dataclass
class Problem:
    """A `Domain` with a value to minimise, which is None where a job fails."""

    name: str
    dimensions: Sequence[Dimension]
    value: Callable[[Position], float | None]
    optimum: float
    settle: Callable[[Position], Position | None] = lambda position: position
    rows: np.ndarray | None = None  # all the positions that a table allows

    def measure(self, position: Position, rng: Random) -> float | None:
        """Returns a noisy cost: the logarithm of the value, unless values are negative."""
        if (value := self.value(position)) is None:
            return None
        noisy = value * rng.lognormvariate(0, NOISE)
        return math.log(noisy) if self.optimum > 0 else noisy

    def quality(self, position: Position) -> float:
        """Returns a figure from 0 to 1, the optimum's. For a time it is the relative speed."""
        value = self.value(position)
        return self.optimum / value if self.optimum > 0 else value / self.optimum


def table(path: Path) -> Problem:
    """Reads a column for each parameter, `time_ms` and `status`. A missing row is excluded."""
    with path.open() as file:
        rows = list(csv.DictReader(file))
    names = [name for name in rows[0] if name not in ("time_ms", "status")]
    levels = {name: sorted({row[name] for row in rows}, key=float) for name in names}
    times = {}
    for row in rows:
        position = tuple(levels[name].index(row[name]) for name in names)
        times[position] = float(row["time_ms"]) if row["status"] == "ok" else None
    return Problem(
        path.stem,
        [FLAG if len(own) == 2 else Dimension(Kind.ORDERED, len(own)) for own in levels.values()],
        times.__getitem__,
        min(time for time in times.values() if time is not None),
        lambda position: position if position in times else None,
        np.array(list(times)),
    )


def _branin(position: Position) -> float:
    x, y = 15 * position[0] - 5, 15 * position[1]
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


# The depth of each of Hartmann's four wells, its steepness in each dimension, and its centre.
_WELLS = (
    (1.0, (10, 3, 17, 3.5, 1.7, 8), (0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886)),
    (1.2, (0.05, 10, 17, 0.1, 8, 14), (0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991)),
    (3.0, (3, 3.5, 1.7, 10, 17, 8), (0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650)),
    (3.2, (17, 8, 0.05, 10, 0.1, 14), (0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381)),
)


def _hartmann(position: Position) -> float:
    total = 0.0
    for depth, slopes, centre in _WELLS:
        distance = sum(a * (x - c) ** 2 for a, x, c in zip(slopes, position, centre, strict=True))
        total -= depth * math.exp(-distance)
    return total


def _settle_solver(position: Position) -> Position:
    """Each of three solvers has parameters of its own, and `depth` needs `unroll`."""
    solver, tile, damping, restart, levels, smoothing, unroll, depth = position
    own = [(tile, None, None, None, None), (None, damping, restart, None, None)]
    own.append((None, None, None, levels, smoothing))
    return (solver, *own[solver], unroll, depth if unroll else None)


def _solver(position: Position) -> float:
    """The best solver is the worst on average, and unrolling helps only near the right depth."""
    solver, tile, damping, restart, levels, smoothing, unroll, depth = position
    if solver == 0:
        time = 1.5 + 0.02 * (tile - 5) ** 2
    elif solver == 1:
        time = 1.25 + 2 * (damping - 0.7) ** 2 + 0.03 * abs(restart - 6)
    else:
        time = 1 + 0.08 * (levels - 2) ** 2 + 4 * (smoothing - 0.3) ** 2
    return time * (0.8 + 0.03 * (depth - 4) ** 2 if unroll else 1)


def _flags(position: Position) -> float:
    return math.prod(factor for flag, factor in FLAGS_THAT_MATTER.items() if position[flag])


def _levels(size: int) -> Dimension:
    return Dimension(Kind.ORDERED, size)


BRANIN = Problem("Branin", [SHARE] * 2, _branin, 0.397887)
HARTMANN = Problem("Hartmann-6", [SHARE] * 6, _hartmann, -3.32237)
CONDITIONAL = Problem(
    "conditional",
    [
        Dimension(Kind.CATEGORY, 3),
        _levels(8),
        SHARE,
        _levels(20),
        _levels(8),
        SHARE,
        FLAG,
        _levels(7),
    ],
    _solver,
    0.8,
    _settle_solver,
)
FLAGS = Problem("40 flags", [FLAG] * 40, _flags, 0.7 * 0.85 * 0.9)
