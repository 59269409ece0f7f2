"""Reads YAML with every scalar as typed, and remembers the line of every key."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import yaml
from pydantic import ValidationError

from prefect_sweep.core.errors import Location, SpecError, SpecIssue

# Under these keys `null` and `~` are values like any other.
_LITERAL = ("parameters", "points", "exclude", "baseline", "env")
MOST_VALUES = 5_000_000
# From this many characters on, LibYAML's speed counts for more than PyYAML's clearer messages.
_LONG, _DEEPEST = 50_000, 100
_QUOTE_IT = "put the whole value in quotes, or write it on its own lines after `|`"
_SYNTAX_HINTS = {
    "'\\t'": "YAML does not allow tabs here; indent with spaces",
    "mapping values are not allowed": f"check the indentation; if `: ` is in a value, {_QUOTE_IT}",
    "character '`'": f"remove Markdown's ``` lines, or {_QUOTE_IT}",
    "unknown escape": "in double quotes a backslash is an escape; use single quotes",
    "expected a single document": "a file holds one sweep; remove the `---`",
    "end of stream": "a quote or bracket is not closed",
    "expected ',' or": "a bracket is not closed, or a value inside it needs quotes",
}
_WRONG_TYPE = {
    "missing": "is required",
    "dict_type": "must be a mapping of `key: value` pairs",
    "model_type": "must be a mapping of `key: value` pairs",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "string_too_short": "must not be empty",
}


@dataclass
class Document:
    """A spec's data, and where each part of it was written."""

    source: str
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[Location, str] = field(default_factory=dict)

    def describe(self, location: Location, message: str) -> str:
        known = (location[:size] for size in range(len(location), -1, -1))
        place = next((self.places[part] for part in known if part in self.places), self.source)
        key = ".".join(part for part in location if isinstance(part, str) and part != "[key]")
        return f"{place}: {key}: {message}" if key else f"{place}: {message}"

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turns mistakes found inside the block into errors that name the file and line."""
        try:
            yield
        except SpecIssue as mistake:
            raise SpecError(self.describe(mistake.location, str(mistake))) from None
        except ValidationError as error:
            lines = [self.describe(*_explain(detail)) for detail in error.errors()[:10]]
            raise SpecError("\n".join(lines)) from None

    def override(self, key: str, value: object, place: str) -> None:
        """Sets a dotted key, such as `resources.memory`."""
        location = tuple(key.split("."))
        section = self.data
        for depth, part in enumerate(location[:-1], 1):
            inner = section.get(part) or {}
            if isinstance(inner, str | int) and part in ("backend", "retries"):
                inner = {"type" if part == "backend" else "max": inner}
            if location[:depth] == ("backend", "ssh"):
                inner = {"host": inner} if isinstance(inner, str) else dict(inner)
            if not isinstance(inner, dict):
                raise SpecError(f"{place}: `{'.'.join(location[:depth])}` has no keys to set")
            section[part] = dict(inner)
            section = section[part]
        section[location[-1]] = value
        self.places = {at: v for at, v in self.places.items() if at[: len(location)] != location}
        self.places[location] = place


def _explain(detail: Any) -> tuple[Location, str]:
    error = detail.get("ctx", {}).get("error")
    if error is not None:
        return (*detail["loc"], *getattr(error, "location", ())), str(error)
    message = _WRONG_TYPE.get(detail["type"]) or detail["msg"].replace("Input should", "must")
    return detail["loc"], message


def parse(text: str, source: str, most_values: int = MOST_VALUES) -> Document:
    document = Document(source, places={(): f"{source}:1"})
    data = _Reader(document, most_values).read(text, ())
    if not isinstance(data, dict):
        raise SpecError(f"{source}:1: a spec is a mapping of keys, at least `command: ...`")
    document.data = data
    return document


def parse_value(key: str, text: str) -> object:
    """The value of a `--set KEY=VALUE`: YAML if it is a list or a mapping, else the text."""
    if key in ("command", "build", "validate") or not re.match(r"\s*(\[|\{(?![{%]))", text):
        return text
    return _Reader(Document(f"--set {key}")).read(text, tuple(key.split(".")))


def _compose(text: str) -> yaml.Node | None:
    if len(text) > _LONG and yaml.__with_libyaml__:
        with suppress(yaml.YAMLError):
            depth = 0
            for event in yaml.parse(text, Loader=yaml.CBaseLoader):
                depth += isinstance(event, yaml.CollectionStartEvent)
                depth -= isinstance(event, yaml.CollectionEndEvent)
                if depth > _DEEPEST:  # LibYAML's composer would overflow the stack
                    raise RecursionError
            return yaml.compose(text, Loader=yaml.CBaseLoader)
    loader = yaml.BaseLoader(text)
    try:
        return loader.get_single_node()
    except (ValueError, OverflowError):  # PyYAML hands `\U99999999` to `chr` unchecked
        problem = "found an unknown escape, or a number that is too large"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=loader.get_mark()) from None


class _Reader:
    def __init__(self, document: Document, most_values: int = MOST_VALUES) -> None:
        self._document, self._most = document, most_values
        self._sizes: dict[int, int] = {}

    def read(self, text: str, location: Location) -> object:
        try:
            node = _compose(text)
            if node and self._size(node) > self._most:
                message = f"holds more than {self._most:,} values, with its aliases written out"
                raise self._error(
                    0, f"{message}; to allow that, raise PREFECT_SWEEP_MAX_SPEC_VALUES"
                )
            return None if node is None else self._convert(node, location)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position)
            raise self._error(line, "holds a control character; remove it") from None
        except RecursionError:
            raise self._error(0, "is nested too deeply, or an alias contains itself") from None

    def _size(self, node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value) // 100  # an alias of a long text multiplies that too
        if id(node) not in self._sizes:
            parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            self._sizes[id(node)] = 1 + sum(map(self._size, parts))
        return self._sizes[id(node)]

    def _error(self, line: int, message: str) -> SpecError:
        return SpecError(f"{self._document.source}:{line + 1}: {message}")

    def _syntax_error(self, error: yaml.MarkedYAMLError, text: str) -> SpecError:
        said = f"{error.context or ''} {error.problem}"
        hint = next((h for sign, h in _SYNTAX_HINTS.items() if sign in said), None)
        if match := re.search(r"(?m)(:|^ *-?)\N{NO-BREAK SPACE}", text):
            line = text.count("\n", 0, match.start())
            return self._error(line, "has a no-break space, as pasted text can; retype the spaces")
        # An unclosed quote or bracket is noticed far below the line that needs the fix.
        opened = re.search("flow|quoted", error.context or "") and "escape" not in said
        mark = (error.context_mark if opened else None) or error.problem_mark
        message = f"{error.problem}; {hint or f'check the indentation, or {_QUOTE_IT}'}"
        return self._error(mark.line if mark else 0, message)

    def _convert(self, node: yaml.Node, location: Location) -> object:
        if not node.tag.startswith("tag:yaml.org"):
            raise self._error(node.start_mark.line, f"`{node.tag}` reads as a tag; {_QUOTE_IT}")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            items = [((*location, index), item) for index, item in enumerate(node.value)]
            return [self._convert(item, self._note(at, item)) for at, item in items]
        if isinstance(node, yaml.ScalarNode) and node.style == '"':
            self._check_escapes(node)
        if isinstance(node, yaml.ScalarNode) and not node.style:
            literal = len(location) > 1 and location[0] in _LITERAL
            if literal and not node.value:
                raise self._error(node.start_mark.line, 'has no value; write "" for empty text')
            if not literal and node.value in ("", "~", "null"):
                return None
        return node.value

    def _check_escapes(self, node: yaml.ScalarNode) -> None:
        if match := re.search("[\0\ud800-\udfff]", node.value):
            raise self._error(
                node.start_mark.line,
                f"the escape \\u{ord(match[0]):04x} is a NUL or a broken character, which no "
                "program can be given; in single quotes a backslash stays as it is",
            )

    def _note(self, location: Location, node: yaml.Node) -> Location:
        if len(location) <= 3:
            self._document.places[location] = f"{self._document.source}:{node.start_mark.line + 1}"
        return location

    def _mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(line, 'a value that starts with {{ needs quotes: "{{ name }}"')
            self._check_escapes(key)
            if key.value in lines:
                first = lines[key.value] + 1
                raise self._error(line, f"`{key.value}` is on line {first} already; keep one")
            lines[key.value] = line
            if key.value != "<<":
                own[key.value] = self._convert(value, self._note((*location, key.value), key))
                continue
            for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(part, yaml.MappingNode):
                    raise self._error(line, "`<<` merges mappings only")
                merged = self._mapping(part, location) | merged
        return merged | own
