"""Decides which of the files in a submit directory a job needs.

A scheduler starts a script in the directory that it was submitted from, where it sees everything.
Our jobs each have a directory of their own, and see only their `inputs`. So the script is searched
for the names of files, and so is each text file that it names. A file that is missed makes the job
fail, while one too many only costs a copy, so a doubtful one is taken.
"""

import glob
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from prefect_sweep.contrib.importing import mentions
from prefect_sweep.contrib.importing.draft import Draft, literal
from prefect_sweep.contrib.importing.mentions import INDEX, Mention

_PROGRAMS = {".py", ".r", ".jl", ".m", ".pl", ".c", ".h", ".cc", ".cpp", ".hpp", ".cu", ".f90"}
_MOST_SEARCHED, _LARGEST_SEARCHED = 200, 2**20
_MOST_COPIED_BYTES, _MOST_COPIED_FILES = 100 * 2**20, 5000
_MOST_FROM_ONE_DIRECTORY = 20


class JobFiles:
    """What some scripts need from `root`. All paths are relative to it."""

    def __init__(self, root: Path, imported: Path, indices: Sequence[str] = ()) -> None:
        """`imported` is the file being imported, and `indices` are those of its job array."""
        self.root = root
        self.needed: dict[str, list[str]] = {}  # each pattern, with the paths that it matches
        self.texts: list[str] = []  # of the files that were searched
        self._indices = indices
        self._searched = {imported.resolve()}
        self._imported = imported.resolve()
        self._seen: set[str] = set()
        self._directories: set[str] = set()
        self._written: list[str] = []
        self._outside: list[str] = []

    def search(self, found: Iterable[Mention], beside: str = ".") -> None:
        """Takes the mentions of one text. `beside` is the directory of the file that holds it."""
        for mention in found:
            if _could_be_path(mention.pattern):
                for directory in dict.fromkeys([".", beside]):
                    pattern = os.path.normpath(os.path.join(directory, mention.pattern))
                    if pattern not in self._seen:
                        self._seen.add(pattern)
                        self._take(pattern, mention.is_written)

    def search_file(self, path: Path) -> None:
        """Searches a file, unless it is large or no text."""
        if path.resolve() in self._searched or len(self._searched) > _MOST_SEARCHED:
            return
        self._searched.add(path.resolve())
        with suppress(OSError, UnicodeDecodeError):
            if path.is_file() and path.stat().st_size <= _LARGEST_SEARCHED:
                text = path.read_text(encoding="utf-8")
                self.texts.append(text)
                find = mentions.in_program if _is_program(path) else mentions.in_shell
                self.search(find(text), os.path.relpath(path.parent, self.root))

    def _take(self, pattern: str, is_written: bool) -> None:
        paths = self._matches(pattern)
        if pattern.partition("/")[0] == "..":
            if paths:
                self._outside.append(pattern)
            else:  # the script may have changed to a directory below the root
                self.search([Mention(pattern.removeprefix("../"), is_written)])
        elif is_written or not paths:
            self._keep_directory(pattern)
            if not all(_is_empty_directory(self.root / path) for path in paths):
                self._written.append(pattern)
        elif environment := self._environment_of(paths[0]):
            self.needed[environment] = [environment]
        else:
            self.needed[pattern] = paths
            self._search_matches(pattern, paths)

    def _matches(self, pattern: str) -> list[str]:
        wild = "*".join(map(glob.escape, re.split(f"[*{INDEX}]+", pattern)))
        paths = sorted(glob.glob(wild, root_dir=self.root))
        if wild != pattern:  # the imported file has become the spec, so a glob does not mean it
            paths = [path for path in paths if self.root / path != self._imported]
        return [path for path in paths if os.path.exists(self.root / path)]  # a link may dangle

    def _search_matches(self, pattern: str, paths: list[str]) -> None:
        """Searches a file that is named, and the code among those of a glob or a directory."""
        for name in paths[:_MOST_SEARCHED]:
            path = self.root / name
            if path.is_dir():
                for module in sorted(path.glob("*.py")):
                    self.search_file(module)
            elif name == pattern or _is_program(path) or path.suffix == ".sh":
                self.search_file(path)

    def _keep_directory(self, pattern: str) -> None:
        """Notes the existing directory that a file is to be written in."""
        for path in (Path(pattern), *Path(pattern).parents[:-1]):
            if os.path.isdir(self.root / path):
                self._directories.add(str(path))
                return

    def _environment_of(self, name: str) -> str | None:
        """The virtualenv or conda environment that holds a path. It works only where it lies."""
        for path in (*Path(name).parents[:-1], Path(name)):
            if any(
                os.path.exists(self.root / path / mark) for mark in ("pyvenv.cfg", "conda-meta")
            ):
                return str(path)
        return None

    def add_to(self, draft: Draft, spec: Path, index: str = "") -> None:
        """Adds the `inputs`, and a `setup` that makes the directories which jobs write in.

        `spec` is the file to be written, and `index` the placeholder for the array's index.
        """
        needed = _without_nested(_by_directory(self.needed))
        for pattern, paths in needed.items():
            is_each_tasks = self._is_one_for_each_task(pattern, paths)
            groups = [[path] for path in paths] if is_each_tasks else [paths]
            link = any(is_large([self.root / path for path in group]) for group in groups)
            link = link or bool(self._environment_of(paths[0]))
            names = [literal(pattern.replace(INDEX, "*"))]
            if is_each_tasks:
                names = [index.join(map(literal, pattern.split(INDEX)))]
            elif spec.parent != self.root or self._takes_in_more(names[0], spec):
                names = [literal(path) for path in paths]  # `as` cannot rename a glob's matches
            for name in names:
                draft.add(
                    "inputs", _input_item(f"{literal(str(self.root))}/{name}", name, spec, link)
                )
            if link:
                draft.note(_shown(pattern), "is linked and not copied, so the nodes must see it.")
        present = {str(path) for name in needed for path in (name, *Path(name).parents)}
        if directories := sorted(self._directories - present):
            draft.add("setup", literal(shlex.join(["mkdir", "-p", "--", *directories])))
        for pattern in self._written:
            draft.note(_shown(pattern), "is not among the `inputs`, since jobs seem to write it.")
        for pattern in self._outside:
            draft.note(
                _shown(pattern),
                "jobs will not find it, since each has a directory of its own. Write it as "
                f"{_shown(os.path.normpath(self.root / pattern))}.",
            )

    def _takes_in_more(self, wild: str, spec: Path) -> bool:
        """Whether a glob matches the spec or the imported file, which no job needs."""
        return spec.match(wild) or self._imported.match(wild)

    def _is_one_for_each_task(self, pattern: str, paths: list[str]) -> bool:
        if INDEX not in pattern or not self._indices:
            return False
        return {pattern.replace(INDEX, index) for index in self._indices} <= set(paths)


