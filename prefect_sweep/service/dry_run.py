"""Writes the files that a run would submit, and leaves the store and the queue alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.batch import AssignedJob, Batch, Member, Pack, WorkerBatch
from prefect_sweep.backends.connect import connect
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.packing import jobs_at_once
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Point
from prefect_sweep.core.spec.backend import workers_of
from prefect_sweep.driver.packing.pools import allocation_of, worker_files
from prefect_sweep.driver.wrapper_limits import wrapper_limits
from prefect_sweep.files.writing import writing_to
from prefect_sweep.node import layout, ownership
from prefect_sweep.planning.plan import Plan, slug

# The size of a batch where the scheduler cannot be asked for its own limit.
_USUAL_BATCH = 1001
# Templates are written for this many points, so that a few can be looked at.
_MOST_RENDERED = 100


def write_batches(plan: Plan, secrets: SecretSource) -> list[Batch]:
    """Writes the batches of every job in the spec, whether or not some have run before.

    They replace what is in the sweep's directory for dry runs. Returns the batches.
    """
    by_request, rendered = _expand(plan)
    backend = connect(plan.backend, plan.environment, secrets)
    size = _USUAL_BATCH
    with suppress(SweepError):  # a spec can be tried where its scheduler is not installed
        size = backend.site().max_batch
    root = Path(plan.workdir, slug(plan.name), layout.DRY_RUN)
    remote = plan.remote_of(root)
    batches: list[Batch] = []
    with writing_to(root):
        if ownership.is_ours(root):
            ownership.remove(root)
        elif root.exists():
            raise SweepError(f"{root} is not ours to overwrite; move it, or set another `workdir`")
        plan.make_home()
        ownership.create(root)
        replace(plan, inputs=None).save_inputs(rendered, root)
        for request, members in by_request.items():
            for start in range(0, len(members), size):
                chunk = members[start : start + size]
                token = f"dry-run-{len(batches) + 1:02}"
                batch = Batch(
                    token, str(root), request, len(chunk), 0, remote=remote, sweep=plan.name
                )
                batches += _write(plan, backend, batch, chunk, with_workers=start == 0)
    return batches


def _expand(plan: Plan) -> tuple[dict[Request, list[Member]], list[Point]]:
    """Every job, grouped by its request, and the points whose templates are to be written."""
    by_request: dict[Request, list[Member]] = defaultdict(list)
    rendered = []
    has_templates = any(item.template for item in plan.spec.inputs)
    repeats = plan.spec.first_repeats
    for index, point in enumerate(plan.points()):
        if has_templates and index < _MOST_RENDERED:
            rendered.append(point)
        for repeat in range(1, repeats + 1):
            member = Member(index * repeats + repeat, repeat, 1, point.recipe.for_repeat(repeat))
            by_request[point.request].append(member)
    return by_request, rendered


def _write(
    plan: Plan, backend: Backend, batch: Batch, members: Sequence[Member], with_workers: bool
) -> list[Batch]:
    """Writes the jobs as one batch or, if they are packed, as a pack. Returns what it wrote.

    `with_workers` adds the batch of workers that would run the pack.
    """
    files = workspace.Workspace()
    limits = partial(wrapper_limits, plan.stored, plan.backend, backend)
    workers = workers_of(plan.backend)
    allocation = allocation_of(plan.backend, batch.request)
    if not (workers and allocation):
        files.write(batch, members, limits(batch), backend.render(batch, members))
        return [batch]
    pack = replace(Pack.like(batch), pool=batch.token)
    files.write(pack, members, limits(pack), {})
    if not with_workers:
        return [pack]
    size = min(workers.count, math.ceil(len(members) / jobs_at_once(allocation)))
    worker_batch = replace(
        WorkerBatch.like(pack), token=f"{pack.token}-w", request=allocation, size=size
    )
    assigned = []
    if allocation.transfer:  # such a worker cannot see the pack, and is sent its jobs
        assigned = [AssignedJob(pack, index, member) for index, member in enumerate(members)]
    assignments = [assigned[first::size] for first in range(size)]
    scripts = worker_files(backend, plan.backend, worker_batch, assignments, limits)
    files.write(worker_batch, [], limits(worker_batch), scripts)
    return [worker_batch, pack]
