import json
import os
import signal
import subprocess
import threading
from types import SimpleNamespace

import psutil
import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.extraction import Unreadable, extract, extract_json, read_number
from prefect_sweep.core.errors import SpecError
from prefect_sweep.core.masking import Mask
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.node import metrics
from prefect_sweep.node.cpu_limit import call_within

ENDLESS = r"(?:a|aa)+$", "a" * 80 + "b"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "attempt" / "work").mkdir(parents=True)
    return tmp_path / "attempt" / "work"


@pytest.fixture
def short_searches(monkeypatch):
    """Only for searches that must be stopped: one that must finish gets its real allowance."""
    monkeypatch.setattr(metrics, "SEARCH_SECONDS", 0.3)


def read(work, stdout="", secrets=(), **keys):
    (work.parent / "stdout.log").write_text(stdout)
    spec = Sweep(**keys) if "function" in keys else Sweep(command="x", **keys)
    recipe = SimpleNamespace(manifest=None, metric_files={})
    return metrics.read_metrics(spec, recipe, str(work.parent), Mask(secrets))


def regions(work, **keys):
    (work / "total_runtime.txt").write_text("1")
    return read(work, regions=True, **keys)


@pytest.mark.parametrize("regex", [r"(\S+) seconds", r"(\S+)\s+seconds$", r"([\d.]+) seconds"])
def test_an_everyday_regex_finds_its_value_below_a_huge_line(work, regex):
    text = "9 seconds\n" + "." * 2_000_000 + "\n2 seconds\n1.5 seconds\n" + "bye\n" * 500
    found = read(work, text, metrics={"t": regex})
    assert (found.values, found.message) == ({"t": 1.5}, None)


def test_an_endless_regex_is_named_and_the_other_metrics_are_read(work, short_searches):
    found = read(work, f"{ENDLESS[1]}\nn=3", metrics={"slow": ENDLESS[0], "n": r"n=(\d)"})
    assert found.values == {"n": 3}
    assert found.message == "no `slow` in standard output: its regex took too long, and was stopped"


def test_a_regex_that_spans_lines_is_never_given_only_the_last_ones(work, short_searches):
    text = "." * 200_000 + "\n1 seconds\n" + "bye\n" * 500 + "2 seconds\n"
    assert read(work, text, metrics={"first": r"(?s)(\S+) seconds.*"}).values == {}


def test_nothing_is_read_once_an_attempts_time_is_up(work, monkeypatch):
    monkeypatch.setattr(metrics, "ATTEMPT_SECONDS", -1)
    (work / "a_run_time_result.txt").write_text("1:1")
    found = regions(work, stdout="1", metrics={"n": r"\d"})
    assert (found.values, found.regions) == ({}, {})
    assert "no regions: reading the job's files took over" in found.message


def test_an_interrupt_ends_a_search_and_its_process():
    def interrupt(*_):
        raise KeyboardInterrupt

    call_within(1, extract, "1", "1")
    before = set(psutil.Process().children())
    earlier = signal.signal(signal.SIGUSR1, interrupt)
    here = threading.get_ident()
    try:
        threading.Timer(0.5, signal.pthread_kill, [here, signal.SIGUSR1]).start()
        with pytest.raises(KeyboardInterrupt):
            call_within(600, extract, *ENDLESS)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert len(before - set(psutil.Process().children())) == 1


def test_a_long_row_of_digits_is_refused_without_backtracking():
    with pytest.raises(ValueError, match="not a finite number"):
        read_number("1" * 2_000_000 + "x")


@pytest.mark.parametrize("text", ["[" * 10**6, '{"t": ' + "9" * 10**5 + "}"], ids=["deep", "long"])
def test_monstrous_json_is_a_problem_of_its_metric(work, text):
    found = read(work, text, metrics={"t": {"json": "t"}})
    assert found.values == {}
    assert found.message.startswith("no `t` in standard output: ")


