"""What the command line shows: log lines, a live progress bar and tables.

A log line can carry these keys, from `logger.bind`:

| Key | Meaning |
|---|---|
| `sweep` | The sweep's name, which is put before the line |
| `summary` | It has been printed already, and is logged only for the file |
| `progress` | It is left out while the bar is shown |
| `counts` | The jobs in each state, which move the bar |
| `once` | A topic, of which only the first line is shown |
"""

import os
import sys
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from loguru import logger
from rich.cells import cell_len
from rich.console import Console

from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.jobs.lifecycle import ENDED
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.alignment import aligned

if TYPE_CHECKING:
    from loguru import Message, Record

    from prefect_sweep.report.table import Table

_STYLES = {"DEBUG": "dim", "WARNING": "yellow", "ERROR": "red"}


class _Errors(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has had enough of our messages is no reason to stop a sweep."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


errors = _Errors(stderr=True, soft_wrap=True, highlight=False, markup=False, emoji=False)


def _line(record: "Record") -> str:
    sweep = record["extra"].get("sweep")
    return f"{sweep}: {record['message']}" if sweep else record["message"]


class _Display:
    """The sink that prints log lines to standard error."""

    def __init__(self) -> None:
        self.logging = False
        self.has_bar = False
        self._said: set[str] = set()

    def wants(self, record: "Record") -> bool:
        """Whether to print a line: not if it was printed already, or if the bar shows the same."""
        extra = record["extra"]
        return "summary" not in extra and not ("progress" in extra and self.has_bar)

    def write(self, message: "Message") -> None:
        if topic := message.record["extra"].get("once"):
            if topic in self._said:
                return
            self._said.add(topic)
        level = message.record["level"].name
        prefix = "warning: " if level == "WARNING" else ""
        errors.print(prefix + _line(message.record), style=_STYLES.get(level))


_display = _Display()


def start_logging(level: str, file: Path | None) -> None:
    """Sends log lines of this level and above to the terminal and, if one is given, to a file."""
    logger.remove()
    logger.add(_display.write, level=level, filter=_display.wants)
    _display.logging = True
    if file is None:
        return
    try:
        stream = file.open("a", encoding="utf-8", errors="backslashreplace", buffering=1)
    except OSError as error:
        raise UsageError(f"--log-file {file}: {error.strerror}") from None

    def write(message: "Message") -> None:
        record = message.record
        time = record["time"].isoformat(timespec="milliseconds")
        with suppress(OSError):  # a full disk gets its one message from the driver
            stream.write(f"{time} {record['level'].name:7} {_line(record)}\n")

    logger.add(write, level=level)


def confirm(question: str, done: str) -> None:
    """Asks, and raises unless the answer is yes. `done` is a word such as `deleted`."""
    errors.print(f"{question} [y/N] ", end="")
    answer = sys.stdin.readline()
    if not answer:
        raise UsageError(f"there was no answer, so nothing was {done}; add --yes")
    if answer.strip().lower() not in ("y", "yes"):
        raise SweepError(f"nothing was {done}")


def report_error(message: str) -> None:
    """Prints an error whatever the log level, and logs it for the file."""
    errors.print(f"error: {message}", style="red")
    if _display.logging:
        logger.bind(summary=True).error(message)


@contextmanager
def live_progress() -> Iterator[None]:
    """Shows a progress bar during the block, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from prefect_sweep.api.progress import terminal_bar  # slow to import

    bar = terminal_bar(errors)
    task = bar.add_task("starting", total=None)

    def move(message: "Message") -> None:
        counts = message.record["extra"]["counts"]
        done = sum(counts[state] for state in ENDED)
        total = sum(counts.values())
        bar.update(task, completed=done, total=total, description=_line(message.record))

    sink = logger.add(move, level="TRACE", filter=lambda record: "counts" in record["extra"])
    _display.has_bar = True
    try:
        with bar:
            yield
    finally:
        _display.has_bar = False
        logger.remove(sink)


def print_table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    numbers: Container[int],
    has_footer: bool = False,
) -> None:
    """Prints a table. `numbers` are the indices of the columns that are aligned to the right.

    Cells are never cut short: a figure with its end missing would mislead.
    """
    cells = [[one_line(cell) for cell in row] for row in (headings, *rows)]
    heading, *lines = ("  ".join(row) for row in aligned(cells, numbers))
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
    rule = ("-" if console.options.ascii_only else "─") * cell_len(heading)
    if has_footer:
        lines.insert(-1, rule)
    with console.capture() as captured:
        console.print(heading.rstrip(), style="bold", end="")
    print(captured.get(), rule, *(line.rstrip() for line in lines), sep="\n", flush=True)


def show_table(table: "Table", most: int | None = None) -> None:
    """Prints up to `most` rows of a report's table, and its caption."""
    rows = table.rows[:most]
    has_footer = table.has_footer and len(rows) == len(table.rows)
    print_table(table.headings, rows, table.numbers, has_footer)
    if table.caption:
        errors.print(table.caption, style="dim")
