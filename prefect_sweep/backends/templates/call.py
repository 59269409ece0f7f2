"""Calls a job's function on its node. It needs Python 3.7 and nothing else.

Usage: call.py ATTEMPT_DIRECTORY MODULE:NAME PARAMETERS_AS_JSON
"""

from __future__ import annotations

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

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def _guess(text: str) -> object:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def _whole(text: str) -> int:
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
    """By the annotation's text, which works also where it was never evaluated."""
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
    def number(value: Any) -> object:
        try:
            return repr(value) if isinstance(value, str) else float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            return type(value).__name__

    if not isinstance(returned, Mapping):
        returned = {"result": returned} if isinstance(number(returned), float) else {}
    return {str(name): number(value) for name, value in returned.items()}


def _cpu_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _call(target: str, parameters: Mapping[str, str | list[str]]) -> tuple[object, str]:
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
    returned = function(**arguments)
    if inspect.iscoroutine(returned):
        returned = importlib.import_module("asyncio").run(returned)
    return returned, f"call={time.perf_counter() - wall:.9f} {_cpu_time() - cpu:.9f}"


def main() -> int:
    _, attempt, target, parameters = sys.argv
    del sys.argv[1:]
    sys.path[0] = os.getcwd()
    try:
        returned, note = _call(target, json.loads(parameters))
        Path(attempt, "returned.json").write_text(json.dumps(_metrics(returned)))
        status = 0
    except (Exception, SystemExit) as error:  # even `exit(0)` has returned nothing
        traceback.print_exc()
        note = "raised=" + " ".join(f"{type(error).__name__}: {error}".splitlines())[:1500]
        status = 1
    with open(Path(attempt, "progress"), "a", encoding="utf-8", errors="replace") as progress:
        print(note, file=progress)
    return status


if __name__ == "__main__":
    sys.exit(main())
