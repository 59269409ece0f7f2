"""Parallel efficiency is right, or blank with a reason."""

import pytest

from prefect_sweep.core.analysis.efficiency import efficiencies, why_blank
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.speedups import analyse
from tests.core.analysis.made_up import said, spec_of

WEAK = {"parameter": "threads", "weak": True}


def table(names, *rows):
    """Each row holds a point's values and then its one sample, or None if its job failed."""
    return [
        Measured(
            dict(zip(names.split(), values, strict=True)),
            [] if sample is None else [sample],
            missing=int(sample is None),
        )
        for *values, sample in rows
    ]


def found(points, **keys):
    """Returns the efficiencies, and the reasons for blanks."""
    spec = spec_of(points, **keys)
    return efficiencies(spec, points), " ".join(why_blank(spec, points))


GROWING = table("threads size", (1, 100, 1), (2, 200, 2), (4, 400, 4))


def test_strong_scaling_is_measured_from_the_smallest_count():
    assert found(table("threads", (2, 8), (4, 5), (8, 4))) == (pytest.approx([1, 0.8, 0.5]), "")


def test_a_rate_should_grow_with_the_count():
    points = table("threads", (1, 10), (4, 20))
    assert found(points, better="higher")[0] == pytest.approx([1, 0.5])
    assert found(points, better="higher", scaling=WEAK)[0] == pytest.approx([1, 0.5])


def test_weak_scaling_compares_points_whose_size_grows_with_the_count():
    assert found(GROWING, scaling=WEAK) == (pytest.approx([1, 0.5, 0.25]), "")


def test_weak_scaling_keeps_other_parameters_apart():
    rows = (1, 10, "a", 1), (2, 20, "a", 2), (1, 10, "b", 6), (2, 20, "b", 8)
    shares, _ = found(table("threads size solver", *rows), scaling=WEAK)
    assert shares == pytest.approx([1, 0.5, 1, 0.75])


def test_weak_scaling_has_no_winner_and_says_so():
    spec = spec_of(GROWING, scaling=WEAK, baseline={"threads": 1})
    assert analyse(spec, GROWING).winners == []
    assert "no winner" in said(spec, GROWING)[0]


def test_a_point_without_a_partner_is_not_compared_with_itself():
    shares, reason = found(GROWING, scaling="threads")
    assert shares == [None] * 3
    assert "weak: true" in reason


def test_strong_scaling_is_not_guessed_where_the_command_multiplies_by_the_count():
    shares, reason = found(table("threads", (1, 1), (2, 1)), command="x {{ threads * 100 }}")
    assert shares == [None, None]
    assert "multiply by threads" in reason


def test_scaling_is_not_guessed_for_a_loss():
    assert found(table("threads", (1, 1), (2, 1)), metric="loss") == ([None, None], "")


@pytest.mark.parametrize("count", ["ranks * threads", "{{ ranks * threads }}"])
def test_the_count_may_be_an_expression(count):
    points = table("ranks threads", (1, 1, 8), (1, 2, 4), (2, 1, 5), (2, 2, 4))
    assert found(points, scaling=count)[0] == pytest.approx([1, 1, 0.8, 0.5])


def test_the_best_of_several_points_with_the_smallest_count_is_the_partner():
    points = table("ranks threads", (1, 2, 8), (2, 1, 4), (2, 2, 2))
    assert found(points, scaling="ranks * threads")[0] == pytest.approx([0.5, 1, 1])


@pytest.mark.parametrize("sample", [None, 0, -1])
def test_a_partner_without_a_positive_result_leaves_blanks_and_a_reason(sample):
    shares, reason = found(table("threads", (1, sample), (2, 4), (4, 2)))
    assert shares == [None] * 3
    assert "above zero, both there and at the smallest threads" in reason


def test_a_partner_that_has_yet_to_run_needs_no_reason():
    points = [Measured({"threads": 1}), Measured({"threads": 2}, [4])]
    assert found(points) == ([None, None], "")
