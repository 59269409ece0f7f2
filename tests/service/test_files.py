"""Files are checked before they are used, and a home owns only its own."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness import SLURM, wait_until

LATIN = os.fsdecode(b"r\xe9sultat")


def summing(user, **keys):
    """A spec whose metric is the sum of three input files, which is 6."""
    (user.directory / "data").mkdir(exist_ok=True)
    for number in (1, 2, 3):
        (user.directory / "data" / f"{number}.txt").write_text(f"{number}+")
    command = f"{user.count}; {user.gate}; echo $(($(cat data/*)0))"
    return user.spec(inputs=["data"], command=command, metrics={"sum": r"\d+"}, **keys)


def sums(user):
    return user.results()[0]["metrics"]["sum"]["samples"]


DAMAGES = {
    "a file is gone": lambda copy: (copy / "data/1.txt").unlink(),
    "a file is changed": lambda copy: (copy / "data/1.txt").write_text("7+"),
    "a file is added": lambda copy: (copy / "data/4.txt").write_text("4+"),
    "all is gone": lambda copy: shutil.rmtree(copy),
}


def snapshot_of(user):
    [copy] = user.home.glob("jobs/s/run-*/inputs/*/")
    return copy


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "when", ["between two calls", pytest.param("while jobs wait", marks=pytest.mark.full)]
)
def test_a_damaged_snapshot_is_mended_from_its_source(user, damage, when):
    if when == "between two calls":
        user.open_gate()
        user.sweep("run", summing(user))
        DAMAGES[damage](snapshot_of(user))
        [manifest] = user.home.glob("jobs/s/run-*/inputs/*.json")
        manifest.unlink()
        user.sweep("run", summing(user, repeats=2))
    else:
        process = user.start("run", summing(user, repeats=2, backend={"slots": 1}))
        wait_until(user.executions)
        DAMAGES[damage](snapshot_of(user))
        user.open_gate()
        user.finish(process)
    assert sums(user) == [6, 6]


def test_no_job_runs_on_a_snapshot_that_cannot_be_mended(user):
    process = user.start("run", summing(user, repeats=2, backend={"slots": 1}))
    wait_until(user.executions)
    (user.directory / "data/1.txt").write_text("5+")
    (snapshot_of(user) / "data/1.txt").unlink()
    user.open_gate()
    assert "has lost data/1.txt, and its source is gone or has changed" in user.finish(process, 1)
    assert user.executions() == {1: 1}


def matching(user, values, files=("f.txt",), command="echo 42 > f.txt", **rule):
    """A spec whose jobs for these values must write the same files as their baseline."""
    return user.spec(
        parameters={"v": ["base", *values]},
        baseline={"v": "base"},
        command=f"{user.count}; {command}",
        match_baseline={"files": list(files), **rule},
    )


@pytest.mark.parametrize("gone", ["everything", "only the files"])
def test_a_baseline_whose_files_are_gone_runs_again(user, gone):
    def purge():
        if gone == "everything":
            shutil.rmtree(user.home / "jobs")
        for file in list(user.home.rglob("f.txt")):
            file.unlink()

    user.sweep("run", matching(user, ["a"]))
    purge()
    user.sweep("run", matching(user, ["a", "b"]))
    assert user.executions() == {1: 2, 2: 1, 3: 1}
    purge()
    user.sweep("run", matching(user, ["a", "b"], rtol=0.001))
    assert user.executions() == {1: 3, 2: 2, 3: 2}


@pytest.mark.full
def test_a_file_that_the_baseline_never_writes_does_not_make_it_run_for_ever(user):
    user.sweep("run", matching(user, ["a"]))
    user.sweep("run", matching(user, ["a"], files=["never"]), expect=1)
    assert max(user.executions().values()) == 2


def test_a_file_name_that_is_not_utf8_is_compared_and_named(user):
    command = "mkdir out; echo {{ v }} > out/r$'\\xe9'sultat"
    said = user.sweep("run", matching(user, ["a"], ["out"], command), expect=1).stderr
    assert "out/r\\xe9sultat differs from the baseline's" in said
    user.sweep("delete", "s", "--yes")


def test_a_home_a_spec_and_an_input_can_have_names_that_are_not_utf8(user):
    folder = user.directory / LATIN
    (folder / "data").mkdir(parents=True)
    (folder / "data" / LATIN).write_text("7")
    user.env["PREFECT_SWEEP_HOME"] = str(folder / "home")
    spec = user.spec(inputs=["data"], command="cat data/*", metrics={"m": r"\d"})
    spec = spec.rename(folder / f"{LATIN}.yaml")
    user.sweep("run", spec)
    assert "0 new jobs" in user.sweep("run", spec).stderr
    name = "r\\xe9sultat"
    assert user.results(name)[0]["metrics"]["m"]["mean"] == 7
    assert Path(user.jobs(name)[0]["directory"]).is_dir()
    user.sweep("delete", name, "--yes")
    assert list((folder / "home" / "jobs").iterdir()) == []


def test_a_tree_of_any_depth_is_deleted(user):
    deep = "for _ in {1..25}; do mkdir -p $part && cd $part || exit; done; chmod 500 .."
    user.sweep("run", user.spec(command=f"part=$(printf 'd/%.0s' {{1..100}}); {deep}"))
    user.sweep("delete", "s", "--yes")
    assert list((user.home / "jobs").iterdir()) == []


def use_home(user, path):
    user.home = path
    user.env["PREFECT_SWEEP_HOME"] = str(path)


@pytest.mark.parametrize(
    ("how", "store"),
    [
        (shutil.copytree, "in the home"),
        (shutil.move, "in the home"),
        pytest.param(shutil.move, "postgresql", marks=pytest.mark.postgres),
    ],
)
def test_a_home_works_where_it_now_is(user, how, store, request):
    if store == "postgresql":
        user.env["PREFECT_SWEEP_STORE_URL"] = request.getfixturevalue("postgres_url")
    user.open_gate()
    user.sweep("run", summing(user))
    old = user.home
    use_home(user, Path(how(old, user.directory / "new")))
    assert Path(user.jobs()[0]["directory"]).is_relative_to(user.home)
    assert user.sweep("logs", "s", 1).stdout == "6\n"
    user.sweep("run", summing(user, repeats=2), "--set", r"metrics.sum=(\d)$")
    assert (sums(user), user.executions()) == ([6, 6], {1: 1, 2: 1})
    user.sweep("delete", "s", "--yes")
    assert list(user.home.rglob("stdout.log")) == []
    assert len(list(old.rglob("stdout.log"))) == (1 if how is shutil.copytree else 0)


@pytest.mark.parametrize(("how", "left"), [(shutil.copytree, 1), (shutil.move, 0)])
@pytest.mark.full
def test_a_work_directory_outside_the_home_goes_with_a_move_and_not_with_a_copy(user, how, left):
    scratch = user.directory / "scratch"
    user.open_gate()
    user.sweep("run", summing(user, backend={"workdir": str(scratch)}))
    use_home(user, Path(how(user.home, user.directory / "new")))
    user.sweep("run", summing(user, repeats=2, backend={"workdir": str(scratch)}))
    assert (sums(user), user.executions()) == ([6, 6], {1: 1, 2: 1})
    user.sweep("delete", "s", "--yes")
    assert len(list(scratch.rglob("stdout.log"))) == left


@pytest.mark.ssh
@pytest.mark.slurm
@pytest.mark.full
def test_a_copied_home_leaves_the_originals_files_on_the_cluster(user):
    scratch = user.directory / "scratch"
    backend = SLURM | {"ssh": user.go_remote(), "workdir": str(scratch)}
    user.sweep("run", user.spec(command="true", backend=backend))
    use_home(user, shutil.copytree(user.home, user.home.with_suffix(".copy")))
    user.sweep("run", user.spec(command="true", repeats=2, backend=backend))
    assert "belongs to the home that" in user.sweep("delete", "s", "--yes").stderr
    assert [log.parts[-3] for log in scratch.rglob("stdout.log")] == ["1"]


@pytest.mark.full
def test_a_home_that_is_reached_through_a_link_is_the_same_home(user):
    scratch = user.directory / "scratch"
    user.sweep("run", user.spec(command="true", backend={"workdir": str(scratch)}))
    (user.directory / "link").symlink_to(user.home)
    use_home(user, user.directory / "link")
    user.sweep("delete", "s", "--yes")
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("first", [("run",), ("run", "--dry-run")])
def test_a_new_home_is_private_until_its_owner_opens_it(user, first):
    spec = user.spec(command="true")
    user.sweep(*first, spec)
    user.sweep("status")
    assert [p.stat().st_mode & 0o077 for p in (user.home, user.home / "store.db")] == [0, 0]
    user.home.chmod(0o755)
    user.sweep("run", spec)
    assert user.home.stat().st_mode & 0o077 == 0o055


def test_a_read_only_home_is_read(user):
    user.sweep("run", spec := user.spec(command="echo 7", metrics={"m": r"\d"}))
    if subprocess.run(["mount", "--bind", "-o", "ro", user.home, user.home]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting needs root")
    try:
        assert user.results()[0]["metrics"]["m"]["mean"] == 7
        assert user.sweep("logs", "s", 1).stdout == "7\n"
        assert "read-only" in user.sweep("run", spec, expect=1).stderr
    finally:
        subprocess.run(["umount", "--lazy", user.home], check=True)


@pytest.mark.parametrize("size", [0, 5000])
def test_a_truncated_store_is_called_damaged(user, size):
    user.sweep("run", spec := user.spec(command=user.count))
    os.truncate(user.home / "store.db", size)
    said = user.sweep("run", spec, expect=1).stderr
    assert "is damaged" in said
    assert "nothing is lost" not in said
    assert user.executions() == {1: 1}


@pytest.mark.slurm
def test_a_stored_spec_that_cannot_be_read_is_named_and_stops_no_other_sweep(user):
    user.sweep("run", user.spec(command=user.gate, backend=SLURM), "--detach")
    with closing(sqlite3.connect(user.home / "store.db")) as store, store:
        store.execute("UPDATE runs SET spec = json_set(spec, '$.version', 99)")
    user.sweep("run", user.spec("other", command="true", backend=SLURM | {"max_jobs": 5}))
    assert "other" in user.sweep("status").stdout
    for command in (("results", "s"), ("advance",), ("cancel", "s")):
        assert "cannot be read (version: is 99" in user.sweep(*command, expect=1).stderr
    assert "gave up 1 job" in user.sweep("cancel", "s", "--force").stderr
    user.sweep("delete", "s", "--yes")


@pytest.mark.parametrize("command", ["touch out/$K.{{ v }}", "echo $K$SWEEP_JOB_ID > out/f"])
@pytest.mark.full
def test_a_difference_from_the_baseline_quotes_no_secret(user, command):
    user.env["KEY"] = "84213907"
    spec = matching(user, ["a"], ["out"], f"mkdir out; {command}", rtol=1e-12)
    said = user.sweep("run", spec, "--set", "env={K: {env: KEY}}", expect=1).stderr
    assert "invalid_output" in said
    assert "84213907" not in said


def purge_job_files(user):
    for file in list(user.home.glob("jobs/s/run-*/jobs/**/*")):
        if file.is_file() and file.name != "b.out":
            file.unlink()


def test_an_edited_metric_runs_a_purged_job_again(user):
    keys = {"command": f"{user.count}; echo 1 2"}
    user.sweep("run", user.spec(metrics={"m": r"^\d"}, **keys))
    purge_job_files(user)
    user.sweep("run", user.spec(metrics={"m": r"\d$"}, **keys))
    assert (user.results()[0]["metrics"]["m"]["samples"], user.executions()) == ([2], {1: 2})


@pytest.mark.full
def test_a_follower_does_not_run_on_what_a_cleaner_has_left(user):
    user.sweep("run", user.spec(command="touch a.out b.out", outputs=["*.out"]))
    purge_job_files(user)
    follower = user.spec("then", follows="s", command="ls earlier")
    assert "some of its files" in user.sweep("run", follower, expect=2).stderr


@pytest.mark.backends("local", full="slurm|condor$|ray$")
@pytest.mark.full
def test_a_file_that_a_parameter_matches_can_have_any_name(user, backend):
    for name, text in ((LATIN, "1"), ("two\nlines", "2")):
        (user.directory / f"{name}.in").write_text(text)
    keys = {"command": "cat {{ f }}", "metrics": {"m": r"\d"}, "compare": "m", "backend": backend}
    spec = user.spec(parameters={"f": {"files": "*.in"}}, **keys)
    user.sweep("run", spec, "--dry-run")
    user.sweep("run", spec)
    assert [point["metrics"]["m"]["mean"] for point in user.results()] == [1, 2]
    assert "r\\xe9sultat.in" in user.sweep("results", "s", "--format", "csv").stdout
    user.sweep("report", "s", "--output", "s.html")


@pytest.mark.backends("local", "slurm", full="condor$")
@pytest.mark.full
def test_a_copy_leaves_the_originals_running_jobs_alone(user, backend):
    keys = {"command": f"{user.count}; [ {{{{ x }}}} = 2 ] || {user.gate}", "backend": backend}
    original = user.start("run", user.spec(parameters={"x": [1]}, **keys))
    wait_until(lambda: user.states() == ["running"] and user.executions())
    use_home(user, shutil.copytree(user.home, user.directory / "copy"))
    user.sweep("run", user.spec(parameters={"x": [2]}, **keys))
    user.open_gate()
    user.finish(original)
    assert user.executions() == {1: 1, 2: 1}


@pytest.mark.full
def test_a_copy_retries_with_the_inputs_in_a_directory_of_its_own(user):
    user.open_gate()
    keys = {"setup": "[ $SWEEP_ATTEMPT = 2 ]", "backend": {"workdir": "scratch"}}
    user.sweep("run", summing(user, **keys), expect=1)
    shutil.rmtree(user.directory / "data")
    use_home(user, shutil.copytree(user.home, user.directory / "copy"))
    user.sweep("retry", "s")
    assert sums(user) == [6]
    user.sweep("delete", "s", "--yes")
    assert [path.name for path in user.directory.glob("scratch/**/attempt-*")] == ["attempt-1"]


@pytest.mark.full
def test_a_new_store_at_the_old_path_does_not_make_a_move_a_copy(user):
    user.sweep("run", user.spec(command="true", backend={"workdir": "scratch"}))
    moved = user.home.rename(user.directory / "moved")
    user.sweep("advance")
    use_home(user, moved)
    user.sweep("delete", "s", "--yes")
    assert list((user.directory / "scratch").iterdir()) == []
