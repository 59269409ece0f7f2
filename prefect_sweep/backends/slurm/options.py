"""The sbatch options that a spec may set."""

import re

from prefect_sweep.core.errors import SpecIssue

# The driver finds, watches and reads its jobs through these options, so they are not the user's.
_RESERVED = {
    "array": "each batch is an array already; `max_jobs` limits how many jobs run",
    "job-name": "jobs get the sweep's name, with a token by which they are found after a crash",
    "output": "`prefect-sweep logs` shows each job's output",
    "error": "`prefect-sweep logs` shows each job's output",
    "chdir": "`workdir` says where jobs run",
    "wrap": "`command` says what jobs run",
    "wait": "jobs are watched after they are submitted",
    "test-only": "use `prefect-sweep run --dry-run`",
    "quiet": "sbatch must print the job's id",
}


def by_long_names(options: dict[str, str]) -> dict[str, str]:
    """Returns the options under sbatch's spelling of their names, without leading dashes.

    Raises SpecIssue for a short option, for one that we set ourselves, and for several clusters.
    """
    named = {}
    for key, value in options.items():
        name = key.lstrip("-").replace("_", "-")
        if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9-]+", name):
            raise SpecIssue("write sbatch's long name and its value, as `name: value`", (key,))
        if name in _RESERVED:
            raise SpecIssue(f"cannot be set: {_RESERVED[name]}", (key,))
        if name in ("cluster", "clusters") and not re.fullmatch(r"[\w.-]+", value):
            raise SpecIssue("must name one cluster, since speedups never mix clusters", (key,))
        named["clusters" if name == "cluster" else name] = value
    return named
