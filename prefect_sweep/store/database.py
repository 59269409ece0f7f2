"""Connections and transactions, on SQLite or PostgreSQL."""

import atexit
import math
import os
import shutil
import sqlite3
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError

from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.files.mounts import is_shared
from prefect_sweep.files.writing import make_private, writing_to
from prefect_sweep.settings import read_settings
from prefect_sweep.store import relocation
from prefect_sweep.store.faults import NEEDS_UTF8, damaged, explain, may_pass
from prefect_sweep.store.migrations import upgrade
from prefect_sweep.store.sqlite_compiler import OLDEST, keep_to_oldest

# The key of the advisory lock at which writers take turns on PostgreSQL.
_WRITE_LOCK = zlib.crc32(b"prefect-sweep")
# In seconds. SQLite waits for a lock without looking at Ctrl-C, so it may wait only this long.
_SHORT_WAIT = 0.1
_TIDYING_WAIT = 3.0
_patience: ContextVar[float] = ContextVar("patience", default=math.inf)


class Store:
    """One database, which hands out read and write transactions.

    Writers take turns, so a write transaction sees no change but its own. Every sweep in the store
    waits while one writes. So a write transaction reads no files and renders nothing, and a large
    change is made in several; see `store/parts.py`.
    """

    def __init__(
        self, engine: Engine, label: str, timeout: float = 0, has_journal: bool = False
    ) -> None:
        """A transaction waits `timeout` seconds for a store that is locked or restarting.

        `has_journal` is for an SQLite store with a rollback journal in place of a write-ahead log.
        """
        self.engine = engine
        self.label = label  # without a password
        self.path: Path | None = None  # of an SQLite store
        self.read_only = False
        self._timeout = timeout
        self._has_journal = has_journal
        self._sqlite = engine.dialect.name == "sqlite"
        self._turn = threading.Lock()  # lines up this process's writers, on SQLite
        self._has_answered = False  # whether any transaction has begun

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction that sees the store as it was at one moment."""
        with self._transaction(writes=False) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction under the store's one write lock. It commits unless the block raises."""
        if self.read_only:
            raise SweepError(
                f"cannot use the store {self.label}: it is read-only. Make it writable, "
                "then run the same command again; nothing is lost."
            )
        with self._transaction(writes=True) as connection:
            yield connection

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Inside the block, this thread waits only a few seconds for a busy store.

        It is for tidying up, as after Ctrl-C.
        """
        reset = _patience.set(_TIDYING_WAIT)
        try:
            yield
        finally:
            _patience.reset(reset)

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[Connection]:
        """Turns the database's errors into ours, except a broken constraint."""
        try:
            with self._begin_patiently(writes) as connection:
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise explain(error, self.label) from None

    @contextmanager
    def _begin_patiently(self, writes: bool) -> Iterator[Connection]:
        """Begins a transaction, and tries again until the timeout while the store is busy."""
        deadline = time.monotonic() + min(self._timeout, _patience.get())
        with ExitStack() as stack:
            while True:
                try:
                    connection = stack.enter_context(self._begin(writes))
                    break
                except DBAPIError as error:
                    # A server that has never answered may be a wrong address, and not a restart.
                    worth_waiting = may_pass(error) and (self._sqlite or self._has_answered)
                    if not worth_waiting or time.monotonic() >= deadline:
                        raise
                time.sleep(0.01 if self._sqlite else 0.5)
            self._has_answered = True
            yield connection

    @contextmanager
    def _begin(self, writes: bool) -> Iterator[Connection]:
        # SQLite's own waiting is a sleeping poll, which starves some of many threads.
        turn = self._turn if writes and self._sqlite else nullcontext()
        with turn, self.engine.begin() as connection:
            for statement in self._opening_statements(writes):
                connection.exec_driver_sql(statement).close()
            yield connection

    def _opening_statements(self, writes: bool) -> list[str]:
        """The SQL that begins a transaction, and takes its lock before any work is done."""
        if not self._sqlite:
            return [_postgresql_opening(writes, min(self._timeout, _patience.get()))]
        # A read takes its lock only with its first look at the database.
        begin = ["BEGIN IMMEDIATE"] if writes else ["BEGIN", "PRAGMA schema_version"]
        if not self._has_journal:
            return begin
        # With a journal, a commit has to wait until all readers are done, and cannot be repeated.
        briefly = f"PRAGMA busy_timeout = {_SHORT_WAIT * 1000:.0f}"
        return [briefly, *begin, f"PRAGMA busy_timeout = {self._timeout * 1000:.0f}"]

    def upgrade(self) -> None:
        """Brings the tables up to this release. It takes the write lock only if they are behind."""
        with self.read() as connection:
            if upgrade.revision(connection) == upgrade.HEAD:
                return
        with self.write() as connection:
            # A store that an earlier release made there has results to read and jobs to cancel.
            if upgrade.revision(connection) is None:
                self.check_encoding(connection)
            upgrade.upgrade(connection, self.label)

    def check_encoding(self, connection: Connection) -> None:
        """Raises SweepError if the database cannot hold every character, as a job's log may."""
        if self._sqlite:
            return
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):  # the second keeps our UTF-8 as it comes
            raise SweepError(
                f"cannot use the store {self.label}: its encoding is {encoding}, which cannot hold "
                f"all that jobs may print. {NEEDS_UTF8}."
            )


