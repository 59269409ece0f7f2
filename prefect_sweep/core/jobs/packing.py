"""Packing: many jobs run one after another inside a few allocations, the workers."""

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
# In seconds: what a worker keeps in hand to end a job at its limit and write its record.
MARGIN = 10
# The most jobs in a worker's hand, by how often one of them was in a hand that never came back.
# Smaller and smaller hands find the job that brings its worker down.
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
        found: dict[str, Any] = {}
        for name, text in self.resources.model_dump(exclude_none=True).items():
            try:
                found[name] = PARSERS[name](text)
            except ValueError as error:
                said = "is the same for all points, so it cannot hold a placeholder"
                raise SpecIssue(said if "{{" in text else str(error), ("resources", name)) from None
        if "gpus" in found:
            found["gpu_model"], found["gpus"] = found["gpus"]
        return found

    def check_time(self, of_job: int | None) -> None:
        if (own := self.resources.time) and parse_limit(own) < (of_job or 0):
            message = f"{own} is less than a job's `resources.time`, so no job could start"
            raise SpecIssue(message, ("backend", "workers", "resources", "time"))


def allocation(job: Request, workers: Workers, site_time: int | None) -> Request:
    """What a worker asks for, in order to run jobs with this request."""
    asked = workers.asked()
    time, model = asked.pop("time", site_time), asked.pop("gpu_model", None)
    if job.time:
        time = max(time or job.time + min(3600, max(600, 5 * job.time)), job.time + MARGIN)
    for name, value in asked.items():
        asked[name] = max(value, getattr(job, name) or 0)
    return replace(job, **asked, time=time, gpu_model=job.gpu_model or model)


def share(free: int, needs: Mapping[K, int]) -> dict[K, int]:
    """Splits free places in proportion to the needs. When they are too few, the first go first."""
    total, shares = sum(needs.values()), {}
    for key, need in needs.items():
        if need and free > 0:
            shares[key] = min(need, max(1, round(free * need / total)))
            free, total = free - shares[key], total - need
    return shares


def assign(losses: Sequence[int], workers: int, fair: int) -> list[list[int]]:
    """Hands of at most `fair` jobs. `losses` says how often each was in a hand that was lost."""
    hands: list[list[int]] = []
    for level, most in reversed(list(enumerate(_LARGEST_ASSIGNMENT))):
        jobs = [
            at for at, lost in enumerate(losses) if min(lost, len(_LARGEST_ASSIGNMENT) - 1) == level
        ]
        size = min(most, fair)
        count = min(workers - len(hands), math.ceil(len(jobs) / size))
        # In turn, so that a sweep whose jobs grow longer still gives even hands.
        hands += [jobs[first : count * size : count] for first in range(count)]
    return hands
