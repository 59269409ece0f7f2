"""What the numerical side of a search knows of a space, and of the configurations tried in it.

It sees no names and no values. A parameter is a `Dimension`, and a point is a `Position`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol


class Kind(Enum):
    """How the values of a parameter relate to each other."""

    ORDERED = auto()  # levels, of which neighbours are likely to behave alike
    CATEGORY = auto()  # levels in no order; a flag has two
    CONTINUOUS = auto()


@dataclass(frozen=True)
class Dimension:
    """One parameter. `size` is its number of levels, which may be 10**30, or 0 if continuous."""

    kind: Kind
    size: int


# For each dimension: a level's index, a share from 0 to 1, or None if a `when` makes it inactive.
Position = tuple[int | float | None, ...]


class Domain(Protocol):
    """A space, which may be far too large to list."""

    @property
    def dimensions(self) -> Sequence[Dimension]: ...

    def settle(self, position: Position) -> Position | None:
        """Returns the canonical form of a position that has a value in every dimension.

        In that form inactive dimensions are None and shares are rounded. Returns None if the
        position is excluded. This is slow, so it is asked only of the most promising candidates.
        """


@dataclass
class Trial:
    """One configuration. A *round* of it is one job or, in a suite, one job for each case."""

    position: Position | None  # None for a baseline that lies outside the space
    # One for each finished round, and lower is better. They are logarithms where the metric is
    # positive. Otherwise they are linear, of any sign, and may have wild outliers.
    costs: list[float]
    pending: int = 0  # rounds that are waiting or running
    failed: bool = False  # failed or invalid: it teaches the search, and never wins
    bound: float | None = None  # stopped by `cap`: its cost is at least this, and it never wins
    confirming: int = 0  # rounds made for fresh samples, pending or ended; they are not in `costs`

    @property
    def can_win(self) -> bool:
        return bool(self.costs) and not self.failed and self.bound is None
