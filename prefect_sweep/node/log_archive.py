"""Keeps the logs of attempts whose directories are dropped, in one file for a thousand jobs.

The file is `jobs/K/logs.tar`, and its members are named `ID/attempt-A/LOG`. It is only ever
appended to, and has no closing blocks. A kill may leave half a member at its end. Readers stop
there, and the next writer cuts it off; its log is still on disk, since files go only afterwards.
"""

import fcntl
import io
import os
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from prefect_sweep.node.layout import LOG_ARCHIVE
from prefect_sweep.node.untrusted import open_from_node

_CHUNK = 2**20


class _Index(NamedTuple):
    members: dict[str, tuple[int, int]]  # by name: where its content begins, and its size
    end: int  # of the last whole member


def add(logs: Sequence[Path]) -> None:
    """Appends logs, which must all belong in one archive. It leaves out what cannot be read."""
    path = _archive_of(logs[0])
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b") as archive:
        # A driver and each call that concludes the run may all be here at once.
        with suppress(OSError):  # Lustre can be mounted without locks
            fcntl.flock(archive, fcntl.LOCK_EX)
        archive.truncate(archive.seek(_read_index(archive).end))
        for log in logs:
            try:
                file = open_from_node(log, path.parent)
            except OSError:
                continue
            with file:
                _append(archive, _name_of(log), file)
        archive.flush()
        os.fsync(archive.fileno())


def _append(archive: BinaryIO, name: str, file: BinaryIO) -> None:
    status = os.fstat(file.fileno())
    header = tarfile.TarInfo(name)
    header.size, header.mtime = status.st_size, int(status.st_mtime)
    archive.write(header.tobuf(tarfile.GNU_FORMAT))
    for start in range(0, header.size, _CHUNK):
        size = min(_CHUNK, header.size - start)
        archive.write(file.read(size).ljust(size, b"\0"))  # in case it has shrunk meanwhile
    archive.write(bytes(-header.size % tarfile.BLOCKSIZE))


def read_from(log: Path, offset: int) -> Iterator[bytes]:
    """Yields an archived log in chunks, from this offset on. One that is not there has none."""
    with _located(log) as (archive, size):
        archive.seek(offset, os.SEEK_CUR)
        for start in range(offset, size, _CHUNK):
            yield archive.read(min(_CHUNK, size - start))


def read_end(log: Path, most: int) -> str:
    """Returns the last lines of an archived log, or "" if it is not there."""
    with _located(log) as (archive, size):
        archive.seek(max(0, size - most), os.SEEK_CUR)
        text = archive.read(min(size, most)).decode(errors="replace")
    return text.partition("\n")[2] if size > most else text


@contextmanager
def _located(log: Path) -> Iterator[tuple[BinaryIO, int]]:
    """Gives the archive, positioned at a log's first byte, and that log's size."""
    path = _archive_of(log)
    try:
        archive = open_from_node(path, path.parent)
    except OSError:
        archive = io.BytesIO()
    with archive:
        start, size = 0, 0
        with suppress(OSError, KeyError):
            start, size = _cached_index(path, path.stat().st_size).members[_name_of(log)]
        archive.seek(start)
        yield archive, size


@lru_cache(maxsize=4)
def _cached_index(path: Path, size: int) -> _Index:
    """`size` only tells one state of the archive from the next."""
    with open_from_node(path, path.parent) as archive:
        return _read_index(archive)


def _read_index(archive: BinaryIO) -> _Index:
    length = archive.seek(0, os.SEEK_END)
    members, end = {}, 0
    with suppress(tarfile.HeaderError):
        while True:
            start = archive.seek(end) + tarfile.BLOCKSIZE
            header = tarfile.TarInfo.frombuf(archive.read(tarfile.BLOCKSIZE), "utf-8", "replace")
            after = start + header.size + -header.size % tarfile.BLOCKSIZE
            if not start <= after <= length:
                break
            members[header.name], end = (start, header.size), after
    return _Index(members, end)


def _archive_of(log: Path) -> Path:
    return log.parents[2] / LOG_ARCHIVE


def _name_of(log: Path) -> str:
    return "/".join(log.parts[-3:])
