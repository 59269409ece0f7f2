"""Puts a run's failed jobs back in the queue, or reads its successes' files again."""

from collections.abc import Collection, Iterator

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, State
from prefect_sweep.driver.reprocess import reprocess
from prefect_sweep.service.old_snapshots import check_against_sources
from prefect_sweep.store import Store, job_changes, runs, views
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run


def retry_jobs(store: Store, run: Run, numbers: Collection[int] | None) -> int:
    unsuccessful = [State.FAILED, State.CANCELLED]
    check_against_sources(run)
    for part in _chosen(store, run, None, UNFINISHED):
        with store.write() as connection:
            job_changes.unpark(connection, run.id, part)
    with store.write() as connection:
        runs.change(connection, run.id, adapts=True)
        runs.revise(connection, run.id)
    queued = 0
    for part in _chosen(store, run, numbers, unsuccessful):
        with store.write() as connection:
            queued += job_changes.requeue(connection, run.id, part, unsuccessful)
    return queued


def read_again(
    store: Store, run: Run, numbers: Collection[int] | None, secrets: SecretSource
) -> int:
    check_against_sources(run)
    for part in _chosen(store, run, numbers, [State.SUCCEEDED]):
        with store.write() as connection:
            runs.revise(connection, run.id)
            job_changes.mark_unread(connection, run.id, part)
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
