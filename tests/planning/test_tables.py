"""Tables as spreadsheets, editors and programs really save them."""

import pytest

from prefect_sweep import SpecError
from prefect_sweep.planning.load import load

CLEAN = "event,mass,eps\nGW1,30.5,1.0e-3\nGW 2,1.40,2.0e-3\n"
ROWS = [("GW1", "30.5", "1.0e-3"), ("GW 2", "1.40", "2.0e-3")]
TFS = """@ TITLE %s "a, b"
* event mass eps
$ %s %le %le
  "GW1"  30.5  1.0e-3
  "GW 2" 1.40  2.0e-3
"""


@pytest.fixture
def rows(tmp_path):
    def read(content, **table):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        plan = load({"command": "x", "table": {"path": tmp_path / "t.csv", **table}}, None)
        return [tuple(point.parameters.values()) for point in plan.points()]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        TFS,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("e-", "D-"),
        CLEAN.replace("e-", "e\N{MINUS SIGN}"),
        "Events of run 3\n\n" + CLEAN,
        "Events,,\n" + CLEAN,
        ",event,mass,eps\n0,GW1,30.5,1.0e-3\n7,GW 2,1.40,2.0e-3\n",
        ",Unnamed: 0,event,mass,eps\n0,0,GW1,30.5,1.0e-3\n1,1,GW 2,1.40,2.0e-3\n",
        '"";"event";"mass";"eps"\n"1";"GW1";30,5;1,0e-3\n"2";"GW 2";1,40;2,0e-3\n',
        CLEAN.replace("1.40", '="1.40"'),
        "# made by hand, on Monday\n" + CLEAN,
        CLEAN.replace("GW 2", "event,mass,eps\nGW 2"),
    ],
)
def test_an_ordinary_form_reads_as_the_clean_file(rows, content):
    assert rows(content) == ROWS


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a;b\nx;1,000\n", "t.csv:2: `1,000` can be read in two ways"),
        ("a;b\n0,5;1.000\n", "`1.000` can be read in two ways"),
        ('a,b\nx,"0,5"\n', "`0,5` can be read in two ways"),
        ("a\n0,5\n1,5\n", "`0,5` can be read in two ways"),
        ("a,b\nx,0,5\n", "t.csv:2: has more cells"),
        ("a,b\nx,1\ny\n", "t.csv:3: ends before the column `b`"),
        ("a,b\nx,1\ny,\n", "t.csv:3: has no number in the column `b`"),
        ("1,2\n3,4\n", "must name the columns"),
        ("a,mass (kg)\n1,2\n", "columns: {NAME: HEADING}"),
        ("a,a\n1,2\n", "two columns named `a`"),
        ("a\n1\n1\n", "is the same point as line 2"),
        ('a,b\n"x,1\n', "t.csv:2: has a quote"),
        ("#name,mode\nfoo,fast\nbar,slow\n", "t.csv:1: this line or line 2 could hold"),
        ("flags\nO2,lto\nO3,lto\n", "header: 1"),
        ("Scan\n\nx\n1\n2\n", "or line 3 could hold"),
        ("Author,Jane\n\nx,y\n1,2\n", "or line 3 could hold"),
        ("file name\nalpha\nbeta\n", "the heading `file name`"),
        ("a,b\n1,2\n#3,4\n", "t.csv:3: starts with `#`"),
        ("a;b\n1.000;2\n2.500;3\n", "`1.000` can be read in two ways"),
        ("a;b\n1 000,5;2\n", "spaces between its thousands"),
        ("a,b\nx,1\nTotal,1\n", "t.csv:3: looks like a row of totals"),
        ("a,b\n[s],[kg]\n1,2\n", "t.csv:2: looks like a row of units"),
        ("a,b\n", "has no rows"),
        ("```csv\na\nx\n```\n", "t.csv:1: has Markdown's"),
        ("a\n1\n2.5-\n", "t.csv:3: `2.5-` looks like a negative number"),
        ("a\n1\n(2.5)\n3\n", "looks like a negative number"),
        ("a,b\nx,1\ny,NA\n", "optional: [b]"),
        (",b\nGW1,1\n", "t.csv:1: column 1 has no heading"),
        ("a,,b\nx,1,2\n", "column 2 has no heading"),
        ("a;b\nx;0,5\ny;#DIV/0!\n", "t.csv:3: has the spreadsheet's error `#DIV/0!`"),
        ("a;b\n#NV;1\n", "t.csv:2: has the spreadsheet's error `#NV` in the column `a`"),
        ("a,b\nx,#¿NOMBRE?\n", "spreadsheet's error"),
        ("a,b\nx,Err:502\n", "spreadsheet's error"),
        ("a,b\nx,1 000\n", "spaces between its thousands"),
        ("a;b\nx;0,5\ny;auto\n", "`0,5` can be read in two ways"),
        ("a\ncafé\n".encode("cp1252"), "t.csv:2: is not UTF-8"),
        (b"PK\x03\x04", "is a workbook"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_by_line(rows, content, said):
    with pytest.raises(SpecError) as error:
        rows(content)
    assert said in str(error.value)


def test_the_spec_can_settle_commas_and_choose_columns(rows):
    assert rows("a;b\nx;1,000\ny;1.000\n", decimal=",") == [("x", "1.000"), ("y", "1000")]
    assert rows('gpus\n"0,1"\n', decimal=".") == [("0,1",)]
    assert rows('# a,b\n"#f00",1\n', header=1) == [("#f00", "1")]
    assert rows(",id,mass (kg)\n0,1D23,2\n", columns={"m": "mass (kg)", "id": "id"}) == [
        ("2", "1D23")
    ]


@pytest.mark.parametrize("mark", ["\u00a0", "\u202f", "\u2009", "'", "\u2019"])
def test_thousands_that_are_typeset_are_read(rows, mark):
    content = "size;rate\n1_000;0,5\n2_500_000;1_234,125\n".replace("_", mark)
    assert rows(content) == [("1000", "0.5"), ("2500000", "1234.125")]


def test_text_that_resembles_a_number_or_an_error_stays(rows):
    content = "layers;gpus;colour;region\n64 128;0,1;#FFF;NA\n64;0,1,2;#1;EU\n"
    assert rows(content) == [("64 128", "0,1", "#FFF", "NA"), ("64", "0,1,2", "#1", "EU")]
    assert rows("x\n1\nnan\n", decimal=".") == [("1",), ("nan",)]


@pytest.mark.parametrize("gap", ["", "NA", "NaN", "#N/A"])
def test_a_gap_in_an_optional_column_gives_no_value(rows, gap):
    assert rows(f"a;b\nx;{gap}\ny;0,5\n", optional="b") == [("x", ()), ("y", "0.5")]
    with pytest.raises(SpecError, match="did you mean `width`"):
        rows("width\n1\n", optional="widht")


def test_a_function_gets_none_for_a_gap_and_a_condition_does_not_hold_for_it(user):
    (user.directory / "t.csv").write_text("name,width\na,\nb,0\nc,90\n")
    (user.directory / "m.py").write_text("def f(name, width): return {'gap': int(width is None)}")
    table = {"path": "t.csv", "optional": ["width"]}
    user.sweep("run", user.spec(table=table, function="m:f", exclude=["width > 50"]))
    assert [job["metrics"]["gap"] for job in user.jobs("s")] == [1, 0]


@pytest.mark.parametrize(
    ("content", "mark"), [("a,b\n0.5,1\n2,NA\n", "."), ("a;b\n0,5;1\n2;NA\n", ",")]
)
def test_the_advice_for_na_among_numbers_gives_the_points_of_earlier_releases(rows, content, mark):
    with pytest.raises(SpecError, match=f'finished jobs.*decimal: "{mark}"'):
        rows(content)
    assert rows(content, decimal=mark) == [("0.5", "1"), ("2", "NA")]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ("width < 50", "ac"),
        ("width * 2 >= 60", "a"),
        ('width == ""', "bc"),
        ({"width": ""}, "bc"),
        ({"width": [30, 90]}, "a"),
    ],
)
def test_exclude_on_a_column_with_gaps(tmp_path, rule, kept):
    (tmp_path / "t.csv").write_text("name,width\na,\nb,30.0\nc,90.0\n")
    table = {"path": tmp_path / "t.csv", "optional": ["width"]}
    plan = load({"command": "x", "table": table, "exclude": [rule]}, None)
    assert "".join(point.parameters["name"] for point in plan.points()) == kept


@pytest.mark.parametrize("exclude", [[], ["width > 50"], ["tile > width"]])
def test_a_gap_is_inactive_in_a_search_too(tmp_path, exclude):
    (tmp_path / "t.csv").write_text("name,width\na,\nb,8\n")
    spec = {
        "table": {"path": tmp_path / "t.csv", "optional": ["width"]},
        "search": {"parameters": {"tile": [1, 2, 16]}, "budget": {"jobs": 100}},
        "function": "json:dumps",
        "exclude": exclude,
    }
    points = load(spec, None).points()
    assert [point.recipe.manifest.get("inactive") for point in points] == [["width"], None]
