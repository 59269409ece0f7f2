"""Assembles the files that a node needs from `scripts/`. PROTOCOL.md says how they work together.

The shell scripts travel as one file, since HTCondor and NFS pay for each file.
"""

import hashlib
import re
import shlex
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from prefect_sweep.node import layout

# The first must run before any variable of ours is set, and the last may run a step.
_FIRST = "environment.sh"
_LIBRARIES = (
    "outputs.sh",
    "shipping.sh",
    "sharing.sh",
    "building.sh",
    "keeping.sh",
    "scratch.sh",
    "processes.sh",
    "stopping.sh",
    "script.sh",
    "wrapper.sh",
    "worker.sh",
    "slots.sh",
    "shares.sh",
    "memory_kills.sh",
    "steps.sh",
)


@cache
def source(name: str) -> str:
    """Returns the text of a file in `scripts/`."""
    return files("prefect_sweep.node.scripts").joinpath(name).read_text(encoding="utf-8")


@cache
def for_jobs() -> Mapping[str, str]:
    """The text of each file that a job needs on its node, by name."""
    runtime = [source(_FIRST), layout.for_shell(), _parts(), *map(source, _LIBRARIES)]
    return {
        layout.RUNTIME: _without_comments("\n".join(runtime)),
        layout.CALL: source(layout.CALL),
    }


@cache
def version() -> str:
    """Returns a digest of the node's scripts, which names their directory in a run.

    So jobs in the queue keep the scripts that they were submitted with across an upgrade.
    """
    return _digest("".join(for_jobs().values()))


def stage_parts() -> dict[str, str]:
    """The text of each part of stages.sh, by its name."""
    _, *pieces = re.split(r"(?m)^## (\w+)\n", source("stages.sh"))
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


def _parts() -> str:
    """Assigns each part of stages.sh to a variable, and `MARK` the prefix of the names in them."""
    mark = f"_sweep_{_digest(source('stages.sh'))}_"
    lines = [f"MARK={mark}"]
    for name, part in stage_parts().items():
        text = _without_comments(part.replace("_sweep_", mark)).strip()
        lines.append(f"PART_{name}={shlex.quote(text)}")
    return "\n".join(lines)


def _without_comments(script: str) -> str:
    """Strips comment lines, empty lines and indentation, which bash would read for every job."""
    lines = (line.strip() for line in script.split("\n"))
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
