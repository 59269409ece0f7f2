"""The environment that jobs and schedulers' commands run in."""

import os
from collections.abc import Callable, Iterable, Mapping

from prefect_sweep.core.errors import Mistake, SweepError
from prefect_sweep.core.spec import Secret, Sweep

# Sites set these for their users. They apply wherever the spec is silent.
SITE_DEFAULTS = ("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION")
SLURM_ADDRESS = ("SLURM_CONF", "SLURM_CONF_SERVER")
# What a later step needs to find the same programs and the same scheduler from cron.
_REMEMBERED = ("PATH", "MODULESHOME", "MODULEPATH", "CONDA_EXE", *SLURM_ADDRESS, *SITE_DEFAULTS)

# Finds a secret's value. The upper layers pass in one that can also read Prefect's blocks.
SecretSource = Callable[[Secret], str]


def secret_from_environment(secret: Secret) -> str:
    if secret.env is None or secret.env not in os.environ:
        raise SweepError(f"the secret ${secret.env or secret.block} is not set here; export it")
    return os.environ[secret.env]


def secrets_of(spec: Sweep, source: SecretSource) -> dict[str, str]:
    return {name: source(value) for name, value in spec.env.items() if isinstance(value, Secret)}


def redact(text: str, spec: Sweep, source: SecretSource) -> str:
    """Text from a job, fit for the store and for Prefect."""
    try:
        lines = [line for value in secrets_of(spec, source).values() for line in value.split("\n")]
    except SweepError:
        return "(left out, since it could not be checked for secrets)"
    for secret in sorted(filter(str.strip, lines), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def capture(pass_env: Iterable[str]) -> dict[str, str]:
    """The variables to store with a run."""
    for at, name in enumerate(pass_env):
        if name not in os.environ:
            raise Mistake(f"${name} is not set here; export it or remove it", ("pass_env", at))
    return {name: os.environ[name] for name in (*_REMEMBERED, *pass_env) if name in os.environ}


def restore(captured: Mapping[str, str]) -> dict[str, str]:
    """This process's environment under the run's. Prefect's holds keys, so jobs do not get it."""
    own = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") and name not in _REMEMBERED
    }
    return own | dict(captured)
