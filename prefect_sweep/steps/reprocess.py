"""Reads the kept files of finished jobs again, without running anything."""

from collections.abc import Collection

from sqlalchemy import Connection

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.expansion import Recipe
from prefect_sweep.core.lifecycle import State
from prefect_sweep.node.outputs import has_outputs
from prefect_sweep.steps.read_again import read_again
from prefect_sweep.store import requests, results
from prefect_sweep.store.runs import Run


def reprocess(
    connection: Connection, run: Run, numbers: Collection[int] | None, secrets: SecretSource
) -> int:
    """Jobs whose files or outputs are gone go back in the queue. Returns how many did."""
    incomplete = []
    for success in results.successes(connection, run.id, numbers):
        recipe = Recipe.decode(success.recipe)
        if has_outputs(recipe, success.directory):
            readings = read_again(run, success, secrets)
            results.replace_metrics(connection, success, readings.values, readings.message)
            results.replace_regions(connection, success, readings.regions)
        else:
            incomplete.append(success.job)
    return requests.requeue(connection, run.id, incomplete, [State.SUCCEEDED])
