"""The quoting that release 0.1.0 assumes at each placeholder. Do not improve it.

A job's digest covers its script, so a script that was rendered rightly must keep its very text, or
finished work would run again. This scanner knows neither `${...}` nor `case`, and yet its guess is
often harmless: `${value}` without quotes does as well as with them while the value holds no space.
`quoting.py` therefore keeps the guess wherever the parser shows it to be harmless. Nothing is
trusted to it.
"""

import re
from enum import Enum, auto

from prefect_sweep.core.placeholders.holes import HOLE


class Context(Enum):
    """The quoting that the scanner takes a placeholder to be in."""

    BARE = auto()
    SINGLE = auto()  # '...'
    DOUBLE = auto()  # "..." and here-documents that expand variables
    ESCAPED = auto()  # $'...'
    ARITHMETIC = auto()  # $((...)) and ((...))
    LITERAL = auto()  # a here-document with a quoted delimiter


_ORDINARY = re.compile(r"[\w ./=-]+")
_HEREDOC = re.compile(r"<<(-?)[ \t]*((?:'[^']*'|\"[^\"]*\"|\\.|[^\s;&|<>()'\"\\])+)")
# What opens inside a context: its text, the context within, and the text that closes it.
_SUBSTITUTIONS = (
    ("$((", Context.ARITHMETIC, "))"),
    ("$[", Context.ARITHMETIC, "]"),
    ("$(", Context.BARE, ")"),
    ("`", Context.BARE, "`"),
)
_OPENERS = {
    Context.BARE: (
        *_SUBSTITUTIONS,
        ("((", Context.ARITHMETIC, "))"),
        ("(", Context.BARE, ")"),
        ("$'", Context.ESCAPED, "'"),
        ("'", Context.SINGLE, "'"),
        ('"', Context.DOUBLE, '"'),
    ),
    Context.DOUBLE: _SUBSTITUTIONS,
    Context.ARITHMETIC: (*_SUBSTITUTIONS, ("(", Context.ARITHMETIC, ")")),
}


def contexts(script: str) -> tuple[Context, ...]:
    """Returns the guessed context of each HOLE in the script, in order."""
    return tuple(_scan(script, Context.BARE))


def may_have_document(script: str) -> bool:
    """Returns whether anything looks like the opening of a here-document, even `1 << 2`."""
    return bool(_HEREDOC.search(script))


def _unquoted(word: str) -> str:
    return re.sub(r"['\"\\]", "", word)


def _scan(text: str, outermost: Context) -> list[Context]:  # noqa: C901 - kept as released
    """Returns the context of each HOLE, by keeping a stack of the open quotes and brackets."""
    found: list[Context] = []
    stack = [(outermost, "")]
    heredocs: list[re.Match[str]] = []
    at = 0
    while at < len(text):
        (context, closer), char = stack[-1], text[at]
        bare = context is Context.BARE
        if ordinary := _ORDINARY.match(text, at):
            at = ordinary.end()
        elif char == HOLE:
            found.append(context)
            at += 1
        elif char == "\\" and context is not Context.SINGLE:
            at += 1 if text.startswith(HOLE, at + 1) else 2
        elif closer and text.startswith(closer, at):
            stack.pop()
            at += len(closer)
        elif bare and char == "#" and (at == 0 or text[at - 1] in " \t\n;&|("):
            end = text.find("\n", at)
            comment = text[at:] if end < 0 else text[at:end]
            found += [Context.BARE] * comment.count(HOLE)
            at += len(comment)
        elif bare and text.startswith("<<<", at):
            at += 3
        elif bare and (heredoc := _HEREDOC.match(text, at)) and HOLE not in heredoc[0]:
            heredocs.append(heredoc)
            at = heredoc.end()
        elif bare and char == "\n":
            at += 1
            while heredocs:
                at = _scan_heredoc(text, at, heredocs.pop(0), found)
        else:
            opener = next((o for o in _OPENERS.get(context, ()) if text.startswith(o[0], at)), None)
            if opener:
                stack.append(opener[1:])
            at += len(opener[0]) if opener else 1
    return found


def _scan_heredoc(text: str, start: int, heredoc: re.Match[str], found: list[Context]) -> int:
    """Adds the contexts in a here-document's text to `found`. Returns the position after it."""
    delimiter = _unquoted(heredoc[2])
    indent = "\t*" if heredoc[1] else ""
    end = re.compile(f"^{indent}{re.escape(delimiter)}$\n?", re.MULTILINE).search(text, start)
    body = text[start : end.start() if end else len(text)]
    quoted = delimiter != heredoc[2]
    found += [Context.LITERAL] * body.count(HOLE) if quoted else _scan(body, Context.DOUBLE)
    return end.end() if end else len(text)
