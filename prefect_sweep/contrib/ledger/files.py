"""Reads text files in whatever form they were saved, and replaces them in that same form.

A writer holds two locks. The scripts that fill ledgers create `LEDGER.lock` while they write, and
wait while it exists, so we do the same. The other is an `flock` on the ledger itself, which is the
only lock that earlier releases of ours take.
"""

import codecs
import errno
import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
_PAUSE = 0.05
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


def _lock_files(path: Path) -> list[Path]:
    """The lock files of a file. A script may know it by a link's name or by its own."""
    names = {resolve(path.parent) / path.name, resolve(path)}
    return sorted(Path(f"{name}.lock") for name in names)


def wait_for_writers(path: Path) -> None:
    """Waits until the file has no lock file. A script that holds one may have written only half."""
    deadline = time.monotonic() + read_settings().command_timeout
    for lock in _lock_files(path):
        _wait_until_gone(lock, deadline)


def _wait_until_gone(lock: Path, deadline: float) -> None:
    if os.path.lexists(lock):
        logger.info("waiting for another program to remove {}", lock)
    while os.path.lexists(lock):
        if time.monotonic() > deadline:
            raise SweepError(
                f"{lock} is still there after {read_settings().command_timeout:g} s, so the ledger "
                "counts as locked. If no program is writing it, remove that file and sync again"
            )
        time.sleep(_PAUSE)


@contextmanager
def _holding(lock: Path) -> Iterator[None]:
    """Creates a lock file once nobody else has it, and removes it afterwards."""
    deadline = time.monotonic() + read_settings().command_timeout
    while True:
        try:
            lock.touch(exist_ok=False)
            break
        except FileExistsError:
            _wait_until_gone(lock, deadline)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, which is made if need be, once no other writer has it."""
    with ExitStack() as stack:
        for lock in _lock_files(path):
            stack.enter_context(_holding(lock))
        yield stack.enter_context(_flocked(resolve(path)))


@contextmanager
def _flocked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file, which is made if need be, and holds an `flock` on it."""
    deadline = time.monotonic() + read_settings().command_timeout
    is_new = not path.exists()
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "rb") as file:
            # The last holder may have replaced the file that we opened.
            if _try_lock(file) and _is_at(file, path):
                try:
                    yield file
                finally:
                    if is_new and _is_at(file, path) and not path.stat().st_size:
                        path.unlink()
                return
        if time.monotonic() > deadline:
            raise SweepError(f"another process keeps {path} locked; sync again when it has ended")
        time.sleep(_PAUSE)


def _try_lock(file: BinaryIO) -> bool:
    """Takes the file's lock if it is free. A file system without locks counts as free."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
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
