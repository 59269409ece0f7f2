"""Cancels jobs, and waits until their scheduler has let go of them.

The jobs are first marked in the store, so that any driver would stop them at its next step, even if
this process dies. Then their scheduler is told at once. The holder of the run's lease gets a few
seconds to record their end, after which this process takes the run over and does that itself.
"""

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
from prefect_sweep.store import (
    Store,
    calls,
    flow_run_links,
    holders,
    job_changes,
    leases,
    runs,
    views,
    workers,
)
from prefect_sweep.store.faults import StoreUnavailable
from prefect_sweep.store.flow_run_links import FlowRunLink
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run

# In seconds. Slurm by default gives a job 30 between asking it to stop and killing it.
_CANCEL_WAIT = 60.0
# How long the holder of the lease gets to stop the jobs itself. A local job has five to end.
_HOLDER_WAIT = 10.0
# The same for a cluster's run whose holder is on another machine, and may have died unnoticed.
_REMOTE_HOLDER_WAIT = 2.0


def cancel_flow_run(store: Store, flow_run_id: str, secrets: SecretSource) -> int:
    """Cancels the jobs that a Prefect flow run waits for, in all its runs. Returns how many."""
    by_run: dict[int, list[FlowRunLink]] = {}
    with store.read() as connection:
        for link in flow_run_links.of_flow_run(connection, flow_run_id):
            by_run.setdefault(link.run_id, []).append(link)
    with ThreadPoolExecutor(max(1, len(by_run))) as threads:
        return sum(threads.map(lambda links: cancel_calls(store, links, secrets), by_run.values()))


def cancel_calls(store: Store, links: Collection[FlowRunLink], secrets: SecretSource) -> int:
    """Cancels the jobs of some calls of one run, but for those that another call waits for.

    Returns how many, without those that an earlier cancel has marked and counted.
    """
    with store.read() as connection:
        run = runs.get(connection, next(iter(links)).run_id)
        going_on = set(views.unstopped_numbers(connection, run.id))
        own = _jobs_only_for(connection, run.id, links, going_on)
    if not own:
        return 0
    if newly := len(own & going_on):
        # Said now, since Prefect may end this process before they have stopped.
        logger.bind(sweep=run.name).info("cancelling {}", count(newly, "job"))
    cancel_run(store, run, None if own >= going_on else own, secrets)
    return newly


def cancel_task_run(store: Store, task_run_id: str, secrets: SecretSource) -> int:
    """Cancels the job that a task run is linked to, unless another call waits for it.

    Returns how many jobs that were. Even if it is the only one, the run itself is not cancelled:
    the other tasks of a flow go on, and may be adding their jobs at this moment.
    """
    with store.read() as connection:
        links = flow_run_links.of_flow_run(connection, task_run_id)
        if not links:
            return 0
        latest = max(links, key=lambda link: link.call_id or 0)  # each try has made a call
        run = runs.get(connection, latest.run_id)
        own = _jobs_only_for(connection, run.id, [latest], going_on=set())
    return cancel_run(store, run, own, secrets) if own else 0


def _jobs_only_for(
    connection: Connection, run_id: int, links: Collection[FlowRunLink], going_on: set[int]
) -> set[int]:
    """The unfinished jobs that these links wait for, and no other live call does.

    A link from before calls were recorded may stand for all jobs that are `going_on`.
    """
    now = time.time()
    ids = {link.call_id for link in links}
    all_calls = calls.of_run(connection, run_id)
    own = calls.unfinished_jobs(connection, [call for call in all_calls if call.id in ids])
    for link in links:
        if link.call_id is None:
            own |= {link.job} if link.job else going_on
    others = [call for call in all_calls if call.id not in ids and call.is_alive(now)]
    return own - calls.unfinished_jobs(connection, others)


