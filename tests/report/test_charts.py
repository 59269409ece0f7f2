"""What the charts choose to show: their points, labels and axes. Little is drawn here."""

import warnings
from itertools import pairwise, product

import pytest

from prefect_sweep.core.analysis.changes import LevelChange, Trend
from prefect_sweep.core.analysis.efficiency import efficiencies
from prefect_sweep.core.analysis.groups import Measured, key_of
from prefect_sweep.core.analysis.speedups import analyse, ranks
from prefect_sweep.core.analysis.statistics import summarise
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import PointResult, SweepResult
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report.charts import heat_map, history, labels, ranking, scaling, suite
from prefect_sweep.report.charts.comparisons import comparisons, main_chart
from prefect_sweep.report.charts.grid import Grid, chosen_grid, default_grid
from prefect_sweep.report.charts.marks import Quantity, marks_of, spread


def grid_of(**values):
    return [dict(zip(values, row, strict=True)) for row in product(*values.values())]


def measure(points, value, **keys):
    """The plan and result of points that each measure `value(**point)` twice, or fail on None."""
    values = {name: list(dict.fromkeys(point[name] for point in points)) for name in points[0]}
    plan = StoredPlan.of(Sweep(command="true", parameters=values, **keys))
    found = [value(**point) for point in points]
    measured = [
        Measured(point, [] if level is None else [level, level])
        for point, level in zip(points, found, strict=True)
    ]
    analysis = analyse(plan, measured)
    rank_of = ranks(analysis.winners)
    figures = analysis.speedups, efficiencies(plan, measured), analysis.differences
    rows = [
        PointResult(
            dict(point.parameters),
            State.SUCCEEDED,
            {plan.compare: summarise(point.samples)} if point.samples else {},
            speedup,
            efficiency,
            rank_of.get(key_of(point.parameters)),
            difference,
        )
        for point, speedup, efficiency, difference in zip(measured, *figures, strict=True)
    ]
    return plan, SweepResult("s", 1, {}, rows, overall=analysis.overall)


def rows_of(plan, result):
    return [mark.parameters for mark in ranking.rows(plan, marks_of(plan, result))]


def test_a_spread_has_both_ends_and_what_must_be_kept():
    assert spread(range(101), 5) == [0, 25, 50, 75, 100]
    assert spread(range(101), 4, lambda item: item == 7) == [0, 7, 51, 100]
    assert spread(range(101), 3, lambda item: item in (0, 7)) == [0, 7, 100]


def test_a_ranking_of_many_points_runs_evenly_from_the_best_to_the_worst():
    plan, result = measure(grid_of(n=range(1, 301)), lambda n: n, baseline={"n": 155})
    shown = [row["n"] for row in rows_of(plan, result)]
    assert (len(shown), shown[0], shown[-1]) == (30, 1, 300)
    assert 155 in shown
    assert max(b - a for a, b in pairwise(shown)) <= 12


def test_a_ranking_of_many_baselines_keeps_those_that_gain_least():
    points = grid_of(size=range(1, 101), way=["old", "new"])
    plan, result = measure(
        points, lambda size, way: size if way == "old" else 1, baseline={"way": "old"}
    )
    sizes = [row["size"] for row in rows_of(plan, result)]
    assert (sizes[0], sizes[-1], sizes) == (1, 100, sorted(sizes))


def test_a_figure_says_in_itself_what_it_omits():
    chart = main_chart(*measure(grid_of(n=range(1, 32)), lambda n: n, baseline={"n": 1}))
    assert chart.figure.get_supxlabel().startswith("30 of 31 points, evenly spread")


def test_without_a_winner_rows_are_in_the_order_of_their_numbers():
    plan, result = measure(grid_of(n=[10, 2, 33]), lambda n: 1 / n)
    assert rows_of(plan, result) == [{"n": 2}, {"n": 10}, {"n": 33}]


def test_all_points_show_differences_if_one_has_no_speedup():
    points = grid_of(shift=[0, 10], n=[1, 2])
    found = marks_of(*measure(points, lambda shift, n: shift - 3 * n, baseline={"n": 1}))
    assert found.quantity is Quantity.DIFFERENCE
    assert [mark.value for mark in found.marks] == [0, -3, 0, -3]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([128, 8, "1e1", 0.5], [0.5, 8, "1e1", 128]),
        (["1M", "64k", "512"], ["512", "64k", "1M"]),
        (["small", "large", "medium"], ["small", "large", "medium"]),
    ],
)
def test_numbers_are_in_order_and_words_stay_as_listed(values, expected):
    assert labels.ordered(grid_of(v=values), "v") == expected


def test_a_label_shows_what_differs():
    flags = [f"-O3 -march=native -funroll-loops {x} -ffast-math -fno-plt" for x in ("-fa", "-fb")]
    assert labels.point_labels(grid_of(cc=["gcc"], f=flags)) == ["f=…-fa…", "f=…-fb…"]


def test_a_flag_stands_for_itself_in_a_label():
    points = grid_of(unroll=["", "-funroll-loops"], lto=["-flto", ""])
    assert labels.point_labels(points)[:3] == ["-flto", "(none)", "-funroll-loops -flto"]


def test_no_two_points_share_a_label_however_many_parameters_they_have():
    points = [{f"parameter_{n}": int(n == on) for n in range(40)} for on in range(40)]
    assert len(set(labels.point_labels(points))) == 40


ZIPPED = [{"n": n, "size": 10 * n, "way": way} for n in range(1, 6) for way in "ab"]


