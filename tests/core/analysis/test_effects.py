import math
from itertools import product
from random import Random
from statistics import fmean, pvariance

import pytest

from prefect_sweep.core.analysis.effects import effects


def grid(**values):
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


def found(points, cost, noise=0.0, seed=0):
    rng = Random(seed)
    names = list(dict.fromkeys(name for point in points for name in point))
    result = effects(points, [cost(point) + rng.gauss(0, noise) for point in points], names)
    shares = [each.share for each in result]
    assert shares == sorted(shares, reverse=True)
    assert all(share >= 0 for share in shares)
    assert sum(shares) <= 1
    return {each.parameter: each for each in result}


def test_a_grid_agrees_with_an_analysis_of_variance():
    def cost(point):
        tile = {8: 3, 16: 1, 24: 2.5, 32: 0, 40: 2, 48: 2.2, 64: 1}[point["tile"]]
        return tile + (point["cc"] == "gcc") - len(point["lto"]) * (0.5 + tile / 10)

    points = grid(tile=[8, 16, 24, 32, 40, 48, 64], cc=["gcc", "icx", "cl"], lto=[[], ["-flto"]])
    result = found(points, cost)
    for name, effect in result.items():
        means = [fmean(cost(p) for p in points if p[name] == point[name]) for point in points]
        share = pvariance(means) / pvariance(map(cost, points))
        assert effect.share == pytest.approx(share, abs=0.005)
    assert list(result) == ["tile", "cc", "lto"]
    assert (result["tile"].best_value, result["lto"].best_value) == (32, ["-flto"])


def test_two_strong_effects_in_a_small_grid_do_not_hide_each_other():
    result = found(grid(a=[1, 2, 4], b="xy"), lambda p: -math.log(p["a"]) + (p["b"] == "y"), 0.03)
    assert min(result["a"].share, result["b"].share) > 0.3


def test_a_sample_shows_a_bend_whose_values_never_come_twice():
    rng = Random(0)
    points = [{"rate": f"{10 ** rng.uniform(-5, -1):.6e}", "b": rng.random()} for _ in range(80)]
    result = found(points, lambda p: (math.log10(float(p["rate"])) + 3) ** 2, 0.2)
    assert result["rate"].share > 0.8
    assert 3e-4 < float(result["rate"].best_value) < 3e-3
    assert result["b"].share == 0


def test_a_useless_flag_gets_no_credit_for_going_with_a_good_one():
    rng = Random(0)
    good = [rng.randrange(2) for _ in range(100)]
    points = [{"idle": on if rng.random() < 0.85 else 1 - on, "good": on} for on in good]
    result = found(points, lambda point: -point["good"], 0.1)
    assert result["good"].share > 0.9
    assert result["idle"].share == 0


def test_a_condition_gets_the_credit_for_switching_its_parameter_on():
    points = grid(unroll=[["-u"]], depth=[2, 4, 8]) * 4 + grid(unroll=[[]]) * 12
    result = found(points, lambda p: -2 * len(p["unroll"]) - 0.5 * (p.get("depth") == 4), 0.02)
    assert result["unroll"].share > 0.9
    assert 0 < result["depth"].share < 0.1
    assert result["depth"].best_value == 4


def test_parameters_that_always_change_together_are_counted_once():
    points = [{"a": level, "b": 2 * level} for level in range(3)] * 5
    assert sum(e.share for e in found(points, lambda p: p["a"], 0.05).values()) > 0.95


def test_pure_noise_is_seldom_taken_for_an_effect():
    points = grid(a=range(5), b="xyz", c=[[], ["-c"]])
    assert sum(bool(found(points, lambda _: 0, 1, seed)) for seed in range(200)) < 20


@pytest.mark.parametrize(
    ("points", "costs"),
    [
        ([], []),
        (grid(a=[1, 2]), [1, 2]),
        (grid(a=range(9)), [0.1] * 9),
        (grid(a=[1]) * 5, [1, 2, 3, 4, 5]),
        (grid(b=range(5)), [1, 2, 3, 4, 5]),
        (grid(a=range(3)), [1, math.inf, math.nan]),
    ],
)
def test_nothing_is_said_without_evidence(points, costs):
    assert effects(points, costs, ["a"]) == []


@pytest.mark.parametrize("size", [1e-300, 1e307])
def test_the_size_of_the_costs_makes_no_difference(size):
    assert found(grid(a=range(9)), lambda p: size * p["a"])["a"].share == pytest.approx(1, abs=1e-5)


@pytest.mark.full
def test_a_hundred_thousand_points_are_explained():
    points = grid(a=range(1000), b=[f"v{n}" for n in range(50)], c=[[], ["-c"]])
    result = found(points, lambda point: point["a"] / 1000 + len(point["c"]), 0.1)
    assert list(result) == ["c", "a", "b"]
