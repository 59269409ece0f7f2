"""Checks a snapshot from release 0.1, which has no manifest, when no `run` has done that."""

from contextlib import suppress
from pathlib import Path

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.files import input_files
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import layout, snapshot
from prefect_sweep.planning.paths import PathResolver
from prefect_sweep.settings import read_settings
from prefect_sweep.store.runs import Run


def check_against_sources(run: Run) -> None:
    """Mends the snapshot and gives it a manifest, if the spec's inputs are still what they were.

    Otherwise nothing says what it should hold, and it is used as it is.
    """
    if not (run.inputs and run.spec_path and snapshot.is_unchecked(run.directory, run.inputs)):
        return
    directory = Path(run.directory)
    ours = [read_settings().home, directory.parent, directory.parent.parent]
    entries = []
    with suppress(SpecIssue):
        paths = PathResolver(run.backend, Path(run.spec_path).parent, offline=True)
        entries = paths.inputs(run.plan, ours)
    with writing_to(directory):
        if input_files.digest(entries) == run.inputs:
            snapshot.save(entries, layout.inputs_directory(directory, run.inputs))
