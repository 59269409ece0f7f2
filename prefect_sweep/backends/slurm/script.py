"""Writes the sbatch script of a batch."""

import math
import re

from prefect_sweep.backends.batch import Batch
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.switches import read_switch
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


def render(batch: Batch, as_array: bool = True) -> str:
    """Returns the text of a batch's `submit.sh`, with an #SBATCH line for each option."""
    if re.search(r"[\\\x00-\x1f]", batch.root):
        raise UsageError(
            f"Slurm cannot write logs under {batch.root!r}, which holds a backslash or a control "
            "character. Set `backend.workdir` to another directory."
        )
    directory = str(batch.directory).replace("%", "%%")
    options: dict[str, object] = {"job-name": _job_name(batch)}
    if as_array:
        options |= {"array": f"0-{batch.size - 1}", "output": f"{directory}/%a.log"}
    else:
        options["output"] = f"{directory}/0.log"
    options |= _options(batch.request)
    directives = [_directive(name, str(value)) for name, value in options.items()]
    return template("backends/slurm/slurm.sh.j2").render(
        batch=batch,
        directives=[directive for directive in directives if directive],
        as_array=as_array,
        cpus_per_task=options.get("cpus-per-task"),
    )


def _job_name(batch: Batch) -> str:
    """The sweep's name comes first, since `squeue` shows only eight characters by default."""
    if not batch.sweep:
        return batch.token
    shown = re.sub(r"[^\w.-]+", "_", batch.sweep, flags=re.ASCII)[:40]
    return f"{shown}.{batch.token}"


def _options(request: Request) -> dict[str, object]:
    """Returns sbatch's options for a request: those from `resources`, then the native ones.

    It sets only what the user asked for, since some sites reject `--mem` or a default partition.
    """
    native = dict(request.options)
    model = f"{request.gpu_model}:" if request.gpu_model else ""
    derived = {
        "cpus-per-task": request.cpus,
        "mem": f"{request.memory}M" if request.memory else None,
        "tmp": f"{request.disk}M" if request.disk else None,
        "time": math.ceil(request.time / 60) if request.time else None,
        "gres": f"gpu:{model}{request.gpus}" if request.gpus else None,
        "nodes": request.nodes,
        "ntasks": request.tasks,
        "ntasks-per-node": request.tasks_per_node,
        "exclusive": request.exclusive,
    }
    if _fills_whole_nodes(request):
        derived["mem"] = "0"  # all that the node has
    if derived["gres"] and "gres" in native and "gpu" not in native["gres"]:
        native["gres"] += f",{derived['gres']}"
    replaced = {_REPLACES.get(name) for name in native}
    kept = {name: value for name, value in derived.items() if value and name not in replaced}
    return {**kept, **native}


def _fills_whole_nodes(request: Request) -> bool:
    """Whether a worker with `slots: auto` gets whole nodes, but has only one job's memory."""
    slots = request.slots
    if not slots or slots.number or request.memory != slots.memory:
        return False
    return bool(read_switch(dict(request.options).get("exclusive", "false")))


def _directive(name: str, value: str) -> str | None:
    """Returns an option as it stands in an #SBATCH line, or None for a switch that is off."""
    # Digits stay values, as in `--nice=1`. And `--no-kill=off` is sbatch's own spelling.
    if _SWITCHES.fullmatch(name) and (name, value.lower()) != ("no-kill", "off"):
        is_on = read_switch(value)
        if is_on is not None:
            return f"--{name}" if is_on else None
    if re.fullmatch(r"[\w@%+=:,./-]+", value, re.ASCII):
        return f"--{name}={value}"
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    return f'--{name}="{escaped}"'
