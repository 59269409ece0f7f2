"""Counts what a run takes at its target: its workers, and its unpacked live attempts."""

from sqlalchemy import (
    Connection,
    bindparam,
    func,
    literal,
    select,
    true,
    union_all,
)

from prefect_sweep.store.tables import attempts, batches, workers

# What takes a slot at a target: unpacked attempts, and workers.
_SLOTS = union_all(
    select(batches.c.request, attempts.c.devices)
    .join_from(attempts, batches)
    .where(attempts.c.run_id == bindparam("run"), attempts.c.live == true())
    .where(batches.c.role.is_(None)),
    select(batches.c.request, literal(""))
    .join_from(workers, batches)
    .where(workers.c.run_id == bindparam("run")),
)
_COUNT_SLOTS = select(func.count()).select_from(_SLOTS.subquery())


def slots_in_use(connection: Connection, run_id: int) -> list[tuple[str, str]]:
    """The request and the GPUs of each of a run's workers and unpacked live attempts."""
    return [(request, gpus) for request, gpus in connection.execute(_SLOTS, {"run": run_id})]


def count_slots(connection: Connection, run_id: int) -> int:
    """How many slots a run takes at its target. A packed job takes none; its worker does."""
    return int(connection.execute(_COUNT_SLOTS, {"run": run_id}).scalar_one())
