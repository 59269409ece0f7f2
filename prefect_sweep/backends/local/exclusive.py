"""Keeps the driver off the CPU while an `exclusive` job runs on the same machine.

A step of the driver takes some milliseconds, which on one core would go into a short job's time.
So the two take turns, by a socket that is the wrapper's standard input:

1. The wrapper starts, and reads from the socket. The driver meanwhile finishes its step.
2. The driver shuts its side for writing, which lets the wrapper go on, and sleeps on the socket.
3. The wrapper closes its side when the job has ended, which wakes the driver.

A process that dies closes its side too, so neither can be left waiting for the other.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from selectors import EVENT_READ, PollSelector


class Turns:
    """The driver's sides of the sockets of this process's exclusive jobs."""

    def __init__(self) -> None:
        self._sockets: list[socket.socket] = []
        self._lock = threading.Lock()

    @contextmanager
    def held_back(self) -> Iterator[int]:
        """Gives the standard input for a wrapper, which then waits until `let_start`."""
        ours, theirs = socket.socketpair()
        with self._lock:
            self._sockets.append(ours)
        with theirs:
            yield theirs.fileno()

    def let_start(self) -> None:
        """Lets every waiting wrapper go on, and forgets those that have ended."""
        with self._lock:
            for ended in _ended(self._sockets, 0):
                self._sockets.remove(ended)
                ended.close()
            for ours in self._sockets:
                with suppress(OSError):  # it has ended just now
                    ours.shutdown(socket.SHUT_WR)

    def sleep(self, seconds: float) -> bool:
        """Sleeps until a job ends, or for so long. Returns whether they all still run."""
        self.let_start()
        with self._lock:
            return bool(self._sockets) and not _ended(self._sockets, seconds)


def _ended(sockets: list[socket.socket], seconds: float) -> list[socket.socket]:
    """Waits for a socket whose other side is closed. A wrapper never writes to its own."""
    with PollSelector() as selector:
        for ours in sockets:
            selector.register(ours, EVENT_READ, ours)
        return [key.data for key, _ in selector.select(seconds)]
