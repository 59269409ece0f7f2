import math

import pytest
from scipy import stats

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.speedups import analyse
from prefect_sweep.core.analysis.statistics import Speedup, ratio


def test_the_interval_is_welchs_on_the_logarithms():
    slow, fast = [10.2, 9.1, 11.7, 10.4], [2.0, 3.1, 2.4]
    logs = [[math.log(sample) for sample in side] for side in (slow, fast)]
    low, high = stats.ttest_ind(*logs, equal_var=False).confidence_interval(0.95)
    expected = (stats.gmean(slow) / stats.gmean(fast), math.exp(low), math.exp(high))
    assert tuple(vars(ratio(slow, fast)).values()) == pytest.approx(expected)


def test_samples_that_allow_no_interval_or_no_ratio():
    assert ratio([4], [2, 2]) == Speedup(pytest.approx(2), None, None)
    assert ratio([4, 4], [2, 2]) == Speedup(*[pytest.approx(2)] * 3)
    assert ratio([4], [0]) is None
    assert ratio([], [1]) is None


@pytest.mark.parametrize(("better", "expected"), [("lower", 4), ("higher", 0.25)])
def test_a_partial_baseline_applies_within_each_size(better, expected):
    spec = Sweep(
        command="x",
        parameters={"size": [1, 2], "way": ["old", "new"]},
        metrics={"m": {"regex": "x", "better": better}},
        compare="m",
        baseline={"way": "old"},
    )
    measured = {(1, "old"): [7, 9], (1, "new"): [7 / 4, 9 / 4], (2, "old"): [], (2, "new"): [5]}
    points = [Measured({"size": size, "way": way}, s) for (size, way), s in measured.items()]
    baseline, other, *without_baseline = analyse(spec, points).speedups
    assert baseline == Speedup(1, 1, 1)
    assert other.value == pytest.approx(expected)
    assert without_baseline == [None, None]
