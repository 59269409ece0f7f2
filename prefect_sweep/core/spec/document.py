"""Reads YAML with every scalar as typed, and remembers the line of every key.

YAML's own types would turn `3.10` into 3.1 and `1:30:00` into 5400. So a scalar stays text here, or
None, and the spec's models convert it where they want a number or a boolean.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from prefect_sweep.core import yaml_parser
from prefect_sweep.core.errors import Location, SpecError, SpecIssue
from prefect_sweep.core.lines import line_at
from prefect_sweep.core.yaml_parser import BadSyntax, BadYaml, TooDeep

# Under these keys `null` and `~` are values like any other.
_LITERAL = ("parameters", "points", "exclude", "baseline", "env")
MOST_VALUES = 5_000_000
_QUOTE_IT = "put the whole value in quotes, or write it on its own lines after `|`"
# Advice for a syntax error, by the words in PyYAML's message. The first that fits is given.
_SYNTAX_HINTS = {
    "'\\t'": "YAML does not allow tabs here; indent with spaces",
    "mapping values are not allowed": f"check the indentation; if `: ` is in a value, {_QUOTE_IT}",
    "character '`'": f"remove Markdown's ``` lines, or {_QUOTE_IT}",
    "unknown escape": "in double quotes a backslash is an escape; use single quotes",
    "end of stream": "a quote or bracket is not closed",
    "expected ',' or": "a bracket is not closed, or a value inside it needs quotes",
}
# Our words for pydantic's types of error.
_WRONG_TYPE = {
    "missing": "is required",
    "dict_type": "must be a mapping of `key: value` pairs",
    "model_type": "must be a mapping of `key: value` pairs",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "string_too_short": "must not be empty",
}


class FileKind(NamedTuple):
    """The messages that differ between a spec and another file that is read like one."""

    not_a_mapping: str
    several_documents: str


_SPEC = FileKind(
    not_a_mapping="a spec is a mapping of keys, at least `command: ...`",
    several_documents="a file holds one sweep; remove the `---`",
)


@dataclass
class Document:
    """A spec's data, and where each part of it was written."""

    source: str
    data: dict[str, Any] = field(default_factory=dict)
    # Where each key was written, such as `sweep.yaml:12` or `--set name`.
    origins: dict[Location, str] = field(default_factory=dict)

    def describe(self, location: Location, message: str) -> str:
        """Puts the file, the line and the dotted key of a location in front of a message."""
        # Pydantic ends a location with "[key]" where the fault is in a key, not in its value.
        key = ".".join(part for part in location if isinstance(part, str) and part != "[key]")
        origin = self._origin(location)
        return f"{origin}: {key}: {message}" if key else f"{origin}: {message}"

    def _origin(self, location: Location) -> str:
        """Where the location was written or, failing that, the nearest key around it."""
        for length in range(len(location), -1, -1):
            if location[:length] in self.origins:
                return self.origins[location[:length]]
        return self.source

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turns a SpecIssue or ValidationError into a SpecError that names the file and line."""
        try:
            yield
        except SpecIssue as issue:
            raise SpecError(self.describe(issue.location, str(issue))) from None
        except ValidationError as error:
            lines = [self.describe(*_explain(detail)) for detail in error.errors()[:10]]
            raise SpecError("\n".join(lines)) from None

    def override(self, key: str, value: object, origin: str) -> None:
        """Sets a dotted key, such as `resources.memory`. `origin` names the option, for errors.

        A short form on the way, such as `backend: slurm`, is first written out as a mapping. The
        mappings on the way are copied, so that a caller's own stay unchanged.
        """
        location = tuple(key.split("."))
        section = self.data
        for depth, part in enumerate(location[:-1], 1):
            inner = section.get(part) or {}
            if isinstance(inner, str | int) and part in ("backend", "retries"):
                inner = {"type" if part == "backend" else "max": inner}
            if location[:depth] == ("backend", "ssh"):
                inner = {"host": inner} if isinstance(inner, str) else dict(inner)
            if not isinstance(inner, dict):
                raise SpecError(f"{origin}: `{'.'.join(location[:depth])}` has no keys to set")
            section[part] = dict(inner)
            section = section[part]
        section[location[-1]] = value
        self.origins = {
            other: written
            for other, written in self.origins.items()
            if other[: len(location)] != location
        }
        self.origins[location] = origin


def _explain(detail: Any) -> tuple[Location, str]:
    """The location and the message for one of pydantic's errors."""
    error = detail.get("ctx", {}).get("error")
    if error is not None:
        return (*detail["loc"], *getattr(error, "location", ())), str(error)
    message = _WRONG_TYPE.get(detail["type"]) or detail["msg"].replace("Input should", "must")
    return detail["loc"], message


