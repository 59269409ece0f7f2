"""Finds a spec's inputs, and names their contents with a digest."""

import glob
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from prefect_sweep.core.errors import SpecIssue, did_you_mean
from prefect_sweep.core.spec.sweep import Input


@dataclass(frozen=True)
class InputFile:
    """One file, directory, link or URL that a job finds in its directory."""

    name: Path  # where it appears in a job's directory
    source: Path
    link: bool = False
    url: str | None = None
    content: bytes | None = None  # what the job gets instead of the source's bytes, if set

    @property
    def copied(self) -> bool:
        """Whether it is copied into the snapshot. Links and URLs are set up on the node."""
        return not (self.link or self.url)


def expand_path(text: str, base: Path) -> Path:
    """A path from a spec, with `~` and variables filled in. A relative one starts at `base`."""
    for name in re.findall(r"\$\{?([A-Za-z_]\w*)", text):
        if name not in os.environ and not (base / text).exists():
            raise ValueError(f"${name} is not set here")
    return Path(os.path.abspath(base / os.path.expanduser(os.path.expandvars(text))))


def find(
    inputs: Mapping[int, Input],
    base: Path,
    skip: Collection[Path],
    on_cluster: Callable[[Input], Path] | None = None,
) -> list[InputFile]:
    """Lists every file, directory, link and URL that these inputs give a job, sorted by name.

    `inputs` are keyed by their index in the spec, for errors. `skip` holds the directories that we
    write, which are never copied. Over SSH, `on_cluster` gives the path there of a link or a
    program.
    """
    entries: dict[Path, InputFile] = {}
    skipped = {path.resolve() for path in skip}
    for index, item in inputs.items():
        try:
            for found in _renamed(_sources(item, base, skip, on_cluster), item.name):
                real = Path(os.path.realpath(found.source))
                if found.copied and real in skipped and found.source != base:
                    raise ValueError(
                        f"{found.source} is where jobs run; set another `workdir` or `name`"
                    )
                for entry in walk(found, skipped) if found.copied else [found]:
                    if (other := entries.setdefault(entry.name, entry)) != entry:
                        like = other.url or other.source
                        raise ValueError(f"would appear as `{entry.name}`, like {like}")
        except (ValueError, OSError) as error:
            raise SpecIssue(str(error), ("inputs", index)) from None
        except RecursionError:
            raise SpecIssue("its directories are nested too deeply", ("inputs", index)) from None
    for link in (entry for entry in entries.values() if entry.link):
        if not link.name.name or any(link.name in name.parents for name in entries):
            raise SpecIssue(f"`{link.name}` is a link, so no input can lie inside it", ("inputs",))
    return [entries[name] for name in sorted(entries)]


def _renamed(found: list[InputFile], name: str | None) -> list[InputFile]:
    """Applies an input's `as`, if it has one."""
    if not name:
        return found
    if len(found) > 1:
        raise ValueError(f"matches {len(found)} files, and only one can be named `{name}`")
    if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
        raise ValueError(f"`{name}` is not inside the job's directory; use a relative path")
    return [replace(found[0], name=Path(name))]


def name_of(source: Path, base: Path) -> Path:
    """A file's path in a job's directory: its path below `base`, or its bare name if outside."""
    return source.relative_to(base) if source.is_relative_to(base) else Path(source.name)


def _sources(
    item: Input, base: Path, skip: Collection[Path], on_cluster: Callable[[Input], Path] | None
) -> list[InputFile]:
    """What one input names, without the contents of its directories."""
    if item.url:
        return [InputFile(Path(item.url.rpartition("/")[2]), Path(), url=item.url)]
    if item.program and on_cluster:
        return [InputFile(Path(item.program), on_cluster(item), link=True)]
    if item.program:
        if not (program := shutil.which(item.program)):
            raise ValueError(f"`{item.program}` is not on PATH here")
        return [InputFile(Path(item.program), Path(program))]
    text = item.path or ""
    if item.link and on_cluster:
        source = on_cluster(item)
        relative = not text.startswith(("/", "~", "$")) and ".." not in Path(text).parts
        return [InputFile(Path(text if relative else source.name), source, link=True)]
    return [
        InputFile(name_of(source, base), source, item.link) for source in matches(text, base, skip)
    ]


