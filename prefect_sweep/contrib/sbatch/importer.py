"""Turns an sbatch script into a spec, and says what could not be carried over."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from prefect_sweep.backends.slurm.options import by_long_names
from prefect_sweep.contrib.importing import mentions
from prefect_sweep.contrib.importing.draft import Draft, as_series, literal
from prefect_sweep.contrib.importing.job_files import JobFiles
from prefect_sweep.contrib.importing.source import submit_directories
from prefect_sweep.contrib.sbatch import options, values
from prefect_sweep.contrib.sbatch.command import command, is_shell
from prefect_sweep.contrib.sbatch.options import Option
from prefect_sweep.contrib.sbatch.script import split
from prefect_sweep.core.errors import SpecIssue, UsageError, did_you_mean
from prefect_sweep.core.spec.sweep import LONGEST_NAME
from prefect_sweep.core.units import format_duration, format_size, parse_count

_TASK = "{{ task }}"
_COUNTS = {
    "cpus-per-task": "cpus",
    "nodes": "nodes",
    "ntasks": "tasks",
    "ntasks-per-node": "tasks_per_node",
}
_SIZES = {"mem": "memory", "tmp": "disk"}
_LOGS = "Each job keeps its own stdout.log and stderr.log, which `prefect-sweep logs` shows"
# The backend refuses some more options, and gives its own reasons.
_LEFT_OUT = {
    **dict.fromkeys(["output", "error", "open-mode"], _LOGS),
    **dict.fromkeys(
        ["dependency", "kill-on-invalid-dep"],
        "Jobs will not wait for others. To run one sweep after another, see `follows`",
    ),
    **dict.fromkeys(["help", "usage", "version", "verbose", "parsable"], "It is for sbatch itself"),
    **dict.fromkeys(["bbf", "export-file", "nodefile"], "It names a file that sbatch would read"),
}
_SIGNALS = {"1": "HUP", "2": "INT", "10": "USR1", "12": "USR2", "15": "TERM"}


def draft_of(path: Path, text: str, spec: Path) -> Draft:
    """Drafts the spec for a script. `spec` is the absolute path that it is to have."""
    return _Import(path, text, spec).draft.in_order()


class _Import:
    def __init__(self, path: Path, text: str, spec: Path) -> None:
        self.draft = Draft({"backend": {"type": "slurm"}})
        self._path = path
        self._script = split(text, path)
        self._interpreter = self._script.interpreter or "/bin/bash"
        self._options = options.read(self._script.words, path)
        self._array: values.Array | None = None
        for option in self._options.values():
            self._carry_over(option)
        for line, reason in self._script.unread:
            self.draft.note(line, reason)
        candidates = map(self._files_in, submit_directories(path))
        files = max(candidates, key=lambda found: len(found.needed))
        files.add_to(self.draft, spec, _TASK)
        self._add_variables("\n".join([self._script.body, *files.texts]))
        self._add_command(files.root)

    def _carry_over(self, option: Option) -> None:
        handlers: dict[str, Callable[[Option, str], None]] = {
            **dict.fromkeys(_COUNTS, self._count),
            **dict.fromkeys(_SIZES, self._size),
            **dict.fromkeys(["partition", "account", "qos"], self._backend_key),
            "job-name": self._name,
            "array": self._tasks,
            "time": self._time,
            "gres": self._gres,
            "export": self._export,
            "signal": self._signal,
        }
        if option.name in _LEFT_OUT:
            self.draft.note(str(option), f"is left out. {_LEFT_OUT[option.name]}.")
        elif option.name not in ("chdir", "input"):  # those go into the command
            try:
                handlers.get(option.name, self._native)(option, option.value or "")
            except ValueError as error:
                raise UsageError(f"{self._path}:{option.line}: {option}: {error}") from None

    def _native(self, option: Option, value: str) -> None:
        """Passes an option on to sbatch."""
        try:
            [name] = by_long_names({option.name: value})
        except SpecIssue as issue:
            self.draft.note(str(option), f"is left out, since it {issue}.")
            return
        self.draft.put(f"backend.options.{name}", True if option.value is None else literal(value))
        if name not in options.KNOWN:
            hint = did_you_mean(name, options.KNOWN) or "a plugin of your site may know it."
            self.draft.note(str(option), f"is passed on, but is no option of Slurm 24.11; {hint}")
        if name == "mail-type":
            self.draft.note(str(option), "now applies to each array that the sweep submits.")

    def _backend_key(self, option: Option, value: str) -> None:
        self.draft.put(f"backend.{option.name}", literal(value))

    def _name(self, option: Option, value: str) -> None:
        if value:
            self.draft.put("name", value[:LONGEST_NAME])

    def _count(self, option: Option, value: str) -> None:
        if option.name == "nodes" and re.fullmatch("[0-9]+[-,kK][-0-9,:kK]*", value):
            self._native(option, value)  # a range, which `resources` cannot hold
        else:
            self.draft.put(f"resources.{_COUNTS[option.name]}", parse_count(value))

    def _size(self, option: Option, value: str) -> None:
        if size := values.mebibytes(value):
            self.draft.put(f"resources.{_SIZES[option.name]}", format_size(size))
        else:
            self._native(option, value)  # all of a node's memory

    def _time(self, option: Option, value: str) -> None:
        if seconds := values.seconds(value):
            self.draft.put("resources.time", format_duration(seconds))
        else:
            self._native(option, value)

    def _gres(self, option: Option, value: str) -> None:
        if gpus := re.fullmatch(r"gpu(?::([A-Za-z][\w.-]*))?(?::([0-9]{1,4}))?", value, re.ASCII):
            self.draft.put("resources.gpus", ":".join(filter(None, [gpus[1], gpus[2] or "1"])))
        else:
            self._native(option, value)

    def _tasks(self, option: Option, value: str) -> None:
        self._array = values.array(value)
        self.draft.put("parameters.task", as_series([str(n) for n in self._array.indices]))
        self.draft.put("env.SLURM_ARRAY_TASK_ID", _TASK)
        # Any program may split its work by these, and Slurm's would describe a batch of ours.
        for name, number in self._array.variables.items():
            self.draft.put(f"env.{name}", number)
        if limit := self._array.limit:
            self.draft.put("backend.max_jobs", limit)
            self.draft.note(
                f"%{limit}",
                "is now `max_jobs`, which also counts your other sweeps' jobs on the cluster.",
            )

    def _export(self, option: Option, value: str) -> None:
        """Gives the listed variables to jobs on any backend. Slurm still withholds the others."""
        items = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", value)
        modes = {item.upper() for item in items} & {"ALL", "NONE", "NIL"}
        for item in items:
            name, equals, text = item.partition("=")
            if item.upper() in modes:
                continue
            if not name.isidentifier():
                raise ValueError(f"`{name}` is not the name of a variable")
            if equals:
                self.draft.put(f"env.{name}", literal(text))
            else:
                self.draft.add("pass_env", name)
        if "ALL" not in modes:
            self._native(option, value)

    def _signal(self, option: Option, value: str) -> None:
        """Slurm would signal our wrapper and not the script, so the wrapper must send it."""
        match = re.fullmatch(r"(?:[RB]*:)?(?:SIG)?(\w+)(?:@([0-9]{1,5}))?", value.upper())
        if not match:
            raise ValueError("is not a signal; write one like B:USR1@60")
        signal, before = _SIGNALS.get(match[1], match[1]), int(match[2] or 60)
        time = self._options.get("time")
        limit = values.seconds(time.value or "") if time else 0
        if signal in _SIGNALS.values() and 0 < before < limit:
            self.draft.put("checkpoint", {"signal": signal, "before": format_duration(before)})
            text = "is now `checkpoint`, which signals each process that handles the signal."
        else:
            text = (
                f"is left out. `checkpoint` can send {', '.join(_SIGNALS.values())}, some time "
                "before the end of `resources.time`."
            )
        self.draft.note(str(option), text)

    def _files_in(self, root: Path) -> JobFiles:
        """The files that the script needs, if it was submitted from `root`."""
        indices = [str(index) for index in self._array.indices] if self._array else []
        files = JobFiles(root, self._path, indices)
        find = mentions.in_shell if is_shell(self._interpreter) else mentions.in_program
        files.search(find(self._script.body))
        files.search(mentions.in_shell(self._stdin() or ""))
        return files

    def _add_variables(self, text: str) -> None:
        """Sets those of Slurm's variables that the text uses, and that would differ in a sweep."""
        if "SLURM_JOB_NAME" in text:
            name = self.draft.spec.get("name", self._path.name)
            self.draft.put("env.SLURM_JOB_NAME", literal(name))
        if "SLURM_SUBMIT_DIR" in text:
            # Off Slurm it would be unset, and `cd $SLURM_SUBMIT_DIR` would go home.
            self.draft.add("setup", "export SLURM_SUBMIT_DIR=$PWD")
            self.draft.note(
                "SLURM_SUBMIT_DIR", "is now the job's own directory, with its `inputs`."
            )
        if "SLURM_ARRAY_JOB_ID" in text:
            self.draft.note(
                "SLURM_ARRAY_JOB_ID",
                "may differ from job to job, and with SLURM_ARRAY_TASK_ID it no longer names the "
                "job to Slurm. Use SLURM_JOB_ID for that.",
            )
        if "SLURM_ARRAY_TASK_ID" in text and not self._array:
            self.draft.add("setup", "unset SLURM_ARRAY_TASK_ID")  # our own batch is an array
            self.draft.note(
                "SLURM_ARRAY_TASK_ID",
                "is used, but the script has no --array. If you give that on sbatch's command "
                "line, add it as an #SBATCH line and import the script again.",
            )

    def _add_command(self, root: Path) -> None:
        body = self._script.body
        if not self._script.interpreter:
            self.draft.note("#!", "the script names no interpreter, so bash runs it.")
        outside_functions = re.sub(r"(?s)'[^']*'|\(\)\s*\{.*?(\}(?=\s)|\Z)", "", body)
        if is_shell(self._interpreter) and re.search(r"\$\{?[1-9@]", outside_functions):
            self.draft.note(
                "$1, $2, ...",
                "the script gets no arguments. If you give it some on sbatch's command line, put "
                "values or placeholders in their place.",
            )
        directory = self._directory(root)
        self.draft.put("command", command(self._interpreter, body, directory, self._stdin()))

    def _directory(self, root: Path) -> str | None:
        """The shell's word for `--chdir`, unless that is the submit directory itself."""
        option = self._options.get("chdir")
        if not option:
            return None
        directory = os.path.normpath(root / (option.value or ""))
        if os.path.realpath(directory) == str(root):
            self.draft.note(str(option), "is left out. Each job runs in a directory of its own.")
            return None
        self.draft.note(str(option), "is now a `cd`, so all jobs share that directory, as before.")
        return shlex.quote(directory)

    def _stdin(self) -> str | None:
        """The shell's word for the file of `--input`."""
        option = self._options.get("input")
        if not option or not option.value:
            return None
        if "%" in option.value.replace("%a", ""):
            self.draft.note(str(option), "is left out, since it has another pattern than %a.")
            return None
        parts = (shlex.quote(part) if part else "" for part in option.value.split("%a"))
        return "${SLURM_ARRAY_TASK_ID}".join(parts)
