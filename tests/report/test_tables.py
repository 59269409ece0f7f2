"""The tables of `results`: sorted, cut, for a suite, and in each format."""

import csv
import io
import json
import re

import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.groups import Measured, key_of
from prefect_sweep.core.analysis.speedups import analyse, ranks
from prefect_sweep.core.analysis.statistics import summarise
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.results import PointResult, SweepResult
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.report import export
from prefect_sweep.report.markup import to_latex, to_markdown
from prefect_sweep.report.selection import pick_columns, pick_rows
from prefect_sweep.report.suite_tables import (
    overall_table,
    pivot_listing,
    pivot_table,
)
from prefect_sweep.report.table import Table, results_listing, results_table, to_table
from tests.harness import User


def analysed(names, samples, better="lower", failed=(), **keys):
    """A plan and its result, from the samples of the metric `m` for each tuple of values."""
    measured = [
        Measured(dict(zip(names, values, strict=True)), list(own), missing=values in failed)
        for values, own in samples.items()
    ]
    parameters = {
        name: list(dict.fromkeys(point.parameters[name] for point in measured)) for name in names
    }
    metrics = {"m": {"regex": "(.*)", "better": better}}
    plan = StoredPlan.of(
        Sweep(command="x", parameters=parameters, metrics=metrics, compare="m", **keys)
    )
    found = analyse(plan, measured)
    rank_of = ranks(found.winners)
    points = [
        PointResult(
            point.parameters,
            State.FAILED if point.missing else State.SUCCEEDED,
            {"m": summarise(point.samples)} if point.samples else {},
            speedup,
            rank=rank_of.get(key_of(point.parameters)),
            difference=difference,
        )
        for point, speedup, difference in zip(
            measured, found.speedups, found.differences, strict=True
        )
    ]
    winners = found.overall_winners if plan.across else found.winners
    return plan, SweepResult("s", 1, {}, points, winners, overall=found.overall)


def sweep(samples, **keys):
    return analysed(["v"], {(value,): own for value, own in samples.items()}, **keys)


def suite(a=(8, 4), b=(8, 1), **keys):
    """Kernels `a` and `b`, each with two equal samples for the options `O0` and `O3`."""
    samples = {
        (kernel, option): [] if value is None else [value, value]
        for kernel, values in {"a": a, "b": b}.items()
        for option, value in zip(("O0", "O3"), values, strict=True)
    }
    keys = {"across": "kernel", "baseline": {"opt": "O0"}} | keys
    return analysed(["kernel", "opt"], samples, **keys)


def order(found, **options):
    listing = results_listing(*found)
    return [listing.columns[0].values[row] for row in pick_rows(listing, **options)]


def cells(table, heading):
    return [row[table.headings.index(heading)] for row in table.rows]


def test_numbers_sort_by_size_however_they_are_spelt():
    found = sweep({value: [1] for value in ("n16", 10, "1e-3", "n8", 9, -2)})
    assert order(found, sort="v") == [-2, "1e-3", 9, 10, "n8", "n16"]


@pytest.mark.parametrize(("better", "expected"), [("lower", "bca"), ("higher", "acb")])
def test_a_metric_sorts_best_first(better, expected):
    found = sweep({"a": [30], "b": [4], "c": [10]}, better=better)
    assert order(found, sort="m") == list(expected)


@pytest.mark.parametrize(("reverse", "expected"), [(False, "cab"), (True, "acb")])
def test_blanks_come_last_in_either_direction(reverse, expected):
    found = sweep({"a": [2], "b": [], "c": [1]}, baseline={"v": "a"})
    assert order(found, sort="speedup", reverse=reverse) == list(expected)


def test_a_second_key_orders_equal_rows():
    assert order(sweep({"b": [2], "c": [1], "a": [2]}), sort="m,v") == list("cab")


def test_the_top_rows_leave_out_a_point_that_failed():
    found = sweep({"a": [8], "b": [1], "c": [4], "d": [2]}, baseline={"v": "a"}, failed=[("b",)])
    assert order(found, top=2) == list("dc")


def test_the_top_rows_go_by_differences_where_only_some_have_a_speedup():
    found = sweep({"a": [8], "b": [4], "c": [-1], "d": [-5]}, baseline={"v": "a"})
    assert order(found, top=3) == list("dcb")


def test_top_must_be_positive():
    with pytest.raises(UsageError, match="--top must be 1 or more"):
        order(sweep({"a": [1]}), top=0)


def test_an_unknown_name_lists_the_valid_ones():
    with pytest.raises(UsageError, match=r"--sort: there is no column `x`.* v, .* m, .*m_mean"):
        order(sweep({"a": [1]}), sort="x")


