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

from prefect_sweep.backends.base import Rejected, Unreachable
from prefect_sweep.backends.batch import is_token
from prefect_sweep.backends.ray.access import ambient_address
from prefect_sweep.backends.ray.api import JobsApi, RayJob
from prefect_sweep.backends.ray.replies import Failed, NoSuchJob
from prefect_sweep.contrib.ledger import files
from prefect_sweep.contrib.ledger.config import Config, load_config
from prefect_sweep.contrib.ledger.entries import JobUpdate, Ledger
from prefect_sweep.contrib.ledger.ids import Unrecordable, id_parts, read_ids, section_of
from prefect_sweep.contrib.ledger.run_ids import find_run_id
from prefect_sweep.core.errors import SweepError, UsageError, suggest
from prefect_sweep.core.wording import count, printable
from prefect_sweep.files.writing import writing_to


class EntryOutcome(StrEnum):
    """What a sync did about one job. The values are the words of its summary."""

    ADDED = "added"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    FINAL = "already final"
    NOTED = "with a note left as it is"
    WAITING = "without a run id yet"
    IGNORED = "ignored"
    FAILED = "not synced"


@dataclass(frozen=True)
class EntryChange:
    """An entry that was added or updated, with the job's new status."""

    job_id: str
    outcome: EntryOutcome
    status: str
    ledger: Path


@dataclass
class SyncReport:
    """What a sync did, or in a dry run would do.

    `problems` has the cause for each single job that was not synced, and `errors` what stopped many
    at once. `difference` is a unified diff of the ledgers.
    """

    dry_run: bool
    outcomes: dict[str, EntryOutcome] = field(default_factory=dict)
    changes: list[EntryChange] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    errors: list[SweepError] = field(default_factory=list)
    difference: str = ""

    def fail(self, job_id: str, cause: object) -> None:
        """Notes that one job was not synced, and why."""
        self.outcomes[job_id] = EntryOutcome.FAILED
        self.problems[job_id] = str(cause)

    def complaints(self) -> list[str]:
        """A line for each problem and each error."""
        named = [printable(f"{job_id}: {cause}") for job_id, cause in self.problems.items()]
        return [*named, *map(str, self.errors)]

    def summary(self) -> str:
        """One line that counts the jobs by their outcome."""
        counts = Counter(self.outcomes.values())
        parts = ", ".join(
            f"{counts[outcome]:,} {outcome}" for outcome in EntryOutcome if counts[outcome]
        )
        line = count(len(self.outcomes), "job") + (f": {parts}" if parts else "")
        return f"{line} (a dry run: nothing was written)" if self.dry_run else line


def dashboard_address(given: str | None) -> str:
    """The address of Ray's dashboard: the one given, else DASHBOARD_ADDRESS, else Ray's own."""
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
    """Brings the entries of these jobs up to date with what the Ray cluster says of them.

    `ledger` is a path, or `match` to let the config's rules choose. `ids` are as for `read_ids`.
    `connect` is called only if the cluster has to be asked.
    """
    settings = load_config(Path(os.path.expanduser(config))) if config else Config()
    chosen = None if ledger == "match" else Path(os.path.expanduser(ledger))
    if chosen is None and not settings.destinations():
        raise UsageError(
            "`match` needs a config file that has `rules` or a `default`; see --config"
        )
    job_ids = read_ids(ids)
    report = SyncReport(dry_run)
    inquiry = _Inquiry(settings, chosen, cache(connect), report)
    try:
        if job_ids is None:
            inquiry.whole_cluster()
        else:
            inquiry.named(job_ids)
    except SweepError as error:
        if not report.problems and not any(file.updates for file in inquiry.ledger_files):
            raise
        report.errors.append(error)  # what the cluster said until then is still worth writing
        answered = {
            *report.outcomes,
            *(update.job_id for file in inquiry.ledger_files for update in file.updates),
        }
        report.outcomes |= {
            job_id: EntryOutcome.FAILED for job_id in inquiry.asked if job_id not in answered
        }
    for file in inquiry.ledger_files:
        try:
            file.save(report)
        except SweepError as error:
            report.errors.append(error)
            report.outcomes |= {update.job_id: EntryOutcome.FAILED for update in file.updates}
    return report


