"""Whether an executor's calls are to be picked up, and what a search makes its points from."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("runs", sa.Column("resumable", sa.Boolean()))
    op.add_column("runs", sa.Column("search", sa.Text()))
