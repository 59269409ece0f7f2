"""Changes the priority of a whole run."""

from prefect_sweep.store import Store, job_changes, runs, views
from prefect_sweep.store.parts import parts
from prefect_sweep.store.tables import jobs


def set_priority(store: Store, run_id: int, priority: int) -> None:
    """Gives all of a run's jobs this priority, also those that were appended with another."""
    with store.write() as connection:
        runs.change(connection, run_id, priority=priority)
    with store.read() as connection:
        numbers = views.numbers_where(connection, run_id, jobs.c.priority_gap != 0)
    for part in parts(numbers):
        with store.write() as connection:
            job_changes.set_priority_gap(connection, run_id, part, 0)