@pytest.mark.parametrize(
    ("metric", "text"),
    [
        (r"(\d+) items", " " * 50 + "1" * 8 + " items" + " " * 390),  # the cut splits the number
        (r"\A(\d+)", "1\n" + "2\n" * 300),
        ({"json": "t"}, '{"t": 1, "steps": [\n' + '  {"t": 2},\n' * 50 + '  {"t": 3}\n]}'),
    ],
    ids=["number", "start", "json"],
)
def test_a_cut_file_gives_no_wrong_number(work, monkeypatch, metric, text):
    monkeypatch.setattr(metrics, "SEARCHED_BYTES", 400)
    found = read(work, text, metrics={"t": metric})
    assert found.values == {}
    assert "very large file" in found.message


def test_the_end_of_a_huge_sparse_file_is_read(work):
    with (work / "huge").open("wb") as file:
        file.seek(2**36)
        file.write(b"\n" + b"log\n" * 50 + b'{"t": 2}\n')
    spec = Sweep(command="x", metrics={"a": r'"t": (\d)', "b": {"json": "t"}})
    recipe = SimpleNamespace(manifest=None, metric_files={"a": "huge", "b": "huge"})
    assert metrics.read_metrics(spec, recipe, str(work.parent), Mask()).values == {"a": 2, "b": 2}


def test_regions_are_not_summed_from_a_part_of_a_file(work, monkeypatch):
    monkeypatch.setattr(metrics, "SEARCHED_BYTES", 400)
    (work / "a_run_time_result.txt").write_text("1:1\n" * 200)
    found = regions(work)
    assert found.regions == {}
    assert "no regions in a_run_time_result.txt: it is too large" in found.message


def test_regions_are_read_whatever_their_names(work):
    folder = work / os.fsdecode(b"d\xe9")
    folder.mkdir()
    (folder / os.fsdecode(b"r\xe8\n_run_time_result.txt")).write_bytes(b"\xe9:1\n\xe8:2\n")
    (work / "b_run_time_result.txt").write_text("\x1b[1mx\x1b[0m:1\nx:2\n")
    file = "d\\xe9/r\\xe8\n.c"
    assert regions(work).regions == {(file, "\\xe9"): 1, (file, "\\xe8"): 2, ("b.c", "x"): 3}


def test_a_deep_tree_a_pipe_and_a_chain_of_links_keep_no_region_from_being_read(work):
    subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=work, check=True)
    for number in range(1100):
        (work / f"link{number}").symlink_to(f"link{number + 1}")
    (work / "chain_run_time_result.txt").symlink_to("link0")
    os.mkfifo(work / "pipe_run_time_result.txt")
    (work / "d" / "a_run_time_result.txt").write_text("1:2")
    try:
        found = regions(work)
    finally:
        subprocess.run(["rm", "-r", "d"], cwd=work, check=True)  # pytest's own clean-up recurses
    assert found.regions == {("d/a.c", "1"): 2}
    assert "symbolic links" in found.message
    assert "not a regular file" in found.message


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["1:1e308"] * 2, "not a finite number"),
        ([f"{'x' * 200}{end}:1" for end in "ab"], "the same first 200"),
        ([f"{label}:1" for label in range(100_001)], "more than 100,000"),
    ],
    ids=["overflow", "alike", "many"],
)
def test_regions_that_cannot_be_stored_are_named(work, lines, why):
    (work / "a_run_time_result.txt").write_text("\n".join(lines))
    found = regions(work)
    assert found.regions == {}
    assert why in found.message


def test_a_file_of_regions_that_stayed_on_the_cluster_is_named(work):
    (work.parent / "elsewhere.txt").write_text("src/a_run_time_result.txt\n")
    assert "src/a_run_time_result.txt: it is over `fetch_limit`" in regions(work).message


