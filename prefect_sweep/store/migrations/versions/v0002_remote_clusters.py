"""Directories behind SSH, and HTCondor's schedd."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("remote", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("schedd", sa.Text(), nullable=True))
    op.add_column("batches", sa.Column("remote", sa.Text(), nullable=True))
