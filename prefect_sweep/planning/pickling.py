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
import operator
import pickle
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import cloudpickle

from prefect_sweep.core.errors import UsageError
from prefect_sweep.node.pickles import Piece
from prefect_sweep.node.scripts.pickled import Deferred, parts_of, why_unpicklable
from prefect_sweep.planning.fingerprint import Replace, fingerprint

# In bytes: the least that is worth a piece of its own.
_LARGE_PART = 2**16
_LARGE_ARRAY = 2**20
_MOST_PARTS = 50  # an object with more is not searched for large ones
_CACHED_FUNCTION = type(functools.cache(len))


@dataclass(frozen=True)
class Pickled:
    """An object as it was when it was pickled."""

    streams: list[Piece]  # its large parts, and last of all itself
    buffers: list[Piece]
    fingerprint: str
    modules: frozenset[str]  # the top-level names of those that it needs


def portable_part(part: Any) -> object:
    """What is pickled in place of a part, which as a rule is the part itself.

    A function under `functools.cache` would go by its name, which a node cannot look up in the
    caller's `__main__`. It travels whole, with an empty cache.
    """
    if type(part) is _CACHED_FUNCTION:
        module = sys.modules.get(part.__module__) if part.__module__ != "__main__" else None
        if getattr(module, part.__qualname__, None) is not part:
            caching = Deferred(functools.lru_cache, *part.cache_parameters().values())
            return Deferred(operator.call, caching, part.__wrapped__)
    return part


def pickle_object(
    whole: object, name: str, replace: Replace = portable_part, as_written: object = None
) -> Pickled:
    """Raises UsageError, which names the part at fault, if it cannot be pickled.

    `name` is the object's own, for that message. `replace` may swap a part for another. If
    `whole` wraps what the user wrote, that is `as_written`, and the message speaks of its parts.
    """
    try:
        large = [] if _is_small(whole, replace) else list(_large_parts(whole, replace, set()))
        file = io.BytesIO()
        pickler = _Pickler(file, replace)
        streams = []
        for part in [*(part for part in large if part is not whole), whole]:
            pickler.dump(part)
            streams.append(Piece.of(file.getvalue()))
            file.seek(0)
            file.truncate()
    except Exception as error:
        why = why_unpicklable(
            as_written or whole, name, error, lambda part: _Pickler(_Sink(), replace).dump(part)
        )
        raise UsageError(why) from None
    # The arrays are kept until the end, so that no other memory gets one of their addresses.
    buffers = [Piece.of(bytes(buffer.raw())) for buffer in pickler.buffers]
    known = {_place(b): piece.digest for b, piece in zip(pickler.buffers, buffers, strict=True)}

    def digest_of(buffer: pickle.PickleBuffer) -> str:
        return known.get(_place(buffer)) or Piece.digest_of(buffer.raw())

    modules = frozenset(module.partition(".")[0] for module in pickler.modules)
    return Pickled(streams, buffers, fingerprint(whole, replace, digest_of), modules - {"__main__"})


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


def _is_small(part: object, replace: Replace) -> bool:
    """Whether its pickle is small, without its large arrays. It stops as soon as it knows."""
    try:
        _Pickler(_Sink(_LARGE_PART), replace).dump(part)
    except _Full:
        return False
    return True


def _large_parts(whole: object, replace: Replace, seen: set[int]) -> Iterator[object]:
    """Yields the innermost large arguments, globals and items of a large object, or else itself."""
    seen.add(id(whole))
    large = []
    if type(whole) in (functools.partial, types.FunctionType, types.MethodType, dict, list, tuple):
        parts = [part for _, part in islice(parts_of(whole, ""), _MOST_PARTS + 1)]
        if len(parts) <= _MOST_PARTS:
            large = [part for part in parts if not _is_small(part, replace)]
    if not large:
        yield whole
    for part in large:
        if id(part) not in seen:
            yield from _large_parts(part, replace, seen)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sets large arrays aside in `buffers`, and notes in `modules` what a node must import."""

    def __init__(self, file: object, replace: Replace) -> None:
        self.buffers: list[pickle.PickleBuffer] = []
        self.modules: set[str] = set()
        self._replace = replace
        super().__init__(file, buffer_callback=self._stays_in_stream)

    def _stays_in_stream(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_ARRAY:
            return True
        self.buffers.append(buffer)
        return False

    def reducer_override(self, part: Any) -> Any:
        if (replacement := self._replace(part)) is not part:
            return operator.getitem, ([replacement], 0)
        if isinstance(part, types.CodeType):
            self.modules.update(_imported_by(part))
            # Unlike cloudpickle's form it keeps the file's name, for tracebacks.
            return marshal.loads, (marshal.dumps(part, 2),)
        reduced = super().reducer_override(part)
        if isinstance(part, types.ModuleType):
            self.modules.add(part.__name__)
        elif reduced is NotImplemented and callable(part):
            self.modules.add(getattr(part, "__module__", None) or "builtins")
        return reduced


def _imported_by(code: types.CodeType) -> Iterator[str]:
    """Yields the modules that the import statements inside a function name."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        yield from (op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _imported_by(inner)
