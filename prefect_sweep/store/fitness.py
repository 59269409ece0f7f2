"""Finds out for `doctor` whether sweeps can run on a store that has opened."""

import secrets

from sqlalchemy import Connection, delete, false, insert, select, update

from prefect_sweep.files.mounts import is_on_afs
from prefect_sweep.store import runs, tables
from prefect_sweep.store.database import Store


def check(store: Store) -> None:
    """Raises SweepError if a sweep would fail on this store. It leaves the store as it was."""
    with store.write() as connection:
        store.check_encoding(connection)
        _try_changes(connection)
        connection.rollback()


def locks_on_one_machine(store: Store) -> bool:
    """Whether two machines could write to the store at once, and so damage it.

    SQLite locks ranges of bytes, and AFS keeps those to the machine that has taken them.
    """
    return store.path is not None and is_on_afs(store.path.parent)


def _try_changes(connection: Connection) -> None:
    """Adds a run as a sweep does, and tries the right to change each table."""
    run_id = runs.add(
        connection,
        owner="",
        name=secrets.token_hex(),
        number=1,
        target="",
        spec="",
        environment="",
        directory="",
        priority=0,
        created_at=0,
    )
    runs.revise(connection, run_id)
    for table in tables.metadata.sorted_tables:
        no_rows = select(table).where(false())
        connection.execute(insert(table).from_select(list(table.c), no_rows))
        connection.execute(update(table).where(false()).values({table.c[0]: table.c[0]}))
        connection.execute(delete(table).where(false()))
