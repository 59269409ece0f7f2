"""Reads a job's files out of its Ray log, which is the only way back from a node.

The entrypoint (node/scripts/ray.sh) prints them there:

    --- TOKEN output
    the job's standard output as it comes, unless the job has secrets
    --- TOKEN files
    KIND CONTENT NAME
    --- TOKEN end

There is one such line for each entry. KIND is `d` for a directory, `f` for a file and `x` for a
program. CONTENT is in Base64, and so is an unusual NAME, after a `=`. `deliver` writes them to the
run's directory, where the driver reads them as if the node had. A log without the last line gives
no files, so one that was cut short never passes for a result.

A log can take hundreds of megabytes. So it is kept in a file, and decoded a part at a time.
"""

import base64
import io
import mmap
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect_sweep.backends import workspace
from prefect_sweep.backends.batch import Batch
from prefect_sweep.node import archive, layout

Log = bytes | mmap.mmap

_LINE = re.compile(rb"([dfx]) ([A-Za-z0-9+/]*+={0,2}) (\S+)\n")
_KEPT_BYTES = 8192


@contextmanager
def spooled(chunks: Iterable[bytes], directory: Path | None = None) -> Iterator[Log]:
    """Writes a log to a temporary file, and gives its bytes without reading them into memory."""
    with tempfile.TemporaryFile(dir=directory) as file:
        file.writelines(chunks)
        file.flush()
        if not file.tell():  # an empty file cannot be mapped
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            yield log


class _Decoded(io.RawIOBase):
    """Reads as a file what a span of a log holds in Base64."""

    def __init__(self, log: Log, start: int, end: int) -> None:
        self._log, self._position, self._end = log, start, end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills a buffer, which must have room for three bytes: four characters' worth."""
        stop = min(self._end, self._position + len(buffer) // 3 * 4)
        data = base64.b64decode(self._log[self._position : stop])
        buffer[: len(data)] = data
        self._position = stop
        return len(data)


def _heading(token: str, part: str) -> bytes:
    return f"--- {token} {part}\n".encode()


def _files(log: Log, token: str) -> list[archive.Entry] | None:
    """Returns the files at the end of a log, or None if that part is missing, cut or damaged."""
    opening, closing = b"\n" + _heading(token, "files"), _heading(token, "end")
    if (position := log.rfind(opening)) < 0:
        return None
    position += len(opening)
    entries = []
    while line := _LINE.match(log, position):
        try:
            entries.append(_entry(log, line))
        except ValueError:  # something else wrote to the log meanwhile
            return None
        position = line.end()
    return entries if log[position : position + len(closing)] == closing else None


def _entry(log: Log, line: re.Match[bytes]) -> archive.Entry:
    """Decodes the three words of one line of a log's files. Raises ValueError if it cannot."""
    kind, name = line[1], line[3]
    start, end = line.span(2)
    if (end - start) % 4:
        raise ValueError("its content is not Base64")
    if name.startswith(b"="):
        name = base64.b64decode(name[1:], validate=True)
    content: Any = None if kind == b"d" else _Decoded(log, start, end)
    return archive.Entry(os.fsdecode(name), content, executable=kind == b"x")


def _end_of_output(log: Log, token: str) -> int:
    """Returns where the part with the files begins, or else where the log ends."""
    position = log.find(b"\n" + _heading(token, "files"))
    return len(log) if position < 0 else position


def file_in(log: Log, token: str, name: str) -> bytes | None:
    """Returns the attempt's log file `name` out of a Ray job's log.

    Until the job has ended, only its standard output is there, and any other gives None.
    """
    for entry in _files(log, token) or ():
        if entry.content and entry.name.split("/")[4:] == [name]:
            return entry.content.read()
    if name != layout.STDOUT:
        return None
    opening = _heading(token, "output")
    if (start := log.find(opening)) < 0:
        return b""
    return log[start + len(opening) : _end_of_output(log, token)]


def deliver(batch: Batch, member: int, job: int, log: Log) -> None:
    """Writes the files that a log holds. Of a log without them, the end is kept to explain why."""
    (batch.directory / f"{member}.0.{layout.CLAIM}").mkdir(parents=True, exist_ok=True)
    scheduler_log = workspace.scheduler_log(batch, member)
    record = workspace.exit_record(batch, member, 0)
    if (entries := _files(log, batch.token)) is None:
        end = _end_of_output(log, batch.token)
        scheduler_log.write_bytes(log[max(0, end - _KEPT_BYTES) : end])
        return
    asked = [layout.job_directory(".", job)]
    asked += [str(path.relative_to(batch.root)) for path in (scheduler_log, record)]
    archive.write(entries, Path(batch.root), asked)