def cancel_run(
    store: Store,
    run: Run,
    numbers: Collection[int] | None,
    secrets: SecretSource,
    force: bool = False,
) -> int:
    """Cancels these jobs, or all for None, and waits until they have left their scheduler.

    Returns how many had not ended. Raises SweepError if they cannot be stopped, unless `force` is
    set: then they are recorded as cancelled all the same.
    """
    with store.read() as connection:
        run = runs.get(connection, run.id)
    if not (run.unfinished or run.incomplete):
        return 0
    marked = _mark_jobs(store, run, numbers)
    with store.write() as connection:
        stopping = _mark_workers(connection, read_live(connection, run.id), numbers is None)
    if stopping is not None:
        try:
            _stop_now(store, run, stopping, secrets, everything=numbers is None)
        except StoreUnavailable:
            raise
        except SweepError as error:
            if not force:
                raise _not_stopped(run, numbers, error) from None
            _give_up(store, run, error)
    if run.is_readable:
        conclude(store, run)
    return marked


def _mark_jobs(store: Store, run: Run, numbers: Collection[int] | None) -> int:
    """Cancels the waiting jobs and marks the others to stop. Returns how many in all.

    First it sees to it that no review, and for a whole run no call, goes on adding jobs.
    """
    with store.write() as connection:
        runs.change(connection, run.id, adapts=False)
        if numbers is None:
            all_calls = calls.of_run(connection, run.id)
            adding = [call.id for call in all_calls if call.state == CallState.ENQUEUEING]
            calls.change(connection, adding, error="it was cancelled while its jobs were added.")
    if numbers is None:
        with store.read() as connection:
            numbers = views.unfinished_numbers(connection, run.id)
    marked = 0
    for part in parts(sorted(numbers)):
        with store.write() as connection:
            marked += job_changes.stop(connection, run.id, part, Stop.CANCEL)
    return marked


def _mark_workers(connection: Connection, live: Live, everything: bool) -> Members | None:
    """Marks the workers that have a job to stop or, with `everything`, all workers.

    Returns what to cancel at the scheduler: those workers, and the marked jobs that are not packed.
    That can be empty while there are still packed jobs to end. None means that nothing is to stop.
    """
    marked = [attempt for batch in live.attempts.values() for attempt in batch if attempt.stop]
    names = {attempt.worker for attempt in marked}
    to_stop = [worker for worker in live.workers if everything or worker.name in names]
    for worker in to_stop:
        workers.change(connection, worker.id, stop=True)
    unpacked = [attempt for attempt in marked if not live.is_packed(attempt)]
    if marked or to_stop or (everything and live):
        return live.members([*unpacked, *to_stop])
    return None


def _stop_now(
    store: Store, run: Run, members: Members, secrets: SecretSource, everything: bool
) -> None:
    """Cancels these members at their scheduler, and waits until the store shows their end.

    Raises SweepError if the scheduler is out of reach, or they do not stop in time.
    """
    if hosts.is_on_another_host(run):
        if _wait_for_its_driver(store, run):
            return
        run = _bring_here(store, run, everything)
    backend = connect(run.backend, run.environment, secrets)
    here = backend.site().cluster
    if run.cluster is not None and run.cluster != here:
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


def _wait_for_its_driver(store: Store, run: Run) -> bool:
    """Waits a little for the run's own driver, if it has one. Returns whether nothing is left."""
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
    """Moves a local run of another host to this one, so that its jobs can be ended here."""
    if not everything:  # the other jobs would be lost, and run again
        return hosts.move_here(store, run)
    if unseen := hosts.count_out_of_sight(store, run):
        logger.bind(sweep=run.name).warning(
            "{} may still be running on {}, where they cannot be stopped from here",
            count(unseen, "job"),
            hosts.host_of(run),
        )
    return hosts.take(store, run)


def _not_stopped(run: Run, numbers: Collection[int] | None, error: SweepError) -> SweepError:
    again = command("cancel", run.name, *sorted(numbers or ())[:20])
    return SweepError(
        f"{run.name}: could not stop its jobs: {str(error).rstrip('.')}. They stay marked, "
        f"and stop at the next step or with: {again}\n"
        "If their scheduler is gone for good, add --force to give them up."
    )


def _give_up(store: Store, run: Run, error: SweepError) -> None:
    """Records the marked jobs as cancelled without their scheduler's word, and warns of that."""
    with store.write() as connection:
        given_up = job_changes.give_up(connection, run.id)
    logger.bind(sweep=run.name).warning(
        "gave up {}, which may still be at {}: {}", count(given_up, "job"), run.target_label, error
    )
