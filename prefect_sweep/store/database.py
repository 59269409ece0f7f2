"""Connections and transactions, on SQLite or PostgreSQL."""

import atexit
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.filesystem import is_shared, writing_to
from prefect_sweep.settings import read_settings
from prefect_sweep.store import migrations

_ADVICE = {
    "locked": "Another program holds it; close that",
    "lock timeout": "Another program holds it; close that",
    "full": "Free some space there",
    "disk i/o": "Check that its disk is healthy and not full",
    "readonly": "Make it writable",
    "unable to open": "Make its directory writable",
    "not a database": "Point PREFECT_SWEEP_STORE_URL at a store",
}
_WRITE_LOCK = zlib.crc32(b"prefect-sweep")


class Store:
    """Writers take turns, so a write transaction sees no change but its own."""

    def __init__(self, engine: Engine, label: str) -> None:
        self.engine = engine
        self.label = label  # without a password
        self._sqlite = engine.dialect.name == "sqlite"
        self._turn = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        begin = "BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self._transaction(begin) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        lock = f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        # SQLite's own waiting is a sleeping poll, which starves some of many threads.
        with (
            self._turn if self._sqlite else nullcontext(),
            self._transaction("BEGIN IMMEDIATE" if self._sqlite else lock) as connection,
        ):
            yield connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            said = str(error.orig).strip().splitlines()[0]
            advice = next((a for sign, a in _ADVICE.items() if sign in said.lower()), "Mend that")
            raise SweepError(
                f"cannot use the store {self.label}: {said}. "
                f"{advice}, then run the same command again; nothing is lost."
            ) from None

    def upgrade(self) -> None:
        with self.read() as connection:
            if migrations.revision(connection) == migrations.HEAD:
                return
        with self.write() as connection:
            migrations.upgrade(connection, self.label)


_stores: dict[URL, Store] = {}
_opening = threading.Lock()


def open_store(url: str | None = None) -> Store:
    """The process's one store at this URL, or at the one that the settings name."""
    settings = read_settings()
    url = url or (settings.store_url and settings.store_url.get_secret_value()) or None
    address = parse_url(url) if url else URL.create("sqlite", database=f"{settings.home}/store.db")
    with _opening:
        if address not in _stores:
            connect = _sqlite if address.get_backend_name() == "sqlite" else _postgresql
            store = connect(address, settings.store_timeout)
            store.upgrade()
            # Closing folds the write-ahead log in, so that a copy of the one file is whole.
            atexit.register(store.engine.dispose)
            _stores[address] = store
        return _stores[address]


def parse_url(url: str) -> URL:
    try:
        address = make_url(url)
    except (ArgumentError, ValueError):
        address = URL.create("unknown")
    kind = address.drivername.partition("+")[0]
    if kind in ("postgres", "postgresql") and "@" not in (address.host or ""):
        return address.set(drivername="postgresql+psycopg")
    if kind == "sqlite" and address.database not in (None, "", ":memory:"):
        path = Path(address.database or "").expanduser().absolute()
        return URL.create("sqlite", database=str(path))
    # The text is not repeated, since it may hold a password.
    raise UsageError(
        "the store's URL must look like sqlite:////path/store.db or "
        "postgresql://user:password@host/database, with an @ in the password written as %40"
    )


def _sqlite(address: URL, timeout: float) -> Store:
    path = Path(address.database or "")
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    shared = is_shared(path.parent)
    engine = create_engine(
        address, connect_args={"timeout": timeout, "isolation_level": None}, max_overflow=-1
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A write-ahead log needs memory that all users share, which machines on NFS do not.
        _set_journal(connection, "delete" if shared else "wal", timeout)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")

    return Store(engine, str(path))


def _set_journal(connection: Any, mode: str, timeout: float) -> None:
    """SQLite does not wait for this lock by itself, and two first runs may both want it."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.execute(f"PRAGMA journal_mode = {mode}")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _postgresql(address: URL, timeout: float) -> Store:
    label = address.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
    try:
        engine = create_engine(
            address, connect_args={"connect_timeout": 20}, pool_pre_ping=True, pool_timeout=3600
        )
    except ImportError:
        raise UsageError(
            "a PostgreSQL store needs the `postgres` extra; in a clone of prefect-sweep run "
            'pip install ".[postgres]"'
        ) from None

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET lock_timeout = {max(1, round(timeout * 1000))}")
        # A laptop that falls asleep inside a transaction must not lock out the whole group.
        connection.execute("SET idle_in_transaction_session_timeout = '5min'")
        connection.commit()

    return Store(engine, label)
