"""What stands around a task's function on its node, in place of Prefect's engine.

It travels inside the pickled call, so it may use nothing but Python's library.
"""

import faulthandler
import inspect
import logging
import signal
import sys
from collections.abc import Callable
from typing import Any

# Starts each line of a log record on standard output. The lines after its first have no level.
RECORD = "[log {}] "
LOGGER = "task"
# A task that is stuck outside Python cannot be interrupted, and is ended this much later.
_GRACE_SECONDS = 10


class _Expired(BaseException):
    """It is no `Exception`, so that a task's own `except` lets it through."""


class _Printing(logging.Handler):
    """Writes records between what the task prints, which keeps the two in their order."""

    def emit(self, record: logging.LogRecord) -> None:
        first, *rest = self.format(record).split("\n")
        lines = [RECORD.format(record.levelno) + first, *(RECORD.format("+") + s for s in rest)]
        print(*lines, sep="\n", file=sys.__stdout__)


def get_run_logger(context: object = None, **kwargs: object) -> logging.Logger:
    """Stands in for Prefect's function. Its code is lent to that, so it uses no global name."""
    import logging

    return logging.getLogger("task")


def as_function(function: Any) -> Any:
    """What a task that another uses is on a node: its function, with the task's `fn`.

    It may be called before its own globals have been unpickled, and so uses none.
    """

    def refuse(*_args: object, **_kwargs: object) -> None:
        raise RuntimeError(
            f"a job cannot submit the task `{function.__name__}`; call it, or submit it in the flow"
        )

    if hasattr(function, "__globals__"):
        vars(function).update(fn=function, submit=refuse, map=refuse, delay=refuse)
    return function


def run(timeout: float | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a task's function. The time limit starts now, and so leaves out the wait in a queue."""
    names = function.__code__.co_names if inspect.isfunction(function) else ()
    if "prefect" in sys.modules or "prefect" in (name.partition(".")[0] for name in names):
        # Any module may have imported the function by now, so it is changed where it is.
        __import__("prefect").get_run_logger.__code__ = get_run_logger.__code__
    logging.basicConfig(
        level=logging.INFO, format="%(message)s", handlers=[_Printing()], force=True
    )
    logging.getLogger(LOGGER).setLevel(logging.DEBUG)
    if timeout:
        signal.signal(signal.SIGALRM, _expire)
        signal.setitimer(signal.ITIMER_REAL, timeout)
        faulthandler.dump_traceback_later(timeout + _GRACE_SECONDS, exit=True)
    try:
        returned = function(*args, **kwargs)
        if inspect.iscoroutine(returned):
            import asyncio  # which takes longer than all the rest of a small job's start

            return asyncio.run(returned)
        return returned
    except _Expired as expired:
        raise TimeoutError(f"it exceeded its timeout of {timeout} second(s)") from expired
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()


def _expire(*_: object) -> None:
    raise _Expired
