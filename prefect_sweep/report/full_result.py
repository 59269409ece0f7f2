"""Reads a run's result for a Python caller, with each point's jobs and the way to its objects."""

import json
from collections import defaultdict

from sqlalchemy import Connection

from prefect_sweep.core.analysis.groups import key_of
from prefect_sweep.core.results import JobResult, PointDetails, SweepResult
from prefect_sweep.core.values import decode_parameters, plain
from prefect_sweep.store import results, views
from prefect_sweep.store.runs import Run
from prefect_sweep.store.tables import points

# A flow's result has its jobs only up to this many. Reading more would hold up its end.
MOST_JOBS_OF_A_FLOW = 50_000


def read_full_result(connection: Connection, run: Run, most_jobs: int | None = None) -> SweepResult:
    """As `results.read`, with the details of its points unless it has more than `most_jobs`."""
    result = results.read(connection, run)
    result.attach(run.plan_json)
    if most_jobs is not None and sum(result.counts.values()) > most_jobs:
        return result
    jobs: dict[str, list[JobResult]] = defaultdict(list)
    for job in views.list_jobs(connection, run.id, call=run.pinned_call):
        jobs[key_of(job.parameters)].append(job)
    details = {}
    query = views.points_of(run.id, run.pinned_call).add_columns(points.c.recipe)
    for _, text, recipe in connection.execute(query):
        values = decode_parameters(text)
        key = key_of(plain(values))
        manifest = json.loads(recipe).get("manifest", {}) if run.plan.function else None
        details[key] = PointDetails(jobs[key], values, run.directory, manifest)
    for point in result.points:
        point.attach(details[key_of(point.parameters)])
    return result
