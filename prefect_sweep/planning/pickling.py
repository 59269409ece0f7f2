"""Pickles an object for a node, in pieces that calls can share.

A thousand calls often have one large argument in common, which must be stored and sent once. Pieces
are named after their content, so it is enough to give that argument a piece of its own:

- The memory of a large array is a piece, as pickle hands it over "out of band".
- Any other large part is dumped first, by the same pickler, and so is a piece too. What follows
  only refers to it. Parts that were one object are therefore still one when they are loaded.
"""

import dis
import functools
import io
import marshal
import pickle
import types
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from prefect_sweep.core.errors import UsageError
from prefect_sweep.node.own_classes import with_name_in_id
from prefect_sweep.node.pickles import Piece
from prefect_sweep.node.scripts.pickled import parts_of, why_unpicklable
from prefect_sweep.planning.fingerprint import fingerprint
from prefect_sweep.planning.pickle_rules import PickleRules, RuledPickler

# In bytes: the least that is worth a piece of its own.
_LARGE_PART = 2**16
_LARGE_ARRAY = 2**20
_MOST_PARTS = 50  # an object with more is not searched for large ones
_USUAL = PickleRules()


@dataclass(frozen=True)
class Pickled:
    """An object as it was when it was pickled."""

    streams: list[Piece]  # its large parts, and last of all itself
    buffers: list[Piece]
    fingerprint: str
    modules: frozenset[str]  # the top-level names of those that it needs


def pickle_object(
    whole: object, name: str, rules: PickleRules = _USUAL, as_written: object = None
) -> Pickled:
    """Raises UsageError, which names the part at fault, if it cannot be pickled.

    `name` is the object's own, for that message. If `whole` wraps what the user wrote, that is
    `as_written`, and the message speaks of its parts.
    """
    try:
        large = [] if _is_small(whole, rules) else list(_large_parts(whole, rules, set()))
        file = io.BytesIO()
        pickler = _Pickler(file, rules)
        streams = []
        for part in [*(part for part in large if part is not whole), whole]:
            pickler.dump(part)
            streams.append(Piece.of(file.getvalue()))
            file.seek(0)
            file.truncate()
    except Exception as error:
        why = why_unpicklable(
            as_written or whole, name, error, lambda part: _Pickler(_Sink(), rules).dump(part)
        )
        raise UsageError(why) from None
    # The arrays are kept until the end, so that no other memory gets one of their addresses.
    buffers = [Piece.of(bytes(buffer.raw())) for buffer in pickler.buffers]
    known = {_place(b): piece.digest for b, piece in zip(pickler.buffers, buffers, strict=True)}

    def digest_of(buffer: pickle.PickleBuffer) -> str:
        return known.get(_place(buffer)) or Piece.digest_of(buffer.raw())

    modules = frozenset(module.partition(".")[0] for module in pickler.modules)
    return Pickled(streams, buffers, fingerprint(whole, rules, digest_of), modules - {"__main__"})


def _place(buffer: pickle.PickleBuffer) -> tuple[int, int]:
    """Where an array's memory lies, and its size."""
    import numpy  # slow, and as a rule imported already if there is an array

    return numpy.frombuffer(buffer.raw(), "u1").ctypes.data, buffer.raw().nbytes


class _Full(Exception):
    pass


class _Sink:
    """A file that keeps nothing, and that raises once it has been given `most` bytes."""

    def __init__(self, most: float = float("inf")) -> None:
        self._left = most

    def write(self, data: bytes) -> None:
        self._left -= memoryview(data).nbytes
        if self._left < 0:
            raise _Full


def _is_small(part: object, rules: PickleRules) -> bool:
    """Whether its pickle is small, without its large arrays. It stops as soon as it knows."""
    try:
        _Pickler(_Sink(_LARGE_PART), rules).dump(part)
    except _Full:
        return False
    return True


def _large_parts(whole: object, rules: PickleRules, seen: set[int]) -> Iterator[object]:
    """Yields the innermost large arguments, globals and items of a large object, or else itself."""
    seen.add(id(whole))
    large = []
    if type(whole) in (functools.partial, types.FunctionType, types.MethodType, dict, list, tuple):
        parts = [part for _, part in islice(parts_of(whole, ""), _MOST_PARTS + 1)]
        if len(parts) <= _MOST_PARTS:
            large = [part for part in parts if not _is_small(part, rules)]
    if not large:
        yield whole
    for part in large:
        if id(part) not in seen:
            yield from _large_parts(part, rules, seen)


class _Pickler(RuledPickler):
    """Sets large arrays aside in `buffers`, and notes in `modules` what a node must import."""

    def __init__(self, file: object, rules: PickleRules) -> None:
        self.buffers: list[pickle.PickleBuffer] = []
        self.modules: set[str] = set()
        super().__init__(file, rules, self._stays_in_stream)

    def _stays_in_stream(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_ARRAY:
            return True
        self.buffers.append(buffer)
        return False

    def reduced(self, part: Any) -> Any:
        if isinstance(part, types.CodeType):
            # Unlike cloudpickle's form it keeps the file's name, for tracebacks.
            return marshal.loads, (marshal.dumps(part, 2),)
        reduced = super().reduced(part)
        if reduced is not NotImplemented:  # it travels whole
            if isinstance(part, types.FunctionType):
                package = part.__globals__.get("__package__") or "__main__"
                self.modules.update(_imported_by(part.__code__, package))
            return with_name_in_id(part, reduced)
        if isinstance(part, types.ModuleType):
            self.modules.add(part.__name__)
        elif callable(part):
            module = getattr(part, "__module__", None) or "builtins"
            if not self.rules.travels_whole(module):  # as the class of a callable object may
                self.modules.add(module)
        return reduced


def _imported_by(code: types.CodeType, package: str) -> Iterator[str]:
    """Yields the modules that a function's import statements name. `package` is its own."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                leading_dots = steps[at - 2].argval
                yield package if leading_dots else step.argval
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _imported_by(inner, package)
