"""Finds the parameters and templates that give each job of a submit file its own values.

The submit language pastes text, and splits it into words afterwards, so `arguments = $(item)` may
be one word or five. A placeholder cannot be put in a macro's place on trust. So every job is worked
out in full, and each piece of it (an argument, a file, a request) gets the first of these that
gives the right text for all jobs:

1. The piece as it is written, with a placeholder for each variable. It comes from a **model job**,
   whose variables hold marks in place of values: `in_$(Process).txt` gives `in_{{ process }}.txt`.
2. Plain text, if the piece is the same in all jobs.
3. A new parameter, which holds the piece itself. That covers `$INT(...)`, and several `queue`
   statements with other commands between them.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from prefect_sweep.contrib.condor_submit.jobs import Job
from prefect_sweep.contrib.condor_submit.macros import ENVIRONMENT_VARIABLE
from prefect_sweep.contrib.importing.draft import Draft, as_series, literal
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.values import Value

_FIRST_MARK = 0x100000  # Unicode's last plane is for private use
_MARK = re.compile("([\U00100000-\U0010fffd])")
_RESERVED = {"true", "false", "none", "not", "self", "and", "or", "if", "else", "in", "is"}


class Parameters:
    """Collects a column of values, one for each job, for every parameter that a template uses."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.columns: dict[str, list[Value]] = {}
        shared = [name for name in jobs[0].variables if all(name in j.variables for j in jobs)]
        self._variables = {chr(_FIRST_MARK + index): name for index, name in enumerate(shared)}
        marks = {name: mark for mark, name in self._variables.items()}
        # The texts and marks that gave each column of values. An input is often an argument too.
        self._earlier: dict[tuple[str, ...], list[str]] = {}
        self._model = jobs[0].with_variables(jobs[0].variables | marks)

    def template(
        self, name: str, piece: Callable[[Job], str], text: Callable[[str], str] = literal
    ) -> str:
        """The template for one piece of the jobs.

        `name` is for a new parameter, if it takes one. `text` writes what is not a placeholder.
        """
        values = tuple(piece(job) for job in self.jobs)
        if parts := self._as_written(piece, values):
            self._earlier[values] = parts
            return self._joined(parts, text)
        if len(set(values)) == 1:
            return text(values[0])
        if values in self._earlier:
            return self._joined(self._earlier[values], text)
        return self.placeholder(name, values)

    def differences(self, piece: Callable[[Job], str]) -> set[str]:
        """All that the placeholders in a piece's template would stand for."""
        values = tuple(piece(job) for job in self.jobs)
        if parts := self._as_written(piece, values):
            names = [self._variables[part] for part in parts if part in self._variables]
            return {job.variables[name] for job in self.jobs for name in names}
        return set(values)

    def _as_written(self, piece: Callable[[Job], str], values: Sequence[str]) -> list[str] | None:
        """The model job's piece, split into texts and marks, if that gives all jobs' values."""
        with suppress(UsageError, LookupError):  # a mark is no number, and is always one word
            parts = _MARK.split(piece(self._model))
            pairs = zip(self.jobs, values, strict=True)
            if all(self._filled(parts, job) == value for job, value in pairs):
                return parts
        return None

    def _joined(self, parts: list[str], text: Callable[[str], str]) -> str:
        return "".join(self._written(part, text) for part in parts if part)

    def _filled(self, parts: list[str], job: Job) -> str:
        variables = self._variables
        return "".join(job.variables[variables[p]] if p in variables else p for p in parts)

    def _written(self, part: str, text: Callable[[str], str]) -> str:
        if part not in self._variables:
            return text(part)
        name = self._variables[part]
        return self.placeholder(name, [job.variables[name] for job in self.jobs])

    def placeholder(self, name: str, values: Sequence[Value]) -> str:
        """The placeholder of a parameter with these values, which is added if it is new."""
        column = list(values)
        if ENVIRONMENT_VARIABLE.search("".join(map("".join, column))):
            raise UsageError(
                f"{self.jobs[0].statement.place}: `import` cannot keep $ENV(...) in text that "
                "differs from job to job in this way. Write the variable's value there."
            )
        name = re.sub(r"\W", "_", name.lower(), flags=re.ASCII).strip("_")
        if not name.isidentifier() or name in _RESERVED:
            name = f"the_{name}"
        while self.columns.setdefault(name, column) != column:
            name += "_"
        return f"{{{{ {name} }}}}"

    def add_to(self, draft: Draft) -> None:
        """Adds the points. Jobs that nothing tells apart become the repeats of one."""
        counts = Counter(self._rows())
        if len(set(counts.values())) > 1:
            draft.put(
                "env.JOB_NUMBER", self.placeholder("job", list(map(str, range(len(self.jobs)))))
            )
            draft.note("queue", "some jobs are alike, so the parameter `job` numbers them all.")
            counts = Counter(self._rows())
        if (repeats := max(counts.values())) > 1:
            draft.put("repeats", repeats)
        order = [*self._variables.values(), *self.columns]
        names = sorted(self.columns, key=order.index)
        distinct = {name: list(dict.fromkeys(self.columns[name])) for name in names}
        if math.prod(map(len, distinct.values())) == len(counts):
            for name, values in distinct.items():
                draft.put(f"parameters.{name}", _series(values))
            return
        for row in dict.fromkeys(zip(*(self.columns[name] for name in names), strict=True)):
            draft.add("points", dict(zip(names, map(_plain, row), strict=True)))

    def _rows(self) -> list[tuple[Value, ...]]:
        columns = self.columns.values()
        return [tuple(column[index] for column in columns) for index in range(len(self.jobs))]


def _plain(value: Value) -> str | list[str]:
    return value if isinstance(value, str) else list(value)


def _series(values: list[Value]) -> object:
    texts = [value for value in values if isinstance(value, str)]
    return as_series(texts) if texts else [_plain(value) for value in values]
