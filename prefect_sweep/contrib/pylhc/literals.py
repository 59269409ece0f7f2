"""Reads the Python in a job_submitter config without running it."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: Mapping[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LONGEST = 10**7


def _array(items: Any) -> list[Any]:
    """Reads NumPy's `array([...])` from a saved config. All numbers are floats if one is."""
    items = _list(items)
    mixed = {type(item) for item in items} == {int, float}
    return [float(item) for item in items] if mixed else items


def _list(items: Any) -> list[Any]:
    if len(items) > _LONGEST:
        raise OverflowError
    return list(items)


# The last three are how NumPy prints its scalars into a saved config.
_CALLS: Mapping[str, Callable[..., Any]] = {
    "range": range,
    "list": _list,
    "tuple": _list,
    "dict": dict,
    "array": _array,
    "np.float64": float,
    "np.int64": int,
    "np.str_": str,
}


def evaluate(text: str) -> Any:
    """The value of a Python literal, which may use arithmetic and the calls in `_CALLS`.

    Raises ValueError for anything else.
    """
    try:
        return _value(ast.parse(f"(\n{text}\n)", mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"is not a Python value: {getattr(error, 'msg', 'too deep')}") from None
    except (TypeError, ArithmeticError) as error:
        raise ValueError(f"cannot be worked out: {str(error) or 'it is too large'}") from None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("nan"):
            return float("nan")
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Tuple(items):
            return tuple(_value(item) for item in items)
        case ast.Dict(keys, values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            sides = _value(left), _value(right)
            if isinstance(op, ast.Add) or all(isinstance(side, int | float) for side in sides):
                return _OPERATORS[type(op)](*sides)
        case ast.Call(name, given, named) if ast.unparse(name) in _CALLS:
            keywords = {
                keyword.arg or "": _value(keyword.value)
                for keyword in named
                if keyword.arg != "dtype" or ast.unparse(name) == "dict"
            }
            return _CALLS[ast.unparse(name)](*map(_value, given), **keywords)
    shown = ast.unparse(node)[:60] if node else "**"
    raise ValueError(f"`{shown}` would have to be run; write its values out")
