"""Works out each job of a submit file: what it runs, which files it gets and what it asks for."""

import os
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from prefect_sweep.contrib.condor_submit import words
from prefect_sweep.contrib.condor_submit.macros import Macros, with_environment
from prefect_sweep.contrib.condor_submit.statements import Statement
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.spec.sweep import is_url
from prefect_sweep.core.switches import read_switch

T = TypeVar("T")
# HTCondor's other names for the variables that it sets for each job.
_OTHER_NAMES = {"procid": "process", "clusterid": "cluster", "itemindex": "row"}
# A program from there is part of the node's system, and may not work as a copy.
_INSTALLED = ("/bin/", "/sbin/", "/usr/", "/opt/", "/cvmfs/")


@dataclass(frozen=True)
class Transfer:
    """A file or URL that a job gets, and its name in the job's directory."""

    source: str
    name: str
    is_linked: bool = False


class Job:
    def __init__(self, statement: Statement, variables: dict[str, str], directory: Path) -> None:
        """`variables` are those of the job alone, such as `process` and its item's."""
        self.statement = statement
        self.variables = variables
        self._directory = directory
        own = {other: f"$({name})" for other, name in _OTHER_NAMES.items()} | variables
        self.macros = Macros(ChainMap(own, statement.definitions), directory)

    def _parsed(self, command: str, parse: Callable[[str], T]) -> T:
        name = self.statement.commands.get(command)
        try:
            return parse(self.macros.value(name) if name else "")
        except ValueError as error:
            raise UsageError(f"{self.statement.place}: {command}: {error}") from None

    def value(self, command: str) -> str:
        """The value of a submit command, which is empty if it is not set."""
        return self._parsed(command, with_environment)

    def is_on(self, command: str, default: bool) -> bool:
        switch = read_switch(self.value(command), digits=True)
        return default if switch is None else switch

    @cached_property
    def arguments(self) -> list[str]:
        return self._parsed("arguments", words.arguments)

    @cached_property
    def environment(self) -> dict[str, str]:
        return self._parsed("environment", words.environment)

    @property
    def initial_directory(self) -> str:
        return os.path.normpath(os.path.join(self._directory, self.value("initialdir")))

    @property
    def transfer_mode(self) -> str:
        return self.value("should_transfer_files").upper() or "IF_NEEDED"

    @cached_property
    def executable(self) -> Transfer | None:
        """The executable, if it travels. Its path does not start at `initialdir`."""
        stated = self.value("executable")
        path = os.path.normpath(os.path.join(self._directory, stated))
        in_image = self.value("container_image") or self.value("docker_image")
        if not stated or (in_image and not os.path.exists(path)):
            return None
        if os.path.isabs(stated):
            travels = self.is_on("transfer_executable", True) and self.transfer_mode != "NO"
            if in_image or stated.startswith(_INSTALLED) or not travels:
                return None
        elif not self.is_on("transfer_executable", True) and not os.path.exists(path):
            return None
        # On a shared disk it runs where it lies, and finds the modules beside it.
        runs_in_place = self.transfer_mode == "NO" or (
            self.transfer_mode == "IF_NEEDED" and not self.listed("transfer_input_files")
        )
        if runs_in_place and Path(path).is_relative_to(self.initial_directory):
            return Transfer(path, os.path.relpath(path, self.initial_directory))
        return Transfer(path, os.path.basename(path))

    @property
    def program(self) -> str:
        """What the job's command starts with."""
        return f"./{self.executable.name}" if self.executable else self.value("executable")

    @property
    def stdin(self) -> Transfer | None:
        stated = self.value("input")
        if stated in ("", os.devnull):
            return None
        path = os.path.normpath(os.path.join(self.initial_directory, stated))
        return Transfer(path, os.path.basename(path))

    def listed(self, command: str) -> list[str]:
        """The items of a list of files."""
        return re.findall(r'[^\s,"](?:[^,"]*[^\s,"])?', self.value(command))

    @cached_property
    def transfers(self) -> list[Transfer]:
        """All that HTCondor would send with the job."""
        files = [self.executable, self.stdin]
        for entry in self.listed("transfer_input_files"):
            files += self._transfers_of(entry)
        return [file for file in files if file]

    def _transfers_of(self, entry: str) -> Iterator[Transfer]:
        if is_url(entry):
            yield Transfer(entry, entry.rpartition("/")[2])
            return
        path = os.path.normpath(os.path.join(self.initial_directory, entry))
        is_below = not os.path.isabs(entry) and ".." not in Path(entry).parts
        if is_below and self.is_on("preserve_relative_paths", False):
            yield Transfer(path, os.path.normpath(entry))
        elif entry.endswith("/") and os.path.isdir(path):  # the slash stands for its contents
            for name in sorted(os.listdir(path)):
                yield Transfer(os.path.join(path, name), name)
        else:
            yield Transfer(path, os.path.basename(path))

    def with_variables(self, variables: Mapping[str, str]) -> "Job":
        return Job(self.statement, dict(variables), self._directory)


def jobs_of(statements: list[Statement], directory: Path) -> list[Job]:
    """The jobs in the order of their ids. Another executable starts another cluster."""
    jobs: list[Job] = []
    cluster, process, executable = 0, 0, None
    for statement in statements:
        if not cluster or statement.definitions.get("executable") != executable:
            cluster, process, executable = cluster + 1, 0, statement.definitions.get("executable")
        for row, item in statement.queue.items:
            for step in range(statement.queue.count):
                numbers = {"row": row, "step": step, "process": process, "cluster": cluster}
                built_in = {name: str(n) for name, n in numbers.items() if name not in item}
                jobs.append(Job(statement, item | built_in, directory))
                process += 1
    return jobs
