"""Which failures are tried again, and with what request."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator, model_validator

from prefect_sweep.core.errors import suggest
from prefect_sweep.core.jobs.lifecycle import Cause
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.fields import Limit, Section, Size, Wait, listed
from prefect_sweep.core.units import parse_limit, parse_size, parse_wait

# Nothing about the job brought these on, so the same job may well succeed next time.
NOT_ITS_FAULT = (Cause.NODE_FAILURE, Cause.PREEMPTED, Cause.LOST, Cause.HELD)
# The same job would only fail the same way.
HOPELESS = (Cause.REJECTED, Cause.BUILD, Cause.CAPPED)
# Without a stated limit a request grows to at most this many times what the spec asks.
MOST_GROWTH = 8


class MemoryGrowth(Section):
    factor: float = Field(default=2, ge=1, le=100)
    limit: Size | None = None


class TimeGrowth(Section):
    factor: float = Field(default=2, ge=1, le=100)
    limit: Limit | None = None


class RetryPolicy(Section):
    max: int = Field(default=2, ge=0, le=999)
    causes: Annotated[list[Cause], BeforeValidator(listed)] = Field(
        default_factory=lambda: [cause for cause in Cause if cause not in HOPELESS]
    )
    delay: Wait = "0s"
    memory: MemoryGrowth = Field(default_factory=MemoryGrowth)
    time: TimeGrowth = Field(default_factory=TimeGrowth)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return {"max": data} if isinstance(data, int | str) else data

    @field_validator("causes", mode="before")
    @classmethod
    def _known_causes(cls, causes: Any) -> Any:
        for cause in causes if isinstance(causes, list) else [causes]:
            if cause not in list(Cause):
                raise ValueError(f"unknown cause `{cause}`; {suggest(str(cause), Cause)}")
        return causes


def default_policy() -> RetryPolicy:
    """The policy of a spec without `retries`. One that has the key retries more causes."""
    return RetryPolicy(causes=list(NOT_ITS_FAULT))


@dataclass(frozen=True)
class Retry:
    """What the next attempt asks for, and how many seconds it waits first."""

    request: Request
    delay: float


def next_step(
    policy: RetryPolicy, cause: Cause, retries_spent: int, first: Request, last: Request
) -> Retry | None:
    """The next attempt after a failure, or None to give up."""
    if cause not in policy.causes or retries_spent >= policy.max:
        return None
    request = last
    if cause is Cause.OUT_OF_MEMORY and first.memory and last.memory:
        memory = _grown(policy.memory, parse_size, first.memory, last.memory)
        if memory == last.memory and policy.memory.factor > 1:
            return None
        request = replace(last, memory=memory)
    # Unlike memory, the same time again is worth a try: the job may resume from a checkpoint.
    if cause is Cause.TIME_LIMIT and first.time and last.time:
        request = replace(last, time=_grown(policy.time, parse_limit, first.time, last.time))
    return Retry(request, parse_wait(policy.delay))


def releases_left(policy: RetryPolicy, retries_spent: int) -> int:
    """How often a held job may still be released. Each release counts as a retry."""
    return policy.max - retries_spent if Cause.HELD in policy.causes else 0


def _grown(
    growth: MemoryGrowth | TimeGrowth, parse: Callable[[str], int], first: int, last: int
) -> int:
    """The last amount times the factor, up to the limit. `first` is what the spec asks for."""
    limit = parse(growth.limit) if growth.limit else first * MOST_GROWTH
    return max(last, min(limit, math.ceil(last * growth.factor)))
