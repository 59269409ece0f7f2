"""Writes the files that a run would submit, and leaves the store and the queue alone."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from prefect_sweep.backends import connect, workspace
from prefect_sweep.backends.base import Batch, Member
from prefect_sweep.backends.environment import SecretSource
from prefect_sweep.backends.slurm import LARGEST_ARRAY
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.request import Request
from prefect_sweep.filesystem import writing_to
from prefect_sweep.loading import Plan, slug
from prefect_sweep.steps.timing import wrapper_limits


def write_batches(plan: Plan, secrets: SecretSource) -> list[Batch]:
    """The batches of every job in the spec, whether or not some have run before."""
    alike: dict[Request, list[Member]] = defaultdict(list)
    repeats = plan.spec.first_repeats
    for index, point in enumerate(plan.points()):
        for repeat in range(1, repeats + 1):
            member = Member(index * repeats + repeat, repeat, 1, point.recipe)
            alike[point.request].append(member)
    backend, size = connect(plan.backend, plan.environment, secrets), LARGEST_ARRAY
    with suppress(SweepError):  # a spec can be tried where its scheduler is not installed
        size = backend.site().max_batch
    root = Path(plan.workdir, slug(plan.name), workspace.DRY_RUN)
    remote = plan.remote_of(root)
    batches: list[Batch] = []
    with writing_to(root):
        if workspace.is_ours(root):
            workspace.remove(root)
        elif root.exists():
            raise SweepError(f"{root} is not ours to overwrite; move it, or set another `workdir`")
        workspace.create(root)
        for request, members in alike.items():
            limits = wrapper_limits(plan.spec, plan.backend, backend, request, str(root))
            for start in range(0, len(members), size):
                chunk = members[start : start + size]
                token = f"dry-run-{len(batches) + 1:02}"
                batch = Batch(token, str(root), request, len(chunk), 0, remote=remote)
                workspace.Workspace().write(batch, chunk, limits, backend.render(batch, chunk))
                batches.append(batch)
    return batches
