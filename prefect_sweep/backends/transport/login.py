"""How `ssh` is started: its options, the shared connection, and what to say when a login fails.

All calls share one connection, which outlives the process. Kerberos tickets and AFS tokens are
handed to the login node only when a connection is made, so a later `kinit` does not reach it. When
something there is refused for its credentials, `Login.renew` therefore closes the connection, but
only after a trial has shown that we can log in again: the user may have opened it by hand, with a
second factor.
"""

import hashlib
import os
import re
import shlex
import stat
import subprocess
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.transport.commands import Reply
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.backend import SSH

_REFUSED = re.compile(r"Permission denied \(|authentication failures")
# In seconds: the pause after a login was refused, and that after a renewal.
_LOGIN_EVERY, _RENEW_EVERY = 600.0, 60.0
_UNATTENDED = {
    "BatchMode": "yes",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "15",
    "LogLevel": "ERROR",
    # These may be set for interactive logins, and would get in a script's way.
    "RequestTTY": "no",
    "ClearAllForwardings": "yes",
    "ForwardX11": "no",
}


def without_prompts() -> dict[str, str]:
    """The environment for `ssh`. With this and no terminal, not even a jump host can prompt."""
    return os.environ | {"SSH_ASKPASS_REQUIRE": "never", "DISPLAY": ""}


class Login:
    """The user's login at one host. Only one thread at a time may use it."""

    def __init__(self, ssh: SSH, timeout: float) -> None:
        self._host = ssh.host
        self._config = ["-F", ssh.config] if ssh.config else []
        self._timeout = timeout
        self._refusal: tuple[float, Unreachable] | None = None
        self._next_renewal = time.monotonic()

    @cached_property
    def _listing(self) -> str:
        """The user's SSH configuration for the host, as `ssh -G` prints it."""
        try:
            listing = subprocess.run(
                ["ssh", *self._config, "-G", self._host],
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
        return listing.stdout

    @cached_property
    def _theirs(self) -> dict[str, str]:
        """The user's options, by their names in lower case."""
        return dict(line.partition(" ")[::2] for line in self._listing.splitlines())

    @cached_property
    def _ours(self) -> dict[str, str]:
        """The options that we add to the user's SSH configuration.

        They make calls share one connection, the user's own if one is configured, and refuse a host
        whose key is unknown unless the user has chosen `accept-new`.
        """
        options = {"ControlMaster": "auto"}
        if self._theirs.get("controlpath", "none") == "none":
            name = hashlib.sha256(self._listing.encode()).hexdigest()[:16]
            options["ControlPath"] = str(_socket_directory() / name)
        if self._theirs.get("controlpersist", "no") == "no":
            options["ControlPersist"] = "10m"
        if self._theirs.get("stricthostkeychecking") != "accept-new":
            options["StrictHostKeyChecking"] = "yes"
        # OpenSSH before 7.6 refuses this option, and so cannot have it set either.
        if "remotecommand" in self._theirs:
            options["RemoteCommand"] = "none"
        return options

    def command(self, options: Mapping[str, str], *arguments: str) -> list[str]:
        """Returns the command line of `ssh` to the host, with `options` laid over our own."""
        flags = [f"-o{name}={value}" for name, value in (self._ours | dict(options)).items()]
        return ["ssh", *self._config, *flags, self._host, *arguments]

    def unattended(self, remote: str) -> list[str]:
        """Returns the command line that runs `remote` on the host, and asks the user nothing.

        Unless a shared connection is open, it raises a recent refusal again, since sites lock out a
        user whose logins keep failing.
        """
        recently = self._refusal and time.monotonic() - self._refusal[0] < _LOGIN_EVERY
        if self._refusal and recently and not self._control("check"):
            raise self._refusal[1]
        self._refusal = None
        return self.command(_UNATTENDED, remote)

    def renew(self) -> bool:
        """Makes the next call log in anew, if that is possible. Returns whether it did."""
        if time.monotonic() < self._next_renewal:
            return False
        unshared = {"ControlMaster": "no", "ControlPath": "none"}
        can_log_in = self._succeeds(self.command(_UNATTENDED | unshared, "true"))
        self._next_renewal = time.monotonic() + (_RENEW_EVERY if can_log_in else _LOGIN_EVERY)
        # Unlike `exit`, this lets the sessions of other processes finish.
        return can_log_in and self._control("stop")

    def _control(self, request: str) -> bool:
        """Sends a request to the shared connection's process, and returns whether it agreed."""
        program, *arguments = self.command({})
        return self._succeeds([program, f"-O{request}", *arguments])

    def _succeeds(self, command: list[str]) -> bool:
        try:
            ended = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=without_prompts(),
                start_new_session=True,
                timeout=self._timeout,
            )
        except subprocess.TimeoutExpired:
            return False
        return ended.returncode == 0

    def failure(self, said: str) -> Unreachable:
        """Returns the error for a call that failed, given what `ssh` wrote to its error output.

        A refused login is remembered, for `unattended`.
        """
        advice, is_refusal = "", bool(_REFUSED.search(said))
        if "HOST IDENTIFICATION HAS CHANGED" in said:
            said = "its host key has changed"
            advice = "Ask the site why before you trust the new one"
        elif "Host key verification failed" in said:
            said, advice = "its host key is unknown", self._how_to_accept_key()
        elif is_refusal:
            by_hand = shlex.join(self.command({"ControlPersist": "12h"}, "true"))
            advice = f"Use a key or a ticket, or open the shared connection yourself: {by_hand}"
        why = Reply(0, "", said).complaint if said.strip() else "the connection was lost"
        message = f"SSH to {self._host} failed: {why.rstrip('.')}"
        if advice:
            message += f". {advice}"
        error = Unreachable(message)
        if is_refusal:
            self._refusal = time.monotonic(), error
        return error

    def _how_to_accept_key(self) -> str:
        sentences = []
        if self._theirs.get("stricthostkeychecking") in ("no", "false"):
            sentences.append(
                "`StrictHostKeyChecking no` is not followed, as jobs may carry secrets"
            )
        known_hosts = self._theirs.get("userknownhostsfile", "").partition(" ")[0]
        if known_hosts in (os.devnull, "none"):
            sentences.append(
                f"With `UserKnownHostsFile {known_hosts}` no key is remembered, so name a file "
                "there, or set `StrictHostKeyChecking accept-new`"
            )
        plain = shlex.join(["ssh", *self._config, self._host])
        return ". ".join([*sentences, f"Check and accept the key once, with: {plain}"])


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
