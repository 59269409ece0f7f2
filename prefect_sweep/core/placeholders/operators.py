"""The arithmetic of placeholders: Python's, less what would be endless or silently absurd.

`4k` is text, so Python would make `4k4k` of `size * 2`. Text is therefore repeated only if the
template itself spells it out, as in `'-' * 20`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from prefect_sweep.core.placeholders.budget import CHARACTERS_PER_STEP, check_bits
from prefect_sweep.core.placeholders.state import CURRENT, Rendering
from prefect_sweep.core.values import excerpt, looks_numeric

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
_NUMBERS = (int, float)
_SMALL = 2**64  # below this, the size of a number adds nothing to the work


def compute(left: Any, right: Any, symbol: str, means_text: bool) -> Any:
    """Returns the result of the operator `symbol`, and pays for it.

    `means_text` says that the template shows an operand to be meant as text.
    """
    rendering = CURRENT.get()
    if isinstance(left, _NUMBERS) and isinstance(right, _NUMBERS):
        return _arithmetic(rendering, left, right, symbol)
    if not means_text:
        _refuse_text(rendering.resolved(left), rendering.resolved(right), symbol)
    arguments = right if isinstance(right, tuple) else (right,)
    rendering.spend_on_call(symbol, left, arguments)
    if symbol == "*":
        repeated, times = (left, right) if isinstance(right, int) else (right, left)
        if isinstance(times, int) and times > 0:
            if isinstance(repeated, str | bytes):
                rendering.spend(len(repeated) * times // CHARACTERS_PER_STEP)
            else:
                rendering.spend(rendering.spend_on(repeated) * times)
    return rendering.apply(symbol, OPERATORS[symbol], left, right)


def _arithmetic(rendering: Rendering, left: float, right: float, symbol: str) -> float:
    """Computes with two numbers. Refuses a result that is complex, overflows or is too long."""
    if symbol == "**" and isinstance(left, int) and isinstance(right, int) and abs(left) > 1:
        check_bits(math.log2(abs(left)) * max(0, min(right, 10**9)))
    result: float = OPERATORS[symbol](left, right)
    if not isinstance(result, complex) and -_SMALL < result < _SMALL and -_SMALL < left < _SMALL:
        return result
    if isinstance(result, complex):
        raise ValueError(f"({left}) ** {right} is not a real number")
    if isinstance(result, float) and math.isinf(result) and math.inf not in (abs(left), abs(right)):
        raise OverflowError(f"{left} {symbol} {right} is too large")
    rendering.spend_on((left, result))
    return result


def _refuse_text(left: object, right: object, symbol: str) -> None:
    """Raises ValueError where text such as `4k` seems to be used as a number."""
    if isinstance(left, str) and isinstance(right, str):
        if symbol == "+" and looks_numeric(left) and looks_numeric(right):
            raise ValueError(
                f"`{excerpt(left)}` and `{excerpt(right)}` are text, not numbers; "
                "leave their units out of the values, or join them with `~`"
            )
        return
    for text, other in ((left, right), (right, left)):
        formats = symbol == "%" and text is left and "%" in str(text)
        if isinstance(text, str) and isinstance(other, _NUMBERS) and not formats:
            raise ValueError(
                f"`{excerpt(text)}` is text, not a number; "
                "keep a unit out of the value, as in {{ size * 8 }}k"
            )
