"""Calls to pick up, what a search makes its points from, files to drop, and appended jobs."""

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
    op.add_column("runs", sa.Column("appended", sa.Boolean()))
    op.add_column("runs", sa.Column("appended_revision", sa.Integer()))
    op.add_column("runs", sa.Column("code", sa.Text()))
    gap = sa.Column("priority_gap", sa.Integer(), nullable=False, server_default="0")
    op.add_column("jobs", gap)
    op.drop_index("jobs_by_state", "jobs")
    op.create_index(
        "jobs_by_state", "jobs", ["run_id", "state", "priority_gap", "repeat", "number"]
    )
