"""The lease under which one driver at a time works on a run.

A lease has a holder, a time at which it runs out unless it is renewed, and an **epoch** that grows
whenever another holder takes it. A driver gives its epoch with each change to the run's jobs
(`runs.revise`). So one that was suspended, and has lost its lease meanwhile, can commit nothing.
"""

from sqlalchemy import Connection, bindparam, update

from prefect_sweep.store import holders
from prefect_sweep.store.holders import LEASE_SECONDS
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import runs

_UPDATE_LEASED = update(runs).where(
    runs.c.id == bindparam("run"), runs.c.lease_epoch == bindparam("epoch")
)


def is_driven(run: Run, now: float) -> bool:
    """Whether a process that is still alive holds the run's lease."""
    return holders.is_alive(run.lease_holder, run.lease_until, now)


def take_lease(connection: Connection, run: Run, holder: str, now: float) -> int | None:
    """Takes or renews the run's lease, and returns its epoch.

    Returns None if another holder has taken it since `run` was read. It does not check whether the
    holder in `run` is alive; ask `is_driven` first.
    """
    epoch = run.lease_epoch
    if run.lease_holder != holder:
        epoch += 1
    values = {"lease_holder": holder, "lease_epoch": epoch, "lease_until": now + LEASE_SECONDS}
    taken = connection.execute(_UPDATE_LEASED, {"run": run.id, "epoch": run.lease_epoch, **values})
    return epoch if taken.rowcount else None


def release_lease(connection: Connection, run_id: int, epoch: int) -> None:
    """Gives the lease up, unless another holder has taken it since this epoch."""
    connection.execute(_UPDATE_LEASED, {"run": run_id, "epoch": epoch, "lease_holder": None})
