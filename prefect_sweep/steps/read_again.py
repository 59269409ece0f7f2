"""Reads the metrics of a job that succeeded earlier, from the files that it left."""

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.backends.fingerprints import Masks
from prefect_sweep.core.expansion import Recipe
from prefect_sweep.node.readings import Readings, read_metrics
from prefect_sweep.store.results import Success
from prefect_sweep.store.runs import Run


def read_again(run: Run, success: Success, secrets: SecretSource) -> Readings:
    mask = Masks(run.spec, secrets).of(success.root, success.token, success.worker)
    return read_metrics(run.spec, Recipe.decode(success.recipe), success.directory, mask)
