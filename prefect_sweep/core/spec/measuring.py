"""The parts of a spec that say how jobs are measured and compared."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from prefect_sweep.core.analysis.extraction import Take
from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.fields import Section, Text, Texts, listed, readable_by, short_form
from prefect_sweep.core.switches import read_switch
from prefect_sweep.core.units import parse_percent

# What people try as a metric's `file` to get at standard error.
_STDERR_PATHS = ("../stderr.log", "/dev/stderr")

Percent = Annotated[Text, readable_by(parse_percent)]


class Metric(Section):
    """With neither `regex` nor `json`, a `function` returns it."""

    regex: Text | None = None
    key: Text | None = Field(default=None, alias="json")
    file: Text | None = None
    stderr: bool = False  # whether it is read from standard error, and not standard output
    take: Take = "last"
    unit: Text | None = None
    better: Literal["lower", "higher"] = "lower"

    @property
    def is_read(self) -> bool:
        """Whether the metric is read from a job's output, and not returned by a function."""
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
        if self.stderr and self.file:
            raise SpecIssue("takes the place of `file`; keep one of them", ("stderr",))
        if self.file in _STDERR_PATHS:
            raise SpecIssue("to read standard error, write `stderr: true` instead", ("file",))
        if not self.is_read and (self.stderr or self.take != "last"):
            key = "stderr" if self.stderr else "take"
            raise SpecIssue("needs a `regex` or `json` to read with", (key,))
        return self


# `repeats` as a mapping: a point is repeated until its result is precise enough.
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
    """Reads the spec's `repeats`: a whole number, or a mapping for adaptive repeats."""
    if isinstance(item, dict | Adaptive):
        return Adaptive.model_validate(item)
    if not re.fullmatch("[0-9]+", str(item).strip()):
        raise ValueError("must be a whole number, or {min: 3, max: 30, precision: 2%}")
    if int(str(item)) < 1:
        raise ValueError("must be greater than or equal to 1")
    return int(str(item))


def switchable(item: object) -> object:
    """Lets a word for true stand for a section with its defaults, and one for false for none."""
    switch = read_switch(item, digits=True)
    if switch is None:
        return item
    return {} if switch else None


def switchable_or_files(item: object) -> object:
    """Like `switchable`, for `match_baseline`, where any other text names a file to compare.

    `on`, `off`, `1` and `0` name files there. Released specs can rely on that, and to read such a
    name as a switch would silently check something else, or nothing.
    """
    if str(item).lower() in ("on", "off", "1", "0"):
        return item
    return switchable(item)


# The spec's `match_baseline`: the outputs that must equal the baseline's, and how closely.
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


@short_form
def _labels(item: object) -> object:
    """Reads the labels of a file's regions. A count stands for the labels from 1 up to it."""
    if isinstance(item, str | int) and re.fullmatch("[0-9]{1,5}", str(item)):
        return list(range(1, int(item) + 1))
    return [] if item is None else listed(item)


@short_form
def _labels_by_file(item: object) -> object:
    """Lets a list of files stand for a mapping that names no labels for them."""
    return item if isinstance(item, dict) else {file: [] for file in listed(item)}


# The spec's `regions`: the files in which a job leaves the timings of its loops.
class Regions(Section):
    files: Text = "*_run_time_result.txt"
    source: Text = "*.c"
    total: Text = "total_runtime.txt"
    separator: Text = Field(default=":", min_length=1)
    expect: Annotated[
        dict[Text, Annotated[list[Text], BeforeValidator(_labels)]],
        BeforeValidator(_labels_by_file),
    ] = Field(default_factory=dict)

    @field_validator("files", "source")
    @classmethod
    def _one_star(cls, pattern: str) -> str:
        if pattern.count("*") != 1 or "/" in pattern:
            raise ValueError("must be a file's name, with one `*` for its stem")
        return pattern