def test_no_name_label_or_number_that_is_a_secret_is_kept(work):
    word, pin = "region-secret-999", "00471100"
    (work / f"{word}_run_time_result.txt").write_text("1:1")
    (work / "a_run_time_result.txt").write_text(f"{word}:1\npin:{pin}\nfine:2")
    (work / "b_run_time_result.txt").write_text(f"1:{'x' * 95}{word}")
    returned = {"x" * 95 + word: 1.0, "pin": float(pin), "text": word, "fine": 3.0}
    (work.parent / "returned.json").write_text(json.dumps(returned))
    found = regions(work, stdout=pin, secrets=[word, pin], function="m:f", metrics={"n": r"\d+"})
    assert found.values == {"fine": 3, "total_runtime": 1}
    assert found.regions == {("a.c", "fine"): 2}
    assert "xreg" not in found.message
    assert word not in found.message
    assert "no `n` in standard output: its value is one of the job's secrets" in found.message


def read_one(work, metric, stdout="", stderr="", **keys):
    """Returns the value of one metric, or else the job's message."""
    (work.parent / "stderr.log").write_text(stderr)
    found = read(work, stdout, metrics={"t": metric}, **keys)
    return found.values.get("t", found.message)


SOURCES = pytest.mark.parametrize(
    "source", [{"regex": r'"t": ([^}]+)'}, {"json": "t"}], ids=["regex", "json"]
)


def json_lines(*values):
    return "".join(f'{{"t": {value}}}\n' for value in values)


@SOURCES
def test_a_metric_is_read_from_standard_error(work, source):
    assert read_one(work, source | {"stderr": True}, json_lines(1), json_lines(2)) == 2


@SOURCES
def test_a_match_in_the_other_log_is_pointed_out_with_the_key_to_set(work, source):
    assert read_one(work, source, "hello", json_lines(2)) == (
        "no `t` in standard output: it is in standard error, so give the metric `stderr: true`"
    )
    assert read_one(work, source | {"stderr": True}, json_lines(2)) == (
        "no `t` in standard error: it is in standard output, so leave out `stderr: true`"
    )


def test_a_bad_number_in_standard_output_is_not_blamed_on_the_wrong_log(work):
    assert read_one(work, r"t=(\S+)", "t=nan", "t=1").endswith("not a finite number: nan")


def test_a_missing_standard_error_is_not_waited_for_by_a_metric_that_does_not_read_it(work):
    found = read(work, "hello", metrics={"t": r"\d"})
    assert found.message.endswith("its regex matches nothing")
    assert not found.file_missing


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"regex": "x", "file": "../stderr.log"}, "write `stderr: true`"),
        ({"regex": "x", "file": "a", "stderr": True}, "takes the place of `file`"),
        ({"stderr": True}, "needs a `regex` or `json`"),
        ({"take": "sum"}, "needs a `regex` or `json`"),
        ({"regex": "x", "take": "median"}, "'mean'"),
    ],
)
def test_a_metric_that_could_not_be_read_is_refused(metric, message):
    with pytest.raises((ValueError, SpecError), match=message):
        Sweep(function="m:f", metrics={"t": metric})


def test_a_plan_stored_without_the_newer_keys_reads_the_last_match_in_standard_output():
    plan = StoredPlan.of(Sweep(command="x", metrics={"t": "x"}))
    keys = json.loads(plan.encode())
    del keys["metrics"]["t"]["stderr"], keys["metrics"]["t"]["take"]
    assert StoredPlan.decode(json.dumps(keys)) == plan


def test_an_edit_of_where_or_how_a_metric_is_read_runs_no_job_again(user):
    def run(keys):
        (user.directory / "s.yaml").write_text(
            "name: s\ncommand: echo t=1 >&2; echo t=2 >&2\n"
            f"metrics: {{t: {{regex: 't=(.)', {keys}}}}}"
        )
        user.sweep("run", "s.yaml")
        [job] = user.jobs()
        return job["metrics"].get("t"), job["directory"]

    value, directory = run("")
    assert value is None
    assert run("stderr: true, take: sum") == (3, directory)


