"""One sync: read the ledgers, ask the cluster, and only then lock and write each file."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path

from loguru import logger

from prefect_sweep.backends.base import Rejected
from prefect_sweep.backends.batch import is_token
from prefect_sweep.backends.ray.access import ambient_address
from prefect_sweep.backends.ray.api import Failed, JobsApi, NoSuchJob, RayJob
from prefect_sweep.contrib.ledger import files
from prefect_sweep.contrib.ledger.config import Config, load_config
from prefect_sweep.contrib.ledger.entries import Ledger, News
from prefect_sweep.contrib.ledger.ids import Unrecordable, read_ids, section_of
from prefect_sweep.contrib.ledger.run_ids import find_run_id
from prefect_sweep.core.errors import SweepError, UsageError, suggest
from prefect_sweep.core.wording import count, printable
from prefect_sweep.files.writing import writing_to


class EntryOutcome(StrEnum):
    ADDED = "added"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    FINAL = "already final"
    WAITING = "without a run id yet"
    IGNORED = "ignored"
    FAILED = "not synced"


@dataclass(frozen=True)
class EntryChange:
    job_id: str
    outcome: EntryOutcome
    status: str
    ledger: Path


@dataclass
class SyncReport:
    """`problems` has the cause for each job that was not synced; `errors` stopped many at once."""

    dry_run: bool
    outcomes: dict[str, EntryOutcome] = field(default_factory=dict)
    changes: list[EntryChange] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    errors: list[SweepError] = field(default_factory=list)
    difference: str = ""

    def fail(self, job_id: str, cause: object) -> None:
        self.outcomes[job_id], self.problems[job_id] = EntryOutcome.FAILED, str(cause)

    def complaints(self) -> list[str]:
        named = [printable(f"{job_id}: {cause}") for job_id, cause in self.problems.items()]
        return [*named, *map(str, self.errors)]

    def summary(self) -> str:
        counts = Counter(self.outcomes.values())
        parts = ", ".join(f"{counts[each]:,} {each}" for each in EntryOutcome if counts[each])
        line = count(len(self.outcomes), "job") + (f": {parts}" if parts else "")
        return f"{line} (a dry run: nothing was written)" if self.dry_run else line


def dashboard_address(given: str | None) -> str:
    if given:
        return given
    if named := os.environ.get("DASHBOARD_ADDRESS", "").strip():
        return named if "://" in named else f"http://{named}"
    if ambient := ambient_address():
        return ambient
    raise UsageError(
        "give the address of Ray's dashboard, like http://head:8265, or set DASHBOARD_ADDRESS"
    )


def sync(
    ledger: str,
    ids: Sequence[str],
    connect: Callable[[], JobsApi],
    config: str | Path | None = None,
    dry_run: bool = False,
) -> SyncReport:
    """`ledger` and `ids` are as on the command line. `connect` is called only if need be."""
    settings = load_config(Path(os.path.expanduser(config))) if config else Config()
    chosen = None if ledger == "match" else Path(os.path.expanduser(ledger))
    if chosen is None and not settings.destinations():
        raise UsageError(
            "`match` needs a config file that has `rules` or a `default`; see --config"
        )
    job_ids = read_ids(ids)
    report = SyncReport(dry_run)
    listing = _Inquiry(settings, chosen, cache(connect), report)
    try:
        if job_ids is None:
            listing.whole_cluster()
        else:
            listing.named(job_ids)
    except SweepError as error:
        if not report.problems and not any(book.news for book in listing.books):
            raise
        report.errors.append(error)  # what the cluster said until then is still worth writing
        heard = {*report.outcomes, *(news.job_id for book in listing.books for news in book.news)}
        report.outcomes |= {
            each: EntryOutcome.FAILED for each in listing.asked if each not in heard
        }
    for book in listing.books:
        try:
            book.save(report)
        except SweepError as error:
            report.errors.append(error)
            report.outcomes |= {news.job_id: EntryOutcome.FAILED for news in book.news}
    return report


class _LedgerFile:
    """One ledger file, as it was when the sync began, and the news for it."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.real = path, files.resolve(path)
        self.reading = config.reading_for(path)
        self.exists = os.path.lexists(self.real)
        if not self.exists:
            self._check_new()
        self.saved = files.read(path, "the ledger") if self.exists else files.Saved()
        self.ledger = Ledger(self.saved.text, str(path))
        self.news: list[News] = []

    def _check_new(self) -> None:
        if not os.path.isdir(self.real.parent):
            raise UsageError(f"cannot start the ledger {self.path}: its folder does not exist")
        if self.path.suffix.lower() not in (".yaml", ".yml"):
            beside = [other.name for other in self.real.parent.glob("*.y*ml")]
            raise UsageError(
                f"there is no ledger {self.path}, and a new one's name ends in .yaml or .yml; "
                + suggest(self.path.name, ["match", *beside])
            )

    def save(self, report: SyncReport) -> None:
        saved = self.saved
        text, results = self._apply(self.ledger)
        if text != saved.text and not report.dry_run:
            with writing_to(self.path), files.locked(self.real) as file:
                saved = files.read_open(file, self.path)
                if saved.text != self.saved.text:
                    text, results = self._apply(Ledger(saved.text, str(self.path)))
                if text != saved.text:
                    files.replace(self.real, saved.encode(text))
            if not self.exists:
                logger.info("started the ledger {}", self.path)
        report.difference += "".join(_difference(saved.text, text, str(self.path)))
        for news, result in results.items():
            if isinstance(result, Unrecordable):
                report.fail(news.job_id, result)
                continue
            if report.outcomes.get(news.job_id) in (None, EntryOutcome.UNCHANGED):
                report.outcomes[news.job_id] = result
            if result is not EntryOutcome.UNCHANGED:
                report.changes.append(EntryChange(news.job_id, result, news.status, self.path))

    def _apply(self, ledger: Ledger) -> tuple[str, dict[News, EntryOutcome | Unrecordable]]:
        results: dict[News, EntryOutcome | Unrecordable] = {}
        for news in self.news:
            change = EntryOutcome.UPDATED if news.job_id in ledger else EntryOutcome.ADDED
            try:
                results[news] = change if ledger.record(news) else EntryOutcome.UNCHANGED
            except Unrecordable as error:
                results[news] = error
        return ledger.render(), results


