"""The `backend` part of a spec. Prefect blocks inherit the same fields."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator

from prefect_sweep.core.errors import Mistake, suggest
from prefect_sweep.core.fields import Section, Text, Wait
from prefect_sweep.core.units import parse_wait

# The driver finds, watches and reads its jobs through these options, so they are not the user's.
_RESERVED = {
    "array": "each batch is an array already; `max_jobs` limits how many jobs run",
    "job-name": "the name is how jobs are found again after a crash",
    "output": "`prefect-sweep logs` shows each job's output",
    "error": "`prefect-sweep logs` shows each job's output",
    "chdir": "`workdir` says where jobs run",
    "wrap": "`command` says what jobs run",
    "wait": "jobs are watched after they are submitted",
    "test-only": "use `prefect-sweep run --dry-run`",
    "quiet": "sbatch must print the job's id",
}


def _positive_wait(text: str) -> str:
    if not parse_wait(text):
        raise ValueError("must be longer than zero")
    return text


class BackendSettings(BaseModel):
    max_jobs: int | None = Field(
        default=None,
        ge=1,
        le=10**9,
        description="The most jobs to have queued or running here at once, across all sweeps.",
    )
    workdir: Text | None = Field(
        default=None,
        description="Where job directories go. The default is jobs/ in PREFECT_SWEEP_HOME.",
    )
    poll_interval: Annotated[Text, AfterValidator(_positive_wait)] | None = Field(
        default=None,
        description="How often to look at the jobs, such as 30s. The default adapts.",
    )


class LocalSettings(BackendSettings):
    slots: int | None = Field(
        default=None,
        ge=1,
        le=10**9,
        description="How many jobs run at once. The default is what fits the cores.",
    )


class SlurmSettings(BackendSettings):
    partition: Text | None = Field(default=None, description="The partition to submit to.")
    account: Text | None = Field(default=None, description="The account to charge.")
    qos: Text | None = Field(default=None, description="The quality of service to ask for.")
    options: dict[str, Annotated[Text, BeforeValidator(lambda v: True if v is None else v)]] = (
        Field(
            default_factory=dict,
            description='More sbatch options by their long names, such as {"constraint": "avx2"}.',
        )
    )
    count_all_jobs: bool = Field(
        default=False,
        description="Whether your other Slurm jobs count towards the most jobs at once too.",
    )
    max_outage: Wait = Field(
        default="1h", description="How long to wait for Slurm when it does not answer."
    )
    grace: Wait | None = Field(
        default=None,
        description="How long a finished job's files may take to appear. The default is 90s.",
    )

    @field_validator("options")
    @classmethod
    def _long_names(cls, options: dict[str, str]) -> dict[str, str]:
        named = {}
        for key, value in options.items():
            name = key.lstrip("-").replace("_", "-")
            if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9-]+", name):
                raise Mistake("write sbatch's long name and its value, as `name: value`", (key,))
            if name in _RESERVED:
                raise Mistake(f"cannot be set: {_RESERVED[name]}", (key,))
            if name in ("cluster", "clusters") and not re.fullmatch(r"[\w.-]+", value):
                raise Mistake("must name one cluster, since speedups never mix clusters", (key,))
            named["clusters" if name == "cluster" else name] = value
        return named


class LocalConfig(Section, LocalSettings):
    type: Literal["local"] = "local"


class SlurmConfig(Section, SlurmSettings):
    type: Literal["slurm"] = "slurm"


BackendConfig = LocalConfig | SlurmConfig
BACKENDS: Mapping[str, type[BackendConfig]] = {"local": LocalConfig, "slurm": SlurmConfig}
_BLOCKS = {"local": LocalSettings, "slurm": SlurmSettings}


def to_backend(item: object) -> BackendConfig | str:
    """Reads a type's name, a mapping or a block. A saved block's `type/name` stays text."""
    if isinstance(item, str) and "/" in item:
        return item
    if isinstance(item, str):
        item = {"type": item}
    for kind, settings in _BLOCKS.items():
        if isinstance(item, settings):
            item = {"type": kind, **{name: getattr(item, name) for name in settings.model_fields}}
    if not isinstance(item, dict):
        raise ValueError("must be a type such as `slurm`, a mapping, or a block's `type/name`")
    kind = str(item.get("type", "local"))
    if kind not in BACKENDS:
        raise Mistake(f"unknown backend `{kind}`; {suggest(kind, BACKENDS)}", ("type",))
    if "type" not in item and (slurm_only := item.keys() - LocalConfig.model_fields.keys()):
        for key in sorted(slurm_only & SlurmConfig.model_fields.keys()):
            raise Mistake("the default backend is local; add `type: slurm`", (key,))
    return BACKENDS[kind].model_validate(item)


def native_options(config: BackendConfig) -> dict[str, str]:
    if not isinstance(config, SlurmConfig):
        return {}
    named = {"partition": config.partition, "account": config.account, "qos": config.qos}
    return config.options | {name: value for name, value in named.items() if value}
