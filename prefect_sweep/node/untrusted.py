"""Opens the files that a job wrote, which may be links, pipes, or of any size."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

from prefect_sweep.filesystem import encoding_of


def open_from_node(path: Path, inside: Path) -> BinaryIO:
    """Opens a file that a job wrote. Its links and pipes must not lead us elsewhere."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(inside)):
        raise PermissionError(0, "it links outside the job's directory")
    descriptor = os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise PermissionError(0, "it is not a regular file")
    return os.fdopen(descriptor, "rb")


def read_end(path: Path, inside: Path, size: int) -> str:
    with open_from_node(path, inside) as file:
        encoding = encoding_of(file.read(4))
        length = file.seek(0, os.SEEK_END)
        start = file.seek(max(0, length - size) // 4 * 4)
        text = file.read(length - start).decode(encoding, "replace").removeprefix("\ufeff")
    return (text.partition("\n")[2] or text) if start else text
