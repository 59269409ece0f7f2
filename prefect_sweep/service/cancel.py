"""x"""

import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Members
from prefect_sweep.backends.connect import connect
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.calls import CallState
from prefect_sweep.core.jobs.lifecycle import Stop
from prefect_sweep.core.wording import command, count
from prefect_sweep.driver.live import Live, read_live
from prefect_sweep.driver.watch import Watch
from prefect_sweep.service import hosts
from prefect_sweep.service.conclude import conclude
from prefect_sweep.store import Store, calls, holders, job_changes, leases, runs, views, workers
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.job_changes import FlowRunLink
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run


def cancel_run(
    store: Store,
    run: Run,
    numbers: Collection[int] | None,
    secrets: SecretSource,
    force: bool = False,
) -> int:
    """Cancels jobs and waits until they have left their scheduler. Returns how many there were."""
    with store.read() as connection:
        run = runs.get(connection, run.id)
    if not (run.unfinished or run.incomplete):
        return 0
    cancelled = cancel_jobs(store, run, numbers, secrets, force)
    if run.is_readable:
        conclude(store, run)
    return cancelled


def cancel_for(store: Store, links: Collection[FlowRunLink], secrets: SecretSource) -> int:
    """Cancels the jobs of some calls of one run, but for those that another call waits for."""
    with store.read() as connection:
        run = runs.get(connection, next(iter(links)).run_id)
        numbers = jobs_only_for(connection, links)
    return 0 if numbers == set() else cancel_run(store, run, numbers, secrets)


def cancel_flow_run(store: Store, flow_run_id: str, secrets: SecretSource) -> int:
    by_run: dict[int, list[FlowRunLink]] = {}
    with store.read() as connection:
        for link in job_changes.links_of_flow_run(connection, flow_run_id):
            by_run.setdefault(link.run_id, []).append(link)
    with ThreadPoolExecutor(len(by_run) or 1) as pool:
        return sum(pool.map(lambda links: cancel_for(store, links, secrets), by_run.values()))


# In seconds. Slurm by default gives a job 30 between asking it to stop and killing it.
_CANCEL_WAIT = 60.0
# How long the holder of the lease gets to stop the jobs itself. A local job has five to end.
_HOLDER_WAIT, _REMOTE_HOLDER_WAIT = 10.0, 2.0


def cancel_jobs(
    store: Store, run: Run, numbers: Collection[int] | None, secrets: SecretSource, force: bool
) -> int:
    """None stands for all jobs. Returns how many had not ended."""
    marked = _mark(store, run, numbers)
    with store.write() as connection:
        stopping = _stop_workers(connection, read_live(connection, run.id), numbers is None)
    if stopping is None:
        return marked
    try:
        _stop_now(store, run, stopping, secrets, everything=numbers is None)
    except StoreUnavailable:
        raise
    except SweepError as error:
        if not force:
            again = command("cancel", run.name, *sorted(numbers or ())[:20])
            raise SweepError(
                f"{run.name}: could not stop its jobs: {str(error).rstrip('.')}. They stay marked, "
                f"and stop at the next step or with: {again}\n"
                "If their scheduler is gone for good, add --force to give them up."
            ) from None
        with store.write() as connection:
            given_up = job_changes.give_up(connection, run.id)
        logger.bind(sweep=run.name).warning(
            "gave up {}, which may still be at {}: {}",
            count(given_up, "job"),
            run.target_label,
            error,
        )
    return marked


def jobs_only_for(connection: Connection, links: Collection[FlowRunLink]) -> set[int] | None:
    """The unfinished jobs of one run that these links wait for, and no other live call does.

    None if those are all of them.
    """
    [run_id], now = {link.run_id for link in links}, time.time()
    ids = {link.call_id for link in links}
    everyone = calls.of_run(connection, run_id)
    unfinished = set(views.unstopped_numbers(connection, run_id))
    own = calls.unfinished_jobs(connection, [call for call in everyone if call.id in ids])
    for link in links:
        if link.call_id is None:
            own |= {link.job} if link.job else unfinished
    others = [call for call in everyone if call.id not in ids and call.is_alive(now)]
    own -= calls.unfinished_jobs(connection, others)
    return None if own and own >= unfinished else own


def _mark(store: Store, run: Run, numbers: Collection[int] | None) -> int:
    with store.write() as connection:
        runs.change(connection, run.id, adapts=False)
        if numbers is None:
            adding = [
                c.id for c in calls.of_run(connection, run.id) if c.state == CallState.ENQUEUEING
            ]
            calls.change(connection, adding, error="it was cancelled while its jobs were added.")
    with store.read() as connection:
        chosen = (
            views.unfinished_numbers(connection, run.id) if numbers is None else sorted(numbers)
        )
    marked = 0
    for part in parts(chosen):
        with store.write() as connection:
            marked += job_changes.stop(connection, run.id, part, Stop.CANCEL)
    return marked


def _stop_workers(connection: Connection, live: Live, everything: bool) -> Members | None:
    """Marks those that have a job to stop. Returns all to cancel; None if nothing is to stop."""
    marked = [attempt for of in live.attempts.values() for attempt in of if attempt.stop]
    names = {attempt.worker for attempt in marked}
    staff = [worker for worker in live.workers if everything or worker.name in names]
    for worker in staff:
        workers.change(connection, worker.id, stop=True)
    unpacked = [attempt for attempt in marked if not live.is_packed(attempt)]
    if marked or staff or (everything and live):
        return live.members([*unpacked, *staff])
    return None


def _stop_now(
    store: Store, run: Run, members: Members, secrets: SecretSource, everything: bool
) -> None:
    if hosts.is_on_another_host(run):
        if _is_stopped_by_its_driver(store, run):
            return
        run = _bring_here(store, run, everything)
    backend = connect(run.backend, run.environment, secrets)
    if run.cluster not in (None, here := backend.site().cluster):
        raise Unreachable(f"they are on {run.cluster}, and this machine reaches {here}")
    # Whoever holds the lease may be suspended, and a cancel must not wait for that.
    backend.cancel(members)
    nearby = holders.is_on_this_machine(run.lease_holder or "")
    with Watch(store, run, secrets, submit=False, one_job=True) as watch:
        left = watch.wait_until_stopped(_HOLDER_WAIT if nearby else _REMOTE_HOLDER_WAIT, everything)
        if left and not run.backend.ends_with_driver:  # no other driver could see them
            watch.take_over()
        if left := watch.wait_until_stopped(_CANCEL_WAIT, everything):
            raise SweepError(str(watch.error or f"{count(left, 'job')} did not stop in time"))


def _is_stopped_by_its_driver(store: Store, run: Run) -> bool:
    deadline = time.monotonic() + _HOLDER_WAIT
    while True:
        with store.read() as connection:
            if not views.count_stopping(connection, run.id):
                return True
            driven = leases.is_driven(runs.get(connection, run.id), time.time())
        if not driven or time.monotonic() > deadline:
            return False
        time.sleep(0.2)


def _bring_here(store: Store, run: Run, everything: bool) -> Run:
    if not everything:  # the other jobs would be lost, and run again
        return hosts.move_here(store, run)
    if unseen := hosts.count_out_of_sight(store, run):
        logger.bind(sweep=run.name).warning(
            "{} may still be running on {}, where they cannot be stopped from here",
            count(unseen, "job"),
            hosts.host_of(run),
        )
    return hosts.take(store, run)
