"""The plan that a run keeps in the store: its spec, with everything resolved.

A `Sweep` is what the user writes. It has short forms and defaults, and refuses a key that it does
not know. None of that suits the store: a default that changed would change what a stored run means,
and a key from a newer release would make the run unreadable. So a stored plan

- has a value for every key, and no defaults;
- ignores keys that it does not know, at any depth;
- has a `version`, which goes up only when an older release would misread the plan.

To add a key to the spec, add it here too, and give it an entry in `_ADDED_KEYS`.
"""

import hashlib
import json
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
)

from prefect_sweep.backends.registry import to_backend
from prefect_sweep.core.jobs.retry import RetryPolicy
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.core.spec.derived import DerivedSettings
from prefect_sweep.core.spec.fields import FROM_THE_STORE, Secret, dump
from prefect_sweep.core.spec.measuring import Adaptive, Match, Metric, Regions
from prefect_sweep.core.spec.resources import Resources
from prefect_sweep.core.spec.scaling import Scaling
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.spec.sweep import Checkpoint, Input, JobFolders, Keep, Sweep
from prefect_sweep.core.values import Value

VERSION = 1
# Keys that plans of earlier releases lack, each with the value that means what those releases did.
_ADDED_KEYS: dict[str, object] = {
    "version": 1,
    "across": [],
    "record": {},
    "on_regression": "warn",
    "reference": None,
    "repeat_as": None,
    "search": None,
    "keep": "all",
    "scratch": False,
}


class UnreadablePlan(ValueError):
    """The text is damaged, or a newer release wrote it."""


def _stored_backend(item: object, info: ValidationInfo) -> BackendConfig:
    config = to_backend(item, info.context)
    if isinstance(config, str):
        raise ValueError("a saved block must be resolved before its run is stored")
    return config


class StoredPlan(BaseModel, DerivedSettings):
    """All that the driver, the analysis and the reports know of a run's spec."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, defer_build=True)

    version: int
    name: str | None
    parameters: dict[str, list[Value]]
    search: Search | None
    inputs: list[Input]
    function: str | None
    env: dict[str, Secret | Value]
    pass_env: list[str]
    resources: Resources
    outputs: list[str]
    destination: str | None
    keep: Keep
    scratch: bool | str
    metrics: dict[str, Metric]
    compare: str
    baseline: dict[str, Value] | None
    match_baseline: Match | None
    repeats: int | Adaptive
    exclusive: bool
    regions: Regions | None
    across: list[str]
    scaling: Scaling | str | None
    regression_threshold: str
    on_regression: Literal["warn", "fail"]
    reference: int | None
    retries: RetryPolicy
    max_failures: int | None
    checkpoint: Checkpoint | None
    job_folders: JobFolders | None
    priority: int
    backend: Annotated[BackendConfig, PlainValidator(_stored_backend), PlainSerializer(dump)]

    # Each point's recipe holds these, rendered. They are kept here to tell an edit of the spec.
    exclude: list[Any]
    setup: list[str]
    build: str | None
    command: str | None
    container: str | None
    validation: str | None = Field(alias="validate")
    record: dict[str, str]
    repeat_as: str | None
    warmup: int
    reuse_build: bool

    @property
    def function_name(self) -> str | None:
        return self.function

    @property
    def has_exports(self) -> bool:
        """Whether concluding the run also writes files outside the store."""
        return self.job_folders is not None

    @cached_property
    def reading_digest(self) -> str:
        """Stands for all that decides which numbers are read from a job's files."""
        keys = self.model_dump(mode="json", include={"metrics", "outputs", "regions"})
        for metric in keys["metrics"].values():
            del metric["unit"], metric["better"]
        return hashlib.sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()[:12]

    @staticmethod
    def of(spec: Sweep) -> "StoredPlan":
        """For a spec that has been loaded, so that its parameters are plain lists."""
        return StoredPlan.decode(json.dumps(spec.model_dump(mode="json") | {"version": VERSION}))

    @staticmethod
    @lru_cache(maxsize=64)
    def decode(text: str) -> "StoredPlan":
        """Raises UnreadablePlan, which names the first fault."""
        try:
            keys = _ADDED_KEYS | json.loads(text)
        except (ValueError, TypeError) as error:
            raise UnreadablePlan(str(error)) from None
        if keys["version"] != VERSION:
            raise UnreadablePlan(f"version: is {keys['version']}, and this release knows {VERSION}")
        try:
            return StoredPlan.model_validate(keys, context=FROM_THE_STORE)
        except ValidationError as error:
            raise UnreadablePlan(_first_fault(error)) from None

    def encode(self) -> str:
        """As ASCII, so that the name of any file can be in it."""
        return json.dumps(self.model_dump(mode="json"))


def _first_fault(error: ValidationError) -> str:
    first = error.errors()[0]
    issue = first.get("ctx", {}).get("error")
    location = [*first["loc"], *getattr(issue, "location", ())]
    return f"{'.'.join(map(str, location))}: {issue or first['msg']}"
