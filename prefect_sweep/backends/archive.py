"""Unpacks files that come from a cluster. Nothing in the archive is trusted."""

import errno
import os
import secrets
import shutil
import tarfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import IO

# A name that is here already as another kind of file, or that this file system cannot hold.
_BAD_NAME = (
    errno.EEXIST,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EILSEQ,
    errno.EINVAL,
    errno.ENAMETOOLONG,
    errno.ELOOP,
)


def unpack(file: IO[bytes], root: Path, asked: Collection[str]) -> None:
    """Writes what lies at or under the paths that were asked for, and the exit records last."""
    wanted = set(map(PurePosixPath, asked))
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in sorted(archive, key=lambda entry: entry.name.startswith("batches/")):
            name = PurePosixPath(entry.name)
            if ".." not in name.parts and not wanted.isdisjoint([name, *name.parents]):
                try:
                    _write(archive, entry, root / name)
                except OSError as error:
                    if error.errno not in _BAD_NAME:
                        raise


def _write(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    (path if entry.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
    link = PurePosixPath(entry.linkname)
    # A link that leads only downwards cannot take a later file anywhere else.
    if entry.issym() and entry.linkname and not link.is_absolute() and ".." not in link.parts:
        path.symlink_to(link)
    elif entry.isfile() and (content := archive.extractfile(entry)):
        replace_file(path, content, 0o777 if entry.mode & 0o100 else 0o666)


def replace_file(path: Path, content: IO[bytes], mode: int = 0o666) -> None:
    draft = path.with_name(f".{secrets.token_hex(4)}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            shutil.copyfileobj(content, file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
