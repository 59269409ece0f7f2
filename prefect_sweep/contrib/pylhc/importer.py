"""Turns job_submitter's options into a spec, and says what could not be carried over."""

import glob
import json
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect_sweep.backends.htcondor.options import option_name
from prefect_sweep.contrib.importing.draft import literal
from prefect_sweep.contrib.pylhc.config import Options
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.placeholders.render import PERCENT
from prefect_sweep.service import job_folders

_LINTRACK = "/afs/cern.ch/eng/sl/lintrack"
# The names that job_submitter resolves at CERN, each with the extension of its scripts.
_PROGRAMS = {
    "madx": ("/afs/cern.ch/user/m/mad/bin/madx", ".madx"),
    "python3": (f"{_LINTRACK}/omc_python3/bin/python", ".py"),
    "python2": (f"{_LINTRACK}/miniconda2/bin/python", ".py"),
}
_RETRIES = 3


class Import:
    """The import of one config. `spec` gives the spec, and `notes` then says what differs."""

    def __init__(self, options: Options, config: Path, spec: Path) -> None:
        """`config` is the file that the options came from, and `spec` the one to be written."""
        self._options = options
        self._config = config
        self._spec_directory = spec.absolute().parent
        self.notes: list[str] = []
        self._mask_file = self._find(options.mask)
        self._workdir = (
            self._find(options.working_directory, os.path.isdir)
            or Path(options.working_directory).absolute()
        )
        self._values = self._parameters()

    def _find(self, text: str, exists: Callable[[Path], bool] = os.path.isfile) -> Path | None:
        """Looks for a path from the current directory, as job_submitter does, then the config's."""
        candidates = (Path(text).absolute(), self._config.absolute().parent / text)
        return next(filter(exists, candidates), None)

    def _from_spec(self, path: Path) -> str:
        """A path as the spec gives it: relative if it lies below the spec's directory."""
        return str(
            path.relative_to(self._spec_directory)
            if path.is_relative_to(self._spec_directory)
            else path
        )

    def _names_in_mask(self) -> set[str]:
        """The names of the `%(NAME)s` in the mask, which is a file or the option's own text."""
        file = self._mask_file
        mask = self._options.mask
        if file:
            data = file.read_bytes()
            mask = data.decode(json.detect_encoding(data), "replace")
        if names := {match[1] for match in PERCENT.finditer(mask) if match[1]}:
            return names
        if file:
            raise UsageError(f"mask: {file} holds no %(NAME)s")
        raise UsageError(f"mask: `{mask}` is neither a file here nor text with a %(NAME)s")

    def _parameters(self) -> dict[str, list[str]]:
        """The distinct values of each key of `replace_dict` that the mask uses."""
        options = self._options
        used = self._names_in_mask()
        if missing := used - options.replace_dict.keys():
            raise UsageError(f"mask: it uses `{min(missing)}`, which is not in replace_dict")
        found = {}
        for name, given in options.replace_dict.items():
            values = given if isinstance(given, list | tuple | range) else [given]
            if name not in used:
                self.notes.append(
                    f"replace_dict: `{name}` is left out, as job_submitter does, since the mask "
                    "does not use it."
                )
            elif isinstance(values, range) and values[10**6 :]:
                raise UsageError(f"replace_dict: `{name}` has more than a million values")
            else:
                found[name] = list(dict.fromkeys(map(str, values)))
                if len(found[name]) < len(values):
                    self.notes.append(
                        f"replace_dict: `{name}` repeats a value, which now runs once; see "
                        "`repeats`."
                    )
        return found

    def spec(self) -> dict[str, Any]:
        """The data of a spec that runs the same jobs. Call it once, since it adds to `notes`."""
        options = self._options
        output = options.job_output_dir
        spec: dict[str, Any] = {"parameters": self._values}
        if finished := self._finished():
            spec["exclude"] = finished
        program, extension = _PROGRAMS.get(options.executable, (options.executable, None))
        if extension and not os.path.exists(program):
            self.notes.append(
                f"executable: `{options.executable}` is taken from PATH, since {program} is not "
                "here."
            )
            program = options.executable
        if file := self._mask_file:
            suffix = options.script_extension or extension or file.suffix
            if suffix and not suffix.startswith("."):
                suffix = f".{suffix}"
            script = Path(file.stem).stem + suffix
            spec["inputs"] = [{"path": self._from_spec(file), "template": "percent", "as": script}]
            main = literal(shlex.quote(f"./{script}"))
            if not program and not os.access(file, os.X_OK):
                self.notes.append(
                    f"executable: there is none, so the mask itself is run; `chmod +x {file}`."
                )
        else:
            main = self._placeholders(options.mask, in_shell=True)
        arguments = (literal(f"{key} {value}") for key, value in options.script_arguments.items())
        spec["setup"] = [literal(f"mkdir -p {shlex.quote(output)}")]
        spec["command"] = " ".join(word for word in (literal(program), main, *arguments) if word)
        folder = glob.escape(output)
        outputs = [folder, *(f"{folder}/{pattern}" for pattern in options.check_files)]
        spec["outputs"] = [literal(pattern) for pattern in outputs]
        if destination := options.output_destination:
            spec["destination"] = (
                destination if "://" in destination else os.path.abspath(destination)
            )
            self.notes.append(
                "output_destination: jobs have other folders there than Job.<id>; the column "
                "DestDirectory of Jobs.tfs names them."
            )
        spec["job_folders"] = {"directory": self._from_spec(self._workdir)}
        if options.jobid_mask:
            spec["job_folders"]["id"] = self._placeholders(options.jobid_mask, in_shell=False)
        if options.dryrun:
            self.notes.append("dryrun: is no part of a spec; run it with --dry-run.")
        return spec | (self._local() if options.run_local else self._htcondor())

    def _placeholders(self, text: str, in_shell: bool) -> str:
        """Rewrites each `%(NAME)s` as `{{ NAME }}`. `in_shell` says that the text is a command."""
        parts = []
        position = 0
        for match in PERCENT.finditer(text):
            name, form = match.groups()
            parts.append(literal(text[position : match.start()]))
            position = match.end()
            if not name:
                parts.append("%")
                continue
            # job_submitter pastes a value into the shell's text, where it may be several words.
            pasted = in_shell and not all(
                re.fullmatch(r"[\w@%+=:,./-]+", value) for value in self._values.get(name, ())
            )
            if pasted:
                self.notes.append(
                    f"mask: the values of `{name}` are shell code there, so it has `| raw`."
                )
            expression = name if form == "s" else f'"%{form}" | format({name})'
            if pasted:
                expression += " | raw"
            parts.append("{{ " + expression + " }}")
        return "".join([*parts, literal(text[position:])])

    def _finished(self) -> list[dict[str, str]]:
        """The points that job_submitter has done already, and would not do again."""
        options = self._options
        if not (options.resume_jobs or options.append_jobs):
            return []
        finished = []
        for row in job_folders.read_table(self._workdir):
            if job_folders.is_unsuccessful(row):  # it may have left some outputs all the same
                continue
            output = Path(
                row.get("DestDirectory") or self._workdir / f"Job.{row['JobId']}",
                options.job_output_dir,
            )
            if all(any(output.glob(pattern)) for pattern in ("*", *options.check_files)):
                with suppress(KeyError, StopIteration):
                    finished.append(
                        {
                            name: _matching_value(row[name], values)
                            for name, values in self._values.items()
                        }
                    )
        name = "resume_jobs" if options.resume_jobs else "append_jobs"
        self.notes.append(
            f"{name}: `run` always does only what is missing. `exclude` lists the "
            f"{len(finished):,} that job_submitter has finished."
        )
        return finished

    def _local(self) -> dict[str, Any]:
        """The spec's keys for `run_local`."""
        for name in ("htc_arguments", "ssh"):
            if getattr(self._options, name):
                self.notes.append(f"{name}: is left out, since run_local is set.")
        return {"backend": {"type": "local", "slots": self._options.num_processes}}

    def _htcondor(self) -> dict[str, Any]:
        """The spec's keys for HTCondor, with those of `htc_arguments` that we can pass on."""
        given = dict(self._options.htc_arguments)
        native = {}
        retries = given.pop("max_retries", _RETRIES)
        for name, value in given.items():
            try:
                key = "+AccountingGroup" if name == "accounting_group" else name
                option_name(key)
                if "$(" in str(value):
                    raise ValueError("HTCondor's macros are not expanded; use a placeholder")
                native[key] = literal(str(value))
            except ValueError as error:
                self.notes.append(f"htc_arguments: `{name}` is left out: {error}.")
        backend = {"type": "htcondor", "flavour": self._options.jobflavour}
        backend_keys = {"options": native, "ssh": self._options.ssh}
        return {
            "retries": retries,
            "backend": backend | {k: v for k, v in backend_keys.items() if v},
        }


def _matching_value(cell: object, values: list[str]) -> str:
    """The value that a cell of Jobs.tfs stands for. Raises StopIteration if there is none."""
    return next(value for value in values if job_folders.key_of(value) == job_folders.key_of(cell))
