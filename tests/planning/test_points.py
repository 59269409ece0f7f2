"""Every way to describe points, and their limits."""

import pytest

from prefect_sweep import SpecError
from prefect_sweep.core.values import show
from prefect_sweep.planning.load import load


@pytest.fixture
def points(tmp_path):
    def expand(text):
        (tmp_path / "s.yaml").write_text(f"{text}\ncommand: x\n")
        found = load(tmp_path / "s.yaml", None).points()
        return ["|".join(map(show, point.parameters.values())) for point in found]

    return expand


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("{from: 1, to: 3}", "1,2,3"),
        ("{from: 2, to: -1}", "2,1,0,-1"),
        ("{from: 0, to: 0.35, step: 0.1}", "0,0.1,0.2,0.3"),
        ("{from: 0.1, to: 0.3, step: 0.1}", "0.1,0.2,0.3"),
        ("{from: -1, to: 1, count: 5}", "-1,-0.5,0,0.5,1"),
        ("{from: 1, to: 64, count: 4, log: true}", "1,4,16,64"),
        ("{from: 1e-8, to: 1e-5, factor: 10}", "1e-8,1e-7,0.000001,0.00001"),
        ("{from: 1000, to: 4000, factor: 2}", "1000,2000,4000"),
        ("{from: 009, to: 010}", "009,010"),
        ("{flag: --fast}", ",--fast"),
        ("{combinations: [a, b], up_to: 2}", "a,b,a a,a b,b b"),
        ("{combinations: [a], at_least: 0, up_to: 1}", ",a"),
    ],
)
def test_a_series_gives_its_values(points, values, expected):
    assert ",".join(points(f"parameters: {{x: {values}}}")) == expected


def test_sources_compose_and_exclusions_apply_to_all_of_them(points, tmp_path):
    (tmp_path / "events.csv").write_text("event,mass\nGW1,30\nGW2,1.40\n")
    found = points(
        "table: events.csv\n"
        "points: [{solver: a, order: 1}, {order: 2, solver: b}]\n"
        "parameters: {nodes: [1, 1, 2], size: [10, 20, 20]}\n"
        "together: [nodes, size]\n"
        "exclude: [\"mass < 2 and solver == 'a'\", {event: GW1, order: 2.0}, '{{ nodes > 1 }}']"
    )
    assert found == ["GW1|30|a|1|1|10", "GW1|30|a|1|1|20", "GW2|1.40|b|2|1|10", "GW2|1.40|b|2|1|20"]


def test_a_baseline_names_one_row_or_else_runs_for_each_group_that_lacks_it(points):
    rows = "points: [{n: 1, size: 10}, {n: 2, size: 20}"
    assert points(rows + "]\nbaseline: {n: 1.0}") == ["1|10", "2|20"]
    assert points(rows + ", {n: 2, size: 10}]\nbaseline: {n: 1}") == [
        "1|20",
        "1|10",
        "2|20",
        "2|10",
    ]


def test_an_exclusion_takes_any_of_a_list_and_a_flag_as_it_is_typed(points):
    grid = "parameters: {x: [1, 2, 3], f: {flag: --fast}}\n"
    assert points(grid + "exclude: [{x: [1, 2]}, \"f == '--fast'\"]") == ["3|"]


def test_a_latin_sample_has_a_point_in_each_stratum(points):
    ranges = "{x: {from: 62.31, to: 62.32}, y: {from: 1, to: 1e50, log: true}, k: [a, b]}"
    rows = [
        p.split("|") for p in points(f"sample: {{count: 50, method: latin, parameters: {ranges}}}")
    ]
    assert sorted(int((float(x) - 62.31) * 5000) for x, _, _ in rows) == list(range(50))
    assert sorted(len(str(int(float(y)))) for _, y, _ in rows) == list(range(1, 51))
    assert sum(k == "a" for *_, k in rows) == 25


