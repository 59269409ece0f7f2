"""Writes a batch's files for the nodes, and reads what the nodes leave in its directory.

node/PROTOCOL.md lists the files. `Workspace` does this on a shared file system. Its subclasses
(`transport.mirror.Mirror`, `ray.jobs.JobLogs`) first bring the files here, in `sync`.

**Claims and fences.** After a submit that got no answer, the driver cannot know whether the
scheduler has the jobs. They may even start hours later. To submit them again without any running
twice, it must make sure that the first copies never run. So the wrapper on the node and the driver
race to create one name in the batch's directory, and the file system lets only one win:

| Member | Name | A node creates | The driver creates |
|---|---|---|---|
| Of a submitted batch | `MEMBER.RESTART.claim` | A directory | A file |
| Of a pack | `MEMBER.0.taken` | A file with the worker's name | A directory |

A node *claims* a member before it runs it, and runs nothing if the name is taken. The driver
*fences* a member before it gives up on it. If the fence holds, the member can never start. If a
node was first, the job has begun, and the driver goes on watching it. The two sides create
different kinds of entry so that a driver that has crashed knows its own fence again, and so fencing
can be repeated.

A scheduler may requeue a member. Each such *restart* has a claim and an exit record of its own, and
a fence on one restart also keeps all later ones from running.

A node that gets its files by transfer cannot see a fence. It is sent the job's file only when the
job starts, though, so the driver also appends `exit 0` to that file.
"""

import errno
import glob
import json
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from prefect_sweep.backends.batch import Batch, Member
from prefect_sweep.core.jobs.exit_record import ExitRecord, parse_record, worker_name
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.files.writing import replacing
from prefect_sweep.node import layout, script_files, templates
from prefect_sweep.node.layout import STDERR, STDOUT, STEPS, attempt_directory, checkpoint_directory
from prefect_sweep.node.shell_needs import runnable, shell_needs
from prefect_sweep.node.untrusted import read_end

_ENTRY = re.compile(rf"([0-9]+)\.([0-9]{{1,4}})\.({layout.CLAIM}/|{layout.TAKEN}|{layout.EXIT})")
_TAIL_BYTES = 8192
_RECORD_BYTES = 2**20  # room for the output of every `record` command
_TICK = 2.0  # in seconds: how coarse a directory's time of change can be
_TRUSTED = 60.0  # in seconds: how long a listing is reused at most


@dataclass(frozen=True)
class Limits:
    """What the wrapper keeps to. Times are in seconds."""

    limit: int | None = None  # the time limit, unless the scheduler keeps it
    warning: str | None = None  # the signal that announces the time limit
    warn_after: int = 0
    grace: int = 0  # how long to wait for outputs to appear
    least_peak: bool = True  # whether even the briefest command gets its peak memory measured
    largest: int = 0  # in bytes: a file that is safe at the destination travels only up to this
    scratch: str | None = None  # where on its node the job runs: a path, or `true`
    # If the node trims a success: the globs that stay, besides the files that hold metrics.
    keep: tuple[str, ...] | None = None
    keeps_outputs: bool = True  # whether the job's `outputs` stay then too


class FenceRequest(NamedTuple):
    """A request to fence a member: its restarts in order, up to the first that a node claimed."""

    batch: Batch
    member: int
    restarts: Sequence[int]
    unseen: bool = False  # whether its submit may still be on its way


class Awaited(NamedTuple):
    """A member whose files may be on their way."""

    member: int
    job: int
    first_attempt: int  # the one of restart 0
    restart: int
    over: bool  # whether the scheduler says that it runs no more
    metric_files: Callable[[], Iterable[str]]
    incomplete: bool = False  # whether files were missing when its record came
    stopping: bool = False  # whether it is marked to be stopped, and so can do without them


@dataclass
class BatchListing:
    """One listing of a batch's directory, as pairs of member and restart."""

    claims: set[tuple[int, int]] = field(default_factory=set)
    exits: set[tuple[int, int]] = field(default_factory=set)
    restarts: dict[int, int] = field(default_factory=dict)  # each member's latest claimed one


def listing_of(names: Iterable[str]) -> BatchListing:
    """Parses the names in a batch's directory, in which those of directories end in a slash.

    Only a node's claims count, and not the driver's fences.
    """
    listing = BatchListing()
    for name in names:
        match = _ENTRY.fullmatch(name)
        if not match:
            continue
        member, restart = int(match[1]), int(match[2])
        if match[3] == layout.EXIT:
            listing.exits.add((member, restart))
        else:
            listing.claims.add((member, restart))
            listing.restarts[member] = max(restart, listing.restarts.get(member, 0))
    return listing


def attempts_of(members: Sequence[Member]) -> list[str]:
    """Returns the directory of each member's attempt, relative to the run's directory."""
    return [attempt_directory(".", member.job, member.attempt) for member in members]


