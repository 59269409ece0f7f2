"""HTCondor's keys in a spec, and its traits."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import (
    Field,
    field_validator,
)

from prefect_sweep.backends.htcondor.options import FLAVOURS, option_name, option_value
from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.backend import HostName, LoginNodeConfig, PackingSettings
from prefect_sweep.core.spec.fields import Text
from prefect_sweep.core.units import format_duration
from prefect_sweep.core.values import Parameters

# A variable `_CONDOR_NAME` overrides the setting NAME. HTCondor ignores the case, and its manual
# and CERN's modules write `_condor_NAME`.
_ADDRESS_OVERRIDES = tuple(
    spelling
    for name in ("SCHEDD_HOST", "SCHEDD_NAME", "CREDD_HOST", "COLLECTOR_HOST", "CONDOR_HOST")
    for spelling in (f"_CONDOR_{name}", f"_condor_{name}", f"_condor_{name.lower()}")
)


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
    count_all_jobs: bool = Field(
        default=False,
        description="Whether your other HTCondor jobs count towards the most jobs at once too.",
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


class HTCondorConfig(LoginNodeConfig, HTCondorSettings):
    type: Literal["htcondor"] = "htcondor"

    settings = HTCondorSettings
    address_variables = ("CONDOR_CONFIG", *_ADDRESS_OVERRIDES)
    quotes_jobs = True  # a hold's reason names the job's files
    cheap_look_interval = 1.0  # jobs are followed through their event log

    @property
    def stated_cluster(self) -> str | None:
        return self.schedd

    @property
    def transfers_files(self) -> bool:
        return not self.shared_filesystem

    @property
    def counts_other_jobs(self) -> bool:
        return bool(self.max_jobs and self.count_all_jobs)

    @property
    def site_time_limit(self) -> int | None:
        return FLAVOURS[self.flavour] if self.flavour else None

    def stand_ins(self, temporary: Path) -> dict[str, str]:
        return dict.fromkeys(["_CONDOR_SCRATCH_DIR", "TMPDIR", "TEMP", "TMP"], str(temporary))

    def option_templates(self) -> dict[str, str]:
        requirements = (self.requirements, self.options.get("requirements"))
        named = {
            "requirements": " && ".join(f"({part})" for part in requirements if part),
            "+JobFlavour": self.flavour,
        }
        return self.options | {name: value for name, value in named.items() if value}

    def render_option(self, name: str, template: str, parameters: Parameters) -> str:
        return option_value(name, template, parameters)

    def complete_request(self, request: Request, container: str | None, priority: int) -> Request:
        limit = self.site_time_limit
        if limit and request.time and request.time > limit:
            raise SpecIssue(
                f"ends jobs after {format_duration(limit)}, before `resources.time`; "
                "choose a longer one",
                ("backend", "flavour"),
            )
        # On a shared file system the wrapper starts the container, since HTCondor's container
        # universe would hide the work directory from the job.
        if self.transfers_files:
            request = replace(request, container=container)
        if priority:
            options = {"priority": str(priority)} | dict(request.options)
            request = replace(request, options=tuple(options.items()))
        return request


CONFIG = HTCondorConfig
