"""Reads text files in whatever form they were saved, and replaces them in that same form."""

import codecs
import errno
import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from loguru import logger

from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.files.text import decode_text
from prefect_sweep.files.writing import replacing
from prefect_sweep.settings import read_settings

_BOM = "\ufeff"
_LARGEST = 32 * 2**20
# Lustre, for one, may be mounted without locks.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@dataclass(frozen=True)
class Saved:
    """A file's text, and what else it takes to give the same bytes again."""

    text: str = ""
    encoding: str = "utf-8"
    bom: str = ""  # the byte order mark, unless the codec writes it itself

    def encode(self, text: str) -> bytes:
        """The bytes of a new text, in this file's encoding and with its byte order mark."""
        return (self.bom + text).encode(self.encoding)


def resolve(path: Path) -> Path:
    """The path without links. Unlike `Path.resolve`, it leaves a loop for `open` to report."""
    return Path(os.path.realpath(path))


def read(path: Path, what: str) -> Saved:
    """Reads a text file. `what` names it in an error, as in "the ledger"."""
    try:
        with path.open("rb") as file:
            return read_open(file, path)
    except OSError as error:
        raise UsageError(f"cannot read {what} {path}: {error.strerror}") from None


def read_open(file: BinaryIO, path: Path) -> Saved:
    """Reads a file that is open already. `path` names it in errors."""
    data = file.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise UsageError(f"{path}: is larger than {_LARGEST >> 20} MB; split it")
    text = decode_text(data, str(path))
    encoding = json.detect_encoding(data)
    if encoding in ("utf-16", "utf-32"):
        # These two codecs read either byte order, but would write this machine's.
        order = "le" if data.startswith(codecs.BOM_LE) else "be"
        return Saved(text, f"{encoding}-{order}", _BOM)
    return Saved(text, encoding)


@contextmanager
def locked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, which is made if need be, once no other writer has it.

    The lock is on the file itself, so it holds among users and machines and leaves nothing behind.
    """
    deadline = time.monotonic() + read_settings().command_timeout
    is_new = not path.exists()
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "rb") as file:
            # The last holder may have replaced the file that we opened.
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
    """Takes the file's lock if it is free. A file system without locks counts as free."""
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
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def replace(path: Path, data: bytes) -> None:
    """Replaces a file's content in one step, keeping its mode and, if allowed, its owner and group.

    `path` must not be a link, or the link itself would be replaced: pass it through `resolve`.
    """
    old = path.stat()
    with replacing(path) as draft:
        # The draft is private until it has the old file's group and mode.
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "wb") as file:
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # only root may give a file away
                    os.fchown(descriptor, owner, group)
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(descriptor)
