"""Reads the file that is to be imported, and tells what kind it is."""

import re
from enum import Enum, auto
from pathlib import Path

from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.lines import LINE_BREAK
from prefect_sweep.files.text import decode_text

_MOST_MEBIBYTES = 4  # as Slurm's default for a script


class Kind(Enum):
    SBATCH = auto()
    SUBMIT_FILE = auto()
    JOB_SUBMITTER = auto()


# The first pattern that the text matches decides. A script may write a submit file, and a config
# has an `executable` too, so the order matters.
_KINDS = (
    (r"\A\s*#!.*condor_submit", Kind.SUBMIT_FILE),
    (r"\A\s*#!|^#SBATCH", Kind.SBATCH),
    (r"^\[.+\]", Kind.JOB_SUBMITTER),
    (r"(?i)^[^\S\n]*(queue([^\S\n]+[^=\s].*)?[^\S\n]*$|executable[^\S\n]*=)", Kind.SUBMIT_FILE),
)
_SUFFIXES = {
    **dict.fromkeys([".sbatch", ".slurm", ".sh"], Kind.SBATCH),
    **dict.fromkeys([".sub", ".submit", ".condor", ".jdl"], Kind.SUBMIT_FILE),
}


def read_text(path: Path) -> str:
    """A file's text, with Unix line ends and without the Ctrl-Z that ends an old DOS file."""
    most = _MOST_MEBIBYTES * 2**20
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most:
        raise UsageError(f"{path} is larger than {_MOST_MEBIBYTES} MB, which `import` cannot take")
    text = decode_text(data, str(path))
    if "\0" in text:
        raise UsageError(f"{path} is not a text file")
    return LINE_BREAK.sub("\n", text).removesuffix("\x1a")


def kind_of(path: Path, text: str) -> Kind:
    """Tells a file's kind by its text, or else by its name."""
    if path.suffix == ".ini":
        return Kind.JOB_SUBMITTER
    for pattern, kind in _KINDS:
        if re.search(pattern, text, re.MULTILINE):
            return kind
    if path.suffix not in _SUFFIXES:
        raise UsageError(
            f"{path} is not a file that `import` knows. An sbatch script starts with `#!`, an "
            "HTCondor submit file has a `queue` statement, and a job_submitter config has a "
            "[section]."
        )
    return _SUFFIXES[path.suffix]


def submit_directories(path: Path) -> list[Path]:
    """Where a file may have been submitted from, and so where its relative paths may start."""
    return list(dict.fromkeys([path.absolute().parent.resolve(), Path.cwd()]))
