"""Finds free loopback ports, below the range that the kernel hands out by itself."""

import secrets
import socket
from contextlib import ExitStack, suppress


def free_ports(count=12):
    """The first of this many in a row."""
    for _ in range(100):
        first = 20000 + 20 * secrets.randbelow(600)
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise RuntimeError("no free ports")


if __name__ == "__main__":
    print(free_ports())
