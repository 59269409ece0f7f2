"""Calls that are to be picked up, what a search makes its points from, and files to drop."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("runs", sa.Column("resumable", sa.Boolean()))
    op.add_column("runs", sa.Column("search", sa.Text()))
    op.add_column("attempts", sa.Column("read_as", sa.Text()))
    op.add_column("attempts", sa.Column("to_drop", sa.Boolean()))
    marked = sa.text("to_drop IS NOT NULL")
    op.create_index(
        "attempts_to_drop",
        "attempts",
        ["run_id", "live"],
        sqlite_where=marked,
        postgresql_where=marked,
    )
    op.add_column("attempts", sa.Column("build_memory", sa.Double()))
    op.add_column("runs", sa.Column("followed_run", sa.Integer()))
    op.add_column("runs", sa.Column("disk", sa.Text()))
    op.add_column("runs", sa.Column("discarded", sa.Text()))
