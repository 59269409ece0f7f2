"""Finds the user's own code around a spec's `function`, so that a change to it runs jobs again.

That is the code and data of the function's top-level package, and of each module or package that
it imports from a directory of the user's own: a checkout, an editable install, `PYTHONPATH`.
Python's library and other installed packages are left out, as a compiler is for a command.

Nothing is imported. Import statements are found in the text, so one that is computed at run time
goes unnoticed.
"""

import hashlib
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from prefect_sweep.files.input_files import InputFile, fingerprint
from prefect_sweep.planning import function_source

_IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_CODE = (".py", ".so", ".pyd")
_NEVER_READ = (".pyc", ".log", ".md", ".rst", ".ipynb")
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class OwnCode:
    """The digest of the user's code around a function, and when that code last changed.

    It leaves out the function's own module, or its whole package if that is an input, since those
    are in a job's digest already.
    """

    digest: str
    changed_at: float  # the latest time of change among them
    module_changed_at: float
    hashes: dict[str, str]  # of each file, by its name for a message


def find(
    function: str, spec_file: Path | None, python_path: str, skip: Collection[Path]
) -> OwnCode | None:
    """Finds and digests the user's code around a function. It is None if there is none.

    `python_path` is the job's own PYTHONPATH, and `skip` holds the directories that we write.
    """
    top = function.partition(":")[0].partition(".")[0]
    search = _Search(spec_file, python_path, skip)
    if beside := function_source.beside(function, spec_file.parent if spec_file else Path.cwd()):
        module = beside
        files = search.files_of(top, [beside])
        digested_elsewhere = set(files)
    elif top not in sys.stdlib_module_names and (locations := search.locations(top)):
        installed = function_source.installed_file(function)  # which has a digest of its own
        module = installed or locations[0]
        files = search.files_of(top, locations)
        digested_elsewhere = {name for name, path in files.items() if path == installed}
    else:
        return None
    imported = {name for file in files.values() for name in _imported_by(file)}
    search.add_modules(imported, files, {top, "prefect_sweep"})
    if not (others := sorted(files.keys() - digested_elsewhere)):
        return None
    latest = max(files[name].stat().st_mtime for name in others)
    digest, hashes = _digest({name: files[name] for name in others})
    return OwnCode(digest, latest, module.stat().st_mtime, hashes)


def _digest(files: Mapping[str, Path]) -> tuple[str, dict[str, str]]:
    """The digest of all the files, and a short hash of each by its name for a message."""
    whole = hashlib.sha256()
    hashes = {}
    for name in sorted(files):
        content = fingerprint(InputFile(Path(name), files[name]))
        whole.update(os.fsencode(f"{name}\0{content}\0"))
        hashes[f"the function's file `{name}`"] = content[:12]
    return whole.hexdigest()[:16], hashes


class NeededCode(NamedTuple):
    """The user's own modules that pickled objects need."""

    shipped: list[InputFile]  # those that a node would not find, and so gets as inputs
    digest: str | None  # of the others
    hashes: dict[str, str]  # of each of those, by its name for a message

    def added_to(self, inputs: list[InputFile]) -> list[InputFile]:
        """These inputs, and the shipped files that are not among them."""
        if not self.shipped:
            return inputs
        by_name = {entry.name: entry for entry in (*self.shipped, *inputs)}
        return [by_name[name] for name in sorted(by_name)]


def needed_by_pickles(
    modules: Collection[str], function: object, same_python: bool, skip: Collection[Path]
) -> NeededCode:
    """Finds the user's own among these top-level modules, and among all that those import.

    The package of the `function` itself counts even if it is installed. `same_python` says whether
    the nodes run this very Python, and so find what is installed for it.
    """
    search = _Search(None, "", skip, with_script_directory=True)
    files: dict[str, Path] = {}
    search.add_modules(modules, files, {"prefect_sweep"})
    tops = {name: re.split("[./]", name)[0] for name in files}
    missing = {
        top
        for top in set(tops.values())
        if not (same_python and _is_installed(top, *search.locations(top)))
    }
    shipped = [
        InputFile(Path(name), file) for name, file in sorted(files.items()) if tops[name] in missing
    ]
    for entry in shipped:
        del files[str(entry.name)]
    top = package_of(function)
    if top in modules and top not in {*tops.values(), *sys.stdlib_module_names, "prefect_sweep"}:
        files |= search.files_of(top, search.locations(top))
    digest, hashes = _digest(files)
    return NeededCode(shipped, digest if files else None, hashes)


