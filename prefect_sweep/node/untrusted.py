"""Opens the files that a job wrote, which may be links, pipes, or of any size."""

import errno
import os
import re
import stat
from pathlib import Path
from typing import BinaryIO, NamedTuple

from prefect_sweep.files.text import encoding_of


class End(NamedTuple):
    text: str
    cut: bool  # whether the file has, or may have had, more before it


def open_from_node(path: Path, inside: Path) -> BinaryIO:
    """Opens a file that a job wrote. Its links and pipes must not lead us elsewhere."""
    try:
        real = Path(os.path.realpath(path))
    except RecursionError:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP)) from None
    if not real.is_relative_to(os.path.realpath(inside)):
        raise PermissionError(0, "it links outside the job's directory")
    descriptor = os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise PermissionError(0, "it is not a regular file")
    return os.fdopen(descriptor, "rb")


def read_end(path: Path, inside: Path, size: int) -> str:
    return end_of(path, inside, size).text


def end_of(path: Path, inside: Path, size: int, errors: str = "replace") -> End:
    """The last `size` bytes as text, without a line that the cut has split, unless that is all.

    A file of just that size counts as cut, since that is what comes of a larger one over SSH.
    """
    with open_from_node(path, inside) as file:
        encoding = encoding_of(file.read(4))
        length = file.seek(0, os.SEEK_END)
        start = file.seek(max(0, length - size) // 4 * 4)
        text = file.read(length - start).decode(encoding, errors).removeprefix("\ufeff")
    if length < size:
        return End(text, cut=False)
    rest = re.split(r"\r\n?|\n", text, maxsplit=1)[-1]
    return End(rest or text, cut=True)
