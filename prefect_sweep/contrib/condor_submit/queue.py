"""Reads a `queue` statement, and lists its items. A wrong one raises ValueError."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from prefect_sweep.contrib.condor_submit.macros import number
from prefect_sweep.contrib.importing.draft import Draft
from prefect_sweep.contrib.importing.source import read_text

_KEYWORD = re.compile(r"(?i)(?:^|\s)(in|from|matching)(?=[\s(\[]|$)")
_NAMES = re.compile(r"(?:^|(?<=\s))[A-Za-z_][\w\s,]*$")
_SLICE = re.compile(r"\[\s*(-?[0-9]*)\s*:\s*(-?[0-9]*)\s*(?::\s*([0-9]*)\s*)?\]")
_FIELD_SEPARATOR = re.compile(r"[ \t]*,[ \t]*|[ \t]+")


@dataclass(frozen=True)
class Queue:
    """`count` jobs for each item. An item has its index in the list, and a value for each name."""

    count: int
    items: list[tuple[int, dict[str, str]]]
    glob: str | None = None  # if the items are exactly what it matches


def read(statement: str, directory: Path, draft: Draft) -> Queue:
    """Reads what follows the word `queue`, with the lines of a list in brackets."""
    first_line = statement.partition("\n")[0]
    keyword = _KEYWORD.search(first_line)
    if not keyword:
        return Queue(_count(statement), [(0, {})])
    before, rest = statement[: keyword.start()], statement[keyword.end() :].strip()
    named = _NAMES.search(before)
    names = re.findall(r"\w+", named[0].lower()) if named else ["item"]
    count = _count(before[: named.start()] if named else before)
    only = ""
    if keyword[1].lower() == "matching" and (kind := re.match(r"(?i)(file|dir|any)s?\s+", rest)):
        only, rest = kind[1].lower(), rest[kind.end() :]
    wanted = slice(None)
    if sliced := _SLICE.match(rest):
        wanted = slice(*(int(end) if end else None for end in sliced.groups()))
        rest = rest[sliced.end() :].strip()
    rows = _rows(keyword[1].lower(), rest, directory, draft)
    whole_glob = None
    if keyword[1].lower() == "matching":
        patterns, rows = rows, _matching(rows, only, directory)
        if len(patterns) == 1 and not sliced and rows == _matching(patterns, "", directory):
            whole_glob = patterns[0]
    items = [(index, _fields(row, names)) for index, row in enumerate(rows)][wanted]
    if not items:
        draft.note(f"queue {first_line}", "gives no job.")
    return Queue(count, items, whole_glob)


def _count(text: str) -> int:
    try:
        count = number(text) if text.strip() else 1
    except ValueError:
        count = -1
    if not isinstance(count, int) or count < 0:
        raise ValueError(
            "write `queue N`, `queue NAME in (A, B)`, `queue NAMES from FILE` or "
            "`queue NAME matching GLOB`"
        )
    return count


def _rows(keyword: str, text: str, directory: Path, draft: Draft) -> list[str]:
    """The lines after `from`, or the words after `in` or `matching`."""
    in_brackets = text.startswith("(")
    if in_brackets:
        if not text.endswith(")"):
            raise ValueError("its list has no `)` to close it")
        text = text[1:-1]
    if keyword != "from":
        return re.findall(r"[^ \t\n,]+", text)
    if not in_brackets:
        text = _items_file(text, directory, draft)
    return [line.strip() for line in text.split("\n") if line.strip()]


def _items_file(name: str, directory: Path, draft: Draft) -> str:
    if name.endswith("|") or name == "-":
        raise ValueError(
            "`import` runs no command and reads no standard input. Save the items in a file, and "
            "name that after `from`"
        )
    text, comments = re.subn(r"(?m)^[ \t]*#.*", "", read_text(directory / name))
    draft.note(name, "its items are now in the spec, so later changes to the file do not count.")
    if comments:
        draft.note(name, "its lines that start with # are left out. HTCondor runs a job for each.")
    return text


def _matching(patterns: list[str], only: str, directory: Path) -> list[str]:
    """The paths that the globs match. As in HTCondor, a directory's ends in a slash."""
    paths = []
    for pattern in patterns:
        for path in sorted(glob.glob(pattern, root_dir=directory)):
            is_directory = os.path.isdir(directory / path)
            if is_directory and only != "file":
                paths.append(path.rstrip("/") + "/")
            elif not is_directory and only != "dir":
                paths.append(path)
    return list(dict.fromkeys(paths))


def _fields(row: str, names: list[str]) -> dict[str, str]:
    """Splits a row at commas and spaces. The last name gets all the rest."""
    fields = _FIELD_SEPARATOR.split(row, len(names) - 1) if len(names) > 1 else [row]
    return dict.fromkeys(names, "") | dict(zip(names, fields, strict=False))
