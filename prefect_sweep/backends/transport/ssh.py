"""Runs bash scripts on a login node, through the system's OpenSSH and one shared connection.

Each call is one `ssh HOST bash -s`, whose standard input is the script and then the script's own
input. A login may print banners, and a connection may break at any byte. So the script prints a
random mark before its output, and again with its exit status after it (ssh_call.sh.j2). Only an
answer with both marks counts; anything else raises Unreachable.
"""

import hashlib
import mmap
import os
import re
import secrets
import shlex
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.transport.commands import Reply, missing_directory
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.backend import SSH
from prefect_sweep.node.templates import template

_NO_DIRECTORY, _NOT_FOUND = 125, 127  # exit statuses of ssh_command.sh.j2
_REFUSED = re.compile(r"Permission denied \(|authentication failures")
_LOGIN_EVERY = 600.0  # in seconds: the pause after a login was refused
_UNATTENDED = {
    "BatchMode": "yes",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "15",
    "LogLevel": "ERROR",
    # These may be set for interactive logins, and would get in a script's way.
    "RequestTTY": "no",
    "RemoteCommand": "none",
    "ClearAllForwardings": "yes",
    "ForwardX11": "no",
}


@dataclass(frozen=True)
class Answer:
    """What a script wrote, without the login's banners. It may be larger than memory."""

    status: int
    stderr: str
    file: IO[bytes]  # at the start of the script's output
    size: int

    def reply(self) -> Reply:
        """Reads the script's output into memory."""
        raw = self.file.read(self.size)
        return Reply(self.status, raw.decode(errors="replace"), self.stderr, raw)


