"""Lets any Python object be a parameter's value, under a readable label.

Everything else in this package takes a value to be text. So when a spec with a `function` is made
in Python, each object is swapped for a label, and `Objects` remembers which object each label
stands for. Tables, the store and placeholders see the label. The function gets the object, pickled.
"""

import hashlib
import pickle
import re
import reprlib
from collections.abc import Callable, Iterator, MappingView
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.fields import Section, listed
from prefect_sweep.core.values import Value, to_value
from prefect_sweep.core.wording import one_line

# As the context of a validation: the data has been read from YAML, and so holds no objects.
FROM_A_FILE = object()
# The keys of a spec that hold values of parameters.
VALUE_KEYS = ("parameters", "sample", "search", "points", "baseline", "exclude")

_LONGEST_LABEL = 60
_MOST_WORDS = 100  # a longer list is labelled like any other object
_SHORT = reprlib.Repr()  # it sorts sets, whose own order differs from process to process
_SHORT.maxother = _SHORT.maxstring = 1000
_SHORT.maxdict = 8


class Typed(str):
    """A value that was typed, as after `--set`. It stays text until the node reads it."""


def as_typed(item: object) -> object:
    """Marks every text in some YAML data as `Typed`."""
    if isinstance(item, dict):
        return {key: as_typed(part) for key, part in item.items()}
    if isinstance(item, list):
        return [as_typed(part) for part in item]
    return Typed(item) if isinstance(item, str) else item


def function_name(function: object) -> str | None:
    """A readable name of a spec's `function`."""
    if function is None or isinstance(function, str):
        return function
    if isinstance(function, partial):
        return function_name(function.func)
    return one_line(getattr(function, "__name__", type(function).__name__))[:_LONGEST_LABEL]


def _text_of(item: object) -> Value | None:
    """The value that this would be in a YAML file, or None if it could not stand there."""
    with suppress(ValueError):
        return to_value(item)
    return None


def _holds_times(item: object) -> bool:
    """Whether it is NumPy's dates or durations, which `tolist` and `item` may turn into numbers."""
    return getattr(getattr(item, "dtype", None), "kind", None) in ("M", "m")


def describe(item: object) -> Value:
    """An object's label, which is the same in every process."""
    if isinstance(item, Enum):
        return item.name or str(item.value)  # a flag without any bit has no name
    if _holds_times(item) and not getattr(item, "ndim", 0):
        return str(item)
    text = _text_of(item)
    if isinstance(text, str) or (text is not None and len(text) <= _MOST_WORDS):
        return text
    if callable(item) and hasattr(item, "__name__"):
        return one_line(item.__name__)
    if isinstance(shape := getattr(item, "shape", None), tuple):
        return f"{type(item).__name__}({'x'.join(map(str, shape))})"
    if type(item).__repr__ is object.__repr__:
        return type(item).__name__
    label = one_line(" ".join(re.sub(r" at 0x\w+", "", _SHORT.repr(item)).split()))
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 3] + "..."


def _is_same(one: object, other: object) -> bool:
    """Whether two objects with one description can stand for each other."""
    if one is other:
        return True
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        alike = type(one) is type(other) and len(one) == len(other)
        return alike and all(map(_is_same, one, other))
    with suppress(Exception):  # arrays have no one answer
        return type(one) is type(other) and (one == other) is True
    return False


def _digest_of(item: object) -> bytes | None:
    """Tells equal objects that `==` does not, such as arrays and estimators. None if it cannot."""
    with suppress(Exception):
        return hashlib.sha256(pickle.dumps(item)).digest()
    return None


def _values_of(series: object) -> list[object]:
    """The values of one parameter that was given as a list, an array or a single object."""
    if isinstance(series, set | frozenset):
        raise ValueError("is a set, which has no order; make it a list")
    if isinstance(series, type):  # such as `numpy.float32`, which has the attributes of an array
        return [series]
    if _holds_times(series):
        return list(series) if getattr(series, "ndim", 0) else [series]  # type: ignore[call-overload]
    is_matrix = hasattr(series, "tolist") and getattr(series, "ndim", 0) > 1
    if is_matrix or isinstance(series, Iterator | MappingView):
        return list(series)  # type: ignore[call-overload, no-any-return]
    return listed(series)


