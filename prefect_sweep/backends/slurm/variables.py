"""Decides which variables Slurm's commands, and so the jobs, get.

Slurm's variables have two uses under the same prefixes. Sites and users set some as defaults, such
as `SLURM_MPI_TYPE`, and those must reach the job. Slurm sets others to describe a job. If the
driver itself runs in a job, those would make every `srun` of the sweep believe that it is there.
"""

from dataclasses import replace

from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.slurm.config import SlurmConfig
from prefect_sweep.core.jobs.request import Request

# All of these are prefixes. The first would override the script's own #SBATCH lines, and the
# others name this machine's GPUs.
_NEVER_SUBMITTED = ("SBATCH_", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# What sbatch, salloc, srun and their MPI plugins set in a job.
_OF_PARENT_JOB = (
    *("SLURM_JOB", "SLURM_ARRAY_", "SLURM_STEP", "SLURM_HET_", "SLURM_PACK_", "SLURM_SUBMIT_"),
    *("SLURM_CPU", "SLURM_GPU", "SLURM_MEM_", "SLURM_NODE", "SLURM_TRES_", "SLURM_SHARDS_"),
    *("SLURM_NNODES", "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_TASKS_", "SLURM_TASK_PID"),
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_THREADS_", "SLURM_DIST"),
    *("SLURM_CLUSTER_NAME", "SLURM_WORKING_CLUSTER", "SLURM_TOPOLOGY_", "SLURM_LAUNCH_"),
    *("SLURM_SRUN_COMM_", "SLURM_PTY_", "SLURM_PRIO_", "SLURM_RLIMIT_", "SLURM_UMASK"),
    *("SLURM_RESTART_", "SLURM_EXPORT_ENV", "SLURM_GET_USER_ENV", "SLURM_OVERCOMMIT"),
    *("SLURM_CONTAINER", "SLURM_RUNTIME", "SLURM_NETWORK", "SLURM_PROFILE", "SLURM_OOM"),
    *("SLURM_SCRIPT_", "SLURM_ARBITRARY_", "SLURM_PMI2_", "SLURM_PMIXP_", "SLURM_PMIX_MAPPING"),
    *("SLURMD_", "SALLOC_", "SRUN_DEBUG", "SRUN_CPUS_PER_TASK"),
    *("PMI_FD", "PMI_JOBID", "PMI_RANK", "PMI_SIZE", "PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_"),
    *("PMIX_DSTORE_", "PMIX_HOSTNAME", "PMIX_VERSION", "PMIX_SYSTEM_TMPDIR"),
)
# These change what the other commands do and print.
_OF_QUERIES = ("SLURM_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_")


def for_queries(inherited: dict[str, str]) -> Environment:
    """Returns the environment of every command but sbatch."""
    whole_lists = {"SLURM_BITSTR_LEN": "0"}  # or long lists of array indexes end in `...`
    kept = (*SlurmConfig.address_variables, "SLURM_JWT", *whole_lists)
    return Environment(inherited, whole_lists, _OF_QUERIES, kept)


def for_sbatch(environment: Environment, request: Request, is_remote: bool) -> Environment:
    """Returns the environment of sbatch. What `pass_env` and the secrets give always stays."""
    dropped: tuple[str, ...] = _NEVER_SUBMITTED
    if not is_remote and "SLURM_JOB_ID" in environment.inherited:
        dropped += _OF_PARENT_JOB
    # A variable would override the script's own line, so it must go where the spec speaks.
    asked = {name for name, _ in request.options}
    overruled = {f"SBATCH_{name.upper()}" for name in asked}
    overruled |= {f"SLURM_{name.upper()}" for name in asked & {"clusters", "hint"}}
    kept = {*SlurmConfig.site_variables} - overruled | {*environment.given}
    return replace(environment, dropped=(*dropped, *sorted(overruled)), kept=tuple(sorted(kept)))


def export_arguments(environment: Environment, request: Request) -> list[str]:
    """Returns sbatch's arguments that let `pass_env` and secrets past `options: {export: NONE}`.

    They hold only names, since a command line is public.
    """
    stated = dict(request.options).get("export", "ALL")
    if not environment.given or stated.upper() == "ALL":
        return []
    names = list(environment.given)
    if stated.upper() not in ("NONE", "NIL"):
        names.insert(0, stated)
    return ["--export=" + ",".join(names)]
