import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis import regions
from prefect_sweep.core.analysis.cautions import Placement, cautions
from prefect_sweep.core.analysis.efficiency import efficiencies
from prefect_sweep.core.analysis.extraction import extract_json, extract_regions
from prefect_sweep.core.analysis.groups import Measured
from prefect_sweep.core.analysis.regions import Timed
from prefect_sweep.core.analysis.speedups import analyse

SPEC = Sweep(command="x", parameters={"threads": [1, 2, 4]}, baseline={"threads": 1})


def points(*samples):
    return [
        Measured({"threads": n}, list(values)) for n, values in zip((1, 2, 4), samples, strict=True)
    ]


def test_a_point_with_an_invalid_job_never_wins():
    found = points([8, 8.1], [4, 4.1], [1, 1.1])
    found[2].invalid = True
    assert analyse(SPEC, found).winners[0].parameters == {"threads": 2}


def test_a_confirmed_winners_speedup_comes_from_fresh_samples_alone():
    found = points([8, 8], [4, 4], [1, 1])
    found[0].fresh, found[2].fresh = [9, 9], [3, 3]
    analysis = analyse(SPEC, found)
    [winner] = analysis.winners
    assert [speedup.value for speedup in analysis.speedups] == pytest.approx([1, 2, 3])
    assert (winner.confirmed, winner.level.value) == (True, pytest.approx(3))


def test_a_leader_that_fresh_samples_refute_is_no_winner():
    found = points([8, 8], [9, 9], [1, 1])
    found[0].fresh, found[2].fresh = [8, 8], [16, 16]
    [winner] = analyse(SPEC, found).winners
    assert (winner.confirmed, winner.ties) == (False, [{"threads": 1}])


def test_a_value_of_zero_does_not_give_the_win_to_a_worse_point():
    found = points([8], [4], [0])
    assert analyse(SPEC, found).winners[0].parameters == {"threads": 4}


def test_efficiency_is_the_share_of_the_ideal_gain():
    assert efficiencies(SPEC, points([8], [5], [])) == [1, pytest.approx(0.8), None]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (Placement("a", "X", "0-3", 15, 25), "2 jobs shared cores"),
        (Placement("a", "X", "3,8", 11, 12), "2 jobs shared cores"),
        (Placement("a", "X", "4-7", 15, 25), ""),
        (Placement("b", "X", "0-3", 15, 25), ""),
        (Placement("a", "X", "0-3", 20, 25), ""),
        (Placement("b", "Y", "0-3", 15, 25), "different CPU models: X (1), Y (1)"),
    ],
)
def test_a_caution_is_given_only_where_it_applies(second, expected):
    said = " ".join(
        cautions(SPEC, points([1], [1], [1]), [Placement("a", "X", "0-3", 10, 20), second])
    )
    assert expected in said
    assert bool(said) == bool(expected)


def test_outliers_are_named():
    [said] = cautions(SPEC, points([1, 1.01, 0.99, 1.02, 1], [1, 1.01, 0.99, 1.02, 3], [1]), [])
    assert "outliers in 1 point (threads=2)" in said


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("a.b.1", '{"a": {\n"b": [1, 2.5]}}', 2.5),
        ("a.b", '{"a.b": "3"}', 3),
        ("a", 'starting\n{"a": 1}\n{"a": 2}\n{"b": 3}\n', 2),
        ("a", '{"b": 1}', "no key `a`"),
        ("a", '{"a": NaN}', "not a finite number"),
        ("a", '{"a": null}', "not a finite number"),
        ("a", '{"a": true}', "not a finite number"),
        ("a", "a = 1", "not JSON"),
    ],
)
def test_a_metric_from_json(key, text, expected):
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            extract_json(key, text)
    else:
        assert extract_json(key, text) == expected


def test_a_file_of_regions():
    assert extract_regions(":", "1:0.5\r\n\r\nns::f : 1.0D-1\n1:0.25\n") == {
        "1": 0.75,
        "ns::f": 0.1,
    }
    for bad in ("1:0,5", "1 0.5", "1:-1", "1:"):
        with pytest.raises(ValueError, match="line 2"):
            extract_regions(":", f"\n{bad}")


def test_each_region_has_its_status_its_best_point_and_a_share_in_the_estimate():
    spec = SPEC.model_copy(
        update={"regions": Sweep(command="x", regions={"expect": {"a.c": 5, "b.c": None}}).regions}
    )

    def timed(threads, total, **seconds):
        return Timed(
            {"threads": threads}, {("a.c", k[1]): [v] for k, v in seconds.items()}, [total]
        )

    rows, [best] = regions.compare(
        spec,
        [timed(1, 10, r1=4, r2=4, r3=1), timed(2, 9, r1=1, r2=8, r3=0, r4=1), timed(4, 9, r2=2)],
    )
    assert [(row.file, row.region, row.status) for row in rows[6:12]] == [
        ("a.c", "1", "measured"),
        ("a.c", "2", "measured"),
        ("a.c", "3", "below_resolution"),
        ("a.c", "4", "missing_data"),
        ("a.c", "5", "dead_code"),
        ("b.c", None, "dead_code"),
    ]
    assert [row.speedup and round(row.speedup.value, 6) for row in rows[6:10]] == [
        4,
        0.5,
        None,
        None,
    ]
    assert [(c.region, c.parameters["threads"]) for c in best.choices] == [
        ("1", 2),
        ("2", 4),
        ("3", 1),
    ]
    assert best.estimated_speedup == pytest.approx(10 / (1 + 1 + 2 + 1))
