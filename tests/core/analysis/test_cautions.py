"""Each caution is given where it applies, and only there."""

import pytest

from prefect_sweep.core.analysis.cautions import Placement, cautions
from tests.core.analysis.made_up import around, rivals, spec_of

CROWDED = [Placement("a", "X", "0-3", 10, 20), Placement("a", "Y", "0-3", 15, 25)]


def warned(points, placements=(), **keys):
    return " ".join(cautions(spec_of(points, **keys), points, placements))


def test_a_sound_comparison_has_no_caution():
    assert warned(rivals(a=around(1), b=around(2)), CROWDED[:1], baseline={"x": "a"}) == ""


def test_a_sweep_that_compares_nothing_has_no_caution():
    assert warned(rivals(a=[1, 1], b=[2, 2]), CROWDED, compare="wall_time") == ""


@pytest.mark.parametrize("metric", ["time", "t", "t_min", "gflops", "steps_per_min", "solve_ms"])
def test_timings_from_one_repeat_are_cautioned_about_their_machines(metric):
    text = warned(rivals(a=[1], b=[2]), CROWDED, metric=metric)
    assert "shared cores" in text
    assert "different CPU models" in text


@pytest.mark.parametrize("metric", ["loss", "min_loss", "t_error", "accuracy", "bytes"])
def test_what_is_no_timing_is_not_cautioned_about_its_machines(metric):
    assert warned(rivals(a=around(1), b=around(2)), CROWDED, metric=metric) == ""


def test_a_unit_decides_before_a_name():
    metrics = {"memory": {"regex": "x", "unit": "GB/s"}}
    assert "shared cores" in warned(rivals(a=[1], b=[2]), CROWDED, metric="memory", metrics=metrics)


@pytest.mark.parametrize(("wait", "applies"), [(0.4, True), (0.02, False), (None, False)])
def test_a_long_wait_for_a_cpu_is_named(wait, applies):
    text = warned(rivals(a=[1], b=[2]), [CROWDED[0]._replace(cpu_wait=wait)])
    assert ("waited for a CPU" in text) == applies


@pytest.mark.parametrize(
    ("metric", "samples", "applies"),
    [
        ("seconds", [0.02, 0.02], True),
        ("seconds", [3, 3], True),
        ("seconds", [0.02], False),
        ("seconds", [0.02, 0.03], False),
        ("cycles", [1234567, 1234567], False),
        ("errors", [3, 3], False),
    ],
)
def test_equal_samples_are_blamed_on_rounding_only_for_a_coarse_timing(metric, samples, applies):
    assert ("are equal" in warned(rivals(a=samples, b=around(9)), metric=metric)) == applies


def test_a_zero_is_suspect_in_a_time_but_not_in_a_count():
    points = rivals(a=[0], b=[2])
    assert "is 0 in 1 point (x=a)" in warned(points, metric="seconds")
    assert warned(points, metric="errors") == ""


def test_counts_that_are_mostly_zero_have_no_outliers():
    assert warned(rivals(a=[0, 0, 0, 0, 1], b=around(5)), metric="errors") == ""


def test_missing_samples_are_counted_and_their_point_is_named():
    points = rivals(a=[1], b=around(2))
    points[0].missing = 2
    assert warned(points, metric="loss").startswith("2 jobs of 1 point gave no loss (x=a).")


def test_a_point_whose_retry_passed_is_said_to_be_out_of_the_running():
    points = rivals(a=around(1), b=around(2))
    points[0].invalid = True
    assert "invalid output in 1 point (x=a)" in warned(points)


def test_a_match_of_empty_files_is_named_once():
    placements = [Placement("a", "X", None, None, None, empty_match="dump.txt")] * 2
    text = warned(
        rivals(a=[1], b=[2]), placements, baseline={"x": "a"}, match_baseline=["dump.txt"]
    )
    assert text == "`match_baseline` passed on nothing: dump.txt is empty in the baseline."


@pytest.mark.parametrize(("most", "applies"), [(3, False), (4, True)])
def test_adaptive_repeats_are_cautioned_about_only_if_a_point_stopped_early(most, applies):
    text = warned(rivals(a=around(1), b=around(2)), repeats={"min": 3, "max": most})
    assert ("stopped early" in text) == applies


@pytest.mark.parametrize(
    ("start", "worker", "applies"), [(15, "w.0", True), (20, "w.0", False), (15, "w.1", False)]
)
def test_timings_from_a_workers_slots_are_cautioned_even_on_cores_of_their_own(
    start, worker, applies
):
    placements = [
        Placement("a", "X", "0", 10, 20, worker="w.0"),
        Placement("a", "X", "1", start, 25, worker=worker),
    ]
    text = warned(rivals(a=[1], b=[2]), placements, metric="time")
    assert ("2 jobs ran beside others in a worker's slots" in text) == applies
