"""What each result came from, when a point was edited away, and second looks at regressions."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table in ("runs", "batches"):
        op.add_column(table, sa.Column("git_commit", sa.Text()))
        op.add_column(table, sa.Column("git_dirty", sa.Boolean()))
    op.add_column("points", sa.Column("dropped_at", sa.Double()))
    op.add_column("jobs", sa.Column("second_look", sa.Boolean()))
    op.add_column("attempts", sa.Column("software_id", sa.Integer()))
    op.add_column("attempts", sa.Column("cpu_wait", sa.Double()))
    op.add_column("attempts", sa.Column("empty_match", sa.Text()))
    op.create_table(
        "software",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column(
            "run_id", sa.Integer(), sa.ForeignKey("runs.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("facts", sa.Text(), nullable=False),
        sa.UniqueConstraint("run_id", "digest", name="software_by_digest"),
    )
