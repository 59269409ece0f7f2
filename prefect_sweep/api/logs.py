"""Sends our loguru lines to Python's `logging`, where only warnings show unless more is asked."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

from loguru import logger

from prefect_sweep.core.wording import printable

if TYPE_CHECKING:
    from loguru import Message, Record


def _is_ours(record: "Record") -> bool:
    return (record["name"] or "").partition(".")[0] == "prefect_sweep"


@cache
def spare_default_sink() -> None:
    """Keeps our lines out of loguru's default sink, which would print every one of them."""
    with suppress(ValueError):  # the user has set loguru up in their own way
        logger.remove(0)
        logger.add(sys.stderr, filter=lambda record: not _is_ours(record))


def add_sink(
    destination: "logging.Logger | logging.LoggerAdapter[logging.Logger]", sweep: str | None
) -> int:
    """Sends our lines about this sweep, or any for None, to a logger. Returns the sink's id."""

    def send(message: "Message") -> None:
        record = message.record
        prefix = f"{record['extra']['sweep']}: " if "sweep" in record["extra"] else ""
        destination.log(record["level"].no, "%s%s", prefix, printable(record["message"]))

    def concerns_us(record: "Record") -> bool:
        if not _is_ours(record):
            return False
        # A line that names no sweep concerns all.
        return sweep is None or record["extra"].get("sweep", sweep) == sweep

    spare_default_sink()
    level = max(logging.DEBUG, destination.getEffectiveLevel())
    return logger.add(send, filter=concerns_us, level=level)


@contextmanager
def logging_to_python(sweep: str) -> Iterator[None]:
    """Inside the block, sends our lines about a sweep to the logger `prefect_sweep`."""
    sink = add_sink(logging.getLogger("prefect_sweep"), sweep)
    try:
        yield
    finally:
        with suppress(ValueError):
            logger.remove(sink)
