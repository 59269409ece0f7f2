"""Calls a job's function on its node. It needs Python 3.7 and nothing else.

Usage: call.py ATTEMPT NOTES_FILE MARK INPUTS REPEAT MANIFEST NAME PARAMETERS_AS_JSON

The function is imported by its NAME, unless the MANIFEST says where it lies pickled. PROTOCOL.md
describes the manifest, and the two files that are left in the directory ATTEMPT.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import json
import os
import pickle
import re
import resource
import sys
import time
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

# The words of core/switches.py, which cannot be imported on a node. A test keeps the two equal.
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
RETURNED, VALUE = "returned.json", "returned.pickle"  # as in layout.py
COMPANION = "_sweep_pickled"  # the name under which pickled.py travels
TRAILER = b"\n%020d\n"  # ends the value's file, with the size of all that comes before
_MOST_METRICS = 200  # a larger mapping that a pickled function returns is data


class Unfit(Exception):
    """This node's Python cannot load the call, and no other attempt would."""


class _TooLarge(Exception):
    pass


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


def typed(name: str, value: str | list[str], annotation: object) -> object:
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
        except Exception:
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


def _companion(manifest: Mapping[str, Any], inputs: str) -> Any:
    """Imports pickled.py and the caller's cloudpickle, if the call has any pickled part."""
    if "runtime" not in manifest:
        return None
    if sys.implementation.cache_tag != manifest["python"]:
        raise Unfit(
            f"the call was pickled by {manifest['python']}, but the node's python3 is "
            f"{sys.implementation.cache_tag} ({sys.executable}); activate a matching one in `setup`"
        )
    # That name is for what the caller had in its own `__main__`.
    sys.modules["_sweep_call"] = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path.insert(0, os.path.join(inputs, manifest["runtime"], "data"))
    try:
        return importlib.import_module(COMPANION)
    finally:
        del sys.path[0]


def _unpickled(companion: Any, inputs: str, stored: object, what: str) -> Any:
    try:
        return companion.load_on_node(inputs, stored)
    except OSError:
        raise
    except Exception as error:
        raise Unfit(
            f"the node's Python ({sys.executable}) cannot load {what}: {type(error).__name__}: "
            f"{error}; it needs the caller's packages, in the same versions"
        ) from error


def _imported(target: str) -> Any:
    module, _, path = target.partition(":")
    function: Any = importlib.import_module(module)
    for name in path.split("."):
        function = getattr(function, name)
    return function


def _annotations(function: Any, names: Mapping[str, object]) -> dict[str, str]:
    """The text of the annotation of each of these parameters that the function has."""
    try:
        parameters = inspect.signature(function).parameters if names else {}
    except ValueError:  # some that are written in C have no signature
        return {}
    return {name: str(parameters[name].annotation) for name in names if name in parameters}


def _numbers_only(returned: object, expected: list[str] | None) -> dict[str, object]:
    """The metrics of a pickled function, which may return anything beside them.

    With `expected` None it has none. A name in `expected` is kept even if its value is no number.
    """
    if expected is None:
        return {}
    if isinstance(returned, Mapping) and len(returned) > _MOST_METRICS:
        returned = {name: returned[name] for name in expected if name in returned}
    found = _metrics(returned).items()
    return {name: value for name, value in found if isinstance(value, float) or name in expected}


class _Bounded:
    """A file that takes only so many bytes."""

    def __init__(self, file: BinaryIO, most: int) -> None:
        self._file, self._left = file, most

    def write(self, data: bytes) -> int:
        self._left -= memoryview(data).nbytes
        if self._left < 0:
            raise _TooLarge
        return self._file.write(data)


