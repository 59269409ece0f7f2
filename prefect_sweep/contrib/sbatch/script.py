"""Splits an sbatch script into its interpreter, its directives and the rest, as sbatch does.

A directive is a line that starts with `#SBATCH` in its first column. sbatch stops looking for them
at the first line that is neither blank nor a comment.
"""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from prefect_sweep.core.errors import UsageError

_DIRECTIVE = re.compile(r"#(?:SBATCH|SLURM(?=\s+-))(.*)")
_LIKE_DIRECTIVE = re.compile(r"(?i)\s*#(SBATCH|PBS\b|BSUB\b)")
_ABOUT_DIRECTIVE = re.compile(r"\s*#.*SBATCH\s+-")  # as a rule, one that is commented out
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*\\?["']?([A-Za-z_][\w.-]*)""")
_PASTED = re.compile("[\u00a0\u2010-\u2015\u2018\u2019\u201c\u201d\u2212]")


@dataclass(frozen=True)
class Word:
    text: str
    line: int


@dataclass
class Script:
    interpreter: str | None = None  # what follows `#!`
    words: list[Word] = field(default_factory=list)  # of all directives
    body: str = ""  # without the `#!` line and the directives
    unread: list[tuple[str, str]] = field(default_factory=list)  # each line, and why it is not read


def split(text: str, path: Path) -> Script:
    """Raises UsageError for a directive that cannot be split into words."""
    script = Script()
    body: list[str] = []
    in_header = True
    quoted_until = None
    for number, line in enumerate(text.split("\n"), 1):
        directive = _DIRECTIVE.match(line)
        if line.strip().startswith("#!") and in_header and script.interpreter is None:
            script.interpreter = line.strip()[2:].strip()
        elif directive and in_header:
            script.words += [Word(word, number) for word in _words(directive[1], path, number)]
        elif _LIKE_DIRECTIVE.match(line) and not quoted_until:
            script.unread.append((line.strip(), _why_unread(line, in_header)))
        elif quoted_until or not _ABOUT_DIRECTIVE.match(line):
            body.append(line)
            in_header = in_header and line.strip()[:1] in ("", "#")
            quoted_until = _end_of_quotation(line, quoted_until)
    script.body = "\n".join(body).strip("\n") + "\n"
    if in_header:
        raise UsageError(f"{path} has no command to run")
    return script


def _words(text: str, path: Path, number: int) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.escapedquotes = "'\""  # unlike a shell, sbatch reads a backslash within single quotes
    try:
        words = list(lexer)
    except ValueError:
        message = "has a quote that is not closed, or ends in a backslash"
        raise UsageError(f"{path}:{number}: {message}") from None
    for word in words:
        if (pasted := _PASTED.search(word)) and not re.search(f"""["'].*{pasted[0]}""", text):
            raise UsageError(
                f"{path}:{number}: has a typographic dash, quote or space ({pasted[0]!a}), as "
                "pasted text can. Retype it."
            )
    return words


def _why_unread(line: str, in_header: bool) -> str:
    if "SBATCH" not in line.upper():
        return "is left out, since it is another scheduler's directive."
    if not in_header:
        return "is left out. sbatch ignores it too, since it comes after the first command."
    return "is left out. sbatch ignores it too, since the line does not start with `#SBATCH`."


def _end_of_quotation(line: str, awaited: str | None) -> str | None:
    """What ends the here-document or Python string that the next line lies in, if it lies in one.

    A directive in there belongs to another script, which this one writes.
    """
    for quotes in ('"""', "'''"):
        if line.count(quotes) % 2 and awaited in (None, quotes):
            return None if awaited else quotes
    if awaited:
        return None if line.strip() == awaited else awaited
    opened = _HERE_DOCUMENT.search(line)
    return opened[1] if opened and not line.lstrip().startswith("#") else None
