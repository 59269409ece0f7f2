"""Compares the times of regions, and chooses the best point for each.

A *region* is a labelled part of a source file, such as a loop, that the job's program times on its
own. Different points can be best for different regions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Literal

from prefect_sweep.core.analysis.groups import Group, groups
from prefect_sweep.core.analysis.ranking import rank
from prefect_sweep.core.analysis.statistics import Scale, Speedup, ratio
from prefect_sweep.core.spec.measuring import Regions
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain

RegionKey = tuple[str, str]  # a source file and a label in it
# What is known of one region at one point:
#   measured          it has times, and a speedup if there is a baseline
#   dead_code         the point recorded no time for it
#   missing_data      the point has times for it, but its baseline has none
#   below_resolution  the point or its baseline has a time of 0, which allows no ratio
Status = Literal["measured", "dead_code", "missing_data", "below_resolution"]


@dataclass
class Timed:
    """What the valid jobs of one point recorded."""

    parameters: dict[str, Plain]
    seconds: dict[RegionKey, list[float]] = field(default_factory=dict)
    totals: list[float] = field(default_factory=list)  # each job's time as a whole
    invalid: bool = False  # if so, it is shown but never chosen


@dataclass(frozen=True)
class RegionResult:
    """One region at one point. `seconds` is the arithmetic mean of its times."""

    parameters: dict[str, Plain]
    file: str
    region: str | None  # none for an expected file of which no label is known
    status: Status
    seconds: float | None
    speedup: Speedup | None


@dataclass(frozen=True)
class Choice:
    """The best point for one region, and the points that cannot be told apart from it."""

    file: str
    region: str
    parameters: dict[str, Plain]
    seconds: float
    speedup: Speedup | None
    ties: list[dict[str, Plain]]


@dataclass(frozen=True)
class Combination:
    """The best point for each region, among points that share a baseline."""

    within: dict[str, Plain]
    choices: list[Choice]
    estimated_speedup: float | None


def source_of(name: str, regions: Regions) -> str | None:
    """Returns the source file that a file of timings is about, or None if it is no such file.

    What the `*` of `regions.files` matches in the name goes in for the `*` of `regions.source`.
    """
    before, _, after = regions.files.partition("*")
    stem = name[len(before) : len(name) - len(after)]
    if stem and name == f"{before}{stem}{after}":
        return regions.source.replace("*", stem)
    return None


def _in_order(key: RegionKey) -> tuple[str, int, str]:
    """Sorts by file, with numbered regions first and in the order of their numbers."""
    file, label = key
    digits = len(label) if label.isdigit() else 10**3
    return file, digits, label


def _keys(regions: Regions, points: Sequence[Timed]) -> list[RegionKey]:
    """Returns every region that was timed or is expected, in order.

    An expected file of which no region is known gets one, with an empty label.
    """
    expect = {file.removeprefix("./"): labels for file, labels in regions.expect.items()}
    keys = {key for point in points for key in point.seconds}
    keys |= {(file, label) for file, labels in expect.items() for label in labels}
    keys |= {(file, "") for file in expect.keys() - {file for file, _ in keys}}
    return sorted(keys, key=_in_order)


def _result(point: Timed, base: Timed | None, key: RegionKey) -> RegionResult:
    """Compares one region of a point with the same region of its baseline."""
    ours = point.seconds.get(key)
    theirs = base.seconds.get(key) if base else None
    status: Status = "measured"
    speedup = None
    if not ours:
        status = "dead_code"
    elif min(ours) == 0 or (theirs and min(theirs) == 0):
        status = "below_resolution"
    elif point is base:  # `ratio` would take the same times for two experiments
        speedup = Speedup(1.0, 1.0, 1.0) if len(ours) > 1 else Speedup(1.0, None, None)
    elif theirs:
        speedup = ratio(theirs, ours)
    elif base:
        status = "missing_data"
    seconds = fmean(ours) if ours else None
    file, label = key
    return RegionResult(point.parameters, file, label if label else None, status, seconds, speedup)


def compare(
    plan: StoredPlan, points: Sequence[Timed]
) -> tuple[list[RegionResult], list[Combination]]:
    """Returns a row for each point and region, and the best choices of each group of points.

    `points` are those that have a valid job.
    """
    keys = _keys(plan.regions or Regions(), points)
    rows: dict[int, dict[RegionKey, RegionResult]] = {}
    combinations = []
    for group in groups(plan, [point.parameters for point in points]):
        base = None if group.baseline is None else points[group.baseline]
        for index in group.members:
            rows[index] = {key: _result(points[index], base, key) for key in keys}
        choices = {key: choice for key in keys if (choice := _choose(points, group, rows, key))}
        gains = {key: choice.speedup for key, choice in choices.items() if choice.speedup}
        estimate = _estimate(base, gains) if base else None
        combinations.append(Combination(group.within, list(choices.values()), estimate))
    return [row for index in sorted(rows) for row in rows[index].values()], combinations


def _choose(
    points: Sequence[Timed],
    group: Group,
    rows: Mapping[int, Mapping[RegionKey, RegionResult]],
    key: RegionKey,
) -> Choice | None:
    """Ranks a group's valid points by their times for one region. None if none was measured."""
    costs = {}
    for index in group.members:
        if rows[index][key].status == "measured" and not points[index].invalid:
            costs[index] = Scale.LOGARITHMIC.moments(points[index].seconds[key])
    if not costs:
        return None
    ranking = rank(costs)
    row = rows[ranking.best][key]
    ties = [points[index].parameters for index in ranking.ties]
    return Choice(*key, row.parameters, row.seconds or 0, row.speedup, ties)


def _estimate(base: Timed, gains: Mapping[RegionKey, Speedup]) -> float | None:
    """Estimates the whole program's speedup if each region had its gain, or returns None.

    This is Amdahl's law: each region's time in the baseline is divided by its gain, and the rest of
    the time stays. It assumes that regions neither overlap nor affect each other.
    """
    spent = {key: geometric_mean(base.seconds[key]) for key in gains}
    if not spent or min(base.totals, default=0) <= 0:
        return None
    total = geometric_mean(base.totals)
    rest = total - sum(spent.values())
    if rest < -0.05 * total:  # the regions add up to more than the whole, so they do overlap
        return None
    best = sum(spent[key] / gain.value for key, gain in gains.items())
    return (max(0, rest) + sum(spent.values())) / (max(0, rest) + best)
