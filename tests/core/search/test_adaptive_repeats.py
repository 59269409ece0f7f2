"""What adaptive repeats propose, for samples that are made up."""

import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.search.strategies import strategies_of
from prefect_sweep.core.search.strategy import Purpose

REPEATS = {"min": 3, "max": 10, "precision": "2%"}
PRECISION = "for more precision"
CONFIRM = "to confirm the winner"


def steady(centre, count=4):
    """Samples that are well within the precision."""
    return [centre * (0.999, 1.001)[index % 2] for index in range(count)]


def noisy(centre, count=4):
    """Samples that are not within the precision, even at the limit of repeats."""
    return [centre * (0.9, 1.1)[index % 2] for index in range(count)]


def propose(samples, flags=None, **keys):
    """`flags` holds further fields of `Measured`, by the index of their point."""
    spec = Sweep(command="x", parameters={"n": range(len(samples))}, repeats=REPEATS, **keys)
    flags = flags or {}
    points = [Measured({"n": n}, values, **flags.get(n, {})) for n, values in enumerate(samples)]
    return strategies_of(spec)[0].propose(points)


def jobs_by_point(proposal):
    return {repeat.point: repeat.jobs for repeat in proposal.repeats}


@pytest.mark.parametrize(
    ("samples", "baseline", "expected"),
    [
        pytest.param([noisy(1), noisy(1.01)], None, {0: 2, 1: 2}, id="half as many again"),
        pytest.param([noisy(1), noisy(1), noisy(9)], None, {0: 2, 1: 2}, id="not a clear loser"),
        pytest.param([steady(1), noisy(1.01)], None, {1: 2}, id="not a precise point"),
        pytest.param([noisy(1, 9), noisy(1, 10)], None, {0: 1}, id="up to the limit"),
        pytest.param([noisy(-1), noisy(-1.01), noisy(9)], None, {0: 2, 1: 2}, id="below zero"),
        pytest.param([[0, 0, 0], [0, 1, 0], steady(9)], None, {1: 2}, id="around zero"),
        pytest.param([[1], [9]], None, {0: 1, 1: 1}, id="one sample rules nothing out"),
        pytest.param([noisy(1), steady(9)], {"n": 1}, {0: 2, 1: 2}, id="a losing baseline too"),
        pytest.param([steady(1), noisy(9)], {"n": 1}, {0: 2, 1: 2}, id="a noisy baseline"),
        pytest.param([noisy(1), []], {"n": 1}, {0: 2}, id="not a baseline without samples"),
    ],
)
def test_imprecise_contenders_get_more_samples(samples, baseline, expected):
    proposal = propose(samples, baseline=baseline)
    assert jobs_by_point(proposal) == expected
    assert {repeat.purpose for repeat in proposal.repeats} == {Purpose.SAMPLE}
    assert proposal.reason == PRECISION


@pytest.mark.parametrize(
    ("samples", "baseline", "expected"),
    [
        pytest.param([steady(2), steady(1)], None, {1: 4}, id="the leader"),
        pytest.param([steady(3), steady(2), steady(1)], {"n": 0}, {2: 4, 0: 4}, id="its baseline"),
        pytest.param([steady(1), steady(2)], {"n": 0}, {0: 4}, id="a leading baseline, once"),
        pytest.param([steady(1, 6), steady(2)], None, {0: 6}, id="as many as the leader has"),
        pytest.param([steady(1), noisy(9)], None, {0: 10}, id="more if others are noisy"),
        pytest.param([noisy(1, 10), noisy(1.01, 10)], None, {0: 10}, id="at the limit"),
    ],
)
def test_a_settled_leader_gets_fresh_samples(samples, baseline, expected):
    proposal = propose(samples, baseline=baseline)
    assert jobs_by_point(proposal) == expected
    assert {repeat.purpose for repeat in proposal.repeats} == {Purpose.CONFIRMATION}
    assert proposal.reason == CONFIRM


@pytest.mark.parametrize(
    ("samples", "flags"),
    [
        pytest.param([steady(1), steady(2)], {0: {"confirming_jobs": 4}}, id="already confirmed"),
        pytest.param(
            [steady(1), steady(2)], {0: {"lacks_samples": True}}, id="the leader lost a job"
        ),
        pytest.param([steady(1), []], None, id="no rival"),
        pytest.param([[], []], None, id="no samples"),
    ],
)
def test_nothing_is_proposed_where_it_would_not_help(samples, flags):
    assert propose(samples, flags) is None


@pytest.mark.parametrize("flag", ["lacks_samples", "invalid"])
def test_a_point_with_a_bad_job_is_not_repeated(flag):
    assert jobs_by_point(propose([noisy(1), noisy(1.01)], {0: {flag: True}})) == {1: 2}


def test_the_highest_leads_where_higher_is_better():
    metrics = {"m": {"regex": "x", "better": "higher"}}
    assert jobs_by_point(propose([steady(1), steady(2)], metrics=metrics, compare="m")) == {1: 4}


def test_each_group_goes_through_the_phases_on_its_own():
    parameters = {"size": [1, 2], "n": [0, 1]}
    spec = Sweep(command="x", parameters=parameters, baseline={"n": 0}, repeats=REPEATS)
    samples = {(1, 0): steady(1), (1, 1): steady(2), (2, 0): noisy(1), (2, 1): noisy(1)}
    points = [Measured({"size": size, "n": n}, values) for (size, n), values in samples.items()]
    proposal = strategies_of(spec)[0].propose(points)
    assert proposal.repeats == [
        (0, 4, Purpose.CONFIRMATION),
        (2, 2, Purpose.SAMPLE),
        (3, 2, Purpose.SAMPLE),
    ]
    assert proposal.reason == PRECISION


def test_a_fixed_number_of_repeats_has_no_strategy():
    assert strategies_of(Sweep(command="x", repeats=3)) == []
