"""Parses bash, to find what surrounds each placeholder and what bash does with the word there.

How a value must be written depends on where it lands. The caller puts the character HOLE where each
placeholder stood, and `parse` returns a `Hole` for each:

    Script                Quoting   Role of the word
    echo {{ x }}          BARE      ARGUMENT    bash would split and glob it
    name="a {{ x }}"      DOUBLE    TEXT
    echo ${s#{{ x }}}     BARE      PATTERN     a `*` in it would match anything
    echo $(( {{ x }} ))   BARE      ARITHMETIC  bash would evaluate it, whatever the quotes

This is a recursive-descent parser. Each method is named after the construct that it reads, and
leaves the position just after it. It builds no tree: it passes the current quoting and `Word` down,
and notes them whenever it meets a HOLE. It has three layers, each a subclass of the one before:

    shell_scanner.py   the position in the text, and the noting of holes
    shell_words.py     words: quotes, ${...}, $(...), arithmetic and backticks
    shell_syntax.py    commands: assignments, `case`, [[ ]], redirections and here-documents

It follows bash's own order of work, because that order decides what a quote means:

- The end of a here-document or of backticks is found first, whatever quotes lie between. Their
  text is then unescaped and parsed on its own.
- `$(...)` holds whole commands, so the `)` of a `case` pattern or in a comment does not close it.
- `((` is arithmetic if it ends in `))`, and otherwise two subshells.
- In `"${name:-word}"` the word is still within the double quotes, and `'` is a character. In
  `"${name#pattern}"` the pattern starts afresh, as if no quote had been opened.
- A backslash and a line break vanish, even within an operator, except in single quotes, comments
  and here-documents with a quoted delimiter.

It checks no more of the grammar than it needs. From a command that it cannot read onwards, holes
have the role UNKNOWN, and `quoting.py` lets only plain words into those.
"""

import re

from prefect_sweep.core.placeholders.holes import (
    HOLE,
    HereDocument,
    Hole,
    Quoting,
    Script,
    Word,
    WordRole,
)
from prefect_sweep.core.placeholders.shell_scanner import UnreadableBash, unescaped
from prefect_sweep.core.placeholders.shell_words import WordParser

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_ASSIGNED_NAME = re.compile(r"[A-Za-z_\0][\w\0]*(?=\[|\+?=)", re.ASCII)
_COPROCESS_NAME = re.compile(r"[ \t]+\w+[ \t]+(?=[{(]|(?:case|if|for|while|until|\[\[)\s)")
_REDIRECTION = re.compile(r"(?:[0-9]+|\{\w+\})?(?=[<>](?!\())|&(?=>)")
_DELIMITER = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^ \t\n;&|<>()'"\\])+""", re.DOTALL)
_QUOTED_PART = re.compile(r"""\$?'([^']*)'|\$?"((?:\\.|[^"\\])*)"|\\(.)""", re.DOTALL)
_LINE = re.compile(r"[^\n]*")
_CONTINUED_LINE = re.compile(r"(?:\\.?|[^\n\\])*", re.DOTALL)

# After each of these, bash still expects a command or another keyword.
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!"}
_PREFIXES = {"time", "-p", "command", "builtin"}
_DECLARATIONS = {"declare", "typeset", "local", "export", "readonly"}
_ARGUMENT_ROLES = {"let": WordRole.NUMBER} | dict.fromkeys(
    ["unset", "read", "declare", "typeset", "local"], WordRole.VARIABLE
)
# The roles of the operands on the left and on the right of an operator in [[ ]].
_OPERANDS = {
    **dict.fromkeys(["=", "==", "!="], (WordRole.TEXT, WordRole.PATTERN)),
    **dict.fromkeys(["-eq", "-ne", "-lt", "-le", "-gt", "-ge"], (WordRole.NUMBER, WordRole.NUMBER)),
    **dict.fromkeys(["-nt", "-ot", "-ef", "<", ">"], (WordRole.TEXT, WordRole.TEXT)),
    "=~": (WordRole.TEXT, WordRole.REGEX),
}


def parse(text: str) -> Script:
    """Returns a `Script` with a `Hole` for each HOLE in the text, in order. It never raises."""
    script = Script()
    parser = _Parser(text, script)
    try:
        parser.whole()
    except (UnreadableBash, RecursionError):
        parser.forget_after(parser.understood)
        unknown = Hole(Quoting.BARE, Word(WordRole.UNKNOWN, can_be_several=True))
        script.holes += [unknown] * (text.count(HOLE) - parser.understood)
    return script


def _unquoted(part: re.Match[str]) -> str:
    """Returns the text that a match of `_QUOTED_PART` stands for, without its quotes."""
    single, double, escaped = part.groups()
    return single or escaped or unescaped(double or "", '$`"\\')


def _has_option(words: list[str], letters: str) -> bool:
    """Returns whether one of a command's first four arguments is an option with such a letter."""
    return any(word.startswith("-") and set(word) & set(letters) for word in words[1:5])


