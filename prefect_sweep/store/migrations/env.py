"""Alembic runs this file, inside the caller's transaction."""

from alembic import context

from prefect_sweep.store.migrations.upgrade import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
    render_as_batch=True,
)
context.run_migrations()
