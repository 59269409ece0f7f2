"""Records what is about to be sent, so that it can be found again after a crash."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from prefect_sweep.backends.batch import Assignments, Batch, Member, Pack, new_token
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.driver.context import DriverContext
from prefect_sweep.node.layout import attempt_directory
from prefect_sweep.store import queue, runs
from prefect_sweep.store.queue import WaitingJob
from prefect_sweep.store.runs import Run

# A run's attempts at a scheduler or in packs. More would only weigh on it, and on each step.
MOST_LIVE = 20_000


@dataclass(frozen=True)
class Intent:
    run: Run
    epoch: int
    revision: int
    batch_id: int
    batch: Batch
    members: Sequence[Member] = ()
    hands: Assignments = ()
    assigned_from: Sequence[int] = ()  # the ids of those hands' packs


def committed(context: DriverContext, intent: Intent | None) -> Intent | None:
    if intent:
        context.live.committed(
            intent.run.id, intent.revision, [intent.batch_id, *intent.assigned_from]
        )
    return intent


def next_jobs(
    connection: Connection, run: Run, now: float, most: int | None, largest: int
) -> list[WaitingJob]:
    """The `most` that are next in line or, with no limit, the next and those that are like it."""
    waiting = queue.waiting_jobs(connection, run.id, now, min(most or 1, largest * 2 + 100))
    if waiting and queue.count_live(connection, run.id) + min(most or largest, largest) > MOST_LIVE:
        return []
    if waiting and most is None:
        waiting = queue.waiting_jobs(connection, run.id, now, largest, waiting[0].request)
    if not (run.plan.seeks_winner and len(waiting) > 1):
        return waiting
    # One request's later repeats must not overtake another's, or drift would favour it.
    other = queue.first_repeat_unlike(connection, run.id, now, waiting[0].request)
    return waiting if other is None else [job for job in waiting if job.repeat <= other]


def begin(
    connection: Connection,
    run: Run,
    epoch: int,
    request: Request,
    size: int,
    now: float,
    kind: type[Batch],
    pool: str | None,
) -> Intent:
    revision = runs.revise(connection, run.id, epoch)
    batch = kind(new_token(), run.directory, request, size, now, run.schedd, run.remote, pool)
    columns = vars(batch) | {"request": request.encode(), "run_id": run.id, "role": kind.role}
    return Intent(run, epoch, revision, queue.add_batch(connection, **columns), batch)


def of_jobs(
    connection: Connection,
    run: Run,
    epoch: int,
    jobs: Sequence[tuple[WaitingJob, tuple[str, ...]]],
    now: float,
    pool: str | None = None,
) -> Intent:
    """For jobs with one request, each with its GPUs. With a lane, they make a pack."""
    request, kind = Request.decode(jobs[0][0].request), Pack if pool else Batch
    intent = begin(connection, run, epoch, request, len(jobs), now, kind, pool)
    members = [_member(connection, job, gpus) for job, gpus in jobs]
    rows = [
        {
            "run_id": run.id,
            "job_id": job.id,
            "batch_id": intent.batch_id,
            "number": member.attempt,
            "member": index,
            "devices": ",".join(member.devices),
            "directory": attempt_directory(run.directory, member.job, member.attempt),
        }
        for index, ((job, _), member) in enumerate(zip(jobs, members, strict=True))
    ]
    queue.add_attempts(connection, intent.revision, rows)
    return replace(intent, members=members)


def _member(connection: Connection, job: WaitingJob, gpus: tuple[str, ...]) -> Member:
    recipe = Recipe.decode(job.recipe)
    hosts = queue.failed_hosts(connection, job.id) if job.attempts else []
    return Member(job.number, job.repeat, job.attempts + 1, recipe, gpus, hosts)
