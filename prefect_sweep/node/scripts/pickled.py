"""The node's side of a pickled call: loads its objects, and prepares an exception to go back.

It reaches a node compiled, in one zip file with cloudpickle, and only where the node's Python is
the caller's. So it may use that version's features, but nothing else of this package.
"""

import functools
import io
import operator
import os
import pickle
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle

# Where some bytes are: the snapshot whose one file holds them, their offset and their size.
Piece = Sequence[Any]
DATA = "data"  # that file's name
_CACHED_FUNCTION = type(functools.cache(len))
_DEEPEST_SEARCH = 12


def read_piece(inputs: str, piece: Piece) -> bytearray:
    """Reads a piece from under a run's `inputs`. Arrays that are made from it can be written to."""
    name, offset, size = piece
    content = bytearray(size)
    with open(os.path.join(inputs, name, DATA), "rb") as file:
        file.seek(offset)
        if file.readinto(content) != size:
            raise OSError(f"{file.name} has been cut short")
    return content


def load(
    inputs: str,
    stored: Mapping[str, Sequence[Piece]],
    kind: type[pickle.Unpickler] = pickle.Unpickler,
) -> tuple[Any, pickle.Unpickler]:
    """Loads one object, and returns it with its unpickler.

    It is the last of its `streams`. Those before it hold its large parts, which it refers to.
    """
    streams = io.BytesIO(b"".join(read_piece(inputs, piece) for piece in stored["streams"]))
    unpickler = kind(streams, buffers=[read_piece(inputs, piece) for piece in stored["buffers"]])
    objects = [unpickler.load() for _ in stored["streams"]]
    return objects[-1], unpickler


def load_on_node(inputs: str, stored: Mapping[str, Sequence[Piece]]) -> Any:
    """Loads one object, and gives the caller's own functions and classes a place in `__main__`.

    The job can then pickle them by name, as `multiprocessing` and `torch.save` do. Those of another
    module that has travelled whole, such as a deployed flow's, are moved there too.
    """
    loaded, unpickler = load(inputs, stored)
    parts: Mapping[int, Any] = unpickler.memo.copy()
    main = vars(sys.modules["__main__"])
    for part in parts.values():
        if _is_callers_own(part) and main.setdefault(part.__qualname__, part) is part:
            with suppress(TypeError):  # a class that is written in C
                part.__module__ = "__main__"
    return loaded


def _is_callers_own(part: Any) -> bool:
    """Whether it is a function or class with a name, and without a module here to be found in."""
    if not issubclass(type(part), type | types.FunctionType):
        return False
    module = part.__module__
    if not part.__qualname__.isidentifier() or str(module).startswith("prefect_sweep."):
        return False
    return module == "__main__" or module not in sys.modules


class Deferred:
    """Pickles as a call, and so is loaded as what that call returns."""

    def __init__(self, function: Callable[..., object], *arguments: object, state: object = None):
        self._reduced = function, arguments, state

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's pickler, which here also takes `NewType` and the caches of `functools`."""

    def replacement(self, part: Any) -> object:
        """What is pickled in place of a part, which as a rule is the part itself."""
        if type(part) is functools.cached_property:  # it holds a lock before Python 3.12
            return Deferred(type(part), part.func, state={"attrname": part.attrname})
        if type(part) is _CACHED_FUNCTION and not self.is_found_by_name(part):
            caching = Deferred(functools.lru_cache, *part.cache_parameters().values())
            return Deferred(operator.call, caching, part.__wrapped__)  # with an empty cache
        if type(part) is typing.NewType and not self.is_found_by_name(part):
            return Deferred(type(part), part.__name__, part.__supertype__)
        return part

    def is_found_by_name(self, part: Any) -> bool:
        """Whether another process can import it."""
        module = sys.modules.get(part.__module__) if part.__module__ != "__main__" else None
        return getattr(module, part.__qualname__, None) is part

    def reduced(self, part: Any) -> Any:
        """How a part that is not replaced is rebuilt, or NotImplemented for pickle's own way."""
        return super().reducer_override(part)

    def reducer_override(self, part: Any) -> Any:
        if (replacement := self.replacement(part)) is not part:
            return operator.getitem, ([replacement], 0)
        return self.reduced(part)


def dump(whole: object, file: object) -> None:
    Pickler(file).dump(whole)


def dumps(whole: object) -> bytes:
    file = io.BytesIO()
    dump(whole, file)
    return file.getvalue()


def portable(error: BaseException) -> object:
    """The exception or, if that would not survive pickling, what is loaded as the nearest to it.

    Pickle calls an exception's class with its `args`, which goes wrong for most classes that have
    an `__init__` of their own. Those are rebuilt without that call.
    """
    kind = type(error)
    whole = Deferred(kind.__new__, kind, *error.args, state=vars(error))
    for candidate in (error, whole):
        with suppress(Exception):
            copy = pickle.loads(dumps(candidate))
            if type(copy) is kind and (candidate is whole or str(copy) == str(error)):
                return candidate
    return Deferred(kind.__new__, kind, str(error))


def parts_of(whole: object, name: str) -> Iterator[tuple[str, object]]:
    """Yields the objects that pickling `whole` goes on to, each with a name for messages."""
    if isinstance(whole, functools.partial):
        yield getattr(whole.func, "__name__", "the function"), whole.func
        yield from ((f"argument {at}", part) for at, part in enumerate(whole.args, 1))
        yield from whole.keywords.items()
    elif isinstance(whole, types.FunctionType):
        yield from _used_by(whole)
    elif isinstance(whole, types.MethodType):
        yield "self", whole.__self__
    elif isinstance(whole, dict):
        yield from ((f"{name}[{key!r}]", part) for key, part in whole.items())
    elif isinstance(whole, list | tuple):
        yield from ((f"{name}[{at}]", part) for at, part in enumerate(whole))
    elif not isinstance(whole, types.ModuleType):
        attributes = getattr(whole, "__dict__", {})
        yield from ((f"{name}.{key}", part) for key, part in attributes.items() if key[:2] != "__")


def _used_by(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    """Yields the globals, enclosed variables and defaults that a function takes with it."""
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        used = (name for name in code.co_names if name in function.__globals__)
        yield from ((name, function.__globals__[name]) for name in used)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents
    yield from ((f"a default of {function.__name__}", part) for part in function.__defaults__ or ())


def why_unpicklable(
    whole: object,
    name: str,
    error: Exception,
    dumps: Callable[[object], object] = dumps,
) -> str:
    """Names the innermost part of an object that cannot be pickled, with its type and the error."""
    seen = {id(whole)}
    for _ in range(_DEEPEST_SEARCH):
        for part_name, part in parts_of(whole, name):
            try:
                if id(part) not in seen:
                    dumps(part)
            except Exception as part_error:
                whole, name, error = part, part_name, part_error
                seen.add(id(part))
                break
        else:
            break
    return f"`{name}`, a {type(whole).__name__}, cannot be pickled ({error})"