def _difference(old: str, new: str, name: str) -> Iterator[str]:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    for line in difflib.unified_diff(before, after, name, name):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


class _Inquiry:
    """Asks the cluster what the ledgers do not know yet."""

    def __init__(
        self,
        config: Config,
        chosen: Path | None,
        connect: Callable[[], JobsApi],
        report: SyncReport,
    ) -> None:
        self._config, self._chosen, self._connect, self._report = config, chosen, connect, report
        paths = {files.resolve(p): p for p in ([chosen] if chosen else config.destinations())}
        self._books = {real: _LedgerFile(path, config) for real, path in paths.items()}
        self.books = list(self._books.values())
        self.asked: Sequence[str] = ()

    def named(self, job_ids: Sequence[str]) -> None:
        self.asked = job_ids
        for job_id in job_ids:
            self._follow(job_id, None)

    def whole_cluster(self) -> None:
        jobs = {job.id: job for job in self._connect().jobs()}
        self.asked = list(jobs)
        for job in jobs.values():
            self._follow(job.id, job)
        for book in self.books:
            # No failure, since a ledger may also hold the jobs of other clusters.
            for job_id in book.ledger.unfinished():
                if job_id not in jobs:
                    logger.warning(
                        "{}: unfinished in {}, but not on this cluster", job_id, book.path
                    )

    def _is_ignored(self, job: RayJob) -> bool:
        """The jobs of sweeps are tracked in the store."""
        ignore = self._config.ignore
        return is_token(job.id) or bool(ignore and ignore.holds(job.id, job.entrypoint))

    def _follow(self, job_id: str, listed: RayJob | None) -> None:
        holders = [book for book in self.books if job_id in book.ledger]
        behind = [book for book in holders if not book.ledger.is_final(job_id)]
        try:
            if behind:
                self._refresh(listed or self._connect().job(job_id), behind)
            elif holders:
                self._report.outcomes[job_id] = EntryOutcome.FINAL
            elif listed and self._is_ignored(listed):
                self._report.outcomes[job_id] = EntryOutcome.IGNORED
            else:
                self._check_readable(job_id)
                self._enter(listed or self._connect().job(job_id))
        except NoSuchJob:
            address = self._connect().address
            self._report.fail(job_id, f"Ray at {address} has no such job; it may have been deleted")
        except (Unrecordable, Failed, Rejected) as error:
            self._report.fail(job_id, error)

    def _check_readable(self, job_id: str) -> None:
        """An id that fits no ledger is not worth a call."""
        if not any(re.fullmatch(book.reading.id_pattern, job_id) for book in self.books):
            section_of(job_id, self.books[-1].reading, {})

    def _refresh(self, job: RayJob, books: Sequence[_LedgerFile]) -> None:
        for book in books:
            run_id = None
            if book.ledger.lacks_run_id(job.id):
                with suppress(Unrecordable, Failed):  # the status is worth having without it
                    run_id = find_run_id(job, self._connect().log_start(job.id), book.reading)
            book.news.append(News(job.id, job.status, run_id=run_id))

    def _enter(self, job: RayJob) -> None:
        path = self._chosen or self._config.route(job.id, job.entrypoint)
        if path is None:
            raise Unrecordable("no rule matches it; add one, or a `default` ledger")
        book = self._books[files.resolve(path)]
        place = section_of(job.id, book.reading, book.ledger.environments)
        run_id = find_run_id(job, self._connect().log_start(job.id), book.reading)
        if run_id is None:
            logger.info("{}: is {} and has printed no run id yet", job.id, job.status)
            self._report.outcomes[job.id] = EntryOutcome.WAITING
        else:
            book.news.append(News(job.id, job.status, place, run_id))
