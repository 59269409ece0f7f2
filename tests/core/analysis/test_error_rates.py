"""Seeded simulations of how often the statistics are right. `-s` prints the figures."""

import math
from random import Random

import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.speedups import analyse
from prefect_sweep.core.analysis.statistics import ratio
from prefect_sweep.core.search.strategies import strategies_of
from prefect_sweep.core.search.strategy import Purpose
from tests.harness import FULL


def draw(random, centre, spread, count):
    """Returns samples around `centre`, whose logarithms have the standard deviation `spread`."""
    return [centre * math.exp(random.gauss(0, spread)) for _ in range(count)]


def sweep(count, **keys):
    return Sweep(command="x", parameters={"n": range(count)}, baseline={"n": count - 1}, **keys)


@pytest.mark.parametrize("repeats", [3, 5, 20])
@pytest.mark.parametrize("spreads", [(0.05, 0.05), (0.03, 0.15)], ids=["equal", "unequal"])
def test_the_interval_covers_the_true_ratio(repeats, spreads):
    random, covered, trials = Random(repeats), 0, 20_000
    for _ in range(trials):
        found = ratio(draw(random, 3, spreads[0], repeats), draw(random, 2, spreads[1], repeats))
        covered += found.low <= 1.5 <= found.high
    print(f"coverage at {repeats} repeats, spreads {spreads}: {covered / trials:.2%}")
    assert 0.935 <= covered / trials <= 0.975


@pytest.mark.parametrize("repeats", [3, 5, 20])
def test_identical_points_seldom_have_a_sole_winner(repeats):
    random, spec, sole, trials = Random(repeats), sweep(20), 0, 2000 if FULL else 400
    for _ in range(trials):
        points = [Measured({"n": n}, draw(random, 1, 0.05, repeats)) for n in range(20)]
        [winner] = analyse(spec, points).winners
        sole += not winner.ties
    print(f"sole winners at {repeats} repeats: {sole / trials:.2%}")
    assert sole / trials <= 0.05


def test_a_point_that_is_clearly_best_is_a_sole_winner():
    random = Random(0)
    points = [Measured({"n": n}, draw(random, 2 if n else 1, 0.05, 5)) for n in range(20)]
    [winner] = analyse(sweep(20), points).winners
    assert (winner.parameters, winner.ties) == ({"n": 0}, [])


def adapt(random, spec, centres):
    """Plays an adaptive sweep over points with these true values, and returns its samples."""
    points = [Measured({"n": n}, draw(random, c, 0.05, 3)) for n, c in enumerate(centres)]
    while proposal := strategies_of(spec)[0].propose(points):
        for index, more, purpose in proposal.repeats:
            point = points[index]
            samples = draw(random, centres[index], 0.05, more)
            if purpose is Purpose.CONFIRMATION:
                point.fresh += samples
                point.confirming_jobs += more
            else:
                point.samples += samples
    return points


def test_adaptive_repeats_find_the_best_as_often_with_a_third_of_the_jobs():
    random, trials = Random(0), 2000 if FULL else 500
    centres = [1.03**n for n in range(30)]
    spec = sweep(30, repeats={"min": 3, "max": 30, "precision": "2%"})
    adaptive = fixed = jobs = covered = 0
    for _ in range(trials):
        points = adapt(random, spec, centres)
        [winner] = analyse(spec, points).winners
        assert winner.confirmed is True
        adaptive += winner.parameters == {"n": 0}
        truth = centres[-1] / centres[winner.parameters["n"]]
        covered += winner.speedup.low <= truth <= winner.speedup.high
        jobs += sum(len(point.samples + point.fresh) for point in points)
        points = [Measured({"n": n}, draw(random, c, 0.05, 30)) for n, c in enumerate(centres)]
        fixed += analyse(sweep(30), points).winners[0].parameters == {"n": 0}
    print(f"adaptive {adaptive / trials:.1%} with {jobs / trials:.0f} jobs;")
    print(f"fixed {fixed / trials:.1%}; the winner's interval covers {covered / trials:.1%}")
    assert adaptive / trials >= fixed / trials - 0.02
    assert jobs / trials <= 30 * 30 / 3
    assert covered / trials >= 0.925
