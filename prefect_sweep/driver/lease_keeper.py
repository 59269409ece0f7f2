"""Holds the leases under which one driver at a time works on a run.

A lease names its holder and has an *epoch*, which goes up whenever the holder changes. The driver
passes its epoch to every commit, and the store refuses a stale one with `LeaseLost`. So a driver
that was suspended, and wakes after another has taken over, can change nothing.
"""

import math
from collections.abc import Collection

from loguru import logger

from prefect_sweep.core.units import format_duration, parse_wait
from prefect_sweep.store import Store, holders, leases, queue, runs
from prefect_sweep.store.holders import LEASE_SECONDS
from prefect_sweep.store.runs import LeaseLost, Run

# In seconds. A clock that goes back by more than this has been set.
CLOCK_SLACK = 5.0


class LeaseKeeper:
    """The leases of one driver. `run_id in keeper` says whether it believes that it holds one."""

    def __init__(self, store: Store) -> None:
        self.taking_over: set[int] = set()  # runs whose lease is to be taken from a live holder
        self._store = store
        self._holder = holders.new_name()
        self._epochs: dict[int, int] = {}  # by run
        self._told_of_holder: set[int] = set()

    def __contains__(self, run_id: int) -> bool:
        return run_id in self._epochs

    def epoch(self, run_id: int) -> int:
        """The epoch that a commit to this run must give. Raises LeaseLost if there is none."""
        if run_id not in self._epochs:
            raise LeaseLost
        return self._epochs[run_id]

    def hold(self, run: Run, cluster: str | None, now: float) -> bool:
        """Takes the run's lease, or renews it when half has run out. False if another has it.

        The same commit stores the cluster's name, once that is known, and mends the run's stored
        times if the clock has been set back.
        """
        left = run.lease_until - now
        clock_set_back = left > LEASE_SECONDS + CLOCK_SLACK
        needs_commit = left <= LEASE_SECONDS / 2 or clock_set_back or run.cluster != cluster
        if run.lease_holder == self._holder:
            if run.id in self._epochs and not needs_commit:
                return True
        elif run.id not in self.taking_over and leases.is_driven(run, now):
            self._tell_of_holder(run, left)
            return False
        with self._store.write() as connection:
            epoch = leases.take_lease(connection, run, self._holder, now)
            if epoch is None:
                return False
            if run.cluster != cluster:
                runs.change(connection, run.id, cluster=cluster)
            if clock_set_back:
                runs.revise(connection, run.id)
                queue.pull_back_times(connection, run.id, now, parse_wait(run.plan.retries.delay))
        self._epochs[run.id] = epoch
        return True

    def forget(self, run_id: int) -> None:
        """Drops a lease that another driver has taken."""
        self._epochs.pop(run_id, None)

    def release_all_but(self, kept: Collection[int]) -> None:
        for run_id in self._epochs.keys() - set(kept):
            with self._store.write() as connection:
                leases.release_lease(connection, run_id, self._epochs.pop(run_id))

    def _tell_of_holder(self, run: Run, left: float) -> None:
        """Says once that another machine has the lease, or the wait would look like a hang."""
        holder = run.lease_holder or ""
        if run.id not in self._told_of_holder and not holders.is_on_this_machine(holder):
            self._told_of_holder.add(run.id)
            logger.bind(sweep=run.name).info(
                "a process on {} drives it; if that has died, it can be taken over in {}",
                holders.host_of(holder),
                format_duration(math.ceil(left)),
            )