def package_of(function: object) -> str:
    """The top-level name of the module of a function, or of the one that it wraps."""
    inner = getattr(function, "func" if isinstance(function, partial) else "__wrapped__", None)
    if inner is not None:
        return package_of(inner)
    return (getattr(function, "__module__", None) or "").partition(".")[0]


@cache
def _is_installed(top: str, *locations: Path) -> bool:
    """Whether this Python finds that very module without its script, directory or PYTHONPATH.

    It may find another of the same name, such as a release of the package that is being edited.
    """
    asking = (
        "import sys, importlib.util as u; found = u.find_spec(sys.argv[1]);"
        "print(*(found.submodule_search_locations or [found.origin]), sep='\\n')"
    )
    done = subprocess.run([sys.executable, "-I", "-c", asking, top], capture_output=True)
    found = {Path(os.fsdecode(line)).resolve() for line in done.stdout.splitlines()}
    return found >= {location.resolve() for location in locations}


class _Search:
    """Finds modules as a job would: on the job's PYTHONPATH first, then on this Python's path."""

    def __init__(
        self,
        spec_file: Path | None,
        python_path: str,
        skip: Collection[Path],
        with_script_directory: bool = False,
    ) -> None:
        self._with_script_directory = with_script_directory
        self._beside_spec = spec_file.parent.resolve() if spec_file else None
        self._python_path = list(filter(os.path.isabs, python_path.split(os.pathsep)))
        self._skip = {path.resolve() for path in skip}

    def locations(self, top: str) -> list[Path]:
        """The file of a top-level module, or the directories of a package."""
        with suppress(ImportError, ValueError):
            found = PathFinder.find_spec(top, self._python_path) or importlib.util.find_spec(top)
            # Prefect gives the single file of a deployment's flow directories too.
            is_single_file = found and found.origin and "__init__." not in Path(found.origin).name
            if found and found.submodule_search_locations and not is_single_file:
                return [Path(directory) for directory in found.submodule_search_locations]
            if found and found.has_location and found.origin:
                return [Path(found.origin)]
        return []

    def add_modules(self, names: Collection[str], files: dict[str, Path], seen: set[str]) -> None:
        """Adds to `files` the user's modules among `names`, and among all that those import.

        `seen` holds the top-level names to pass over, and gains each name that is looked up. Python
        can import any folder as a package, so from a folder without `__init__.py` only the Python
        files are added, and not its data.
        """
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name in seen or name in sys.stdlib_module_names:
                continue
            seen.add(name)
            found = self.files_of(name, list(filter(self._is_own, self.locations(name))))
            if f"{name}/__init__.py" not in found:
                found = {key: file for key, file in found.items() if file.suffix in _CODE}
            files.update(found)
            for file in found.values():
                waiting += _imported_by(file)

    def files_of(self, top: str, locations: list[Path]) -> dict[str, Path]:
        """A module's or package's files, by names that do not depend on where it is installed."""
        found = {}
        for location in locations:
            if location.is_file():
                found[location.name] = location
            for file in self._files_under(location):
                found[f"{top}/{file.relative_to(location)}"] = file
        return found

    def _files_under(self, directory: Path) -> Iterator[Path]:
        """The readable code and data below a directory, without hidden files and caches."""
        visited = set(self._skip)
        for parent, folders, names in os.walk(directory, followlinks=True):
            if (real := Path(parent).resolve()) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(f for f in folders if f != "__pycache__" and not f.startswith("."))
            for file in (Path(parent, name) for name in names if not name.startswith(".")):
                # Beside a spec lie other specs and their tables, which say what to run, not how.
                is_data = real != self._beside_spec and file.suffix not in _NEVER_READ
                counts = file.suffix in _CODE or is_data
                if counts and file.is_file() and os.access(file, os.R_OK):
                    yield file

    def _is_own(self, location: Path) -> bool:
        """Whether a module is the user's own, and lies where a job would find it.

        Python also finds what lies beside the running script, but a job does only if it is sent.
        """
        if not LIBRARY_FOLDERS.isdisjoint(location.parts):
            return False
        if self._with_script_directory:
            return True
        elsewhere_too = (Path(entry).absolute() for entry in (*self._python_path, *sys.path[1:]))
        return location.parent != Path(sys.path[0]).absolute() or location.parent in elsewhere_too


def _imported_by(file: Path) -> set[str]:
    """The top-level names in a Python file's import statements."""
    if file.suffix != ".py":
        return set()
    names = set()
    for after_from, after_import in _IMPORT.findall(file.read_text(errors="replace")):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", after_from or after_import))
    return names
