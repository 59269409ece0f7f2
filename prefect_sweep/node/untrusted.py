"""Opens the files that a job wrote, which may be links, pipes, or of any size."""

import codecs
import errno
import json
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple


class End(NamedTuple):
    """The end of a text file."""

    text: str
    cut: bool  # whether the file has, or may have had, more before it


def open_from_node(path: Path, inside: Path) -> BinaryIO:
    """Opens a file that a job wrote, for reading.

    Raises OSError unless it is a regular file that lies below `inside` once links are followed. So
    a job can neither make us read another file nor make us wait on a pipe.
    """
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
    """Returns the text of `end_of`, for callers that do not care whether it was cut."""
    return end_of(path, inside, size).text


def end_of(
    path: Path, inside: Path, size: int, errors: str = "replace", cut_to: int | None = None
) -> End:
    """Returns the last `size` bytes of a job's file as text.

    A first line that the cut has split is dropped, unless it is the only one. A file of exactly
    `size` bytes counts as cut, since that is what the SSH mirror holds of a larger one. So does
    one of exactly `cut_to` bytes, the size to which a node may have cut it.
    """
    with open_from_node(path, inside) as file:
        # A sparse file may begin with a hole, whose zeros are no text.
        with suppress(OSError):  # it holds no data at all
            file.seek(0, os.SEEK_DATA)
        head = file.read(4)
        encoding: str = json.detect_encoding(head)
        if encoding in ("utf-16", "utf-32"):
            # These codecs take the byte order from the mark, which the file's end does not hold.
            encoding += "-le" if head.startswith(codecs.BOM_UTF16_LE) else "-be"
        length = file.seek(0, os.SEEK_END)
        # A multiple of four does not split a code unit of UTF-16 or UTF-32.
        start = file.seek(max(0, length - size) // 4 * 4)
        text = file.read(length - start).decode(encoding, errors).removeprefix("\ufeff")
    if length < size and length != cut_to:
        return End(text, cut=False)
    rest = re.split(r"\r\n?|\n", text, maxsplit=1)[-1]
    return End(rest or text, cut=True)
