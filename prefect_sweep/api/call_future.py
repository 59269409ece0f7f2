"""The future of one pickled call."""

import linecache
import os
import re
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.jobs.lifecycle import Cause, State
from prefect_sweep.core.results import JobFailed
from prefect_sweep.core.wording import command
from prefect_sweep.node.returned import load_value, read_header
from prefect_sweep.service.call_run import EndedJob

_FRAME_WITHOUT_SOURCE = re.compile(r'(?m)^  File "(.*)", line ([0-9]+), in .*\n(?!    )')


class NodeTraceback(Exception):
    """The cause of an exception that a job raised. Its text is the traceback on the node."""


class CallFuture(Future[Any]):
    """A future whose outcome stays in its job's directory until `result` or `exception` asks.

    So a value that nobody reads takes no memory, and only its owner's code ever unpickles it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ended: EndedJob | None = None
        self.identity: tuple[str, int] | None = None  # its call's fingerprint and occurrence
        self.job: int | None = None
        self._has_left_pending = False
        self._loading = threading.Lock()
        self._outcome: tuple[Any, BaseException | None] | None = None

    def __repr__(self) -> str:
        """Python's own would describe the outcome, which may not have been loaded."""
        return f"<future of job {self.job or '(not stored yet)'}: {self._state.lower()}>"

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled:
            self.start()  # which is what tells `wait` and `as_completed`
        return cancelled

    def start(self) -> bool:
        """Marks it as running, unless it is cancelled. Returns whether it awaits an outcome."""
        with self._condition:
            if not self._has_left_pending:
                self._has_left_pending = True
                self.set_running_or_notify_cancel()
            return self.running()

    def fail(self, error: BaseException) -> None:
        """Ends it with an error that is not its job's."""
        if self.start():
            self.set_exception(error)

    def end(self, ended: EndedJob) -> None:
        """Ends it as its job has ended."""
        if not self.start():
            return
        self.ended = ended
        has_value = False
        if ended.job.state is State.SUCCEEDED:
            with suppress(OSError, SweepError):
                has_value = not read_header(self.attempt).problem
        if has_value:
            self.set_result(None)
        else:
            self.set_exception(_job_failed(ended))

    @property
    def attempt(self) -> str:
        """The directory of its job's last attempt."""
        assert self.ended
        return os.path.dirname(self.ended.job.directory or "")

    def result(self, timeout: float | None = None) -> Any:
        if (error := self.exception(timeout)) is not None:
            raise error
        assert self._outcome
        return self._outcome[0]

    def exception(self, timeout: float | None = None) -> BaseException | None:
        stated = super().exception(timeout)
        with self._loading:
            if self._outcome is None:
                self._outcome = self._load(stated)
            return self._outcome[1]

    def _load(self, stated: BaseException | None) -> tuple[Any, BaseException | None]:
        """Returns the value or the exception. `stated` is what is known without unpickling."""
        if self.ended is None:
            return None, stated
        job = self.ended.job
        if job.state is State.SUCCEEDED:
            try:
                return job.value, None
            except SweepError as error:
                return None, error
        if job.cause is Cause.EXIT_CODE:
            with suppress(OSError, SweepError):  # then the job's message has to do
                if trace := read_header(self.attempt).traceback:
                    return None, self._raised(trace) or stated
        return None, stated

    def _raised(self, trace: str) -> BaseException | None:
        """The job's exception as itself, with its secrets masked."""
        assert self.ended
        job, mask = self.ended.job, self.ended.mask
        error = load_value(self.attempt)
        if not isinstance(error, BaseException):
            return None
        error.args = tuple(mask.quote(a) if isinstance(a, str) else a for a in error.args)
        if mask.quote(str(error)) != str(error) and mask.knows_all_secrets:
            return None  # it holds a secret somewhere else, and may well be logged
        heading = f"job {job.id} of {self.ended.sweep}, on {job.host}"
        error.__cause__ = NodeTraceback(f"{heading}\n{mask.quote(_with_source(trace)).rstrip()}")
        return error


def _with_source(trace: str) -> str:
    """Adds the lines of code that a node has no file for, such as a notebook's."""

    def add_line(frame: re.Match[str]) -> str:
        line = linecache.getline(frame[1], int(frame[2])).strip()
        return f"{frame[0]}    {line}\n" if line else frame[0]

    return _FRAME_WITHOUT_SOURCE.sub(add_line, trace)


def _job_failed(ended: EndedJob) -> JobFailed:
    job = ended.job
    cause = f" ({job.cause})" if job.cause else ""
    lines = [f"job {job.id} of {ended.sweep} {job.state}{cause}: {job.message}"]
    if ended.log_tail:
        lines.append(ended.log_tail)
    if job.attempts:
        lines.append(f"See the log: {command('logs', ended.sweep, job.id)}")
    return JobFailed("\n".join(lines), job)
