"""Writes files that come from a cluster into a run's directory. Nothing about them is trusted.

Only entries at or under the paths that were asked for are written, and no link that leads upwards
or to an absolute path. Each file appears whole. Exit records come last, since the driver takes a
record to mean that its attempt's files are there.
"""

import errno
import os
import shutil
import tarfile
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from prefect_sweep.files.writing import replacing
from prefect_sweep.node.layout import BATCHES, EXIT

# A name that is here already as another kind of file, or that this file system cannot hold.
_BAD_NAME = ("EEXIST", "EISDIR", "ENOTDIR", "EILSEQ", "EINVAL", "ENAMETOOLONG", "ELOOP")


class Entry(NamedTuple):
    """A file, a link or, with neither content nor target, a directory."""

    name: str
    content: IO[bytes] | None = None
    target: str | None = None
    executable: bool = False


def unpack(file: IO[bytes], root: Path, asked: Collection[str]) -> None:
    """Does what `write` does with the files, directories and symbolic links of a tar file."""
    with tarfile.open(fileobj=file, mode="r:") as tar:
        entries = (
            Entry(
                info.name,
                content=tar.extractfile(info) if info.isfile() else None,
                target=info.linkname if info.issym() else None,
                executable=bool(info.mode & 0o100),
            )
            for info in sorted(tar, key=_is_record)
            if info.isfile() or info.isdir() or info.issym()
        )
        _write_in_order(entries, root, asked)


def write(entries: Iterable[Entry], root: Path, asked: Collection[str]) -> None:
    """Writes what lies at or under the paths that were asked for, and the exit records last."""
    _write_in_order(sorted(entries, key=_is_record), root, asked)


def _is_record(entry: Entry | tarfile.TarInfo) -> bool:
    return entry.name.startswith(f"{BATCHES}/") and entry.name.endswith(f".{EXIT}")


def _write_in_order(entries: Iterable[Entry], root: Path, asked: Collection[str]) -> None:
    """Writes the entries that were asked for, and skips those whose name cannot be written."""
    wanted = set(map(PurePosixPath, asked))
    for entry in entries:
        name = PurePosixPath(entry.name)
        if ".." in name.parts or "\0" in entry.name or wanted.isdisjoint([name, *name.parents]):
            continue
        try:
            _write(entry, root / name)
        except OSError as error:
            if errno.errorcode.get(error.errno or 0) not in _BAD_NAME:
                raise


def _write(entry: Entry, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if entry.content:
        mode = 0o777 if entry.executable else 0o666
        # O_EXCL follows no link at the draft, and the rename replaces a link at `path` itself.
        with (
            replacing(path) as draft,
            open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file,
        ):
            shutil.copyfileobj(entry.content, file)
    elif entry.target is None:
        path.mkdir(exist_ok=True)
    # A link that leads only downwards cannot take a later file anywhere else.
    elif entry.target[:1] not in ("", "/") and ".." not in PurePosixPath(entry.target).parts:
        path.symlink_to(entry.target)


def replace_file(path: Path, content: IO[bytes]) -> None:
    """Writes one file in one step, without following a link that is at `path`."""
    _write(Entry(path.name, content), path)
