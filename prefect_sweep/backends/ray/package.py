"""What travels to a Ray node. job_log.py has the way back.

Ray's nodes share no disk with us, and its Jobs API can upload files but not download any.

A job's *package* is a zip file with the node's scripts, the snapshots of its inputs and, for a
retry, its checkpoint. It is named after what it holds, so jobs with the same inputs share one
upload and one unpacked copy on each node. What differs from job to job, the job's file and its
secrets, travels in environment variables. Only a job's file that is too large for one goes into
the package, which is then that job's own. `render` describes each member in a `Ticket`, and stores
those in the batch's directory for `submit` to read.
"""

import base64
import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Unsent
from prefect_sweep.backends.batch import Batch, Member
from prefect_sweep.backends.environment import export_lines
from prefect_sweep.core.units import format_size
from prefect_sweep.node import layout, script_files

_TICKETS = "submit.json"
_JOB_FILE = "job"  # in a package
# Ray hands a job's whole runtime environment to its worker as one argument, for which Linux allows
# 128 KiB. With more, the worker crashes, and the job stays pending.
_LARGEST_RUNTIME_ENV = 110_000
# The variables that carry a job's text and its secrets.
_JOB_VARIABLE, _EXPORTS_VARIABLE = "SWEEP_JOB_FILE", "SWEEP_EXPORTS"
CARRIERS = (_JOB_VARIABLE, _EXPORTS_VARIABLE)
_LARGEST_IN_VARIABLE = 32_000


@dataclass(frozen=True)
class Ticket:
    """One member of a batch, as Ray gets it."""

    job: int
    entrypoint: str
    package: str  # the name of its zip file
    folders: dict[str, str]  # those of the run's directory in the package, by their names there
    plain_variables: list[str] = field(default_factory=list)  # any other may be a secret
    job_file: str | None = None  # the path of the job's file, if no variable carries it


def _scripts() -> dict[str, str]:
    return {**script_files.for_jobs(), "ray.sh": script_files.source("ray.sh")}


def render(batch: Batch, members: Sequence[Member]) -> dict[str, str]:
    """Returns a batch's files: its tickets, and a `submit.sh` that shows their entrypoints."""
    tickets = [_ticket(batch, index, member) for index, member in enumerate(members)]
    return {
        "submit.sh": "".join(f"{ticket.entrypoint}\n" for ticket in tickets),
        _TICKETS: json.dumps([asdict(ticket) for ticket in tickets], indent=1),
    }


def _ticket(batch: Batch, index: int, member: Member) -> Ticket:
    """Chooses what goes into a member's package, and names the package after that."""
    folders = {}
    # A node keeps a package unpacked. If that copy has lost files, a retry must get another.
    identity = [*_scripts().values(), str(member.attempt)]
    for digest in member.recipe.snapshots:
        folders[f"{layout.INPUTS}/{digest}"] = str(layout.inputs_directory(".", digest))
        identity.append(digest)
    checkpoint = layout.checkpoint_directory(".", member.job)
    if member.attempt > 1 and any(Path(batch.root, checkpoint).glob("*")):
        folders[layout.CHECKPOINT] = checkpoint
        identity += [batch.token, str(index)]
    name = _package_name("".join(identity).encode())
    entrypoint = f"bash -p ray.sh {batch.token} {index}"
    return Ticket(member.job, entrypoint, name, folders, list(member.recipe.env))


def _package_name(identity: bytes) -> str:
    return f"_ray_pkg_{hashlib.sha256(identity).hexdigest()[:32]}.zip"


def tickets(batch: Batch) -> list[Ticket]:
    """Reads the tickets that `render` made for a batch."""
    return [Ticket(**fields) for fields in json.loads((batch.directory / _TICKETS).read_text())]


def with_large_job_file(batch: Batch, member: int, ticket: Ticket) -> Ticket:
    """Returns the ticket with the job's file in its package, if that is too large for a variable.

    The entrypoint then gets the file's name as its last argument.
    """
    path = workspace.job_file(batch, member)
    if path.stat().st_size <= _LARGEST_IN_VARIABLE:
        return ticket
    return replace(
        ticket,
        entrypoint=f"{ticket.entrypoint} {_JOB_FILE}",
        package=_package_name(ticket.package.encode() + path.read_bytes()),
        job_file=str(path),
    )


