"""The protocol for choosing further jobs while a sweep runs.

A strategy is a pure function of what has been measured. It keeps no state, so a driver that is
killed and started again gets the same proposal, and commits it once (`driver/review.py`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from prefect_sweep.core.analysis.speedups import Measured


class MoreRepeats(NamedTuple):
    point: int  # its index among the points that the strategy was given
    jobs: int
    confirms: bool  # whether they are fresh samples of a winner that was chosen without them


@dataclass(frozen=True)
class Proposal:
    repeats: Sequence[MoreRepeats]
    reason: str  # ends a line in the log, as in "12 more jobs for 4 points, for more precision"


class Strategy(Protocol):
    def propose(self, points: Sequence[Measured]) -> Proposal | None:
        """The jobs to add now that all others have ended, or None if the sweep is done."""
