"""Reads the files of succeeded jobs again, after an edit has changed how they are to be read.

The edit only marks such jobs as *unread*. They are read here, outside the store's write lock and a
few at a time, so a kill leaves the rest marked for the next driver.
"""

import math
import time
from collections.abc import Sequence
from functools import cache

from loguru import logger
from sqlalchemy import Connection

from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.core.jobs.lifecycle import Cause, State, failure
from prefect_sweep.core.wording import count
from prefect_sweep.node.metrics import Metrics, read_metrics
from prefect_sweep.node.outputs import have_outputs
from prefect_sweep.node.purged import is_purged, is_trimmed
from prefect_sweep.store import Store, job_changes, queue, results, runs
from prefect_sweep.store.results import Success
from prefect_sweep.store.runs import Run

_AT_ONCE = 200
_GONE = failure(Cause.MISSING_OUTPUT, "its files are gone, or lack one of `outputs`", 0)


def read_again(run: Run, success: Success, secrets: SecretSource) -> Metrics:
    """Reads the metrics of a job that succeeded earlier, from the files that it left."""
    mask = Masks(run.plan, secrets).of(success.root, success.token, success.worker)
    return read_metrics(run.plan, success.own_recipe, success.directory, mask)


def reprocess(
    store: Store,
    run_id: int,
    secrets: SecretSource,
    *,
    requeue: bool,
    seconds: float = math.inf,
    on_request: bool = False,
) -> int:
    """Reads unread jobs for about this long. Returns how many of them lacked their outputs.

    Those go back in the queue or, without `requeue`, fail. But a job whose files would be read just
    as they were before keeps its numbers, unless the user has asked for this `on_request`.
    """
    secrets = cache(secrets)  # a block takes a call to Prefect
    deadline, lacking = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        with store.read() as connection:
            if not (unread := results.unread_successes(connection, run_id, _AT_ONCE)):
                break
            run = runs.get(connection, run_id)
        found = _read(run, unread, secrets, deadline)
        with store.write() as connection:
            lacking += _store(connection, run, found, requeue, on_request)
    if lacking and requeue:
        why = "" if run.plan.keep == "all" else f" under `keep: {run.plan.keep}`"
        logger.bind(sweep=run.name).warning(
            "{} must run again, since files that are now to be read are gone{}",
            count(lacking, "finished job"),
            why,
        )
    return lacking


def _read(
    run: Run, unread: Sequence[Success], secrets: SecretSource, deadline: float
) -> dict[Success, Metrics | None]:
    """Reads jobs until the deadline, and at least one. None stands for one whose files are gone."""
    found: dict[Success, Metrics | None] = {}
    whole = have_outputs([(job.own_recipe, job.directory) for job in unread])
    is_measured = run.plan.metrics or run.plan.regions or run.plan.function
    for job, has_outputs in zip(unread, whole, strict=True):
        readable = has_outputs and not (is_measured and is_purged(job.directory))
        metrics = read_again(run, job, secrets) if readable else None
        was_dropped = metrics and metrics.file_missing and is_trimmed(job.directory)
        found[job] = None if was_dropped else metrics
        if time.monotonic() > deadline:
            break
    return found


def _store(
    connection: Connection,
    run: Run,
    found: dict[Success, Metrics | None],
    requeue: bool,
    on_request: bool,
) -> int:
    """Stores what was read, and returns how many jobs lacked their files.

    It leaves out what another edit, or another process, has overtaken in the meantime.
    """
    if runs.get(connection, run.id).plan_json != run.plan_json:
        return 0
    numbers = [job.job for job in found]
    still_unread = results.unread_successes(connection, run.id, _AT_ONCE, numbers)
    unchanged = [job for job in still_unread if job in found]
    revision = runs.revise(connection, run.id)
    lacking = []
    for job in unchanged:
        if metrics := found[job]:
            results.replace_metrics(connection, job, metrics.values, metrics.message)
            results.replace_regions(connection, job, metrics.regions)
            queue.change_attempt(connection, job.attempt_id, read_as=run.plan.reading_digest)
        elif on_request or job.read_as != run.plan.reading_digest:
            lacking.append(job)
    job_changes.mark_read(connection, run.id, [job.job for job in unchanged])
    if requeue:
        job_changes.requeue(connection, run.id, [job.job for job in lacking], [State.SUCCEEDED])
    else:
        for job in lacking:
            queue.overrule_success(connection, job.job_id, job.attempt_id, _GONE, revision)
    return len(lacking)
