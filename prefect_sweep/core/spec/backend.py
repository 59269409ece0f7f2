"""The `backend` part of a spec. Prefect blocks inherit the same fields."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SecretStr,
    field_validator,
)

from prefect_sweep.backends.htcondor.options import FLAVOURS, option_name
from prefect_sweep.backends.ray.values import head_address, to_verify, typed_runtime_env
from prefect_sweep.backends.slurm.options import by_long_names
from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.jobs.packing import Workers
from prefect_sweep.core.spec.fields import Secret, Section, Size, Text, Wait, dump
from prefect_sweep.core.units import parse_wait

QUERY_INTERVAL = 10.0


def _positive_wait(text: str) -> str:
    if not parse_wait(text):
        raise ValueError("must be longer than zero")
    return text


def _host_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w@.:%+-]*", text, re.ASCII):
        raise ValueError("must be a name such as `login.example.org` or `me@login`")
    return text


HostName = Annotated[Text, AfterValidator(_host_name)]


class SSHSettings(BaseModel):
    host: HostName = Field(description="What you type after ssh: a host, user@host or an alias.")
    config: Text | None = Field(
        default=None, description="An OpenSSH configuration file in place of ~/.ssh/config."
    )


class SSH(Section, SSHSettings):
    pass


def to_ssh(item: object) -> SSH | str | None:
    """Reads a host, a mapping or a block. A saved block's `type/name` stays text."""
    if item is None or (isinstance(item, str) and "/" in item):
        return item
    if isinstance(item, SSHSettings):
        item = {"host": item.host, "config": item.config}
    if not isinstance(item, str | dict):
        raise ValueError("must be a host, {host, config} or a block's ssh-connection/NAME")
    return SSH.model_validate({"host": item} if isinstance(item, str) else item)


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


class ClusterSettings(BackendSettings):
    max_outage: Wait = Field(
        default="1h", description="How long to wait for the scheduler when it does not answer."
    )
    grace: Wait | None = Field(
        default=None,
        description="How long a finished job's files may take to appear. The default is 90s.",
    )
    fetch_limit: Size = Field(
        default="100MB", description="Larger files are not copied back, where they are kept safe."
    )


class PackingSettings(ClusterSettings):
    workers: Workers | None = Field(
        default=None, description="Run the jobs one after another inside a few allocations."
    )


class SlurmSettings(PackingSettings):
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

    @field_validator("options")
    @classmethod
    def _long_names(cls, options: dict[str, str]) -> dict[str, str]:
        return by_long_names(options)


class HTCondorSettings(PackingSettings):
    requirements: Text | None = Field(
        default=None, description="A ClassAd expression that a machine must meet."
    )
    flavour: Text | None = Field(default=None, description="A CERN job flavour, such as workday.")
    options: dict[str, Text] = Field(
        default_factory=dict,
        description='More submit commands and attributes, such as {"+ProjectName": "optics"}.',
    )
    shared_filesystem: bool = Field(
        default=False,
        description="Whether the nodes can write to the work directory, so that no file travels.",
    )
    schedd: HostName | None = Field(
        default=None, description="The schedd to submit to. The default is the login node's."
    )

    @field_validator("options")
    @classmethod
    def _submit_commands(cls, options: dict[str, str]) -> dict[str, str]:
        return {option_name(key): value for key, value in options.items()}

    @field_validator("flavour")
    @classmethod
    def _known_flavour(cls, flavour: str | None) -> str | None:
        if flavour and flavour not in FLAVOURS:
            raise ValueError(f"unknown flavour `{flavour}`; {suggest(flavour, FLAVOURS)}")
        return flavour


class RaySettings(ClusterSettings):
    address: Text | None = Field(
        default=None,
        description="The dashboard, like http://head:8265. The default is RAY_API_SERVER_ADDRESS.",
    )
    mode: Literal["jobs", "tasks"] = Field(
        default="jobs", description="A Ray job for each job, or a task on the cluster's workers."
    )
    cluster_address: Annotated[Text, AfterValidator(head_address)] | None = Field(
        default=None,
        description="For tasks: the head, as host:port or ray://host:port. Default: RAY_ADDRESS.",
    )
    verify: Annotated[bool | str, BeforeValidator(to_verify)] = Field(
        default=True, description="Whether to check TLS certificates, or the path of the CA's."
    )
    runtime_env: Annotated[dict[str, Any], AfterValidator(typed_runtime_env)] = Field(
        default_factory=dict, description='Ray\'s runtime environment, such as {"pip": ["numpy"]}.'
    )
    metadata: dict[str, Text] = Field(default_factory=dict, description="Attached to each Ray job.")
    resources: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        default_factory=dict, description='Custom resources for each job, such as {"licence": 1}.'
    )
    label_selector: dict[str, Text] = Field(
        default_factory=dict, description="The labels that a job's node must have."
    )


def _to_credential(item: object) -> Secret | SecretStr | None:
    if isinstance(item, dict):
        return Secret.model_validate(item)
    return item if isinstance(item, Secret | SecretStr | None) else SecretStr(str(item))


