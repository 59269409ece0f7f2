"""Ends a task on account of its job, without Prefect logging that as a fault of the task.

Prefect's engine logs two things as errors that are none here. When a task fails with no retry left,
it prints a traceback, which for a failed job shows only our code. And it reports every final state
but Completed as an error, also Cancelled. It has no setting for either, so a filter sees to them.
"""

import logging
from contextvars import ContextVar
from typing import Literal

from prefect.context import TaskRunContext
from prefect.states import Cancelled, Failed

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.results import JobFailed

Ending = Literal["failed", "cancelled"]

# A task run's id, and how it ends. The engine logs from the context in which it has run the task.
_expected: ContextVar[tuple[str, Ending] | None] = ContextVar("expected", default=None)


def cancelled(message: str | None) -> object:
    """The state that a task returns to end as Cancelled."""
    expect("cancelled")
    return Cancelled(message=message)


def failed(error: SweepError) -> object:
    """The state that a task returns to end as Failed, with no traceback in its log."""
    expect("failed")
    return Failed(message=str(error), data=error)


def expect(ending: Ending) -> None:
    """Notes that the current task run is about to end in this way."""
    if context := TaskRunContext.get():
        _expected.set((str(context.task_run.id), ending))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops the traceback of an expected failure, and lowers the level of an expected cancel."""
    task_run, ending = _expected.get() or (None, None)
    if task_run is None or getattr(record, "task_run_id", None) != task_run:
        return True
    if record.exc_info:  # it holds no exception if the task has returned a state
        return not isinstance(record.exc_info[1], JobFailed | None)
    if ending == "cancelled" and record.levelno == logging.ERROR:
        record.levelno, record.levelname = logging.INFO, "INFO"
    return True


logging.getLogger("prefect.task_runs").addFilter(_is_worth_logging)
