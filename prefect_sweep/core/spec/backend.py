"""The keys that all backends share in a spec, and the traits in which they differ.

Each backend has two classes in its `config.py`. Its *settings* are the keys that a user can set,
and a Prefect block inherits them. Its *config* adds the `type`, and answers every question that
the rest of the product has about the scheduler. No code that runs a sweep asks which type it
has.
"""

import builtins
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    PlainValidator,
)

from prefect_sweep.core.jobs.packing import Workers
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.placeholders.render import render_text
from prefect_sweep.core.spec.fields import Section, Size, Text, Wait, dump
from prefect_sweep.core.units import parse_wait
from prefect_sweep.core.values import Parameters

QUERY_INTERVAL = 10.0  # in seconds; the default of `BackendConfig.query_interval`


def _positive_wait(text: str) -> str:
    if not parse_wait(text):
        raise ValueError("must be longer than zero")
    return text


def _host_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w@.:%+-]*", text, re.ASCII):
        raise ValueError("must be a name such as `login.example.org` or `me@login`")
    return text


HostName = Annotated[Text, AfterValidator(_host_name)]


# The keys of a login node, which the Prefect block for SSH inherits.
class SSHSettings(BaseModel, defer_build=True):
    host: HostName = Field(description="What you type after ssh: a host, user@host or an alias.")
    config: Text | None = Field(
        default=None, description="An OpenSSH configuration file in place of ~/.ssh/config."
    )


# A spec's `backend.ssh`.
class SSH(Section, SSHSettings):
    pass


def to_ssh(item: object, context: object = None) -> SSH | str | None:
    """Reads a host, a mapping or a block. A saved block's `type/name` stays text."""
    if item is None or (isinstance(item, str) and "/" in item):
        return item
    if isinstance(item, SSHSettings):
        item = {"host": item.host, "config": item.config}
    if not isinstance(item, str | dict):
        raise ValueError("must be a host, {host, config} or a block's ssh-connection/NAME")
    if isinstance(item, str):
        item = {"host": item}
    return SSH.model_validate(item, context=context)


# The keys of every backend.
class BackendSettings(BaseModel, defer_build=True):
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


# The keys of every backend whose jobs run on other machines.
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


# The keys of a backend that can also run its jobs inside workers.
class PackingSettings(ClusterSettings):
    workers: Workers | None = Field(
        default=None, description="Run many jobs inside each of a few allocations."
    )


