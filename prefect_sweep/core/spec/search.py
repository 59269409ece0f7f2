"""The `search` of a spec: a space, and how much may be spent on finding its best point."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from prefect_sweep.core.spec.drawn import Drawn, conditions_of, in_order_of_need
from prefect_sweep.core.spec.fields import Limit, Name, Section, Text, readable_by
from prefect_sweep.core.units import parse_limit

_USUAL_PARALLEL = 16
_FEWEST_WAVES = 5  # by default a search learns from its jobs at least this often


def parse_factor(text: str) -> float:
    """Reads a multiple such as `3x`, which must be over 1."""
    match = re.fullmatch(r"\s*([0-9]{1,6}(\.[0-9]+)?)\s*[xX\N{MULTIPLICATION SIGN}]?\s*", text)
    if not match or float(match[1]) <= 1:
        raise ValueError(f"`{text}` is not a multiple above 1, such as 3x")
    return float(match[1])


class Budget(Section):
    """The first of these that is reached ends the search."""

    jobs: int | None = Field(default=None, ge=1, le=100_000)
    time: Limit | None = None
    core_hours: float | None = Field(default=None, gt=0, allow_inf_nan=False)

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if not (self.jobs or self.time or self.core_hours):
            raise ValueError("needs `jobs`, `time` or `core_hours`")
        return self

    @property
    def seconds(self) -> int | None:
        return parse_limit(self.time) if self.time else None


class Search(Section):
    parameters: dict[Name, Drawn] = Field(min_length=1, max_length=500)
    budget: Budget
    parallel: int | None = Field(default=None, ge=1, le=10_000)
    seed: int = 0
    method: Literal["auto", "random"] = "auto"
    cap: Annotated[Text, readable_by(parse_factor)] | None = None

    @model_validator(mode="after")
    def _conditions_have_an_order(self) -> Self:
        in_order_of_need(conditions_of(self.parameters))
        return self

    @property
    def at_once(self) -> int:
        """How many of its jobs may be at the scheduler together."""
        if self.parallel:
            return self.parallel
        return max(1, min(_USUAL_PARALLEL, (self.budget.jobs or 10**9) // _FEWEST_WAVES))
