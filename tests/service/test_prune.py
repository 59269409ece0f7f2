"""`prune` frees what nothing needs, and `status` says what there is to free."""

import json
import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from prefect_sweep.node import disk_use, layout
from tests.harness import SLURM, wait_until

WRITE = "head -c 300000 /dev/urandom >out; echo 7"


def measured(user, name="s", **keys):
    (user.directory / "input").write_bytes(b"x" * 2**20)
    keys = {"command": f"{user.count}; {WRITE}", "inputs": ["input"], "outputs": ["out"]} | keys
    return user.spec(name, metrics={"m": r"\d"}, **keys)


def outputs(directory):
    return len(list(directory.rglob("work/out")))


def stored_runs(user):
    return user.query("SELECT name, number FROM runs ORDER BY id")


def test_after_its_files_are_pruned_a_run_keeps_its_results_and_goes_on(user):
    user.sweep("run", spec := measured(user, repeats=2))
    [root] = user.home.glob("jobs/s/run-*")
    size = int(user.call("du", "-sB1", root).stdout.split()[0])
    wait_until(lambda: user.status()["disk"]["bytes"] == size)
    results = user.results()
    assert (
        f"free {size / 2**20:.1f} MB"
        in user.sweep("prune", "s", "--files-only", "--dry-run").stdout
    )
    assert "add --yes" in user.sweep("prune", "s", "--files-only", expect=2).stderr
    assert outputs(user.home) == 2

    user.sweep("prune", "s", "--files-only", "--yes")
    assert sorted(os.listdir(root)) == [".prefect-sweep", layout.PRUNED]
    assert "were pruned" in user.sweep("logs", "s", 1).stderr
    assert "Nothing to prune" in user.sweep("prune", "s", "--files-only").stderr
    [listed] = json.loads(user.sweep("status", "--json").stdout)
    assert listed["disk"]["bytes"] < 50_000
    user.sweep("run", spec)
    assert user.results() == results
    user.sweep("run", spec, "--set", "repeats=3")
    assert user.executions() == {1: 1, 2: 1, 3: 1}
    assert user.sweep("logs", "s").stdout == "7\n"
    user.sweep("delete", "s", "--yes")
    assert list((user.home / "jobs").iterdir()) == []


def test_runs_are_chosen_by_age_and_a_followed_one_stays_with_its_follower(user):
    user.sweep("run", measured(user))
    user.sweep("run", measured(user), "--fresh")
    user.sweep("run", user.spec("then", follows="s", command="test -s earlier/out"))
    with closing(sqlite3.connect(user.home / "store.db")) as store, store:
        store.execute("UPDATE runs SET finished_at = finished_at - 86400 * 40 WHERE name = 's'")
    assert "name a sweep" in user.sweep("prune", "--yes", expect=2).stderr
    assert "then follows it" in user.sweep("prune", "--older-than", "30d", "--yes").stderr
    assert (stored_runs(user), outputs(user.home)) == ([("s", 2), ("then", 1)], 1)
    user.sweep("prune", "s", "--run", 2, "--files-only", "--yes", expect=1)
    user.sweep("prune", "--older-than", "0s", "--yes")
    assert (stored_runs(user), list((user.home / "jobs").iterdir())) == ([], [])


def test_a_run_with_live_jobs_stays(user):
    process = user.start("run", measured(user, command=f"{user.count}; {user.gate}; {WRITE}"))
    wait_until(user.executions)
    assert "not finished" in user.sweep("prune", "s", "--yes", expect=1).stderr
    user.open_gate()
    user.finish(process)
    assert outputs(user.home) == 1


def stall_removal(user):
    """Returns a command line whose first removal takes one file, and then waits for the gate."""
    stalling = (
        f'real {user.home} -name stdout.log -delete -quit; touch "$here/stalled"; {user.gate}'
    )
    user.shim("find", f'if first; then {stalling}; fi; real "$@"')
    script = f"""
import os, sys
os.defpath = {str(user.directory / "shims")!r}
from prefect_sweep.cli.app import main
main(sys.argv[1:])
"""
    return user.script(script)


