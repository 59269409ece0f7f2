"""A run's directory: what is written for the nodes, and what they leave behind.

node/PROTOCOL.md lists those files.
"""

import errno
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
from prefect_sweep.files.writing import replacing
from prefect_sweep.node import layout, script_files, templates
from prefect_sweep.node.layout import STDERR, STDOUT, STEPS, attempt_directory, checkpoint_directory
from prefect_sweep.node.shell_needs import runnable, shell_needs
from prefect_sweep.node.untrusted import read_end

_ENTRY = re.compile(rf"([0-9]+)\.([0-9]{{1,4}})\.({layout.CLAIM}/|{layout.TAKEN}|{layout.EXIT})")
_TAIL_BYTES = 8192
# In seconds: a directory's time of change can be this coarse, and a listing is trusted this long.
_TICK, _TRUSTED = 2.0, 60.0


@dataclass(frozen=True)
class Limits:
    """What the wrapper keeps to. Times are in seconds."""

    limit: int | None = None
    warning: str | None = None
    warn_after: int = 0
    grace: int = 0
    least_peak: bool = True  # whether even the briefest command gets its peak memory measured
    largest: int = 0  # in bytes: a file that is safe at the destination travels only up to this


class Claim(NamedTuple):
    """Restarts of a member to close, in order, up to the first that a wrapper has claimed."""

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


@dataclass
class BatchListing:
    """One listing of a batch's directory, as pairs of member and restart."""

    claims: set[tuple[int, int]] = field(default_factory=set)
    exits: set[tuple[int, int]] = field(default_factory=set)
    restarts: dict[int, int] = field(default_factory=dict)


def listing_of(names: Iterable[str]) -> BatchListing:
    """The names of directories end in a slash."""
    listing = BatchListing()
    for match in filter(None, map(_ENTRY.fullmatch, names)):
        member, restart = int(match[1]), int(match[2])
        if match[3] == layout.EXIT:
            listing.exits.add((member, restart))
        else:
            listing.claims.add((member, restart))
            listing.restarts[member] = max(restart, listing.restarts.get(member, 0))
    return listing


def attempts_of(members: Sequence[Member]) -> list[str]:
    return [attempt_directory(".", member.job, member.attempt) for member in members]


def needed_checkpoints(root: str, batch: Batch, members: Sequence[Member]) -> list[str]:
    """Those that the scheduler is to carry to a node. An attempt that was evicted left none."""
    retried = (member for member in members if member.attempt > 1 and batch.request.transfer)
    return [checkpoint_directory(root, member.job) for member in retried]


def job_file(batch: Batch, member: int) -> Path:
    return batch.directory / f"{member}.{layout.JOB}"


def job_text(batch: Batch, member: Member, limits: Limits) -> str:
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
        destination=destination,
    )


def exit_record(batch: Batch, member: int, restart: int) -> Path:
    return batch.directory / f"{member}.{restart}.{layout.EXIT}"


def worker_log(pack: Batch, worker: str) -> Path:
    token, _, member = worker.partition(".")
    return scheduler_log(replace(pack, token=token), int(member))


def scheduler_log(batch: Batch, member: int) -> Path:
    return batch.directory / f"{member}.{layout.LOG}"


class _CachedListing(NamedTuple):
    changed: int  # the directory's own time of change
    unchanged_since: float
    made: float
    listing: BatchListing


