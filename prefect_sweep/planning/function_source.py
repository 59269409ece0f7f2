"""Finds the source of a spec's `function`, without importing it."""

import hashlib
import importlib.util
import re
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from prefect_sweep.core.errors import SpecIssue, suggest


def beside(function: str, base: Path) -> Path | None:
    """The function's top-level module or package, if it lies in `base`, the spec's directory.

    It then travels to the nodes as an input.
    """
    module, _, name = function.partition(":")
    parts = module.split(".")
    for top in (base / parts[0], base / f"{parts[0]}.py"):
        files = (base.joinpath(*parts, "__init__.py"), base.joinpath(*parts).with_suffix(".py"))
        for file in files:
            if file.is_file() and file.is_relative_to(top):
                _refuse_secret_name(file, name.partition(".")[0])
                return top
    return None


def _refuse_secret_name(file: Path, name: str) -> None:
    """Raises SpecIssue if the module's text shows that it cannot have this name."""
    source = file.read_text(errors="replace")
    if not re.search(rf"\b{name}\b|import \*|__getattr__", source):
        known = re.findall(r"(?m)^(?:async )?def (\w+)", source)
        raise SpecIssue(f"{file} has no `{name}`; {suggest(name, known)}", ("function",))


def installed_digest(function: str) -> str | None:
    """A digest of the function's module, if this Python has it installed.

    A change to a module that only the nodes have goes unnoticed.
    """
    file = installed_file(function)
    with suppress(OSError):
        return hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file else None
    return None


def installed_hash(function: object, base: Path) -> dict[str, str]:
    """`installed_digest` by the module's name for a message, unless it lies beside the spec."""
    if not isinstance(function, str) or beside(function, base):
        return {}
    digest = installed_digest(function)
    return {f"the module `{function.partition(':')[0]}`": digest} if digest else {}


def installed_file(function: str) -> Path | None:
    """The file that this Python would import the function's module from, if there is one."""
    top, *rest = function.partition(":")[0].split(".")
    with suppress(ImportError, ValueError, KeyError):
        found = importlib.util.find_spec(top)
        for part in rest:
            if found is None:
                return None
            found = PathFinder.find_spec(part, found.submodule_search_locations or [])
        if found and found.has_location and found.origin:
            return Path(found.origin)
    return None
