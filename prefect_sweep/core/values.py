"""Parameter values. They are kept as the text that was typed, so `3.10` never becomes `3.1`.

A value takes two other forms. `plain` gives what users get in JSON and Python. `computable` gives
what a placeholder's expression works with: subclasses of the built-in types that compute as the
value reads, but still print as it was typed.
"""

import json
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePath
from typing import Self

from prefect_sweep.core.switches import read_switch

Value = str | tuple[str, ...]  # one word, or a list of words
Parameters = Mapping[str, Value]
Plain = str | int | float | list[str | int | float]

_INTEGER = re.compile(r"[-+]?[0-9]{1,300}")
_DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Text that reads as an amount but is no plain number, such as `16k`, `1:30` or `1,5`.
_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)\.?[0-9]{1,30}([.,:_/ dDeE]-?[0-9]{1,30}){0,9} ?(?P<unit>[^\W\d_]{0,5}|%)"
)
# U+DC80 to U+DCFF are usable: in a file's name, they stand for bytes that are not UTF-8.
_UNUSABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def spell(item: object) -> str:
    """The text of one value, whether it came from YAML or from Python."""
    if hasattr(item, "item") and getattr(item, "ndim", None) == 0:  # a NumPy scalar
        item = item.item()
    if item is None or isinstance(item, bool):
        return json.dumps(item)
    if not isinstance(item, str | int | float | PurePath):
        raise ValueError("must be text or a number; put it in quotes if it is meant as text")
    text = str(item)
    if _UNUSABLE.search(text):
        raise ValueError("holds a NUL or a broken character, which no program can be given")
    return text


def to_value(item: object) -> Value:
    """A parameter's value from YAML or Python: a tuple of texts for a list, and else one text."""
    if isinstance(item, list | tuple):
        return tuple(spell(part) for part in item)
    return spell(item)


def to_number(text: str) -> int | float | None:
    """The finite decimal number that the text spells, or None."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return None


def alike(one: Value, other: Value) -> bool:
    """Whether two values are spelt the same, or are the same number, like `1` and `1.0`."""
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
    """A value as one text. A list's items are joined by spaces."""
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def label(parameters: Mapping[str, object]) -> str:
    """Names a point in one line, which any terminal, file or server can take."""
    return _escaped(" ".join(f"{name}={show(value)}" for name, value in parameters.items()))


def excerpt(text: str, length: int = 80) -> str:
    """The start of a value, for a message."""
    return _escaped(text if len(text) <= length else text[:length] + "...")


def _escaped(text: str) -> str:
    """The text with unprintable characters, and bytes that are not UTF-8, written as escapes."""

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\x{code - 0xDC00:x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]

    return _UNPRINTABLE.sub(escape, text)


class _Spelled:
    """Computes as a number, but prints, and compares with text, as it was typed."""

    text: str

    def _with_text(self, text: str) -> Self:
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return self.text == other
        # The `+` makes a plain number of another `_Spelled`, which would call this method again.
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
        return read_switch(self) is True

    def __eq__(self, other: object) -> bool:
        return bool(self) is other if isinstance(other, bool) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def is_switch(item: object) -> bool:
    """Whether `computable` made this of a word for true or false."""
    return isinstance(item, _Switch)


class _Quantity(str):
    """Text such as `16k`, which refuses an alphabetical order that its number contradicts."""

    def _check(self, other: object) -> None:
        """Raises TypeError if both are amounts, and the alphabet might order them wrongly."""
        mine = _QUANTITY.fullmatch(self)
        theirs = _QUANTITY.fullmatch(other) if isinstance(other, str) else None
        if not mine or not theirs:
            return
        by_number = _numbers(mine[0]) < _numbers(theirs[0])
        is_negative = "-" in (mine["sign"], theirs["sign"])
        if mine["unit"] != theirs["unit"] or is_negative or by_number != (mine[0] < theirs[0]):
            raise TypeError(
                f"`{self}` and `{other}` are text, so their order would be the alphabet's; "
                "leave their units out of the values"
            )

    def __lt__(self, other: str) -> bool:
        self._check(other)
        return super().__lt__(other)

    def __le__(self, other: str) -> bool:
        self._check(other)
        return super().__le__(other)

    def __gt__(self, other: str) -> bool:
        self._check(other)
        return super().__gt__(other)

    def __ge__(self, other: str) -> bool:
        self._check(other)
        return super().__ge__(other)

    def lower(self) -> str:
        """Keeps the check on the lowered text, which Jinja's `sort`, `min` and `max` compare."""
        return _Quantity(super().lower())


def _numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", text)]


def looks_numeric(text: str) -> bool:
    """Whether a reader would take it for a number, as with `4k`, `1,5`, `1:30` and `0x1f`."""
    return bool(_QUANTITY.fullmatch(text) or re.fullmatch("0[xX][0-9a-fA-F]+", text))


def ordered(item: object) -> object:
    """Wraps text such as `16k` so that ordering it wrongly raises. Anything else is unchanged."""
    return _Quantity(item) if type(item) is str and _QUANTITY.fullmatch(item) else item


class _Words(list[object]):
    """A list value. It equals its items joined by spaces, so a flag compares with its text."""

    def __eq__(self, other: object) -> bool:
        return show(self) == other if isinstance(other, str) else list.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def computable(value: Value) -> object:
    """The form that a placeholder's expression works with."""
    if isinstance(value, tuple):
        return _Words(map(_computable_item, value))
    return _computable_item(value)


@lru_cache(maxsize=4096)  # most values recur in many points
def _computable_item(value: str) -> object:
    number = to_number(value)
    if number is None:
        return ordered(value) if read_switch(value) is None else _Switch(value)
    if isinstance(number, int):
        return _Integer(number)._with_text(value)
    return _Decimal(number)._with_text(value)


def values_key(parameters: Parameters) -> frozenset[tuple[str, Value]]:
    """A point's values as the key of a dictionary. The order of the names does not matter."""
    return frozenset(parameters.items())


def decode_parameters(text: str) -> Parameters:
    """Reads a point's parameters from the JSON in the store."""
    return {name: to_value(value) for name, value in json.loads(text).items()}