class Workspace:
    """The files of batches on a file system that the driver shares with the nodes."""

    fetches = False  # whether they must be brought here first, by `sync`

    def __init__(self) -> None:
        self._listings: dict[str, _CachedListing] = {}  # by token

    def write(
        self, batch: Batch, members: Sequence[Member], limits: Limits, files: Mapping[str, str]
    ) -> None:
        batch.directory.mkdir(parents=True, exist_ok=True)
        batch.scripts.mkdir(exist_ok=True)
        for name, text in script_files.for_jobs().items():
            if not (batch.scripts / name).exists():
                with replacing(batch.scripts / name) as draft:
                    draft.write_text(text, encoding="utf-8")
        # A job that is dealt out travels inside its worker's file.
        if batch.is_submitted or not batch.request.transfer:
            for index, member in enumerate(members):
                job_file(batch, index).write_bytes(os.fsencode(job_text(batch, member, limits)))
        for directory in needed_checkpoints(batch.root, batch, members):
            os.makedirs(directory, exist_ok=True)
        for name, text in files.items():
            (batch.directory / name).write_bytes(os.fsencode(text))
        if batch.is_submitted:
            batch.submit_file.chmod(batch.submit_file.stat().st_mode | stat.S_IXUSR)
        elif batch.notice:
            (batch.directory / layout.ATTEMPTS).write_text("\n".join(attempts_of(members)))
            batch.notice.mkdir(parents=True, exist_ok=True)

    def sync(self, awaited: Mapping[Batch, Sequence[Awaited]], largest: int) -> None:
        """Brings what the nodes have written to where the other methods read it."""

    def discard(self, batch: Batch) -> None:
        """Removes a batch that no scheduler took."""
        shutil.rmtree(batch.directory, ignore_errors=True)

    def listing(self, batch: Batch, anew: bool = True) -> BatchListing:
        """Unless `anew`, a directory that has not changed is not listed again."""
        now, last = time.monotonic(), self._listings.get(batch.token)
        try:
            changed = os.stat(batch.directory).st_mtime_ns
            if not last or last.changed != changed:
                last = _CachedListing(changed, now, now, BatchListing())
            if not anew and last.unchanged_since + _TICK < last.made > now - _TRUSTED:
                return last.listing
            names = [
                e.name + "/" * e.is_dir(follow_symlinks=False) for e in os.scandir(batch.directory)
            ]
        except FileNotFoundError:
            return BatchListing()
        recent = {
            t: each for t, each in self._listings.copy().items() if each.made > now - _TRUSTED
        }
        self._listings = recent | {batch.token: last._replace(made=now, listing=listing_of(names))}
        return self._listings[batch.token].listing

    def fence(self, claims: Sequence[Claim]) -> list[bool]:
        """Takes claims so that no wrapper can. For each, whether no wrapper was first.

        A wrapper's claim is a directory and ours is a file, so ours is known again after a crash.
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
            with job_file(batch, member).open("a") as file:
                file.write("exit 0\n")
        return True

    def is_full(self, batch: Batch) -> bool:
        """By writing, since a quota does not show in the file system's free space."""
        try:
            with tempfile.TemporaryFile(dir=batch.directory) as probe:
                probe.write(os.urandom(2**16))
        except OSError as error:
            return error.errno in (errno.ENOSPC, errno.EDQUOT)
        return False

    def record(self, batch: Batch, member: int, restart: int) -> ExitRecord | None:
        return parse_record(_own_file(f"{batch.directory}/{member}.{restart}.{layout.EXIT}"))

    def taker(self, pack: Batch, member: int) -> str | None:
        """The worker that has claimed a member, once it has written its name."""
        return worker_name(_own_file(f"{pack.directory}/{member}.0.{layout.TAKEN}").strip())

    def scheduler_messages(self, batch: Batch, member: int, attempt: str | None) -> str:
        """Where a scheduler announces an ending: its own log, or a job step's error output."""
        errors = _end(Path(attempt, STDERR), Path(attempt).parent) if attempt else ""
        return _end(scheduler_log(batch, member), batch.directory) + errors

    def failure_log(self, batch: Batch, member: int, attempt: str, stage: str | None) -> str:
        """The end of whichever log best explains a failure at this stage."""
        ran = stage in ("command", "outputs", None)
        names = (STDERR, STDOUT) if ran else (STEPS, STDERR, STDOUT)
        logs = [_end(Path(attempt, name), Path(attempt).parent) for name in names]
        logs.append(_end(scheduler_log(batch, member), batch.directory))
        return next((log for log in logs if log.strip()), "")


def _fence_packed(claim: Path) -> bool:
    """Here the kinds are swapped, since a worker's claim holds its name."""
    with suppress(FileExistsError):
        claim.mkdir()
    return claim.is_dir()


def _own_file(path: str) -> str:
    """The end of a file in a batch's directory. There are many, so no path is resolved."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return ""
    try:
        start = max(0, os.fstat(descriptor).st_size - _TAIL_BYTES)
        return os.pread(descriptor, _TAIL_BYTES, start).decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def _end(path: Path, inside: Path) -> str:
    try:
        return read_end(path, inside, _TAIL_BYTES)
    except OSError:
        return ""
