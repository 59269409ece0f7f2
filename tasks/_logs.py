"""Sends our loguru lines to the logs of the Prefect run that they concern."""

import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from loguru import logger
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.logging.loggers import flow_run_logger

from prefect_sweep.core.wording import printable

if TYPE_CHECKING:
    from loguru import Message, Record

_lock = threading.Lock()
# By flow run and sweep: the id of loguru's sink, and how many blocks are using it.
_sinks: dict[object, int] = {}
_users: Counter[object] = Counter()


def _is_ours(record: "Record") -> bool:
    return (record["name"] or "").partition(".")[0] == "prefect_sweep"


@cache
def spare_default_sink() -> None:
    """Keeps our lines out of loguru's default sink. Prefect prints them, so they would repeat."""
    with suppress(ValueError):  # the user has set loguru up in their own way
        logger.remove(0)
        logger.add(sys.stderr, filter=lambda record: not _is_ours(record))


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

    def send(message: "Message") -> None:
        record = message.record
        prefix = f"{record['extra']['sweep']}: " if "sweep" in record["extra"] else ""
        destination.log(record["level"].no, "%s%s", prefix, printable(record["message"]))

    def concerns_us(record: "Record") -> bool:
        if not _is_ours(record):
            return False
        # A line that names no sweep concerns all.
        return sweep is None or record["extra"].get("sweep", sweep) == sweep

    with _lock:
        spare_default_sink()
        _users[key] += 1
        if key not in _sinks:
            level = max(logging.DEBUG, destination.getEffectiveLevel())
            _sinks[key] = logger.add(send, filter=concerns_us, level=level)
    try:
        yield
    finally:
        with _lock:
            _users[key] -= 1
            if not _users[key]:
                del _users[key]
                with suppress(ValueError):
                    logger.remove(_sinks.pop(key))
