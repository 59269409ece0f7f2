"""The middle layer of the bash parser: words, with their quotes and expansions.

`shell_syntax.py` explains the whole.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import replace

from prefect_sweep.core.placeholders.holes import HOLE, Quoting, Word, WordRole
from prefect_sweep.core.placeholders.shell_scanner import (
    CONTINUATION,
    Scanner,
    UnreadableBash,
    unescaped,
)

_ORDINARY = re.compile(r"[\w.,=%^~-]+")  # characters that open and close nothing
_VARIABLE = re.compile(rf"{CONTINUATION}[A-Za-z_](?:\w|\\\n)*", re.ASCII)
_SPECIAL_VARIABLE = re.compile(rf"{CONTINUATION}[-$!#?*@0-9]")
_BRACED_NAME = re.compile(r"[#!]?(?:[\w\0]|\\\n)+|[#!]?[-$!#?*@](?=\})|[-$!#?*@]", re.ASCII)
_BACKTICKS = re.compile(r"((?:\\.|[^`\\])*)`", re.DOTALL)
_ENDS_WORD = " \t\n;&|<>()"
_QUOTES = {"'": Quoting.SINGLE, '"': Quoting.DOUBLE}
# No quoting protects a value in these roles.
_EVALUATED = {
    WordRole.ARITHMETIC,
    WordRole.NUMBER,
    WordRole.SUBSCRIPT,
    WordRole.VARIABLE,
    WordRole.ARRAY,
    WordRole.INDEX,
    WordRole.TARGET,
}


class WordParser(Scanner, ABC):
    """Reads words. A word can hold commands, as in `$(...)`, and a subclass reads those."""

    @abstractmethod
    def whole(self) -> None:
        """Reads all commands, to the end of the text."""

    @abstractmethod
    def _commands(self) -> bool:
        """Reads commands up to the `)` that closes them."""

    def _word(self, word: Word) -> Word:
        """Reads one word, stores its text in `word`, and returns `word`."""
        start = self._position
        while char := self._peek():
            if char in "<>" and self._take("<(", ">("):
                self._substitution()
            elif self._opens_group(char, word):
                self._balanced("(", ")", replace(word, in_brackets=True, in_group=True))
            elif char in _ENDS_WORD and not (char == "|" and word.role is WordRole.REGEX):
                break
            else:
                self._part(Quoting.BARE, word)
        word.text = self._text[start : self._position].replace("\\\n", "")
        return word

    def _opens_group(self, char: str, word: Word) -> bool:
        """Reads the opening of an extended glob or of a regex's group. True if one came next."""
        if char == "(":
            return word.role is WordRole.REGEX and self._take("(")
        if char == "!" and (word.is_command or word.starts_test):
            return False  # it negates what is in the parentheses
        return char in "?*+@!" and self._take(char + "(")

    def _balanced(self, opener: str, closer: str, word: Word) -> None:
        """Reads through the closer of a bracket that has been opened."""
        depth = 1
        while depth:
            if self._peek() == opener:
                depth += 1
            elif self._peek() == closer:
                depth -= 1
            self._part(Quoting.BARE, word)

    def _until(self, closers: str, quoting: Quoting, word: Word) -> None:
        """Reads up to, but not through, the first of the `closers` that nothing quotes or nests."""
        while not self._peek() or self._peek() not in closers:
            self._part(quoting, word)  # raises at the end of the text

    def _part(self, quoting: Quoting, word: Word) -> None:
        """Reads a character of a word, or all of what that character opens."""
        if self._match(_ORDINARY):
            return
        char = self._peek()
        if not char:
            raise UnreadableBash
        if char == HOLE:
            self._note(quoting, word)
        self._position += 1
        if char == "\\" and quoting is not Quoting.SINGLE:
            if self._peek() == HOLE:
                self._note(quoting, word, dangling=char)
            self._position += 1
        elif quoting in (Quoting.SINGLE, Quoting.ESCAPED):
            return
        elif char == "$":
            self._dollar(quoting, word)
        elif char == "`":
            self._backticks(quoting)
        elif char in _QUOTES and quoting is Quoting.BARE:
            self._quoted(char, _QUOTES[char], word)

    def _quoted(self, quote: str, quoting: Quoting, word: Word) -> None:
        """Reads through the closing `quote`. The opening one has been read."""
        self._until(quote, quoting, word)
        self._position += 1

    def _dollar(self, quoting: Quoting, word: Word) -> None:
        """Reads the expansion that follows a `$`, if one does."""
        if self._peek() == HOLE:
            self._note(quoting, word, dangling="$")
            self._position += 1
        elif self._take(HOLE):
            raise UnreadableBash  # a line continuation parts the `$` from the hole
        elif self._take("("):
            if not self._arithmetic():
                self._substitution()
        elif self._take("["):
            self._balanced("[", "]", Word(WordRole.ARITHMETIC))
        elif self._take("{"):
            self._braces(quoting, word)
        elif quoting is Quoting.BARE and self._take("'"):
            self._quoted("'", Quoting.ESCAPED, word)
        elif self._match(_VARIABLE):
            self._name_end = self._position
        else:
            self._match(_SPECIAL_VARIABLE)

    def _arithmetic(self) -> bool:
        """After one `(`, reads the rest of `((...))` and returns True, or else reads nothing.

        Only its end tells arithmetic from a subshell within a subshell, so this reads ahead and may
        have to undo that.
        """
        start = self._position
        noted = len(self._script.holes)
        pending = list(self._pending)
        if start in self._not_arithmetic or not self._take("("):
            return False
        self._balanced("(", ")", Word(WordRole.ARITHMETIC))
        if self._take(")"):
            return True
        self._not_arithmetic.add(start)
        self._position = start
        self._pending = pending
        self.forget_after(noted)
        return False

    def _substitution(self) -> None:
        """Reads the commands of `$(...)`, `<(...)` or `>(...)`, through the closing parenthesis."""
        pending, was_inside = self._pending, self._in_substitution
        self._pending, self._in_substitution = [], True
        self._commands()
        self._expect(")")
        if self._pending:
            raise UnreadableBash  # versions of bash differ on where its text is
        self._pending, self._in_substitution = pending, was_inside

    def _backticks(self, quoting: Quoting) -> None:
        """Reads through the closing backtick, and parses the unescaped text as its own script."""
        written = self._match(_BACKTICKS)
        if not written:
            raise UnreadableBash
        text = unescaped(written[1], '$`\\"' if quoting is Quoting.DOUBLE else "$`\\")
        if HOLE in text:
            inner = type(self)(text, self._script, in_backticks=True, in_document=self._in_document)
            inner.whole()

    def _subscript(self, role: WordRole = WordRole.SUBSCRIPT) -> None:
        self._balanced("[", "]", Word(role, in_brackets=True))

    def _braces(self, quoting: Quoting, word: Word) -> None:
        """Reads the rest of a ${...} that is part of the word."""
        name = self._match(_BRACED_NAME)
        if not name:
            if self._peek() in " \t\n|":
                raise UnreadableBash  # from bash 5.3 on, this holds commands
            # Bash objects only on getting here, which a branch for another shell never does.
            self._quoted("}", Quoting.BARE, Word(WordRole.UNKNOWN))
            return
        self._note_all(name[0], Quoting.BARE, Word(WordRole.NAME))
        if self._take("["):
            self._subscript()
        if self._take(":-", ":=", ":+", ":?", "-", "=", "+", "?"):
            self._default(quoting, word)
        elif self._take(":"):
            self._until("}", Quoting.BARE, Word(WordRole.NUMBER, in_brackets=True))
        elif self._take("/"):
            if self._take("/"):
                self._take("/")  # in ${name///}, the third is the pattern
            self._until("/}", Quoting.BARE, Word(WordRole.SEARCH, in_brackets=True))
            is_evaluated = word.role in (WordRole.ARITHMETIC, WordRole.NUMBER)
            role = WordRole.NUMBER if is_evaluated else WordRole.REPLACEMENT
            self._until("}", Quoting.BARE, Word(role, in_brackets=True))
        elif self._take("@"):
            self._until("}", Quoting.BARE, Word(WordRole.NAME))
        else:
            self._until("}", Quoting.BARE, Word(WordRole.PATTERN, in_brackets=True))
        self._position += 1

    def _default(self, quoting: Quoting, outer: Word) -> None:
        """Reads the word of ${name:-word}, which stands in for the variable in the outer word."""
        if quoting is Quoting.BARE:
            self._until("}", quoting, replace(outer, in_brackets=True, is_command=False))
            return
        word = Word(outer.role if outer.role in _EVALUATED else WordRole.TEXT, in_brackets=True)
        while self._peek() != "}":
            quote = self._peek()
            if quote in ("'", '"'):  # neither quotes any further, but each hides a `}`
                self._position += 1
                self._quoted(quote, Quoting.DOUBLE, word)
            else:
                self._part(Quoting.DOUBLE, word)