def _revealed(item: Any) -> Any:
    """A block keeps all its headers as one secret."""
    return item.get_secret_value() if hasattr(item, "get_secret_value") else item


# A value, unlike a reference, is taken out of the backend before that is stored.
Credential = Annotated[
    Secret | SecretStr | None,
    PlainValidator(_to_credential, json_schema_input_type=Secret | str),
    PlainSerializer(lambda item: None if isinstance(item, SecretStr) else dump(item)),
]


class _Login(Section):
    ssh: Annotated[
        SSH | str | None,
        PlainValidator(to_ssh, json_schema_input_type=SSH | str),
        PlainSerializer(dump),
    ] = None


class LocalConfig(Section, LocalSettings):
    type: Literal["local"] = "local"


class SlurmConfig(_Login, SlurmSettings):
    type: Literal["slurm"] = "slurm"


class HTCondorConfig(_Login, HTCondorSettings):
    type: Literal["htcondor"] = "htcondor"


class RayConfig(Section, RaySettings):
    type: Literal["ray"] = "ray"
    token: Credential = None
    headers: Annotated[dict[str, Credential], BeforeValidator(_revealed)] = Field(
        default_factory=dict
    )
    block: Text | None = None  # the saved block that it came from, which holds its secrets


BackendConfig = LocalConfig | SlurmConfig | HTCondorConfig | RayConfig
BACKENDS: Mapping[str, type[BackendConfig]] = {
    "local": LocalConfig,
    "slurm": SlurmConfig,
    "htcondor": HTCondorConfig,
    "ray": RayConfig,
}
_BLOCKS = {
    "local": LocalSettings,
    "slurm": SlurmSettings,
    "htcondor": HTCondorSettings,
    "ray": RaySettings,
}


def to_backend(item: Any) -> BackendConfig | str:
    """Reads a type's name, a mapping or a block. A saved block's `type/name` stays text."""
    if isinstance(item, str) and "/" in item:
        return item
    if isinstance(item, str):
        item = {"type": item}
    for kind, settings in _BLOCKS.items():
        if isinstance(item, settings):
            fields = BACKENDS[kind].model_fields
            block = getattr(item, "_block_document_name", None) if kind == "ray" else None
            item = {name: getattr(item, name, None) for name in fields} | {"type": kind}
            item |= {"block": block} if block else {}
    if not isinstance(item, dict):
        raise ValueError("must be a type such as `slurm`, a mapping, or a block's `type/name`")
    kind = str(item.get("type", "local"))
    if kind not in BACKENDS:
        raise SpecIssue(f"unknown backend `{kind}`; {suggest(kind, BACKENDS)}", ("type",))
    if "type" not in item:
        for key in sorted(item.keys() - LocalConfig.model_fields.keys()):
            if kinds := [f"`type: {k}`" for k, of in BACKENDS.items() if key in of.model_fields]:
                raise SpecIssue(f"the default backend is local; add {' or '.join(kinds)}", (key,))
    return BACKENDS[kind].model_validate(item)


def ssh_of(config: BackendConfig) -> SSH | None:
    ssh = config.ssh if isinstance(config, _Login) else None
    assert not isinstance(ssh, str), "blocks are resolved when a spec is loaded"
    return ssh


def workers_of(config: BackendConfig) -> Workers | None:
    return config.workers if isinstance(config, PackingSettings) else None


def query_interval(config: BackendConfig) -> float:
    """The least time between two questions to the scheduler. Local ones cost nothing."""
    if is_attached(config):
        return 0
    return parse_wait(config.poll_interval) if config.poll_interval else QUERY_INTERVAL


def transfers_files(config: BackendConfig) -> bool:
    """Whether the scheduler carries a job's files to its node and back."""
    if isinstance(config, HTCondorConfig):
        return not config.shared_filesystem
    return isinstance(config, RayConfig)


def runs_tasks(config: BackendConfig) -> bool:
    return isinstance(config, RayConfig) and config.mode == "tasks"


def is_attached(config: BackendConfig) -> bool:
    """Whether jobs are started by a process that waits for them, and stopped by its Ctrl-C."""
    return isinstance(config, LocalConfig) or runs_tasks(config)


def ray_options(config: RayConfig) -> dict[str, str]:
    names = ("runtime_env", "metadata", "resources", "label_selector")
    return {name: json.dumps(value) for name in names if (value := getattr(config, name))}


def native_options(config: BackendConfig) -> dict[str, str]:
    if isinstance(config, SlurmConfig):
        named = {"partition": config.partition, "account": config.account, "qos": config.qos}
    elif isinstance(config, HTCondorConfig):
        wanted = list(filter(None, (config.requirements, config.options.get("requirements"))))
        named = {
            "requirements": " && ".join(f"({part})" for part in wanted),
            "+JobFlavour": config.flavour,
        }
    else:
        return {}
    return config.options | {name: value for name, value in named.items() if value}
