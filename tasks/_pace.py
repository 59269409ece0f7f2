"""Keeps task runs to a rate that Prefect's server can record. It drops the rest in silence."""

import asyncio
import threading
import time
from typing import Protocol

from prefect_sweep.settings import read_settings

# The events that a task run sends when it starts, when it ends, and when it is tried again.
START, END, RETRY = 2, 1, 2
# The server queues 10,000 events. Most of that room is left to other flows.
_BURST = 3000
_lock = threading.Lock()
_recorded_at = 0.0  # when the server should be through with what this process has sent


def _delay(events: int, rate: float) -> float:
    """Books these events, and returns the seconds to wait before sending them; <= 0 for none."""
    global _recorded_at
    with _lock:
        now = time.monotonic()
        _recorded_at = max(_recorded_at, now) + events / rate
        return _recorded_at - now - _BURST / rate


class Failing(Protocol):
    """What tasks wait on, such as a watch. Once it has failed, nothing more is held back."""

    @property
    def failed(self) -> bool: ...


class Pace:
    """Holds back the tasks of one event loop. They wait in a line, so that only one polls."""

    def __init__(self, watch: Failing) -> None:
        self._watch = watch
        self._rate = read_settings().events_per_second
        self._line = asyncio.Lock()

    async def wait(self, events: int) -> None:
        """Waits until so many more events may be sent, or until the watch has failed."""
        async with self._line:
            until = time.monotonic() + _delay(events, self._rate)
            while not self._watch.failed and (left := until - time.monotonic()) > 0:
                await asyncio.sleep(min(left, 0.5))
