"""Changes what a YAML text means, and leaves every character that need not change.

Dumping the data again would lose comments, quotes and layout. So the wanted data is compared with
the parsed tree, whose nodes know their positions, and each difference becomes one edit of the text.
The result is parsed again, and is refused unless it means exactly what was wanted.

As in YAML's own terms, a *flow* mapping is one in braces, and a *block* has a key on each line.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from prefect_sweep.contrib.ledger.tree import Node, parse
from prefect_sweep.core.errors import UsageError
from prefect_sweep.core.lines import LINE_BREAK

Keys = tuple[str, ...]

_PLAIN = re.compile(r"[\w(]([\w./:+=@-]*[\w)])?")
# What a reader of YAML 1.1 or 1.2 takes for a switch, a null, a number or a date.
_NOT_TEXT = re.compile(
    r"y|n|yes|no|on|off|true|false|null|0[box][\da-f_]+|[\d_.:]+(e[-+]?\d+)?|\d{4}-\d+-\d+(t.*)?",
    re.IGNORECASE,
)
# The anchor and the tag that may stand before a value.
_PROPERTIES = re.compile(r"([&!][^\s,\]}]*[ \t]*)*")
_GAP = re.compile(r" +(?=#)")
_COMMENT_LINE = re.compile(r"([ \t]*)#[^\r\n]*(\r\n|\r|\n)")


class _Edit(NamedTuple):
    """Replaces the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str


def splice(
    text: str, root: Node | None, wanted: dict[str, Any], renamed: Mapping[Keys, str], source: str
) -> str:
    """Edits `text`, whose tree is `root`, so that it means `wanted`.

    `wanted` may add keys and set scalars. `renamed` gives the new name of each key that changes, by
    its old path. Raises UsageError if the edits would change anything else.
    """
    first = LINE_BREAK.search(text)
    newline = first[0] if first else "\n"
    lacks_newline = bool(text) and not text.endswith(("\r", "\n"))
    whole = text + newline if lacks_newline else text
    edits = list(_Splicer(whole, root, renamed, newline, source).edits(wanted))
    pieces = []
    position = 0
    # Of additions at one position the innermost was made first, and the sort keeps it first.
    for edit in sorted(edits, key=lambda edit: edit.start):
        pieces += [whole[position : edit.start], edit.text]
        position = edit.end
    result = "".join([*pieces, whole[position:]])
    if lacks_newline:
        result = result.removesuffix(newline)
    with suppress(UsageError):
        if (check := parse(result, source)) and check.data() == wanted:
            return result
    raise UsageError(
        f"{source}:{_line_to_blame(root, whole, edits)}: cannot be updated without changing what "
        "else the file means; write that part as plain `key: value` lines, without an anchor"
    )


def _line_to_blame(root: Node | None, text: str, edits: list[_Edit]) -> int:
    """The line of the innermost edited node, preferring one with an anchor."""
    touched = [
        node for node in _walk(root) if any(node.start <= e.start <= node.end for e in edits)
    ]
    anchored = [node for node in touched if text.startswith("&", node.start)]
    return (anchored or touched)[-1].line if touched else 1


def _walk(node: Node | None) -> Iterator[Node]:
    """A node and the values of all the mappings below it, outermost first, without aliases."""
    if node is not None and not node.alias:
        yield node
        for child in node.children.values():
            yield from _walk(child)


def _spell(text: str, quote: str = "", flow: bool = False) -> str:
    """Writes a scalar so that YAML reads it as this text, with the `quote` given if it can."""
    unclear = not _PLAIN.fullmatch(text) or _NOT_TEXT.fullmatch(text) or (flow and ":" in text)
    if not quote and not unclear:
        return text
    if quote == "'" and text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(
        character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted
    )


def _inline(value: Any, quote: str) -> str:
    """Writes a value in flow style, as in `{a: b}`."""
    if not isinstance(value, dict):
        return _spell(value, quote, flow=True)
    pairs = (f"{_inline(key, quote)}: {_inline(item, quote)}" for key, item in value.items())
    return "{" + ", ".join(pairs) + "}"


def _column(mapping: Node) -> int:
    """The column in which a mapping's keys start."""
    return next(iter(mapping.keys.values())).column


