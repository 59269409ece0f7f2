"""Calls a job's function on its node. It needs Python 3.7 and nothing else.

Usage: call.py RESULT_FILE NOTES_FILE MARK MODULE:NAME PARAMETERS_AS_JSON
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import json
import os
import re
import resource
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

# The words of core/switches.py, which cannot be imported on a node. A test keeps the two equal.
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def _guess(text: str) -> object:
    """Reads a value without a usable annotation: as a number or JSON literal, or else as text."""
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def _whole(text: str) -> int:
    """Reads an integer, which may be written like `1e6`."""
    return int(text) if "e" not in text.lower() or float(text) % 1 else int(float(text))


def _switch(text: str) -> bool:
    return {**_SWITCHES, "1": True, "0": False}[text.lower()]


_READERS: dict[str, Callable[[str], object]] = {
    "str": str,
    "int": _whole,
    "float": float,
    "bool": _switch,
    "Path": Path,
}


def _typed(name: str, value: str | list[str], annotation: object) -> object:
    """Converts a parameter's text, or each text of a list, to the type that its annotation names.

    It goes by the annotation's text, which works also where that was never evaluated.
    """
    words = re.findall(r"\w+", re.sub(r"Literal\[.*?\]", "", str(annotation)))
    kinds = {word for word in words if word in _READERS}
    kind = kinds.pop() if len(kinds) == 1 else ""

    def read(text: str) -> object:
        if text == "null" and {"None", "Optional"} & set(words):
            return None
        try:
            return _READERS.get(kind, _guess)(text)
        except (KeyError, ValueError):
            raise TypeError(f"`{name}` is annotated as {kind}, but its value is {text!r}") from None

    return read(value) if isinstance(value, str) else [read(item) for item in value]


def _metrics(returned: Any) -> dict[str, object]:
    """Returns a function's result as numbers by name. A text explains a value that is no number."""

    def number(value: Any) -> object:
        try:
            return repr(value) if isinstance(value, str) else float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            return type(value).__name__

    if returned is None:
        return {}
    if dataclasses.is_dataclass(returned) and not isinstance(returned, type):
        returned = {
            field.name: getattr(returned, field.name) for field in dataclasses.fields(returned)
        }
    elif isinstance(returned, tuple) and hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, Mapping):
        return {str(name): number(value) for name, value in returned.items()}
    result = number(returned)
    if not isinstance(result, float):
        result = f"a {type(returned).__name__}; return a number, mapping, named tuple or dataclass"
    return {"result": result}


async def _awaited(returned: Any) -> object:
    while inspect.isawaitable(returned):
        returned = await returned
    return returned


def _finished(returned: object) -> object:
    """Waits for a result that is an awaitable or a future. Refuses an unrun generator."""
    if inspect.isawaitable(returned):
        returned = importlib.import_module("asyncio").run(_awaited(returned))
    futures = sys.modules.get("concurrent.futures")
    if futures and isinstance(returned, futures.Future):
        return _finished(returned.result())
    manager = type(returned).__name__.endswith("GeneratorContextManager")
    if manager or inspect.isgenerator(returned) or inspect.isasyncgen(returned):
        raise TypeError("the function gave a generator, whose body has not run; use `return`")
    return returned


def _cpu_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _call(target: str, parameters: Mapping[str, str | list[str]]) -> tuple[object, str]:
    """Imports and calls `MODULE:NAME`. Returns its result, and the note with its times."""
    module, _, path = target.partition(":")
    function: Any = importlib.import_module(module)
    for name in path.split("."):
        function = getattr(function, name)
    try:
        hints = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
    except ValueError:  # some that are written in C have no signature
        hints = {}
    arguments = {name: _typed(name, value, hints.get(name)) for name, value in parameters.items()}
    cpu, wall = _cpu_time(), time.perf_counter()
    returned = _finished(function(**arguments))
    return returned, f"call={time.perf_counter() - wall:.9f} {_cpu_time() - cpu:.9f}"


def main() -> int:
    """Makes the call, writes its result and a note for the wrapper, and returns the exit status."""
    _, result_file, notes_file, mark, target, parameters = sys.argv
    del sys.argv[1:]
    sys.path[0] = os.getcwd()
    # A child that the function forks comes back here too, and does not speak for the job.
    caller = os.getpid()
    try:
        returned, note = _call(target, json.loads(parameters))
        if os.getpid() != caller:
            return 0
        Path(result_file).write_text(json.dumps(_metrics(returned)))
        status = 0
    except BaseException as error:  # even `exit(0)` has returned nothing
        if os.getpid() != caller or isinstance(error, KeyboardInterrupt):
            raise
        traceback.print_exc()
        note = "raised=" + " ".join(f"{type(error).__name__}: {error}".splitlines())[:1500]
        status = 1
    with open(notes_file, "a", encoding="utf-8", errors="replace") as notes:
        print(mark, note, file=notes)
    return status


if __name__ == "__main__":
    sys.exit(main())
