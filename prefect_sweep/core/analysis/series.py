"""Follows every point through a sweep's runs, and finds where its level has changed.

Each run is compared with the point's *good* runs among the `WINDOW` before it, in two ways:

- A **step**: its mean against the mean of those runs.
- A **drift**: the rise of a straight line through all their means, which shows many small steps.

A change is *clear* if it exceeds the margin of `noise.py`. A run with a clear change beyond the
threshold is not good, so a slowdown never becomes the yardstick for the next run, and neither does
a run without a result. Only a change that stays for several runs is accepted as the new level.
Those runs are then the good ones, and all earlier ones cease to be.

Arrays are as in `noise.py`. Means are costs: on each point's own `Scale`, and lower is better.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from prefect_sweep.core.analysis.changes import WINDOW
from prefect_sweep.core.analysis.noise import Contrast, Flags, Means, Numbers, margins
from prefect_sweep.core.analysis.statistics import Scale

# The chances that an unchanged run shows a step, or a drift, for the worse in any point. Together
# they stay well below 5%, since real noise is less tame than the normal distribution.
_STEP_RISK = 0.02
_DRIFT_RISK = 0.01
_FEWEST_FOR_DRIFT = 3  # runs
_RUNS_TO_ACCEPT_GAIN = 2  # one fast run may be a fluke
_LARGEST = 1e150  # the square of a larger mean would overflow


class Comparison(NamedTuple):
    """Each point's change in one run. `change` is NaN where there is nothing to compare."""

    before: Numbers
    change: Numbers
    margin: Numbers  # NaN where too few samples show how noisy the point is
    direction: Numbers  # 1 if it is clearly worse by more than the threshold, -1 if so much better
    is_drift: Flags
    since: Numbers  # the run that it is compared with: the last good one, or a drift's first


class Shift(NamedTuple):
    """A change of one point's level that has lasted, or that reaches to the latest run."""

    point: int
    run: int  # the first that showed it
    before: float
    after: float
    is_drift: bool


@dataclass
class Series:
    """The samples of all points in all runs. Both are named by their indices."""

    means: Means
    is_linear: Flags
    sign: int  # what the means were multiplied by, to make lower better
    threshold: float  # the share by which a point must change, such as 0.05

    @classmethod
    def of(
        cls,
        runs: Sequence[Mapping[int, Sequence[float]]],
        scales: Sequence[Scale],
        higher_is_better: bool,
        threshold: float,
    ) -> Self:
        """Takes the samples of each run by point, and each point's scale."""
        means = Means(*np.zeros((3, len(scales), len(runs))))
        sign = -1 if higher_is_better else 1
        for run, samples_by_point in enumerate(runs):
            for point, samples in samples_by_point.items():
                moments = scales[point].moments(samples)
                if max(abs(moments.mean), moments.sd or 0) < _LARGEST:
                    means.mean[point, run] = sign * moments.mean
                    means.variance[point, run] = (moments.sd or 0) ** 2
                    means.n[point, run] = moments.n
        is_linear = np.array([scale is Scale.LINEAR for scale in scales], dtype=bool)
        return cls(means, is_linear, sign, threshold)

    @property
    def has_result(self) -> Flags:
        return self.means.n > 0

    def follow(self, runs: int, runs_to_accept_loss: int) -> tuple[Flags, list[Shift]]:
        """Goes through the first so many runs. Returns which are then good, and all shifts."""
        good = np.zeros_like(self.has_result)
        has_result = self.has_result
        streaks: dict[int, _Streak] = {}  # by point: its latest runs, if they are not good
        shifts = []
        for run in range(runs):
            found = self.compare(run, good)
            good[:, run] = has_result[:, run] & (found.direction == 0)
            streaks = {point: each for point, each in streaks.items() if not good[point, run]}
            for point in map(int, np.flatnonzero(found.direction)):
                streak = streaks.get(point)
                if streak is None or streak.direction != found.direction[point]:
                    streak = streaks[point] = _Streak(found, point)
                streak.runs.append(run)
                needed = runs_to_accept_loss
                if streak.direction < 0:  # a level that was seen just once is no better founded
                    needed = min(_RUNS_TO_ACCEPT_GAIN, int(good[point].sum()))
                if len(streak.runs) >= needed:
                    good[point] = False
                    good[point, streak.runs] = True
                    shifts.append(self._shift(point, streaks.pop(point)))
        shifts += [self._shift(point, streak) for point, streak in streaks.items()]
        return good, shifts

    def _shift(self, point: int, streak: "_Streak") -> Shift:
        after = float(self.means.mean[point, streak.runs].mean())
        return Shift(point, streak.runs[0], streak.before, after, streak.is_drift)

    def compare(
        self, run: int, good: Flags, reference: int | None = None, tests: int | None = None
    ) -> Comparison:
        """Compares one run with the good ones before it, or with the `reference` run alone.

        `tests` is how many points share the risk; by default, all that are compared.
        """
        first = 0 if reference is not None else max(0, run - WINDOW)
        means = Means(*(matrix[:, first : run + 1] for matrix in self.means))
        is_good = good[:, first : run + 1].copy()
        is_good[:, -1] = False
        against = is_good
        if reference is not None:
            against = np.zeros_like(is_good)
            against[:, reference] = means.n[:, reference] > 0
        is_compared = against.any(1) & (means.n[:, -1] > 0)
        tests = tests or max(1, int(is_compared.sum()))

        contrast, before = _step(means.mean, is_good, against)
        last_good = first + against.shape[1] - 1 - against[:, ::-1].argmax(1)
        step = self._judge(means, contrast, before, is_compared, _STEP_RISK, tests, last_good)
        can_drift = is_compared & (is_good.sum(1) + 1 >= _FEWEST_FOR_DRIFT)
        if reference is not None or not can_drift.any():
            return step
        contrast, before = _drift(means.mean, is_good)
        first_good = first + is_good.argmax(1)
        drift = self._judge(means, contrast, before, can_drift, _DRIFT_RISK, tests, first_good)
        # A line may rise although the latest run is back where it began.
        is_still_off = self._direction(before, means.mean[:, -1] - before, 0) == drift.direction
        drifts = (step.direction == 0) & (drift.direction != 0) & is_still_off
        merged = Comparison(*(np.where(drifts, *pair) for pair in zip(drift, step, strict=True)))
        return merged._replace(is_drift=drifts)

    def _judge(
        self,
        means: Means,
        contrast: Contrast,
        before: Numbers,
        is_compared: Flags,
        risk: float,
        tests: int,
        since: Numbers,
    ) -> Comparison:
        change = np.where(is_compared, (contrast.weights * means.mean).sum(1), np.nan)
        margin = np.full(len(change), np.nan)
        # Logarithms and plain values have different units, and so share nothing about their noise.
        for rows in (is_compared & self.is_linear, is_compared & ~self.is_linear):
            if rows.any():
                margin[rows] = margins(
                    Means(*(matrix[rows] for matrix in means)),
                    Contrast(*(part[rows] for part in contrast)),
                    risk,
                    tests,
                )
        direction = self._direction(before, change, margin)
        return Comparison(before, change, margin, direction, np.zeros_like(is_compared), since)

    def _direction(self, before: Numbers, change: Numbers, margin: Numbers | float) -> Numbers:
        """The sign of each change that exceeds both its margin and the threshold, and else 0."""
        least = np.where(self.is_linear, self.threshold * abs(before), math.log1p(self.threshold))
        return np.where((abs(change) > margin) & (abs(change) > least), np.sign(change), 0)


