"""Reads metrics from the files that an attempt left.

Whatever goes wrong with one metric becomes one of the attempt's `problems`, and the others are
still read. All that the job chose, be it a name, a number or a quoted word, passes its mask.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from prefect_sweep.core.analysis.extraction import (
    MOST_REGIONS,
    NoMatch,
    Unreadable,
    extract,
    extract_from_end,
    extract_json,
    extract_regions,
    keeps_to_lines,
    read_number,
)
from prefect_sweep.core.analysis.regions import RegionKey, source_of
from prefect_sweep.core.masking import MASK, UNSURE, Mask
from prefect_sweep.core.points.expansion import Recipe
from prefect_sweep.core.spec.backend import ClusterSettings
from prefect_sweep.core.spec.measuring import Metric, Regions
from prefect_sweep.core.spec.sweep import BUILT_IN_METRICS, PEAK_MEMORY, TOTAL_RUNTIME
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.units import parse_size
from prefect_sweep.core.wording import count, one_line, printable
from prefect_sweep.node.cpu_limit import TooSlow, call_within
from prefect_sweep.node.layout import ELSEWHERE, RETURNED, STDERR, STDOUT, WORK
from prefect_sweep.node.returned import CutShort, read_header
from prefect_sweep.node.untrusted import End, end_of, read_end

T = TypeVar("T")

# A metric is looked for in this much of the end of its file.
SEARCHED_BYTES = 64 * 2**20
# CPU seconds for one search, and for the first try of a regex that can also be sought from the end.
# Each is allowed more for the size of its text.
SEARCH_SECONDS = 3.0
_FIRST_TRY_SECONDS = 0.1
_SECONDS_PER_MB = 0.05
_SECONDS_PER_MB_OF_MATCHES = 0.25  # where every match or line is turned into a number
# Once an attempt's files have taken this long, nothing more of them is read.
ATTEMPT_SECONDS = 30.0
_MOST_PROBLEMS = 20
# In characters. PostgreSQL's index on a region's file and label takes 2,700 bytes.
_LONGEST_NAME = 100
_LONGEST_LABEL = 200
_LONGEST_FILE_BYTES = 1800


@dataclass
class Metrics:
    """The numbers that were read from one attempt, and why any others could not be."""

    values: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    file_missing: bool = False  # whether a problem is a file that is not there, or not yet
    regions: dict[RegionKey, float] = field(default_factory=dict)

    @property
    def message(self) -> str | None:
        """The first few distinct problems on one line, or None if there are none."""
        problems = list(dict.fromkeys(self.problems))
        shown = problems[:_MOST_PROBLEMS]
        if rest := len(problems) - len(shown):
            shown.append(f"and {count(rest, 'more problem')}")
        return "; ".join(shown) or None


def read_metrics(plan: StoredPlan, recipe: Recipe, attempt: str, mask: Mask) -> Metrics:
    """Reads what the plan measures from the directory `attempt`: returns, metrics and regions."""
    reader = _Reader(plan, attempt, mask)
    if plan.function:
        with reader.naming("nothing readable that its function returned"):
            reader.read_returned()
    if recipe.manifest and "function" in recipe.manifest:
        with reader.naming("no value"):
            reader.check_value()
    for name, metric in plan.metrics.items():
        if metric.is_read:
            file = recipe.metric_files.get(name)
            with reader.naming(f"no `{name}` in {file or _stream_name(metric)}"):
                reader.read_metric(name, metric, file)
    if plan.regions:
        if TOTAL_RUNTIME not in plan.metrics:
            with reader.naming(f"no `{TOTAL_RUNTIME}` in {plan.regions.total}"):
                reader.read_total(plan.regions.total)
        with reader.naming("no regions"):
            reader.read_regions(plan.regions)
    return reader.metrics


def _stream_name(metric: Metric) -> str:
    return "standard error" if metric.stderr else "standard output"


class _Reader:
    """Fills `metrics` from one attempt's directory."""

    def __init__(self, plan: StoredPlan, attempt: str, mask: Mask) -> None:
        self.metrics = Metrics()
        self._plan = plan
        self._attempt = Path(attempt)
        self._mask = mask
        self._deadline = time.monotonic() + ATTEMPT_SECONDS
        # Of a log or a metric's file over `fetch_limit`, a Ray job sends back only the end.
        self._cut_to = None
        if isinstance(plan.backend, ClusterSettings):
            self._cut_to = parse_size(plan.backend.fetch_limit) * 2**20

    @contextmanager
    def naming(self, problem: str) -> Iterator[None]:
        """Catches any error in the block, and notes it as `problem` followed by the reason."""
        try:
            yield
        except Exception as error:
            self.metrics.file_missing |= isinstance(error, FileNotFoundError)
            self.metrics.problems.append(printable(f"{problem}: {self._reason(error)}"))

    def _reason(self, error: Exception) -> str:
        """Words an error, and masks whatever it quotes from the job."""
        if isinstance(error, Unreadable):
            if error.quoted:
                return f"{error.reason}: {self._mask.quote(error.quoted)[:_LONGEST_NAME]}"
            return str(error.reason)
        if isinstance(error, OSError):
            return error.strerror or str(error)
        return f"{type(error).__name__}: {self._mask.quote(str(error)[:1000])[:_LONGEST_NAME]}"

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise Unreadable(f"reading the job's files took over {ATTEMPT_SECONDS:.0f} seconds")

    def _end(self, file: str | Path, errors: str = "replace") -> End:
        """Returns the end of a file, whose path starts at the attempt's directory."""
        self._check_time()
        path = self._attempt / file
        return end_of(path, self._attempt.parent, SEARCHED_BYTES, errors, self._cut_to)

    def _whole(self, file: str) -> str:
        """Returns all of a file in `work`, or raises Unreadable if it is too large."""
        end = self._end(Path(WORK, file), "backslashreplace")
        if end.cut:
            raise Unreadable(f"it is too large to be read whole, at {SEARCHED_BYTES >> 20} MiB")
        return end.text

    def _allowed(self, number: float) -> float:
        """Returns the number, or raises Unreadable if it is one of the job's secrets."""
        if not self._mask.allows_number(number):
            raise Unreadable("its value is one of the job's secrets")
        return number

    def _refuse_secret_name(self, name: str, what: str) -> None:
        """Raises Unreadable if a name that the job chose may hold a secret."""
        if self._mask.allows_name(name):
            return
        if self._mask.knows_all_secrets:
            raise Unreadable(f"{what} holds one of the job's secrets")
        raise Unreadable(f"{what} may hold a secret, since {UNSURE}")

    def read_metric(self, name: str, metric: Metric, file: str | None) -> None:
        """Reads one metric, by its JSON key or its regex, from `file` or one of the job's logs."""
        log = STDERR if metric.stderr else STDOUT
        try:
            found = _find(metric, self._end(Path(WORK, file) if file else log))
        except NoMatch:
            if file or not self._is_in_other_log(metric):
                raise
            if metric.stderr:
                raise NoMatch("it is in standard output, so leave out `stderr: true`") from None
            raise NoMatch("it is in standard error, so give the metric `stderr: true`") from None
        self.metrics.values[name] = self._allowed(found)

    def _is_in_other_log(self, metric: Metric) -> bool:
        """Whether the log that a metric is not read from has a number for it."""
        try:
            end = self._end(STDOUT if metric.stderr else STDERR)
            _find(metric.model_copy(update={"take": "last"}), end)
        except (Unreadable, OSError):
            return False
        return True

    def read_total(self, file: str) -> None:
        """Reads the total runtime from a file that holds just that number."""
        self.metrics.values[TOTAL_RUNTIME] = self._allowed(read_number(self._whole(file)))

    def read_returned(self) -> None:
        """Keeps each number that the job's function returned, and notes those that it owes."""
        try:
            returned = dict(
                json.loads(read_end(self._attempt / RETURNED, self._attempt.parent, 2**20))
            )
        except (ValueError, TypeError, RecursionError):
            raise Unreadable("it is damaged, or larger than 1 MiB") from None
        plan = self._plan
        expected = [name for name, metric in plan.metrics.items() if not metric.is_read]
        if plan.compare not in (*BUILT_IN_METRICS, PEAK_MEMORY, TOTAL_RUNTIME, *plan.metrics):
            expected.append(plan.compare)
        for name in expected:
            if name not in returned:
                self.metrics.problems.append(f"no `{name}`: its function did not return it")
        for key, value in returned.items():
            self._check_time()
            name = printable(str(key))
            with self.naming("a returned value left out"):
                if name not in (*expected, "result"):
                    self._refuse_secret_name(name, "its name")
                self._keep_returned(name[:_LONGEST_NAME], value)

    def check_value(self) -> None:
        """Notes why what a pickled function returned is not there to be loaded, if it is not."""
        try:
            problem = read_header(str(self._attempt)).problem
        except CutShort as error:
            self.metrics.file_missing = True  # the rest may still be on its way
            problem = str(error)
        if problem:
            raise Unreadable(self._mask.quote(str(problem)[:1000]))

    def _keep_returned(self, name: str, value: object) -> None:
        """Keeps one returned value if it is a finite number under a name that is still free."""
        if name in BUILT_IN_METRICS:
            self.metrics.problems.append(f"no `{name}` of its own: that one is always recorded")
            return
        with self.naming(f"no `{name}`"):
            if name in self.metrics.values:
                del self.metrics.values[name]
                raise Unreadable("two of the returned names begin like this")
            if not (isinstance(value, float) and math.isfinite(value)):
                raise Unreadable("not a finite number", str(value))
            self.metrics.values[name] = self._allowed(value)

    def read_regions(self, regions: Regions) -> None:
        """Reads the times of regions from every timing file under `work`.

        It keeps none if it cannot finish, since those that it missed would pass for dead code.
        """
        found: dict[RegionKey, float] = {}
        for file in self._files():
            directory, name = os.path.split(file)
            if source := source_of(name, regions):
                with self.naming(f"no regions in {self._shown(file)}"):
                    found |= self._regions_in(file, os.path.join(directory, source), regions)
                self._check_time()
                if len(found) > MOST_REGIONS:
                    raise Unreadable(f"there are more than {MOST_REGIONS:,}")
        self.metrics.regions = found
        for file in self._files_elsewhere():
            if source_of(os.path.basename(file), regions) and not self._is_here(file):
                why = "it is over `fetch_limit`, and did not come back"
                self.metrics.problems.append(f"no regions in {self._shown(file)}: {why}")

    def _shown(self, file: str) -> str:
        """Returns a file's name as a message may show it."""
        return one_line(printable(file))[-300:] if self._mask.allows_name(file) else MASK

    def _is_here(self, file: str) -> bool:
        return os.path.lexists(self._attempt / WORK / file)

    def _files_elsewhere(self) -> list[str]:
        with suppress(FileNotFoundError):
            return read_end(self._attempt / ELSEWHERE, self._attempt.parent, 2**22).splitlines()
        return []

    def _files(self) -> Iterator[str]:
        """Yields all files under `work`, relative to it. `os.walk` fails in a deep tree."""
        waiting = [""]
        while waiting:
            directory = waiting.pop()
            files: list[str] = []
            try:
                with os.scandir(os.path.join(self._attempt, WORK, directory)) as entries:
                    for entry in entries:
                        self._check_time()
                        path = os.path.join(directory, entry.name)
                        if entry.is_dir(follow_symlinks=False):
                            waiting.append(path)
                        else:
                            files.append(path)
            except OSError as error:
                shown = self._shown(directory or WORK)
                self.metrics.problems.append(f"no regions under {shown}: {error.strerror}")
            yield from sorted(files)

    def _regions_in(self, file: str, source: str, regions: Regions) -> dict[RegionKey, float]:
        """Returns the seconds of each region in the timing file of the file `source`."""
        expected = {name.removeprefix("./"): labels for name, labels in regions.expect.items()}
        if source not in expected:
            self._refuse_secret_name(source, "its name")
        stored = printable(source)
        if len(stored.encode()) > _LONGEST_FILE_BYTES:
            raise Unreadable(f"its path is longer than {_LONGEST_FILE_BYTES:,} bytes")
        text = self._whole(file)
        allowed = _allowance(SEARCH_SECONDS, text, _SECONDS_PER_MB_OF_MATCHES)
        times = _search("reading it", allowed, extract_regions, regions.separator, text)
        declared = set(expected.get(source, ()))
        found = {}
        for label, seconds in times.items():
            self._check_time()
            key = stored, label[:_LONGEST_LABEL]
            if key in found:
                raise Unreadable(f"two labels have the same first {_LONGEST_LABEL} characters")
            with self.naming(f"a region of {stored} left out"):
                if label not in declared:
                    self._refuse_secret_name(label[: 2 * _LONGEST_LABEL], "its label")
                found[key] = self._allowed(seconds)
        return found


