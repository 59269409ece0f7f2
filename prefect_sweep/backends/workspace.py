"""A run's directory: what is written for the nodes, and what they leave behind.

batches/xx/TOKEN/    submit.sh, and for each member M and restart R:
                     M.job, M.log, M.R.claim, M.R.exit
jobs/N/ID/           checkpoint/, and for each attempt A:
                     attempt-A/{work/, stdout.log, stderr.log, steps.log}
"""

import errno
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from prefect_sweep.backends import templates
from prefect_sweep.backends.base import NODE_SCRIPTS, Batch
from prefect_sweep.core.expansion import Recipe
from prefect_sweep.core.record import Record, parse_record
from prefect_sweep.filesystem import encoding_of

WORK, STDOUT, STDERR, STEPS = "work", "stdout.log", "stderr.log", "steps.log"
# Marks a directory as one that we made, and so may delete. It holds the layout's version.
_MARKER, _FORMAT = ".prefect-sweep", 1
DRY_RUN = "dry-run"  # beside the directories of a sweep's runs
_ENTRY = re.compile(r"([0-9]+)\.([0-9]{1,4})\.(claim|exit)")
_TAIL_BYTES = 8192


@dataclass(frozen=True)
class Member:
    job: int
    repeat: int
    attempt: int
    recipe: Recipe
    devices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timing:
    """The wrapper's clock, in seconds."""

    limit: int | None = None
    warning: str | None = None
    warn_after: int = 0
    grace: int = 0


@dataclass
class Survey:
    """One listing of a batch's directory, as pairs of member and restart."""

    claims: set[tuple[int, int]] = field(default_factory=set)
    exits: set[tuple[int, int]] = field(default_factory=set)
    restarts: dict[int, int] = field(default_factory=dict)


def create(root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    if not is_ours(root):
        (root / _MARKER).write_text(f"{_FORMAT}\n")


def is_ours(root: Path) -> bool:
    return not root.is_symlink() and (root / _MARKER).is_file()


def remove(root: Path) -> None:
    """Deletes a run's directory, its mark last. Links are removed, never followed."""
    for parent, directories, _ in os.walk(root):
        for path in (Path(parent, name) for name in directories):
            if not path.is_symlink():
                path.chmod(0o700)  # jobs can leave read-only directories
    for child in root.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
    shutil.rmtree(root)


def job_directory(root: str, job: int) -> str:
    return f"{root}/jobs/{job // 1000}/{job}"


def attempt_directory(root: str, job: int, attempt: int) -> str:
    return f"{job_directory(root, job)}/attempt-{attempt}"


def inputs_directory(root: str | Path, digest: str) -> Path:
    return Path(root, "inputs", digest)


def job_file(batch: Batch, member: int) -> Path:
    return batch.directory / f"{member}.job"


def scheduler_log(batch: Batch, member: int) -> Path:
    return batch.directory / f"{member}.log"


def open_from_node(path: Path, inside: Path) -> BinaryIO:
    """Opens a file that a job wrote. Its links and pipes must not lead us elsewhere."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(inside)):
        raise PermissionError(0, "it links outside the job's directory")
    descriptor = os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise PermissionError(0, "it is not a regular file")
    return os.fdopen(descriptor, "rb")


def read_end(path: Path, inside: Path, size: int) -> str:
    with open_from_node(path, inside) as file:
        encoding = encoding_of(file.read(4))
        length = file.seek(0, os.SEEK_END)
        start = file.seek(max(0, length - size) // 4 * 4)
        text = file.read(length - start).decode(encoding, "replace").removeprefix("\ufeff")
    return (text.partition("\n")[2] or text) if start else text


class Workspace:
    """The files of batches on a file system that the driver shares with the nodes."""

    def write(self, batch: Batch, members: Sequence[Member], timing: Timing, submit: str) -> None:
        batch.directory.mkdir(parents=True, exist_ok=True)
        batch.scripts.mkdir(exist_ok=True)
        for name in NODE_SCRIPTS:
            if not (batch.scripts / name).exists():
                draft = batch.scripts / f".{secrets.token_hex(4)}"
                draft.write_text(templates.source(name), encoding="utf-8")
                draft.replace(batch.scripts / name)
        for index, member in enumerate(members):
            digest = member.recipe.inputs
            text = templates.template("job.sh.j2").render(
                member=member,
                recipe=member.recipe,
                timing=timing,
                directory=job_directory(batch.root, member.job),
                inputs=digest and inputs_directory(batch.root, digest),
            )
            job_file(batch, index).write_text(text, encoding="utf-8")
        batch.submit_file.write_text(submit, encoding="utf-8")

    def discard(self, batch: Batch) -> None:
        """Removes a batch that no scheduler took."""
        shutil.rmtree(batch.directory, ignore_errors=True)

    def survey(self, batch: Batch) -> Survey:
        survey = Survey()
        try:
            entries = list(os.scandir(batch.directory))
        except FileNotFoundError:
            return survey
        for entry in entries:
            if match := _ENTRY.fullmatch(entry.name):
                member, restart = int(match[1]), int(match[2])
                if match[3] == "exit":
                    survey.exits.add((member, restart))
                elif entry.is_dir(follow_symlinks=False):
                    survey.claims.add((member, restart))
                    survey.restarts[member] = max(restart, survey.restarts.get(member, 0))
        return survey

    def fence(self, batch: Batch, member: int, restart: int) -> bool:
        """Takes a claim so that no wrapper can. False if a wrapper was first.

        A wrapper's claim is a directory and ours is a file, so ours is known again after a crash.
        """
        claim = batch.directory / f"{member}.{restart}.claim"
        batch.directory.mkdir(parents=True, exist_ok=True)
        try:
            claim.touch(exist_ok=False)
        except FileExistsError:
            return claim.is_file()
        return True

    def is_full(self, batch: Batch) -> bool:
        """By writing, since a quota does not show in the file system's free space."""
        try:
            with tempfile.TemporaryFile(dir=batch.directory) as probe:
                probe.write(os.urandom(2**16))
        except OSError as error:
            return error.errno in (errno.ENOSPC, errno.EDQUOT)
        return False

    def record(self, batch: Batch, member: int, restart: int) -> Record | None:
        return parse_record(_end(batch.directory / f"{member}.{restart}.exit", batch.directory))

    def scheduler_messages(self, batch: Batch, member: int, attempt: str) -> str:
        """Where a scheduler announces an ending: its own log, or a job step's error output."""
        errors = _end(Path(attempt, STDERR), Path(attempt).parent)
        return _end(scheduler_log(batch, member), batch.directory) + errors

    def failure_log(self, batch: Batch, member: int, attempt: str, stage: str | None) -> str:
        """The end of whichever log best explains a failure at this stage."""
        ran = stage in ("command", "outputs", None)
        names = (STDERR, STDOUT) if ran else (STEPS, STDERR, STDOUT)
        logs = [_end(Path(attempt, name), Path(attempt).parent) for name in names]
        logs.append(_end(scheduler_log(batch, member), batch.directory))
        return next((log for log in logs if log.strip()), "")


def _end(path: Path, inside: Path) -> str:
    try:
        return read_end(path, inside, _TAIL_BYTES)
    except OSError:
        return ""
