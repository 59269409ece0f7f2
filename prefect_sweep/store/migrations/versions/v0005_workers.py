"""Workers, and the packs of jobs that they run."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("batches", sa.Column("role", sa.Text()))
    op.add_column("batches", sa.Column("lane", sa.Text()))
    op.add_column("attempts", sa.Column("worker", sa.Text()))
    run, batch = (sa.ForeignKey(f"{table}.id", ondelete="CASCADE") for table in ("runs", "batches"))
    op.create_table(
        "workers",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("run_id", sa.Integer(), run, nullable=False),
        sa.Column("batch_id", sa.Integer(), batch, nullable=False),
        sa.Column("member", sa.Integer(), nullable=False),
        sa.Column("native_id", sa.Text()),
        sa.Column("stop", sa.Boolean(), nullable=False),
        sa.Column("held_since", sa.Double()),
    )
    op.create_index("workers_by_run", "workers", ["run_id"])
    op.create_index("points_by_position", "points", ["run_id", "position"])
