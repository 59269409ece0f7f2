"""Runs a scheduler's commands."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.environment import Environment
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.wording import printable
from prefect_sweep.node.untrusted import open_from_node

T = TypeVar("T")
# Linux takes 128 KiB in one argument, and at the least as much in all of them.
_PART_BYTES = 50_000
_PART_WORDS = 500
_GLANCE = 0.1  # in seconds: how often error output is searched for the texts of `stop_at`


def in_parts(words: Iterable[str]) -> Iterator[list[str]]:
    """Splits words, whose number grows with a sweep, into parts that fit on a command line."""
    part: list[str] = []
    size = 0
    for word in words:
        length = len(os.fsencode(word))
        if part and (size + length > _PART_BYTES or len(part) == _PART_WORDS):
            yield part
            part, size = [], 0
        part.append(word)
        size += length
    if part:
        yield part


def missing_directory(path: Path, host: str | None = None) -> SweepError:
    """Returns the error for a directory that a command was to run in, here or on `host`."""
    where = f" on {host}" if host else ""
    return SweepError(
        f"the directory {path} does not exist{where}. See that `workdir` is mounted and that "
        "nothing removes files from it, then run the same command again."
    )


@dataclass(frozen=True)
class Reply:
    """The exit status and output of a command that has ended."""

    status: int
    stdout: str
    stderr: str
    raw: bytes = b""  # standard output as it came

    @property
    def complaint(self) -> str:
        """The error output, or else the standard output, on one line and without repeated lines."""
        lines = printable(self.stderr or self.stdout).split("\n")
        said = "; ".join(dict.fromkeys(line.strip() for line in lines if line.strip()))
        return said[-1000:] or f"exit status {self.status}"


class Transport(Protocol):
    """The way to the machine that has the scheduler's commands."""

    def run(
        self,
        command: Sequence[str],
        environment: Environment,
        cwd: Path = Path("/"),
        stdin: str = "",
        stop_at: Sequence[str] = (),
    ) -> Reply:
        """Runs a command and returns its reply, whatever its exit status.

        The command is killed as soon as its error output holds one of the texts in `stop_at`.

        Raises Unreachable unless the command is known to have ended, and SweepError if the program
        or `cwd` does not exist.
        """

    def read(self, offsets: Mapping[Path, int], most: int) -> dict[Path, bytes]:
        """Returns up to `most` bytes of each file, from its offset on.

        A file that cannot be read is left out.
        """


class AskedOnce(Generic[T]):
    """Asks a scheduler a question at its first use, and keeps the answer.

    A failure is not kept. But threads that waited while the question failed get the same
    `Unreachable`, so that they do not sit through one time-out each.
    """

    def __init__(self, ask: Callable[[], T]) -> None:
        self._ask = cache(ask)
        self._lock = threading.Lock()
        self._silence: tuple[float, Unreachable] | None = None  # the latest failure, with its time

    def answer(self) -> T:
        """Returns the kept answer, or asks for it."""
        asked = time.monotonic()
        with self._lock:
            if self._silence and self._silence[0] > asked:
                raise self._silence[1]
            try:
                return self._ask()
            except Unreachable as error:
                self._silence = time.monotonic(), error
                raise


class LocalTransport:
    """The `Transport` for a scheduler whose commands are on this machine."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    def run(
        self,
        command: Sequence[str],
        environment: Environment,
        cwd: Path = Path("/"),
        stdin: str = "",
        stop_at: Sequence[str] = (),
    ) -> Reply:
        try:
            # In a session of its own, Ctrl-C does not cut a submit off half way.
            process = subprocess.Popen(
                command,
                env=environment.here(),
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            if error.filename != command[0]:
                raise missing_directory(cwd) from None
            raise SweepError(
                f"`{command[0]}` is not on PATH. Run this on the cluster's login node, name that "
                "node in `backend.ssh`, or try the sweep on this machine with --backend local."
            ) from None
        except OSError as error:
            where = "" if error.filename in (None, command[0]) else f" in {cwd}"
            raise Unreachable(f"`{command[0]}` could not start{where}: {error.strerror}") from None
        with process:
            stdout, stderr = self._output(process, command[0], stdin, stop_at)
        return Reply(
            process.returncode,
            stdout.decode(errors="replace"),
            stderr.decode(errors="replace"),
            stdout,
        )

    def _output(
        self, process: subprocess.Popen[bytes], program: str, stdin: str, stop_at: Sequence[str]
    ) -> tuple[bytes, bytes]:
        """Waits for a process's output and error output, or kills it and raises Unreachable."""
        deadline = time.monotonic() + self._timeout
        unsent: bytes | None = os.fsencode(stdin)
        while True:
            try:
                return process.communicate(unsent, timeout=_GLANCE if stop_at else self._timeout)
            except subprocess.TimeoutExpired as so_far:
                said = (so_far.stderr or b"").decode(errors="replace")
            unsent = None
            if time.monotonic() >= deadline:
                os.killpg(process.pid, signal.SIGKILL)
                message = f"`{program}` gave no answer in {self._timeout:g}s"
                if said.strip():
                    message += f", after saying: {Reply(0, '', said).complaint}"
                raise Unreachable(message)
            if any(text in said for text in stop_at):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def read(self, offsets: Mapping[Path, int], most: int) -> dict[Path, bytes]:
        found = {}
        for path, offset in offsets.items():
            with suppress(OSError), open_from_node(path, path.parent) as file:
                file.seek(offset)
                found[path] = file.read(most)
        return found
