"""Adds a row and tells its id, without the RETURNING that SQLite before 3.35 lacks."""

from collections.abc import Mapping

from sqlalchemy import Connection, Table, insert


def add_row(connection: Connection, table: Table, values: Mapping[str, object]) -> int:
    """Inserts a row, and returns its id."""
    key = connection.execute(insert(table), values).inserted_primary_key
    assert key is not None
    return int(key[0])