class BackendConfig(Section, BackendSettings):
    """A spec's `backend`. The defaults here suit a batch scheduler on a shared file system."""

    if TYPE_CHECKING:
        type: str  # each backend declares its own, as its last field

    # The class of the keys that a Prefect block for this backend inherits.
    settings: ClassVar["builtins.type[BackendSettings]"]
    # Variables that tell the scheduler's commands where it is. A run stores them, for cron.
    address_variables: ClassVar[tuple[str, ...]] = ()
    # Other variables of the scheduler's that a run stores.
    site_variables: ClassVar[tuple[str, ...]] = ()
    # Whether jobs are processes on the driver's own machine, which no other host can see.
    runs_here: ClassVar[bool] = False
    # Whether a node has the driver's Python at the same path, unless it is behind SSH.
    shares_python: ClassVar[bool] = True
    # Whether the scheduler's messages can quote what a job wrote, and so hold its secrets.
    quotes_jobs: ClassVar[bool] = True
    # Whether the scheduler keeps every job's variables until `Backend.forget_secrets` is called.
    keeps_variables: ClassVar[bool] = False
    # In seconds: how long an exit record may take to appear, unless the spec sets `grace`.
    # NFS caches a directory's contents for up to a minute by default.
    default_grace: ClassVar[float] = 90.0
    # In seconds: how often `Backend.observe` may be called, if it reads files and seldom has to
    # ask the scheduler. Otherwise it is called once in each `query_interval`.
    cheap_look_interval: ClassVar[float | None] = None

    @classmethod
    def fields_of_block(cls, block: BackendSettings) -> dict[str, object]:
        """The keys of a Prefect block, or of another config, as a spec would give them."""
        return {name: getattr(block, name, None) for name in cls.model_fields}

    @classmethod
    def without_secrets(cls, item: Any, key: str) -> Any:
        """Masks this backend's secrets in an unchecked value that was given under `key`."""
        return item

    def resolved(self, base: Path) -> "BackendConfig":
        """The config as a run stores it: complete, and without secrets. Paths start at `base`."""
        return self

    @property
    def target_name(self) -> str:
        """Names the run's target, with the host where that matters. It is stored."""
        return self.type

    @property
    def stated_cluster(self) -> str | None:
        """Which of the site's schedulers the spec asks for, where a run must keep to one."""
        return None

    @property
    def ends_with_driver(self) -> bool:
        """Whether jobs belong to the process that submitted them, and end when it does."""
        return False

    @property
    def is_attached(self) -> bool:
        """Whether jobs are started by a process that waits for them, and stopped by its Ctrl-C."""
        return self.runs_here or self.ends_with_driver

    @property
    def why_not_detached(self) -> str | None:
        """The error for `--detach`, if jobs cannot go on without a process that waits."""
        return "--detach needs another backend" if self.is_attached else None

    @property
    def query_interval(self) -> float:
        """The least seconds between two questions to the scheduler.

        It is 0 where jobs are attached, since asking about those costs nothing.
        """
        if self.is_attached:
            return 0
        return parse_wait(self.poll_interval) if self.poll_interval else QUERY_INTERVAL

    @property
    def transfers_files(self) -> bool:
        """Whether the scheduler carries a job's files to its node and back."""
        return False

    @property
    def nodes_are_elsewhere(self) -> bool:
        """Whether jobs run at a site that need not have this machine's programs and paths."""
        return ssh_of(self) is not None

    @property
    def counts_other_jobs(self) -> bool:
        """Whether the user's jobs that are not ours count towards `max_jobs`."""
        return False

    @property
    def stated_slots(self) -> int | None:
        """How many jobs the spec lets run at once, where we share out the machine ourselves."""
        return None

    @property
    def site_time_limit(self) -> int | None:
        """In seconds: the time limit that the site gives every job, if the spec implies one."""
        return None

    @property
    def node_environment(self) -> str | None:
        """Describes software that the scheduler installs for a job. It is part of the digest."""
        return None

    def option_templates(self) -> dict[str, str]:
        """The scheduler's own options, by name. Their values may hold placeholders."""
        return {}

    def render_option(self, name: str, template: str, parameters: Parameters) -> str:
        """Fills in the placeholders of one option. Raises ValueError for a value it cannot take."""
        return render_text(template, parameters)

    def job_variables(self, request: Request, work: Path) -> dict[str, str]:
        """The scheduler's variables that scripts rely on, for a shell that stands in for a job."""
        return {}

    def stand_ins(self, temporary: Path) -> dict[str, str]:
        """Harmless values for the variables from which the scheduler's jobs make their own paths.

        They too are for such a shell, and `temporary` is an empty directory of its own.
        """
        return {}

    def complete_request(self, request: Request, container: str | None, priority: int) -> Request:
        """Adds what only this scheduler is asked for. Raises SpecIssue for what it cannot give."""
        return request


class LoginNodeConfig(BackendConfig):
    """The config of a scheduler whose commands can also be run on a login node, over SSH."""

    ssh: Annotated[
        SSH | str | None,
        PlainValidator(
            lambda item, info: to_ssh(item, info.context), json_schema_input_type=SSH | str
        ),
        PlainSerializer(dump),
    ] = None


def ssh_of(config: BackendConfig) -> SSH | None:
    """The login node through which the scheduler is reached, if there is one."""
    ssh = config.ssh if isinstance(config, LoginNodeConfig) else None
    assert not isinstance(ssh, str), "blocks are resolved when a spec is loaded"
    return ssh


def workers_of(config: BackendConfig) -> Workers | None:
    """The workers that the spec asks for, if it packs its jobs."""
    return config.workers if isinstance(config, PackingSettings) else None


def host_of_target(target: str) -> str | None:
    """Returns the host of a target like `local:laptop`. A cluster, like `slurm@login`, has none."""
    name, _, host = target.partition(":")
    return host if host and "@" not in name else None
