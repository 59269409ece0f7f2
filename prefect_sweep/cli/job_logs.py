"""Prints jobs' logs with their secrets masked, and follows them as they grow."""

import codecs
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from prefect_sweep.api.lookup import secret_value
from prefect_sweep.backends import workspace
from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Batch, Pack
from prefect_sweep.backends.connect import connect
from prefect_sweep.backends.live_logs import Log, LogReader
from prefect_sweep.backends.secret_fingerprints import Masks
from prefect_sweep.cli import terminal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.jobs.lifecycle import AT_SCHEDULER, ENDED, State
from prefect_sweep.core.masking import UNSURE, Mask, MaskedStream
from prefect_sweep.core.results import JobResult, job_label
from prefect_sweep.core.wording import count, one_line, printable
from prefect_sweep.driver.pacing import Outage
from prefect_sweep.driver.timing import longest_outage
from prefect_sweep.node import layout
from prefect_sweep.node.ownership import was_pruned
from prefect_sweep.store import Store, leases, runs, views
from prefect_sweep.store.runs import Run

# In seconds: for files on this machine, and for those that take a call.
_FOLLOW_EVERY = 0.5
_FOLLOW_FAR_EVERY = 5.0
_KINDS = {
    layout.STEPS: "setup, build and validate",
    layout.STDOUT: "standard output",
    layout.STDERR: "standard error",
}


@dataclass(frozen=True)
class _Shown:
    """How a log is printed."""

    heading: str
    mask: Mask
    growing: bool  # whether a later pass may print more of it


class _Text:
    """Turns the chunks of one log into masked text."""

    def __init__(self, mask: Mask) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stream = MaskedStream(mask)

    def add(self, data: bytes, last: bool = False) -> str:
        return self._stream.add(self._decoder.decode(data, last), last)


class _Printer:
    """Prints what is new in each file, under a heading whenever the file changes."""

    def __init__(self, headings: bool = True) -> None:
        self._headings = headings
        self._texts: dict[str, _Text] = {}  # by heading
        self._withheld: set[Path] = set()
        self._reading: _Shown | None = None
        self._last: str | None = None  # the heading of what was printed last
        self._line_open = False

    @property
    def printed(self) -> bool:
        """Whether anything has been printed or withheld."""
        return self._last is not None or bool(self._withheld)

    def add(self, log: Log, shown: _Shown, data: bytes) -> None:
        """Prints a chunk of a log or, if its secrets cannot be masked for sure, says so once."""
        if self._reading and self._reading != shown:
            self.finish([self._reading])
        self._reading = shown
        if shown.mask.knows_all_secrets:
            text = self._texts.setdefault(shown.heading, _Text(shown.mask))
            self._print(shown.heading, text.add(data))
        elif log.path not in self._withheld:
            self._withheld.add(log.path)
            path = log.there if log.is_remote else log.path
            said = f"{shown.heading} is not shown, since {UNSURE}. The file is {path}"
            terminal.errors.print(printable(said))

    def finish(self, logs: Iterable[_Shown]) -> None:
        """Prints what the mask held back, of those logs that are complete."""
        for shown in logs:
            if not shown.growing and (text := self._texts.pop(shown.heading, None)):
                self._print(shown.heading, text.add(b"", last=True))

    def finish_all(self) -> None:
        """Prints what the mask held back, of every log."""
        for heading, text in self._texts.items():
            self._print(heading, text.add(b"", last=True))

    def _print(self, heading: str, text: str) -> None:
        if not text:
            return
        if self._headings and self._last != heading:
            if self._line_open:
                print(flush=True)
            terminal.errors.print(f"==> {heading} <==", style="bold")
        print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)
        self._last = heading
        self._line_open = not text.endswith("\n")