def needed_checkpoints(root: str, batch: Batch, members: Sequence[Member]) -> list[str]:
    """Returns the checkpoint directories that the scheduler is to carry to a batch's nodes.

    A transfer fails on a missing directory, and an evicted attempt has sent none back. So the
    caller creates them.
    """
    if not batch.request.transfer:
        return []
    return [checkpoint_directory(root, member.job) for member in members if member.attempt > 1]


def job_file(batch: Batch, member: int) -> Path:
    """Returns the path of the file that tells a member what to do."""
    return batch.directory / f"{member}.{layout.JOB}"


def job_text(batch: Batch, member: Member, limits: Limits) -> str:
    """Returns the text of a job's file: its recipe and limits, as variables of bash."""
    recipe = member.recipe
    variables = [f"{name}={value}" for name, value in recipe.env.items()]
    if member.devices:
        variables.insert(0, "CUDA_VISIBLE_DEVICES=" + ",".join(member.devices))
    destination = None
    if recipe.destination:
        destination = layout.job_destination(batch.root, recipe.destination, member.job)
    return templates.template("node/scripts/job.sh.j2").render(
        member=member,
        recipe=recipe,
        limits=limits,
        batch=batch,
        variables=variables,
        needs=shell_needs(recipe),
        runnable=runnable,
        manifest=json.dumps(recipe.manifest),
        destination=destination,
        keep_globs=_keep_globs(recipe, limits),
    )


def _keep_globs(recipe: Recipe, limits: Limits) -> list[str]:
    if limits.keep is None:
        return []
    read = [*map(glob.escape, recipe.metric_files.values()), *recipe.timing_files]
    return [*limits.keep, *read, *(recipe.outputs if limits.keeps_outputs else ())]


def exit_record(batch: Batch, member: int, restart: int) -> Path:
    """Returns the path of the exit record of one restart of a member."""
    return batch.directory / f"{member}.{restart}.{layout.EXIT}"


def worker_log(pack: Batch, worker: str) -> Path:
    """Returns the path of the scheduler's log of a pack's worker, whose name is `TOKEN.INDEX`."""
    token, _, member = worker.partition(".")
    return scheduler_log(replace(pack, token=token), int(member))


def scheduler_log(batch: Batch, member: int) -> Path:
    """Returns the path of the file that gets the output of a member's submit script."""
    return batch.directory / f"{member}.{layout.LOG}"


class _CachedListing(NamedTuple):
    changed: int  # the directory's own time of change
    unchanged_since: float  # when we first saw that time; this and `made` are monotonic times
    made: float
    listing: BatchListing

    def is_reusable(self, now: float) -> bool:
        """Whether the listing still holds, given that the directory's time of change is the same.

        A second change within one tick leaves that time as it is, so the listing must have been
        made more than a tick after the time was first seen.
        """
        return self.made > self.unchanged_since + _TICK and self.made > now - _TRUSTED


