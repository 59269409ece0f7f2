"""The protocol for choosing further jobs while a sweep runs.

A strategy is a pure function of what has been measured. It keeps no state, so a driver that is
killed and started again gets the same proposal, and commits it once (`driver/review.py`).

A `Strategy` is asked once all jobs have ended. A search (`searches.py`) makes the same kind of
`Proposal`, but is asked whenever one job has ended. So it is also told of the unfinished jobs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Protocol

from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.values import Parameters
from prefect_sweep.core.wording import count


class Purpose(Enum):
    """What a further job is for, which decides where its sample counts."""

    SAMPLE = auto()  # like any of the point's first jobs
    CONFIRMATION = auto()  # a fresh sample of a winner that was chosen without it
    SECOND_LOOK = auto()  # tests a suspected regression, and is no part of the results


class MoreRepeats(NamedTuple):
    """A number of further jobs for one point."""

    point: int  # its index among the points that the strategy was given
    jobs: int
    purpose: Purpose


class NewPoint(NamedTuple):
    """A point that a search wants to try, with the spec's number of repeats."""

    values: Parameters
    cap: float | None  # the seconds after which its command is stopped


@dataclass(frozen=True)
class Proposal:
    """One round of jobs that a strategy wants added to a run."""

    repeats: Sequence[MoreRepeats]
    reason: str  # ends a line in the log, as in "12 more jobs for 4 points, for more precision"
    points: Sequence[NewPoint] = ()

    def with_point_ids(self, ids: Sequence[int]) -> "Proposal":
        """Returns it with each repeat's point named by its id in the store, not by its index."""
        repeats = [each._replace(point=ids[each.point]) for each in self.repeats]
        return replace(self, repeats=repeats)

    def describe_repeats(self) -> str:
        """Returns the line that announces its repeats in the log."""
        jobs = count(sum(each.jobs for each in self.repeats), "more job")
        return f"{jobs} for {count(len(self.repeats), 'point')}, {self.reason}"


class Strategy(Protocol):
    """Decides, from the samples so far, which jobs a sweep still needs."""

    def propose(self, points: Sequence[Measured]) -> Proposal | None:
        """Returns the jobs to add now that all others have ended, or None if the sweep is done."""
