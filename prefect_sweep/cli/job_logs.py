"""Prints jobs' logs from their directories, and follows them as they grow."""

import codecs
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Batch
from prefect_sweep.cli import terminal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.lifecycle import AT_SCHEDULER, ENDED
from prefect_sweep.core.record import printable
from prefect_sweep.core.results import JobResult, job_label
from prefect_sweep.core.wording import count
from prefect_sweep.report.table import one_line
from prefect_sweep.store import Store, runs, views
from prefect_sweep.store.runs import Run

_FOLLOW_EVERY = 0.5


class _Printer:
    """Prints what is new in each file, under a heading whenever the file changes."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}
        self._decoders: dict[Path, codecs.IncrementalDecoder] = {}
        self._last: Path | None = None
        self._line_open = False
        self.printed = False

    def catch_up(self, path: Path, inside: Path, heading: str) -> None:
        fresh = codecs.getincrementaldecoder("utf-8")("replace")
        decoder = self._decoders.setdefault(path, fresh)
        with suppress(FileNotFoundError), workspace.open_from_node(path, inside) as file:
            file.seek(self._offsets.get(path, 0))
            while data := file.read(2**20):
                if self._last != path:
                    print("\n" * self._line_open, end="", flush=True)
                    terminal.errors.print(f"==> {heading} <==", style="bold")
                text = decoder.decode(data)
                print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
                self._last, self._line_open, self.printed = path, not data.endswith(b"\n"), True
            self._offsets[path] = file.tell()


def show(
    store: Store, run: Run, numbers: Collection[int] | None, attempt: int | None, follow: bool
) -> None:
    printer = _Printer()
    done: set[int] = set()
    while True:
        with store.read() as connection:
            jobs = views.list_jobs(connection, run.id, numbers=numbers)
            jobs = [job for job in jobs if job.id not in done]
            histories = [views.attempts_of(connection, run.id, job.id) for job in jobs]
            driven = runs.is_driven(runs.get(connection, run.id), time.time())
        for job, history in zip(jobs, histories, strict=True):
            if numbers and attempt is not None and not 0 < attempt <= len(history):
                raise UsageError(f"job {job.id} has had {count(len(history), 'attempt')}")
            chosen = [a for a in history if a.number == (attempt or len(history))]
            # With no driver the store does not change, but the exit record tells the end.
            ended = job.state in ENDED or any(
                a.state in ENDED if attempt else not driven and _has_record(a) for a in chosen
            )
            for each in chosen:
                _print_attempt(printer, run, job, each)
            if ended:
                done.add(job.id)
        if not follow or all(job.id in done for job in jobs):
            break
        time.sleep(_FOLLOW_EVERY)
    if numbers and jobs:
        _print_history(jobs[0], histories[0])
    elif not printer.printed:
        terminal.errors.print("No job has printed anything.")


def _batch(attempt: views.Attempt) -> Batch:
    return Batch(attempt.token, attempt.root, attempt.request, 0, 0)


def _has_record(attempt: views.Attempt) -> bool:
    record = workspace.Workspace().record(_batch(attempt), attempt.member, attempt.restart)
    return attempt.state in AT_SCHEDULER and record is not None


def _print_attempt(printer: _Printer, run: Run, job: JobResult, attempt: views.Attempt) -> None:
    name = f"job {job.id} ({one_line(job_label(job, run.spec.repeats))}), attempt {attempt.number}"
    directory = Path(attempt.directory)
    logs = {
        "setup, build and validate": directory / workspace.STEPS,
        "standard output": directory / workspace.STDOUT,
        "standard error": directory / workspace.STDERR,
        "the scheduler": workspace.scheduler_log(_batch(attempt), attempt.member),
    }
    for kind, path in logs.items():
        try:
            printer.catch_up(path, path.parent.parent, f"{name}: {kind}")
        except PermissionError as error:
            terminal.errors.print(f"cannot read {path}: {error.strerror}")


def _print_history(job: JobResult, history: list[views.Attempt]) -> None:
    for attempt in history:
        facts = [attempt.cause or attempt.state, attempt.message, attempt.request.describe()]
        where = f" on {attempt.host}" if attempt.host else ""
        terminal.errors.print(f"attempt {attempt.number}{where}: {'; '.join(filter(None, facts))}")
    terminal.errors.print(f"Files: {job.directory}" if history else f"job {job.id} has not started")
