"""Reads the metrics of a job that succeeded earlier, from the files that it left."""

from functools import partial

from prefect_sweep.backends.environment import SecretSource, redact
from prefect_sweep.core.expansion import Recipe
from prefect_sweep.node.readings import Readings, read_metrics
from prefect_sweep.store.results import Success
from prefect_sweep.store.runs import Run


def read_again(run: Run, success: Success, secrets: SecretSource) -> Readings:
    hide = partial(redact, spec=run.spec, source=secrets)
    return read_metrics(run.spec, Recipe.decode(success.recipe), success.directory, hide)
