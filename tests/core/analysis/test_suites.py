"""One answer over the cases in `across`."""

import pytest

from prefect_sweep.core.analysis.cautions import cautions
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.speedups import analyse
from prefect_sweep.core.search.strategies import strategies_of
from prefect_sweep.core.search.strategy import Purpose
from tests.core.analysis.made_up import around, said, spec_of, suite

KEYS = {"across": "kernel", "baseline": {"flags": "O0"}}
SLOW = [around(8), around(800)]


def overall(points, **keys):
    rows = analyse(spec_of(points, **KEYS | keys), points).overall
    return {row.parameters["flags"]: row for row in rows}


def warned(points):
    return " ".join(cautions(spec_of(points, **KEYS), points, []))


def test_the_overall_speedup_is_the_geometric_mean_of_the_cases():
    rows = overall(suite(O0=SLOW, O2=[around(1), around(400)], O3=[around(8), around(200)]))
    assert [row.speedup.value for row in rows.values()] == pytest.approx([1, 4, 2])
    assert [row.rank for row in rows.values()] == [None, "best", None]
    assert rows["O2"].speedup.low < 4 < rows["O2"].speedup.high


def test_each_case_counts_alike_whatever_its_number_of_samples():
    rows = overall(suite(O0=SLOW, O2=[around(1) * 10, around(400)]))
    assert rows["O2"].speedup.value == pytest.approx(4)


@pytest.mark.parametrize("lacking", [[], None], ids=["failed", "excluded"])
def test_a_configuration_does_not_win_by_leaving_out_a_case(lacking):
    points = suite(O0=SLOW, O2=[around(4), around(400)], fast=[around(0.1), lacking])
    rows = overall(points)
    assert (rows["fast"].cases, rows["fast"].speedup, rows["fast"].rank) == (1, None, None)
    assert rows["O2"].rank == "best"
    assert "no result on every case for 1 configuration (flags=fast)" in warned(points)


def test_a_configuration_that_lost_one_repeat_on_one_case_does_not_win():
    points = suite(O0=SLOW, fast=[around(1), around(1)])
    points[-1].missing = 1
    assert overall(points)["O0"].rank == "best"


def test_a_case_that_failed_everywhere_is_left_out_and_named():
    points = suite(O0=[around(8), []], O2=[around(4), []])
    assert overall(points)["O2"].speedup.value == pytest.approx(2)
    assert warned(points) == "The suite leaves out 1 case with no result (kernel=1)."


def test_a_baseline_that_lacks_a_case_leaves_a_winner_but_no_speedups():
    points = suite(O0=[around(8), []], O2=[around(4), around(4)], O3=[around(2), around(2)])
    best = overall(points)["O3"]
    assert (best.rank, best.speedup, best.level.value) == ("best", None, pytest.approx(2))
    assert "The baseline lacks a case" in warned(points)


@pytest.mark.parametrize(
    ("one", "other"), [((2, 8), (4, 4)), ((0.1, 10), (1, 1)), ((2, 9), (3, 6))]
)
def test_equal_geometric_means_tie_though_no_sample_varies(one, other):
    rows = overall(suite(O0=[[value] * 3 for value in one], O2=[[value] * 3 for value in other]))
    assert {row.rank for row in rows.values()} == {"best", "tied"}


def test_a_suite_with_negative_values_is_ranked_by_differences_and_says_so():
    points = suite(O0=[around(-8), around(4)], O2=[around(-10), around(-2)])
    best = overall(points)["O2"]
    assert (best.rank, best.speedup) == ("best", None)
    assert best.difference.value == pytest.approx(-4, abs=0.01)
    assert "ranked by arithmetic means" in warned(points)


def test_a_suite_needs_no_baseline():
    rows = overall(suite(O0=SLOW, O2=[around(1), around(900)]), baseline=None)
    assert (rows["O2"].rank, rows["O2"].level.value) == ("best", pytest.approx(30))


def test_a_size_that_follows_from_the_kernel_does_not_split_the_suite():
    points = suite(O0=SLOW, O2=[around(4), around(400)])
    for point in points:
        point.parameters["size"] = 10 ** point.parameters["kernel"]
    assert [row.cases for row in overall(points).values()] == [2, 2]


def test_a_parameter_outside_the_baseline_gives_a_suite_for_each_value():
    points = [
        Measured({**point.parameters, "cc": cc}, point.samples)
        for cc, optimised in (("gcc", around(1)), ("icc", around(900)))
        for point in suite(O0=SLOW, O2=[optimised, optimised])
    ]
    winners = analyse(spec_of(points, **KEYS), points).overall_winners
    assert [(winner.within["cc"], winner.parameters["flags"]) for winner in winners] == [
        ("gcc", "O2"),
        ("icc", "O0"),
    ]


def test_adaptive_repeats_confirm_the_winner_and_the_baseline_on_every_case():
    points = suite(O0=SLOW, O1=SLOW, O2=[around(1), around(100)])
    spec = spec_of(points, **KEYS, repeats={"precision": "10%"})
    repeats = strategies_of(spec)[0].propose(points).repeats
    assert {(each.point, each.purpose) for each in repeats} == {
        (index, Purpose.CONFIRMATION) for index in (0, 1, 4, 5)
    }


def test_many_winners_come_with_the_key_that_makes_one_of_them():
    points = suite(O0=[[2]] * 11, O2=[[1]] * 11)
    lines = said(spec_of(points, baseline={"flags": "O0"}), points)
    assert "For one answer over them all, set `across: [kernel]`." in lines
    assert len(said(spec_of(points, **KEYS), points)) == 2