class Workspace:
    """The files of batches on a file system that the driver shares with the nodes."""

    fetches = False  # whether they must be brought here first, by `sync`

    def __init__(self) -> None:
        self._listings: dict[str, _CachedListing] = {}  # by token

    def write(
        self, batch: Batch, members: Sequence[Member], limits: Limits, files: Mapping[str, str]
    ) -> None:
        """Writes a batch's directory, and the node's scripts if they are missing.

        `files` are the backend's submit files, by name. A pack's notice comes last, since workers
        may start on the pack as soon as they see it.
        """
        batch.directory.mkdir(parents=True, exist_ok=True)
        batch.scripts.mkdir(exist_ok=True)
        for name, text in script_files.for_jobs().items():
            if not (batch.scripts / name).exists():
                with replacing(batch.scripts / name) as draft:
                    draft.write_text(text, encoding="utf-8")
        # An assigned job travels inside its worker's file.
        if batch.is_submitted or not batch.request.transfer:
            for index, member in enumerate(members):
                job_file(batch, index).write_bytes(os.fsencode(job_text(batch, member, limits)))
        for directory in needed_checkpoints(batch.root, batch, members):
            os.makedirs(directory, exist_ok=True)
        for name, text in files.items():
            (batch.directory / name).write_bytes(os.fsencode(text))
        if batch.is_submitted and batch.request.transfer:
            _close_fenced_again(batch)
        if batch.is_submitted:
            batch.submit_file.chmod(batch.submit_file.stat().st_mode | stat.S_IXUSR)
        elif batch.notice:
            (batch.directory / layout.ATTEMPTS).write_text("\n".join(attempts_of(members)))
            batch.notice.mkdir(parents=True, exist_ok=True)

    def sync(self, awaited: Mapping[Batch, Sequence[Awaited]], largest: int) -> None:
        """Brings what the nodes have written to where the other methods read it.

        `largest` is `fetch_limit` in bytes. On a shared file system there is nothing to do.
        """

    def discard(self, batch: Batch) -> None:
        """Removes a batch that no scheduler took."""
        shutil.rmtree(batch.directory, ignore_errors=True)

    def listing(self, batch: Batch, anew: bool = True) -> BatchListing:
        """Returns the claims and exit records in a batch's directory. A missing one has none.

        Unless `anew`, a directory that has not changed is not listed again.
        """
        now = time.monotonic()
        last = self._listings.get(batch.token)
        try:
            changed = os.stat(batch.directory).st_mtime_ns
            if not last or last.changed != changed:
                last = _CachedListing(changed, now, now, BatchListing())
            if not anew and last.is_reusable(now):
                return last.listing
            names = [
                f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name
                for entry in os.scandir(batch.directory)
            ]
        except FileNotFoundError:
            return BatchListing()
        recent = {
            token: cached
            for token, cached in self._listings.copy().items()
            if cached.made > now - _TRUSTED
        }
        self._listings = recent | {batch.token: last._replace(made=now, listing=listing_of(names))}
        return self._listings[batch.token].listing

    def fence(self, claims: Sequence[FenceRequest]) -> list[bool]:
        """Fences members so that no node can start them. Returns for each whether that held.

        False means that a node has claimed the member first. It is safe to repeat.
        """
        return [self._fence(claim.batch, claim.member, claim.restarts) for claim in claims]

    def _fence(self, batch: Batch, member: int, restarts: Sequence[int]) -> bool:
        batch.directory.mkdir(parents=True, exist_ok=True)
        self._listings.pop(batch.token, None)
        if not batch.is_submitted:
            return not restarts or _fence_packed(batch.directory / f"{member}.0.{layout.TAKEN}")
        for restart in restarts:
            claim = batch.directory / f"{member}.{restart}.{layout.CLAIM}"
            try:
                claim.touch(exist_ok=False)
            except FileExistsError:
                if not claim.is_file():
                    return False
        # Such a node cannot see the claim, but it gets the job's file only when the job starts.
        if batch.request.transfer:
            _close_job_file(batch, member)
        return True

    def is_full(self, batch: Batch) -> bool:
        """Returns whether the disk of a batch's directory, or the user's quota on it, is full.

        It finds out by writing, since a quota does not show in the file system's free space.
        """
        try:
            with tempfile.TemporaryFile(dir=batch.directory) as probe:
                probe.write(os.urandom(2**16))
        except OSError as error:
            return error.errno in (errno.ENOSPC, errno.EDQUOT)
        return False

    def record(self, batch: Batch, member: int, restart: int) -> ExitRecord | None:
        """Returns the exit record of one restart of a member, if there is a complete one."""
        return parse_record(_own_file(f"{batch.directory}/{member}.{restart}.{layout.EXIT}"))

    def claiming_worker(self, pack: Batch, member: int) -> str | None:
        """Returns the worker that has claimed a pack's member, once it has written its name."""
        return worker_name(_own_file(f"{pack.directory}/{member}.0.{layout.TAKEN}").strip())

    def scheduler_messages(self, batch: Batch, member: int, attempt: str | None) -> str:
        """Returns the text in which a scheduler may have announced how a member ended.

        That is the end of its own log and, for a job step, of the attempt's error output.
        """
        errors = _end(Path(attempt, STDERR), Path(attempt).parent) if attempt else ""
        return _end(scheduler_log(batch, member), batch.directory) + errors

    def failure_log(self, batch: Batch, member: int, attempt: str, stage: str | None) -> str:
        """Returns the end of whichever log best explains a failure at this stage."""
        ran = stage in ("command", "outputs", None)
        names = (STDERR, STDOUT) if ran else (STEPS, STDERR, STDOUT)
        logs = [_end(Path(attempt, name), Path(attempt).parent) for name in names]
        logs.append(_end(scheduler_log(batch, member), batch.directory))
        return next((log for log in logs if log.strip()), "")


def _close_job_file(batch: Batch, member: int) -> None:
    """Makes a member exit as soon as its node reads its file."""
    with job_file(batch, member).open("a") as file:
        file.write("exit 0\n")


def _close_fenced_again(batch: Batch) -> None:
    """Closes the files of members that were fenced before they were written.

    That happens to a driver which is suspended after its intent: its successor gives the batch up,
    and it then wakes, writes and submits. A fence is taken before its file is closed, and we look
    for it after writing, so one of the two drivers always closes the file last.
    """
    for fence in batch.directory.glob(f"*.{layout.CLAIM}"):
        member = fence.name.partition(".")[0]
        if member.isdigit() and fence.is_file():
            _close_job_file(batch, int(member))


def _fence_packed(claim: Path) -> bool:
    """Fences a pack's member with a directory. Returns False if a worker's file is there."""
    with suppress(FileExistsError):
        claim.mkdir()
    return claim.is_dir()


def _own_file(path: str) -> str:
    """Returns the end of a file in a batch's directory, or "" if it cannot be read.

    It follows no link in the last part of the path. There are many such files, so the rest of the
    path is not resolved as `untrusted.open_from_node` would.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return ""
    try:
        size = os.fstat(descriptor).st_size
        start = max(0, size - _RECORD_BYTES)
        return os.pread(descriptor, size - start, start).decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def _end(path: Path, inside: Path) -> str:
    """Returns the end of a log, or "" if it cannot be read."""
    try:
        return read_end(path, inside, _TAIL_BYTES)
    except OSError:
        return ""
