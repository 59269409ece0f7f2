"""The words for how a point changes from run to run. `regressions.py` finds the changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from prefect_sweep.core.analysis.statistics import Estimate, Speedup
from prefect_sweep.core.values import Plain

WINDOW = 10  # a run is judged against at most so many earlier ones
Verdict = Literal[
    "regression", "worse", "better", "no clear change", "one sample", "not comparable"
]


class Version(NamedTuple):
    """A run as it is or, if it was edited in place, as it was before one of its edits."""

    run: int
    edit: int | None = None  # counts the run's edits, from 1

    def __str__(self) -> str:
        """The name by which `compare` takes it."""
        return str(self.run) if self.edit is None else f"{self.run}.{self.edit}"


@dataclass(frozen=True)
class Change:
    """How one point has changed.

    `before` and `after` are geometric means of the compared metric. Where a value is zero or less
    they are arithmetic ones, and `difference` takes the place of `slowdown`.
    """

    parameters: dict[str, Plain]
    before: float | None
    after: float | None
    slowdown: Speedup | None  # how many times worse it has become
    verdict: Verdict
    difference: Estimate | None = None  # `after` less `before`
    # The run that it is compared with: the latest of several, or the first of a drift.
    earlier_run: int | None = None
    drift: bool = False  # whether it came in small steps, none of which was clear by itself


@dataclass(frozen=True)
class LevelChange:
    """A point's move to another level, at the first run that showed it."""

    run: int
    edit: int | None
    before: float
    after: float
    worse: bool
    drift: bool


@dataclass(frozen=True)
class Trend:
    """One point through all runs. `levels` has its mean in each, or None where it has none."""

    parameters: dict[str, Plain]
    levels: Sequence[float | None]
    changes: Sequence[LevelChange]
