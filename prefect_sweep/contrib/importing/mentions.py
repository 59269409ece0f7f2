"""Finds the words of a script that may be paths. Nothing is run, so all of it is a guess.

A word becomes a glob: a variable whose value is not known turns into `*`, and the array's index
into `INDEX`. Most words are no paths at all. `job_files.py` keeps those that name something.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

INDEX = "\0"

_SUBMIT_DIRECTORY = re.compile(r"\$\(pwd\)|`pwd`|\$PWD\b|\$\{PWD\}")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^{}$]*))?\}|\$\{[^{}]*\}|\$\(\([^()]*\)\)")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
# The shell's other wildcards, its lists in braces, and the fields of printf.
_WILDCARD = re.compile(r"\?|\[[\w!^-]+\]|\{[\w.,-]+\}|%[0-9.]*[sdif]")
_ASSIGNMENT = re.compile(r"""\s*(export\s+)?(\w+)=("[^"`(]*"|'[^']*'|[^\s"'`(;]*)\s*""")
_ASSIGNED_NAME = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)=", re.MULTILINE)
_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""")
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'\\;|&<>()`])+|>""")
_SEPARATORS = re.compile(r"""[\s"'=,;:|&<>()\[\]{}`@]+""")
# The word after one of these is something that the script makes.
_BEFORE_OUTPUT = re.compile(r">|-o|--?out[\w-]*|tee|touch|mkdir")
# The files that a program finds by itself, or by a name without its extension.
_IMPLIED = {
    "make": ("Makefile", "makefile"),
    "matlab": ("*.m",),
    "octave": ("*.m",),
    "java": ("*.class",),
}
_STRING = re.compile(r"""("[^"\n]*"|'[^'\n]*')""")
_FORMAT_FIELD = re.compile(r"\{[^{}]*\}|%[0-9.]*[sdif]|\$\w+")
_WRITING_CALL = re.compile(r"(save\w*|to_\w+|makedirs|mkdir|write\.\w+)\(\s*f?\Z")
_WRITING_MODE = re.compile(r"""\s*,\s*(mode\s*=\s*)?["'][wax]b?["']""")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+\.?(\w+)|import[ \t]+([\w., ]+))", re.MULTILINE)


@dataclass(frozen=True)
class Mention:
    pattern: str
    is_written: bool = False


def in_shell(text: str) -> Iterator[Mention]:
    """The mentions in a shell script. It suits a makefile, a config or a list of files too."""
    lines = text.splitlines()
    variables = {"SLURM_SUBMIT_DIR": ".", "PWD": ".", "SLURM_ARRAY_TASK_ID": INDEX}
    # A variable that is set twice, as in branches or a loop, may have either value at any use.
    assignments = Counter(_ASSIGNED_NAME.findall(text))
    last_use = {
        match[1] or match[2]: number
        for number, line in enumerate(lines)
        for match in _VARIABLE.finditer(line)
    }
    for number, written in enumerate(lines):
        line = _COMMENT.sub(lambda match: match[1] or "", written)
        line = _SUBMIT_DIRECTORY.sub(".", line)
        for _ in range(2):  # one may lie inside another, as in ${NAMES[${INDEX}]}
            line = _VARIABLE.sub(lambda match: _value(match, variables), line)
        if assigned := _ASSIGNMENT.fullmatch(line):
            exported, name, value = assigned.groups()
            is_clear = assignments[name] == 1 and len(value) < 1000
            variables[name] = value.strip("\"'") if is_clear else "*"
            if is_clear and last_use.get(name, 0) > number and not exported:
                continue  # its uses tell whether it is read or written
        # A substitution is a part of the word around it, and also a command with words of its own.
        for reading in dict.fromkeys([_SUBSTITUTION.sub("*", line), line]):
            yield from _in_command(_WORD.findall(reading))


def _value(variable: re.Match[str], known: dict[str, str]) -> str:
    return known.get(variable[1] or variable[2]) or variable[3] or "*"


def _in_command(words: list[str]) -> Iterator[Mention]:
    before = ""
    for quoted in words:
        word = re.sub(r"""\\(.)|["']""", r"\1", quoted)
        is_written = bool(_BEFORE_OUTPUT.fullmatch(before) or re.match(r"--?out[\w-]*=", word))
        for part in dict.fromkeys([word, *_SEPARATORS.split(_WILDCARD.sub("*", word))]):
            yield Mention(part, is_written)
        if before == "-m":
            yield from _module(word)
        yield from map(Mention, _IMPLIED.get(word, ()))
        if not (before in ("mkdir", "tee") and word.startswith("-")):
            before = word


def in_program(text: str) -> Iterator[Mention]:
    """The mentions in Python, R, C and the like: their strings, and the modules they import."""
    for match in _STRING.finditer(text):
        string = _FORMAT_FIELD.sub("*", match[0][1:-1])
        before = text[max(0, match.start() - 40) : match.start()]
        is_written = bool(_WRITING_CALL.search(before) or _WRITING_MODE.match(text, match.end()))
        yield Mention(string, is_written)
        for word in _SEPARATORS.split(string):
            if "." in word or "/" in word:
                yield Mention(word, is_written)
    for package, modules in _IMPORT.findall(text):
        for module in (package or modules).split(","):
            yield from _module(module)


def _module(name: str) -> Iterator[Mention]:
    if top := re.search(r"\w+", name):
        yield from map(Mention, (top[0], f"{top[0]}.py"))
