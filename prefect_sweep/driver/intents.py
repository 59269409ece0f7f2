"""An intent: a batch that is in the store, and whose submit is not confirmed yet.

It is committed first so that no submit can happen without a trace. After a crash, the batch's token
finds it at the scheduler, or shows that it never arrived.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from sqlalchemy import Connection

from prefect_sweep.backends.base import Backend
from prefect_sweep.backends.batch import Batch, Member, new_token
from prefect_sweep.backends.workspace import Limits
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.driver.live import Live
from prefect_sweep.node.layout import attempt_directory
from prefect_sweep.store import queue, runs
from prefect_sweep.store.queue import LiveAttempt, NewAttempt, StoredBatch, WaitingJob
from prefect_sweep.store.runs import Run
from prefect_sweep.store.workers import LiveWorker

# The most attempts of a run at its scheduler or in packs. More would only weigh on each step.
MOST_LIVE = 20_000

# Gives the limits that the wrapper keeps to, for a batch or for a pack whose job travels with it.
LimitsOf = Callable[[Batch], Limits]


@dataclass(frozen=True)
class Affected:
    """What ends with a batch that the scheduler did not take."""

    attempts: Sequence[LiveAttempt]
    workers: Sequence[LiveWorker] = ()
    can_run_elsewhere: bool = False  # whether other workers remain for those attempts' jobs


@dataclass(frozen=True)
class Intent:
    """The intent for a batch of jobs. `packing/packs.py` has those for packs and workers."""

    run: Run
    epoch: int  # of the lease under which it was made
    revision: int  # of the run, after its commit
    batch_id: int
    batch: Batch
    members: Sequence[Member] = ()

    kind: ClassVar[type[Batch]] = Batch

    @classmethod
    def begin(
        cls,
        connection: Connection,
        run: Run,
        epoch: int,
        request: Request,
        size: int,
        now: float,
        pool: str | None,
    ) -> Self:
        """Stores a batch with a new token, and no members yet. Raises LeaseLost."""
        revision = runs.revise(connection, run.id, epoch)
        batch = cls.kind(
            new_token(), run.directory, request, size, now, run.schedd, run.remote, pool, run.name
        )
        stored = StoredBatch(
            run_id=run.id,
            token=batch.token,
            root=batch.root,
            request=request.encode(),
            size=size,
            created_at=now,
            cluster=batch.cluster,
            remote=batch.remote,
            role=batch.role,
            pool=pool,
        )
        return cls(run, epoch, revision, queue.add_batch(connection, stored, run.commit), batch)

    @classmethod
    def of_jobs(
        cls,
        connection: Connection,
        run: Run,
        epoch: int,
        jobs: Sequence[tuple[WaitingJob, tuple[str, ...]]],
        now: float,
        pool: str | None = None,
    ) -> Self:
        """Stores a batch with an attempt for each of these jobs, which come with their GPUs.

        They must all have the same request.
        """
        first, _ = jobs[0]
        request = Request.decode(first.request)
        intent = cls.begin(connection, run, epoch, request, len(jobs), now, pool)
        members, attempts = [], []
        for index, (job, gpus) in enumerate(jobs):
            number = job.attempts + 1
            failed_on = queue.failed_hosts(connection, job.id) if job.attempts else []
            recipe = Recipe.decode(job.recipe, job.repeat)
            members.append(Member(job.number, job.repeat, number, recipe, gpus, failed_on))
            attempts.append(
                NewAttempt(
                    run_id=run.id,
                    job_id=job.id,
                    batch_id=intent.batch_id,
                    number=number,
                    member=index,
                    directory=attempt_directory(run.directory, job.number, number),
                    devices=",".join(gpus),
                )
            )
        queue.add_attempts(connection, intent.revision, attempts)
        return replace(intent, members=members)

    @property
    def changed_batches(self) -> list[int]:
        """The ids of the batches whose rows the intent's commit has changed."""
        return [self.batch_id]

    def recipes_by_root(self) -> dict[str, list[Recipe]]:
        """The recipes of the jobs that leave with the batch, by the directory of their inputs."""
        return {self.batch.root: [member.recipe for member in self.members]}

    def render(self, backend: Backend, limits_of: LimitsOf) -> dict[str, str]:
        """The batch's files by name, apart from each member's own."""
        return backend.render(self.batch, self.members)

    def confirm(self, connection: Connection, native_ids: Sequence[str]) -> None:
        """Stores that the batch has been handed over."""
        queue.confirm_attempts(connection, self.batch_id, native_ids)

    def if_withdrawn(self, live: Live) -> Affected:
        """What is taken back if the batch was not submitted this time."""
        return Affected(live.attempts.get(self.batch_id, ()))

    def if_rejected(self, live: Live) -> Affected:
        """What ends if the scheduler will never take such a batch."""
        return self.if_withdrawn(live)


def next_jobs(
    connection: Connection,
    run: Run,
    now: float,
    most: int | None,
    largest_batch: int,
    most_live: int = MOST_LIVE,
    gap: int | None = None,
) -> list[WaitingJob]:
    """The waiting jobs that are to go next.

    If only `most` slots are free, those are the first in line, whatever they ask for. With no
    limit the order matters less than full batches, so they are the first and those like it.

    `gap` chooses among the jobs with this `priority_gap`.
    """
    if most is None:
        waiting = queue.waiting_jobs(connection, run.id, now, 1, gap)
    else:
        # More than a batch holds, since not all of them will have the same request.
        enough = min(most, largest_batch * 2 + 100)
        waiting = queue.waiting_jobs(connection, run.id, now, enough, gap)
    if not waiting:
        return []
    batch_size = min(most or largest_batch, largest_batch)
    if queue.count_live(connection, run.id) + batch_size > most_live:
        return []
    if most is None:
        waiting = queue.waiting_like(connection, run.id, now, largest_batch, waiting[0])
    if run.plan.compares_points and len(waiting) > 1:
        # One request's later repeats must not overtake another's, or drift would favour it.
        other = queue.first_repeat_unlike(connection, run.id, now, waiting[0])
        if other is not None:
            return [job for job in waiting if job.repeat <= other]
    return waiting
