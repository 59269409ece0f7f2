"""Calls PyYAML, and turns whatever goes wrong in it into a line and a cause.

Every reader of YAML starts here, with the form that its job needs:

| Function | Gives | For |
|---|---|---|
| `nodes` | A tree, with every scalar as it was typed | Specs and configs |
| `events` | The parser's events, in which an alias is still an alias | Ledgers, which we edit |
| `typed_values` | Plain data, with YAML's own numbers and booleans | Ray's runtime environments |

Each raises `BadYaml`, and the reader adds its own advice. The first two are context managers, since
a reader that walks a deep tree can overflow the stack too, and that is reported in the same way.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import yaml

from prefect_sweep.core.lines import line_at

# From this many characters on, LibYAML's speed counts for more than PyYAML's clearer messages.
_LONG_TEXT = 50_000
# LibYAML's composer recurses in C, where an overflow of the stack would kill the process.
_DEEPEST_FOR_LIBYAML = 100


class BadYaml(Exception):
    """The text cannot be read. The message is the cause, and `line` counts from 1."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class TooDeep(BadYaml):
    """Lists or mappings lie too deep inside each other, or an alias contains itself."""


class BadSyntax(BadYaml):
    """The parser refused the text. The message is in its words, and may quote the text."""

    def __init__(self, error: yaml.MarkedYAMLError) -> None:
        context = error.context or ""
        # What the parser was doing and what it found, for a reader to choose its advice by.
        self.details = f"{context} {error.problem}"
        self.in_quotes_or_brackets = bool(re.search("flow|quoted", context))
        mark = error.problem_mark
        if self.in_quotes_or_brackets and "escape" not in self.details:
            # An unclosed quote or bracket is noticed far below the line that needs the fix.
            mark = error.context_mark or mark
        super().__init__(str(error.problem), mark.line + 1 if mark else None)


@contextmanager
def nodes(text: str) -> Iterator[yaml.Node | None]:
    """Gives the root of the text's only document, or None if it has no document."""
    with _parser(yaml.BaseLoader, text) as parser:
        root = _compose_quickly(text)
        if root is None:
            root = parser.get_single_node()
        yield root


@contextmanager
def events(text: str) -> Iterator[Iterator[yaml.Event]]:
    """Gives the events of all the text's documents. They must be read inside the block."""
    with _parser(yaml.BaseLoader, text) as parser:
        yield iter(parser.get_event, None)


def typed_values(text: str) -> Any:
    """The data of the text's only document, as `yaml.safe_load` gives it."""
    with _parser(yaml.SafeLoader, text) as parser:
        return parser.get_single_data()


@contextmanager
def _parser(kind: type[yaml.BaseLoader | yaml.SafeLoader], text: str) -> Iterator[Any]:
    """Gives a parser for the text, and raises BadYaml for what goes wrong inside the block."""
    try:
        parser = kind(text)
    except yaml.reader.ReaderError as error:
        line = line_at(text, error.position)
        raise BadYaml("holds a control character; remove it", line) from None
    try:
        yield parser
    except yaml.MarkedYAMLError as error:
        raise BadSyntax(error) from None
    except (ValueError, OverflowError):  # PyYAML hands `\U99999999` to `chr` unchecked
        problem = "found an unknown escape, or a number that is too large"
        # A value such as a date is made only after the whole text is read, so it has no line.
        mark = None if parser.done else parser.get_mark()
        raise BadSyntax(yaml.MarkedYAMLError(problem=problem, problem_mark=mark)) from None
    except RecursionError:
        raise TooDeep("is nested too deeply") from None


def _compose_quickly(text: str) -> yaml.Node | None:
    """The tree of a long text, from LibYAML. None leaves the text, and its faults, to PyYAML."""
    if len(text) <= _LONG_TEXT or not yaml.__with_libyaml__:
        return None
    with suppress(yaml.YAMLError):
        depth = 0
        for event in yaml.parse(text, Loader=yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
                if depth > _DEEPEST_FOR_LIBYAML:
                    raise RecursionError
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
        return yaml.compose(text, Loader=yaml.CBaseLoader)
    return None