def test_a_random_sample_follows_its_seed_and_grows_by_adding(points):
    def draw(count, seed):
        return points(
            f"sample: {{count: {count}, seed: {seed}, parameters: {{x: {{from: 0, to: 1}}}}}}"
        )

    assert draw(30, 1)[:10] == draw(10, 1) != draw(10, 2)
    assert draw(2, 0) == [
        "0.483745",
        "0.05216",
    ]  # other draws would repeat everyone's finished work


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("parameters: {x: {from: 0.1, to: 0.9}}", "parameters.x: say how its values are spaced"),
        ("parameters: {x: {from: 1, to: 5, step: -1}}", "x.step: never leads from 1 to 5"),
        ("parameters: {x: {from: 0, to: 5, factor: 2}}", "cannot reach or cross zero"),
        ("parameters: {x: {from: 1, to: 5, setp: 2}}", "did you mean `step`"),
        ("parameters: {x: {a: 1}}", "must be a list, {from"),
        ("parameters: {x: {files: 'none*'}}", "does not exist"),
        ("parameters: {a: [1], b: [1, 2]}\ntogether: [a, b]", "`a` has 1, `b` has 2"),
        ("points:\n- {a: 1}\n- {b: 1}", "s.yaml:3: points: this one lacks `a`"),
        ("points: [{a: 1}]\nparameters: {a: [2]}", "`a` has its values from `points` already"),
        ("points: [{a: 1}]\nbaseline: {b: 2}", "baseline.b: is not a parameter"),
        ("parameters: {a: [1]}\nexclude: b > 1", "exclude: `b` is not a parameter"),
        ("parameters: {a: [1]}\nexclude: a > 0", "exclude: leaves no point"),
        ("table: none.csv", "table: cannot read"),
    ],
)
def test_a_mistake_is_named(points, text, said):
    with pytest.raises(SpecError) as error:
        points(text)
    assert said in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "parameters: {x: {from: 1, to: 1e30}}",
        "parameters: {x: {combinations: [a, b, c, d, e, f, g], up_to: 1000}}",
        "sample: {count: 1000000000000, method: latin, parameters: {x: {from: 0, to: 1}}}",
        "parameters: {x: {from: 1, to: 1000}}\ntable: t.csv",
    ],
)
def test_too_many_jobs_are_refused_without_making_them(points, tmp_path, text):
    (tmp_path / "t.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(1001)))
    with pytest.raises(SpecError, match="raise PREFECT_SWEEP_MAX_SWEEP_SIZE"):
        points(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("parameters: {x: {combinations: [a, b], up_to: 1000}}", "334,334,000 words"),
        (f"parameters: {{x: {{combinations: [{'a' * 10_000}], up_to: 1000}}}}", "words"),
        (
            "sample: {count: 1000000, parameters: {"
            + ", ".join(f"x{n}: [a, b]" for n in range(100))
            + "}}",
            "sample: the values would hold 100,000,000 words",
        ),
        (
            "parameters: {x: {from: 1, to: 1000000}}\nexclude:\n" + "- x < 0\n" * 100,
            "exclude: would take 100,000,000 checks",
        ),
        ("parameters: {x: [9]}\nexclude: [x ** (x ** x) > 1]", "4,300 digits"),
        ("parameters: {x: {from: 0e99999999999999999999, to: 1}}", "not a number"),
        (
            "sample: {count: 2, parameters: {x: {from: 0, to: 1e300, step: 1e-300}}}",
            "too many steps",
        ),
    ],
    ids=lambda text: text[:40],
)
def test_few_points_that_are_too_much_to_make_are_refused(points, text, said):
    with pytest.raises(SpecError, match=said):
        points(text)


def test_a_long_list_of_excluded_values_is_looked_up(points):
    rules = "".join(f"- {{k: a, x: {n}}}\n" for n in range(2, 5001))
    grid = "parameters: {k: [a], x: {from: 1, to: 5000}}\n"
    assert points(f"{grid}exclude:\n{rules}") == ["a|1"]


def test_excluded_values_keep_a_point_from_a_later_condition(points):
    assert points("parameters: {x: [0, 1, 2]}\nexclude: [{x: 0}, 1 / x < 1]") == ["1"]


def test_a_sample_can_be_drawn_from_a_very_narrow_range(points):
    narrow = "{from: 1, to: 1.00000000000000000000001}"
    assert len(points(f"sample: {{count: 3, parameters: {{x: {narrow}}}}}")) == 3


def test_limits_on_a_specs_size_say_how_to_raise_them(points, monkeypatch):
    laughs = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
    )
    with pytest.raises(SpecError, match="PREFECT_SWEEP_MAX_SPEC_VALUES"):
        points(laughs)
    with pytest.raises(SpecError, match="nested too deeply"):
        points("a: " + "[" * 200_000)
    monkeypatch.setenv("PREFECT_SWEEP_MAX_SPEC_SIZE", "1MB")
    with pytest.raises(SpecError, match="PREFECT_SWEEP_MAX_SPEC_SIZE"):
        points("#" * 2**20)
