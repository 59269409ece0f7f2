"""Puts a run's failed jobs back in the queue, or reads its successes' files again."""

from collections.abc import Collection, Iterator

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import UNFINISHED, UNSUCCESSFUL, State
from prefect_sweep.driver.reprocess import reprocess
from prefect_sweep.service.old_snapshots import check_against_sources
from prefect_sweep.store import Store, job_changes, runs, views
from prefect_sweep.store.parts import parts
from prefect_sweep.store.runs import Run


def retry_jobs(store: Store, run: Run, numbers: Collection[int] | None) -> int:
    """Queues the failed and cancelled among these jobs, or among all. Returns how many.

    Jobs that an interrupted call has parked may start again too.
    """
    check_against_sources(run)
    for part in _chosen(store, run, None, UNFINISHED):
        with store.write() as connection:
            job_changes.unpark(connection, run.id, part)
    with store.write() as connection:
        runs.change(connection, run.id, adapts=True)
        runs.revise(connection, run.id)
    queued = 0
    for part in _chosen(store, run, numbers, UNSUCCESSFUL):
        with store.write() as connection:
            queued += job_changes.requeue(connection, run.id, part, UNSUCCESSFUL)
    return queued


def read_again(
    store: Store, run: Run, numbers: Collection[int] | None, secrets: SecretSource
) -> int:
    """Reads the files of these succeeded jobs, or of all, again.

    Jobs whose files are gone are queued. Returns how many those are.
    """
    check_against_sources(run)
    for part in _chosen(store, run, numbers, [State.SUCCEEDED]):
        with store.write() as connection:
            runs.revise(connection, run.id)
            job_changes.mark_unread(connection, run.id, part)
    return reprocess(store, run.id, secrets, requeue=True, on_request=True)


def _chosen(
    store: Store, run: Run, numbers: Collection[int] | None, states: Collection[State]
) -> Iterator[list[int]]:
    """The numbers of the current jobs in these states, in parts; only of `numbers`, if given.

    Raises UsageError if one of `numbers` is not a current job.
    """
    with store.read() as connection:
        found = views.current_numbers(connection, run.id, states)
        current = views.current_numbers(connection, run.id, list(State)) if numbers else []
    if dropped := set(numbers or ()) - set(current):
        raise UsageError(
            f"job {min(dropped)} is not among the points that {run.name} was last run with; "
            "repeat the call that asked for it"
        )
    return parts(found if numbers is None else (number for number in found if number in numbers))
