"""Keeps Prefect's temporary server off the CPU while a job is timed on the same machine.

With no API configured, Prefect starts a server as a child of this process. Even when idle, that
takes over 3% of a core. A server that is not our child is never touched.
"""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

# After a pause it runs for this share of that time, so that it can still answer other threads.
_RUNNING_SHARE = 0.05


@contextmanager
def paused() -> Iterator[None]:
    """Stops the temporary server during the block, if there is one. The block must be short."""
    module = sys.modules.get("prefect.server.api.server")  # loaded only if one was started
    process = module.SubprocessASGIServer().server_process if module else None
    if process is None:
        yield
        return
    began = time.monotonic()
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
    time.sleep((time.monotonic() - began) * _RUNNING_SHARE)
