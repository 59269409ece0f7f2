"""The arithmetic of packing: how large a worker is, how many there are, and which jobs each gets.

`driver/packing/monitor.py` explains packing as a whole.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.jobs.request import Request, Slots
from prefect_sweep.core.spec.fields import Section
from prefect_sweep.core.spec.resources import PARSERS, Resources
from prefect_sweep.core.units import parse_limit

K = TypeVar("K")
# In seconds: what a worker keeps in reserve to end a job at its limit and write its record.
MARGIN = 10
# The most jobs for one worker, by how often a job was with a worker that sent nothing back: never,
# once, or more often. Smaller and smaller groups single out the job that brings its worker down.
_LARGEST_ASSIGNMENT = (1000, 8, 1)
_MOST_SLOTS = 10_000
SMALL_PACK = 400  # jobs in a pack under `keep: failures`, where each live job takes a dozen files
_AUTO_SLOTS = 256  # as many as a large node has; only the node knows how many `auto` means


class Workers(Section):
    count: int = Field(ge=1, le=10_000, description="How many allocations run the jobs.")
    slots: int | Literal["auto"] | None = Field(
        default=None,
        description="How many jobs each runs at once, or auto for as many as its allocation holds.",
    )
    resources: Resources = Field(
        default_factory=Resources, description="What each asks for, where that is more than a job."
    )

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return {"count": data} if isinstance(data, int | str) else data

    @field_validator("slots", mode="before")
    @classmethod
    def _number_or_auto(cls, slots: Any) -> Any:
        if slots is None or slots == "auto":
            return slots
        if not (str(slots).isdecimal() and 1 <= int(slots) <= _MOST_SLOTS):
            raise ValueError(f"must be `auto`, or a whole number from 1 to {_MOST_SLOTS:,}")
        return int(slots)

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self.asked()
        return self

    def asked(self) -> dict[str, Any]:
        """The stated resources, parsed, by the names of a `Request`'s fields."""
        found: dict[str, Any] = {}
        for name, text in self.resources.model_dump(exclude_none=True).items():
            try:
                found[name] = PARSERS[name](text)
            except ValueError as error:
                message = str(error)
                if "{{" in text:
                    message = "is the same for all points, so it cannot hold a placeholder"
                raise SpecIssue(message, ("resources", name)) from None
        if "gpus" in found:
            found["gpu_model"], found["gpus"] = found["gpus"]
        return found

    def check_time(self, of_job: int | None) -> None:
        """Refuses workers that would end before a job with this time limit could."""
        own = self.resources.time
        if own and parse_limit(own) < (of_job or 0):
            message = f"{own} is less than a job's `resources.time`, so no job could start"
            raise SpecIssue(message, ("backend", "workers", "resources", "time"))


def allocation(job: Request, workers: Workers, site_time: int | None) -> Request:
    """What a worker asks for, in order to run jobs with this request."""
    asked = workers.asked()
    time, model = asked.pop("time", site_time), asked.pop("gpu_model", None)
    if job.time:
        if not time:
            # Room for five more such jobs, but at least ten minutes and at most an hour.
            time = job.time + min(3600, max(600, 5 * job.time))
        time = max(time, job.time + MARGIN)
    larger: dict[str, Any] = {
        name: max(value, getattr(job, name) or 0) for name, value in asked.items()
    }
    worker = replace(job, **larger, time=time, gpu_model=job.gpu_model or model, alone=False)
    if workers.slots is None or needs_whole_worker(job):
        return worker
    number = None if workers.slots == "auto" else workers.slots
    if job.alone:
        number, asked = 1, asked | {"nodes": 1, "tasks": None}
    return _with_slots(worker, job, Request(**asked), number)


def needs_whole_worker(job: Request) -> bool:
    """Whether such a job cannot run in a slot, so that its workers have none."""
    return job.exclusive or (job.nodes or 1) > 1


def _with_slots(worker: Request, job: Request, own: Request, number: int | None) -> Request:
    """Enlarges a worker's request for its slots. `own` is what its own `resources` state.

    Memory, disk and GPUs are asked for by the node. So the worker keeps to one node unless it
    states more, and each node gets room for its part of the slots.
    """
    slots = Slots(number, job.cores, job.cores // (job.cpus or 1), job.memory or 0, job.gpus)
    nodes = own.nodes or 1
    tasks = own.tasks_per_node or math.ceil((own.tasks or 1) / nodes)  # on each node
    if number:
        each = math.ceil(number / nodes)
    else:
        stated_cores = (own.cpus or 1) * tasks if own.cpus or tasks > 1 else None
        each = _fitting(slots, stated_cores, own.memory, own.gpus)
    return replace(
        worker,
        slots=slots,
        nodes=nodes,
        tasks=None,
        tasks_per_node=tasks,
        cpus=max(own.cpus or 1, math.ceil(each * job.cores / tasks)),
        memory=max(own.memory or 0, each * slots.memory) or None,
        disk=max(own.disk or 0, each * (job.disk or 0)) or None,
        gpus=max(own.gpus, each * job.gpus),
    )


def _fitting(slots: Slots, cores: int | None, memory: int | None, gpus: int) -> int:
    """How many jobs fit into those of these amounts that are known. It is at least one."""
    pairs = (cores, slots.cores), (memory, slots.memory), (gpus, slots.gpus)
    return max(1, min((there // needed for there, needed in pairs if there and needed), default=1))


def jobs_at_once(worker: Request) -> int:
    """How many jobs a worker with this request is sure to run at once.

    With `slots: auto` it runs more if the site gives it more than it asks for.
    """
    if not worker.slots:
        return 1
    nodes = worker.nodes or 1
    on_each = _fitting(worker.slots, worker.cores // nodes, worker.memory, worker.gpus)
    return worker.slots.number or nodes * on_each


def few_live_jobs(workers: Workers | None) -> int:
    """How many jobs in small packs keep these workers busy between two steps of the driver."""
    if workers is None:
        at_once = 0
    elif workers.slots == "auto":
        at_once = workers.count * workers.asked().get("nodes", 1) * _AUTO_SLOTS
    else:
        at_once = workers.count * (workers.slots or 1)
    # The next pack is written when there is room for all of it, and no slot may be idle until then.
    return max(3 * SMALL_PACK, 2 * at_once + SMALL_PACK)


def share(free: int, needs: Mapping[K, int]) -> dict[K, int]:
    """Splits free slots in proportion to the needs. If they are too few, earlier keys go first."""
    total = sum(needs.values())
    shares = {}
    for key, need in needs.items():
        if need and free > 0:
            shares[key] = min(need, max(1, round(free * need / total)))
            free -= shares[key]
            total -= need
    return shares


def assign(losses: Sequence[int], workers: int, fair_share: int) -> list[list[int]]:
    """Divides jobs among at most this many workers. Returns the indexes of each worker's jobs.

    `losses` says for each job how often it was with a worker that sent nothing back. Jobs with
    more losses go first. No worker gets more than `fair_share`, and the jobs left over wait.
    """
    last_level = len(_LARGEST_ASSIGNMENT) - 1
    assignments: list[list[int]] = []
    for level in range(last_level, -1, -1):
        jobs = [job for job, lost in enumerate(losses) if min(lost, last_level) == level]
        size = min(_LARGEST_ASSIGNMENT[level], fair_share)
        count = min(workers - len(assignments), math.ceil(len(jobs) / size))
        # Every worker gets each count-th job, so that jobs which grow longer are spread evenly.
        chosen = jobs[: count * size]
        assignments += [chosen[first::count] for first in range(count)]
    return assignments
