"""Calls and the jobs that they wait for, jobs to read again, and where the store lies."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _reference(name: str, table: str, key: bool = False) -> sa.Column[int]:
    target = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, sa.Integer(), target, nullable=False, primary_key=key)


def upgrade() -> None:
    op.add_column("runs", sa.Column("origin", sa.Text()))
    op.add_column("runs", sa.Column("incomplete", sa.Boolean()))
    op.add_column("runs", sa.Column("store_path", sa.Text()))
    op.add_column("runs", sa.Column("borrowed", sa.Text()))
    op.add_column("jobs", sa.Column("unread", sa.Boolean()))
    op.add_column("flow_runs", sa.Column("call_id", sa.Integer()))
    unread = sa.text("unread IS NOT NULL")
    op.create_index(
        "jobs_unread", "jobs", ["run_id", "state"], sqlite_where=unread, postgresql_where=unread
    )
    op.create_table(
        "calls",
        sa.Column("id", sa.Integer(), primary_key=True),
        _reference("run_id", "runs"),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text()),
        sa.Column("alive_until", sa.Double(), nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("arguments", sa.Text()),
        sa.Column("file", sa.Text()),
        sa.Column("file_digest", sa.Text()),
        sa.Column("points_digest", sa.Text()),
        sa.Column("surroundings", sa.Text(), nullable=False),
        sa.Column("variables", sa.Text(), nullable=False),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text()),
        sqlite_autoincrement=True,
    )
    op.create_index("calls_by_run", "calls", ["run_id"])
    op.create_table(
        "call_jobs",
        _reference("call_id", "calls", key=True),
        _reference("job_id", "jobs", key=True),
        sa.Column("position", sa.Integer(), nullable=False),
    )
    op.create_index("call_jobs_by_job", "call_jobs", ["job_id"])
