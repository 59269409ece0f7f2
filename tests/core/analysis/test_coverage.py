"""Seeded simulations of how often the intervals of differences and of suites hold the truth.

They go through the same contests as a run's results. `-s` prints the figures. With 20,000 trials a
figure has a standard error of 0.15 percentage points, and with the quick 4,000 one of 0.35.
"""

import math
from random import Random
from statistics import geometric_mean

import pytest

from prefect_sweep.core.analysis.contests import point_contests, suite_contests
from tests.core.analysis.made_up import rivals, spec_of, suite
from tests.harness import FULL

TRIALS = 20_000 if FULL else 4000


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize(
    ("repeats", "spreads"),
    [
        slow(3, (1, 1)),
        slow(3, (1, 5)),
        (5, (1, 1)),
        (5, (1, 5)),
        slow(20, (1, 1)),
        slow(20, (1, 5)),
    ],
    ids=str,
)
def test_the_interval_covers_the_true_difference(repeats, spreads):
    random, covered = Random(repeats), 0
    spec = spec_of(rivals(a=[], b=[]), baseline={"x": "a"})
    for _ in range(TRIALS):
        a = [random.gauss(-20, spreads[0]) for _ in range(repeats)]
        b = [random.gauss(1, spreads[1]) for _ in range(repeats)]
        [contest] = point_contests(spec, rivals(a=a, b=b))
        covered += holds(contest.difference(1), 21)
    print(f"\ndifference, {repeats} repeats, spreads {spreads}: {covered / TRIALS:.2%}")
    assert 0.935 <= covered / TRIALS <= 0.975


# For each kernel, the standard deviation of the logarithms of its times.
NOISE = {
    "5 alike": [0.05] * 5,
    "5 unlike": [0.01, 0.02, 0.03, 0.05, 0.15],
    "30 unlike": [0.01 + 0.005 * kernel for kernel in range(30)],
}


@pytest.mark.parametrize(
    ("kernels", "repeats"),
    [
        ("5 unlike", 3),
        *(slow("5 unlike", repeats) for repeats in (5, 20)),
        *(slow("5 alike", repeats) for repeats in (3, 5, 20)),
        *(slow("30 unlike", repeats) for repeats in (3, 5)),
    ],
)
def test_the_intervals_cover_a_suites_true_geometric_means(kernels, repeats):
    random, noise = Random(repeats), NOISE[kernels]
    before = [10.0 ** (kernel % 4) for kernel in range(len(noise))]
    after = [time / (1 + kernel % 3) for kernel, time in enumerate(before)]

    def measure(times):
        return [
            [time * math.exp(random.gauss(0, spread)) for _ in range(repeats)]
            for time, spread in zip(times, noise, strict=True)
        ]

    points = suite(O0=measure(before), O3=measure(after))
    spec = spec_of(points, across="kernel", baseline={"flags": "O0"})
    level = geometric_mean(after)
    speedup = geometric_mean(before) / level
    speedups = levels = 0
    for _ in range(TRIALS):
        [contest] = suite_contests(spec, suite(O0=measure(before), O3=measure(after)))
        speedups += holds(contest.speedup(1), speedup)
        levels += holds(contest.level(1), level)
    print(f"\n{kernels}, {repeats} repeats: {speedups / TRIALS:.2%}, level {levels / TRIALS:.2%}")
    assert 0.935 <= speedups / TRIALS <= 0.975
    assert 0.935 <= levels / TRIALS <= 0.975
