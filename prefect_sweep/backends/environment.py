"""The environment that jobs and schedulers' commands run in.

A run may be started from a terminal and carried on from cron, which has hardly any variables. So
`capture` picks those that matter when the run starts, the store keeps them, and `restore` lays them
over the environment of whichever process submits later. Secrets are never stored: their values are
looked up for each submit.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from prefect_sweep.backends.registry import config_classes
from prefect_sweep.core.errors import SpecIssue, SweepError
from prefect_sweep.core.spec.backend import BackendConfig, ssh_of
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.stored_plan import StoredPlan

_CONFIGS = config_classes().values()
# What a later step needs to find the same programs and the same scheduler from cron.
_ADDRESS = ("PATH", *(name for config in _CONFIGS for name in config.address_variables))
_REMEMBERED = (
    *_ADDRESS,
    "MODULESHOME",
    "MODULEPATH",
    "CONDA_EXE",
    *(name for config in _CONFIGS for name in config.site_variables),
)

# Variables by name and value, in a form that can be the key of a cache.
Address = tuple[tuple[str, str], ...]
# Finds a secret's value. The upper layers pass in one that can also read Prefect's blocks.
SecretSource = Callable[[Secret], str]


@dataclass(frozen=True)
class Environment:
    """The variables of a command, here or on a login node."""

    inherited: Mapping[str, str]  # over SSH, those of the login shell are used instead
    given: Mapping[str, str] = field(default_factory=dict)  # set in any case; may hold secrets
    dropped: tuple[str, ...] = ()  # the prefixes of names to remove
    kept: tuple[str, ...] = ()  # names that stay in spite of their prefix

    def here(self) -> dict[str, str]:
        """Returns the variables for a process on this machine."""
        return {
            name: value
            for name, value in {**self.inherited, **self.given}.items()
            if name in self.kept or not name.startswith(self.dropped)
        }


def export_lines(variables: Mapping[str, str]) -> str:
    """Returns `export` lines, for variables that cannot travel in a job's environment."""
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def secret_from_environment(secret: Secret) -> str:
    """Returns a secret's value from this process's variables. It cannot read Prefect's blocks."""
    if secret.env is None or secret.env not in os.environ:
        raise SweepError(f"the secret ${secret.env or secret.block} is not set here; export it")
    return os.environ[secret.env]


def secrets_of(plan: StoredPlan, source: SecretSource) -> dict[str, str]:
    """Returns the value of each secret in the plan's `env`, by the name of its variable."""
    values = {name: source(value) for name, value in plan.env.items() if isinstance(value, Secret)}
    for name, value in values.items():
        if "\0" in value:
            raise SweepError(f"the secret for ${name} holds a NUL, which no variable can hold")
    return values


def capture(pass_env: Iterable[str]) -> dict[str, str]:
    """Returns the variables to store with a run. Each of `pass_env` must be set."""
    for index, name in enumerate(pass_env):
        if name not in os.environ:
            raise SpecIssue(f"${name} is not set here; export it or remove it", ("pass_env", index))
    return {name: os.environ[name] for name in (*_REMEMBERED, *pass_env) if name in os.environ}


def address_of(config: BackendConfig, captured: Mapping[str, str]) -> Address:
    """Returns those of a run's variables that say where its scheduler is.

    Over SSH there are none, since the login node has its own.
    """
    if ssh_of(config):
        return ()
    return tuple((name, captured[name]) for name in _ADDRESS if name in captured)


def restore(captured: Mapping[str, str]) -> dict[str, str]:
    """Returns this process's environment, with the variables that a run has stored laid over it.

    Prefect's variables are left out, since they hold keys that jobs must not get.
    """
    own = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") and name not in _REMEMBERED
    }
    return own | dict(captured)


def job_environment(
    plan: StoredPlan, captured: Mapping[str, str], source: SecretSource
) -> Environment:
    """Returns the environment to submit a run's jobs with, `pass_env` and secrets included."""
    passed = {name: captured[name] for name in plan.pass_env}
    return Environment(restore(captured), passed | secrets_of(plan, source))
