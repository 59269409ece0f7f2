"""Whether the calls of an executor or a task runner are to be picked up by the next."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("runs", sa.Column("resumable", sa.Boolean()))
