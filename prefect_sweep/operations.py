"""What users do to sweeps that are in the store: advance, cancel, retry, conclude, delete."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends import connect, mirror_of
from prefect_sweep.backends.base import Members, Unreachable
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.backend_config import ssh_of
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.lifecycle import State, Stop
from prefect_sweep.core.wording import command, count, describe
from prefect_sweep.driver import Driver
from prefect_sweep.filesystem import writing_to
from prefect_sweep.node import layout, ownership
from prefect_sweep.pylhc.layout import publish
from prefect_sweep.steps import world_of
from prefect_sweep.steps.live import Live, read_live
from prefect_sweep.steps.reprocess import reprocess
from prefect_sweep.steps.review import review
from prefect_sweep.store import Store, requests, results, runs, single_jobs, views, workers
from prefect_sweep.store.runs import Run
from prefect_sweep.watch import Watch

# Slurm by default gives a job 30 seconds between asking it to stop and killing it.
_CANCEL_WAIT = 60.0


@dataclass
class Advanced:
    ended: list[Run] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def conclude(store: Store, run: Run) -> None:
    review(store, run.id)
    with store.write() as connection:
        results.write(connection, run.id, time.time())
        run = runs.get(connection, run.id)
    if (folders := run.spec.job_folders) and not run.unfinished:
        publish(store, run, folders)


def advance(store: Store, secrets: SecretSource, only: Run | None = None) -> Advanced:
    """One step for each of this user's unfinished cluster runs, or for only one."""
    with store.read() as connection:
        found = [only] if only else runs.open_runs(connection, runs.current_owner())
    targets: dict[object, list[Run]] = {}
    advanced = Advanced()
    for run in found:
        if run.unfinished and not run.is_attached:
            try:
                backend = connect(run.backend, run.environment, secrets)
                targets.setdefault((backend, run.cluster), []).append(run)
            except SweepError as error:
                advanced.errors.append(f"{run.name}: {error}")
    # A thread for each target, so that a scheduler that hangs delays no other.
    with ThreadPoolExecutor(len(targets) or 1) as pool:
        for errors in pool.map(partial(step, store, secrets), targets.values()):
            advanced.errors += errors
    for stale in found:
        with store.read() as connection, suppress(UsageError):  # deleted meanwhile
            run, counts = runs.get(connection, stale.id), views.counts(connection, stale.id)
            if not run.is_attached:
                logger.bind(sweep=run.name).info(describe(counts))
            if not (run.unfinished or run.finished_at or runs.is_driven(run, time.time())):
                advanced.ended.append(run)
    return advanced


def step(store: Store, secrets: SecretSource, group: Sequence[Run]) -> list[str]:
    first = group[0]
    world = world_of(store, first, secrets)
    driver = Driver(world, first.owner, first.target, first.cluster, patient=False)
    try:
        errors = driver.step({run.id: True for run in group}).errors
    except SweepError as error:
        errors = {run.id: error for run in group}
    finally:
        with suppress(SweepError):
            driver.release()
    return [f"{run.name}: {errors[run.id]}" for run in group if run.id in errors]


def cancel(store: Store, run: Run, numbers: Collection[int] | None, secrets: SecretSource) -> int:
    """Cancels jobs and waits until they have left their scheduler. Returns how many there were."""
    with store.read() as connection:
        if not runs.get(connection, run.id).unfinished:
            return 0
    with store.write() as connection:
        runs.change(connection, run.id, adapts=False)
        marked = requests.stop(connection, run.id, numbers, Stop.CANCEL)
        stopping = _stop_workers(connection, read_live(connection, run.id), numbers is None)
    if stopping is not None:
        _stop_now(store, run, stopping, secrets)
    conclude(store, run)
    return marked


