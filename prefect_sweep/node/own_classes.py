"""Gives an object that comes back from a job its owner's own class.

A class from a notebook or a script travels whole. Loading it would either make a second class,
which `isinstance` and `except` tell from the first, or overwrite the first one's methods.

cloudpickle sends a random id with such a class, and the node sends that back. It finds the class in
the process that sent it. For a later process, the id of a class that can be reached by its name has
that name added. A class that a function has made has none, and so is never taken for its namesake.
"""

import operator
import pickle
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from cloudpickle import cloudpickle

# Prefect may name a flow's module after its path, which is new for each run of a deployment.
DEPLOYED_FLOW = "__prefect_loader_"
_MAKERS = (cloudpickle._make_skeleton_class, cloudpickle._make_skeleton_enum)
_ID = -2  # its place among the arguments of either


def with_name_in_id(part: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Adds a class's name to cloudpickle's recipe for it. Any other recipe stays as it is."""
    make, arguments, *rest = reduced
    if make not in _MAKERS:
        return reduced
    module, name = part.__module__, part.__qualname__
    if _named(module, name) is not part:
        return reduced
    arguments = list(arguments)
    arguments[_ID] = "\n".join([arguments[_ID], module, name])
    return make, tuple(arguments), *rest


def _named(module: str, name: str) -> object:
    """What has this dotted name in a module that is loaded, or None."""
    with suppress(KeyError, AttributeError):
        return operator.attrgetter(name)(sys.modules[module])
    return None


def _own_class(whole_id: str) -> type | None:
    random_id, *full_name = whole_id.split("\n")
    tracked = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
    candidates = [tracked.get(random_id)]
    if full_name:
        module, name = full_name[-2:]
        candidates.append(_named(module, name))
        if module.startswith(DEPLOYED_FLOW):
            flows = [other for other in sys.modules.copy() if other.startswith(DEPLOYED_FLOW)]
            candidates += [_named(flow, name) for flow in flows if len(flows) == 1]
    candidates.append(tracked.get(whole_id))  # which an earlier value has brought
    return next((found for found in candidates if isinstance(found, type)), None)


class OwnersUnpickler(pickle.Unpickler):
    """Uses this process's own class, where it has one, in place of the copy in the pickle."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._own: list[type] = []

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if any(found is make for make in _MAKERS):
            return partial(self._own_or_new, found)
        if found is cloudpickle._class_setstate:
            return lambda kind, state: kind if kind in self._own else found(kind, state)
        return found

    def _own_or_new(self, make: Any, *arguments: Any) -> Any:
        own = _own_class(arguments[_ID])
        if own is None:
            return make(*arguments)
        self._own.append(own)
        return own