class Connection:
    """The `Transport` to a login node, which can also run whole scripts there."""

    def __init__(self, ssh: SSH, timeout: float) -> None:
        """A call is given up when no byte has moved for `timeout` seconds."""
        self.host = ssh.host
        self._config = ["-F", ssh.config] if ssh.config else []
        self._timeout = timeout
        # Several calls at once would each log in, before there is a connection to share.
        self._turn = threading.Lock()
        self._refusal: tuple[float, Unreachable] | None = None

    @cached_property
    def _sharing(self) -> dict[str, str]:
        """The options that we add to the user's SSH configuration.

        They make calls share one connection, the user's own if one is configured, and refuse a host
        whose key is unknown unless the user has chosen `accept-new`.
        """
        try:
            listing = subprocess.run(
                ["ssh", *self._config, "-G", self.host],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self._timeout,
            )
        except (OSError, subprocess.TimeoutExpired):
            raise SweepError("`ssh` is not on PATH, or does not work; install OpenSSH") from None
        if listing.returncode:
            raise SweepError(
                f"SSH's configuration is wrong: {Reply(1, '', listing.stderr).complaint}"
            )
        theirs = dict(line.partition(" ")[::2] for line in listing.stdout.splitlines())
        options = {"ControlMaster": "auto"}
        if theirs.get("controlpath", "none") == "none":
            name = hashlib.sha256(listing.stdout.encode()).hexdigest()[:16]
            options["ControlPath"] = str(_socket_directory() / name)
        if theirs.get("controlpersist", "no") == "no":
            options["ControlPersist"] = "10m"
        if theirs.get("stricthostkeychecking") != "accept-new":
            options["StrictHostKeyChecking"] = "yes"
        return options

    def command(self, options: Mapping[str, str], *arguments: str) -> list[str]:
        """Returns the command line of `ssh` to the host, with `options` laid over our own."""
        flags = [f"-o{name}={value}" for name, value in (self._sharing | dict(options)).items()]
        return ["ssh", *self._config, *flags, self.host, *arguments]

    @contextmanager
    def call(
        self,
        script: str,
        feed: Callable[[IO[bytes]], object] | None = None,
        scratch: Path | None = None,
    ) -> Iterator[Answer]:
        """Runs a bash script on the host, and gives its answer for the length of the block.

        `feed` writes the script's standard input. Input and output are kept in temporary files in
        the directory `scratch`. Raises Unreachable unless the script is known to have ended.
        """
        mark = secrets.token_hex(16)
        with ExitStack() as stack:
            # Files, since the shared connection's process may keep a pipe open for minutes.
            stdin, stdout, stderr = (
                stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in range(3)
            )
            framed = template("backends/transport/ssh_call.sh.j2").render(mark=mark, script=script)
            stdin.write(os.fsencode(framed))
            if feed:
                feed(stdin)
            stdin.seek(0)
            stdin.flush()
            with self._turn:
                self._spare_login()
                self._exchange(stdin, stdout, stderr)
            stderr.seek(0)
            said = stderr.read(2**20).decode(errors="replace")
            if not (frame := _frame(stdout, mark.encode())):
                failure = self._failure(said.replace(mark, ""))
                self._refusal = (time.monotonic(), failure) if _REFUSED.search(said) else None
                raise failure
            start, size, status = frame
            stdout.seek(start)
            after_banner = said.partition(f"{mark}\n")[2]
            yield Answer(status, after_banner.partition(f"{mark}\n")[0], stdout, size)

    def _spare_login(self) -> None:
        """Raises a recent refusal again instead of logging in, unless a shared connection is open.

        Sites lock out a user whose logins keep failing.
        """
        if self._refusal and time.monotonic() - self._refusal[0] < _LOGIN_EVERY:
            program, *arguments = self.command({})
            if subprocess.run([program, "-Ocheck", *arguments], capture_output=True).returncode:
                raise self._refusal[1]
        self._refusal = None

    def _exchange(self, stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]) -> None:
        """Runs `ssh` on these files until it ends, or until no byte has moved for the time-out."""
        # With no terminal and no graphical prompt, not even a jump host can ask for a password.
        process = subprocess.Popen(
            self.command(_UNATTENDED, "bash -s"),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | {"SSH_ASKPASS_REQUIRE": "never", "DISPLAY": ""},
            start_new_session=True,
        )
        # The process shares the files' offsets with us, so they show its progress.
        before = None
        while True:
            offsets = [os.lseek(file.fileno(), 0, os.SEEK_CUR) for file in (stdin, stdout)]
            if offsets == before:
                break
            before = offsets
            with suppress(subprocess.TimeoutExpired):
                process.wait(self._timeout)
                return
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        raise Unreachable(f"{self.host} gave no answer in {self._timeout:g}s")

    def _failure(self, said: str) -> Unreachable:
        """Returns the error for a call that failed, given what `ssh` wrote to its error output."""
        advice = ""
        if "HOST IDENTIFICATION HAS CHANGED" in said:
            said = "its host key has changed"
            advice = "Ask the site why before you trust the new one"
        elif "Host key verification failed" in said:
            plain = shlex.join(["ssh", *self._config, self.host])
            said = "its host key is unknown"
            advice = f"Check and accept the key once, with: {plain}"
        elif _REFUSED.search(said):
            by_hand = shlex.join(self.command({"ControlPersist": "12h"}, "true"))
            advice = f"Use a key or a ticket, or open the shared connection yourself: {by_hand}"
        why = Reply(0, "", said).complaint if said.strip() else "the connection was lost"
        message = f"SSH to {self.host} failed: {why.rstrip('.')}"
        if advice:
            message += f". {advice}"
        return Unreachable(message)

    def run(
        self,
        command: Sequence[str],
        environment: Environment,
        cwd: Path = Path("/"),
        stdin: str = "",
        stop_at: Sequence[str] = (),
    ) -> Reply:
        """Does `Transport.run` on the host, in a shell that has read the user's profile."""
        script = template("backends/transport/ssh_command.sh.j2").render(
            command=command,
            environment=environment,
            cwd=cwd,
            stop_at=stop_at,
            no_directory=_NO_DIRECTORY,
        )
        with self.call(script, lambda file: file.write(os.fsencode(stdin))) as answer:
            if answer.file.readline() != b"ready\n":
                raise SweepError(
                    f"your profile on {self.host} ends the shell; let only interactive ones do that"
                )
            reply = replace(answer, size=answer.size - len("ready\n")).reply()
        if reply.status == _NO_DIRECTORY:
            raise missing_directory(cwd, self.host)
        if reply.status == _NOT_FOUND:
            raise SweepError(
                f"on {self.host}: {reply.complaint}. Name a login node in `backend.ssh`, or load "
                "the scheduler's module in your ~/.bash_profile there."
            )
        return reply

    def read(self, offsets: Mapping[Path, int], most: int) -> dict[Path, bytes]:
        """Does `Transport.read` on the host, in one round trip."""
        if not offsets:
            return {}
        mark = secrets.token_hex(16)
        script = template("backends/transport/ssh_read.sh.j2").render(
            offsets=offsets, most=most, mark=mark
        )
        with self.call(script) as answer:
            parts = answer.file.read(answer.size).split(mark.encode())[1:]
        # The part of a file that could be read begins with a `+`, and any other is empty.
        return {path: data[1:] for path, data in zip(offsets, parts, strict=True) if data}


def _frame(stdout: IO[bytes], mark: bytes) -> tuple[int, int, int] | None:
    """Returns where a script's output starts, its size and the script's exit status.

    Returns None unless both marks and the whole status have come. `ssh_call.sh.j2` writes the
    first mark on a line of its own, and the second with a space and three digits.
    """
    # An empty file cannot be mapped, which raises ValueError.
    with suppress(ValueError), mmap.mmap(stdout.fileno(), 0, access=mmap.ACCESS_READ) as data:
        opening = data.find(mark + b"\n")
        start = opening + len(mark) + 1
        end = data.rfind(mark + b" ")
        status_at = end + len(mark) + 1
        status = data[status_at : status_at + 3]
        if opening >= 0 and start <= end and len(status) == 3:
            return start, end - start, int(status)
    return None


def _socket_directory() -> Path:
    """Returns a private directory for the sockets of shared connections.

    It is in /tmp, since a socket's path must be short, and the same from a terminal as from cron.
    """
    directory = Path(f"/tmp/prefect-sweep-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise SweepError(
            f"{directory} is not private to you; set ControlPath in SSH's configuration"
        )
    return directory
