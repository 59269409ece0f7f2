"""Writes the submit file of a batch, and the script that each of its jobs starts with."""

import re
import signal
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
    """Returns the submit file and the script of a batch of jobs, by name."""
    rows = [[_hosts(member), *_needs(member)] for member in members]
    return _files(batch, rows, retries=any(member.failed_on for member in members), fetched=[])


def render_workers(batch: Batch, assignments: Assignments) -> dict[str, str]:
    """Returns the same for a batch of workers, each of which gets the files of its jobs."""
    rows: list[list[str | Path]] = []
    fetched: set[str] = set()
    for jobs in assignments:
        files = dict.fromkeys(file for job in jobs for file in _needs(job.member))
        rows.append(["none", *_without_namesakes(files)])
        fetched.update(name for job in jobs for name in job.member.recipe.urls)
    return _files(batch, rows, retries=False, fetched=sorted(fetched))


def _without_namesakes(files: Collection[str | Path]) -> list[str | Path]:
    """Leaves out URLs that share a file name, since HTCondor would put one over the other.

    Their jobs fetch those themselves.
    """
    names = Counter(url.rpartition("/")[2] for url in filter(is_url, map(str, files)))
    return [file for file in files if names[str(file).rpartition("/")[2]] < 2]


def _files(
    batch: Batch,
    rows: Sequence[Sequence[str | Path]],
    retries: bool,
    fetched: Sequence[str],
) -> dict[str, str]:
    """Renders the two templates.

    Each row holds a member's hosts to avoid, and then the files to send with it. `retries` says
    whether any has hosts to avoid, and `fetched` names the files that workers get from URLs.
    """
    if re.search(r"[\x00-\x1f]|\$\$\(", batch.root):
        raise UsageError(
            f"HTCondor cannot work under {batch.root!r}, which holds `$$(` or a control "
            "character. Set `backend.workdir` to another directory."
        )
    directory = batch.directory.relative_to(batch.root)
    runtime = batch.scripts.relative_to(batch.root)
    shared = {"batch": batch, "directory": directory, "live": LIVE, "fetched": fetched}
    description = template("backends/htcondor/condor.sub.j2").render(
        **shared,
        commands=_commands(batch.request, batch.sweep, retries),
        common=[directory / layout.EXPORTS, *(runtime / name for name in script_files.for_jobs())],
        rows=[
            [hosts, f"{directory}/{index}.{layout.JOB}", *files]
            for index, (hosts, *files) in enumerate(rows)
        ],
    )
    return {
        NAME: description,
        "submit.sh": template("backends/htcondor/condor.sh.j2").render(
            **shared, stop_signal=_stop_signal(batch.request)
        ),
    }


def _hosts(member: Member) -> str:
    """Returns the hosts on which a member's job has failed, joined by colons, or `none`."""
    return ":".join(re.sub(r"[^\w.-]", "", host) for host in member.failed_on) or "none"


def _needs(member: Member) -> list[str | Path]:
    """Returns what must travel to a member's node: URLs, snapshots and a retry's checkpoint."""
    recipe = member.recipe
    files: list[str | Path] = [*recipe.urls.values()]
    files += [layout.inputs_directory(".", digest) for digest in recipe.snapshots]
    if member.attempt > 1:
        files.append(layout.checkpoint_directory(".", member.job))
    return files


def _stop_signal(request: Request) -> str | None:
    """Returns the signal that the option `kill_sig` names, for the wrapper to send.

    HTCondor signals only the wrapper, which would not take another signal than TERM for an
    eviction. So that gets TERM, and gives the job this one. A wrong name is left for HTCondor to
    refuse.
    """
    stated = dict(request.options).get("kill_sig", "").strip().upper()
    for known in signal.Signals:
        if known is not signal.SIGKILL and stated in (known.name, known.name[3:], str(known.value)):
            return known.name.removeprefix("SIG")
    return None


def _commands(request: Request, sweep: str, retries: bool) -> dict[str, object]:
    """Returns the submit commands for a request: those from `resources`, then the native ones."""
    native = dict(request.options)
    if _stop_signal(request):
        del native["kill_sig"]
    flavoured = any(name.lower() in ("+jobflavour", "+maxruntime") for name in native)
    backstop = request.time + _BACKSTOP_SECONDS if request.time else None
    image = request.container or ""
    in_place = image.startswith("/cvmfs/") or (image.startswith("/") and not image.endswith(".sif"))
    model = request.gpu_model
    derived = {
        # Only for `condor_q` to show, so what the submit language would act on can go.
        "batch_name": re.sub(r"""[$"'\\]""", "_", sweep).strip(),
        "universe": "container" if image else None,
        "container_image": literal(image) if image else None,
        "transfer_container": "false" if in_place else None,
        "getenv": None if image else _INHERITED,
        "request_cpus": request.cores if request.cpus or request.cores > 1 else None,
        "request_memory": f"{request.memory}MB" if request.memory else None,
        "request_disk": f"{request.disk}MB" if request.disk else None,
        "request_gpus": request.gpus,
        "require_gpus": f'regexp("{model}", DeviceName, "i")' if model else None,
        "allowed_execute_duration": backstop,
        # CERN ends a job after 20 minutes unless it says how long it needs.
        "+MaxRuntime": None if flavoured else backstop,
    }
    commands = {name: value for name, value in derived.items() if value} | native
    if retries:
        # The others may never fit the job, so after a while any machine will do.
        rule = '(!stringListIMember(Machine, "$(avoid)", ":") || time() - QDate >= $(patience:0))'
        stated = native.get("requirements")
        commands["requirements"] = f"{stated} && {rule}" if stated else rule
    return dict(commands)


def avoids_hosts(batch: Batch) -> bool:
    """Returns whether a batch's submit file keeps retries off the hosts where they failed.

    Such a file does so for `patience` seconds, which `condor_submit` must be given.
    """
    return b"$(patience" in (batch.directory / NAME).read_bytes()