def _allowance(seconds: float, text: str, per_mb: float = _SECONDS_PER_MB) -> float:
    """Returns the CPU seconds for a search: `seconds`, and more for a long text."""
    return seconds + len(text) / 2**20 * per_mb


def _search(what: str, seconds: float, function: Callable[..., T], *arguments: object) -> T:
    """Calls a function within a limit of CPU time. `what` names the work if it takes too long."""
    try:
        return call_within(seconds, function, *arguments)
    except TooSlow:
        raise Unreadable(f"{what} took too long, and was stopped") from None


def _find(metric: Metric, end: End) -> float:
    """Returns a metric's number from the end of a file."""
    seconds = _allowance(SEARCH_SECONDS, end.text, _SECONDS_PER_MB_OF_MATCHES)
    if metric.key:
        return _search("reading its JSON", seconds, extract_json, metric.key, *end, metric.take)
    if metric.take == "last":
        return _search_for_last(metric.regex or "", end)
    return _search("its regex", seconds, extract, metric.regex or "", *end, metric.take)


def _search_for_last(regex: str, end: End) -> float:
    """Returns the number in a regex's last match in the end of a file.

    It searches from the text's start, as a regex is meant to. If that is slow and the regex keeps
    to single lines, it searches again from the end.
    """
    search: Callable[[str, str, bool], float] = extract
    if keeps_to_lines(regex):
        with suppress(TooSlow):
            return call_within(_allowance(_FIRST_TRY_SECONDS, end.text), extract, regex, *end)
        search = extract_from_end
    return _search("its regex", _allowance(SEARCH_SECONDS, end.text), search, regex, *end)
