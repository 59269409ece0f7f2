"""Tells whether an object is the same as one that another process had.

Equal objects seldom have equal pickles. A pickle also records where a function stood in its file,
the order in which a set happened to be, which equal texts were one object, and a random id for each
class. So the object is pickled once more, with those things evened out, and the result is hashed.

Only what cannot change a result is left out. Two objects that differ therefore never have the same
fingerprint, while two equal ones may have different ones. That costs a job that runs again.
"""

import hashlib
import pickle
import re
import secrets
import types
from collections.abc import Callable, Iterator
from typing import Any

from cloudpickle import cloudpickle

from prefect_sweep.node.own_classes import DEPLOYED_FLOW
from prefect_sweep.planning.pickle_rules import PickleRules, RuledPickler

# All that a code object holds, but for its file and its lines.
_CODE = (
    *("co_qualname", "co_flags", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_code", "co_consts", "co_exceptiontable"),
    *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
)
# What Python or pydantic adds to a class as it is used or moved.
_INCIDENTAL = ("__slotnames__", "__firstlineno__", "__pydantic_setattr_handlers__")
_PATH_DIGEST = re.compile(f"(?<=^{DEPLOYED_FLOW})[0-9a-f]+")

BufferDigest = Callable[[pickle.PickleBuffer], str]


def fingerprint(whole: object, rules: PickleRules, digest_of: BufferDigest) -> str:
    """A digest that is the same for an equal object in any process, or else a random one.

    `digest_of` hashes the memory of an array.
    """
    try:
        return _Hasher(rules, digest_of).digest(whole)
    except Exception:  # such as a set that holds what refers to it
        return secrets.token_hex(16)


class _Hasher(RuledPickler):
    def __init__(self, rules: PickleRules, digest_of: BufferDigest) -> None:
        self._digest_of = digest_of
        self._hash = hashlib.sha256()
        self._texts: dict[str, str] = {}  # the one object that is written for each text
        super().__init__(
            types.SimpleNamespace(write=self._hash.update),
            rules,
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
        return "#" + _Hasher(self.rules, self._digest_of).digest(item)

    def reduced(self, part: Any) -> Any:
        reduced = super().reduced(part)
        if not isinstance(reduced, tuple) or len(reduced) < 3:
            return reduced
        # It is a function or a class that travels whole. Its state is a pair of dictionaries.
        make, arguments, (attributes, slots), *rest = reduced
        if isinstance(part, types.FunctionType):
            # The second argument has its module's path, which is in `slots` too if it is used.
            arguments = arguments[0], *arguments[2:]
        else:
            attributes = self._class_attributes(attributes)
        if isinstance(module := part.__module__, str) and _PATH_DIGEST.search(module):
            self._texts[module] = _PATH_DIGEST.sub("", module)
        # That lists the submodules that this process happens to have imported so far.
        slots = {name: slots[name] for name in slots if name != "_cloudpickle_submodules"}
        return make, arguments, (attributes, slots), *rest

    def _class_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Evens out what libraries write into a class, and what differs in each process."""
        kept = {name: attributes[name] for name in attributes if name not in _INCIDENTAL}
        # pydantic refers to a class by its name and address.
        for reference in _references(kept.get("__pydantic_core_schema__"), set()):
            self._texts[reference] = re.sub(r":[0-9]+", "", _PATH_DIGEST.sub("", reference))
        # A dataclass documents itself with the `repr` of each default.
        if "__dataclass_fields__" in kept and isinstance(kept.get("__doc__"), str):
            kept["__doc__"] = re.sub(r" at 0x\w+", "", kept["__doc__"])
        # attrs makes a `__hash__` that has the hash of a text in its code.
        code = getattr(kept.get("__hash__"), "__code__", None)
        if code and code.co_filename.startswith("<attrs generated"):
            kept["__hash__"] = "generated"
        return kept


def _references(schema: object, seen: set[int]) -> Iterator[str]:
    """Yields the names that a pydantic schema gives to its types."""
    if not isinstance(schema, dict | list | tuple) or id(schema) in seen:
        return
    seen.add(id(schema))
    for key, part in schema.items() if isinstance(schema, dict) else enumerate(schema):
        if key == "ref" and isinstance(part, str):
            yield part
        elif key not in ("default", "metadata"):  # those hold the user's data
            yield from _references(part, seen)
