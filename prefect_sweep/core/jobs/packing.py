"""The arithmetic of packing: how large a worker is, how many there are, and which jobs each gets.

`driver/packing/monitor.py` explains packing as a whole.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

from pydantic import Field, model_validator

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.fields import Section
from prefect_sweep.core.spec.resources import PARSERS, Resources
from prefect_sweep.core.units import parse_limit

K = TypeVar("K")
# In seconds: what a worker keeps in reserve to end a job at its limit and write its record.
MARGIN = 10
# The most jobs for one worker, by how often a job was with a worker that sent nothing back: never,
# once, or more often. Smaller and smaller groups single out the job that brings its worker down.
_LARGEST_ASSIGNMENT = (1000, 8, 1)


class Workers(Section):
    count: int = Field(ge=1, le=10_000, description="How many allocations run the jobs.")
    resources: Resources = Field(
        default_factory=Resources, description="What each asks for, where that is more than a job."
    )

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return {"count": data} if isinstance(data, int | str) else data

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
    for name, value in asked.items():
        asked[name] = max(value, getattr(job, name) or 0)
    return replace(job, **asked, time=time, gpu_model=job.gpu_model or model)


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