def test_zipped_parameters_are_not_the_axes_of_a_heat_map():
    assert default_grid(ZIPPED) == Grid("n", "way", [], ["size"])


def test_a_baseline_outside_the_diagonal_does_not_make_a_grid():
    assert default_grid([{"a": a, "b": b} for a, b in [(1, 1), (2, 2), (3, 3), (1, 2)]]) is None


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("n,sise", "`sise` is not a parameter; did you mean"),
        ("n", "two different parameters"),
        ("n,n", "two different parameters"),
        ("n,cc", "`cc` has only one value; choose from n, size, way"),
        ("n,size", "change together, so they make no grid; try --axes n,way"),
    ],
)
def test_axes_that_make_no_grid_are_refused(axes, message):
    with pytest.raises(UsageError, match=message):
        chosen_grid([point | {"cc": "gcc"} for point in ZIPPED], axes)


def test_a_third_parameter_gets_panels_so_that_each_cell_is_one_point():
    points = grid_of(a=[20, 3], b=[1, 2], c=[200, 100])
    plan, result = measure(points, lambda a, b, c: a + b + c)
    shown = heat_map.maps(result, marks_of(plan, result), chosen_grid(points, "b,a"))
    assert [(panel.shared, panel.values) for panel in shown.panels] == [
        ({"c": 100}, [[104, 105], [121, 122]]),
        ({"c": 200}, [[204, 205], [221, 222]]),
    ]


def test_weak_scaling_pairs_points_whose_size_grows_with_the_count():
    points = [{"n": n, "size": 100 * n} for n in (1, 2, 4)]
    plan, result = measure(points, lambda n, size: n, scaling={"parameter": "n", "weak": True})
    [curve] = scaling.gains(plan, result)
    assert curve.line == pytest.approx({1: 1, 2: 0.5, 4: 0.25})


def test_a_count_that_is_an_expression_keeps_every_point():
    plan, result = measure(grid_of(r=[1, 2], t=[1, 2]), lambda r, t: 1 / r, scaling="r * t")
    [curve] = scaling.gains(plan, result)
    assert [(n, round(gain, 6)) for n, gain in curve.dots] == [(1, 1), (2, 1), (2, 2), (4, 2)]


def test_of_many_curves_the_worst_is_drawn_too():
    points = grid_of(k=range(20), threads=[1, 2])
    plan, result = measure(points, lambda k, threads: 20 + k * (threads - 1), scaling="threads")
    shown = [curve.shared["k"] for curve in scaling.chosen(scaling.gains(plan, result))]
    assert (len(shown), shown[0], shown[-1]) == (8, 0, 19)


def suite_of(kernels, configurations, value):
    points = grid_of(kernel=kernels, o=configurations)
    return measure(points, value, across="kernel", baseline={"o": 0})


def test_a_suite_shows_every_kernel_in_order_and_then_the_geometric_mean():
    chart = main_chart(*suite_of(range(30, 0, -1), [0, 2, 3], lambda kernel, o: 9 - o + kernel % 3))
    [axes] = chart.figure.axes
    assert [text.get_text() for text in axes.get_xticklabels()] == [
        *map(str, range(1, 31)),
        "geomean",
    ]


def test_a_configuration_that_lacks_a_kernel_has_a_gap_and_no_mean():
    plan, result = suite_of([1, 2], [0, 1, 2], lambda kernel, o: None if kernel == o == 2 else 1)
    whole, lacking = suite.arranged(plan, result, marks_of(plan, result)).configurations
    assert whole.mean.value == 1
    assert (lacking.marks[1], lacking.mean) == (None, None)


def test_of_many_configurations_the_best_and_the_worst_are_drawn():
    plan, result = suite_of([1, 2], range(21), lambda kernel, o: 30 - o)
    shown = suite.arranged(plan, result, marks_of(plan, result)).configurations
    values = [each.overall.parameters["o"] for each in shown]
    assert (len(values), values[0], values[-1]) == (8, 1, 20)


def trend(n, last, run=None):
    changes = [LevelChange(run, None, 1, last, last > 1, False)] if run else []
    return Trend({"n": n}, [1, None, last], changes)


def test_a_history_of_many_points_names_gains_and_losses_and_each_run_that_changed():
    trends = [trend(n, 2 + n, run=2) for n in range(50)] + [trend(n, 1) for n in range(50, 99)]
    lines, _ = history.lines_of([*trends, trend(100, 0.5, run=2), trend(101, 3.5, run=3)])
    named = {line.trend.parameters["n"] for line in history.named_lines(lines)}
    assert {49, 100, 101} <= named
    assert not named & set(range(50, 99))


def test_a_history_with_a_negative_level_shows_differences():
    lines, are_ratios = history.lines_of([trend(1, -2), trend(2, 4)])
    assert ([line.values for line in lines], are_ratios) == ([[0, None, -3], [0, None, 3]], False)


def test_a_file_keeps_users_text_as_text_and_is_the_same_each_time():
    points = grid_of(v=[r"$\nope{$", "<b>&"], threads=[1, 2])
    plan, result = measure(points, lambda v, threads: 1 / threads, baseline={"threads": 1})
    with warnings.catch_warnings(action="error", category=UserWarning):  # matplotlib's
        files = [chart.file("svg").decode() for chart in comparisons(plan, result)]
    assert [r"$\nope{$" in text and "&lt;b&gt;&amp;" in text for text in files] == [True] * 3
    assert comparisons(plan, result)[1].file("svg").decode() == files[1]
