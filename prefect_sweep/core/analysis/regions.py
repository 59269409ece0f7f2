"""Per-loop timings: comparing them, and choosing the best point for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Literal

from prefect_sweep.core.analysis.ranking import rank
from prefect_sweep.core.analysis.speedups import Group, groups, unity
from prefect_sweep.core.analysis.statistics import Speedup, logs_of, ratio
from prefect_sweep.core.spec.measuring import Regions
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain

RegionKey = tuple[str, str]  # a source file and a label in it
Status = Literal["measured", "dead_code", "missing_data", "below_resolution"]


@dataclass
class Timed:
    """What the valid jobs of one point recorded."""

    parameters: dict[str, Plain]
    seconds: dict[RegionKey, list[float]] = field(default_factory=dict)
    totals: list[float] = field(default_factory=list)
    invalid: bool = False


@dataclass(frozen=True)
class RegionResult:
    parameters: dict[str, Plain]
    file: str
    region: str | None  # none for an expected file of which no label is known
    status: Status
    seconds: float | None
    speedup: Speedup | None


@dataclass(frozen=True)
class Choice:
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
    """The source file that a file of timings is about."""
    before, _, after = regions.files.partition("*")
    stem = name[len(before) : len(name) - len(after)]
    if stem and name == f"{before}{stem}{after}":
        return regions.source.replace("*", stem)
    return None


def _in_order(key: RegionKey) -> tuple[str, int, str]:
    return key[0], len(key[1]) if key[1].isdigit() else 10**3, key[1]


def _keys(regions: Regions, points: Sequence[Timed]) -> list[RegionKey]:
    expect = {file.removeprefix("./"): labels for file, labels in regions.expect.items()}
    keys = {key for point in points for key in point.seconds}
    keys |= {(file, label) for file, labels in expect.items() for label in labels}
    keys |= {(file, "") for file in expect.keys() - {file for file, _ in keys}}
    return sorted(keys, key=_in_order)


def _result(point: Timed, base: Timed | None, key: RegionKey) -> RegionResult:
    ours, theirs = point.seconds.get(key), base.seconds.get(key) if base else None
    status: Status = "measured"
    speedup = None
    if not ours:
        status = "dead_code"
    elif min(ours) == 0 or (theirs and min(theirs) == 0):
        status = "below_resolution"
    elif theirs:
        speedup = unity(ours) if point is base else ratio(theirs, ours)
    elif base:
        status = "missing_data"
    seconds = fmean(ours) if ours else None
    return RegionResult(point.parameters, key[0], key[1] or None, status, seconds, speedup)


def compare(
    plan: StoredPlan, points: Sequence[Timed]
) -> tuple[list[RegionResult], list[Combination]]:
    """`points` are those that have a valid job."""
    keys = _keys(plan.regions or Regions(), points)
    rows: dict[int, dict[RegionKey, RegionResult]] = {}
    combinations = []
    for group in groups(plan, [point.parameters for point in points]):
        base = None if group.baseline is None else points[group.baseline]
        for index in group.members:
            rows[index] = {k: _result(points[index], base, k) for k in keys}
        choices = {key: c for key in keys if (c := _choose(points, group, rows, key))}
        estimate = _estimate(base, {k: c.speedup for k, c in choices.items()}) if base else None
        combinations.append(Combination(group.within, list(choices.values()), estimate))
    return [row for index in sorted(rows) for row in rows[index].values()], combinations


def _choose(
    points: Sequence[Timed],
    group: Group,
    rows: Mapping[int, Mapping[RegionKey, RegionResult]],
    key: RegionKey,
) -> Choice | None:
    costs = {
        index: cost
        for index in group.members
        if rows[index][key].status == "measured" and not points[index].invalid
        if (cost := logs_of(points[index].seconds[key]))
    }
    if not costs:
        return None
    ranking = rank(costs)
    row, ties = rows[ranking.best][key], [points[index].parameters for index in ranking.ties]
    return Choice(*key, row.parameters, row.seconds or 0, row.speedup, ties)


def _estimate(base: Timed, gains: Mapping[RegionKey, Speedup | None]) -> float | None:
    """As if regions neither overlapped nor affected each other, and the rest stayed as it is."""
    spent = {key: geometric_mean(base.seconds[key]) for key, gain in gains.items() if gain}
    if not spent or logs_of(base.totals) is None:
        return None
    total = geometric_mean(base.totals)
    rest = total - sum(spent.values())
    if rest < -0.05 * total:  # they do overlap
        return None
    best = sum(spent[key] / gain.value for key, gain in gains.items() if gain)
    return (max(0, rest) + sum(spent.values())) / (max(0, rest) + best)
