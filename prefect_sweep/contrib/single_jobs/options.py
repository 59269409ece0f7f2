"""The options of the `job` commands. They are spelt as `ray job` spells them."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter


@Parameter(name="*", group="Where")
@dataclass(frozen=True, kw_only=True)
class BackendOptions:
    """
    Args:
        backend: A type such as slurm or ray, or a block's type/name.
        address: Ray's dashboard or head. It implies --backend ray.
        headers: For Ray: HTTP headers, as JSON.
        verify: For Ray: true, false, or the path of the certificates to trust.
    """

    backend: str | None = None
    address: str | None = None
    headers: str | None = None
    verify: str | None = None


@Parameter(name="*", group="The job")
@dataclass(frozen=True, kw_only=True)
class Submission:
    """
    Args:
        submission_id: The job's id. The default is a new one.
        runtime_env: For Ray: a YAML file with a runtime environment.
        runtime_env_json: For Ray: a runtime environment, as JSON.
        working_dir: A folder to run a copy of. For Ray, also the URI of a zip file.
        metadata_json: For Ray: metadata, as JSON.
        entrypoint_num_cpus: How many cores to reserve.
        entrypoint_num_gpus: How many GPUs to reserve.
        entrypoint_memory: How much memory to reserve, in bytes.
        entrypoint_resources: For Ray: custom resources, as JSON.
        entrypoint_label_selector: For Ray: the labels that its node must have, as JSON.
        no_wait: Return once the job is submitted.
    """

    submission_id: str | None = None
    job_id: Annotated[str | None, Parameter(show=False)] = None
    runtime_env: str | None = None
    runtime_env_json: str | None = None
    working_dir: str | None = None
    metadata_json: str | None = None
    entrypoint_num_cpus: float | None = None
    entrypoint_num_gpus: float | None = None
    entrypoint_memory: int | None = None
    entrypoint_resources: str | None = None
    entrypoint_label_selector: str | None = None
    no_wait: bool = False


# The commands' defaults, for when none of the options is given.
NO_BACKEND_OPTIONS = BackendOptions()
NO_JOB_OPTIONS = Submission()
