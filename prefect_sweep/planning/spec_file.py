"""What a spec's file is known by: its path, its content and, in git, its remote and commit."""

import hashlib
import json
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from prefect_sweep.core.provenance import Commit


@dataclass(frozen=True)
class SpecFile:
    """The file that a spec was read from, with what it takes to recognise it later."""

    path: Path
    digest: str  # of what it says, which its comments and its layout do not change
    # Differs between two files, also where containers each have a fresh clone at the same path.
    identity: str
    # The same in every clone of a repository: its remote, and the file's path in it.
    origin: str | None


def describe(path: Path, content: object) -> SpecFile:
    """Identifies the spec's file at `path`, whose parsed data is `content`."""
    real = path.resolve()
    inode = real.parent.stat().st_ino
    checkout = _checkout_of(real.parent, inode)
    return SpecFile(
        path,
        hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16],
        f"{real} {inode}" if checkout else str(real),
        checkout + real.name if checkout else None,
    )


@lru_cache(maxsize=64)
def _checkout_of(directory: Path, inode: int) -> str | None:
    """`REMOTE#PATH` for a directory in a git checkout that has a remote, and else None.

    `inode` is only there to keep the cache current.
    """
    if not _is_in_checkout(directory):
        return None
    remotes = _git(directory, "remote").split()
    if not remotes:
        return None
    remote = "origin" if "origin" in remotes else remotes[0]
    url = _git(directory, "config", f"remote.{remote}.url")
    return f"{plain_remote(url)}#{_git(directory, 'rev-parse', '--show-prefix')}" if url else None


def commit_of(directory: Path) -> Commit | None:
    """The commit that is checked out in a directory, or None if there is none.

    As for `git describe --dirty`, files that git does not track leave a checkout clean.
    """
    if not _is_in_checkout(directory):
        return None
    options = "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no"
    lines = _git(directory, "--no-optional-locks", "status", *options).split("\n")
    if match := re.fullmatch(r"# branch\.oid ([0-9a-f]+)", lines[0]):
        return Commit(match[1], dirty=any(not line.startswith("#") for line in lines))
    return None


def _is_in_checkout(directory: Path) -> bool:
    return any((parent / ".git").exists() for parent in (directory, *directory.parents))


def plain_remote(url: str) -> str:
    """A git remote as `host/path`: the same by SSH and HTTPS, and without any token in it."""
    if match := re.fullmatch(r"[\w+.-]+://(?:.*@)?([^/:]*)(?::[0-9]*)?([^?]*).*", url):
        url = match[1].lower() + match[2]
    elif match := re.fullmatch(r"(?:[^/]*@)?([^/:]+):/?(.*)", url):  # as in git@host:path
        url = f"{match[1].lower()}/{match[2]}"
    return url.rstrip("/").removesuffix(".git").rstrip("/")


def _git(directory: Path, *arguments: str) -> str:
    """The output of a git command. It is empty if there is no git, or git refuses the checkout."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, timeout=30)
        return done.stdout.decode(errors="surrogateescape").removesuffix("\n")
    return ""
