"""Alerts: what is found against a point's earlier runs, and how often. `-s` prints the figures."""

import math
from random import Random

import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.changes import Version
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.regressions import (
    RUNS_TO_ACCEPT_LOSS,
    against_history,
    between,
    trends,
)
from tests.harness import FULL

SPEC = Sweep(command="x")
REWARD = Sweep(command="x", metrics={"r": {"regex": "x", "better": "higher"}}, compare="r")
THRESHOLD = 0.05


def steady(level):
    """Three samples that lie close to `level`, or none for a night that failed."""
    return [] if level is None else [level + abs(level) * step / 1000 for step in (-1, 0, 1)]


def nights(*levels):
    return {Version(run): [Measured({}, steady(level))] for run, level in enumerate(levels, 1)}


def judged(runs, spec=SPEC, reference=None):
    [change] = against_history(spec, runs, THRESHOLD, reference)
    return change


@pytest.mark.parametrize(
    ("levels", "verdict"),
    [
        pytest.param([1, 1.2], "regression", id="a step"),
        pytest.param([1, 1.03], "worse", id="below the threshold"),
        pytest.param([1, 1, 0.8], "better", id="a gain"),
        pytest.param([1, None, 3], "regression", id="after a failed night"),
        pytest.param([1, None, 3, 3], "regression", id="and on the night after"),
        pytest.param([1, 1, 3, 1], "no clear change", id="a slow night is no yardstick"),
        pytest.param([1, 1, 0.5, 1], "no clear change", id="nor is one fast night"),
        pytest.param([1, 1, 0.5, 0.5, 1], "regression", id="a gain that had lasted is lost"),
        pytest.param([1, 1, None], "not comparable", id="no result now"),
    ],
)
def test_a_night_is_judged_against_the_good_ones_before(levels, verdict):
    assert judged(nights(*levels)).verdict == verdict


def test_the_spread_between_nights_widens_the_margin():
    assert judged(nights(1, 1, 1, 1, 1, 1.07)).verdict == "regression"
    assert judged(nights(1, 1.02, 0.98, 1.025, 0.975, 1.07)).verdict == "no clear change"


def test_small_steps_add_up_to_a_drift():
    change = judged(nights(1, 1.04, 1.08))
    assert (change.verdict, change.drift, change.earlier_run) == ("regression", True, 1)


def test_a_slowdown_that_stays_becomes_the_new_level():
    verdicts = [judged(nights(1, 1, *[2] * count)).verdict for count in range(1, 8)]
    assert verdicts.count("regression") == verdicts.index("no clear change") == RUNS_TO_ACCEPT_LOSS


def test_a_reference_never_gives_way_to_a_new_level():
    change = judged(nights(1, *[2] * 8), reference=Version(1))
    assert (change.verdict, change.earlier_run) == ("regression", 1)
    assert change.slowdown.value == pytest.approx(2)


def test_a_reward_below_zero_regresses_by_a_difference():
    change = judged(nights(-10, -10, -20), REWARD)
    assert (change.verdict, change.slowdown) == ("regression", None)
    assert change.difference.low < -10 < change.difference.high < -9
    assert judged(nights(-10, -10, -5), REWARD).verdict == "better"


@pytest.mark.parametrize(("again", "verdict"), [(2, "regression"), (1, "no clear change")])
def test_a_suspect_is_a_regression_only_if_the_second_look_agrees(again, verdict):
    runs = nights(1, 1, 2)
    runs[Version(3)][0].second_look = steady(again)
    assert judged(runs).verdict == verdict


def test_two_runs_are_compared_without_those_between():
    first, _, last = nights(1, 5, 1.5).items()
    [change] = between(SPEC, first, last, THRESHOLD)
    assert (change.verdict, change.slowdown.value) == ("regression", pytest.approx(1.5))


def test_a_trend_names_the_first_run_of_each_change_that_lasted():
    [trend] = trends(SPEC, nights(1, 1, 3, 1, None, 2, 2, 2, 1, 1), THRESHOLD)
    assert trend.levels[3:6] == [pytest.approx(1), None, pytest.approx(2)]
    assert [(change.run, change.worse) for change in trend.changes] == [(6, True), (9, False)]


class Nights:
    """100 points with 5% noise and 5 repeats, whose nights are shifted by 2%."""

    def __init__(self, seed, shift_is_shared):
        self._random, self._shift_is_shared = Random(seed), shift_is_shared

    def _samples(self, centre):
        return [centre * math.exp(self._random.gauss(0, 0.05)) for _ in range(5)]

    def _centres(self, slowdown):
        shifts = [math.exp(self._random.gauss(0, 0.02)) for _ in range(100)]
        if self._shift_is_shared:
            shifts = shifts[:1] * 100
        return [shift * (slowdown if n == 0 else 1) for n, shift in enumerate(shifts)]

    def alerts(self, slowdowns):
        """The points that the last night reports, as a flow would, with its second look.

        `slowdowns` gives each night's slowdown of point 0. The others never change.
        """
        runs = {}
        for run, slowdown in enumerate(slowdowns, 1):
            centres = self._centres(slowdown)
            last = [Measured({"n": n}, self._samples(centre)) for n, centre in enumerate(centres)]
            runs[Version(run)] = last
        if not (suspects := self._regressed(runs)):
            return []
        for n in suspects:
            last[n].second_look = self._samples(centres[n])
        return self._regressed(runs)

    def _regressed(self, runs):
        changes = against_history(SPEC, runs, THRESHOLD)
        return [each.parameters["n"] for each in changes if each.verdict == "regression"]


TRIALS = 1000 if FULL else 60
SHIFTS = pytest.mark.parametrize(
    "shift_is_shared", [True, pytest.param(False, marks=pytest.mark.full)], ids=["shared", "own"]
)


@SHIFTS
def test_an_unchanged_program_seldom_alerts(shift_is_shared):
    simulation = Nights(1, shift_is_shared)
    share = sum(bool(simulation.alerts([1] * 6)) for _ in range(TRIALS)) / TRIALS
    print(f"unchanged nights that alert: {share:.1%}")
    assert share <= 0.05


@SHIFTS
@pytest.mark.parametrize(
    "slowdowns", [[1.2], [1.04**step for step in range(1, 6)]], ids=["20%", "five steps of 4%"]
)
def test_one_slower_point_among_a_hundred_is_found(shift_is_shared, slowdowns):
    simulation = Nights(2, shift_is_shared)
    share = sum(0 in simulation.alerts([1] * 5 + slowdowns) for _ in range(TRIALS)) / TRIALS
    print(f"found on the last night: {share:.1%}")
    assert share >= 0.9
