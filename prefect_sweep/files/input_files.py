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

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.spec.sweep import Input


@dataclass(frozen=True)
class InputFile:
    name: Path  # where it appears in a job's directory
    source: Path
    link: bool = False
    url: str | None = None
    content: bytes | None = None  # in place of the source's own

    @property
    def copied(self) -> bool:
        """The others are made on the node."""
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
    """All that a job is given. `skip` holds our own directories; `on_cluster` finds links there."""
    entries: dict[Path, InputFile] = {}
    skipped = {path.resolve() for path in skip}
    for at, item in inputs.items():
        try:
            for found in _renamed(_sources(item, base, skip, on_cluster), item.name):
                if found.copied and found.source.resolve() in skipped and found.source != base:
                    raise ValueError(
                        f"{found.source} is where jobs run; set another `workdir` or `name`"
                    )
                for entry in walk(found, skipped) if found.copied else [found]:
                    if (other := entries.setdefault(entry.name, entry)) != entry:
                        like = other.url or other.source
                        raise ValueError(f"would appear as `{entry.name}`, like {like}")
        except (ValueError, OSError) as error:
            raise SpecIssue(str(error), ("inputs", at)) from None
        except RecursionError:
            raise SpecIssue("its directories are nested too deeply", ("inputs", at)) from None
    for link in (entry for entry in entries.values() if entry.link):
        if not link.name.name or any(link.name in name.parents for name in entries):
            raise SpecIssue(f"`{link.name}` is a link, so no input can lie inside it", ("inputs",))
    return [entries[name] for name in sorted(entries)]


def _renamed(found: list[InputFile], name: str | None) -> list[InputFile]:
    if not name:
        return found
    if len(found) > 1:
        raise ValueError(f"matches {len(found)} files, and only one can be named `{name}`")
    if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
        raise ValueError(f"`{name}` is not inside the job's directory; use a relative path")
    return [replace(found[0], name=Path(name))]


def name_of(source: Path, base: Path) -> Path:
    return source.relative_to(base) if source.is_relative_to(base) else Path(source.name)


def _sources(
    item: Input, base: Path, skip: Collection[Path], on_cluster: Callable[[Input], Path] | None
) -> list[InputFile]:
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
    """A glob passes over what lies in our own directories, unless it leads straight there."""
    path = expand_path(text, base)
    if path.exists():
        return [path]
    pattern = os.path.expanduser(os.path.expandvars(text))
    ours = [folder for folder in skip if not path.is_relative_to(folder)]
    found = (
        Path(os.path.abspath(base / m))
        for m in sorted(glob.glob(pattern, root_dir=base, recursive=True))
    )
    if kept := [each for each in found if set(ours).isdisjoint(each.parents)]:
        return kept
    if "/" not in text and shutil.which(text):
        raise ValueError(f"{path} does not exist; for the one on PATH, write {{program: {text}}}")
    hint = suggest(path.name, sorted(os.listdir(path.parent))) if path.parent.is_dir() else ""
    raise ValueError(f"{path} does not exist" + (f"; {hint}" if "did you" in hint else ""))


def walk(entry: InputFile, skipped: set[Path]) -> Iterator[InputFile]:
    real = entry.source.resolve()
    if not (real.is_dir() or real.is_file()) or not os.access(real, os.R_OK):
        raise ValueError(f"{entry.source} is not a file or directory that can be read")
    yield entry
    if real.is_dir():
        for child in entry.source.iterdir():
            # Python rewrites its caches as it pleases, which would repeat finished work.
            if child.name != "__pycache__" and child.resolve() not in skipped | {real}:
                yield from walk(InputFile(entry.name / child.name, child), skipped | {real})


def links(entries: Sequence[InputFile]) -> dict[str, str]:
    return {str(entry.name): str(entry.source) for entry in entries if entry.link}


def urls(entries: Sequence[InputFile]) -> dict[str, str]:
    return {str(entry.name): entry.url for entry in entries if entry.url}


def count_files(entries: Sequence[InputFile]) -> int:
    """How many regular files a snapshot of these holds."""
    return sum(entry.copied and not entry.source.is_dir() for entry in entries)


def digest(entries: Sequence[InputFile]) -> str | None:
    whole = hashlib.sha256()
    for entry in entries:
        whole.update(os.fsencode(f"{entry.name}\0{fingerprint(entry)}\0"))
    return whole.hexdigest()[:16] if entries else None


def fingerprint(entry: InputFile) -> str:
    """Equal for two entries that would give a job the same thing. It goes into stored digests."""
    if entry.url:
        return entry.url
    if entry.link:
        return f"link to {entry.source}"
    status = entry.source.stat()
    if entry.content is not None:
        return f"{hashlib.sha256(entry.content).hexdigest()} {bool(status.st_mode & stat.S_IXUSR)}"
    if stat.S_ISDIR(status.st_mode):
        return "directory"
    # Timestamps are too coarse to tell two quick writes of a small file apart.
    read = _hash_file if status.st_size > 2**22 else _hash_file.__wrapped__
    version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return f"{read(entry.source, version)} {bool(status.st_mode & stat.S_IXUSR)}"


@lru_cache(maxsize=4096)
def _hash_file(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
