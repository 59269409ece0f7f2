"""The successes whose files are still to be dropped, under `keep: failures`."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, false, select

from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.store import queue
from prefect_sweep.store.tables import attempts, batches, jobs


class Droppable(NamedTuple):
    """A succeeded attempt that its scheduler has let go of, and whose files nothing needs."""

    id: int
    directory: str
    member: int
    restart: int
    token: str
    root: str
    remote: str | None
    role: str | None


_COLUMNS = {**batches.c, **attempts.c}
_DROPPABLE = (
    select(*(_COLUMNS[name] for name in Droppable._fields))
    .join_from(attempts, batches)
    .join(jobs, jobs.c.id == attempts.c.job_id)
    .where(attempts.c.run_id == bindparam("run"), attempts.c.to_drop.is_not(None))
    .where(attempts.c.live == false(), attempts.c.state == State.SUCCEEDED)
    .where(jobs.c.unread.is_(None))
    .limit(bindparam("most"))
)


def droppable(connection: Connection, run_id: int, most: int) -> list[Droppable]:
    rows = connection.execute(_DROPPABLE, {"run": run_id, "most": most})
    return [Droppable._make(row) for row in rows]


def mark_dropped(connection: Connection, dropped: Sequence[Droppable]) -> None:
    queue.change_attempts(connection, {each.id: {"to_drop": None} for each in dropped})