def matches(text: str, base: Path, skip: Collection[Path]) -> list[Path]:
    """The paths that a path or a glob names. Raises ValueError if there are none.

    A glob passes over what lies in the directories in `skip`, unless it starts inside one.
    """
    path = expand_path(text, base)
    if path.exists():
        return [path]
    pattern = os.path.expanduser(os.path.expandvars(text))
    ours = [folder for folder in skip if not path.is_relative_to(folder)]
    found = (
        Path(os.path.abspath(base / name))
        for name in sorted(glob.glob(pattern, root_dir=base, recursive=True))
    )
    if kept := [match for match in found if set(ours).isdisjoint(match.parents)]:
        return kept
    if "/" not in text and shutil.which(text):
        raise ValueError(f"{path} does not exist; for the one on PATH, write {{program: {text}}}")
    siblings = sorted(os.listdir(path.parent)) if path.parent.is_dir() else []
    if hint := did_you_mean(path.name, siblings):
        raise ValueError(f"{path} does not exist; {hint}")
    raise ValueError(f"{path} does not exist")


def walk(entry: InputFile, skipped: set[Path]) -> Iterator[InputFile]:
    """Yields an entry and, for a directory, all below it that is not in `skipped`.

    Links are followed, except those that lead back to a directory on the way.
    """
    real = Path(os.path.realpath(entry.source))
    if entry.source.is_symlink() and not os.path.exists(real):
        raise ValueError(
            f"{entry.source} is a link to {os.readlink(entry.source)}, which cannot be found; "
            "remove the link, or restore its target"
        )
    if not (real.is_dir() or real.is_file()) or not os.access(real, os.R_OK):
        raise ValueError(f"{entry.source} is not a file or directory that can be read")
    yield entry
    if real.is_dir():
        for child in entry.source.iterdir():
            if not _is_transient(child) and Path(os.path.realpath(child)) not in skipped | {real}:
                yield from walk(InputFile(entry.name / child.name, child), skipped | {real})


def _is_transient(path: Path) -> bool:
    """Whether a tool makes and removes this by itself, so that it is no part of an input.

    Python rewrites its caches as it pleases, which would repeat finished work. Emacs locks a file
    that has unsaved changes with a link `.#NAME`, whose target is the name of the user and host.
    """
    if path.name.startswith(".#"):
        return path.is_symlink() and not os.path.exists(path)
    return path.name == "__pycache__"


def links(entries: Sequence[InputFile]) -> dict[str, str]:
    """The target of each link, by its name in the job's directory."""
    return {str(entry.name): str(entry.source) for entry in entries if entry.link}


def urls(entries: Sequence[InputFile]) -> dict[str, str]:
    """The URL of each file to fetch, by its name in the job's directory."""
    return {str(entry.name): entry.url for entry in entries if entry.url}


def count_files(entries: Sequence[InputFile]) -> int:
    """How many regular files a snapshot of these holds."""
    return sum(1 for entry in entries if entry.copied and not entry.source.is_dir())


def digest(entries: Sequence[InputFile]) -> str | None:
    """Names a snapshot after its entries' names and contents. It is None without entries."""
    whole = hashlib.sha256()
    for entry in entries:
        whole.update(os.fsencode(f"{entry.name}\0{fingerprint(entry)}\0"))
    return whole.hexdigest()[:16] if entries else None


def fingerprint(entry: InputFile) -> str:
    """A text that is equal for two entries that would give a job the same content and mode.

    It goes into stored digests, so its form must not change.
    """
    if entry.url:
        return entry.url
    if entry.link:
        return f"link to {entry.source}"
    status = entry.source.stat()
    if entry.content is not None:
        return f"{hashlib.sha256(entry.content).hexdigest()} {bool(status.st_mode & stat.S_IXUSR)}"
    if stat.S_ISDIR(status.st_mode):
        return "directory"
    # A small file bypasses the cache: timestamps are too coarse to tell two quick writes apart.
    read = _hash_file if status.st_size > 2**22 else _hash_file.__wrapped__
    version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return f"{read(entry.source, version)} {bool(status.st_mode & stat.S_IXUSR)}"


@lru_cache(maxsize=4096)
def _hash_file(path: Path, version: tuple[int, ...]) -> str:
    """The SHA-256 of a file. `version` is only there to keep the cache current."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
