"""Expands the macros of HTCondor's submit language. What cannot be expanded raises ValueError.

Names ignore case. A macro is expanded when a job is queued and not when it is defined, so its text
may use macros that are defined further down, and the variables of the `queue` statement.
"""

import ast
import math
import operator
import os
import random
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

# `$ENV(NAME)` becomes the name between these two, so that its value need not go into the spec.
_ENV_START, _ENV_END = "\U000f0000", "\U000f0001"
ENVIRONMENT_VARIABLE = re.compile(f"{_ENV_START}(\\w+){_ENV_END}")
_DOLLAR = "\U000f0002"
# A macro with no other inside it. `$$(...)` is left for HTCondor to expand on the node.
_INNERMOST = re.compile(r"(?<!\$)\$([A-Za-z_]*)\(((?:[^$()]|\([^$()]*\))*)\)")
_COMPUTED_ON_NODE = re.compile(r"\$\$\(\[([-+*/%() 0-9.]+)\]\)")
_MOST_STEPS, _LONGEST = 1000, 100_000
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: math.fmod,
}


class Macros:
    """The macros of one job."""

    def __init__(self, definitions: Mapping[str, str], directory: Path) -> None:
        """`definitions` has its names in lower case, and `directory` is the submit directory."""
        self._definitions = definitions
        self._directory = directory
        self._steps = 0
        self.used: set[str] = set()
        self.undefined: set[str] = set()
        self.is_random = False

    def value(self, name: str) -> str:
        """The expanded text of a command, which is empty if it is not set."""
        return self.expand(self._definitions.get(name, "")).strip()

    def expand(self, text: str) -> str:
        if "$" not in text:
            return text
        self._steps = 0
        try:
            text = self._expand(text)
        except RecursionError:
            raise ValueError("its macros refer to each other without end") from None
        text = _COMPUTED_ON_NODE.sub(lambda match: str(number(match[1])), text)
        return text.replace(_DOLLAR, "$")

    def _expand(self, text: str) -> str:
        while match := _INNERMOST.search(text):
            text = text[: match.start()] + self._replace(match) + text[match.end() :]
            self._steps += 1
            if self._steps > _MOST_STEPS or len(text) > _LONGEST:
                raise ValueError("its macros refer to each other without end, or grow too long")
        return text

    def _replace(self, match: re.Match[str]) -> str:
        function, inside = match[1], match[2]
        arguments = [argument.strip() for argument in inside.split(",")]
        if not function and re.match(r"[+\w.]+(:|\Z)", inside):
            return self._plain(inside)
        if re.fullmatch("F[fpdnxbqauw]*|BASENAME|DIRNAME", function):
            letters = {"BASENAME": "nx", "DIRNAME": "p"}.get(function, function[1:])
            return _path_parts(self._argument(inside), letters, self._directory)
        if function not in _FUNCTIONS:
            return _DOLLAR + match[0][1:]
        try:
            return _FUNCTIONS[function](self, *arguments)
        except (TypeError, IndexError, ValueError, OverflowError):
            raise ValueError(f"{match[0]} cannot be worked out") from None

    def _plain(self, inside: str) -> str:
        name, colon, default = inside.partition(":")
        key = re.sub(r"^my\.", "+", name.lower())
        if key == "dollar":
            return _DOLLAR
        self.used.add(key)
        if key not in self._definitions and not colon:
            self.undefined.add(name)
        return self._definitions.get(key) or default

    def _argument(self, text: str) -> str:
        """A function's argument: the value of the macro with that name, or else the text."""
        self.used.add(text.lower())
        return self._expand(self._definitions.get(text.lower(), text))

    def _environment(self, name: str) -> str:
        if not name.isidentifier():
            raise ValueError
        return f"{_ENV_START}{name}{_ENV_END}"

    def _integer(self, name: str, form: str = "%d") -> str:
        return _formatted(int(number(self._argument(name))), form)

    def _real(self, name: str, form: str = "%.16G") -> str:
        return _formatted(number(self._argument(name)), form)

    def _choice(self, index: str, *items: str) -> str:
        listed = self._argument(items[0]).split(",") if len(items) == 1 else items
        return listed[int(self._integer(index))].strip()

    def _substring(self, name: str, start: str, length: str | None = None) -> str:
        return self._argument(name)[int(start) :][: int(length) if length else None]

    def _random_choice(self, *items: str) -> str:
        self.is_random = True
        return self._choice(str(random.randrange(len(items))), *items, "")

    def _random_integer(self, least: str, most: str, step: str = "1") -> str:
        self.is_random = True
        return str(random.randrange(int(least), int(most) + 1, int(step)))


_FUNCTIONS: dict[str, Callable[..., str]] = {
    "ENV": Macros._environment,
    "INT": Macros._integer,
    "REAL": Macros._real,
    "CHOICE": Macros._choice,
    "SUBSTR": Macros._substring,
    "RANDOM_CHOICE": Macros._random_choice,
    "RANDOM_INTEGER": Macros._random_integer,
}


def with_environment(text: str) -> str:
    """Fills in each `$ENV(NAME)` that an expansion has left."""
    return ENVIRONMENT_VARIABLE.sub(lambda match: os.environ.get(match[1], ""), text)


def number(text: str) -> int | float:
    """Works out a ClassAd expression of numbers and `+ - * / %`."""
    try:
        without_padding = re.sub(r"(?<![\w.])0+(?=[0-9])", "", text.strip())
        return _computed(ast.parse(without_padding[:1000], mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        raise ValueError(f"`{text}` is not a number") from None


def _computed(node: ast.expr) -> int | float:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return value
        case ast.UnaryOp(op=ast.USub()):
            return -_computed(node.operand)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            left, right = _computed(node.left), _computed(node.right)
            result = _OPERATORS[type(node.op)](left, right)
            # As in C, whole numbers give a whole number.
            return int(result) if isinstance(left + right, int) else float(result)
    raise ValueError


def _formatted(value: float, form: str) -> str:
    if re.search("[0-9]{4}", form):  # a width that would fill the memory
        raise ValueError
    return form % value


def _path_parts(path: str, letters: str, directory: Path) -> str:
    """`$F` with its letters: the `f`ull path, its `p`arents or last `d`irectory, `n`ame and `x`."""
    path = path.strip('"')
    if "f" in letters:
        path = os.path.join(directory, path)
    name = os.path.basename(path)
    parents = path.removesuffix(name)
    stem, extension = os.path.splitext(name)
    if "d" in letters and "p" not in letters:
        parents = "/".join(parents.split("/")[-1 - letters.count("d") :])
    if "b" in letters and "n" not in letters:
        parents, extension = parents.removesuffix("/"), extension.removeprefix(".")
    parts = {"pd": parents, "n": stem, "x": extension}
    chosen = [part for wanted, part in parts.items() if set(wanted) & set(letters)]
    text = "".join(chosen) if chosen else path
    if "q" not in letters:
        return text
    return f"'{text}'" if "a" in letters else f'"{text}"'