def test_picked_columns_keep_their_order_and_alignment():
    listing = results_listing(*sweep({"a": [2]}))
    table = to_table(listing, pick_columns(listing, "m, v", "--columns"))
    assert (table.headings, table.rows, table.numbers) == (["m", "v"], [["2", "a"]], {0})


def test_the_caption_explains_only_the_columns_that_are_shown():
    listing = results_listing(*sweep({"a": [2, 3], "b": [1, 2]}, baseline={"v": "a"}))
    table = to_table(listing, pick_columns(listing, "v,m", "--columns"))
    assert table.caption == "Mean ± standard deviation."


def test_a_parameter_does_not_hide_a_column_of_the_same_name():
    listing = results_listing(*analysed(["state"], {("on",): [1]}))
    columns = pick_columns(listing, "state,state_", "--columns")
    assert to_table(listing, columns).rows == [["on", "succeeded"]]


def test_n_is_the_compared_metrics_and_another_shows_its_own():
    plan, result = sweep({"a": [2, 2]})
    result.points[0].metrics["wall_time"] = summarise([5, 5, 5])
    assert results_table(plan, result).rows == [["a", "2", "5 (n=3)", "2"]]


def test_differences_replace_speedups_that_have_no_meaning():
    table = results_table(*sweep({"a": [-4, -4], "b": [-1, -1]}, baseline={"v": "a"}))
    assert table.headings[-3:] == ["m", "difference", "95% interval"]
    assert [row[-2:] for row in table.rows] == [["0", "baseline"], ["+3", "+3 to +3"]]
    assert table.caption.startswith("Differences are the mean of m less the baseline's")


@pytest.mark.parametrize("value", [1, -1])
def test_exports_have_differences_only_where_there_are_any(value):
    plan, result = sweep({"a": [2], "b": [value]}, baseline={"v": "a"})
    headings, _ = export.results_rows(plan, result)
    assert headings[-1] == ("difference_high" if value < 0 else "rank")
    assert ("difference" in json.loads(export.results_json(result))[0]) == (value < 0)


def test_the_overall_table_has_each_configurations_geometric_mean():
    assert overall_table(*suite()).rows == [
        ["O0", "2", "1.00", "baseline", ""],
        ["O3", "2", "4.00", "4.00 to 4.00", "best"],
    ]


def test_without_a_baseline_the_overall_table_has_the_metrics_mean():
    table = overall_table(*suite(baseline=None))
    assert [float(cell) for cell in cells(table, "m")] == [8, 2]
    assert table.caption == "m is the geometric mean over all values of kernel."


def test_a_configuration_that_lacks_a_case_is_blank_with_a_reason():
    table = overall_table(*suite(b=(8, None)))
    assert table.rows[1] == ["O3", "1", "", "", ""]
    assert "lacks a case" in table.caption


def test_the_pivot_table_ends_with_the_geometric_mean():
    table = pivot_table(*suite())
    assert table.headings == ["kernel", "opt=O0 (baseline)", "opt=O3"]
    assert table.rows == [
        ["a", "1.00", "2.00 (2.00 to 2.00)"],
        ["b", "1.00", "8.00 (8.00 to 8.00)"],
        ["geometric mean", "1.00", "4.00 (4.00 to 4.00)"],
    ]


def test_one_negative_case_makes_the_whole_pivot_table_differences():
    table = pivot_table(*suite(b=(8, -2)))
    assert [cell.split()[0] for cell in cells(table, "opt=O3")] == ["-4", "-10", "-7"]
    assert table.rows[-1][0] == "arithmetic mean"


def test_without_a_baseline_the_pivot_table_has_the_metrics_means():
    assert pivot_listing(*suite(baseline=None)).columns[-1].values == pytest.approx([4, 1, 2])


def test_a_cut_pivot_table_keeps_its_last_row():
    listing = pivot_listing(*suite())
    table = to_table(listing, rows=pick_rows(listing, top=1))
    assert cells(table, "kernel") == ["b", "geometric mean"]


def test_a_configuration_with_a_comma_can_be_picked():
    samples = {(kernel, flag): [1] for kernel in "ab" for flag in ("x", "x,y")}
    listing = pivot_listing(*analysed(["kernel", "f"], samples, across="kernel"))
    picked = pick_columns(listing, "f=x,y,kernel,f=x", "--columns")
    assert [column.name for column in picked] == ["f=x,y", "kernel", "f=x"]