@dataclass
class _Pass:
    """What to read in one pass over the jobs."""

    shown: dict[Log, _Shown] = field(default_factory=dict)
    exit_records: dict[Log, int] = field(default_factory=dict)  # each with its job's number
    ended: set[int] = field(default_factory=set)  # the jobs whose logs will not grow
    pruned: set[int] = field(default_factory=set)  # those whose logs `prune` has removed

    def add_job(
        self,
        run: Run,
        job: JobResult,
        attempt: views.Attempt,
        masks: Masks,
        driven: bool,
        follow: bool,
    ) -> None:
        """Adds the logs of one attempt. `driven` says whether a process drives the run."""
        if was_pruned(attempt.directory):
            self.pruned.add(job.id)
            return
        growing = follow and job.id not in self.ended
        self.shown |= _to_show(_logs_of(run, job, attempt, driven), masks, attempt, growing)
        # With no driver the store does not change, but the exit record tells the end.
        if not driven and attempt.state in AT_SCHEDULER:
            self.exit_records[_record_of(attempt)] = job.id

    def print_news(self, reader: LogReader, printer: _Printer) -> None:
        """Prints what is new in the logs. A job whose exit record has appeared counts as ended."""
        # The records are read first, so that a job that has one has written all of its log.
        for log, data in reader.read_new([*self.exit_records, *self.shown]):
            if log in self.exit_records:
                self.ended.add(self.exit_records[log])
            else:
                printer.add(log, self.shown[log], data)
        printer.finish(self.shown.values())


def show(
    store: Store, run: Run, numbers: Collection[int] | None, attempt: int | None, follow: bool
) -> None:
    """Prints the logs of these jobs, or of all: those of `attempt`, or else of the latest.

    With `follow` it goes on until they have ended. A job that was named also gets its history.
    """
    printer = _Printer()
    reader = _reader(run)
    outage = Outage()
    done: set[int] = set()
    pruned: set[int] = set()
    secrets = cache(secret_value)
    while True:
        with store.read() as connection:
            jobs = views.list_jobs(connection, run.id, numbers=numbers)
            jobs = [job for job in jobs if job.id not in done]
            histories = [views.attempts_of(connection, run.id, job.id) for job in jobs]
            driven = leases.is_driven(runs.get(connection, run.id), time.time())
        masks = Masks(run.plan, secrets)
        this_pass = _Pass()
        for job, history in zip(jobs, histories, strict=True):
            chosen = _choose_attempt(job, history, attempt, must_exist=bool(numbers))
            if job.state in ENDED or (attempt and chosen and chosen.state in ENDED):
                this_pass.ended.add(job.id)
            if chosen:
                this_pass.add_job(run, job, chosen, masks, driven, follow)
        try:
            this_pass.print_news(reader, printer)
            outage.answered("read")
            done |= this_pass.ended
            pruned |= this_pass.pruned
        except Unreachable as error:
            patience = longest_outage(run.backend) if follow else 0
            if outage.failed(error, time.time(), patience, "read"):
                raise
        if not follow or all(job.id in done for job in jobs):
            break
        time.sleep(_pause(this_pass.shown))
    _finish(printer, reader, pruned)
    if numbers and jobs:
        _print_history(jobs[0], histories[0])
    elif not (printer.printed or pruned):
        terminal.errors.print("No job has printed anything.")


def _choose_attempt(
    job: JobResult, history: Sequence[views.Attempt], number: int | None, must_exist: bool
) -> views.Attempt | None:
    """The job's attempt of this number, or else its latest. None if it has no such attempt."""
    if must_exist and number is not None and not 0 < number <= len(history):
        raise UsageError(f"job {job.id} has had {count(len(history), 'attempt')}")
    wanted = number or len(history)
    return next((attempt for attempt in history if attempt.number == wanted), None)


def _finish(printer: _Printer, reader: LogReader, pruned: Collection[int]) -> None:
    """Prints what was held back, and names the files that could not be read."""
    printer.finish_all()
    for path, why in reader.unreadable.items():
        terminal.errors.print(printable(f"cannot read {path}: {why}"))
    if pruned:
        terminal.errors.print(f"The files and logs of {count(len(pruned), 'job')} were pruned.")


