"""Names the process that holds a lease or waits in a call, and tells whether it is still alive.

A holder renews its entry in the store every so often. On another machine that is all there is to go
by. On its own machine its process can be looked up, so its death is known at once.

A holder's name is `HOST/NAMESPACE/BOOT PID STARTED RANDOM`. The start time tells the process from a
later one with the same id, and the random part tells two holders in one process apart.
"""

import os
import secrets
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# How long an entry lasts without being renewed.
LEASE_SECONDS = 180.0


def new_name() -> str:
    """A new name for a holder in this process."""
    machine = "/".join(_machine())
    return f"{machine} {os.getpid()} {_started(psutil.Process())} {secrets.token_hex(4)}"


def host_of(holder: str) -> str:
    return holder.partition("/")[0].partition(" ")[0]


def is_on_this_machine(holder: str) -> bool:
    """Whether the holder's process id is one that this process can look up.

    Containers can share a host name and yet not see each other's processes, so the namespace must
    agree. A reboot changes the boot id, and a new network can change the host name, so one of those
    two is enough.
    """
    machine = holder.rsplit(" ", 3)[0]
    host, _, rest = machine.partition("/")
    namespace, _, boot = rest.partition("/")
    our_host, our_namespace, our_boot = _machine()
    if namespace != our_namespace:
        return False
    return host == our_host or (boot != "" and boot == our_boot)


def is_this_process(holder: str) -> bool:
    return is_on_this_machine(holder) and holder.rsplit(" ", 3)[1] == str(os.getpid())


def is_alive(holder: str | None, until: float, now: float) -> bool:
    """Whether the holder of an entry that lasts `until` then still counts as alive."""
    if holder is None or now >= until:
        return False
    if not is_on_this_machine(holder):
        return until < now + 2 * LEASE_SECONDS  # a later time is from a clock that was set back
    _, pid, started, _ = holder.rsplit(" ", 3)
    try:
        process = psutil.Process(int(pid))
        running = process.status() != psutil.STATUS_ZOMBIE
        return running and abs(_started(process) - int(started)) <= 2
    except psutil.Error:
        return False


@cache
def _machine() -> tuple[str, str, str]:
    """The host name, the namespace of process ids and the boot id. Only Linux has the last two."""
    namespace = boot = ""
    with suppress(OSError):
        namespace = str(os.stat("/proc/self/ns/pid").st_ino)
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname(), namespace, boot


def _started(process: psutil.Process) -> int:
    """When the process started, in seconds after the boot. Setting the clock does not change it."""
    return round(process.create_time() - psutil.boot_time())
