"""Writes files that come from a cluster. Nothing about them is trusted."""

import errno
import os
import secrets
import shutil
import tarfile
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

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
    with tarfile.open(fileobj=file, mode="r:") as tar:
        entries = (
            Entry(
                each.name,
                tar.extractfile(each) if each.isfile() else None,
                each.linkname if each.issym() else None,
                bool(each.mode & 0o100),
            )
            for each in sorted(tar, key=_is_record)
            if each.isfile() or each.isdir() or each.issym()
        )
        _write_in_order(entries, root, asked)


def write(entries: Iterable[Entry], root: Path, asked: Collection[str]) -> None:
    """Writes what lies at or under the paths that were asked for, and the exit records last."""
    _write_in_order(sorted(entries, key=_is_record), root, asked)


def _is_record(entry: Entry | tarfile.TarInfo) -> bool:
    return entry.name.startswith(f"{BATCHES}/") and entry.name.endswith(f".{EXIT}")


def _write_in_order(entries: Iterable[Entry], root: Path, asked: Collection[str]) -> None:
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
        draft = path.with_name(f".{secrets.token_hex(4)}")
        mode = 0o777 if entry.executable else 0o666
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                shutil.copyfileobj(entry.content, file)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    elif entry.target is None:
        path.mkdir(exist_ok=True)
    # A link that leads only downwards cannot take a later file anywhere else.
    elif entry.target[:1] not in ("", "/") and ".." not in PurePosixPath(entry.target).parts:
        path.symlink_to(entry.target)


def replace_file(path: Path, content: IO[bytes]) -> None:
    _write(Entry(path.name, content), path)