class _Parser(WordParser):
    # Commands

    def whole(self) -> None:
        """Reads all commands, to the end of the text."""
        while self._peek():
            self._command()
            if not self._separator() and self._peek():
                raise UnreadableBash
            self.understood = len(self._script.holes)

    def _commands(self) -> bool:
        """Reads commands up to a `)` or the end of an item of `case`. True if `esac` ended them."""
        while True:
            if self._command() == "esac":
                return True
            if not self._separator():
                return False

    def _separator(self) -> bool:
        """Reads what parts two commands, and returns whether there was such a thing.

        `&&` and `||` are read as two separators with an empty command between them.
        """
        if self._take("\n"):
            self._documents()
            return True
        if self._comes_next(";;", ";&"):
            return False
        return self._take(";", "&", "|")

    def _skip_blanks(self) -> None:
        """Skips blanks and a comment. Call it only where a word could start, as a comment can."""
        self._match(_BLANKS)
        if self._peek() != "#":
            return
        comment = self._match(_LINE)
        assert comment
        for before in comment[0].split(HOLE)[:-1]:
            last = before.replace("\\\\", "").replace("\\$", "")[-1:]
            self._note(Quoting.BARE, Word(WordRole.COMMENT), last if last in ("$", "\\") else "")

    def _skip_lines(self) -> None:
        """Skips blanks, comments and line breaks, and reads the here-documents that start there."""
        self._skip_blanks()
        while self._take("\n"):
            self._documents()
            self._skip_blanks()

    def _command(self) -> str:
        """Reads up to a separator, or through `esac`. Returns the command's name."""
        words: list[str] = []
        while True:
            self._skip_blanks()
            if self._match(_REDIRECTION):
                self._redirection()
            elif self._peek() in ("", "\n", ";", "&", "|", ")"):
                return words[0] if words else ""
            elif self._take("("):
                if not self._arithmetic():
                    self._commands()
                    self._expect(")")
                words = []
            elif words:
                self._argument(words)
            elif not self._assignment([]):
                word = self._word(Word(WordRole.ARGUMENT, can_be_several=True, is_command=True))
                if word.text == "esac":
                    return word.text
                if not self._compound(word.text):
                    words = [_QUOTED_PART.sub(_unquoted, word.text)]

    def _compound(self, keyword: str) -> bool:
        """Reads what belongs to a keyword. Returns False if the word is not a keyword."""
        if keyword == "case":
            self._case()
        elif keyword == "[[":
            self._test()
        elif keyword == "coproc":
            self._match(_COPROCESS_NAME)
        elif keyword == "function":
            self._skip_blanks()
            self._word(Word(WordRole.TEXT))
        else:
            return keyword in _KEYWORDS or keyword in _PREFIXES
        return True

    def _argument(self, words: list[str]) -> None:
        """Reads one argument, and appends it to `words`, which holds the command so far."""
        name = words[0]
        if name in _DECLARATIONS and self._assignment(words):
            return
        word = self._word(Word(self._role_of_next(words), can_be_several=True))
        if name == "let" and word.text.endswith("=") and self._take("("):
            self._balanced("(", ")", word)
        words.append(word.text)
        if name in _DECLARATIONS:
            self._declare(word.text, words)
        if name in ("for", "select") and len(words) == 3 and word.text == "do":
            words.clear()  # `for name do` needs no separator, so a new command starts here

    def _role_of_next(self, words: list[str]) -> WordRole:
        """Returns the role of the next argument of the command that begins with `words`."""
        if words[0] in ("printf", "test", "[") and words[-1] == "-v":
            return WordRole.VARIABLE
        if words[0] == "for" and len(words) > 2 and words[1] in self._script.integers:
            return WordRole.NUMBER
        return _ARGUMENT_ROLES.get(words[0], WordRole.ARGUMENT)

    def _declare(self, name: str, declaration: list[str]) -> None:
        """Records the kind of variable that the options in `declaration` give to a name."""
        if _has_option(declaration, "i"):
            self._script.integers.add(name)
        if _has_option(declaration, "aA"):
            self._script.arrays.add(name)
        if _has_option(declaration, "A"):
            self._script.associative.add(name)

    def _assignment(self, declaration: list[str]) -> bool:
        """Reads `name=value` if that comes next, and returns whether it did.

        `declaration` holds the words before it, as in `declare -i`. It is empty for a plain
        assignment.
        """
        start = self._position
        written = self._match(_ASSIGNED_NAME)
        if not written or (declaration and self._peek() == "["):
            self._position = start
            return False
        name = written[0]
        self._note_all(name, Quoting.BARE, Word(WordRole.VARIABLE, name, can_be_several=True))
        if self._take("["):
            self._subscript()
        self._declare(name, declaration)
        if self._take("=(", "+=("):
            self._array(name)
        elif name in self._script.integers:
            self._word(Word(WordRole.NUMBER))
        elif declaration and name in self._script.arrays:
            self._word(Word(WordRole.ARRAY))
        else:
            self._word(Word(WordRole.VARIABLE if _has_option(declaration, "n") else WordRole.TEXT))
        return True

    def _array(self, name: str) -> None:
        """Reads the items of `name=(...)`, after the opening parenthesis."""
        self._script.arrays.add(name)
        holds_integers = name in self._script.integers
        self._skip_lines()
        while not self._take(")"):
            if self._take("["):
                self._subscript(
                    WordRole.SUBSCRIPT if name in self._script.associative else WordRole.INDEX
                )
                self._word(Word(WordRole.NUMBER if holds_integers else WordRole.TEXT))
            else:
                role = WordRole.NUMBER if holds_integers else WordRole.ARGUMENT
                if not self._word(Word(role, can_be_several=True)).text:
                    raise UnreadableBash
            self._skip_lines()

    def _case(self) -> None:
        """Reads a `case` statement, from after its keyword through `esac`."""
        self._skip_blanks()
        self._word(Word(WordRole.TEXT))
        self._skip_lines()
        self._expect("in")
        while True:
            self._skip_lines()
            is_opened = self._take("(")
            if self._pattern() == "esac" and not is_opened:
                return
            while self._take("|"):
                self._pattern()
            self._expect(")")
            if self._commands():
                return
            if not self._take(";;&", ";;", ";&"):
                raise UnreadableBash

    def _pattern(self) -> str:
        """Reads one pattern of a `case` item, and returns its text."""
        self._match(_BLANKS)
        text = self._word(Word(WordRole.PATTERN)).text
        self._match(_BLANKS)
        return text

    def _test(self) -> None:
        """Reads the rest of a `[[ ]]`, giving each operand the role that its operator implies."""
        term: list[Word] = []  # the words since the last `&&`, `||` or parenthesis
        while True:
            self._skip_lines()
            role = WordRole.TEXT
            if len(term) == 1 and term[0].text == "-v":
                role = WordRole.VARIABLE
            elif len(term) == 2:
                # An operator that is itself a placeholder may turn out to evaluate its operands.
                term[0].role, role = _OPERANDS.get(
                    term[1].text, (WordRole.VARIABLE, WordRole.VARIABLE)
                )
            if role is not WordRole.REGEX and self._take("&&", "||", "(", ")"):
                term = []
                continue
            word = self._word(Word(role, starts_test=not term))
            if not word.text:
                if not self._take("<", ">"):
                    raise UnreadableBash
                word.text = "<"
            if word.text == "]]":
                return
            if term or word.text != "!":
                term.append(word)
                term[0].starts_test = len(term) != 2  # of two words, the first is the operator

    # Redirections

    def _redirection(self) -> None:
        """Reads a redirection's operator and the word after it."""
        if self._take("<<<"):
            role = WordRole.TEXT
        elif self._take("<<"):
            self._delimiter()
            return
        elif self._take(">&"):
            role = WordRole.TARGET
        else:
            self._take(">>", ">|", "<&", "<>", "<", ">")
            role = WordRole.ARGUMENT
        self._match(_BLANKS)
        self._word(Word(role))

    def _delimiter(self) -> None:
        """Reads the delimiter after `<<`. The document is then pending until the line ends."""
        strips_tabs = self._take("-")
        self._match(_BLANKS)
        written = self._match(_DELIMITER)
        if not written:
            raise UnreadableBash
        self._note_all(written[0], Quoting.BARE, Word(WordRole.NAME))
        text = unescaped(written[0], "")
        delimiter = _QUOTED_PART.sub(_unquoted, text)
        self._pending.append(
            HereDocument(delimiter, delimiter != text, strips_tabs, self._in_substitution)
        )

    def _documents(self) -> None:
        """Reads the text of each pending here-document. Call it just after a line break."""
        pending, self._pending = self._pending, []
        for document in pending:
            first = len(self._script.holes)
            body, last_line = self._body(document)
            if document.is_quoted:
                self._note_all(body, Quoting.LITERAL, Word(WordRole.TEXT))
            else:
                _Parser(body, self._script, self._in_backticks, in_document=True)._expansions()
            document.holes = range(first, len(self._script.holes))
            if document.holes:
                self._script.documents.append(document)
            self._note_all(last_line, Quoting.BARE, Word(WordRole.NAME))

    def _body(self, document: HereDocument) -> tuple[str, str]:
        """Reads a here-document. Returns its text, and the delimiter that ended it."""
        lines: list[str] = []
        while self._peek():
            start = self._position
            written = self._match(_LINE if document.is_quoted else _CONTINUED_LINE)
            assert written
            line = written[0] if document.is_quoted else unescaped(written[0], "")
            if document.strips_tabs:
                line = line.lstrip("\t")
            if document.ends_at(line):
                if line == document.delimiter:
                    self._take("\n")
                else:
                    self._position = (
                        start + written[0].find(document.delimiter) + len(document.delimiter)
                    )
                return "".join(lines), document.delimiter
            lines.append(line + "\n")
            self._take("\n")
        if HOLE in document.delimiter:
            raise UnreadableBash  # where it ends depends on the value
        return "".join(lines), ""

    def _expansions(self) -> None:
        """Reads the whole text as that of a here-document, where only `$`, backticks and
        backslashes are special.
        """
        word = Word(WordRole.TEXT)
        while self._peek():
            self._part(Quoting.DOCUMENT, word)
