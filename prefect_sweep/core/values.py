"""Parameter values. They are kept as the text that was typed, so `3.10` never becomes `3.1`."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Self

Value = str | tuple[str, ...]
Parameters = Mapping[str, Value]
Plain = str | int | float | list[str | int | float]

_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def spell(item: object) -> str:
    """The text of one value, whether it came from YAML or from Python."""
    if hasattr(item, "item") and getattr(item, "ndim", None) == 0:  # a NumPy scalar
        item = item.item()
    if item is None or isinstance(item, bool):
        return json.dumps(item)
    if not isinstance(item, str | int | float | PurePath):
        raise ValueError("must be text or a number; put it in quotes if it is meant as text")
    text = str(item)
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("holds a NUL or a broken character, which no program can be given")
    return text


def to_value(item: object) -> Value:
    if isinstance(item, list | tuple):
        return tuple(spell(part) for part in item)
    return spell(item)


def to_number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return None


def alike(one: Value, other: Value) -> bool:
    """Whether they are spelled the same, or are the same number."""
    number = to_number(show(one))
    return show(one) == show(other) or (number is not None and number == to_number(show(other)))


def _plain_item(text: str) -> str | int | float:
    number = to_number(text)
    return number if number is not None and repr(number) == text else text


def plain(parameters: Parameters) -> dict[str, Plain]:
    """Values as users see them in JSON and Python: numbers where that keeps the spelling."""
    return {
        name: _plain_item(value) if isinstance(value, str) else [_plain_item(v) for v in value]
        for name, value in parameters.items()
    }


def show(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def label(parameters: Mapping[str, object]) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in parameters.items())


class _Spelled:
    """Computes as a number, but prints, and compares with text, as it was typed."""

    text: str

    def spelled(self, text: str) -> Self:
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return self.text == other
        return isinstance(other, int | float) and to_number(self.text) == +other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(to_number(self.text))


class _Integer(_Spelled, int):
    pass


class _Decimal(_Spelled, float):
    pass


class _Switch(str):
    """`no`, `off` and `false` stay as typed, yet count as false in a condition."""

    def __bool__(self) -> bool:
        return _TRUTH[self.lower()]

    def __eq__(self, other: object) -> bool:
        return bool(self) is other if isinstance(other, bool) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _Words(list[object]):
    """Equal to the text that its items make, so that a flag compares with how it is typed."""

    def __eq__(self, other: object) -> bool:
        return show(self) == other if isinstance(other, str) else list.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def computable(value: Value) -> object:
    """The form that a placeholder's expression works with."""
    if isinstance(value, tuple):
        return _Words(map(computable, value))
    number = to_number(value)
    if number is None:
        return _Switch(value) if value.lower() in _TRUTH else value
    return (_Integer(number) if isinstance(number, int) else _Decimal(number)).spelled(value)


def decode_parameters(text: str) -> Parameters:
    return {name: to_value(value) for name, value in json.loads(text).items()}
