"""Slurm's keys in a spec, and its traits."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
)

from prefect_sweep.backends.slurm.options import by_long_names
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.backend import LoginNodeConfig, PackingSettings
from prefect_sweep.core.spec.fields import Text, short_form


@short_form
def _bare_is_true(value: object) -> object:
    """Lets an option stand without a value, as a switch does on sbatch's command line."""
    return True if value is None else value


class SlurmSettings(PackingSettings):
    partition: Text | None = Field(default=None, description="The partition to submit to.")
    account: Text | None = Field(default=None, description="The account to charge.")
    qos: Text | None = Field(default=None, description="The quality of service to ask for.")
    options: dict[str, Annotated[Text, BeforeValidator(_bare_is_true)]] = Field(
        default_factory=dict,
        description='More sbatch options by their long names, such as {"constraint": "avx2"}.',
    )
    count_all_jobs: bool = Field(
        default=False,
        description="Whether your other Slurm jobs count towards the most jobs at once too.",
    )

    @field_validator("options")
    @classmethod
    def _long_names(cls, options: dict[str, str]) -> dict[str, str]:
        return by_long_names(options)


class SlurmConfig(LoginNodeConfig, SlurmSettings):
    type: Literal["slurm"] = "slurm"

    settings = SlurmSettings
    address_variables = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
    # Sites set these for their users. They apply wherever the spec is silent.
    site_variables = (
        *("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION"),
        *("SLURM_MPI_TYPE", "SLURM_HINT"),
    )
    quotes_jobs = False

    @property
    def counts_other_jobs(self) -> bool:
        return bool(self.max_jobs and self.count_all_jobs)

    def job_variables(self, request: Request, work: Path) -> dict[str, str]:
        asked = {"SLURM_CPUS_PER_TASK": request.cpus, "SLURM_NTASKS": request.tasks}
        variables = {name: str(number) for name, number in asked.items() if number}
        return variables | {"SLURM_SUBMIT_DIR": str(work)}

    def stand_ins(self, temporary: Path) -> dict[str, str]:
        # No job has the id 0. Sites set SLURM_TMPDIR, and Slurm itself sets TMPDIR.
        ids = dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_ARRAY_JOB_ID"], "0")
        return ids | dict.fromkeys(["TMPDIR", "SLURM_TMPDIR"], str(temporary))

    def option_templates(self) -> dict[str, str]:
        named = {"partition": self.partition, "account": self.account, "qos": self.qos}
        return self.options | {name: value for name, value in named.items() if value}


CONFIG = SlurmConfig