def show_bare(store: Store, run: Run, going_on: Callable[[], bool]) -> None:
    """Prints the logs of a run's only job, without headings, until `going_on` returns False."""
    printer = _Printer(headings=False)
    reader = _reader(run)
    secrets = cache(secret_value)
    while True:
        again = going_on()
        with store.read() as connection:
            [job] = views.list_jobs(connection, run.id)
            history = views.attempts_of(connection, run.id, job.id)
        logs: dict[Log, _Shown] = {}
        if history:
            latest = history[-1]
            headings = _logs_of(run, job, latest, driven=True)
            logs = _to_show(headings, Masks(run.plan, secrets), latest, growing=again)
        try:
            for log, data in reader.read_new(list(logs)):
                printer.add(log, logs[log], data)
        except Unreachable:
            if not again:  # until then the driver says so, and knows when to give up
                raise
        if not again:
            printer.finish_all()
            return
        time.sleep(_pause(logs))


def _to_show(
    headings: dict[Log, str], masks: Masks, attempt: views.Attempt, growing: bool
) -> dict[Log, _Shown]:
    """Gives each of an attempt's logs the mask for the secrets that it was submitted with."""
    # With no driver, only the claim of a packed job says whose secrets it got.
    batch = Batch(attempt.token, attempt.root, attempt.request, 0, 0)
    worker = attempt.worker or workspace.Workspace().claiming_worker(batch, attempt.member)
    mask = masks.of(attempt.root, attempt.token, worker)
    return {log: _Shown(heading, mask, growing) for log, heading in headings.items()}


def _reader(run: Run) -> LogReader:
    return LogReader(run.backend, lambda: connect(run.backend, run.environment, secret_value))


def _pause(logs: Collection[Log]) -> float:
    return _FOLLOW_FAR_EVERY if any(log.is_remote for log in logs) else _FOLLOW_EVERY


def _log(attempt: views.Attempt, path: Callable[[Batch], Path]) -> Log:
    """A file of the attempt's batch. `path` says which, given that batch."""
    batch = Batch(
        attempt.token, attempt.root, attempt.request, 0, 0, attempt.cluster, attempt.remote
    )
    if attempt.worker:
        batch = Pack.like(batch)
    return Log(batch, path(batch), attempt.state in AT_SCHEDULER, None)


def _record_of(attempt: views.Attempt) -> Log:
    """The attempt's exit record, in the form that a LogReader takes."""
    log = _log(attempt, lambda batch: workspace.exit_record(batch, attempt.member, attempt.restart))
    return replace(log, running_as=attempt.native_id)


def _logs_of(run: Run, job: JobResult, attempt: views.Attempt, driven: bool) -> dict[Log, str]:
    """The attempt's own logs and the scheduler's, each with its heading."""
    point = one_line(job_label(job, run.plan.first_repeats))
    name = f"job {job.id} ({point}), attempt {attempt.number}"
    scheduler = _log(attempt, lambda batch: workspace.scheduler_log(batch, attempt.member))
    if attempt.worker:
        scheduler = replace(scheduler, path=workspace.worker_log(scheduler.batch, attempt.worker))
    running = attempt.state is State.RUNNING or (scheduler.live and not driven)
    own = replace(scheduler, running_as=attempt.native_id if running else None)
    logs = {replace(own, path=Path(attempt.directory, file)): kind for file, kind in _KINDS.items()}
    return {log: f"{name}: {kind}" for log, kind in (logs | {scheduler: "the scheduler"}).items()}


def _print_history(job: JobResult, history: list[views.Attempt]) -> None:
    """Prints a line for each of a job's attempts, and where its files are."""
    for attempt in history:
        facts = [attempt.cause or attempt.state, attempt.message, attempt.request.describe()]
        known = "; ".join(fact for fact in facts if fact)
        where = f" on {attempt.host}" if attempt.host else ""
        terminal.errors.print(f"attempt {attempt.number}{where}: {known}")
    if not history:
        terminal.errors.print(f"job {job.id} has not started")
    elif not was_pruned(history[-1].directory):
        terminal.errors.print(f"Files: {job.directory}")
