"""Which workers can run which packed jobs, and the files that tell a worker what to do."""

import hashlib
import json
from collections.abc import Callable

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.batch import Assignments, Batch
from prefect_sweep.backends.workspace import Limits
from prefect_sweep.core.jobs import packing
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.backend import BackendConfig, workers_of
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.node import templates
from prefect_sweep.store.runs import Run

# In seconds: a local worker takes jobs for this long. Then other sweeps get their turn.
_LOCAL_SHIFT = 5


def allocation_of(config: BackendConfig, request: Request) -> Request | None:
    """What a worker for such jobs asks for. None where jobs are not packed."""
    if config.runs_here:
        return request
    if not (workers := workers_of(config)):
        return None
    return packing.allocation(request, workers, config.site_time_limit)


def pool_of(run: Run, request: Request) -> str | None:
    """Names the pool of the jobs with this request, or None if the run does not pack its jobs.

    The name is a digest of all that a worker passes on to its jobs: its resources, its variables
    and secrets, and the node's scripts. So any worker of a pool can run any of its jobs.
    """
    asked = allocation_of(run.backend, request)
    if not asked:
        return None
    passed = {name: run.environment[name] for name in run.plan.pass_env}
    secrets = {
        name: [value.env, value.block]
        for name, value in run.plan.env.items()
        if isinstance(value, Secret)
    }
    scripts = Batch("", run.directory, request, 0, 0).scripts
    text = json.dumps([asked.encode(), passed, secrets, str(scripts)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def worker_files(
    backend: Backend,
    config: BackendConfig,
    batch: Batch,
    assignments: Assignments,
    limits_of: Callable[[Batch], Limits],
) -> dict[str, str]:
    """The files of a batch of workers, by name: the scheduler's, and one for each worker."""
    files = backend.render_workers(batch, assignments)
    template = templates.template("node/scripts/worker.sh.j2")
    for index, jobs in enumerate(assignments):
        files[workspace.job_file(batch, index).name] = template.render(
            batch=batch,
            index=index,
            slots=batch.request.slots,
            lifetime=None if config.runs_here else batch.request.time,
            margin=packing.MARGIN,
            shift_length=_LOCAL_SHIFT if config.runs_here else None,
            # After a failure, the local backend looks for processes that a job has left behind.
            marks_failure=config.runs_here,
            attempts=workspace.attempts_of([job.member for job in jobs]),
            assigned_jobs=[
                (job.pack, job.index, workspace.job_text(job.pack, job.member, limits_of(job.pack)))
                for job in jobs
            ],
        )
    return files
