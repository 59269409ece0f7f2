"""Runs a scheduler's commands."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.record import printable


@dataclass(frozen=True)
class Reply:
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        lines = printable(self.stderr or self.stdout).split("\n")
        said = "; ".join(dict.fromkeys(line.strip() for line in lines if line.strip()))
        return said[-1000:] or f"exit status {self.status}"


class LocalTransport:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    def run(
        self, command: Sequence[str], environment: Mapping[str, str], cwd: Path = Path("/")
    ) -> Reply:
        try:
            # In a session of its own, Ctrl-C does not cut a submit off half way.
            process = subprocess.Popen(
                command,
                env=environment,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                encoding="utf-8",
                errors="replace",
            )
        except FileNotFoundError:
            raise SweepError(
                f"`{command[0]}` is not on PATH. Run this on the cluster's login node, "
                "or try the sweep on this machine with --backend local."
            ) from None
        except OSError as error:
            raise Unreachable(f"`{command[0]}` could not start: {error.strerror}") from None
        with process:
            try:
                stdout, stderr = process.communicate(timeout=self._timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise Unreachable(f"`{command[0]}` gave no answer in {self._timeout:g}s") from None
        return Reply(process.returncode, stdout, stderr)
