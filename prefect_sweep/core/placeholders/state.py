"""The state of one rendering of a template: its budget, and the values that it has written.

A value is not written into the text at once, since its quoting depends on what follows it too. It
is set aside, and a numbered mark takes its place. Text that `{% set %}`, `{% filter %}` or a macro
captures thus holds marks, and a filter that is applied to it would see those and not the values.
`Rendering.apply` makes sure that this changes no result.
"""

import re
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any

from prefect_sweep.core.placeholders.budget import Budget
from prefect_sweep.core.placeholders.shell_syntax import HOLE
from prefect_sweep.core.values import Value, show, spell

_MARK = re.compile(f"{HOLE}([0-9]+){HOLE}")
# These lay out the template's own text, and rightly leave the values in it as they are.
_LAYOUT = {"raw", "default", "d", "string", "safe", "indent", "trim", "strip", "lstrip", "rstrip"}
_CAPTURED = (
    "it works on captured text that holds other placeholders; "
    "compute with the values themselves, as in {% set name = a ~ b %}"
)


class Rendering(Budget):
    __slots__ = ("_literals", "_values", "captures")

    def __init__(self, captures: bool, literals: Collection[str]) -> None:
        """`literals` are the texts in the template's expressions."""
        super().__init__()
        self.captures, self._literals = captures, literals
        self._values: list[Value] = []

    def set_aside(self, value: Value) -> str:
        """Returns the value's mark."""
        self._values.append(value)
        return f"{HOLE}{len(self._values) - 1}{HOLE}"

    def split(self, text: str) -> tuple[list[str], list[Value]]:
        """The template's own text, and the values that go between its pieces."""
        parts = _MARK.split(text)
        if text.count(HOLE) != len(parts) - 1:
            raise ValueError(_CAPTURED)
        values = [self._values[int(number)] for number in parts[1::2]]
        if self.captures:
            self.spend_on(values)  # one mark may have been copied many times
        if not text.isascii():
            spell(text.replace(HOLE, ""))
        return parts[::2], values

    def resolved(self, item: Any) -> Any:
        """With the values in place of their marks."""
        if not self._has_mark(item):
            return item
        if not isinstance(item, str):
            return _each(self.resolved, item)
        pieces, values = self.split(item)
        return pieces[0] + "".join(show(v) + p for v, p in zip(values, pieces[1:], strict=True))

    def apply(self, name: str, operation: Callable[..., Any], *operands: Any) -> Any:
        """Refuses an operation on captured text if the values would have given another result."""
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
        """Captured text is code, so a value that is joined to it must be set aside too."""
        if isinstance(item, list | tuple):
            return _each(self._protected, item)
        if isinstance(item, str) and HOLE not in item and item not in self._literals:
            return self.set_aside(item)
        return item


def _each(change: Callable[[Any], Any], items: list[Any] | tuple[Any, ...]) -> Any:
    changed = [change(item) for item in items]
    return tuple(changed) if isinstance(items, tuple) else changed


# Each thread has its own.
CURRENT: ContextVar[Rendering] = ContextVar("rendering")
