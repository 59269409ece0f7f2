"""Writes the submit file of a batch, and the script that each of its jobs starts with."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from prefect_sweep.backends.batch import Assignments, Batch, Member
from prefect_sweep.backends.htcondor.options import literal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.spec.sweep import is_url
from prefect_sweep.node import layout, script_files
from prefect_sweep.node.templates import template

NAME = "submit.sub"
# The names under which a running job's logs can be read.
LIVE = {layout.STDOUT: "sweep-live.out", layout.STDERR: "sweep-live.err"}
# The wrapper keeps the time limit, since it can send the logs back. HTCondor's is a backstop.
_BACKSTOP_SECONDS = 300
_INHERITED = "PATH, HOME, USER, MODULEPATH, MODULESHOME, CONDA_EXE"


def render(batch: Batch, members: Sequence[Member]) -> dict[str, str]:
    rows = [[_hosts(member), *_needs(member)] for member in members]
    return _files(batch, rows, any(member.failed_on for member in members), [])


def render_workers(batch: Batch, hands: Assignments) -> dict[str, str]:
    needs = [dict.fromkeys(file for job in hand for file in _needs(job.member)) for hand in hands]
    fetched = {name for hand in hands for job in hand for name in job.member.recipe.urls}
    rows = [["none", *_without_namesakes(files)] for files in needs]
    return _files(batch, rows, False, sorted(fetched))


def _without_namesakes(files: Collection[str | Path]) -> list[str | Path]:
    """URLs with one file name would land on each other. Their jobs fetch those themselves."""
    names = Counter(url.rpartition("/")[2] for url in filter(is_url, map(str, files)))
    return [file for file in files if names[str(file).rpartition("/")[2]] < 2]


def _files(
    batch: Batch,
    rows: Sequence[Sequence[str | Path]],
    retries: bool,
    fetched: Sequence[str],
) -> dict[str, str]:
    """Each row holds a member's hosts to avoid, and then its own files."""
    if re.search(r"[\x00-\x1f]|\$\$\(", batch.root):
        raise UsageError(
            f"HTCondor cannot work under {batch.root!r}, which holds `$$(` or a control "
            "character. Set `backend.workdir` to another directory."
        )
    directory, runtime = (path.relative_to(batch.root) for path in (batch.directory, batch.scripts))
    shared = {"batch": batch, "directory": directory, "live": LIVE, "fetched": fetched}
    description = template("backends/htcondor/condor.sub.j2").render(
        **shared,
        commands=_commands(batch.request, retries),
        common=[directory / layout.EXPORTS, *(runtime / name for name in script_files.for_jobs())],
        rows=[[row[0], f"{directory}/{at}.{layout.JOB}", *row[1:]] for at, row in enumerate(rows)],
    )
    return {
        NAME: description,
        "submit.sh": template("backends/htcondor/condor.sh.j2").render(**shared),
    }


def _hosts(member: Member) -> str:
    return ":".join(re.sub(r"[^\w.-]", "", host) for host in member.failed_on) or "none"


def _needs(member: Member) -> list[str | Path]:
    recipe = member.recipe
    files: list[str | Path] = [*recipe.urls.values()]
    files += [layout.inputs_directory(".", digest) for digest in recipe.snapshots]
    if member.attempt > 1:
        files.append(layout.checkpoint_directory(".", member.job))
    return files


def _commands(request: Request, retries: bool) -> dict[str, object]:
    native = dict(request.options)
    flavoured = any(name.lower() in ("+jobflavour", "+maxruntime") for name in native)
    backstop = request.time and request.time + _BACKSTOP_SECONDS
    image = request.container or ""
    in_place = image.startswith("/cvmfs/") or (image.startswith("/") and not image.endswith(".sif"))
    derived = {
        "universe": request.container and "container",
        "container_image": request.container and literal(request.container),
        "transfer_container": in_place and "false",
        "getenv": None if image else _INHERITED,
        "request_cpus": request.cores if request.cpus or request.cores > 1 else None,
        "request_memory": request.memory and f"{request.memory}MB",
        "request_disk": request.disk and f"{request.disk}MB",
        "request_gpus": request.gpus,
        "require_gpus": request.gpu_model and f'regexp("{request.gpu_model}", DeviceName, "i")',
        "allowed_execute_duration": backstop,
        # CERN ends a job after 20 minutes unless it says how long it needs.
        "+MaxRuntime": None if flavoured else backstop,
    }
    commands = {name: value for name, value in derived.items() if value} | native
    if retries:
        # The others may never fit the job, so after a while any machine will do.
        rule = '(!stringListIMember(Machine, "$(avoid)", ":") || time() - QDate >= $(patience:0))'
        commands["requirements"] = " && ".join(filter(None, (native.get("requirements"), rule)))
    return dict(commands)


def avoids_hosts(batch: Batch) -> bool:
    """Whether the file that was written for a batch needs to be told its `patience`."""
    return b"$(patience" in (batch.directory / NAME).read_bytes()