@pytest.mark.parametrize(
    "flags", [["--files-only"], pytest.param([], marks=pytest.mark.full)], ids=["files", "results"]
)
def test_a_killed_prune_leaves_a_run_that_works_and_the_next_ends_its_work(user, flags):
    user.sweep("run", spec := measured(user, repeats=2))
    process = user.spawn(*stall_removal(user), "prune", "s", "--yes", *flags)
    wait_until((user.directory / "stalled").exists)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert outputs(user.home) == 2
    assert not any(Path(job["directory"]).exists() for job in user.jobs())
    user.sweep("run", spec)
    assert user.executions() == {1: 1, 2: 1}
    user.sweep("prune", "s", "--yes", *flags)
    left = {path.name for path in user.home.glob("jobs/**/*") if path.is_file()}
    assert left == ({".prefect-sweep", layout.PRUNED} if flags else set())


@pytest.mark.full
def test_jobs_that_start_during_a_prune_keep_their_files_and_results(user):
    user.sweep("run", measured(user))
    process = user.spawn(*stall_removal(user), "prune", "s", "--yes")
    wait_until((user.directory / "stalled").exists)
    user.sweep("run", measured(user, repeats=2))
    user.open_gate()
    assert "its results stay" in user.finish(process, 1)
    assert [Path(job["directory"], "out").exists() for job in user.jobs()] == [False, True]


@pytest.mark.full
def test_a_pruned_run_has_a_report_and_a_history_and_is_retried_but_has_no_values(user):
    (user.directory / "fit.py").write_text(
        "import os\ndef f(n):\n    assert n <= int(os.environ['SWEEP_ATTEMPT'])\n    return n"
    )
    user.sweep("run", user.spec(function="fit:f", parameters={"n": [1, 2]}), expect=1)
    user.sweep("prune", "--files-only", "--yes")
    user.sweep("history", "s")
    user.sweep("report", "s", "--output", "s.html")
    user.sweep("retry", "s")
    loading = "from prefect_sweep import load_result\nfor p in load_result('s').points[::-1]:\n"
    done = user.call(*user.script(loading + "    print(p.jobs[0].value)"), expect=1)
    assert (done.stdout, "its files were pruned" in done.stderr) == ("2\n", True)


@pytest.mark.ssh
@pytest.mark.slurm
@pytest.mark.full
def test_the_files_behind_ssh_are_counted_and_pruned(user):
    scratch = user.directory / "scratch"
    backend = SLURM | {"ssh": user.go_remote(), "workdir": str(scratch)}
    user.sweep("run", measured(user, backend=backend))
    assert user.status()["disk"]["remote_bytes"] > 2**20
    assert "on the cluster" in user.sweep("prune", "s", "--files-only", "--yes").stdout
    assert (list(scratch.iterdir()), outputs(user.home)) == ([], 0)
    user.sweep("run", measured(user, backend=backend, repeats=2))
    assert (outputs(scratch), user.executions()) == (1, {1: 1, 2: 1})
    user.sweep("prune", "s", "--yes")
    assert (list(scratch.iterdir()), stored_runs(user)) == ([], [])


@pytest.mark.full
@pytest.mark.parametrize("whose", ["another home's", "without our mark"])
def test_a_directory_that_is_not_ours_stays(user, whose):
    scratch = user.directory / "scratch"
    user.sweep("run", measured(user, backend={"workdir": str(scratch)}))
    if whose == "another home's":
        user.home = shutil.copytree(user.home, user.directory / "copy")
        user.env["PREFECT_SWEEP_HOME"] = str(user.home)
    else:
        next(scratch.rglob(".prefect-sweep")).unlink()
    user.sweep("prune", "s", "--files-only", "--yes")
    user.sweep("prune", "s", "--yes")
    assert (outputs(scratch), stored_runs(user)) == (1, [])


def test_a_run_too_large_to_walk_is_estimated_from_some_of_its_jobs(tmp_path, monkeypatch):
    (tmp_path / "input").write_bytes(b"x" * 2**20)
    for job in range(950, 1150):
        os.makedirs(directory := layout.job_directory(str(tmp_path), job))
        Path(directory, "own").write_text("x")
        os.link(tmp_path / "input", Path(directory, "input"))
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 1000)
    whole = disk_use.measure(str(tmp_path))
    for_all = next(ticks)
    estimate = disk_use.measure(str(tmp_path), 0.1)
    assert next(ticks) - for_all < for_all / 10
    assert (estimate.bytes, estimate.files) == (whole.bytes, 405)
    assert (whole.exact, estimate.exact) == (True, False)
