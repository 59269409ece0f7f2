"""The lowest layer of the bash parser: a position in the text, and the noting of holes.

There is no list of tokens, since what a token is in bash depends on the construct around it. The
layers above ask for what they expect next. `shell_syntax.py` explains the whole.
"""

import re
from functools import cache

from prefect_sweep.core.placeholders.holes import HOLE, HereDocument, Hole, Quoting, Script, Word

# Any number of line continuations: a backslash and a line break, which bash removes.
CONTINUATION = r"(?:\\\n)*+"


class UnreadableBash(Exception):
    """The text is not bash, or is bash whose meaning the parser cannot be sure of."""


@cache
def _any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    """Returns a pattern for any of the tokens, which allows line continuations within them."""
    spellings = ("".join(CONTINUATION + re.escape(char) for char in token) for token in tokens)
    return re.compile("|".join(spellings))


def unescaped(text: str, characters: str) -> str:
    """Removes line continuations, and the backslash before any of the given characters."""

    def unescape(match: re.Match[str]) -> str:
        if match[1] == "\n":
            return ""
        return match[1] if match[1] in characters else match[0]

    return re.sub(r"(?s)\\(.)", unescape, text)


class Scanner:
    """Moves through one text, and notes the holes that it passes in a shared `Script`.

    The text of backticks and of here-documents is unescaped first, so each gets its own scanner.
    """

    def __init__(
        self, text: str, script: Script, in_backticks: bool = False, in_document: bool = False
    ) -> None:
        self._text = text
        self._position = 0
        self._script = script
        self._in_backticks = in_backticks
        self._in_document = in_document
        # Here-documents that have been opened. Their text starts after the next line break.
        self._pending: list[HereDocument] = []
        self._in_substitution = False
        self._name_end = -1  # where the latest `$name` ended
        self._not_arithmetic: set[int] = set()  # so that no `((` is tried twice
        self.understood = 0  # how many holes lie in commands that were read to their end

    def _peek(self) -> str:
        """Returns the next character without reading it, or "" at the end of the text."""
        return self._text[self._position : self._position + 1]

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Reads past the pattern if it matches here, and returns the match."""
        match = pattern.match(self._text, self._position)
        if match:
            self._position = match.end()
        return match

    def _comes_next(self, *tokens: str) -> bool:
        return bool(_any_of(tokens).match(self._text, self._position))

    def _take(self, *tokens: str) -> bool:
        """Reads past the first of the tokens that comes next. Returns whether one did."""
        return bool(self._match(_any_of(tokens)))

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise UnreadableBash

    def _note(self, quoting: Quoting, word: Word, dangling: str = "") -> None:
        """Adds a hole to the script's list. It does not move the position."""
        follows_name = self._name_end == self._position
        self._script.holes.append(
            Hole(quoting, word, dangling, follows_name, self._in_backticks, self._in_document)
        )

    def _note_all(self, text: str, quoting: Quoting, word: Word) -> None:
        """Notes each HOLE in a text that has been read in one piece."""
        for _ in range(text.count(HOLE)):
            self._note(quoting, word)

    def forget_after(self, count: int) -> None:
        """Drops all but the first `count` holes, and the here-documents of those dropped."""
        del self._script.holes[count:]
        documents = self._script.documents
        while documents and documents[-1].holes.stop > count:
            documents.pop()
