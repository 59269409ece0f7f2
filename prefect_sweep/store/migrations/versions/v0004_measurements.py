"""Where and when commands ran, regions, checks against the baseline and adaptive repeats."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("reviewed", sa.Integer()))
    op.add_column("runs", sa.Column("adapts", sa.Boolean()))
    op.add_column("runs", sa.Column("findings", sa.Text()))
    op.add_column("jobs", sa.Column("confirms", sa.Boolean()))
    for name in ("cpu_model", "cores", "matched"):
        op.add_column("attempts", sa.Column(name, sa.Text()))
    for name in ("command_start", "command_end"):
        op.add_column("attempts", sa.Column(name, sa.Double()))
    attempt = sa.ForeignKey("attempts.id", ondelete="CASCADE")
    op.create_table(
        "regions",
        sa.Column("attempt_id", sa.Integer(), attempt, primary_key=True),
        sa.Column("file", sa.Text(), primary_key=True),
        sa.Column("region", sa.Text(), primary_key=True),
        sa.Column("seconds", sa.Double(), nullable=False),
    )
