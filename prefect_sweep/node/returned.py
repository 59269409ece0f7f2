"""Reads what a job's function returned or raised, and the objects that it was given.

Loading a pickle runs code that a node has chosen. So only `read_header` is for the driver. The rest
is called when the owner's own code asks for a value, and at no other time.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.values import Parameters, plain
from prefect_sweep.node import layout
from prefect_sweep.node.own_classes import OwnersUnpickler
from prefect_sweep.node.ownership import was_pruned
from prefect_sweep.node.scripts import call, pickled
from prefect_sweep.node.untrusted import open_from_node

_LONGEST_HEADER = 2**22
_SMALL = 500  # bytes of a pickle
_WORDS = {"null": None, "true": True, "false": False}


class CutShort(SweepError):
    """A value's file has not been written to its end, or has lost that since."""


@dataclass(frozen=True)
class Header:
    """The first line of a value's file."""

    type: str  # the name of the value's class
    annotations: dict[str, str] = field(default_factory=dict)  # of the function's parameters
    traceback: str | None = None  # if the value is an exception that was raised
    problem: str | None = None  # why the value could not be kept


def read_header(attempt: str) -> Header:
    """Raises CutShort, or OSError if the attempt has left no such file."""
    with open_from_node(Path(attempt, layout.VALUE), Path(attempt).parent) as file:
        return _checked_header(file, attempt)


def _checked_header(file: BinaryIO, attempt: str) -> Header:
    """Reads the header and checks the trailer. It leaves the file at the start of the pickle."""
    what = "the value"
    with suppress(ValueError, TypeError, RecursionError):
        header = Header(**json.loads(file.readline(_LONGEST_HEADER)))
        what = f"`value`, a {header.type},"
        length = len(call.TRAILER % 0)
        end = max(0, os.fstat(file.fileno()).st_size - length)
        if os.pread(file.fileno(), length, end) == call.TRAILER % end:
            return header
    raise CutShort(f"{what} is cut short in {Path(attempt, layout.VALUE)}")


def load_value(attempt: str) -> object:
    """Unpickles what an attempt returned or raised. Raises SweepError, which says why it cannot."""
    path = Path(attempt, layout.VALUE)
    try:
        file = open_from_node(path, Path(attempt).parent)
    except FileNotFoundError:
        if was_pruned(attempt):
            raise SweepError("its files were pruned, and its value with them") from None
        raise SweepError(
            f"{path} is gone, as under `keep: failures`, or the job had no function"
        ) from None
    except OSError as error:
        raise SweepError(f"cannot read {path}: {error.strerror}") from None
    with file:
        header = _checked_header(file, attempt)
        if header.problem:
            raise SweepError(header.problem)
        try:
            return OwnersUnpickler(file).load()
        except Exception as error:
            raise SweepError(
                f"`value`, a {header.type}, cannot be unpickled from {path} "
                f"({type(error).__name__}: {error})"
            ) from error


def load_arguments(
    root: str,
    parameters: Parameters,
    manifest: Mapping[str, Any] | None,
    attempt: str | None,
    only_small: bool,
) -> dict[str, object]:
    """A point's values as its function got them. `attempt` is one that has called it, if any.

    With `only_small`, it leaves out the objects that are large or cannot be loaded.
    """
    if manifest is None:  # a command gets text, so only the words for Python's constants change
        given = plain(parameters).items()
        return {name: _WORDS.get(v, v) if isinstance(v, str) else v for name, v in given}
    annotations: dict[str, str] = {}
    with suppress(OSError, CutShort):
        annotations = read_header(attempt).annotations if attempt else {}
    arguments: dict[str, object] = {}
    for name, value in parameters.items():
        stored = manifest.get("objects", {}).get(name)
        if name in manifest.get("inactive", ()):
            arguments[name] = None
        elif stored is None:
            text = value if isinstance(value, str) else list(value)
            arguments[name] = call.typed(name, text, annotations.get(name))
        elif not only_small:
            arguments[name] = _load_argument(root, name, stored)
        elif sum(size for _, _, size in (*stored["streams"], *stored["buffers"])) < _SMALL:
            with suppress(SweepError):
                arguments[name] = _load_argument(root, name, stored)
    return arguments


def _load_argument(root: str, name: str, stored: Mapping[str, Any]) -> object:
    try:
        return pickled.load(str(layout.inputs_directory(root, "")), stored, OwnersUnpickler)[0]
    except FileNotFoundError:
        raise SweepError(f"the value of `{name}` was pruned, or has been deleted") from None
    except Exception as error:
        raise SweepError(f"the value of `{name}` cannot be unpickled: {error}") from error