def _postgresql_opening(writes: bool, lock_timeout: float) -> str:
    """The SQL that begins a transaction on PostgreSQL, to be sent in one round trip.

    Nothing is set for the session, which a pooler such as PgBouncer passes on to other clients.
    """
    # At a stricter level a writer would see the store as it was before its wait for the lock.
    level = "READ COMMITTED" if writes else "REPEATABLE READ"
    statements = [
        f"SET TRANSACTION ISOLATION LEVEL {level}",
        f"SET LOCAL lock_timeout = {max(1, round(lock_timeout * 1000))}",
        # A laptop that falls asleep inside a transaction must not lock out the whole group.
        "SET LOCAL idle_in_transaction_session_timeout = '5min'",
    ]
    if writes:
        statements.append(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
    return "; ".join(statements)


_stores: dict[URL | Path, Store] = {}
_opening = threading.Lock()


def open_store(url: str | None = None) -> Store:
    """The process's one store at this URL, or at the one that the settings name."""
    settings = read_settings()
    if not url and settings.store_url:
        url = settings.store_url.get_secret_value()
    address = parse_url(url) if url else settings.home / "store.db"
    with _opening:
        if address not in _stores:
            _stores[address] = _open(address, settings.home, settings.store_timeout)
        return _stores[address]


def has_default_store() -> bool:
    """Whether the settings name a store, or the home has one. Opening it would make one."""
    settings = read_settings()
    return bool(settings.store_url) or (settings.home / "store.db").exists()


def _open(address: URL | Path, home: Path, timeout: float) -> Store:
    """Connects, upgrades the tables, and mends the stored paths if the home has moved."""
    path = None
    read_only = False
    if isinstance(address, Path):
        _check_sqlite_version()
        path = address
        read_only = path.exists() and not all(os.access(p, os.W_OK) for p in (path, path.parent))
        _prepare_file(path, home)
        store = _sqlite(_private_copy(path) if read_only else path, str(path), timeout)
    else:
        store = _postgresql(address, timeout)
    # Closing folds the write-ahead log in, so that a copy of the one file is whole.
    atexit.register(store.engine.dispose)
    store.upgrade()
    store.path = path
    relocation.follow_home(store, home)
    store.read_only = read_only
    return store


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < OLDEST:
        raise SweepError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs "
            f"{OLDEST[0]}.{OLDEST[1]} or later. Use a Python that brings its own, as those of "
            "conda and uv do."
        )


def _prepare_file(path: Path, home: Path) -> None:
    """Refuses an SQLite file that has been emptied, or makes the directory for a new one."""
    if path.exists():
        # SQLite would take an empty file for a new store, and every sweep would run again.
        if path.stat().st_size == 0 and any(path.parent.glob("jobs/*/run-*")):
            raise damaged(str(path), "the file is empty")
        return
    with writing_to(path.parent):
        if path.is_relative_to(home):
            make_private(home)
        path.parent.mkdir(parents=True, exist_ok=True)
        is_private = path.parent.stat().st_mode & 0o077 == 0
        if is_private:
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)


def _private_copy(path: Path) -> Path:
    """Copies a read-only SQLite store to a temporary directory, and returns the copy's path.

    Opening a store may change it: SQLite keeps the index of its log in a file, and a store from an
    earlier release is upgraded.
    """
    directory = Path(tempfile.mkdtemp(prefix="prefect-sweep-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    try:
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{suffix}", directory / f"{path.name}{suffix}")
    except OSError as error:
        raise SweepError(f"cannot read the store {path}: {error.strerror}") from None
    return directory / path.name


def parse_url(url: str) -> URL | Path:
    """The address of a PostgreSQL server, or the path of an SQLite file."""
    try:
        address = make_url(url)
    except (ArgumentError, ValueError):
        address = URL.create("unknown")
    kind = address.drivername.partition("+")[0]
    if kind in ("postgres", "postgresql") and "@" not in (address.host or ""):
        return address.set(drivername="postgresql+psycopg")
    if kind == "sqlite" and address.database not in (None, "", ":memory:"):
        return Path(address.database or "").expanduser().absolute()
    # The text is not repeated, since it may hold a password.
    raise UsageError(
        "the store's URL must look like sqlite:////path/store.db or "
        "postgresql://user:password@host/database, with an @ in the password written as %40"
    )


def _sqlite(path: Path, label: str, timeout: float) -> Store:
    shared = is_shared(path.parent)
    # Not by a URL, which cannot hold every path.
    connect = partial(
        sqlite3.connect, path, _SHORT_WAIT, isolation_level=None, check_same_thread=False
    )
    engine = create_engine("sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1)
    keep_to_oldest(engine.dialect)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A write-ahead log needs memory that all users share, which machines on NFS do not.
        connection.execute(f"PRAGMA journal_mode = {'delete' if shared else 'wal'}")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")

    return Store(engine, label, timeout, has_journal=shared)


def _postgresql(address: URL, timeout: float) -> Store:
    label = address.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
    options = {
        "connect_timeout": 20,
        "client_encoding": "UTF8",
        # A prepared statement stays in its session, and a pooler gives us another each time.
        "prepare_threshold": None,
    }
    try:
        engine = create_engine(address, connect_args=options, pool_pre_ping=True, pool_timeout=3600)
    except ImportError:
        raise UsageError(
            "a PostgreSQL store needs the `postgres` extra; in a clone of prefect-sweep run "
            'pip install ".[postgres]"'
        ) from None
    return Store(engine, label, timeout)
