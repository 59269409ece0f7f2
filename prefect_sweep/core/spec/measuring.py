"""The parts of a spec that say how jobs are measured and compared."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.fields import Section, Text, Texts, listed, readable_by
from prefect_sweep.core.units import parse_percent

Percent = Annotated[Text, readable_by(parse_percent)]


class Metric(Section):
    """With neither `regex` nor `json`, a `function` returns it."""

    regex: Text | None = None
    key: Text | None = Field(default=None, alias="json")
    file: Text | None = None
    unit: Text | None = None
    better: Literal["lower", "higher"] = "lower"

    @property
    def is_read(self) -> bool:
        return self.regex is not None or self.key is not None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return {"regex": data} if isinstance(data, str) else data

    @field_validator("regex")
    @classmethod
    def _one_group(cls, regex: str) -> str:
        try:
            groups = re.compile(regex).groups
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        if groups > 1:
            raise ValueError("has several groups; keep the number's and write others as (?:...)")
        return regex

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.regex is not None and self.key is not None:
            raise SpecIssue("takes the place of `regex`; keep one of them", ("json",))
        return self


class Adaptive(Section):
    min: int = Field(default=3, ge=2)
    max: int = Field(default=30, le=10_000)
    precision: Percent = "2%"

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max < self.min:
            raise SpecIssue(f"must be at least `min`, which is {self.min}", ("max",))
        return self


def to_repeats(item: object) -> int | Adaptive:
    if isinstance(item, dict | Adaptive):
        return Adaptive.model_validate(item)
    if not re.fullmatch("[0-9]+", str(item).strip()):
        raise ValueError("must be a whole number, or {min: 3, max: 30, precision: 2%}")
    if int(str(item)) < 1:
        raise ValueError("must be greater than or equal to 1")
    return int(str(item))


def switchable(item: object) -> object:
    """Lets `true` stand for a section with its defaults, and `false` for none."""
    word = str(item).lower()
    return {} if word in ("true", "yes") else None if word in ("false", "no") else item


class Match(Section):
    files: Texts = Field(default_factory=list)  # none stands for standard output
    rtol: float = Field(default=0, ge=0, allow_inf_nan=False)
    atol: float = Field(default=0, ge=0, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return {"files": data} if isinstance(data, str | list) else data

    @field_validator("files")
    @classmethod
    def _inside(cls, files: list[str]) -> list[str]:
        for file in files:
            if "{{" in file or file.startswith("/") or ".." in file.split("/"):
                raise ValueError(f"`{file}` must be a plain path inside the job's directory")
        return files


def _labels(item: object) -> object:
    """A count stands for the labels from 1 up to it."""
    if isinstance(item, str | int) and re.fullmatch("[0-9]{1,5}", str(item)):
        return list(range(1, int(item) + 1))
    return [] if item is None else listed(item)


class Regions(Section):
    files: Text = "*_run_time_result.txt"
    source: Text = "*.c"
    total: Text = "total_runtime.txt"
    separator: Text = Field(default=":", min_length=1)
    expect: Annotated[
        dict[Text, Annotated[list[Text], BeforeValidator(_labels)]],
        BeforeValidator(
            lambda item: item if isinstance(item, dict) else {f: [] for f in listed(item)}
        ),
    ] = Field(default_factory=dict)

    @field_validator("files", "source")
    @classmethod
    def _one_star(cls, pattern: str) -> str:
        if pattern.count("*") != 1 or "/" in pattern:
            raise ValueError("must be a file's name, with one `*` for its stem")
        return pattern
