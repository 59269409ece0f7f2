"""The state of one rendering of a template: its budget, and the values that it has written.

A value is not written into the text at once, since its quoting depends on what follows it too. It
is set aside, and a numbered mark stands in for it. Text that `{% set %}`, `{% filter %}` or a macro
captures thus holds marks, and a filter that is applied to it would see those and not the values.
`Rendering.apply` makes sure that this changes no result.
"""

import re
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any

from prefect_sweep.core.placeholders.budget import Budget
from prefect_sweep.core.placeholders.holes import HOLE
from prefect_sweep.core.values import Value, show, spell

_MARK = re.compile(f"{HOLE}([0-9]+){HOLE}")
# These lay out the template's own text, and rightly leave the values in it as they are.
_LAYOUT = {"raw", "default", "d", "string", "safe", "indent", "trim", "strip", "lstrip", "rstrip"}
_CAPTURED = (
    "it works on captured text that holds other placeholders; "
    "compute with the values themselves, as in {% set name = a ~ b %}"
)


class Rendering(Budget):
    """The budget of one rendering, and the values that it has set aside."""

    __slots__ = ("_literals", "_values", "captures")

    def __init__(self, captures: bool, literals: Collection[str]) -> None:
        """`captures` and `literals` are those of the template; see `sandbox.Compiled`."""
        super().__init__()
        self.captures = captures
        self._literals = literals
        self._values: list[Value] = []

    def set_aside(self, value: Value) -> str:
        """Stores a value, and returns the mark that stands for it in the text."""
        self._values.append(value)
        return f"{HOLE}{len(self._values) - 1}{HOLE}"

    def split(self, text: str) -> tuple[list[str], list[Value]]:
        """Splits a text at its marks. Returns the pieces, and the values that go between them."""
        parts = _MARK.split(text)
        if text.count(HOLE) != len(parts) - 1:  # an operation has cut a mark in two
            raise ValueError(_CAPTURED)
        values = [self._values[int(number)] for number in parts[1::2]]
        if self.captures:
            self.spend_on(values)  # one mark may have been copied many times
        if not text.isascii():
            spell(text.replace(HOLE, ""))  # raises for a broken character
        return parts[::2], values

    def resolved(self, item: Any) -> Any:
        """Returns a text, list or tuple with each mark replaced by its value."""
        if not self._has_mark(item):
            return item
        if not isinstance(item, str):
            return _map_items(self.resolved, item)
        pieces, values = self.split(item)
        filled = (show(value) + piece for value, piece in zip(values, pieces[1:], strict=True))
        return pieces[0] + "".join(filled)

    def apply(self, name: str, operation: Callable[..., Any], *operands: Any) -> Any:
        """Returns `operation(*operands)`, where the operands may be captured text with marks in it.

        It is then run twice, on the marks and on their values. If the results differ, as they would
        for `upper`, it raises ValueError.
        """
        if not self.captures or name in _LAYOUT or not self._has_mark(operands):
            return operation(*operands)
        expected = operation(*self.resolved(operands))
        try:
            result = operation(*self._protected(operands))
        except (ValueError, TypeError):
            raise ValueError(_CAPTURED) from None
        if self.resolved(result) != expected:
            raise ValueError(_CAPTURED)
        return result

    def _has_mark(self, item: object) -> bool:
        if not self.captures:
            return False
        if isinstance(item, list | tuple):
            return any(map(self._has_mark, item))
        return isinstance(item, str) and HOLE in item

    def _protected(self, item: Any) -> Any:
        """Returns an operand with each text set aside, unless the template itself spells it out.

        Captured text is written as code, so a value that is joined to it needs a mark too.
        """
        if isinstance(item, list | tuple):
            return _map_items(self._protected, item)
        if isinstance(item, str) and HOLE not in item and item not in self._literals:
            return self.set_aside(item)
        return item


def _map_items(change: Callable[[Any], Any], items: list[Any] | tuple[Any, ...]) -> Any:
    changed = [change(item) for item in items]
    return tuple(changed) if isinstance(items, tuple) else changed


# The rendering under way, where filters can find it. Each thread has its own.
CURRENT: ContextVar[Rendering] = ContextVar("rendering")
