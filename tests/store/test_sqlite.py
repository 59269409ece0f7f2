"""The store on the SQLite that sites have, and on their file systems."""

import os
import re
import sqlite3
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, event, func, select, update
from sqlalchemy.exc import CompileError

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.files import mounts
from prefect_sweep.planning.load import load
from prefect_sweep.service import cancel
from prefect_sweep.service.delete import delete_runs
from prefect_sweep.service.doctor import check_store
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import open_store, views
from prefect_sweep.store.tables import jobs, points
from tests.harness import ROOT

# Before adding to these, look in https://sqlite.org/changes.html that 3.26 has it.
FUNCTIONS = {"coalesce", "count", "max", "min", "nullif", "sum"}
MIGRATION_STEPS = {"add_column", "create_index", "create_table", "drop_index"}


@pytest.fixture
def opening(tmp_path):
    return lambda: open_store(f"sqlite:///{tmp_path}/home/store.db")


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Has the test's directory seem to be on a file system of this type."""

    def mount(kind):
        mounted = [("/", "ext4"), (tmp_path, "autofs"), (tmp_path, kind), (f"{tmp_path}2", "nfs")]
        table = [SimpleNamespace(mountpoint=str(path), fstype=fstype) for path, fstype in mounted]
        monkeypatch.setattr(mounts.psutil, "disk_partitions", lambda all: table)

    return mount


@pytest.mark.parametrize(
    "statement",
    [
        delete(jobs).returning(jobs.c.id),
        select(func.count().filter(jobs.c.current)),
        select(jobs.c.id).order_by(jobs.c.cause.nulls_last()),
        update(jobs).where(jobs.c.point_id == points.c.id).values(request=points.c.request),
        select(jobs.c.id).join(points, full=True),
    ],
    ids=["returning", "filter", "nulls-last", "update-from", "full-join"],
)
def test_newer_syntax_fails_on_every_sqlite_so_that_any_test_finds_it(opening, statement):
    with pytest.raises(CompileError, match=r"SQLite 3\.26"), opening().write() as connection:
        connection.execute(statement)


def test_only_functions_and_migration_steps_that_the_oldest_sqlite_has_are_used():
    sources = (path.read_text() for path in (ROOT / "prefect_sweep").rglob("*.py"))
    source = "".join(text for text in sources if "sqlalchemy" in text)
    assert set(re.findall(r"\bfunc\.(\w+)", source)) == FUNCTIONS
    assert set(re.findall(r"\bop\.(\w+)", source)) == MIGRATION_STEPS


def test_a_large_sweep_keeps_within_the_999_variables_of_a_sqlite_before_3_32(opening, user):
    store = opening()

    @event.listens_for(store.engine, "checkout")
    def limit(connection, *_):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    spec = {"command": "true", "parameters": {"n": list(range(1100))}}
    plan = load(spec | {"backend": {"workdir": str(user.home)}}, None)
    run = enqueue_sweep(store, plan, secret_from_environment)
    assert cancel.cancel_run(store, run, None, secret_from_environment) == 1100
    enqueue_sweep(store, plan, secret_from_environment)
    with store.read() as connection:
        assert len(views.unfinished_numbers(connection, run.id)) == 1100
    cancel.cancel_run(store, run, None, secret_from_environment)
    delete_runs(store, [run])


def test_a_sqlite_that_is_too_old_is_named(opening, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    check = check_store(opening)
    assert check.verdict == "failed"
    assert re.search(r"SQLite 3\.7\.17.* 3\.26 or later", check.text)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "delete") for kind in ("nfs4", "lustre", "afs", "auristorfs")),
        *((kind, "delete") for kind in ("fuse", "fuse.sshfs")),
        *((kind, "wal") for kind in ("xfs", "fuseblk")),
    ],
)
def test_the_write_ahead_log_is_kept_off_network_file_systems(opening, mount, kind, mode):
    mount(kind)
    with opening().read() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == mode


@pytest.mark.parametrize(("kind", "verdict"), [("afs", "note"), ("nfs4", "ok")])
def test_the_doctor_warns_of_a_store_on_afs(opening, mount, kind, verdict):
    mount(kind)
    check = check_store(opening)
    assert (check.verdict, "one machine" in check.text) == (verdict, verdict == "note")


@pytest.fixture
def old_sqlite(user):
    folder = Path(os.environ.get("SQLITE_ROOT", "/opt/testbed-sqlite"), "for-python")
    if not folder.exists():
        pytest.skip("needs `tests/testbed install sqlite`")
    user.env["LD_LIBRARY_PATH"] = str(folder)
    asking = "import sqlite3; print(sqlite3.sqlite_version)"
    assert user.call(sys.executable, "-c", asking).stdout == "3.26.0\n"


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_stores_tests_and_whole_sweeps_pass_on_sqlite_3_26(user, old_sqlite):
    tests = ["tests/store/test_store.py", "tests/store/test_sqlite.py"]
    tests += ["tests/service/test_edits.py", "tests/e2e/test_history.py"]
    chosen = ["-m", "not full and not postgres", f"--basetemp={user.directory}/inner"]
    user.call(sys.executable, "-m", "pytest", "-q", *chosen, *tests, cwd=ROOT, timeout=900)
