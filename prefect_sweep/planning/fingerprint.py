"""Tells whether an object is the same as one that another process had.

Equal objects seldom have equal pickles. A pickle also records where a function stood in its file,
the order in which a set happened to be, which equal texts were one object, and a random id for each
class. So the object is pickled once more, with those things evened out, and the result is hashed.

Only what cannot change a result is left out. Two objects that differ therefore never have the same
fingerprint, while two equal ones may have different ones. That costs a job that runs again.
"""

import hashlib
import pickle
import secrets
import types
from collections.abc import Callable
from typing import Any

from cloudpickle import cloudpickle

# All that a code object holds, but for its file and its lines.
_CODE = (
    *("co_qualname", "co_flags", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_code", "co_consts", "co_exceptiontable"),
    *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
)
# What Python adds to a class as it is used or moved.
_INCIDENTAL = ("__slotnames__", "__firstlineno__")

Replace = Callable[[object], object]
BufferDigest = Callable[[pickle.PickleBuffer], str]


def fingerprint(whole: object, replace: Replace, digest_of: BufferDigest) -> str:
    """A digest that is the same for an equal object in any process, or else a random one.

    `replace` gives what is pickled in place of a part, or the part itself. `digest_of` hashes the
    memory of an array.
    """
    try:
        return _Hasher(replace, digest_of).digest(whole)
    except Exception:  # such as a set that holds what refers to it
        return secrets.token_hex(16)


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, replace: Replace, digest_of: BufferDigest) -> None:
        self._replace, self._digest_of = replace, digest_of
        self._hash = hashlib.sha256()
        self._texts: dict[str, str] = {}
        super().__init__(
            types.SimpleNamespace(write=self._hash.update),
            buffer_callback=lambda buffer: self._hash.update(digest_of(buffer).encode()),
        )

    def digest(self, whole: object) -> str:
        self.dump(whole)
        return self._hash.hexdigest()[:32]

    def persistent_id(self, part: Any) -> object:
        """Pickle calls this for every object, and writes what it returns in place of that."""
        kind = type(part)
        if kind is str:
            is_id_of_class = len(part) == 32 and part in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
            return "" if is_id_of_class else self._texts.setdefault(part, part)
        if kind is set or kind is frozenset:
            return kind.__name__, sorted(map(self._name_in_set, part))
        if kind is types.CodeType:
            return "code", [getattr(part, name) for name in _CODE]
        return None

    def _name_in_set(self, item: object) -> str:
        if type(item) in (str, int, float):
            return repr(item)
        return "#" + _Hasher(self._replace, self._digest_of).digest(item)

    def reducer_override(self, part: Any) -> Any:
        if (replacement := self._replace(part)) is not part:
            return "replaced".format, (replacement,)
        reduced = super().reducer_override(part)
        if not isinstance(reduced, tuple) or len(reduced) < 3:
            return reduced
        # It is a function or a class that travels whole. Its state is a pair of dictionaries.
        make, arguments, (attributes, slots), *rest = reduced
        if isinstance(part, types.FunctionType):
            # The second argument has its module's path, which is in `slots` too if it is used.
            arguments = arguments[0], *arguments[2:]
        attributes = {name: attributes[name] for name in attributes if name not in _INCIDENTAL}
        # That lists the submodules that this process happens to have imported so far.
        slots = {name: slots[name] for name in slots if name != "_cloudpickle_submodules"}
        return make, arguments, (attributes, slots), *rest