def parse(
    text: str, source: str, most_values: int = MOST_VALUES, kind: FileKind = _SPEC
) -> Document:
    """Reads the text of a YAML file that holds a mapping. `source` names the file in errors."""
    document = Document(source, origins={(): f"{source}:1"})
    data = _Reader(document, most_values, kind).read(text, ())
    if not isinstance(data, dict):
        raise SpecError(f"{source}:1: {kind.not_a_mapping}")
    document.data = data
    return document


def parse_value(key: str, text: str) -> object:
    """The value of a `--set KEY=VALUE`: YAML if it is a list or a mapping, else the text."""
    is_shell = key in ("command", "build", "validate") or key.startswith("record.")
    if is_shell or not re.match(r"\s*(\[|\{(?![{%]))", text):
        return text
    return _Reader(Document(f"--set {key}")).read(text, tuple(key.split(".")))


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


class _Reader:
    """Turns YAML's nodes into lists, mappings and text, and notes their lines in a document."""

    def __init__(
        self, document: Document, most_values: int = MOST_VALUES, kind: FileKind = _SPEC
    ) -> None:
        self._document = document
        self._most_values = most_values
        self._hints = _SYNTAX_HINTS | {"expected a single document": kind.several_documents}
        self._sizes: dict[int, int] = {}  # by the node's id, since aliases share their node

    def read(self, text: str, location: Location) -> object:
        """The data in a YAML text, which stands at `location` in the document."""
        try:
            with yaml_parser.nodes(text) as root:
                if root is None:
                    return None
                self._check_size(root)
                return self._convert(root, location)
        except BadSyntax as error:
            raise self._syntax_error(error, text) from None
        except TooDeep as error:
            raise self._error(1, f"{error}, or an alias contains itself") from None
        except BadYaml as error:
            raise self._error(error.line or 1, str(error)) from None

    def _check_size(self, root: yaml.Node) -> None:
        if self._size(root) > self._most_values:
            raise self._error(
                1,
                f"holds more than {self._most_values:,} values, with its aliases written out; "
                "to allow that, raise PREFECT_SWEEP_MAX_SPEC_VALUES",
            )

    def _size(self, node: yaml.Node) -> int:
        """How many values a node holds, with its aliases written out."""
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value) // 100  # an alias of a long text multiplies that too
        if id(node) not in self._sizes:
            parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            self._sizes[id(node)] = 1 + sum(map(self._size, parts))
        return self._sizes[id(node)]

    def _error(self, line: int, message: str) -> SpecError:
        return SpecError(f"{self._document.source}:{line}: {message}")

    def _syntax_error(self, error: BadSyntax, text: str) -> SpecError:
        if match := re.search(r"(?m)(:|^ *-?)\N{NO-BREAK SPACE}", text):
            line = line_at(text, match.start())
            return self._error(line, "has a no-break space, as pasted text can; retype the spaces")
        fitting = (hint for words, hint in self._hints.items() if words in error.details)
        hint = next(fitting, f"check the indentation, or {_QUOTE_IT}")
        return self._error(error.line or 1, f"{error}; {hint}")

    def _convert(self, node: yaml.Node, location: Location) -> object:
        if not node.tag.startswith("tag:yaml.org"):
            raise self._error(_line(node), f"`{node.tag}` reads as a tag; {_QUOTE_IT}")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            items = [((*location, index), item) for index, item in enumerate(node.value)]
            return [self._convert(item, self._note(inner, item)) for inner, item in items]
        if isinstance(node, yaml.ScalarNode) and node.style == '"':
            self._check_escapes(node)
        if isinstance(node, yaml.ScalarNode) and not node.style:
            literal = len(location) > 1 and location[0] in _LITERAL
            if literal and not node.value:
                raise self._error(_line(node), 'has no value; write "" for empty text')
            if not literal and node.value in ("", "~", "null"):
                return None
        return node.value

    def _check_escapes(self, node: yaml.ScalarNode) -> None:
        if match := re.search("[\0\ud800-\udfff]", node.value):
            raise self._error(
                _line(node),
                f"the escape \\u{ord(match[0]):04x} is a NUL or a broken character, which no "
                "program can be given; in single quotes a backslash stays as it is",
            )

    def _note(self, location: Location, node: yaml.Node) -> Location:
        """Records the node's line as the origin of a location up to three deep; returns it."""
        if len(location) <= 3:
            self._document.origins[location] = f"{self._document.source}:{_line(node)}"
        return location

    def _mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, object]:
        """A mapping's data. Its own keys win over merged ones, and earlier merges over later."""
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = _line(key)
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(line, 'a value that starts with {{ needs quotes: "{{ name }}"')
            self._check_escapes(key)
            if key.value in lines:
                first = lines[key.value]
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
