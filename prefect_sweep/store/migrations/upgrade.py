"""Brings a store's tables up to this release, with Alembic."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from prefect_sweep.core.errors import SweepError

# Knowing the newest revision spares every command the import of Alembic.
HEAD = "0008"
# Prefect's own database uses Alembic's default name.
VERSION_TABLE = "sweep_version"


def revision(connection: Connection) -> str | None:
    """The format that the store is in, or None for a new store."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()


def upgrade(connection: Connection, store: str) -> None:
    """Applies the missing migrations. Raises SweepError, naming `store`, if it is too new."""
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = revision(connection)
    if found is not None and found not in known:
        raise SweepError(
            f"the store {store} was written by a newer prefect-sweep (format {found}; this "
            f"release knows up to {HEAD}). Upgrade prefect-sweep; the store was not changed."
        )
    command.upgrade(config, "head")