class _Call:
    """One job's call, from loading its function to the files that it leaves."""

    def __init__(self, attempt: str, inputs: str, repeat: int, manifest: dict[str, Any]) -> None:
        self._attempt, self._inputs, self._repeat = attempt, inputs, repeat
        self._manifest = manifest  # which is empty for a job that release 0.1 has stored
        self._companion: Any = None
        self._annotations: dict[str, str] = {}

    def make(self, target: str, texts: Mapping[str, str | list[str]]) -> tuple[object, str]:
        """Calls the function. Returns its result, and the note with its times."""
        manifest = self._manifest
        os.environ.update(manifest.get("environment", {}))
        self._companion = companion = _companion(manifest, self._inputs)
        if "function" in manifest:
            function = _unpickled(companion, self._inputs, manifest["function"], f"`{target}`")
        else:
            function = _imported(target)
        inactive = manifest.get("inactive", ())
        texts = {name: value for name, value in texts.items() if name not in inactive}
        hints = self._annotations = _annotations(function, texts)
        arguments = {name: typed(name, value, hints.get(name)) for name, value in texts.items()}
        for name, stored in manifest.get("objects", {}).items():
            arguments[name] = _unpickled(companion, self._inputs, stored, f"the value of `{name}`")
        arguments.update(dict.fromkeys(inactive))
        if manifest.get("repeat_as"):
            arguments[manifest["repeat_as"]] = self._repeat
        cpu, wall = _cpu_time(), time.perf_counter()
        returned = _finished(function(**arguments))
        return returned, f"call={time.perf_counter() - wall:.9f} {_cpu_time() - cpu:.9f}"

    def keep_result(self, returned: object) -> None:
        """Writes the value, and then its metrics, which are the evidence of a success."""
        if "function" in self._manifest:
            metrics = _numbers_only(returned, self._manifest["metrics"])
        else:
            metrics = _metrics(returned)
        if self._manifest:
            self._write_value(returned, {"annotations": self._annotations})
        Path(self._attempt, RETURNED).write_text(json.dumps(metrics))

    def keep_exception(self, error: BaseException, trace: str) -> None:
        if self._companion and not isinstance(error, Unfit):
            header = {"annotations": self._annotations, "traceback": trace}
            self._write_value(self._companion.portable(error), header)

    def _write_value(self, value: object, header: dict[str, Any]) -> None:
        """Writes a line of JSON, the pickle and the trailer.

        If the value cannot be kept, the JSON says why and there is no pickle.
        """
        header["type"] = type(value).__name__
        dump = self._companion.dump if self._companion else pickle.dump
        with open(os.path.join(self._attempt, VALUE), "wb") as file:
            file.write(json.dumps(header).encode() + b"\n")
            try:
                dump(value, _Bounded(file, self._manifest["largest"]))
            except Exception as error:
                header["problem"] = self._problem(value, error)
                file.seek(0)
                file.truncate()
                file.write(json.dumps(header).encode() + b"\n")
            file.write(TRAILER % file.tell())

    def _problem(self, value: object, error: Exception) -> str:
        kind = type(value).__name__
        if isinstance(error, _TooLarge):
            return f"`value`, a {kind}, is larger than {self._manifest['limit']}"
        if self._companion:
            return str(self._companion.why_unpicklable(value, "value", error))
        return f"`value`, a {kind}, cannot be pickled ({error})"


def _trace_of(error: BaseException) -> str:
    """The traceback as Python prints it, without the frames of this script."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def main() -> int:
    """Makes the call, writes its result and a note for the wrapper, and returns the exit status."""
    _, attempt, notes_file, mark, inputs, repeat, manifest, target, parameters = sys.argv
    del sys.argv[1:]
    sys.path[0] = os.getcwd()
    call = _Call(attempt, inputs, int(repeat), json.loads(manifest) or {})
    # A child that the function forks comes back here too, and does not speak for the job.
    caller = os.getpid()
    try:
        returned, note = call.make(target, json.loads(parameters))
        if os.getpid() != caller:
            return 0
        call.keep_result(returned)
        status = 0
    except BaseException as error:  # even `exit(0)` has returned nothing
        if os.getpid() != caller or isinstance(error, KeyboardInterrupt):
            raise
        traceback.print_exc()
        call.keep_exception(error, _trace_of(error))
        key, said = "raised", f"{type(error).__name__}: {error}"
        if isinstance(error, Unfit):
            key, said = "unfit", str(error)
        note = f"{key}={' '.join(said.splitlines())[:1500]}"
        status = 1
    with open(notes_file, "a", encoding="utf-8", errors="replace") as notes:
        print(mark, note, file=notes)
    return status


if __name__ == "__main__":
    sys.exit(main())
