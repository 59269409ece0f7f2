"""Reads text files in whatever form they were saved, and replaces them in that same form."""

import errno
import fcntl
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from loguru import logger

from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.files.text import encoding_of
from prefect_sweep.settings import read_settings

LINE_BREAK = re.compile(r"\r\n|\r|\n")
_BOM = "\ufeff"
_LARGEST = 32 * 2**20
# Lustre, for one, may be mounted without locks.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@dataclass(frozen=True)
class Saved:
    """A file's text, and what else it takes to give the same bytes again."""

    text: str = ""
    encoding: str = "utf-8"
    bom: str = ""

    def encode(self, text: str) -> bytes:
        return (self.bom + text).encode(self.encoding)


def line_at(text: str, position: int) -> int:
    return len(LINE_BREAK.findall(text, 0, position)) + 1


def resolve(path: Path) -> Path:
    """Unlike `Path.resolve`, this leaves a loop of links for `open` to report."""
    return Path(os.path.realpath(path))


def read(path: Path, what: str) -> Saved:
    try:
        with path.open("rb") as file:
            return read_open(file, path)
    except OSError as error:
        raise UsageError(f"cannot read {what} {path}: {error.strerror}") from None


def read_open(file: BinaryIO, path: Path) -> Saved:
    data = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise UsageError(f"{path}: is larger than {_LARGEST >> 20} MB; split it")
    encoding = encoding_of(data[:4])
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        line = line_at(before, len(before))
        raise UsageError(f"{path}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    return Saved(text.removeprefix(_BOM), encoding, _BOM * text.startswith(_BOM))


@contextmanager
def locked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, which is made if need be, once no other writer has it.

    The lock is on the file itself, so it holds among users and machines and leaves nothing behind.
    """
    deadline = time.monotonic() + read_settings().command_timeout
    is_new = not path.exists()
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "rb") as file:
            # The last holder may have put another file in this one's place.
            if _try_lock(file, path) and _is_at(file, path):
                try:
                    yield file
                finally:
                    if is_new and _is_at(file, path) and not path.stat().st_size:
                        path.unlink()
                return
        if time.monotonic() > deadline:
            raise SweepError(f"another process keeps {path} locked; sync again when it has ended")
        time.sleep(0.05)


def _try_lock(file: BinaryIO, path: Path) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        logger.warning("the file system of {} has no locks; run one sync at a time", path)
    return True


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def replace(path: Path, data: bytes) -> None:
    """A reader finds the old content or the new, never a part. The path must not be a link."""
    old = path.stat()
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".ledger-")
    try:
        with open(descriptor, "wb") as file:
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # only root may give a file away
                    os.fchown(descriptor, owner, group)
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
