"""Sends our loguru lines to the logs of the Prefect run that they concern."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loguru import logger
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.logging.loggers import flow_run_logger

from prefect_sweep.api.logs import add_sink

_lock = threading.Lock()
# By flow run and sweep: the id of loguru's sink, and how many blocks are using it.
_sinks: dict[object, int] = {}
_users: Counter[object] = Counter()


@contextmanager
def forwarding_logs(sweep: str | None) -> Iterator[None]:
    """Inside the block, sends our lines about this sweep, or about any for None, to Prefect.

    Mapped tasks share one sink, to their flow run, or each line would come once for each task.
    """
    flow = FlowRunContext.get()
    destination: logging.Logger | logging.LoggerAdapter[logging.Logger]
    key: object
    if flow and flow.flow_run:
        destination = flow_run_logger(flow.flow_run, flow.flow)
        key = flow.flow_run.id, sweep
    else:  # a task outside any flow shares its sink with no other
        destination = get_run_logger()
        key = object()

    with _lock:
        _users[key] += 1
        if key not in _sinks:
            _sinks[key] = add_sink(destination, sweep)
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                with suppress(ValueError):
                    logger.remove(_sinks.pop(key))
