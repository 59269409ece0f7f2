"""Writes the sbatch script of a batch."""

import math
import re

from prefect_sweep.backends.batch import Batch
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.node.templates import template

# A native option on the left replaces the one that we would derive from `resources`.
_REPLACES = {
    "mem-per-cpu": "mem",
    "mem-per-gpu": "mem",
    "gpus": "gres",
    "gpus-per-node": "gres",
    "gpus-per-task": "gres",
    "cpus-per-gpu": "cpus-per-task",
}
# These take no value, or one that may be left out. For any other, `true` is just a value.
_SWITCHES = re.compile(
    "exclusive|requeue|no-requeue|hold|contiguous|overcommit|oversubscribe|spread-job|no-kill"
    "|use-min-nodes|reboot|ignore-pbs|get-user-env|propagate|nice|verbose|parsable|stepmgr"
    "|consolidate-segments|spread-segments|oom-kill-step"
)


def render(batch: Batch) -> str:
    if re.search(r"[\\\x00-\x1f]", batch.root):
        raise UsageError(
            f"Slurm cannot write logs under {batch.root!r}, which holds a backslash or a control "
            "character. Set `backend.workdir` to another directory."
        )
    options: dict[str, object] = {
        "job-name": batch.token,
        "array": f"0-{batch.size - 1}",
        "output": str(batch.directory).replace("%", "%%") + "/%a.log",
        **_options(batch.request),
    }
    directives = [_directive(name, str(value)) for name, value in options.items()]
    return template("backends/slurm/slurm.sh.j2").render(
        batch=batch, directives=filter(None, directives)
    )


def _options(request: Request) -> dict[str, object]:
    """Only what the user asked for: some sites reject `--mem` or a default partition."""
    native = dict(request.options)
    model = f"{request.gpu_model}:" if request.gpu_model else ""
    derived = {
        "cpus-per-task": request.cpus,
        "mem": request.memory and f"{request.memory}M",
        "tmp": request.disk and f"{request.disk}M",
        "time": request.time and math.ceil(request.time / 60),
        "gres": request.gpus and f"gpu:{model}{request.gpus}",
        "nodes": request.nodes,
        "ntasks": request.tasks,
        "ntasks-per-node": request.tasks_per_node,
        "exclusive": request.exclusive,
    }
    if derived["gres"] and "gres" in native and "gpu" not in native["gres"]:
        native["gres"] += f",{derived['gres']}"
    replaced = {_REPLACES.get(name) for name in native}
    return {**{name: v for name, v in derived.items() if v and name not in replaced}, **native}


def _directive(name: str, value: str) -> str | None:
    if _SWITCHES.fullmatch(name) and value.lower() in ("true", "yes", "false", "no"):
        return f"--{name}" if value.lower() in ("true", "yes") else None
    if re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        return f"--{name}={value}"
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    return f'--{name}="{escaped}"'
