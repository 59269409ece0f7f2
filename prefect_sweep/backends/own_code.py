"""Finds the user's own code around a spec's `function`, so that a change to it runs jobs again.

That code is every file of the function's top-level package, and of each module or package that it
imports from a place of the user's own: a checkout, an editable install, `PYTHONPATH`. Python's
library and other installed packages are left out, as a compiler is for a command.

Nothing is imported. Import statements are found in the text, so one that is computed at run time
goes unnoticed.
"""

import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prefect_sweep.backends import functions
from prefect_sweep.backends.input_files import Entry, fingerprint

_IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class OwnCode:
    """The files besides the function's own module, or besides its package if that is an input."""

    digest: str
    changed_at: float  # the latest time of change among them
    module_changed_at: float


def find(function: str, base: Path) -> OwnCode | None:
    top = function.partition(":")[0].partition(".")[0]
    if beside := functions.beside(function, base):
        module, known = beside, dict(_files_under(top, beside))
        files = dict(known)
    elif top not in sys.stdlib_module_names and (file := functions.installed_file(function)):
        module, files = file, _files_of(top, _locations(top))
        known = {name: path for name, path in files.items() if path == file}
    else:
        return None
    _add_imported(files, {top, "prefect_sweep"})
    if not (others := sorted(files.keys() - known.keys())):
        return None
    whole = hashlib.sha256()
    for name in others:
        whole.update(os.fsencode(f"{name}\0{fingerprint(Entry(Path(name), files[name]))}\0"))
    latest = max(files[name].stat().st_mtime for name in others)
    return OwnCode(whole.hexdigest()[:16], latest, module.stat().st_mtime)


def _add_imported(files: dict[str, Path], seen: set[str]) -> None:
    unread = list(files.values())
    while unread:
        for name in _imported_by(unread.pop()) - seen - sys.stdlib_module_names:
            seen.add(name)
            found = _files_of(name, [path for path in _locations(name) if _is_own(path)])
            files.update(found)
            unread += found.values()


def _imported_by(file: Path) -> set[str]:
    if file.suffix != ".py":
        return set()
    names = set()
    for after_from, after_import in _IMPORT.findall(file.read_text(errors="replace")):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", after_from or after_import))
    return names


def _locations(top: str) -> list[Path]:
    """The file of a top-level module, or the directories of a package."""
    with suppress(ImportError, ValueError):
        if found := importlib.util.find_spec(top):
            if found.submodule_search_locations:
                return [Path(directory) for directory in found.submodule_search_locations]
            if found.has_location and found.origin:
                return [Path(found.origin)]
    return []


def _is_own(location: Path) -> bool:
    """Python also finds what lies beside the running script, but a job does not."""
    if not _LIBRARY_FOLDERS.isdisjoint(location.parts):
        return False
    beside_script = location.parent == Path(sys.path[0]).absolute()
    return not beside_script or location.parent in (Path(p).absolute() for p in sys.path[1:])


def _files_of(top: str, locations: list[Path]) -> dict[str, Path]:
    return {name: file for location in locations for name, file in _files_under(top, location)}


def _files_under(top: str, location: Path) -> Iterator[tuple[str, Path]]:
    """Each with a name that does not depend on where it is installed."""
    if location.is_file():
        yield location.name, location
    for parent, directories, names in os.walk(location):
        directories[:] = [d for d in directories if d != "__pycache__" and not d.startswith(".")]
        for file in (Path(parent, name) for name in names if not name.startswith(".")):
            if file.is_file() and os.access(file, os.R_OK):
                yield f"{top}/{file.relative_to(location)}", file
