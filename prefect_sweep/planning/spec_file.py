"""What a spec's file is known by: its path, its content and, in a git checkout, its remote."""

import hashlib
import json
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path


@dataclass(frozen=True)
class SpecFile:
    path: Path
    digest: str  # of what it says, which its comments and its layout do not change
    # Differs between two files, also where containers each have a fresh clone at the same path.
    identity: str
    # The same in every clone of a repository: its remote, and the file's path in it.
    origin: str | None


def describe(path: Path, content: object) -> SpecFile:
    real = path.resolve()
    folder = real.parent.stat().st_ino
    checkout = _checkout_of(real.parent, folder)
    return SpecFile(
        path,
        hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16],
        f"{real} {folder}" if checkout else str(real),
        checkout and checkout + real.name,
    )


@lru_cache(maxsize=64)
def _checkout_of(directory: Path, inode: int) -> str | None:
    """The remote, and the directory's path in the repository. `inode` keeps the cache current."""
    if not any((each / ".git").exists() for each in (directory, *directory.parents)):
        return None
    remotes = _git(directory, "remote").split()
    if not remotes:
        return None
    url = _git(directory, "config", f"remote.{'origin' if 'origin' in remotes else remotes[0]}.url")
    return f"{plain_remote(url)}#{_git(directory, 'rev-parse', '--show-prefix')}" if url else None


def plain_remote(url: str) -> str:
    """The same for each way to reach one repository, and without any token that the URL holds."""
    if match := re.fullmatch(r"[\w+.-]+://(?:.*@)?([^/:]*)(?::[0-9]*)?([^?]*).*", url):
        url = match[1].lower() + match[2]
    elif match := re.fullmatch(r"(?:[^/]*@)?([^/:]+):/?(.*)", url):  # as in git@host:path
        url = f"{match[1].lower()}/{match[2]}"
    return url.rstrip("/").removesuffix(".git").rstrip("/")


def _git(directory: Path, *arguments: str) -> str:
    """Empty where there is no git, or where it refuses the checkout."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, timeout=30)
        return done.stdout.decode(errors="surrogateescape").removesuffix("\n")
    return ""
