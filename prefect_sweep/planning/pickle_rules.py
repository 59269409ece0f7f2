"""Decides what is pickled whole, and what only by a name that a node looks up.

cloudpickle takes whole what lies in `__main__`, since a node cannot import that. Nor can it import
a file that was loaded by its path, as Prefect loads a deployment's flow, so those go whole too.
cloudpickle has a list for such modules, but that would change what any other thread pickles.
"""

import operator
import sys
import types
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Any

import loguru
from cloudpickle import cloudpickle

from prefect_sweep.node.scripts.pickled import Deferred, Pickler
from prefect_sweep.planning.own_code import LIBRARY_FOLDERS


@dataclass(frozen=True)
class PickleRules:
    """What a caller wants pickled in another way than usual."""

    replace: Callable[[Any], object] = lambda part: part  # gives what travels in a part's place
    whole_modules: Collection[str] = ()

    def travels_whole(self, module: object) -> bool:
        """Whether the functions and classes of the module with this name do."""
        if not isinstance(module, str):
            return False
        return module in self.whole_modules or is_loaded_by_path(module.partition(".")[0])


def is_loaded_by_path(top: str) -> bool:
    """Whether a top-level module is a file of the user's that an import would not give."""
    names = getattr(sys.modules.get(top), "__dict__", {})
    file = names.get("__file__")
    if top == "__main__" or top in sys.stdlib_module_names or not isinstance(file, str):
        return False
    return _is_unlike_an_import(top, file, is_package="__path__" in names)


@cache
def _is_unlike_an_import(top: str, file: str, is_package: bool) -> bool:
    path = PurePath(file)
    if path.suffix != ".py" or not LIBRARY_FOLDERS.isdisjoint(path.parts):
        return False
    return path.stem != ("__init__" if is_package else top)


class RuledPickler(Pickler):
    """A pickler that follows some `PickleRules`."""

    def __init__(
        self, file: object, rules: PickleRules, buffer_callback: Callable[..., object]
    ) -> None:
        self.rules = rules
        super().__init__(file, buffer_callback=buffer_callback)

    def replacement(self, part: Any) -> object:
        if (replaced := self.rules.replace(part)) is not part:
            return replaced
        # Our own sinks are among those of loguru's logger, so a node takes its own.
        if part is loguru.logger._core:  # type: ignore[attr-defined]
            return Deferred(operator.attrgetter("logger._core"), loguru)
        return super().replacement(part)

    def is_found_by_name(self, part: Any) -> bool:
        return super().is_found_by_name(part) and not self.rules.travels_whole(part.__module__)

    def reduced(self, part: Any) -> Any:
        kind, travels_whole = type(part), self.rules.travels_whole
        if kind is types.FunctionType and travels_whole(part.__module__):
            return self._dynamic_function_reduce(part)
        if issubclass(kind, type) and travels_whole(getattr(part, "__module__", None)):
            return cloudpickle._dynamic_class_reduce(part)
        if kind is typing.TypeVar and travels_whole(part.__module__):
            return cloudpickle._make_typevar, cloudpickle._decompose_typevar(part)
        if kind is types.ModuleType and travels_whole(part.__name__):
            names = {name: item for name, item in vars(part).items() if name != "__builtins__"}
            return cloudpickle.dynamic_subimport, (part.__name__, names)
        return super().reduced(part)