@SOURCES
@pytest.mark.parametrize(
    ("take", "expected"),
    [("first", 2), ("last", 3), ("min", -1), ("max", 8), ("sum", 12), ("mean", 3)],
)
def test_take_makes_one_number_of_several_matches(work, source, take, expected):
    assert read_one(work, source | {"take": take}, json_lines(2, 8, -1, 3)) == expected


@SOURCES
@pytest.mark.parametrize("take", ["min", "max", "sum", "mean"])
@pytest.mark.parametrize("bad", ["-nan", "inf", "null"])
def test_a_match_that_is_no_finite_number_is_not_skipped(work, source, take, bad):
    message = read_one(work, source | {"take": take}, json_lines(1, bad, 3))
    assert "match 2 is not a finite number" in message


@SOURCES
@pytest.mark.parametrize("take", ["first", "last"])
def test_the_first_and_the_last_match_do_not_depend_on_the_others(work, source, take):
    assert read_one(work, source | {"take": take}, json_lines(1, "nan", 1)) == 1


@SOURCES
def test_the_sum_of_no_matches_is_not_zero(work, source):
    assert read_one(work, source | {"take": "sum"}, "hello").startswith("no `t`")


def test_a_sum_that_overflows_is_no_sample(work):
    assert "not a finite number" in read_one(work, {"regex": r"\S+", "take": "sum"}, "1e308 1e308")


@SOURCES
@pytest.mark.parametrize("take", ["first", "min", "max", "sum", "mean"])
def test_only_the_last_match_is_taken_from_the_end_of_a_file(work, monkeypatch, source, take):
    monkeypatch.setattr(metrics, "SEARCHED_BYTES", 400)
    message = read_one(work, source | {"take": take}, json_lines(*range(100)))
    assert f"`take: {take}` needs all" in message


def test_a_log_that_a_node_has_cut_to_the_fetch_limit_is_not_summed(work):
    backend = {"type": "ray", "fetch_limit": "1MB"}
    log = ("." * 1019 + " t=1\n") * 1024
    assert "needs all" in read_one(work, {"regex": "t=(.)", "take": "sum"}, log, backend=backend)
    assert read_one(work, "t=(.)", log, backend=backend) == 1


INDENTED = json.dumps({"t": 1, "steps": [{"t": 7}, {"t": 8}]}, indent=2)
ROWS = '{"t": 1, "steps": [\n  {"t": 7},\n  {"t": 8}\n]}'


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"Starting\n{INDENTED}\nDone.\n", id="between banners"),
        pytest.param(f"Starting\n{ROWS}\n", id="with inner lines that have the key"),
        pytest.param(f"Result: {INDENTED} in 3 s", id="in the middle of lines"),
        pytest.param('[12:30:01] [INFO] [0] {"t": 1}', id="after a logger's prefix"),
        pytest.param('{"t": 7}{"t": 1}', id="with no space between"),
        pytest.param('{"t": 7},\n{"t": 1},\n', id="with a comma after each line"),
        pytest.param(f"int main() {{\n{{'t': 7}}\n{INDENTED}", id="after other braces"),
        pytest.param(f'{{"t": 7, "note": "cut o\n{INDENTED}', id="after a line that was cut off"),
        pytest.param('{"t": 1, "note": "} {\\"t\\": 7}"} bye', id="with JSON in a string"),
        pytest.param('\x1b[1m{\x1b[34m"t"\x1b[0m: 1}\x1b[0m\r\n', id="in colour"),
        pytest.param('50%\r100%\r{"t": 1}', id="after a progress bar"),
        pytest.param(f'{{"t": 1, "seed": {"9" * 5000}}}', id="beside a huge integer"),
        *(
            pytest.param(f'{{"t": 7}}\n{{"w": [{word}], "t": 1, "x":{word}}}', id=f"beside {word}")
            for word in ("nan", "-nan", "-nan(ind)", "NAN", "inf", "-inf", "+Infinity")
        ),
    ],
)
def test_json_is_found_among_other_text(text):
    assert extract_json("t", text) == 1


