"""Who wins among single points, and how that is said."""

import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.speedups import analyse
from tests.core.analysis.made_up import around, rivals, said, spec_of

BASE = {"x": "a"}


def winner_of(points, **keys):
    [winner] = analyse(spec_of(points, **keys), points).winners
    return winner


@pytest.mark.parametrize(
    ("a", "b", "better", "best"),
    [
        ([20, 21, 22], [900, -1, 950], "higher", "b"),
        ([-199, -198, -197], [-119, -118, -117], "higher", "b"),
        ([-199, -198, -197], [-119, -118, -117], "lower", "a"),
        ([5, 5, 6], [0, 1, 1], "lower", "b"),
        ([1, 1, 2], [0, 0, 0], "higher", "a"),
    ],
)
def test_zero_and_negative_samples_are_ranked_like_any_other(a, b, better, best):
    assert winner_of(rivals(a=a, b=b), better=better).parameters == {"x": best}


def test_a_difference_takes_the_place_of_a_ratio_that_has_no_meaning():
    points = rivals(a=[-3, -2, -1], b=[4, 5, 6])
    analysis = analyse(spec_of(points, baseline=BASE), points)
    assert analysis.speedups == [None, None]
    own, other = analysis.differences
    assert (own.value, own.low, own.high) == (0, 0, 0)
    # The standard error is the root of 2/3, and Student's t with 4 degrees of freedom is 2.776.
    assert (other.value, other.high) == pytest.approx((7, 7 + 2.776 * (2 / 3) ** 0.5), abs=1e-3)


def test_positive_samples_have_no_differences():
    points = rivals(a=around(2), b=around(1))
    assert analyse(spec_of(points, baseline=BASE), points).differences == [None, None]


def test_a_point_with_missing_samples_does_not_win():
    points = rivals(a=[1], b=around(2), c=around(3))
    points[0].missing = 2
    winner = winner_of(points)
    assert (winner.parameters, winner.ties) == ({"x": "b"}, [])


def test_nothing_wins_if_every_point_has_missing_samples():
    points = rivals(a=[1], b=[2])
    points[0].missing = points[1].missing = 1
    assert analyse(spec_of(points), points).winners == []


def test_a_zero_from_a_point_that_cannot_win_does_not_change_how_the_others_are_ranked():
    points = rivals(a=around(100), b=[1, 1, 64], c=around(8), broken=[0])
    points[3].invalid = True
    analysis = analyse(spec_of(points, baseline=BASE), points)
    [winner] = analysis.winners
    assert (winner.parameters, winner.difference) == ({"x": "b"}, None)
    assert winner.speedup.value == pytest.approx(25)
    assert analysis.differences[3].value == pytest.approx(-100, abs=0.1)


@pytest.mark.parametrize("samples", [[0, 0, 0], [-1, -1, -1], [2, 2, 2], [1, 2, 3]])
def test_equal_points_tie(samples):
    assert winner_of(rivals(a=samples, b=samples)).ties == [{"x": "b"}]


def test_only_the_points_within_the_noise_tie():
    winner = winner_of(rivals(a=[-1, 0, 1], b=[-0.5, 0.5, 1.5], c=[50, 51, 52]))
    assert (winner.parameters, winner.ties) == (BASE, [{"x": "b"}])


@pytest.mark.parametrize(
    ("better", "fresh", "confirmed"),
    [
        ("higher", [-2, -1, -3], True),
        ("higher", [-9, -8, -11], False),
        ("lower", [2, 1, 3], True),
        ("lower", [9, 8, 11], False),
    ],
)
def test_fresh_samples_confirm_or_refute_a_difference(better, fresh, confirmed):
    sign = -1 if better == "higher" else 1
    points = rivals(a=around(10 * sign), b=[-1, 0, 1])
    points[0].fresh, points[1].fresh = around(10 * sign), fresh
    assert winner_of(points, baseline=BASE, better=better).confirmed is confirmed


def test_a_tie_is_not_said_to_be_confirmed():
    points = rivals(a=[0, 0], b=[0, 0])
    points[0].fresh = [0, 0]
    assert "measured on fresh samples. It cannot be told apart" in said(spec_of(points), points)[0]


def test_a_difference_is_said_with_its_interval_and_the_direction():
    points = rivals(a=[-3, -2, -1], b=[4, 5, 6])
    assert said(spec_of(points, "reward", "higher", baseline=BASE), points) == [
        "Best: x=b, a difference of 7 (95% interval 4.733 to 9.267) from the baseline.",
        "The highest value of reward wins.",
    ]


@pytest.mark.parametrize(
    ("metric", "is_hinted"),
    [
        *((name, True) for name in ("accuracy", "throughput", "items_per_s", "quux")),
        *((name, False) for name in ("loss", "seconds", "bytes", "wall_time", "peak_memory")),
    ],
)
def test_how_to_turn_the_direction_is_said_where_it_may_be_wrong(metric, is_hinted):
    points = rivals(a=[1], b=[2])
    spec = Sweep(function="m:f", parameters={"x": ["a", "b"]}, compare=metric, exclusive=True)
    assert ("better: higher" in said(spec, points)[-1]) == is_hinted


def test_a_rate_that_is_read_by_a_regex_is_not_silently_won_by_the_lowest():
    points = rivals(a=[1], b=[2])
    assert "give that metric `better: higher`" in said(spec_of(points, "gflops"), points)[-1]