@dataclass
class Objects:
    """A spec's Python objects, by their parameter's name and their label.

    A callable gets all its values as they were given. A function that is named by text gets what
    text can say as text, just as it does from a YAML file. A command gets only text.
    """

    function: object = field(default=None, compare=False)
    by_label: dict[str, dict[Value, object]] = field(default_factory=dict, compare=False)
    _digests: dict[tuple[str, Value], bytes | None] = field(default_factory=dict, compare=False)

    def label(self, name: str, item: object) -> object:
        """Notes an object as a value of the parameter `name`, and returns what stands for it."""
        is_typed = isinstance(item, Typed) or (
            isinstance(item, list) and any(isinstance(part, Typed) for part in item)
        )
        if is_typed or self.function is None:
            return item
        if isinstance(self.function, str) and _text_of(item) is not None:
            return item
        known = self.by_label.setdefault(name, {})
        label = description = describe(item)
        taken = []
        while label in known:
            if _is_same(known[label], item):
                return label
            taken.append(label)
            label = f"{one_line(description)} #{len(taken) + 1}"
        if taken and (digest := _digest_of(item)):
            for other in taken:
                if (name, other) not in self._digests:
                    self._digests[name, other] = _digest_of(known[other])
                if self._digests[name, other] == digest:
                    return other
        known[label] = item
        return label

    def _mention(self, name: str, item: object) -> object:
        """As `label`, for `baseline` and `exclude`. There `1` also means a `numpy.int64(1)`."""
        known, text = self.by_label.get(name, {}), _text_of(item)
        if text in known and not any(_is_same(value, item) for value in known.values()):
            return text
        return self.label(name, item)

    def labelled(self, data: dict[str, Any]) -> dict[str, Any]:
        """A spec's unchecked keys, with labels in place of its objects."""
        return _with_values(data, self.label, self._mention)

    def restored(self, data: dict[str, Any]) -> dict[str, Any]:
        """The reverse of `labelled`, for the keys of a spec that has been dumped."""

        def restore(name: str, item: object) -> object:
            # `model_copy` puts values in place of labels, which are always text.
            is_label = isinstance(item, list | str) and all(isinstance(s, str) for s in item)
            label = _text_of(item) if is_label else None
            return item if label is None else self.by_label.get(name, {}).get(label, item)

        return _with_values(data, restore, restore) if self.by_label else data


Change = Callable[[str, object], object]  # of a parameter's name and one of its values


def _with_values(data: dict[str, Any], change: Change, mention: Change) -> dict[str, Any]:
    """Applies `change` to every value that the keys of a spec give a parameter.

    `mention` is for those that only refer to one. Whatever has another shape than it should is left
    for the spec's own checks.
    """
    series, excluded = partial(_changed_series, change), partial(_changed_exclusion, mention)
    changed = dict(data)
    if "parameters" in data:
        changed["parameters"] = _each(data["parameters"], series)
    for key in ("sample", "search"):
        if isinstance(section := data.get(key), dict) and "parameters" in section:
            changed[key] = section | {"parameters": _each(section["parameters"], series)}
    if data.get("points"):
        changed["points"] = [_each(point, change) for point in listed(data["points"])]
    if data.get("baseline"):
        changed["baseline"] = _each(data["baseline"], mention)
    if data.get("exclude"):
        changed["exclude"] = [_each(rule, excluded) for rule in listed(data["exclude"])]
    return changed


def _each(item: object, change: Change) -> object:
    if not isinstance(item, dict):
        return item
    return {name: change(name, value) for name, value in item.items()}


def _changed_series(change: Change, name: str, given: object) -> object:
    if isinstance(given, dict) and "values" in given:  # a list that has a `when`
        return given | {"values": _changed_series(change, name, given["values"])}
    if isinstance(given, dict | Section):  # a range, for example
        return given
    try:
        return [change(name, item) for item in _values_of(given)]
    except ValueError as error:
        raise SpecIssue(str(error), ("parameters", name)) from None


def _changed_exclusion(change: Change, name: str, wanted: object) -> object:
    """A list in `exclude` is a choice of values, or else one value that is a list."""
    if isinstance(wanted, list | tuple):
        return [change(name, item) for item in wanted]
    return change(name, wanted)
