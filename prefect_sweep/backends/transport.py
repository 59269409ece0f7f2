"""Runs a scheduler's commands."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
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


@dataclass(frozen=True)
class Reply:
    status: int
    stdout: str
    stderr: str
    raw: bytes = b""  # standard output as it came

    @property
    def complaint(self) -> str:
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
    ) -> Reply:
        """Raises Unreachable unless the command is known to have ended."""

    def read(self, offsets: Mapping[Path, int], most: int) -> dict[Path, bytes]:
        """What each file holds from its offset on. One that cannot be read is left out."""


class AskedOnce(Generic[T]):
    """An answer that is kept. Callers who queued behind a question that failed share that too."""

    def __init__(self, ask: Callable[[], T]) -> None:
        self._ask = cache(ask)
        self._lock = threading.Lock()
        self._silence: tuple[float, Unreachable] | None = None

    def answer(self) -> T:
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
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    def run(
        self,
        command: Sequence[str],
        environment: Environment,
        cwd: Path = Path("/"),
        stdin: str = "",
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
        except FileNotFoundError:
            raise SweepError(
                f"`{command[0]}` is not on PATH. Run this on the cluster's login node, name that "
                "node in `backend.ssh`, or try the sweep on this machine with --backend local."
            ) from None
        except OSError as error:
            raise Unreachable(f"`{command[0]}` could not start: {error.strerror}") from None
        with process:
            try:
                stdout, stderr = process.communicate(os.fsencode(stdin), timeout=self._timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Unreachable(f"`{command[0]}` gave no answer in {self._timeout:g}s") from None
        return Reply(
            process.returncode,
            stdout.decode(errors="replace"),
            stderr.decode(errors="replace"),
            stdout,
        )

    def read(self, offsets: Mapping[Path, int], most: int) -> dict[Path, bytes]:
        found = {}
        for path, offset in offsets.items():
            with suppress(OSError), open_from_node(path, path.parent) as file:
                file.seek(offset)
                found[path] = file.read(most)
        return found
