"""The store on a PostgreSQL that a site has set up in its own way."""

import os
import secrets
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import create_engine, make_url

from prefect_sweep.store import open_store, runs
from prefect_sweep.store.migrations import upgrade
from tests.harness import ROOT, wait_until
from tests.ports import free_ports

pytestmark = pytest.mark.postgres


def ask(url, statement):
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_database(options=""):
    server, name = os.environ["TESTBED_POSTGRES"], f"store_{secrets.token_hex(6)}"
    ask(f"{server}/postgres", f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    return f"{server}/{name}"


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_writer_sees_what_the_one_before_it_wrote_whatever_the_default_level(postgres_url, level):
    name = make_url(postgres_url).database
    ask(postgres_url, f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
    store = open_store(postgres_url)
    waiting = (
        "SELECT 1 FROM pg_stat_activity "
        "WHERE wait_event = 'advisory' AND datname = current_database()"
    )

    def look():
        with store.write() as connection:
            return runs.latest(connection, "me", "s")

    with ThreadPoolExecutor() as threads:
        with store.write() as connection:
            second = threads.submit(look)
            wait_until(lambda: ask(postgres_url, waiting))
            texts = dict.fromkeys(["target", "spec", "environment", "directory"], "")
            runs.add(connection, owner="me", name="s", number=1, priority=0, created_at=0, **texts)
        assert second.result()
    store.engine.dispose()


@pytest.mark.parametrize(
    ("server", "client"), [("SQL_ASCII", {}), ("UTF8", {"PGCLIENTENCODING": "LATIN1"})]
)
def test_any_text_comes_back_whatever_the_clients_default_encoding(user, server, client):
    user.env |= client | {"PREFECT_SWEEP_STORE_URL": new_database(f"ENCODING '{server}'")}
    spec = user.spec(command="echo 'β → ∞' >&2; exit 1")
    assert "| β → ∞" in user.sweep("run", spec, "--set", "name=束", expect=1).stderr
    assert user.endings("束") == [("failed", "exit_code", 1)]


def test_no_store_is_made_in_a_database_that_cannot_hold_all_text(user):
    url = user.env["PREFECT_SWEEP_STORE_URL"] = new_database("ENCODING 'LATIN1'")
    said = user.sweep("run", user.spec(command=user.count), expect=1).stderr
    assert "LATIN1" in said
    assert "createdb --encoding=UTF8" in said
    assert user.executions() == {}
    assert ask(url, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []


def test_a_store_that_is_in_such_a_database_already_stays_open_and_the_doctor_objects(user):
    url = user.env["PREFECT_SWEEP_STORE_URL"] = new_database("ENCODING 'LATIN1'")
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        upgrade.upgrade(connection, "as an earlier release made it")
    engine.dispose()
    spec = user.spec(command="true")
    user.sweep("run", spec)
    assert "--encoding=UTF8" in user.sweep("run", spec, "--set", "name=束", expect=1).stderr
    assert "LATIN1" in user.sweep("doctor", expect=1).stdout


def test_the_doctor_finds_a_member_of_a_group_who_may_not_add_sweeps(user, postgres_url):
    open_store(postgres_url).engine.dispose()
    role = f"member_{secrets.token_hex(6)}"
    ask(postgres_url, f"CREATE ROLE {role} LOGIN")
    ask(
        postgres_url,
        f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}",
    )
    user.env["PREFECT_SWEEP_STORE_URL"] = postgres_url.replace("sweep@", f"{role}@")
    assert "permission denied for sequence" in user.sweep("doctor", expect=1).stdout
    ask(postgres_url, f"GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {role}")
    user.sweep("doctor")
    assert ask(postgres_url, "SELECT * FROM runs") == []


def test_nothing_of_ours_outlasts_a_transaction(postgres_url):
    """A pooler hands the session to another client after each."""
    store = open_store(postgres_url)
    for _ in range(10):
        with store.write() as connection:
            runs.change(connection, 0, priority=0)
            assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "1min"
    with store.engine.connect() as session:
        left = "SELECT name FROM pg_settings WHERE source = 'session'"
        left += " AND name NOT LIKE 'transaction%%' UNION SELECT name FROM pg_prepared_statements"
        assert session.exec_driver_sql(left).all() == []
    store.engine.dispose()


@pytest.fixture
def pgbouncer(user):
    """The address of a PgBouncer in transaction mode, in front of the testbed's PostgreSQL."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs `tests/testbed install pgbouncer`")
    port = free_ports(1)
    config = user.directory / "pgbouncer.ini"
    config.write_text(f"""
[databases]
* = host=127.0.0.1 port={make_url(os.environ["TESTBED_POSTGRES"]).port} user=sweep
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_idle_timeout = 5
""")
    process = user.spawn(program, *(["--user=nobody"] if os.getuid() == 0 else []), config)
    wait_until(lambda: "process up" in process.output() or process.poll() is not None)
    assert process.poll() is None, process.output()
    return f"postgresql://sweep@127.0.0.1:{port}"


@pytest.mark.full
def test_sweeps_run_side_by_side_behind_pgbouncer_and_leave_its_sessions_clean(
    user, postgres_url, pgbouncer
):
    url = user.env["PREFECT_SWEEP_STORE_URL"] = f"{pgbouncer}/{make_url(postgres_url).database}"
    for sweep in [user.start("run", user.spec(n, command="true", repeats=30)) for n in "abc"]:
        user.finish(sweep)
    for name in "abc":
        assert user.endings(name) == [("succeeded", None, 1)] * 30
    assert ask(url, "SHOW lock_timeout") == [("0",)]
    assert ask(url, "SELECT name FROM pg_prepared_statements") == []


@pytest.mark.full
def test_the_stores_tests_pass_behind_pgbouncer(user, pgbouncer):
    user.env["TESTBED_POSTGRES"] = pgbouncer
    chosen = ["-m", "postgres", f"--basetemp={user.directory}/inner", "tests/store/test_store.py"]
    user.call(sys.executable, "-m", "pytest", "-q", *chosen, cwd=ROOT)
