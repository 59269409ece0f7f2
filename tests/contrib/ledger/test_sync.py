"""Whole syncs, against a stand-in for the cluster that can fail at a chosen moment."""

import codecs
import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import new_token
from prefect_sweep.backends.ray.api import RayJob
from prefect_sweep.backends.ray.replies import NoSuchJob
from prefect_sweep.contrib.ledger import files, patterns
from prefect_sweep.contrib.ledger.entries import Ledger
from prefect_sweep.contrib.ledger.sync import sync
from prefect_sweep.core.errors import SweepError, UsageError


def id_of(number, group="g"):
    return f"{group}_E-v1_2025-01-01_00:00:{number:02}"


def entry(number, status):
    return f"      r{number}:\n        status: {status}\n        submission_id: {id_of(number)}\n"


HEAD = "# Zoë's\ng:\n  run_ids:\n    E-v1:\n"
START = HEAD + entry(1, "RUNNING")


class Cluster:
    address = "http://head"

    def __init__(self):
        self.known, self.logs, self.calls = {}, {}, []
        self.meanwhile = lambda job_id: None

    def add(self, number, status="FAILED", log=None, group="g", entrypoint="train"):
        job_id = id_of(number, group)
        self.known[job_id] = RayJob(job_id, status, entrypoint)
        self.logs[job_id] = f"Run ID: r{number}\n" if log is None else log
        return job_id

    def jobs(self):
        self.calls.append("list")
        return list(self.known.values())

    def job(self, job_id):
        self.calls.append("job")
        self.meanwhile(job_id)
        if job_id not in self.known:
            raise NoSuchJob(job_id)
        return self.known[job_id]

    def log_start(self, job):
        self.calls.append("log")
        return self.logs[job.id]

    def sync(self, ledger, *ids, **options):
        return sync(str(ledger), ids, lambda: self, **options)


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "runs.yaml").write_text(START, "utf-8")
    return tmp_path / "runs.yaml"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: codecs.BOM_UTF32_BE + text.encode("utf-32-be"),
        lambda text: codecs.BOM_UTF32_LE + text.encode("utf-32-le"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("  ", "   ").rstrip().encode(),
    ],
)
def test_a_ledger_keeps_the_form_it_was_saved_in(cluster, path, save):
    path.write_bytes(save(START))
    cluster.sync(path, cluster.add(1), cluster.add(2))
    assert path.read_bytes() == save(HEAD + entry(1, "FAILED") + entry(2, "FAILED"))


def test_mode_and_link_survive_and_nothing_is_left_behind(cluster, path):
    path.chmod(0o664)
    link = path.with_name("link.yaml")
    link.symlink_to(path.name)
    cluster.sync(link, cluster.add(1))
    assert link.is_symlink()
    assert "FAILED" in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o664
    assert sorted(os.listdir(path.parent)) == ["link.yaml", "runs.yaml"]


def test_final_entries_cost_no_call_and_no_write(cluster, path):
    cluster.sync(path, cluster.add(1))
    assert cluster.calls == ["job"]
    written = path.stat()
    report = sync(str(path), [id_of(1)], pytest.fail)
    assert report.summary() == "1 job: 1 already final"
    assert os.path.samestat(written, path.stat())


def test_each_problem_is_named_and_the_rest_are_written_at_once(cluster, path, monkeypatch):
    writes, replace = [], files.replace
    monkeypatch.setattr(files, "replace", lambda *given: writes.append(replace(*given)))
    bad = [id_of(9), cluster.add(3, log=""), "what"]
    waiting = cluster.add(4, "RUNNING", "starting\n")
    report = cluster.sync(path, *bad, cluster.add(1), waiting, cluster.add(2))
    assert list(report.problems) == bad
    assert report.summary() == "6 jobs: 1 added, 1 updated, 1 without a run id yet, 3 not synced"
    assert (path.read_text(), len(writes)) == (HEAD + entry(1, "FAILED") + entry(2, "FAILED"), 1)


def test_what_was_heard_before_the_cluster_went_away_is_written(cluster, path):
    def fail(job_id):
        if job_id != id_of(1):
            raise Unreachable("gone")

    cluster.meanwhile = fail
    report = cluster.sync(path, *map(cluster.add, (1, 2, 3)))
    assert (report.complaints(), report.summary()) == (["gone"], "3 jobs: 1 updated, 2 not synced")
    assert path.read_text() == HEAD + entry(1, "FAILED")


def test_a_dry_run_shows_the_difference_and_writes_nothing(cluster, path):
    difference = cluster.sync(path, cluster.add(1), dry_run=True).difference
    assert "-        status: RUNNING\n+        status: FAILED\n" in difference
    assert "+g:\n" in cluster.sync(path.with_name("new.yaml"), "all", dry_run=True).difference
    assert (os.listdir(path.parent), path.read_text()) == (["runs.yaml"], START)


def test_the_file_is_free_while_the_cluster_is_asked_and_edits_made_then_survive(cluster, path):
    theirs = "# theirs\n" + HEAD + entry(1, "SUCCEEDED")

    def edit(job_id):
        with files.locked(path):
            files.replace(path, theirs.encode())

    cluster.meanwhile = edit
    cluster.sync(path, cluster.add(1, "PENDING"), cluster.add(2))
    assert path.read_text() == theirs + entry(2, "FAILED")


