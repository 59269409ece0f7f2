"""Moves a local run to this host: to another login node, or to a machine that was renamed.

Only the host that started a local job can see its processes. So a run moves when none of its jobs
can still be running out of sight, which their exit records show from anywhere.
"""

import socket
import time
from pathlib import Path

from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.spec.backend import host_of_target
from prefect_sweep.core.wording import command, count
from prefect_sweep.driver.live import read_live
from prefect_sweep.node import ownership
from prefect_sweep.store import Store, holders, leases, runs
from prefect_sweep.store.runs import Run


def is_on_another_host(run: Run) -> bool:
    """Whether it is a local run that belongs to a host of another name."""
    return run.is_local and host_of(run) != socket.gethostname()


def can_move_here(run: Run) -> bool:
    """Whether it is a local run of another host, whose directory this host sees too.

    A host that does not see that directory is another machine, with runs of its own.
    """
    return is_on_another_host(run) and ownership.is_ours(Path(run.directory))


def host_of(run: Run) -> str:
    """The host of a local run, or "" for any other run."""
    return host_of_target(run.target) or ""


def count_out_of_sight(store: Store, run: Run) -> int:
    """How many jobs and workers have started on the run's host, and may still be running there."""
    if run.lease_holder and holders.is_on_this_machine(run.lease_holder):
        return 0  # only the name has changed
    with store.read() as connection:
        live = read_live(connection, run.id)
    unseen = 0
    for batch, members in live.at_scheduler.items():
        listing = Workspace().listing(batch)
        running = listing.claims - listing.exits
        unseen += len([member for member in members if (member, 0) in running])
    return unseen


def move_here(store: Store, run: Run) -> Run:
    """Moves a local run to this host, and returns it.

    Raises UsageError while it may still be going on where it is.
    """
    if leases.is_driven(run, time.time()):
        raise UsageError(
            f"{run.name} is being run on {host_of(run)}. Follow it there, or stop it with: "
            + command("cancel", run.name)
        )
    if unseen := count_out_of_sight(store, run):
        raise UsageError(
            f"{run.name} has {count(unseen, 'job')} that may still be running on {host_of(run)}. "
            f"Run this there, wait until they end, or give them up with: "
            + command("cancel", run.name)
        )
    return take(store, run)


def take(store: Store, run: Run) -> Run:
    """Moves the run whatever is left on its host, whose driver can then commit no more."""
    with store.write() as connection:
        epoch = runs.get(connection, run.id).lease_epoch + 1
        cluster = socket.gethostname()
        target = run.target.removesuffix(host_of(run)) + cluster
        runs.change(
            connection, run.id, target=target, cluster=cluster, lease_holder=None, lease_epoch=epoch
        )
        return runs.get(connection, run.id)