class _Splicer:
    """Works out the edits that turn one text into the wanted data."""

    def __init__(
        self, text: str, root: Node | None, renamed: Mapping[Keys, str], newline: str, source: str
    ) -> None:
        self._text = text
        self._root = root
        self._renamed = renamed
        self._newline = newline
        self._source = source
        # New lines follow the file's habits: its usual indentation, and each key's latest quotes.
        blocks = [node for node in _walk(root) if node.keys and not node.flow]
        steps = Counter(
            _column(child) - _column(node)
            for node in blocks
            for child in node.children.values()
            if child.keys and not child.flow and not child.alias
        )
        self._step = max(steps, key=steps.__getitem__, default=2)
        self._quotes = {key: item.quote for node in blocks for key, item in node.children.items()}

    def edits(self, wanted: dict[str, Any]) -> Iterator[_Edit]:
        """All the edits, for a document that may also be missing, null or an empty mapping."""
        root = self._root
        if root is None or root.start == root.end:
            position = root.start if root else len(self._text)
            yield _Edit(position, position, self._block(wanted, 0))
        elif root.keys:
            yield from self._update(root, wanted, ())
        elif root.column == 0:
            rest = self._text[root.end : self._next_line(root.end)].lstrip(" \t")
            kept = rest if rest.strip() else ""
            yield _Edit(root.start, self._next_line(root.end), kept + self._block(wanted, 0))
        else:
            yield from self._fill(root, wanted, 0)

    def _update(self, node: Node, wanted: dict[str, Any], path: Keys) -> Iterator[_Edit]:
        """The edits for a mapping that has keys: renames, changed values, then new keys."""
        present = node.data()
        for key, child in node.children.items():
            name = self._renamed.get((*path, key), key)
            if name != key:
                present[name] = present.pop(key)
                yield self._set(node.keys[key], name, node.flow)
            if key != "<<" and wanted[name] != present[name]:
                yield from self._change(node, child, wanted[name], (*path, key))
        own = {self._renamed.get((*path, key), key) for key in node.children}
        added = {k: v for k, v in wanted.items() if k not in own and v != present.get(k)}
        if added and node.flow:
            end = list(node.children.values())[-1].end
            yield _Edit(end, end, ", " + _inline(added, _key_quote(node))[1:-1])
        elif added:
            yield self._add(node.end, added, _column(node))

    def _change(self, parent: Node, node: Node, wanted: Any, path: Keys) -> Iterator[_Edit]:
        """The edits that give one value of the mapping `parent` its wanted content."""
        if not isinstance(wanted, dict):
            yield self._set(node, wanted, parent.flow)
        elif node.alias and node.keys:
            raise UsageError(
                f"{self._source}:{node.line}: `{path[-1]}` is an alias, so it cannot be updated "
                "alone; write it out"
            )
        elif node.keys:
            yield from self._update(node, wanted, path)
        elif parent.flow:
            yield self._put(node, _inline(wanted, _key_quote(parent)))
        else:
            yield from self._fill(node, wanted, _column(parent) + self._step)

    def _fill(self, empty: Node, wanted: dict[str, Any], column: int) -> Iterator[_Edit]:
        """The edits that replace an empty value, such as `~` or `{}`, with a block."""
        if empty.end > empty.start:
            yield self._put(empty, "")
        yield self._add(empty.end, wanted, column)

    def _set(self, node: Node, value: str, flow: bool) -> _Edit:
        """Replaces a scalar, and keeps its style of quotes."""
        return self._put(node, _spell(value, node.quote, flow))

    def _put(self, node: Node, written: str) -> _Edit:
        """Replaces a node but not its anchor. A comment after it keeps its column if it can."""
        properties = _PROPERTIES.match(self._text, node.start, node.end)
        start = properties.end() if properties else node.start
        end = node.end
        while end > start and self._text[end - 1] in " \r\n":
            end -= 1
        if not written:
            while self._text[start - 1] in " \t":
                start -= 1
        elif start == end:
            written = " " + written
        if gap := _GAP.match(self._text, end):
            room = gap.end() - start - len(written)
            spaces = room if room > 0 else min(len(gap[0]), 2)
            return _Edit(start, gap.end(), written + " " * spaces)
        return _Edit(start, end, written)

    def _add(self, after: int, values: dict[str, Any], column: int) -> _Edit:
        """Inserts a block of new keys below the line that reaches the position `after`."""
        position = after if self._text[after - 1] in "\r\n" else self._next_line(after)
        # A comment that is indented further belongs to what stands above it.
        while (comment := _COMMENT_LINE.match(self._text, position)) and len(comment[1]) > column:
            position = comment.end()
        return _Edit(position, position, self._block(values, column))

    def _next_line(self, position: int) -> int:
        """The position at which the next line starts, or the end of the text."""
        found = LINE_BREAK.search(self._text, position)
        return found.end() if found else len(self._text)

    def _block(self, values: dict[str, Any], column: int) -> str:
        """Writes a mapping as indented lines, with its keys in this column."""
        text = ""
        for key, value in values.items():
            text += f"{' ' * column}{_spell(key)}:"
            if isinstance(value, dict):
                text += self._newline + self._block(value, column + self._step)
            else:
                text += f" {_spell(value, self._quotes.get(key, ''))}{self._newline}"
        return text


def _key_quote(mapping: Node) -> str:
    """The quote for what is added to a flow mapping: `"` if all its keys have it, as in JSON."""
    return '"' if all(key.quote == '"' for key in mapping.keys.values()) else ""