def test_a_huge_pivot_table_that_is_mostly_empty_is_refused():
    samples = {(index // 2, index): [1] for index in range(700)}
    with pytest.raises(UsageError, match="mostly empty"):
        pivot_table(*analysed(["kernel", "tile"], samples, across="kernel"))


@pytest.mark.parametrize("table_of", [overall_table, pivot_table])
def test_a_sweep_without_across_has_no_suite_tables(table_of):
    with pytest.raises(UsageError, match="has no `across`"):
        table_of(*sweep({"a": [1]}))


def test_markdown_aligns_numbers_to_the_right():
    table = Table(["opt", "threads", "m"], [["O3", "16", "2.5"]], 2, "Seconds.")
    assert to_markdown(table, "Title.").splitlines() == [
        "| opt | threads |   m |",
        "| :-- | ------: | --: |",
        "| O3  |      16 | 2.5 |",
        "",
        "Title. Seconds.",
    ]


def test_text_stays_text_in_markdown():
    from markdown_it import MarkdownIt  # Rich needs it

    text = r"a|b \| *c* _d_ `e` [f](g) <i> &amp; ~~h~~ --j" + "\n# k\\"
    source = to_markdown(Table([text], [[text]], 1, text), text)
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    found = [(part.type, part.content) for block in blocks for part in block.children or []]
    line = text.replace("\n", "\\n")
    assert found == [("text", line), ("text", line), ("text", f"{line} {line}")]


def test_latex_is_a_booktabs_tabular_with_a_rule_above_its_last_row():
    table = Table(["k", "m"], [["a", "-1 ± 2"], ["mean", "3"]], 1, "95%.", has_footer=True)
    assert re.sub(" +", " ", to_latex(table, "Title.")).splitlines() == [
        r"% Title. 95\%.",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"k & m \\",
        r"\midrule",
        r"a & $-$1 $\pm$ 2 \\",
        r"\midrule",
        r"mean & 3 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("$a_b & #c%", r"\$a\_b \& \#c\%"),
        (r"\emph{x}", r"\textbackslash{}emph\{x\}"),
        ("~^<|", r"\textasciitilde{}\textasciicircum{}\textless{}\textbar{}"),
        ("[1]*", "{[}1{]}{*}"),
        ("--fast", "-{}-fast"),
        ("a\nb", r"a\textbackslash{}nb"),
    ],
)
def test_text_stays_text_in_latex(text, escaped):
    assert to_latex(Table([text], [[text]], 1, text), text).count(escaped) == 4


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """A user who has run a suite of four jobs, and what that printed."""
    user = User(tmp_path_factory.mktemp("suite"))
    spec = user.spec(
        parameters={"size": [8, 16], "threads": [1, 4]},
        command="echo $(( {{ size }} / {{ threads }} ))",
        metrics={"m": r"\d+"},
        compare="m",
        baseline={"threads": 1},
        across="size",
    )
    yield user, user.sweep("run", spec).stdout
    user.clean_up()


def results(ran, options, expect=0):
    return ran[0].sweep("results", "s", *options.split(), expect=expect)


def test_the_summary_of_a_suite_ends_with_the_overall_table(ran):
    assert ran[1].splitlines()[-1].split() == ["4", "2", "4.00", "one", "sample", "best"]


def test_overall_json_has_the_promised_shape(ran):
    [best] = json.loads(results(ran, "--overall --format json --top 1").stdout)
    speedup = {"value": pytest.approx(4), "low": None, "high": None}
    promised = {"parameters": {"threads": 4}, "cases": 2, "speedup": speedup, "rank": "best"}
    assert {key: best[key] for key in promised} == promised


def test_csv_is_sorted_and_cut(ran):
    text = results(ran, "--format csv --sort m --reverse --top 3").stdout
    assert [float(row["m_mean"]) for row in csv.DictReader(io.StringIO(text))] == [16, 8, 4]


def test_json_with_picked_columns_is_flat(ran):
    text = results(ran, "--format json --sort m --top 1 --columns m,size").stdout
    assert json.loads(text) == [{"m_mean": 2, "m_sd": None, "m_n": 1, "size": 8}]


def test_the_pivot_table_is_written_as_latex(ran):
    text = results(ran, "--pivot --format latex").stdout
    assert re.search(r"\ngeometric mean & +1.00 & +4.00 \\\\\n", text)


@pytest.mark.parametrize(
    ("options", "error"), [("--overall --pivot", "only one of"), ("--regions --top 1", "not apply")]
)
def test_options_that_exclude_each_other_are_refused(ran, options, error):
    assert error in results(ran, options, expect=2).stderr