class _LedgerFile:
    """One ledger file, as it was when the sync began, and the updates for it."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.real = files.resolve(path)
        self.id_rules = config.id_rules_for(path)
        self.exists = os.path.lexists(self.real)
        if not self.exists:
            self._check_new()
        files.wait_for_writers(path)
        self.saved = files.read(path, "the ledger") if self.exists else files.Saved()
        self.ledger = Ledger(self.saved.text, str(path))
        self.updates: list[JobUpdate] = []

    def _check_new(self) -> None:
        """Refuses to start a ledger at a path that is probably a typo."""
        if not os.path.isdir(self.real.parent):
            raise UsageError(f"cannot start the ledger {self.path}: its folder does not exist")
        if self.path.suffix.lower() not in (".yaml", ".yml"):
            beside = [other.name for other in self.real.parent.glob("*.y*ml")]
            raise UsageError(
                f"there is no ledger {self.path}, and a new one's name ends in .yaml or .yml; "
                + suggest(self.path.name, ["match", *beside])
            )

    def save(self, report: SyncReport) -> None:
        """Writes the updates to the file, under its lock, and adds their outcomes to the report."""
        saved = self.saved
        text, results = self._apply(self.ledger)
        if text != saved.text and not report.dry_run:
            with writing_to(self.path), files.locked(self.path) as file:
                saved = files.read_open(file, self.path)
                if saved.text != self.saved.text:  # someone has edited it since we read it
                    text, results = self._apply(Ledger(saved.text, str(self.path)))
                if text != saved.text:
                    files.replace(self.real, saved.encode(text))
            if not self.exists:
                logger.info("started the ledger {}", self.path)
        report.difference += "".join(_difference(saved.text, text, str(self.path)))
        for update, result in results.items():
            if isinstance(result, Unrecordable):
                report.fail(update.job_id, result)
                continue
            if report.outcomes.get(update.job_id) in (None, EntryOutcome.UNCHANGED):
                report.outcomes[update.job_id] = result
            if result is not EntryOutcome.UNCHANGED:
                report.changes.append(EntryChange(update.job_id, result, update.status, self.path))

    def _apply(self, ledger: Ledger) -> tuple[str, dict[JobUpdate, EntryOutcome | Unrecordable]]:
        """Records the updates in a ledger. Returns its new text, and the result of each."""
        results: dict[JobUpdate, EntryOutcome | Unrecordable] = {}
        for update in self.updates:
            change = EntryOutcome.UPDATED if update.job_id in ledger else EntryOutcome.ADDED
            try:
                results[update] = change if ledger.record(update) else EntryOutcome.UNCHANGED
            except Unrecordable as error:
                results[update] = error
        return ledger.render(), results


def _difference(old: str, new: str, name: str) -> Iterator[str]:
    """The lines of a unified diff between two texts of one file."""
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    for line in difflib.unified_diff(before, after, name, name):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


class _Inquiry:
    """Asks the cluster what the ledgers do not know yet, and collects each file's updates."""

    def __init__(
        self,
        config: Config,
        chosen: Path | None,
        connect: Callable[[], JobsApi],
        report: SyncReport,
    ) -> None:
        self._config = config
        self._chosen = chosen
        self._connect = connect
        self._report = report
        named = [chosen] if chosen else config.destinations()
        paths = {files.resolve(path): path for path in named}
        self._by_real_path = {real: _LedgerFile(path, config) for real, path in paths.items()}
        self.ledger_files = list(self._by_real_path.values())
        self.asked: Sequence[str] = ()

    def named(self, job_ids: Sequence[str]) -> None:
        """Asks about these jobs, one by one."""
        self.asked = job_ids
        for job_id in job_ids:
            self._ask_about(job_id, None)

    def whole_cluster(self) -> None:
        """Goes through all of the cluster's jobs, and warns of unfinished entries that it lacks."""
        jobs = {job.id: job for job in self._connect().jobs()}
        self.asked = list(jobs)
        for job in jobs.values():
            self._ask_about(job.id, job)
        for file in self.ledger_files:
            # No failure, since a ledger may also hold the jobs of other clusters.
            for job_id in file.ledger.unfinished():
                if job_id not in jobs:
                    logger.warning(
                        "{}: unfinished in {}, but not on this cluster", job_id, file.path
                    )

    def _is_ignored(self, job: RayJob) -> bool:
        """Whether the config ignores the job, or it is a sweep's, which the store tracks."""
        ignore = self._config.ignore
        return is_token(job.id) or bool(ignore and ignore.holds(job.id, job.entrypoint))

    def _ask_about(self, job_id: str, listed: RayJob | None) -> None:
        """Queues one job's update, or reports why it has none.

        `listed` is the job as the cluster's list gave it, which saves a call.
        """
        holders = [file for file in self.ledger_files if job_id in file.ledger]
        unfinished_in = [file for file in holders if not file.ledger.is_final(job_id)]
        try:
            if unfinished_in:
                self._refresh(listed or self._connect().job(job_id), unfinished_in)
            elif holders:
                is_noted = any(file.ledger.has_note(job_id) for file in holders)
                outcome = EntryOutcome.NOTED if is_noted else EntryOutcome.FINAL
                self._report.outcomes[job_id] = outcome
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
        """Raises Unrecordable for an id that fits no ledger's pattern, which saves a call."""
        if not any(id_parts(job_id, file.id_rules) for file in self.ledger_files):
            section_of(job_id, self.ledger_files[-1].id_rules, {})

    def _log_start(self, job: RayJob) -> str:
        """Returns the start of a job's log. Raises Failed if only that log cannot be had."""
        api = self._connect()
        try:
            return api.log_start(job)
        except Unreachable as error:
            api.version()  # if this fails too, the whole cluster is out of reach
            raise Failed(f"its log cannot be had: {error}") from None

    def _refresh(self, job: RayJob, ledger_files: Sequence[_LedgerFile]) -> None:
        """Queues the status of a job that these ledgers have, and its run id where they lack it."""
        for file in ledger_files:
            run_id = None
            if file.ledger.lacks_run_id(job.id):
                with suppress(Unrecordable, Failed):  # the status is worth having without it
                    run_id = find_run_id(job, self._log_start(job), file.id_rules)
            file.updates.append(JobUpdate(job.id, job.status, run_id=run_id))

    def _enter(self, job: RayJob) -> None:
        """Queues a new entry for a job in the ledger that it belongs in, once it has a run id."""
        path = self._chosen or self._config.route(job.id, job.entrypoint)
        if path is None:
            raise Unrecordable("no rule matches it; add one, or a `default` ledger")
        file = self._by_real_path[files.resolve(path)]
        section = section_of(job.id, file.id_rules, file.ledger.environments)
        run_id = find_run_id(job, self._log_start(job), file.id_rules)
        if run_id is None:
            logger.info("{}: is {} and has printed no run id yet", job.id, job.status)
            self._report.outcomes[job.id] = EntryOutcome.WAITING
        else:
            file.updates.append(JobUpdate(job.id, job.status, section, run_id))
