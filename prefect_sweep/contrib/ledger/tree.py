"""Reads YAML into nodes that know where they stand in the text. Every scalar stays as typed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from prefect_sweep.contrib.ledger.files import line_at
from prefect_sweep.core.errors import UsageError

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
    """A scalar's `value` is text or None; the other kinds hold their children."""

    start: int
    end: int
    line: int
    column: int
    value: "str | list[Node] | dict[str, Node] | None" = None
    keys: "dict[str, Node]" = field(default_factory=dict)
    quote: str = ""
    flow: bool = False
    alias: bool = False
    size: int = 1

    @property
    def children(self) -> "dict[str, Node]":
        """A mapping's own values, without those that `<<` merges in."""
        return self.value if isinstance(self.value, dict) else {}

    def data(self) -> Any:
        """Plain values, of which none is shared, whatever the aliases."""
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
    """None stands for a file with no document, which may still hold comments."""
    for pattern, message in _TRAPS.items():
        if match := re.search(pattern, text):
            raise UsageError(f"{source}:{line_at(text, match.start())}: {message}")
    try:
        return _Builder(_without_inner_tabs(text), source).root()
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed far below the line that needs the fix.
        opened = re.search("flow|quoted", error.context or "")
        mark = (error.context_mark if opened else None) or error.problem_mark
        hint = "check the quotes and brackets" if opened else "check the indentation and quotes"
        if "'\\t'" in (error.problem or ""):
            hint = "indent with spaces"
        line = mark.line + 1 if mark else 1
        raise UsageError(f"{source}:{line}: {error.problem}; {hint}") from None
    except yaml.reader.ReaderError as error:
        line = line_at(text, error.position)
        raise UsageError(f"{source}:{line}: holds a control character; remove it") from None
    except RecursionError:
        raise UsageError(f"{source}:1: is nested too deeply") from None


def _without_inner_tabs(text: str) -> str:
    """YAML allows a tab except as indentation, but PyYAML does not. No position moves."""
    if "\t" not in text:
        return text
    beyond_indentation = r"\S[^\r\n]*|[ \t]+(?=[#\r\n]|\Z)"
    return re.sub(beyond_indentation, lambda match: match[0].replace("\t", " "), text)


class _Builder:
    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._events: Iterator[Any] = yaml.parse(text, yaml.BaseLoader)
        self._anchors: dict[str, Node] = {}

    def root(self) -> Node | None:
        documents = [self._node(e) for e in self._events if isinstance(e, yaml.NodeEvent)]
        filled = [node for node in documents if node.value is not None]
        if len(filled) > 1:
            raise self._error(filled[1], "a ledger is one document; remove the `---` above")
        return next(iter(filled or documents), None)

    def _error(self, node: Node, message: str) -> UsageError:
        return UsageError(f"{self._source}:{node.line}: {message}")

    def _node(self, event: Any) -> Node:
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
