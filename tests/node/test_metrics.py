import json
import os
import signal
import subprocess
import threading
from types import SimpleNamespace

import psutil
import pytest

from prefect_sweep import Sweep
from prefect_sweep.core.analysis.extraction import extract, read_number
from prefect_sweep.core.masking import Mask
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
    recipe = SimpleNamespace(metric_files={})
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
    recipe = SimpleNamespace(metric_files={"a": "huge", "b": "huge"})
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
    found = regions(work)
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
