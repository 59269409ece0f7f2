"""Gives a run in a copied home the directory that `store/relocation.py` has chosen for it."""

from pathlib import Path

from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import ownership, snapshot
from prefect_sweep.store import Store, views
from prefect_sweep.store.runs import Run


def make_own_directory(store: Store, run: Run) -> None:
    """Copies the snapshots of the run's inputs into its new directory, and marks that as ours.

    The mark comes last, so that this is repeated if it is interrupted.
    """
    with store.read() as connection:
        earlier = {*run.borrowed, *views.directories(connection, run.id)} - {run.directory}
    with writing_to(run.directory):
        for root in earlier:
            snapshot.copy_all_of(root, run.directory)
        ownership.create(Path(run.directory))
