"""Judges a run against earlier ones, and traces each point through all of them.

Points are matched by their parameters, since it is the program that has changed. `series.py`
explains the method. Import this module only where it is used, since NumPy is slow to import.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from prefect_sweep.core.analysis.changes import Change, LevelChange, Trend, Verdict, Version
from prefect_sweep.core.analysis.groups import Measured, key_of
from prefect_sweep.core.analysis.series import Comparison, Series
from prefect_sweep.core.analysis.statistics import Scale, as_ratio, margin
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Plain

# A slowdown is a regression in this many runs in a row, and then it is the new level.
RUNS_TO_ACCEPT_LOSS = 5
# The history names a change once it has been seen again.
_RUNS_TO_CONFIRM = 2

Results = tuple[Version, Iterable[Measured]]
Runs = Mapping[Version, Iterable[Measured]]  # oldest first


class _Points:
    """The samples of several runs, with each point under one index in all of them."""

    def __init__(self, plan: StoredPlan, runs: Sequence[Results], threshold: float) -> None:
        """The latest run's points come first, in its order."""
        self._plan, self._threshold = plan, threshold
        self.versions = [version for version, _ in runs]
        self.parameters: list[dict[str, Plain]] = []
        self.samples: list[dict[int, list[float]]] = []
        self.second_look: dict[int, list[float]] = {}  # of the latest run
        index_of: dict[str, int] = {}
        for _, measured in reversed(runs):
            self.samples.insert(0, {})
            for point in measured:
                index = index_of.setdefault(key_of(point.parameters), len(index_of))
                if index == len(self.parameters):
                    self.parameters.append(dict(point.parameters))
                if point.samples:
                    self.samples[0][index] = point.samples + point.fresh
                if point.second_look and len(self.samples) == 1:
                    self.second_look[index] = point.second_look
        self.scales = [Scale.LOGARITHMIC] * len(self.parameters)
        for index, samples in chain(*(run.items() for run in [*self.samples, self.second_look])):
            if Scale.for_samples(samples) is Scale.LINEAR:
                self.scales[index] = Scale.LINEAR

    def series(self, second_look: bool = False) -> Series:
        """With `second_look`, those samples replace the latest run's first ones."""
        runs = self.samples
        if second_look:
            runs = [*runs[:-1], runs[-1] | self.second_look]
        return Series.of(runs, self.scales, self._plan.higher_is_better, self._threshold)

    def level(self, index: int, cost: float) -> float:
        """A mean of a `Series`, in the metric's own terms."""
        return self.scales[index].restore(float(-cost if self._plan.higher_is_better else cost))

    def level_in(self, run: int, index: int) -> float | None:
        scale, samples = self.scales[index], self.samples[run].get(index)
        return scale.restore(scale.moments(samples).mean) if samples else None

    def change(self, index: int, found: Comparison) -> Change:
        """Describes one point's part of a comparison of the latest run."""
        change, half_width = float(found.change[index]), float(found.margin[index])
        if math.isnan(change):
            earlier = (self.level_in(run, index) for run in reversed(range(len(self.samples) - 1)))
            before = next((level for level in earlier if level is not None), None)
            after = self.level_in(-1, index)
            return Change(self.parameters[index], before, after, None, "not comparable")
        cost = found.before[index]
        described = Change(
            self.parameters[index],
            before=self.level(index, cost),
            after=self.level(index, cost + change),
            slowdown=None,
            verdict="regression",
            earlier_run=self.versions[int(found.since[index])].run,
            drift=bool(found.is_drift[index]),
        )
        is_regression = found.direction[index] > 0
        known_margin = None if math.isnan(half_width) else half_width
        return self.with_interval(index, described, change, known_margin, is_regression)

    def with_interval(
        self, index: int, base: Change, change: float, half_width: float | None, is_regression: bool
    ) -> Change:
        """Fills in the size of a change in cost, with its interval and its verdict."""
        base = replace(base, verdict=_verdict(change, half_width, is_regression))
        if self.scales[index] is Scale.LOGARITHMIC:
            return replace(base, slowdown=as_ratio(Scale.LOGARITHMIC.estimate(change, half_width)))
        difference = -change if self._plan.higher_is_better else change
        return replace(base, difference=Scale.LINEAR.estimate(difference, half_width))


def _verdict(change: float, half_width: float | None, is_regression: bool) -> Verdict:
    """A change is clear only if its whole interval lies on one side of no change."""
    if half_width is None:
        return "one sample"
    if change > half_width:
        return "regression" if is_regression else "worse"
    return "better" if change < -half_width else "no clear change"


def against_history(
    plan: StoredPlan, runs: Runs, threshold: float, reference: Version | None = None
) -> list[Change]:
    """Compares the last run with each point's good ones before it, or with the `reference` alone.

    A suspect that was measured again stays a regression only if those samples show it too.
    """
    points = _Points(plan, list(runs.items()), threshold)
    if not points.parameters:
        return []
    last = len(runs) - 1
    pinned = None if reference is None else points.versions.index(reference)
    series = points.series()
    good, _ = series.follow(last, RUNS_TO_ACCEPT_LOSS)
    first_look = series.compare(last, good, pinned)
    changes = [points.change(index, first_look) for index in range(len(points.parameters))]
    if suspects := [index for index in points.second_look if first_look.direction[index] > 0]:
        second_look = points.series(second_look=True).compare(last, good, pinned, len(suspects))
        for index in suspects:
            if second_look.direction[index] <= 0:
                changes[index] = points.change(index, second_look)
    return changes


def between(plan: StoredPlan, before: Results, after: Results, threshold: float) -> list[Change]:
    """Compares two runs, each point with Welch's 95% interval from its own samples.

    Among many points, some such intervals miss by chance. So a regression must also stand out from
    the noise of all the points together.
    """
    points = _Points(plan, [before, after], threshold)
    if not points.parameters:
        return []
    series = points.series()
    found = series.compare(1, series.has_result, reference=0)
    changes = []
    for index, scale in enumerate(points.scales):
        change = points.change(index, found)
        if change.verdict != "not comparable":
            half_width = margin([scale.moments(run[index]) for run in points.samples])
            size, is_regression = float(found.change[index]), change.verdict == "regression"
            change = points.with_interval(index, change, size, half_width, is_regression)
        changes.append(change)
    return changes


def trends(plan: StoredPlan, runs: Runs, threshold: float) -> list[Trend]:
    """Returns each point's level in every run, and the runs at which it changed."""
    points = _Points(plan, list(runs.items()), threshold)
    if not points.parameters:
        return []
    series = points.series()
    changes: Sequence[list[LevelChange]] = [[] for _ in points.parameters]
    for shift in series.follow(len(runs), _RUNS_TO_CONFIRM)[1]:
        run, edit = points.versions[shift.run]
        before, after = (points.level(shift.point, cost) for cost in (shift.before, shift.after))
        worse = shift.after > shift.before
        changes[shift.point].append(LevelChange(run, edit, before, after, worse, shift.is_drift))
    found = []
    for index, parameters in enumerate(points.parameters):
        row = zip(series.means.mean[index].tolist(), series.means.n[index].tolist(), strict=True)
        levels = [points.level(index, cost) if n else None for cost, n in row]
        found.append(Trend(parameters, levels, changes[index]))
    return found
