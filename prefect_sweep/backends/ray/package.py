"""What travels to a Ray node, and what comes back in the job's log.

Ray's nodes share no disk with us, and its Jobs API can upload files but not download any.

**On the way out**, a job's *package* is a zip file with the node's scripts, the snapshots of its
inputs and, for a retry, its checkpoint. It is named after what it holds, so jobs with the same
inputs share one upload and one unpacked copy on each node. What differs from job to job, the job's
file and its secrets, travels in environment variables. `render` describes each member in a
`Ticket`, and stores those in the batch's directory for `submit` to read.

**On the way back**, the entrypoint (node/scripts/ray.sh) prints the job's files into its log:

    --- TOKEN output
    the job's standard output as it comes, unless the job has secrets
    --- TOKEN files
    KIND CONTENT NAME
    --- TOKEN end

There is one such line for each entry. KIND is `d` for a directory, `f` for a file and `x` for a
program. CONTENT is in Base64, and so is an unusual NAME, after a `=`. `deliver` writes them to the
run's directory, where the driver reads them as if the node had. A log without the last line gives
no files, so one that was cut short never passes for a result.
"""

import base64
import hashlib
import io
import json
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Unsent
from prefect_sweep.backends.batch import Batch, Member
from prefect_sweep.backends.environment import export_lines
from prefect_sweep.core.units import format_size
from prefect_sweep.node import archive, layout, script_files

_TICKETS = "submit.json"


@dataclass(frozen=True)
class Ticket:
    """One member of a batch, as Ray gets it."""

    job: int
    entrypoint: str
    package: str  # the name of its zip file
    folders: dict[str, str]  # those of the run's directory in the package, by their names there
    plain_variables: list[str] = field(default_factory=list)  # any other may be a secret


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
    name = f"_ray_pkg_{hashlib.sha256(''.join(identity).encode()).hexdigest()[:32]}.zip"
    entrypoint = f"bash -p ray.sh {batch.token} {index}"
    return Ticket(member.job, entrypoint, name, folders, list(member.recipe.env))


def tickets(batch: Batch) -> list[Ticket]:
    """Reads the tickets that `render` made for a batch."""
    return [Ticket(**fields) for fields in json.loads((batch.directory / _TICKETS).read_text())]


def variables(
    batch: Batch, member: int, ticket: Ticket, given: Mapping[str, str]
) -> dict[str, str]:
    """Returns the variables that carry a member's job file and the `given` variables to ray.sh.

    They are in Base64, since Ray would expand a `$` in a value.
    """
    exports = export_lines(given)
    secret = {"SWEEP_HAS_SECRETS": "yes"} if given.keys() - ticket.plain_variables else {}
    return secret | {
        "SWEEP_JOB_FILE": base64.b64encode(workspace.job_file(batch, member).read_bytes()).decode(),
        "SWEEP_EXPORTS": base64.b64encode(os.fsencode(exports)).decode(),
    }


def _contents(batch: Batch, ticket: Ticket) -> dict[str, Path]:
    """Returns the files and directories of a ticket's folders, by their names in the package."""
    contents = {}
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


def _files(log: str, token: str) -> list[archive.Entry] | None:
    """Returns the files at the end of a log, or None if that part is missing, cut or damaged."""
    _, found, rest = log.rpartition(f"\n--- {token} files\n")
    lines, whole, _ = rest.partition(f"--- {token} end\n")
    if not (found and whole):
        return None
    try:
        return [_entry(*line.split(" ")) for line in lines.splitlines()]
    except (TypeError, ValueError):  # something else wrote to the log meanwhile
        return None


def log_in(log: str, token: str, name: str) -> bytes | None:
    """Returns the attempt's log file `name` out of a Ray job's log.

    Until the job has ended, only its standard output is there, and any other gives None.
    """
    for entry in _files(log, token) or ():
        if entry.content and entry.name.split("/")[4:] == [name]:
            return entry.content.read()
    so_far = log.partition(f"--- {token} output\n")[2].partition(f"\n--- {token} files\n")[0]
    return so_far.encode() if name == layout.STDOUT else None


def deliver(batch: Batch, member: int, job: int, log: str) -> None:
    """Writes the files that a log holds. Of a log without them, the end is kept to explain why."""
    (batch.directory / f"{member}.0.{layout.CLAIM}").mkdir(parents=True, exist_ok=True)
    scheduler_log = workspace.scheduler_log(batch, member)
    record = workspace.exit_record(batch, member, 0)
    if (entries := _files(log, batch.token)) is None:
        said = log.partition(f"\n--- {batch.token} files\n")[0][-8192:]
        scheduler_log.write_text(said, "utf-8", "replace")
        return
    asked = [layout.job_directory(".", job)]
    asked += [str(path.relative_to(batch.root)) for path in (scheduler_log, record)]
    archive.write(entries, Path(batch.root), asked)


def _entry(kind: str, content: str, name: str) -> archive.Entry:
    """Decodes the three words of one line of a log's files."""
    if name.startswith("="):
        name = os.fsdecode(base64.b64decode(name[1:], validate=True))
    data = None if kind == "d" else io.BytesIO(base64.b64decode(content, validate=True))
    return archive.Entry(name, data, executable=kind == "x")
