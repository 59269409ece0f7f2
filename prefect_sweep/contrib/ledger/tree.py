"""Reads YAML into nodes that know where they stand in the text. Every scalar stays as typed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from prefect_sweep.core import yaml_parser
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.lines import line_at
from prefect_sweep.core.yaml_parser import BadSyntax, BadYaml

_NULLS = ("", "~", "null", "Null", "NULL")
_MOST_NODES = 5_000_000
# Text that YAML would misread, or refuse with a message that hides the cause.
_TRAPS = {
    r"(?m)^(<{7}|>{7}) ": "has a merge conflict; resolve it",
    r"(?m)^ *\N{NO-BREAK SPACE}|^[^#'\"\s]*( *[^#'\"\s:]+)?:\N{NO-BREAK SPACE}": (
        "has a no-break space, as pasted text can; retype the spaces"
    ),
    r"(?m)^```": "has Markdown's ``` line; remove it",
}


@dataclass
class Node:
    """One YAML value, which the text holds from the position `start` up to `end`.

    A scalar's `value` is text or None, and that of a list or a mapping holds its nodes. For a
    mapping, `keys` has the nodes of the keys themselves.
    """

    start: int
    end: int
    line: int
    column: int
    value: "str | list[Node] | dict[str, Node] | None" = None
    keys: "dict[str, Node]" = field(default_factory=dict)
    quote: str = ""
    flow: bool = False  # written in braces or brackets
    alias: bool = False
    size: int = 1  # how many nodes it stands for, with its aliases written out

    @property
    def children(self) -> "dict[str, Node]":
        """A mapping's own values, without those that `<<` merges in."""
        return self.value if isinstance(self.value, dict) else {}

    def data(self) -> Any:
        """The node as plain values, with `<<` merged in. Each alias gets a copy of its own."""
        if isinstance(self.value, list):
            return [item.data() for item in self.value]
        if not isinstance(self.value, dict):
            return self.value
        own = {key: child.data() for key, child in self.value.items()}
        merged = own.pop("<<", [])
        for part in merged if isinstance(merged, list) else [merged]:
            if isinstance(part, dict):
                own |= {key: value for key, value in part.items() if key not in own}
        return own


def parse(text: str, source: str) -> Node | None:
    """The root of a ledger's YAML, or None for a file with no document, such as one of comments."""
    for pattern, message in _TRAPS.items():
        if match := re.search(pattern, text):
            raise UsageError(f"{source}:{line_at(text, match.start())}: {message}")
    text = _without_inner_tabs(text)
    try:
        with yaml_parser.events(text) as events:
            return _Builder(text, events, source).root()
    except BadSyntax as error:
        raise UsageError(f"{source}:{error.line or 1}: {error}; {_advice(error)}") from None
    except BadYaml as error:
        raise UsageError(f"{source}:{error.line or 1}: {error}") from None


def _advice(error: BadSyntax) -> str:
    if "'\\t'" in error.details:
        return "indent with spaces"
    if error.in_quotes_or_brackets:
        return "check the quotes and brackets"
    return "check the indentation and quotes"


def _without_inner_tabs(text: str) -> str:
    """Turns each tab that is no indentation into a space, so that no position moves.

    YAML allows such tabs, but PyYAML does not.
    """
    if "\t" not in text:
        return text
    beyond_indentation = r"\S[^\r\n]*|[ \t]+(?=[#\r\n]|\Z)"
    return re.sub(beyond_indentation, lambda match: match[0].replace("\t", " "), text)


class _Builder:
    """Builds nodes from the parser's events. PyYAML's own tree forgets where an alias stands."""

    def __init__(self, text: str, events: Iterator[Any], source: str) -> None:
        self._text = text
        self._events = events
        self._source = source
        self._anchors: dict[str, Node] = {}

    def root(self) -> Node | None:
        """The one document that is not empty, or else the first."""
        documents = [
            self._node(event) for event in self._events if isinstance(event, yaml.NodeEvent)
        ]
        filled = [node for node in documents if node.value is not None]
        if len(filled) > 1:
            raise self._error(filled[1], "a ledger is one document; remove the `---` above")
        return next(iter(filled or documents), None)

    def _error(self, node: Node, message: str) -> UsageError:
        return UsageError(f"{self._source}:{node.line}: {message}")

    def _node(self, event: Any) -> Node:
        """The node that starts with this event. It reads on to the end of a list or a mapping."""
        mark = event.start_mark
        node = Node(mark.index, event.end_mark.index, mark.line + 1, mark.column)
        if isinstance(event, yaml.AliasEvent):
            if (named := self._anchors.get(event.anchor or "")) is None:
                raise self._error(node, f"`*{event.anchor}` names no anchor above it")
            return replace(node, value=named.value, keys=named.keys, size=named.size, alias=True)
        if isinstance(event, yaml.ScalarEvent):
            node.value = event.value
            if event.style in ("'", '"'):
                node.quote = event.style
            elif event.style:
                node.value = event.value.rstrip("\n")  # depends on the file's final newline
            elif event.value in _NULLS:
                node.value = None
        else:
            self._fill(node, event)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: Node, opening: Any) -> None:
        """Reads the items of the list or mapping that `opening` begins into its node."""
        items = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.append(self._node(event))
        node.flow = bool(opening.flow_style)
        # The parser ends a block at the next token, beyond the comments between them.
        node.end = event.end_mark.index if node.flow and event.end_mark else items[-1].end
        node.size += sum(item.size for item in items)
        if node.size > _MOST_NODES:
            raise self._error(node, f"its aliases expand to more than {_MOST_NODES:,} values")
        if isinstance(opening, yaml.SequenceStartEvent):
            node.value = items
            return
        node.value = values = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            name = key.value if isinstance(key.value, str) else self._text[key.start : key.end]
            if name in values:
                raise self._error(key, f"`{name}` is on line {node.keys[name].line} too; keep one")
            node.keys[name], values[name] = key, value
