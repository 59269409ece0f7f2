"""The lease under which one driver at a time works on a run."""

from sqlalchemy import (
    Connection,
    bindparam,
)

from prefect_sweep.store import holders
from prefect_sweep.store.holders import LEASE_SECONDS
from prefect_sweep.store.runs import _UPDATE, Run
from prefect_sweep.store.tables import runs

_UPDATE_LEASED = _UPDATE.where(runs.c.lease_epoch == bindparam("epoch"))


def is_driven(run: Run, now: float) -> bool:
    return holders.is_alive(run.lease_holder, run.lease_until, now)


def take_lease(connection: Connection, run: Run, holder: str, now: float) -> int | None:
    """Takes or renews the lease as it was read in `run`. Returns its epoch, if it is ours."""
    epoch = run.lease_epoch + (run.lease_holder != holder)
    values = {"lease_holder": holder, "lease_epoch": epoch, "lease_until": now + LEASE_SECONDS}
    taken = connection.execute(_UPDATE_LEASED, {"run": run.id, "epoch": run.lease_epoch, **values})
    return epoch if taken.rowcount else None


def release_lease(connection: Connection, run_id: int, epoch: int) -> None:
    connection.execute(_UPDATE_LEASED, {"run": run_id, "epoch": epoch, "lease_holder": None})