def job_file_variables(batch: Batch, member: int, ticket: Ticket) -> dict[str, str]:
    """Returns the variable that carries a member's job file, unless its package does."""
    if ticket.job_file:
        return {}
    return {_JOB_VARIABLE: _encoded(workspace.job_file(batch, member).read_bytes())}


def given_variables(ticket: Ticket, given: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that carry `pass_env` and the secrets to ray.sh."""
    secret = {"SWEEP_HAS_SECRETS": "yes"} if given.keys() - ticket.plain_variables else {}
    return secret | {_EXPORTS_VARIABLE: _encoded(os.fsencode(export_lines(given)))}


def _encoded(value: bytes) -> str:
    """Returns a value in Base64, since Ray would expand a `$` in it."""
    return base64.b64encode(value).decode()


def check_runtime_env(runtime_env: Mapping[str, object]) -> None:
    """Raises Unsent for a job's runtime environment that would crash Ray's worker."""
    size = len(json.dumps(runtime_env))
    if size > _LARGEST_RUNTIME_ENV:
        raise Unsent(
            f"secrets, `pass_env` and `runtime_env` take {size // 1000} KB as Ray gets them, and "
            f"it can start no job with more than {_LARGEST_RUNTIME_ENV // 1000} KB. "
            "Put large values in a file."
        )


def _contents(batch: Batch, ticket: Ticket) -> dict[str, Path]:
    """Returns the files and directories of a ticket's folders, by their names in the package."""
    contents = {_JOB_FILE: Path(ticket.job_file)} if ticket.job_file else {}
    for name, folder in ticket.folders.items():
        top = Path(batch.root, folder)
        for path in (top, *top.rglob("*")):
            contents[str(name / path.relative_to(top))] = path
    return contents


def build(batch: Batch, ticket: Ticket, most: int) -> bytes:
    """Returns a member's package as a zip file. Raises Unsent if it takes over `most` bytes."""
    contents = _contents(batch, ticket)
    packed = io.BytesIO()
    # No input compresses so well that it would be worth finding out.
    if sum(path.stat().st_size for path in contents.values()) > 20 * most:
        raise too_large(batch, ticket, most)
    with zipfile.ZipFile(
        packed,
        "w",
        zipfile.ZIP_DEFLATED,
        allowZip64=False,
        compresslevel=1,
        strict_timestamps=False,
    ) as zipped:
        for name, text in _scripts().items():
            zipped.writestr(name, text)
        # A zip file's names are UTF-8, so ray.sh gives the others theirs.
        odd = (name for name in contents if not name.isprintable())
        renamed = {name: f"renamed-{number}" for number, name in enumerate(odd)}
        pairs = "".join(f"{stored}\0{name}\0" for name, stored in renamed.items())
        zipped.writestr("renamed", os.fsencode(pairs))
        contents = {renamed.get(name, name): path for name, path in contents.items()}
        # Unpacking forgets which files may be run.
        programs = (
            name for name, path in contents.items() if path.is_file() and os.access(path, os.X_OK)
        )
        zipped.writestr("executables", "".join(f"{name}\0" for name in programs))
        for name, path in contents.items():
            zipped.write(path, name)
            if packed.tell() > most:
                raise too_large(batch, ticket, most)
    return packed.getvalue()


def too_large(batch: Batch, ticket: Ticket, most: int) -> Unsent:
    """Returns the error for a package of over `most` bytes, which names its largest files."""
    contents = _contents(batch, ticket)
    sizes = {name: path.stat().st_size for name, path in contents.items() if path.is_file()}
    largest = ", ".join(
        f"{name.split('/', 2)[-1]} ({format_size(math.ceil(sizes[name] / 2**20))})"
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True)[:5]
    )
    return Unsent(
        f"the inputs are too large for Ray, which takes at most {format_size(most >> 20)} packed. "
        f"The largest are {largest}. Put such files where the nodes can read them, and give "
        "them as a URL or with `link: true`."
    )
