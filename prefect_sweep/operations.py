"""What users do to sweeps that are in the store: advance, cancel, retry, conclude, delete."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Thread

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends import connect, mirror_of
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.backend_config import ssh_of
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.lifecycle import UNFINISHED, State
from prefect_sweep.core.wording import command, describe
from prefect_sweep.driver import Driver
from prefect_sweep.filesystem import writing_to
from prefect_sweep.node import layout, ownership
from prefect_sweep.pylhc.layout import publish
from prefect_sweep.service import hosts
from prefect_sweep.service.cancelling import cancel_jobs, jobs_only_for
from prefect_sweep.service.old_snapshots import check_against_sources
from prefect_sweep.steps import world_of
from prefect_sweep.steps.reprocess import reprocess
from prefect_sweep.steps.review import review
from prefect_sweep.store import (
    Store,
    calls,
    merge,
    requests,
    results,
    runs,
    single_jobs,
    views,
)
from prefect_sweep.store.parts import parts
from prefect_sweep.store.requests import FlowRunLink
from prefect_sweep.store.runs import Run


@dataclass
class Advanced:
    ended: list[Run] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def conclude(store: Store, run: Run) -> None:
    review(store, run.id)
    results.write(store, run.id, time.time())
    with store.read() as connection:
        run = runs.get(connection, run.id)
    if (folders := run.spec.job_folders) and not run.unfinished:
        publish(store, run, folders)


def advance(store: Store, secrets: SecretSource, only: Run | None = None) -> Advanced:
    """One step for each of this user's unfinished cluster runs, or for only one."""
    with store.read() as connection:
        found = [only] if only else runs.open_runs(connection, runs.current_owner())
        unreadable = [] if only else runs.unreadable_runs(connection, runs.current_owner())
    targets: dict[object, list[Run]] = {}
    advanced = Advanced(errors=[str(run.unreadable()) for run in unreadable if run.is_active])
    for run in found:
        if run.unfinished and not run.is_attached:
            try:
                check_against_sources(run)
                backend = connect(run.backend, run.environment, secrets)
                targets.setdefault((backend, run.cluster), []).append(run)
            except SweepError as error:
                advanced.errors.append(f"{run.name}: {error}")

    def step_target(group: Sequence[Run]) -> None:
        advanced.errors.extend(step(store, secrets, group))

    # A thread for each target, so that a scheduler that hangs delays no other. Ctrl-C does not
    # wait for them, since a step that is cut off loses nothing.
    threads = [Thread(target=step_target, args=[group], daemon=True) for group in targets.values()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for stale in found:
        with store.read() as connection, suppress(UsageError):  # deleted meanwhile
            run, counts = runs.get(connection, stale.id), views.counts(connection, stale.id)
            if not run.is_attached:
                logger.bind(sweep=run.name).info(describe(counts))
            if not (run.unfinished or run.finished_at or runs.is_driven(run, time.time())):
                advanced.ended.append(run)
    return advanced


def step(
    store: Store, secrets: SecretSource, group: Sequence[Run], submit: bool = True
) -> list[str]:
    first = group[0]
    errors: Mapping[int, Exception]
    try:
        world = world_of(store, first, secrets)
        driver = Driver(world, first.owner, first.target, first.cluster, patient=False)
        try:
            errors = driver.step({run.id: submit for run in group}).errors
        finally:
            with suppress(SweepError), store.impatient():
                driver.release()
    except Exception as error:  # the other targets go on
        errors = {run.id: error for run in group}
    return [f"{run.name}: {errors[run.id]}" for run in group if run.id in errors]


def catch_up(store: Store, run: Run, secrets: SecretSource) -> Run:
    """Looks at a run that nobody drives, and submits nothing. It may have ended long ago."""
    if not run.is_readable or runs.is_driven(run, time.time()) or hosts.is_on_another_host(run):
        return run
    with suppress(SweepError):  # then it stays as it was last seen
        step(store, secrets, [run], submit=False)
    with store.read() as connection:
        run = runs.get(connection, run.id)
    if not (run.unfinished or run.finished_at):
        conclude(store, run)
    return run


def cancel(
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
    return 0 if numbers == set() else cancel(store, run, numbers, secrets)


def cancel_flow_run(store: Store, flow_run_id: str, secrets: SecretSource) -> int:
    by_run: dict[int, list[FlowRunLink]] = {}
    with store.read() as connection:
        for link in requests.links_of_flow_run(connection, flow_run_id):
            by_run.setdefault(link.run_id, []).append(link)
    with ThreadPoolExecutor(len(by_run) or 1) as pool:
        return sum(pool.map(lambda links: cancel_for(store, links, secrets), by_run.values()))


def retry(store: Store, run: Run, numbers: Collection[int] | None) -> int:
    unsuccessful = [State.FAILED, State.CANCELLED]
    check_against_sources(run)
    for part in _chosen(store, run, None, UNFINISHED):
        with store.write() as connection:
            requests.unpark(connection, run.id, part)
    with store.write() as connection:
        runs.change(connection, run.id, adapts=True)
        runs.revise(connection, run.id)
    queued = 0
    for part in _chosen(store, run, numbers, unsuccessful):
        with store.write() as connection:
            queued += requests.requeue(connection, run.id, part, unsuccessful)
    return queued


def read_again(
    store: Store, run: Run, numbers: Collection[int] | None, secrets: SecretSource
) -> int:
    check_against_sources(run)
    for part in _chosen(store, run, numbers, [State.SUCCEEDED]):
        with store.write() as connection:
            runs.revise(connection, run.id)
            requests.mark_unread(connection, run.id, part)
    return reprocess(store, run.id, secrets, requeue=True)


def _chosen(
    store: Store, run: Run, numbers: Collection[int] | None, states: Collection[State]
) -> Iterator[list[int]]:
    with store.read() as connection:
        found = views.current_numbers(connection, run.id, states)
        current = views.current_numbers(connection, run.id, list(State)) if numbers else []
    if dropped := set(numbers or ()) - set(current):
        raise UsageError(
            f"job {min(dropped)} is not among the points that {run.name} was last run with; "
            "repeat the call that asked for it"
        )
    return parts(found if numbers is None else (number for number in found if number in numbers))


def directories_of(store: Store, sweep_runs: Sequence[Run]) -> list[Path]:
    """The directories that deleting these runs would remove: our own, that carry our mark."""
    with store.read() as connection:
        roots = {
            root
            for run in sweep_runs
            for root in (run.directory, *views.directories(connection, run.id))
            if root not in run.borrowed
        }
    paths = {path for root in map(Path, roots) for path in (root, root.with_name(layout.DRY_RUN))}
    return sorted(filter(ownership.is_ours, paths))


def remote_directories_of(store: Store, sweep_runs: Sequence[Run]) -> dict[str, Run]:
    with store.read() as connection:
        return {
            remote: run
            for run in sweep_runs
            for remote in views.directories(connection, run.id).values()
            if remote and remote not in run.borrowed
        }


def refuse_active(sweep_runs: Sequence[Run]) -> None:
    for run in sweep_runs:
        if run.is_active:
            raise SweepError(
                f"{run.name} has unfinished jobs. Cancel them first: {command('cancel', run.name)}"
            )


def delete(store: Store, sweep_runs: Sequence[Run], keep_remote: bool = False) -> None:
    """The files go first, so that an interrupted delete can be repeated."""
    with store.read() as connection:
        refuse_active([runs.get(connection, run.id) for run in sweep_runs])
    remote_directories = {} if keep_remote else remote_directories_of(store, sweep_runs)
    for remote, run in remote_directories.items():
        try:
            if ssh := ssh_of(run.backend):
                mirror_of(ssh).remove(remote)
        except SweepError as error:
            raise SweepError(
                f"{error}\nTo leave {remote} where it is, add --keep-remote."
            ) from None
    for directory in directories_of(store, sweep_runs):
        with writing_to(directory):
            ownership.remove(directory)
        with suppress(OSError):  # the sweep's own directory, if that is empty now
            directory.parent.rmdir()
    for run in sweep_runs:
        _remove_from_store(store, run)
        for borrowed in run.borrowed:
            logger.bind(sweep=run.name).info(
                "left {}, which belongs to the home that this one was copied from", borrowed
            )


def _remove_from_store(store: Store, run: Run) -> None:
    with store.read() as connection:
        numbers = views.numbers_where(connection, run.id)
        point_ids = merge.point_ids(connection, run.id)

    @contextmanager
    def removing() -> Iterator[Connection]:
        with store.write() as connection:
            refuse_active([runs.get(connection, run.id)])
            waiting = [call.id for call in calls.of_run(connection, run.id)]
            calls.change(connection, waiting, error="the sweep was deleted.")
            runs.change(connection, run.id, incomplete=True)
            yield connection

    for part in parts(numbers):
        with removing() as connection:
            merge.remove_jobs(connection, run.id, part)
    for part in parts(point_ids):
        with removing() as connection:
            merge.remove_points(connection, part)
    with removing() as connection:
        runs.remove(connection, run.id)
        single_jobs.forget_sweep(connection, run.owner, run.name)
