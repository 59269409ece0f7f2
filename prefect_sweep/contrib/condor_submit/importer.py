"""Turns an HTCondor submit file into a spec, and says what could not be carried over."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from prefect_sweep.backends.htcondor.options import FLAVOURS, option_name
from prefect_sweep.contrib.condor_submit import running
from prefect_sweep.contrib.condor_submit.inputs import add_inputs
from prefect_sweep.contrib.condor_submit.jobs import Job, jobs_of
from prefect_sweep.contrib.condor_submit.macros import number
from prefect_sweep.contrib.condor_submit.parameters import Parameters
from prefect_sweep.contrib.condor_submit.statements import SubmitFile
from prefect_sweep.contrib.importing.draft import Draft, literal
from prefect_sweep.contrib.importing.source import submit_directories
from prefect_sweep.core.errors import SpecIssue, UsageError
from prefect_sweep.core.spec.sweep import LONGEST_NAME, is_url
from prefect_sweep.core.units import format_duration, format_size, parse_count, parse_size

_LOGS = "Each job keeps its own stdout.log and stderr.log, which `prefect-sweep logs` shows"
# The backend refuses some more commands, and gives its own reasons.
_LEFT_OUT = {
    **dict.fromkeys(["output", "error", "stream_output", "stream_error"], _LOGS),
    **dict.fromkeys(["log", "log_xml"], "`prefect-sweep status` shows what became of each job"),
    "transfer_output_remaps": "A job's files stay in its own directory, under their own names",
    "output_destination": "To copy the `outputs` elsewhere, set `destination`",
    "checkpoint_exit_code": "To resume jobs, see `checkpoint`",
    "transfer_checkpoint_files": "To resume jobs, see `checkpoint`",
    **dict.fromkeys(
        ["periodic_release", "on_exit_hold", "on_exit_hold_reason", "success_exit_code"],
        "A job fails unless it exits with 0, and `retries` says what is tried again",
    ),
}
# Any other name that the file uses as a macro is taken for one of the user's own.
_ALWAYS_COMMANDS = re.compile(r"\+.*|request_.*|require.*|accounting_group.*|rank")
_TIME_LIMITS = ("allowed_execute_duration", "+maxruntime")
_UNIVERSES = ("vanilla", "container", "docker", "local", "scheduler")


def _size(unit: str, text: str) -> str:
    with suppress(ValueError):
        text = f"{number(text)}{unit}"
    return format_size(parse_size(text))


def _time(text: str) -> str:
    seconds = math.ceil(number(text))
    if seconds < 1:
        raise ValueError("is no limit")
    return format_duration(seconds)


def _count(text: str) -> str:
    return text if text == "0" else str(parse_count(text))


def _flavour(text: str) -> str:
    if text.strip('"') not in FLAVOURS:
        raise ValueError("is another site's")
    return text.strip('"')


def _whole(text: str) -> str:
    return str(int(text))


# The key that each command becomes, and what reads its value. A value that cannot be read, such as
# a ClassAd expression, is passed on as an option. Only `resources` may differ from job to job.
_KEYS: dict[str, tuple[str, Callable[[str], str]]] = {
    "request_cpus": ("resources.cpus", lambda text: str(parse_count(text))),
    "request_gpus": ("resources.gpus", _count),
    "request_memory": ("resources.memory", partial(_size, "M")),
    "request_disk": ("resources.disk", partial(_size, "K")),
    **dict.fromkeys(_TIME_LIMITS, ("resources.time", _time)),
    "+jobflavour": ("backend.flavour", _flavour),
    "max_materialize": ("backend.max_jobs", lambda text: str(parse_count(text))),
    "max_retries": ("retries", _whole),
    "priority": ("priority", _whole),
}


def draft_of(path: Path, text: str, spec: Path) -> Draft:
    """Drafts the spec for a submit file. `spec` is the absolute path that it is to have."""
    imports, errors = [], []
    for directory in submit_directories(path):
        try:
            imports.append(_Import(path, text, directory))
        except UsageError as error:
            errors.append(error)
    if not imports:
        raise errors[0]
    return min(imports, key=_Import.missing_files).draft(spec)


class _Import:
    """The import of a file, if it is submitted from `directory`."""

    def __init__(self, path: Path, text: str, directory: Path) -> None:
        self._draft = Draft({"backend": {"type": "htcondor"}})
        self._path = path
        self._directory = directory
        self._file = SubmitFile(path, text, directory, self._draft)
        self._jobs = jobs_of(self._file.statements, directory)
        self._parameters = Parameters(self._jobs)

    def missing_files(self) -> int:
        return sum(not os.path.exists(file.source) for file in self._jobs[0].transfers)

    def draft(self, spec: Path) -> Draft:
        draft, parameters = self._draft, self._parameters
        statements = self._file.statements
        running.add_command(draft, parameters)
        running.add_environment(draft, parameters)
        add_inputs(draft, parameters, self._path, spec)
        running.add_outputs(draft, parameters)
        for command in dict.fromkeys(name for each in statements for name in each.commands):
            if command not in running.COMMANDS:
                self._carry_over(command)
        if all(job.transfer_mode == "NO" for job in self._jobs):
            draft.put("backend.shared_filesystem", True)
        parameters.add_to(draft)
        self._keep_glob(spec)
        self._note_macros()
        return draft.in_order()

    def _values(self, command: str) -> list[str]:
        """The distinct values that a command has, in the jobs that have it."""
        return [text for text in dict.fromkeys(job.value(command) for job in self._jobs) if text]

    def _leave_out(self, command: str, reason: str) -> None:
        statement = next(each for each in self._file.statements if command in each.commands)
        name = statement.commands[command]
        spelling = self._file.spellings.get(name, name)
        self._draft.note(f"{spelling} = {statement.definitions[name]}", reason)

    def _carry_over(self, command: str) -> None:
        handlers: dict[str, Callable[[str, str], None]] = {
            "universe": self._universe,
            "batch_name": self._name,
            "container_image": self._container,
            "docker_image": self._container,
            "when_to_transfer_output": self._when_to_transfer,
            "x509userproxy": self._proxy,
        }
        is_macro = command in self._file.macro_names and not _ALWAYS_COMMANDS.fullmatch(command)
        if command in _LEFT_OUT:
            self._leave_out(command, f"is left out. {_LEFT_OUT[command]}.")
            return
        if is_macro and command not in handlers and command not in _KEYS:
            return
        if not (values := self._values(command)):
            return
        if command in handlers:
            handlers[command](command, values[0])
            if values[1:]:
                self._leave_out(command, "differs from job to job, so all get the first one's.")
        elif not self._as_key(command, values):
            self._native(command, values)

    def _template(self, command: str, values: list[str], read: Callable[[str], str]) -> str:
        """The template for a command's value. A job without the command gets another's."""
        if not all(job.value(command) for job in self._jobs):
            self._leave_out(command, "is set for only some jobs, and now applies to all.")
        name = command.removeprefix("request_")

        def piece(job: Job) -> str:
            return read(job.value(command) or values[0])

        return self._parameters.template(name, piece)

    def _as_key(self, command: str, values: list[str]) -> bool:
        """Sets the spec's own key for a command. Returns whether it has one that fits."""
        if command not in _KEYS:
            return False
        key, read = _KEYS[command]
        if values[1:] and not key.startswith("resources."):
            return False
        if key == "backend.flavour" and any(map(self._values, _TIME_LIMITS)):
            return False  # a flavour may not be shorter than `resources.time`
        try:
            readings = {text: read(text) for text in values}
        except ValueError:
            return False
        # The model job's value is not among them, and stays as it is.
        self._draft.put(key, self._template(command, values, lambda t: readings.get(t, t)))
        return True

    def _native(self, command: str, values: list[str]) -> None:
        """Passes a command or an attribute on to condor_submit."""
        try:
            name = option_name(self._file.spellings.get(command, command))
        except SpecIssue as issue:
            self._leave_out(command, f"is left out: {issue}.")
            return
        is_text = name.startswith("+") and all(re.fullmatch(r'"[^"\\]*"', text) for text in values)
        if is_text:
            inside = self._template(command, values, lambda text: text[1:-1])
            template = f'"{inside}"'
        elif values[1:] and not self._differs_by_words(command, values):
            self._leave_out(command, "differs from job to job, so all get the first one's.")
            template = literal(values[0])
        else:
            template = self._template(command, values, str)
        is_constant = all(re.fullmatch(r"(?i)-?[0-9.]+|true|false", text) for text in values)
        if name.startswith("+") and not (is_text or is_constant):
            template = f"({template})"  # or the backend would take it for text
        self._draft.put(
            "backend.requirements" if name == "requirements" else f"backend.options.{name}",
            template,
        )

    def _differs_by_words(self, command: str, values: list[str]) -> bool:
        """The backend lets a placeholder put only a word into an expression."""
        differences = self._parameters.differences(lambda job: job.value(command) or values[0])
        return all(re.fullmatch(r"[\w@%+:./-]*", text) for text in differences)

    def _universe(self, command: str, value: str) -> None:
        if value.lower() not in _UNIVERSES:
            raise UsageError(
                f"{self._path}: a spec cannot describe jobs of the universe `{value}`. It can "
                "those of vanilla, container and docker."
            )
        if value.lower() in ("local", "scheduler"):
            self._leave_out(command, "is left out. To run the jobs here, add `--backend local`.")

    def _name(self, command: str, value: str) -> None:
        if "$(" in self._jobs[0].statement.definitions.get(command, ""):
            self._leave_out(command, "is left out. The batch is named after the sweep.")
        elif value.strip('"'):
            self._draft.put("name", value.strip('"')[:LONGEST_NAME])

    def _container(self, command: str, value: str) -> None:
        if command == "docker_image":
            value = f"docker://{value}"
        self._draft.put("container", value if is_url(value) else str(self._directory / value))

    def _proxy(self, command: str, value: str) -> None:
        path = os.path.join(self._jobs[0].initial_directory, value)
        self._draft.put(f"backend.options.{command}", literal(path))

    def _when_to_transfer(self, command: str, value: str) -> None:
        if value.upper() != "ON_EXIT":
            self._leave_out(command, "is left out. Files come back when a job ends by itself.")

    def _keep_glob(self, spec: Path) -> None:
        """Lets `queue matching` stay a glob, if its files keep their paths in a job's directory."""
        [first, *others] = self._file.statements
        pattern = first.queue.glob
        name = next(iter(first.queue.items[0][1]), "")
        parameters = self._draft.spec.get("parameters", {})
        if not pattern:
            return
        is_plain = not re.search(r"[/$~]", pattern) and not spec.match(pattern)
        # With one match, text that is derived from it would pass for the same in all jobs. And a
        # spec's glob gives a directory without HTCondor's slash.
        matches = parameters.get(name, [])
        are_files = len(matches) > 1 and not any(match.endswith("/") for match in matches)
        if are_files and is_plain and not others and spec.parent == self._directory:
            parameters[name] = {"files": pattern}
        else:
            self._draft.note(pattern, "the spec lists what it matches now, and no later files.")

    def _note_macros(self) -> None:
        for name in sorted({name for job in self._jobs for name in job.macros.undefined}):
            self._draft.note(
                f"$({name})",
                "is not set in the file, so it is empty. If condor_submit's command line or "
                "HTCondor itself sets it, set it in the file and import that again.",
            )
        if any("cluster" in job.macros.used for job in self._jobs):
            self._draft.note("$(Cluster)", "counts from 1, since a sweep has no one cluster id.")
        if any(job.macros.is_random for job in self._jobs):
            self._draft.note("$RANDOM_...", "has been drawn once, and the spec holds the values.")
        if any(
            re.search(r"\$\$\(", job.value("arguments") + job.value("environment"))
            for job in self._jobs
        ):
            self._draft.note(
                "$$(...)", "stays as text. A job can read the file $_CONDOR_MACHINE_AD."
            )
