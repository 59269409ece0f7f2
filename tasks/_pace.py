"""Keeps task runs to a rate that Prefect's API can take. What comes faster is lost.

| API | Counts | Limit |
|---|---|---|
| Prefect's own server | Events | It queues 10,000, and records about 65 a second |
| Prefect Cloud | Events and logs | 2,000 a minute on its smallest plan |
"""

import asyncio
import threading
import time
from typing import NamedTuple, Protocol

from prefect.client.base import ServerType, determine_server_type

from prefect_sweep.settings import read_settings


class Traffic(NamedTuple):
    events: int = 0
    logs: int = 0


# What a job's task run sends when it starts, when it ends, and when it is tried again.
START = Traffic(events=2, logs=1)
END = Traffic(events=1, logs=2)
RETRY = Traffic(events=2, logs=3)
# So many go at once. Most of the server's queue is left to other flows.
_BURST = 3000
# On Cloud these two come to at most 1,800 in any minute.
_CLOUD_BURST = 300
_CLOUD_RATE = 25
_lock = threading.Lock()
_recorded_at = 0.0  # when the API should be through with what this process has sent


def _delay(count: int, rate: float, burst: int) -> float:
    """Books so many, and returns the seconds to wait before sending them; <= 0 for none."""
    global _recorded_at
    with _lock:
        now = time.monotonic()
        _recorded_at = max(_recorded_at, now) + count / rate
        return _recorded_at - now - burst / rate


class Failing(Protocol):
    """What tasks wait on, such as a watch. Once it has failed, nothing more is held back."""

    @property
    def failed(self) -> bool: ...


class Pace:
    """Holds back the tasks of one event loop. They wait in a line, so that only one polls."""

    def __init__(self, watch: Failing) -> None:
        self._watch = watch
        self._line = asyncio.Lock()
        self._is_cloud = determine_server_type() is ServerType.CLOUD
        self._burst = _CLOUD_BURST if self._is_cloud else _BURST
        settings = read_settings()
        self._rate = settings.events_per_second
        if self._is_cloud and "events_per_second" not in settings.model_fields_set:
            self._rate = _CLOUD_RATE

    async def wait(self, *traffic: Traffic) -> None:
        """Waits until all this may be sent, or until the watch has failed."""
        count = sum(each.events for each in traffic)
        if self._is_cloud:
            count += sum(each.logs for each in traffic)
        if not count:
            return
        async with self._line:
            until = time.monotonic() + _delay(count, self._rate, self._burst)
            while not self._watch.failed and (left := until - time.monotonic()) > 0:
                await asyncio.sleep(min(left, 0.5))