def _stop_workers(connection: Connection, live: Live, everything: bool) -> Members | None:
    """Marks those that have a job to stop. Returns all to cancel; None if nothing is to stop."""
    marked = [attempt for of in live.attempts.values() for attempt in of if attempt.stop]
    names = {attempt.worker for attempt in marked}
    staff = [worker for worker in live.workers if everything or worker.name in names]
    for worker in staff:
        workers.change(connection, worker.id, stop=True)
    unpacked = [attempt for attempt in marked if not live.is_packed(attempt)]
    return live.members([*unpacked, *staff]) if marked or staff else None


def _stop_now(store: Store, run: Run, members: Members, secrets: SecretSource) -> None:
    later = f"They stay marked, and stop at the next step or with: {command('cancel', run.name)}"
    backend = connect(run.backend, run.environment, secrets)
    try:
        if run.cluster not in (None, here := backend.site().cluster):
            raise Unreachable(f"they are on {run.cluster}, and this machine reaches {here}")
        # Whoever holds the lease may be suspended, and a cancel must not wait for that.
        backend.cancel(members)
    except Unreachable as error:
        raise SweepError(f"{run.name}: could not stop its jobs: {error}. {later}") from None
    with Watch(store, run, secrets, submit=False, one_job=True) as watch:
        if left := watch.wait_until_stopped(_CANCEL_WAIT):
            raise SweepError(f"{run.name}: {count(left, 'job')} did not stop in time. {later}")


def cancel_flow_run(store: Store, flow_run_id: str, secrets: SecretSource) -> int:
    with store.read() as connection:
        linked = requests.jobs_of_flow_run(connection, flow_run_id)
        found = [runs.get(connection, run_id) for run_id in linked]
    with ThreadPoolExecutor(len(found) or 1) as pool:
        return sum(pool.map(lambda run: cancel(store, run, linked[run.id], secrets), found))


def retry(store: Store, run: Run, numbers: Collection[int] | None) -> int:
    with store.write() as connection:
        runs.change(connection, run.id, adapts=True)
        return requests.requeue(connection, run.id, numbers, [State.FAILED, State.CANCELLED])


def read_again(
    store: Store, run: Run, numbers: Collection[int] | None, secrets: SecretSource
) -> int:
    with store.write() as connection:
        return reprocess(connection, run, numbers, secrets)


def directories_of(store: Store, sweep_runs: Sequence[Run]) -> list[Path]:
    """The directories that deleting these runs would remove: only ones that carry our mark."""
    with store.read() as connection:
        roots = {
            r for run in sweep_runs for r in (run.directory, *views.directories(connection, run.id))
        }
    paths = {path for root in map(Path, roots) for path in (root, root.with_name(layout.DRY_RUN))}
    return sorted(filter(ownership.is_ours, paths))


def remote_directories_of(store: Store, sweep_runs: Sequence[Run]) -> dict[str, Run]:
    with store.read() as connection:
        return {
            remote: run
            for run in sweep_runs
            for remote in views.directories(connection, run.id).values()
            if remote
        }


def refuse_unfinished(sweep_runs: Sequence[Run]) -> None:
    for run in sweep_runs:
        if run.unfinished:
            raise SweepError(
                f"{run.name} has unfinished jobs. Cancel them first: {command('cancel', run.name)}"
            )


def delete(store: Store, sweep_runs: Sequence[Run], keep_remote: bool = False) -> None:
    """The files go first, so that an interrupted delete can be repeated."""
    with store.read() as connection:
        refuse_unfinished([runs.get(connection, run.id) for run in sweep_runs])
    for remote, run in remote_directories_of(store, sweep_runs).items():
        if not keep_remote and (ssh := ssh_of(run.backend)):
            mirror_of(ssh).remove(remote)
    for directory in directories_of(store, sweep_runs):
        with writing_to(directory):
            ownership.remove(directory)
        with suppress(OSError):  # the sweep's own directory, if that is empty now
            directory.parent.rmdir()
    with store.write() as connection:
        refuse_unfinished([runs.get(connection, run.id) for run in sweep_runs])
        for run in sweep_runs:
            runs.remove(connection, run.id)
            single_jobs.forget_sweep(connection, run.owner, run.name)
