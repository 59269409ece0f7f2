"""Inserts rows: one whose id is needed, or very many at once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from sqlalchemy import ColumnDefault, Connection, Table, insert, literal


def add_row(connection: Connection, table: Table, values: Mapping[str, object]) -> int:
    """Inserts a row, and returns its id, without the RETURNING that SQLite before 3.35 lacks."""
    key = connection.execute(insert(table), values).inserted_primary_key
    assert key is not None
    return int(key[0])


@contextmanager
def large_cache(connection: Connection) -> Iterator[None]:
    """Lets SQLite keep 64 MB of changed pages in the block, and so write each only once."""
    if connection.dialect.name != "sqlite":
        yield
        return
    usual = connection.exec_driver_sql("PRAGMA cache_size").scalar()
    connection.exec_driver_sql("PRAGMA cache_size = -64000")
    yield
    connection.exec_driver_sql(f"PRAGMA cache_size = {usual}")


def insert_rows(
    connection: Connection,
    table: Table,
    columns: Sequence[str],
    rows: Sequence[tuple[object, ...]],
    **shared: object,
) -> None:
    """Inserts rows with values for `columns`. `shared` has those that all have for other columns.

    SQLAlchemy takes longer over a row than the database does, so these go straight to its driver.
    No column's type converts a value: give only numbers and texts that are stored as they are.
    """
    if not rows:
        return
    for column in table.columns:
        if isinstance(column.default, ColumnDefault) and column.name not in columns:
            shared.setdefault(column.name, column.default.arg)
    names = [f'"{name}"' for name in (*columns, *shared)]
    values = ["?" if connection.dialect.name == "sqlite" else "%s"] * len(columns)
    for value in shared.values():
        as_sql = literal(value).compile(connection, compile_kwargs={"literal_binds": True})
        values.append(str(as_sql))
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(values)})"
    connection.exec_driver_sql(statement, list(rows))