def _input_item(path: str, name: str, spec: Path, link: bool = False) -> str | dict[str, object]:
    """The item of `inputs` by which an absolute path appears in a job's directory as `name`."""
    base = literal(str(spec.parent))
    appears_as = os.path.basename(path)
    if Path(path).is_relative_to(base):
        path = appears_as = os.path.relpath(path, base)
    item: dict[str, object] = {"path": path}
    if name != appears_as:
        item["as"] = name
    if link:
        item["link"] = True
    return item if len(item) > 1 else path


def _could_be_path(pattern: str) -> bool:
    """Whether a word is a relative path, with enough left of it besides its variables."""
    if len(pattern) > 1000 or pattern.startswith(("/", "~", "*/")):
        return False
    if "*" in pattern and "." not in pattern.removeprefix("./") and "/" not in pattern:
        return bool(re.search(r"\w{3}", pattern))
    return bool(re.search(rf"[^\W_]|{INDEX}/", pattern))


def _is_empty_directory(path: Path) -> bool:
    with suppress(OSError):
        return not os.listdir(path)
    return False


def _is_program(path: Path) -> bool:
    return path.suffix.lower() in _PROGRAMS


def _shown(pattern: str) -> str:
    return pattern.replace(INDEX, "*")


def _by_directory(needed: dict[str, list[str]]) -> dict[str, list[str]]:
    """Adds each directory from which many files are named, to stand for them."""
    counts = Counter(
        pattern.partition("/")[0] for pattern, paths in needed.items() if pattern in paths
    )
    return needed | {top: [top] for top, n in counts.items() if n > _MOST_FROM_ONE_DIRECTORY}


def _without_nested(needed: dict[str, list[str]]) -> dict[str, list[str]]:
    """Leaves out what a glob matches too, or what lies in a directory that is needed whole."""
    for_all = {pattern: paths for pattern, paths in needed.items() if INDEX not in pattern}
    whole = {path for paths in for_all.values() for path in paths}
    matched = {path for pattern, paths in for_all.items() for path in paths if path != pattern}
    return {
        pattern: paths
        for pattern, paths in needed.items()
        if pattern not in matched and whole.isdisjoint(map(str, Path(pattern).parents))
    }


def is_large(paths: list[Path]) -> bool:
    """Whether these files and directories are too much to copy for every job."""
    size = files = 0
    left = list(paths)
    while left and size <= _MOST_COPIED_BYTES and files <= _MOST_COPIED_FILES:
        path = left.pop()
        files += 1
        with suppress(OSError):
            size += path.stat().st_size
            if path.is_dir():
                left += path.iterdir()
    return size > _MOST_COPIED_BYTES or files > _MOST_COPIED_FILES
