from random import Random

import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.search.draws import draw_untried
from prefect_sweep.core.search.search_space import SearchSpace
from prefect_sweep.core.spec.search import Search
from prefect_sweep.planning.load import load

PARAMETERS = {
    "huge": {"from": 1, "to": 10**24, "step": 1},
    "down": {"from": 256, "to": 8, "factor": 0.5},
    "counted": {"from": 1, "to": 2, "count": 7},
    "rate": {"from": "1e-5", "to": "1e-1", "log": True},
    "narrow": {"from": 1000, "to": 1000.5, "log": True},
    "signed": {"from": 0.5, "to": -0.123456},
    "words": ["b", "a", ["c", "d"]],
    "inner": {"flag": "-i", "when": "depth > 3"},
    "depth": {"values": [8, 2, 4], "when": "unroll"},
    "unroll": {"flag": "-u"},
}


def test_every_position_leads_to_values_and_back_and_keeps_to_the_conditions():
    space = SearchSpace(Search(parameters=PARAMETERS, budget={"jobs": 9}), ["depth > 4"], [{}])
    positions = draw_untried(space, set(), 300, Random(0))
    points = [space.values(position) for position in positions]
    assert [space.position(point) for point in points] == positions
    chains = {(point["unroll"], point["depth"], point["inner"]) for point in points}
    on = ("-u",)
    assert chains == {((), (), ()), (on, "2", ()), (on, "4", ()), (on, "4", ("-i",))}
    assert all(-0.123456 <= float(point["signed"]) <= 0.5 for point in points)
    for name in ("rate", "narrow", "signed"):
        assert len({point[name] for point in points}) > 250
        assert max(len(point[name]) for point in points) <= 11
    assert space.position(points[0] | {"down": "12"}) is None


def sampled(count, method, **keys):
    parameters = {
        "n": {"from": 1, "to": 40, "step": 1},
        "unroll": {"flag": "-u"},
        "depth": {"values": [2, 4], "when": "unroll"},
    }
    sample = {"count": count, "method": method, "parameters": parameters}
    plan = load(Sweep(name="s", command="true", sample=sample, **keys), None)
    return [tuple(point.parameters.values()) for point in plan.points()]


@pytest.mark.parametrize("method", ["random", "latin"])
def test_a_sample_has_flags_and_conditions_and_its_count_after_exclusions(method):
    points = sampled(30, method, exclude=["n % 2", "depth > 2"])
    assert len(set(points)) == 30
    assert all(int(n) % 2 == 0 for n, _, _ in points)
    assert {point[1:] for point in points} == {((), ()), (("-u",), "2")}
    assert len(sampled(30, method, exclude=["n > 2"])) == 6  # all that there are
