"""Nightly checks and provenance, through whole sweeps. Jobs print made-up timings."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.harness import wait_until
from tests.manual import adapted, blocks

# It reads its level from an input, and fails if there is none.
TIMED = {
    "inputs": ["level"],
    "command": "read level < level && echo $((level + SWEEP_REPEAT))",
    "metrics": {"t": r"\d+"},
    "compare": "t",
    "repeats": 3,
}


def git(user, *arguments):
    who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    return user.call("git", *who, *arguments).stdout.strip()


def commit(user, level):
    (user.directory / "level").write_text(f"{level}\n" if level else "")
    git(user, "init", "--quiet")
    git(user, "add", "level")
    git(user, "commit", "--quiet", "--allow-empty", "--message=A night")
    return git(user, "rev-parse", "HEAD")


def history(user):
    return json.loads(user.sweep("history", "s", "--json").stdout)


def test_a_slowdown_after_a_failed_night_fails_the_run_and_the_history_names_its_commit(user):
    spec = user.spec(on_regression="fail", **TIMED)
    commits, runs = [], []
    for level, status in ((1000, 0), (None, 1), (3000, 1)):
        commits.append(commit(user, level))
        runs.append(user.sweep("run", spec, "--fresh", expect=status))
    assert "3 more jobs for 1 point, to check a suspected regression" in runs[2].stderr
    assert re.search("(?s)Regression in s, run 3.*Mean ±", runs[2].stderr)
    assert user.results()[0]["metrics"]["t"]["n"] == 3

    found = history(user)
    assert [(run["commit"], run["dirty"]) for run in found["runs"]] == [(c, False) for c in commits]
    [point] = found["points"]
    assert point["levels"] == [pytest.approx(1002), None, pytest.approx(3002)]
    assert [(change["run"], change["commit"]) for change in point["changes"]] == [(3, commits[2])]
    runs_table, trends_table = user.sweep("history", "s").stdout.split("\n\n")
    assert re.search(rf"(?m)^2 .* UTC +{commits[1][:10]} .* 0$", runs_table)
    assert f"▁·█    +199.6% (worse) at run 3, {commits[2][:10]}" in trends_table


def test_a_slowdown_that_a_second_look_does_not_find_is_no_alert(user):
    commit(user, 1000)
    user.sweep("run", user.spec(**TIMED))
    passing = "echo $((SWEEP_REPEAT > 3 ? 997 + SWEEP_REPEAT : 2000 + SWEEP_REPEAT))"
    spec = user.spec(**TIMED | {"command": passing, "on_regression": "fail"})
    said = user.sweep("run", spec, "--fresh").stderr
    assert "suspected regression" in said
    assert "Regression in" not in said


def test_the_numbers_from_before_an_edit_in_place_can_be_compared(user):
    commit(user, 1000)
    user.sweep("run", user.spec(**TIMED))
    (user.directory / "level").write_text("2000\n")
    user.sweep("run", user.spec(**TIMED))
    [change] = json.loads(user.sweep("compare", "s", "1.1", "1", "--json", expect=1).stdout)
    assert [change["before"], change["after"]] == pytest.approx([1002, 2002])
    versions = [(run["run"], run["edit"], run["dirty"]) for run in history(user)["runs"]]
    assert versions == [(1, 1, False), (1, None, True)]


@pytest.mark.backends("local", "condor", full="slurm|ray")
def test_a_job_keeps_its_kernel_modules_records_and_commit(user, backend):
    head = commit(user, 1)
    keys = {
        "setup": "export LOADEDMODULES=gcc/12:fftw/3",
        "record": {"compiler": "echo cc 12; echo >&2 for tests"},
    }
    user.sweep("run", user.spec(command="true", backend=backend, **keys))
    status = user.status()
    [job] = status["jobs"]
    assert (job["kernel"], job["modules"]) == (os.uname().release, ["gcc/12", "fftw/3"])
    assert job["record"] == {"compiler": "cc 12\nfor tests"}
    assert (job["commit"], job["dirty"]) == (status["commit"], status["dirty"]) == (head, False)
    assert status["spec"]["record"] == keys["record"]
    assert status["started_at"] <= status["finished_at"]


def test_a_secret_is_masked_in_what_a_job_records(user):
    user.env["TOKEN"] = "hunter2hunter2"
    keys = {"setup": "PATH=$PATH:/$TOKEN LOADEDMODULES=$TOKEN", "record": {"it": "echo a $TOKEN"}}
    user.sweep("run", user.spec(command="true", env={"TOKEN": {"env": "TOKEN"}}, **keys))
    assert user.jobs()[0]["record"] == {"it": "a ***"}
    assert "hunter2" not in str(user.query("SELECT facts FROM software"))


def test_points_that_found_another_compiler_get_a_caution_and_others_none(user):
    keys = {
        "setup": "PATH=$PWD/bin:$PATH",
        "command": "true",
        "record": {"compiler": "echo $CC_VERSION in $PWD"},
        "baseline": {"n": 1},
    }
    user.env["CC_VERSION"] = "12"
    assert "differ" not in user.sweep("run", user.spec(parameters={"n": [1, 2]}, **keys)).stderr
    user.env |= {"CC_VERSION": "13", "PATH": f"/opt/cc13:{user.env['PATH']}"}
    said = user.sweep("run", user.spec(parameters={"n": [1, 2, 3]}, **keys)).stderr
    assert "differ in their record.compiler: 12 in . (2); 13 in . (1)" in said
    assert "differ in their PATH: none (2); /opt/cc13 (1)" in said


@pytest.fixture
def webhook():
    """A server on loopback that keeps the JSON which is posted to it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.full
def test_the_manuals_automation_posts_a_regression(user, own_server, webhook):
    [script] = blocks("docs/guides/regressions.md", "python")
    url = f"http://127.0.0.1:{webhook.server_port}"
    user.call(*user.script(adapted(script, {"https://chat.example.org/hooks/KEY": url})))
    spec = user.spec(on_regression="fail", **TIMED)
    for level, status in ((1000, 0), (2000, 1)):
        commit(user, level)
        user.sweep("run", spec, "--fresh", expect=status)
    [post] = wait_until(lambda: webhook.posts)
    assert post["text"].startswith("Regression in s, run 2")
    assert sorted(run["state_type"] for run in own_server.flow_runs("s")) == ["COMPLETED", "FAILED"]
    summaries = own_server.post(
        "artifacts/latest/filter", artifacts={"key": {"any_": ["s-summary"]}}
    )
    assert "Regression in s" in summaries[0]["data"].splitlines()[0]