def test_syncs_at_the_same_time_lose_nothing(cluster, tmp_path):
    ids = [cluster.add(number) for number in range(12)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda job_id: cluster.sync(tmp_path / "new.yaml", job_id), ids))
    ledger = Ledger((tmp_path / "new.yaml").read_text(), "")
    assert all(map(ledger.is_final, ids))
    assert os.listdir(tmp_path) == ["new.yaml"]


def test_a_lock_that_is_never_freed_gives_a_cause(cluster, path, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_COMMAND_TIMEOUT", "0.1")
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        [complaint] = cluster.sync(path, cluster.add(1)).complaints()
    assert "locked" in complaint


def test_a_lock_file_that_stays_is_named_and_left_alone(cluster, path, monkeypatch):
    monkeypatch.setenv("PREFECT_SWEEP_COMMAND_TIMEOUT", "0.1")
    lock = path.with_name("runs.yaml.lock")
    cluster.meanwhile = lambda job_id: lock.touch()
    [complaint] = cluster.sync(path, cluster.add(1)).complaints()
    assert "runs.yaml.lock is still there" in complaint
    with pytest.raises(SweepError, match="remove that file"):
        cluster.sync(path, "all")
    assert (path.read_text(), lock.exists()) == (START, True)


def test_a_script_that_holds_the_lock_file_is_waited_for_and_waits_for_us(
    cluster, path, monkeypatch
):
    lock = path.with_name("runs.yaml.lock")
    lock.touch()
    path.write_text(HEAD + "      r1: {status")

    def finish_writing(seconds):
        path.write_text(START + entry(2, "RUNNING"))
        lock.unlink()

    held, replace = [], files.replace
    monkeypatch.setattr(files, "time", SimpleNamespace(monotonic=lambda: 0, sleep=finish_writing))
    monkeypatch.setattr(
        files, "replace", lambda *given: held.append(lock.exists()) or replace(*given)
    )
    cluster.sync(path, cluster.add(1))
    assert path.read_text() == HEAD + entry(1, "FAILED") + entry(2, "RUNNING")
    assert (held, lock.exists()) == ([True], False)


def test_a_note_is_counted_and_costs_no_call(path):
    path.write_text(HEAD + entry(1, "FAILED near the end"))
    report = sync(str(path), [id_of(1)], pytest.fail)
    assert report.summary() == "1 job: 1 with a note left as it is"


@pytest.mark.parametrize(
    "line",
    [
        "run_id_pattern: '(x+x+)+y'",
        "id_pattern: '(?P<group>(x+x+)+y|g)_(?P<environment>E).*'",
        "rewrites: {'(x+x+)+y': z}",
    ],
)
def test_a_pattern_that_takes_too_long_fails_only_its_job(cluster, path, monkeypatch, line):
    monkeypatch.setattr(patterns, "SECONDS", 0.3)
    config = path.with_name("config.yaml")
    config.write_text(line)
    slow = cluster.add(2, log="x" * 60, group="x" * 60)
    [complaint] = cluster.sync(path, slow, cluster.add(1), config=config).complaints()
    assert f"`{line.partition(':')[0]}` took more than" in complaint
    assert path.read_text() == HEAD + entry(1, "FAILED")


@pytest.mark.parametrize("name", ["runs.yaml", "new.yaml"])
def test_a_full_disk_leaves_all_as_it_was(cluster, path, monkeypatch, name):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    report = cluster.sync(path.with_name(name), cluster.add(1))
    assert "No space left" in report.complaints()[0]
    assert report.summary() == "1 job: 1 not synced"
    assert (os.listdir(path.parent), path.read_text()) == (["runs.yaml"], START)


def test_all_passes_over_the_jobs_of_sweeps(cluster, path):
    token = new_token()
    cluster.known[token] = RayJob(token, "SUCCEEDED", "bash ray.sh")
    assert cluster.sync(path, "all").summary() == "1 job: 1 ignored"


def test_match_routes_new_jobs_and_leaves_known_ones_where_they_are(cluster, path):
    config = path.with_name("config.yaml")
    config.write_text(
        "ignore: {id_contains: other}\nrules:\n"
        "- {ledger: tuned.yaml, entrypoint_contains: tune}\n"
        "- {ledger: runs.yaml, id_lacks: stray}\n"
    )
    cluster.add(1, entrypoint="tune"), cluster.add(2, entrypoint="tune")
    cluster.add(3, group="other")
    stray = cluster.add(4, group="stray")
    report = cluster.sync("match", "all", config=config)
    assert report.complaints() == [f"{stray}: no rule matches it; add one, or a `default` ledger"]
    assert cluster.calls == ["list", "log"]
    assert path.read_text() == HEAD + entry(1, "FAILED")
    assert path.with_name("tuned.yaml").read_text().endswith(entry(2, "FAILED"))


@pytest.mark.parametrize(
    ("ledger", "message"),
    [
        ("match", "needs a config"),
        ("mach", "did you mean `match`"),
        ("nowhere/runs.yaml", "its folder does not exist"),
        (".", "Is a directory"),
        ("latin.yaml", "latin.yaml:1: is not UTF-8"),
    ],
)
def test_a_wrong_ledger_is_refused_before_any_call(tmp_path, monkeypatch, ledger, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "latin.yaml").write_text(START, "latin-1")
    with pytest.raises(UsageError, match=message):
        sync(ledger, ["all"], pytest.fail)
