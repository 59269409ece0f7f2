"""Reads a job_submitter config file into typed options."""

import configparser
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from prefect_sweep.contrib.pylhc.literals import evaluate
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.switches import read_switch
from prefect_sweep.files.text import decode_text


@dataclass
class Options:
    """The options of job_submitter, with its own names and defaults."""

    mask: str = ""
    working_directory: str = ""
    replace_dict: dict[str, Any] = field(default_factory=dict)
    executable: str = "madx"
    script_arguments: dict[str, Any] = field(default_factory=dict)
    script_extension: str | None = None
    jobid_mask: str | None = None
    job_output_dir: str = "Outputdata"
    check_files: list[str] = field(default_factory=list)
    jobflavour: str = "workday"
    htc_arguments: dict[str, Any] = field(default_factory=dict)
    output_destination: str | None = None
    ssh: str | None = None
    run_local: bool = False
    num_processes: int = 4
    dryrun: bool = False
    resume_jobs: bool = False
    append_jobs: bool = False


def _mapping(text: str) -> dict[str, Any]:
    if not isinstance(found := evaluate(text), dict):
        raise ValueError("must be a dictionary, as in {'A': [1, 2]}")
    return {str(key): value for key, value in found.items()}


def _texts(text: str) -> list[str]:
    found = evaluate(text) if text.startswith(("[", "(")) else [text]
    return [str(item) for item in (found if isinstance(found, list | tuple) else [found])]


def _switch(text: str) -> bool:
    """Reads a boolean option. Python's `None` counts as false."""
    if text.lower() == "none":
        return False
    switch = read_switch(text, digits=True)
    if switch is None:
        raise ValueError("must be True or False")
    return switch


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ValueError("must be a whole number of 1 or more")
    return int(text)


def _text(text: str) -> str:
    """A value without the pair of quotes around it, and without a comment after those.

    job_submitter strips every quote at either end, which would cut a command's own off.
    """
    if quoted := re.fullmatch(r"""("[^"]*"|'[^']*')\s+[#;].*""", text):  # and a comment
        text = quoted[1]
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _without_comment(text: str) -> str:
    """A plain value without a `#` comment after it. In a command, that would swallow the rest."""
    value = re.split(r"\s#", text, maxsplit=1)[0]
    is_plain = "\n" not in text and "'" not in value and '"' not in value
    return value.rstrip() if is_plain else text


_READERS: Mapping[str, Callable[[str], object]] = {
    **dict.fromkeys(["replace_dict", "script_arguments", "htc_arguments"], _mapping),
    **dict.fromkeys(["run_local", "dryrun", "resume_jobs", "append_jobs"], _switch),
    "check_files": _texts,
    "num_processes": _count,
}


def _read_option(name: str, text: str) -> object:
    if "\N{NO-BREAK SPACE}" in text:
        raise ValueError("has a no-break space, as pasted text can; retype the spaces")
    return _READERS.get(name, str)(_text(text))


def _value(parser: configparser.ConfigParser, section: str, name: str) -> str:
    """An option's text. job_submitter needs `%%` for a mask's `%`, but a single one will do."""
    try:
        return parser.get(section, name)
    except configparser.InterpolationError:
        return parser.get(section, name, raw=True).replace("%%", "%")


def _stated(name: str, text: str) -> str:
    """An option's text without its comment, or "" for Python's `None`."""
    if name != "mask":  # a mask is shell text, in which `#` has its own rules
        text = _without_comment(text)
    return "" if _text(text) == "None" else text


def read(path: Path, section: str | None) -> tuple[Options, list[str]]:
    """Reads a config file. Returns its options, and the keys that job_submitter does not have."""
    parser = configparser.ConfigParser()
    try:
        text = decode_text(path.read_bytes(), str(path)).replace("\x1a", "")
        parser.read_string(text.replace("\r\n", "\n").replace("\r", "\n"), str(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except configparser.Error as error:
        raise UsageError(f"{path} is not a config file: {' '.join(str(error).split())}") from None
    sections = parser.sections()
    if (section and not parser.has_section(section)) or (not section and len(sections) > 1):
        raise UsageError(f"{path}: choose a section with --section: {', '.join(sections)}")
    section = section or next(iter(sections), "DEFAULT")
    given = {
        name: _stated(name, _value(parser, section, name))
        for name, _ in parser.items(section, raw=True)
    }
    known = {option.name for option in fields(Options)}
    values = {}
    for name, value in given.items():
        if name in known and (value or name == "executable"):
            try:
                values[name] = _read_option(name, value)
            except ValueError as error:
                raise UsageError(f"{path}: {name}: {error}") from None
    for name in ("mask", "working_directory", "replace_dict"):
        if not values.get(name):
            raise UsageError(f"{path}: `{name}` is missing, so this is no job_submitter config")
    return Options(**values), sorted(given.keys() - known)  # type: ignore[arg-type]
