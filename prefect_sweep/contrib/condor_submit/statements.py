"""Reads a submit file from top to bottom, as condor_submit does.

Each line sets a name, and each `queue` statement queues jobs with the names as they are by then.
The language does not tell a user's macro from a submit command: both are just names.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from prefect_sweep.contrib.condor_submit import queue
from prefect_sweep.contrib.condor_submit.macros import Macros, number, with_environment
from prefect_sweep.contrib.importing.draft import Draft
from prefect_sweep.contrib.importing.source import read_text
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.switches import read_switch
from prefect_sweep.core.values import excerpt

MOST_JOBS = 100_000
_MOST_INCLUDES, _LONGEST_VALUE = 100, 100_000
_ASSIGNMENT = re.compile(r"(\+?[\w.]+)\s*(@?)=\s*(.*)", re.ASCII)
_CONDITIONAL = re.compile(r"(?i)(if|elif|else|endif)\b\s*(.*)")
_INCLUDE = re.compile(r"(?i)include\s*(\w*)[^:]*:\s*(.*)")
_QUEUE = re.compile(r"(?i)queue(?:\s+(.*))?")
_OTHER_NAMES = {
    "args": "arguments",
    "env": "environment",
    "initial_dir": "initialdir",
    "iwd": "initialdir",
    "stdin": "input",
    "stdout": "output",
    "stderr": "error",
    "prio": "priority",
    "jobbatchname": "batch_name",
    "+jobbatchname": "batch_name",
    **{f"request{name}": f"request_{name}" for name in ("cpus", "memory", "disk", "gpus")},
    "transferinputfiles": "transfer_input_files",
    "transferoutputfiles": "transfer_output_files",
}


@dataclass(frozen=True)
class Statement:
    """A `queue` statement, with the names that are set when it is reached."""

    place: str  # its file and line
    queue: queue.Queue
    definitions: dict[str, str]

    @cached_property
    def commands(self) -> dict[str, str]:
        """Each name that is set, by the usual name of its command."""
        others = {usual: name for name, usual in _OTHER_NAMES.items() if name in self.definitions}
        return others | {name: name for name in self.definitions if name not in _OTHER_NAMES}


class SubmitFile:
    """The `queue` statements of a file. A fault in it raises UsageError."""

    def __init__(self, path: Path, text: str, directory: Path, draft: Draft) -> None:
        """`directory` is the one that the file is submitted from."""
        self.statements: list[Statement] = []
        self.spellings: dict[str, str] = {}  # of each name that the file sets
        self.macro_names: set[str] = set()  # those that some line uses
        self._definitions: dict[str, str] = {}
        self._directory = directory
        self._draft = draft
        self._includes = self._jobs = 0
        self._read(path, text)
        if not self.statements:
            raise UsageError(f"{path} queues no job: it needs a `queue` statement with some items")

    def _read(self, path: Path, text: str) -> None:
        used = re.findall(r"\$\w*\(\s*([\w.]+)(?:\s*,\s*(\w+))?|defined\s+(\w+)", text.lower())
        self.macro_names.update(*used)
        lines = _logical_lines(text)
        # For each open `if`: whether its present branch counts, and whether one has counted.
        branches: list[tuple[bool, bool]] = []
        for line_number, line in lines:
            place = f"{path}:{line_number}"
            assignment = _ASSIGNMENT.fullmatch(line)
            try:
                if not assignment and (conditional := _CONDITIONAL.fullmatch(line)):
                    self._branch(conditional[1].lower(), conditional[2], branches)
                elif all(counts for counts, _ in branches):
                    self._obey(line, lines, place)
            except ValueError as error:
                raise UsageError(f"{place}: {error}") from None
        if branches:
            raise UsageError(f"{path}: an `if` has no `endif`")

    def _obey(self, line: str, lines: Iterator[tuple[int, str]], place: str) -> None:
        if "\N{NO-BREAK SPACE}" in line:
            raise ValueError("has a no-break space, as pasted text can; retype the spaces")
        if re.search(r"\s#\s", line):
            text = "HTCondor has no comments at the end of a line, so the `#` and the rest count."
            if not _ASSIGNMENT.fullmatch(line):
                raise ValueError(text)
            self._draft.note(excerpt(line), text)
        if assignment := _ASSIGNMENT.fullmatch(line):
            name, is_block, value = assignment.groups()
            self._define(name, " ".join(_until(f"@{value}", lines)) if is_block else value)
        elif queued := _QUEUE.fullmatch(line):
            text = self._expand(queued[1] or "")
            if text.count("(") > text.count(")"):
                text = "\n".join([text, *_until(")", lines), ")"])
            self._queue(queue.read(text, self._directory, self._draft), place)
        elif included := _INCLUDE.fullmatch(line):
            self._include(included[1].lower(), self._expand(included[2]))
        else:
            raise ValueError(f"`{excerpt(line)}` is neither `name = value` nor a `queue` statement")

    def _expand(self, text: str) -> str:
        macros = Macros(self._definitions, self._directory)
        expanded = with_environment(macros.expand(text))
        if macros.undefined:
            raise ValueError(
                f"$({min(macros.undefined)}) is not set. If you set it on condor_submit's command "
                "line, set it in the file too"
            )
        return expanded

    def _define(self, spelling: str, value: str) -> None:
        spelling = re.sub(r"(?i)^my\.", "+", spelling)
        name = spelling.lower()
        # A name in its own value stands for what it was until now.
        itself = rf"(?i)\$\({re.escape(name)}(?::([^()]*))?\)"
        value = re.sub(itself, lambda match: self._definitions.get(name) or match[1] or "", value)
        if len(value) > _LONGEST_VALUE:
            raise ValueError(f"its value is longer than {_LONGEST_VALUE:,} characters")
        self._definitions[name] = value
        self.spellings[name] = spelling

    def _queue(self, queued: queue.Queue, place: str) -> None:
        jobs = queued.count * len(queued.items)
        self._jobs += jobs
        if self._jobs > MOST_JOBS:
            raise ValueError(
                f"`import` takes at most {MOST_JOBS:,} jobs. Import fewer, and then raise their "
                "number in the spec"
            )
        if jobs:
            # An item's name may be a command's, as in `queue arguments from FILE`.
            variables = {name: f"$({name})" for name in queued.items[0][1]}
            self.macro_names.update(variables)
            self.statements.append(Statement(place, queued, self._definitions | variables))

    def _include(self, mode: str, name: str) -> None:
        if mode == "command" or name.endswith("|"):
            raise ValueError("`import` runs no command. Save its output, and include that file")
        self._includes += 1
        if self._includes > _MOST_INCLUDES:
            raise ValueError("files include each other without end")
        path = self._directory / name
        if mode != "ifexist" or path.exists():
            self._read(path, read_text(path))

    def _branch(self, word: str, condition: str, branches: list[tuple[bool, bool]]) -> None:
        has_counted = False
        if word != "if":
            if not branches:
                raise ValueError(f"`{word}` has no `if`")
            _, has_counted = branches.pop()
        if word != "endif":
            is_reached = not has_counted and all(counts for counts, _ in branches)
            counts = is_reached and (word == "else" or self._holds(condition))
            branches.append((counts, has_counted or counts))

    def _holds(self, condition: str) -> bool:
        if condition.startswith("!"):
            return not self._holds(condition[1:].strip())
        if defined := re.fullmatch(r"(?i)defined\s+([\w.]+)", condition):
            return bool(self._definitions.get(defined[1].lower()))
        text = Macros(self._definitions, self._directory).expand(condition).strip()
        switch = read_switch(text or "false")
        try:
            return bool(number(text)) if switch is None else switch
        except ValueError:
            raise ValueError(
                "`import` takes only `defined NAME`, true, false or a number as a condition"
            ) from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number. One that ends in a backslash goes on, and comments are dropped."""
    start, joined = 0, ""
    for line_number, written in enumerate([*text.split("\n"), ""], 1):
        line = written.strip()
        if line.startswith("#"):
            continue
        start = start or line_number
        joined += line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield start, joined.strip()
            start, joined = 0, ""


def _until(end: str, lines: Iterator[tuple[int, str]]) -> list[str]:
    """Takes the lines up to the one that starts with `end`."""
    taken: list[str] = []
    for _, line in lines:
        if line.startswith(end):
            return taken
        taken.append(line)
    raise ValueError(f"no line with `{end}` closes it")
