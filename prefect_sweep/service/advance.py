"""Moves runs on by one step, as `advance` and `--detach` do."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Thread

from loguru import logger

from prefect_sweep.backends.connect import connect
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.wording import describe_states
from prefect_sweep.driver.context import context_of
from prefect_sweep.driver.step import Driver
from prefect_sweep.service import hosts
from prefect_sweep.service.conclude import conclude
from prefect_sweep.service.old_snapshots import check_against_sources
from prefect_sweep.store import Store, leases, runs, views
from prefect_sweep.store.runs import Run


@dataclass
class Advanced:
    """What came of `advance_runs`."""

    ended: list[Run] = field(default_factory=list)  # their results have yet to be written
    errors: list[str] = field(default_factory=list)  # one for each run that had trouble


def advance_runs(store: Store, secrets: SecretSource, only: Run | None = None) -> Advanced:
    """Takes one step for each of this user's unfinished cluster runs, or for `only` one."""
    advanced = Advanced()
    if only:
        found = [only]
    else:
        with store.read() as connection:
            found = runs.open_runs(connection, runs.current_owner())
            unreadable = runs.unreadable_runs(connection, runs.current_owner())
        advanced.errors += [str(run.plan_error) for run in unreadable if run.is_active]
    targets: dict[object, list[Run]] = {}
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
    advanced.ended = _log_and_find_ended(store, found)
    return advanced


def _log_and_find_ended(store: Store, stepped: Sequence[Run]) -> list[Run]:
    """Logs how each cluster run stands. Returns the ended runs whose results nobody is writing."""
    ended = []
    for stale in stepped:
        with store.read() as connection, suppress(UsageError):  # deleted meanwhile
            run = runs.get(connection, stale.id)
            if not run.is_attached:
                logger.bind(sweep=run.name).info(describe_states(views.counts(connection, run.id)))
            if not (run.unfinished or run.finished_at or leases.is_driven(run, time.time())):
                ended.append(run)
    return ended


def step(
    store: Store, secrets: SecretSource, group: Sequence[Run], submit: bool = True
) -> list[str]:
    """Takes one step for runs that share a target. Returns a message for each that had an error."""
    first = group[0]
    errors: Mapping[int, Exception]
    try:
        context = context_of(store, first, secrets)
        driver = Driver(context, first.owner, first.target, first.cluster, patient=False)
        try:
            errors = driver.step({run.id: submit for run in group}).errors
        finally:
            with suppress(SweepError), store.impatient():
                driver.release()
    except Exception as error:  # the other targets go on
        errors = {run.id: error for run in group}
    return [f"{run.name}: {errors[run.id]}" for run in group if run.id in errors]


def catch_up(store: Store, run: Run, secrets: SecretSource) -> Run:
    """Brings a run that nobody drives up to date, without submitting, and returns it.

    Its jobs may have ended long ago; then its results are written too.
    """
    if not run.is_readable or leases.is_driven(run, time.time()) or hosts.is_on_another_host(run):
        return run
    with suppress(SweepError):  # then it stays as it was last seen
        step(store, secrets, [run], submit=False)
    with store.read() as connection:
        run = runs.get(connection, run.id)
    if not (run.unfinished or run.finished_at):
        conclude(store, run)
    return run
