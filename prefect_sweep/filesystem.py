"""Facts about files that several layers need."""

import codecs
import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from prefect_sweep.core.errors import SpecError, SweepError

_SHARED: tuple[str, ...] = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    "afs",
    "fuse.",
    "panfs",
    "9p",
)
_SHARED += ("wekafs", "glusterfs", "orangefs", "pvfs", "dvs", "virtiofs")
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_ADVICE = {
    errno.ENOSPC: "Free some space there",
    errno.EDQUOT: "Free some of your quota there",
}


def is_shared(path: Path) -> bool:
    """Whether the path is on a network file system, where other machines' writes show late."""
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # Of mounts at one place the last is on top: NFS over its automounter, for one.
    innermost = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is not None and innermost.fstype.startswith(_SHARED)


def encoding_of(start: bytes) -> str:
    """The encoding of a text file that begins with these four bytes."""
    marked = next((encoding for mark, encoding in _MARKS if start.startswith(mark)), None)
    if marked is None and len(start) == 4 and start.count(0) == 2:
        return {(1, 3): "utf-16-le", (0, 2): "utf-16-be"}.get(
            (start.index(0), start.rindex(0)), "utf-8"
        )
    return marked or "utf-8"


def decode_text(data: bytes, source: str) -> str:
    try:
        return data.decode(encoding_of(data[:4])).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(f"{source}:{line}: is not UTF-8 text; save the file as UTF-8") from None


@contextmanager
def writing_to(directory: Path | str) -> Iterator[None]:
    """Turns a full disk or a forbidden directory into one message."""
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "Make it writable")
        raise SweepError(
            f"cannot write to {directory}: {error.strerror or error}. "
            f"{advice}, then run the same command again; nothing is lost."
        ) from None


def make_private(directory: Path) -> None:
    """Makes a directory that only its owner can enter. One that exists stays as it is."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