class _Streak:
    """Runs in a row in which one point has changed in the same direction."""

    def __init__(self, first: Comparison, point: int) -> None:
        self.runs: list[int] = []
        self.direction = float(first.direction[point])
        self.before = float(first.before[point])
        self.is_drift = bool(first.is_drift[point])


def _equal_weights(chosen: Flags) -> Numbers:
    """Weights that add up to 1 over each point's chosen runs."""
    return np.asarray(chosen / np.maximum(chosen.sum(1, keepdims=True), 1))


def _step(mean: Numbers, is_good: Flags, against: Flags) -> tuple[Contrast, Numbers]:
    """The last run less the mean of those `against` it, and that mean. Good runs show the noise."""
    weights = -_equal_weights(against)
    before = -(weights * mean).sum(1)
    weights[:, -1] = 1
    level = (_equal_weights(is_good) * mean).sum(1, keepdims=True)
    residuals = np.where(is_good, mean - level, np.nan)
    return Contrast(weights, residuals, np.maximum(is_good.sum(1) - 1.0, 0)), before


def _drift(mean: Numbers, is_good: Flags) -> tuple[Contrast, Numbers]:
    """The rise of the least-squares line through the good runs and the last, and its start."""
    is_used = is_good.copy()
    is_used[:, -1] = True
    count = is_used.sum(1, keepdims=True)
    # Each used run's distance from the middle one, in used runs.
    offsets = np.where(is_used, is_used.cumsum(1) - (count + 1) / 2, 0)
    slope_weights = offsets / np.maximum((offsets**2).sum(1, keepdims=True), 0.5)
    slope = (slope_weights * mean).sum(1, keepdims=True)
    level = (_equal_weights(is_used) * mean).sum(1, keepdims=True)
    residuals = np.where(is_used, mean - level - slope * offsets, np.nan)
    contrast = Contrast(slope_weights * (count - 1), residuals, np.maximum(count[:, 0] - 2.0, 0))
    return contrast, (level - slope * (count - 1) / 2)[:, 0]
