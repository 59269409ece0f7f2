"""The store, on both databases."""

import json
import time
from dataclasses import asdict
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, inspect, text

from prefect_sweep.backends.environment import secret_from_environment
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.planning.load import load
from prefect_sweep.service.enqueue import enqueue_sweep
from prefect_sweep.store import calls, holders, leases, open_store, queue, runs, tables
from prefect_sweep.store.migrations import upgrade
from tests.harness import SLURM


@pytest.fixture
def store(store_url, user):
    user.env["PREFECT_SWEEP_STORE_URL"] = store_url
    store = open_store(store_url)
    yield store
    store.engine.dispose()


@pytest.fixture
def run(store, user):
    plan = load({"command": "true", "backend": {"workdir": str(user.home)}}, None)
    return enqueue_sweep(store, plan, secret_from_environment)


def test_the_migrations_make_the_tables_that_the_code_expects(store):
    with store.read() as connection:
        options = {"version_table": upgrade.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []
        assert upgrade.revision(connection) == upgrade.HEAD


@pytest.mark.parametrize(
    ("values", "table"),
    [
        (runs.RunValues, tables.runs),
        (runs.RunSettings, tables.runs),
        (calls.CallValues, tables.calls),
    ],
)
def test_the_keys_of_typed_values_are_columns_of_their_table(values, table):
    assert set(values.__annotations__) <= set(table.c.keys())


@pytest.mark.parametrize(
    ("table", "read"), [(tables.runs, runs.get), (tables.calls, calls.get)], ids=["runs", "calls"]
)
def test_every_column_is_read_into_the_field_of_its_name(store, run, table, read):
    with store.read() as connection:
        row = connection.execute(table.select()).one()
        fields = asdict(read(connection, row.id))
    # A run's columns of JSON are kept as text, beside properties that decode them.
    fields = {name.removesuffix("_json"): value for name, value in fields.items()}
    fields.setdefault("spec", fields.get("plan"))
    fields["search"] = None  # which is large, and read only by `searches.templates`
    fields["code"] = "{}"  # likewise, by `runs.code_hashes`
    assert {column.key: fields[column.key] for column in table.c} == row._asdict()


def test_a_filled_store_of_the_first_format_opens_whole(user):
    url = user.env["PREFECT_SWEEP_STORE_URL"] = f"sqlite:///{user.directory}/old.db"
    user.sweep("run", user.spec(parameters={"n": [1, 2]}, command="true", baseline={"n": 1}))
    before = user.jobs(), [point["speedup"] for point in user.results()]
    (user.directory / "old.db").rename(user.directory / "new.db")
    with create_engine(url).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(upgrade.__file__).parent))
        command.upgrade(config, "0001")
        connection.exec_driver_sql(f"ATTACH '{user.directory}/new.db' AS new")
        for table in ("runs", "points", "jobs", "batches", "attempts", "samples", "speedups"):
            columns = ", ".join(f'"{c["name"]}"' for c in inspect(connection).get_columns(table))
            connection.exec_driver_sql(
                f"INSERT INTO {table} ({columns}) SELECT {columns} FROM new.{table}"
            )
    not_recorded = dict.fromkeys(["cpu_model", "kernel", "modules"])
    assert user.jobs() == [job | not_recorded for job in before[0]]
    assert [point["speedup"] for point in user.results()] == before[1]


def test_a_store_from_a_newer_release_is_refused(store, user):
    with store.write() as connection:
        connection.execute(text(f"UPDATE {upgrade.VERSION_TABLE} SET version_num = '9999'"))
    assert "written by a newer prefect-sweep" in user.sweep("status", expect=1).stderr


def test_a_lease_is_taken_once_and_its_loser_can_commit_nothing(store, run):
    now = time.time()
    with store.write() as connection:
        epoch = leases.take_lease(connection, run, "laptop 1 0 a", now)
        assert leases.take_lease(connection, run, "other 1 0 b", now) is None
        held = runs.get(connection, run.id)
        assert leases.is_driven(held, now)
        assert not leases.is_driven(held, now + holders.LEASE_SECONDS)
        assert leases.take_lease(connection, held, "other 1 0 b", now) == epoch + 1
        with pytest.raises(runs.LeaseLost):
            runs.revise(connection, run.id, epoch)


def test_a_move_that_the_lifecycle_forbids_is_refused(store, run):
    with pytest.raises(RuntimeError, match="lifecycle"), store.write() as connection:
        queue.move_jobs(connection, State.SUCCEEDED, {1: {"message": "no evidence"}})


def test_a_sweeps_whole_life(store, user):
    name = "it's; DROP TABLE jobs; --%_"
    spec = user.spec(
        parameters={"v": ["a'b", "c"]},
        command="printf 'a\\0b' >&2; echo 0.1$SWEEP_ATTEMPT; "
        "[ $SWEEP_JOB_ID.$SWEEP_ATTEMPT != 1.1 ]",
        metrics={"m": r"\S+"},
        compare="m",
        baseline={"v": "c"},
        repeats=2,
    )
    spec.write_text(spec.read_text() + f"name: {json.dumps(name)}\n")
    assert "| ab" in user.sweep("run", spec, expect=1).stderr
    user.sweep("retry", name)
    first, _ = user.results(name)
    assert first["metrics"]["m"]["samples"] == [0.12, 0.11]
    assert first["speedup"]["value"] == pytest.approx((0.11 / 0.12) ** 0.5)
    user.sweep("run", spec, "--set", "parameters.v=[c]")
    assert [job["id"] for job in user.jobs(name)] == [3, 4]
    assert "2" in user.sweep("status").stdout
    user.sweep("delete", name, "--yes")
    with store.read() as connection:
        assert not any(connection.execute(t.select()).all() for t in tables.metadata.sorted_tables)


@pytest.mark.slurm
def test_a_group_reads_each_others_sweeps_but_never_runs_them(store, user):
    spec = user.spec(command=user.count, repeats=2, backend=SLURM | {"max_jobs": 1})
    user.sweep("run", spec, "--detach")
    with store.write() as connection:
        connection.execute(text("UPDATE runs SET owner = 'colleague'"))
    before = user.status("s", "--owner", "colleague")
    assert "--owner colleague" in user.sweep("cancel", "s", expect=2).stderr
    user.sweep("run", user.spec("mine", command="sleep 2", backend=SLURM | {"max_jobs": 1}))
    user.sweep("advance")
    after = user.status("s", "--owner", "colleague")
    assert after | {"disk": before["disk"]} == before  # its submitted job may have written files
    assert before["counts"]["waiting"] == 1


@pytest.mark.postgres
def test_a_password_is_never_printed(user, postgres_url):
    wrong = postgres_url.replace("sweep@", "sweep:hunter2@") + "_missing"
    for url, status in ((wrong, 1), ("mysql://a:hunter2@127.0.0.1/b", 2)):
        said = user.sweep("status", env=user.env | {"PREFECT_SWEEP_STORE_URL": url}, expect=status)
        assert "error:" in said.stderr
        assert "hunter2" not in said.stderr