def test_a_key_that_spells_inf_is_left_as_it_is():
    assert extract_json("norm[inf]", 'hello {"norm[inf]": 1, "other": inf}') == 1


def test_a_list_is_a_document_but_a_number_in_brackets_is_not():
    assert extract_json("-1", "hello\n[\n 1,\n 2\n]\nshape [3, 4]\n[5] done\n") == 2


def test_json_lines_go_before_a_document_of_another_form():
    assert extract_json("t", f'{{"t": 5}}\nconfig: {{"t": 6}}\n{INDENTED}') == 5


@pytest.mark.parametrize(
    "document", [INDENTED, ROWS, ROWS.replace(" ", ""), ROWS.replace("\n", "")]
)
@pytest.mark.parametrize("take", ["first", "last", "sum"])
def test_a_document_that_lacks_its_end_gives_no_number(document, take):
    for length in range(len(document)):
        with pytest.raises(Unreadable):
            extract_json("t", f"Starting\n{document[:length]}\n", take=take)


@pytest.mark.parametrize(
    "document", [INDENTED, ROWS, ROWS.replace(" ", ""), ROWS.replace("\n", "")]
)
@pytest.mark.parametrize("cut", [True, False])
def test_a_document_that_lacks_its_start_gives_no_number(document, cut):
    for start in range(1, len(document)):
        with pytest.raises(Unreadable):
            extract_json("t", document[start:], cut)


@pytest.mark.parametrize("document", [INDENTED, ROWS])
def test_a_document_with_a_message_in_its_middle_gives_no_number(document):
    lines = document.split("\n")
    for place in range(1, len(lines)):
        with pytest.raises(Unreadable, match="line"):
            extract_json("t", "\n".join([*lines[:place], "WARNING: hot", *lines[place:]]))


def test_a_document_is_found_wherever_the_parsers_window_ends():
    for padding in range(470, 520):
        text = f'hi {{"a": "{"." * padding}", "b": ["\\ud83d\\ude00", -Infinity, 1.5e+10], "t": 1}}'
        assert extract_json("t", text) == 1


def test_an_earlier_document_does_not_stand_in_for_one_that_was_cut_off():
    with pytest.raises(Unreadable, match="line 12 is not JSON"):
        extract_json("t", f"{INDENTED}\n{INDENTED[:30]}")


def test_a_last_line_that_was_cut_off_is_passed_over():
    assert extract_json("t", '{"t": 1}\n{"t": 2, "x\n') == 1


def test_an_earlier_line_does_not_stand_in_for_one_that_may_be_a_fragment():
    with pytest.raises(Unreadable, match="line 2 is not JSON"):
        extract_json("t", '{"t": 1}\n{"steps": [\n{"t": 3}\n')


def test_a_broken_line_with_the_key_is_not_left_out_of_a_sum():
    with pytest.raises(Unreadable, match="line 2 is not JSON"):
        extract_json("t", '{"t": 1}\n{"t": 2, "x": oops}\n{"t": 3}', take="sum")


def test_a_key_that_is_only_nested_is_named_by_its_path(work):
    message = read_one(work, {"json": "t"}, '{"steps": [\n  {"t": 7},\n  {"t": 8}\n]}')
    assert message.endswith("it has no key `t`, but has a nested one: steps.-1.t")


@pytest.mark.parametrize(
    "noise",
    ["{x}\n", "{x} ", '{"a": 1} ', '{"a": "b\n', '{"', '\\"', "nan "],
)
def test_noise_does_not_slow_the_search_for_json_more_than_its_length_does(noise):
    """Quadratic work on this much text would take far longer than is allowed."""
    text = "." * 5_000_000 + "\n" + noise * 5000 + '\ndone\nresult: {"t": 1}'
    assert call_within(3, extract_json, "t", text) == 1
