"""The commands that look at a sweep or change it."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.harness import wait_until

JOB_KEYS = {"id", "parameters", "repeat", "state", "cause", "exit_code", "message", "attempts"}


def test_status_and_results_have_the_promised_shapes(user):
    parameters = {"v": ["=1+1", "-2", "[red]x[/red]", "3.10"]}
    user.sweep(
        "run", user.spec(command="true", parameters=parameters, repeats=2, baseline={"v": 3.1})
    )
    status = user.status()
    assert (status["name"], status["run"], status["counts"]["succeeded"]) == ("s", 1, 8)
    assert status["jobs"][0].keys() >= JOB_KEYS | {"native_id", "directory"}
    points = user.results()
    assert [point["parameters"]["v"] for point in points] == ["=1+1", -2, "[red]x[/red]", "3.10"]
    assert points[0].keys() == {"parameters", "state", "metrics", "speedup", "efficiency", "rank"}
    assert points[0]["metrics"].keys() == {"wall_time", "cpu_time", "peak_memory"}
    assert points[3]["speedup"]["value"] == 1
    rows = list(csv.DictReader(io.StringIO(user.sweep("results", "s", "--format", "csv").stdout)))
    assert [row["v"] for row in rows] == ["'=1+1", "-2", "[red]x[/red]", "3.10"]
    assert float(rows[0]["speedup"]) == points[0]["speedup"]["value"]
    assert "[red]x[/red]" in user.sweep("results", "s").stdout


def test_reading_the_store_imports_neither_prefect_nor_scipy(user):
    user.sweep(
        "run", user.spec(command="true", parameters={"n": [1, 2]}, baseline={"n": 1}, repeats=2)
    )
    for command in ("status", "results"):
        imports = user.call(sys.executable, "-X", "importtime", "-m", "prefect_sweep", command, "s")
        loaded = {line.split("|")[-1].strip() for line in imports.stderr.splitlines()}
        assert "sqlalchemy" in loaded
        assert not loaded & {"prefect", "scipy", "ray", "alembic"}


def test_status_estimates_filters_and_watches_while_logs_follow(user):
    command = f"echo start; [ $SWEEP_REPEAT = 1 ] || {user.gate}; sleep 0.3; echo end"
    process = user.start("run", user.spec(command=command, repeats=4, backend={"slots": 1}))
    wait_until(lambda: user.states()[:2] == ["succeeded", "running"])
    status = user.status("s", "--state", "waiting")
    assert [job["id"] for job in status["jobs"]] == [3, 4]
    assert status["seconds_left"] >= 0.6
    assert "about" in user.sweep("status").stdout
    assert json.loads(user.sweep("status", "--json", "--state", "failed").stdout) == []
    watcher, follower = user.start("status", "s", "--watch"), user.start("logs", "s", 2, "--follow")
    wait_until(lambda: "start" in follower.output() and "1 running" in watcher.output())
    user.open_gate()
    user.finish(process)
    assert "start\nend\n" in user.finish(follower)
    assert "4 succeeded" in user.finish(watcher)


@pytest.mark.backends("local", "condor", "ray-tasks")
def test_cancel_and_retry_choose_jobs(user, backend):
    spec = user.spec(
        command=f"{user.count}; {user.gate}", repeats=3, backend=backend | {"max_jobs": 2}
    )
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) == 2)
    assert "has no job 9" in user.sweep("cancel", "s", 9, expect=2).stderr
    assert "job 3: now cancelled" in user.sweep("cancel", "s", 1, 3, "--log-level=debug").stderr
    assert user.states() == ["cancelled", "running", "cancelled"]
    user.open_gate()
    user.finish(process, 1)
    assert "job 3: now waiting" in user.sweep("retry", "s", 3, "--log-level=debug", expect=1).stderr
    assert user.executions() == {1: 1, 2: 1, 3: 1}
    user.sweep("retry", "s")
    assert user.executions() == {1: 2, 2: 1, 3: 1}


def test_each_attempt_keeps_its_log_and_no_output_of_an_earlier_one_passes(user):
    command = "echo try $SWEEP_ATTEMPT; [ $SWEEP_ATTEMPT != 1 ] || { touch out; exit 1; }"
    user.sweep(
        "run", user.spec(command=command, outputs="out", retries={"max": 1, "delay": 2}), expect=1
    )
    assert user.endings() == [("failed", "missing_output", 2)]
    assert user.sweep("logs", "s", 1, "--attempt", 1).stdout == "try 1\n"
    assert user.sweep("logs", "s", 1).stdout == "try 2\n"
    [(ended,)] = user.query("SELECT ended_at FROM attempts WHERE number = 1")
    assert user.query("SELECT max(created_at) FROM batches")[0][0] >= ended + 2


def test_reprocessing_reads_the_files_again_and_runs_only_jobs_that_lost_theirs(user):
    metrics = {"m": {"regex": r"\d", "file": "out"}}
    user.sweep("run", user.spec(command=f"{user.count}; echo 1 > out", metrics=metrics, repeats=2))
    first, second = (Path(job["directory"]) for job in user.jobs())
    (first / "out").write_text("5")
    shutil.rmtree(second)
    user.sweep("retry", "s", "--reprocess")
    assert user.results()[0]["metrics"]["m"]["samples"] == [5, 1]
    assert user.executions() == {1: 1, 2: 2}


def test_max_failures_stops_submitting(user):
    spec = user.spec(
        command=f"{user.count}; false", repeats=9, max_failures=2, backend={"slots": 1}
    )
    assert "max_failures" in user.sweep("run", spec, expect=1).stderr
    assert user.states() == ["failed"] * 2 + ["cancelled"] * 7
    assert len(user.executions()) == 2


def test_delete_asks_first_and_removes_only_what_we_made(user):
    data = user.directory / "scratch" / "s" / "data"
    data.mkdir(parents=True)
    (data / "precious").touch()
    spec = user.spec(
        command=f"{user.count}; {user.gate}; mkdir -m 500 locked",
        inputs=[{"path": str(data), "link": True}],
        backend={"workdir": "scratch"},
    )
    process = user.start("run", spec)
    wait_until(user.executions)
    assert "Cancel them first" in user.sweep("delete", "s", "--yes", expect=1).stderr
    user.open_gate()
    user.finish(process)
    user.sweep("run", spec, "--dry-run")
    assert "--yes" in user.sweep("delete", "s", expect=2).stderr
    user.sweep("delete", "s", input="n\n", expect=1)
    assert user.states() == ["succeeded"]
    user.sweep("delete", "s", input="y\n")
    assert sorted(data.parent.rglob("*")) == [data, data / "precious"]
    assert user.query("SELECT count(*) FROM attempts") == [(0,)]


def test_every_command_logs_to_a_file_and_debug_shows_each_change(user):
    log = user.directory / "sweep.log"
    options = ("--log-level", "debug", "--log-file", log)
    user.sweep("run", user.spec(command="sleep 1"), *options)
    for change in ("waiting -> submitted", "submitted -> running", "running -> succeeded"):
        assert f"job 1: {change}" in log.read_text()
    for command in ("status", "results", "logs", "cancel", "retry"):
        user.sweep(command, "s", *options)
    user.sweep("advance", *options)
    user.sweep("priority", "s", -3, *options)
    assert user.status()["priority"] == -3
    assert user.sweep("delete", "s", "--yes", "--log-level", "error").stderr == ""
