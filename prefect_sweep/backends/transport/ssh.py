"""Runs bash scripts on a login node, through the system's OpenSSH and one shared connection.

Each call is one `ssh HOST bash -s`, whose standard input is the script and then the script's own
input. A login may print banners, and a connection may break at any byte. So the script prints a
random mark before its output, and again with its exit status after it (ssh_call.sh.j2). Only an
answer with both marks counts; anything else raises Unreachable.
"""

import mmap
import os
import re
import secrets
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.transport.commands import Reply, missing_directory
from prefect_sweep.backends.transport.login import Login, without_prompts
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.backend import SSH
from prefect_sweep.node.templates import template

_NO_DIRECTORY, _NOT_FOUND = 125, 127  # exit statuses of ssh_command.sh.j2
# What programs and file systems say when a ticket or a token may have run out.
_STALE_LOGIN = re.compile(
    r"(?i:credential|credd|store_cred|kerberos|krb5|kinit|authenticat|expired)"
    r"|Permission denied|failed to read any data from"
)
# In seconds: after this long, a command that fails has the profile read again.
_PROFILE_TRUSTED = 600.0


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


@dataclass(frozen=True)
class _Profile:
    """What the login profile did when it was read (ssh_profile.sh). It may hold secrets."""

    connection: str  # it holds for this one alone, as the next may reach another machine
    effect: str = field(repr=False)  # a script
    read_at: float


class Connection:
    """The `Transport` to a login node, which can also run whole scripts there."""

    def __init__(self, ssh: SSH, timeout: float) -> None:
        """A call is given up when no byte has moved for `timeout` seconds."""
        self.host = ssh.host
        self.login = Login(ssh, timeout)
        self._timeout = timeout
        # Several calls at once would each log in, before there is a connection to share.
        self._turn = threading.RLock()
        self._profile: _Profile | None = None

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

        A script that fails for its credentials is run once more on a new connection.
        """
        with self._call_once(script, feed, scratch) as answer:
            if answer.status == 0 or not self._renews_login(answer.stderr):
                yield answer
                return
        with self._call_once(script, feed, scratch) as answer:
            yield answer

    def _renews_login(self, complaint: str) -> bool:
        """Has the next call log in anew if that may mend this complaint, and says if it will."""
        with self._turn:
            return bool(_STALE_LOGIN.search(complaint)) and self.login.renew()

    @contextmanager
    def _call_once(
        self, script: str, feed: Callable[[IO[bytes]], object] | None, scratch: Path | None = None
    ) -> Iterator[Answer]:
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
                self._exchange(stdin, stdout, stderr)
                stderr.seek(0)
                said = stderr.read(2**20).decode(errors="replace")
                if not (frame := _frame(stdout, mark.encode())):
                    raise self.login.failure(said.replace(mark, ""))
            start, size, status = frame
            stdout.seek(start)
            after_banner = said.partition(f"{mark}\n")[2]
            yield Answer(status, after_banner.partition(f"{mark}\n")[0], stdout, size)

    def _exchange(self, stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]) -> None:
        """Runs `ssh` on these files until it ends, or until no byte has moved for the time-out."""
        process = subprocess.Popen(
            self.login.unattended("bash -s"),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=without_prompts(),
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

    def run(
        self,
        command: Sequence[str],
        environment: Environment,
        cwd: Path = Path("/"),
        stdin: str = "",
        stop_at: Sequence[str] = (),
    ) -> Reply:
        """Does `Transport.run` on the host, in the environment that the user's profile sets up.

        A profile may be slow or have side effects. So it is read once for a connection, and what it
        did is sent along with later commands. No command is run twice, as it may be a submit.
        """
        ready = secrets.token_hex(16)
        with self._turn:
            script = template("backends/transport/ssh_command.sh.j2").render(
                command=command,
                environment=environment,
                cwd=cwd,
                stop_at=stop_at,
                no_directory=_NO_DIRECTORY,
                profile=self._profile,
                ready=ready,
            )
            with self._call_once(script, lambda file: file.write(os.fsencode(stdin))) as answer:
                reply = self._after_profile(answer.reply(), ready)
            if reply.status != 0:
                self._doubt_profile(reply)
                self._renews_login(reply.stderr + reply.stdout)
        if reply.status == _NO_DIRECTORY:
            raise missing_directory(cwd, self.host)
        if reply.status == _NOT_FOUND:
            raise SweepError(
                f"on {self.host}: {reply.complaint}. Name a login node in `backend.ssh`, or load "
                "the scheduler's module in your ~/.bash_profile there."
            )
        return reply

    def _after_profile(self, reply: Reply, ready: str) -> Reply:
        """Returns the command's own reply, and keeps what ssh_profile.sh has printed before it."""
        printed, is_ready, raw = reply.raw.partition(f"{ready}\n".encode())
        if not is_ready:
            raise SweepError(
                f"your profile on {self.host} ends the shell; let only interactive ones do that"
            )
        if printed:
            connection, _, effect = os.fsdecode(printed).partition("\n")
            self._profile = _Profile(connection, effect, time.monotonic())
        return replace(reply, stdout=raw.decode(errors="replace"), raw=raw)

    def _doubt_profile(self, failed: Reply) -> None:
        """Forgets the profile after a failure, since it may have been mended or made a token."""
        is_old = self._profile and time.monotonic() - self._profile.read_at > _PROFILE_TRUSTED
        if is_old or failed.status == _NOT_FOUND:
            self._profile = None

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
