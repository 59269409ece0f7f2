"""Parses bash, to find what surrounds each placeholder and what bash does with the word there.

This is a recursive-descent parser with a method for each construct. It builds no tree: it notes a
`Hole` whenever it passes a HOLE. It follows bash's own order of work, because that order decides
what a quote means:

- The end of a here-document or of backticks is found first, whatever quotes lie between. Their
  text is then unescaped and parsed on its own.
- `$(...)` holds whole commands, so the `)` of a `case` pattern or in a comment does not close it.
- `((` is arithmetic if it ends in `))`, and otherwise two subshells.
- In `"${name:-word}"` the word is still within the double quotes, and `'` is a character. In
  `"${name#pattern}"` the pattern starts afresh, as if no quote had been opened.
- A backslash and a line break vanish, even within an operator, except in single quotes, comments
  and here-documents with a quoted delimiter.

It checks no more of the grammar than it needs. From a command that it cannot read onwards, places
have the role UNKNOWN.
"""

import re
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache

# Stands for a placeholder. No value and no spec can hold a NUL.
HOLE = "\0"


class Quoting(Enum):
    BARE = auto()
    SINGLE = auto()  # '...'
    DOUBLE = auto()  # "..."
    ESCAPED = auto()  # $'...'
    DOCUMENT = auto()  # a here-document that expands variables
    LITERAL = auto()  # a here-document with a quoted delimiter


class WordRole(Enum):
    """What bash does with a word once it has expanded it."""

    ARGUMENT = auto()  # splits and globs its unquoted parts
    TEXT = auto()  # nothing: an assignment, a here-string, an operand in [[ ]]
    COMMENT = auto()
    PATTERN = auto()  # in `case`, after == in [[ ]], and in ${name#pattern}
    SEARCH = auto()  # the pattern of ${name/pattern/replacement}
    REPLACEMENT = auto()
    REGEX = auto()  # after =~
    ARITHMETIC = auto()  # $((...)), ((...)) and $[...]
    NUMBER = auto()  # evaluated too: beside -eq, after `let` or `declare -i`, in ${name:offset}
    SUBSCRIPT = auto()  # evaluated, unless the array is associative
    VARIABLE = auto()  # names a variable, perhaps with a subscript: after `unset`, `read` or -v
    ARRAY = auto()  # after `declare -a name=`, which parses text in parentheses again
    INDEX = auto()  # in name=([index]=value), which is expanded twice and then evaluated
    TARGET = auto()  # after >&, which is expanded twice
    NAME = auto()  # not expanded at all: the name in ${name}, a here-document's delimiter
    UNKNOWN = auto()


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


@dataclass
class Word:
    """Shared by the places in it, since what follows a word can still change its role."""

    role: WordRole
    text: str = ""  # as written, without line continuations
    can_be_several: bool = False  # whether several words, or none, could stand here instead
    in_brackets: bool = False  # in ${...}, a subscript or a group, where a space does not end it
    in_group: bool = False  # as in @(a|b)
    is_command: bool = False  # where bash looks for a keyword or an assignment
    starts_test: bool = False  # an operand in [[ ]], where bash looks for an operator such as -f


@dataclass(frozen=True)
class Hole:
    quoting: Quoting
    word: Word
    dangling: str = ""  # a `$` or a backslash just before it, which would take hold of a value
    follows_name: bool = False  # as in `$name`, which letters would lengthen
    in_backticks: bool = False
    in_document: bool = False  # within an expansion in a here-document


@dataclass
class HereDocument:
    delimiter: str
    is_quoted: bool
    strips_tabs: bool
    in_substitution: bool
    holes: range = range(0)

    def ends_at(self, line: str) -> bool:
        if self.strips_tabs:
            line = line.lstrip("\t")
        if self.in_substitution and line.startswith(self.delimiter):
            # Bash takes `END)` for the end of both the document and the substitution.
            return line == self.delimiter or ")" in line[len(self.delimiter) :]
        return line == self.delimiter


@dataclass
class Script:
    places: list[Hole] = field(default_factory=list)
    documents: list[HereDocument] = field(default_factory=list)
    # What the script has said so far of its variables. `declare -i` adds to bash's own integers.
    integers: set[str] = field(default_factory=lambda: {"RANDOM", "SECONDS", "OPTIND"})
    arrays: set[str] = field(default_factory=set)
    associative: set[str] = field(default_factory=set)


def parse(text: str) -> Script:
    """The place of each HOLE, in order, and the here-documents."""
    script = Script()
    parser = _Parser(text, script)
    try:
        parser.whole()
    except (_Unreadable, RecursionError):
        parser.forget_after(parser.understood)
        unknown = Hole(Quoting.BARE, Word(WordRole.UNKNOWN, can_be_several=True))
        script.places += [unknown] * (text.count(HOLE) - parser.understood)
    return script


class _Unreadable(Exception):
    pass


_CONTINUATION = r"(?:\\\n)*+"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_ORDINARY = re.compile(r"[\w.,=%^~-]+")  # characters that open and close nothing
_VARIABLE = re.compile(rf"{_CONTINUATION}[A-Za-z_](?:\w|\\\n)*", re.ASCII)
_SPECIAL_VARIABLE = re.compile(rf"{_CONTINUATION}[-$!#?*@0-9]")
_BRACED_NAME = re.compile(r"[#!]?(?:[\w\0]|\\\n)+|[#!]?[-$!#?*@](?=\})|[-$!#?*@]", re.ASCII)
_ASSIGNED_NAME = re.compile(r"[A-Za-z_\0][\w\0]*(?=\[|\+?=)", re.ASCII)
_COPROCESS_NAME = re.compile(r"[ \t]+\w+[ \t]+(?=[{(]|(?:case|if|for|while|until|\[\[)\s)")
_REDIRECTION = re.compile(r"(?:[0-9]+|\{\w+\})?(?=[<>](?!\())|&(?=>)")
_DELIMITER = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^ \t\n;&|<>()'"\\])+""", re.DOTALL)
_QUOTED_PART = re.compile(r"""\$?'([^']*)'|\$?"((?:\\.|[^"\\])*)"|\\(.)""", re.DOTALL)
_BACKTICKS = re.compile(r"((?:\\.|[^`\\])*)`", re.DOTALL)
_LINE = re.compile(r"[^\n]*")
_CONTINUED_LINE = re.compile(r"(?:\\.?|[^\n\\])*", re.DOTALL)
_ENDS_WORD = " \t\n;&|<>()"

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


@cache
def _any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    spellings = ("".join(_CONTINUATION + re.escape(char) for char in token) for token in tokens)
    return re.compile("|".join(spellings))


def _unescaped(text: str, characters: str) -> str:
    """Without line continuations, and without the backslash before any of the characters."""

    def unescape(match: re.Match[str]) -> str:
        if match[1] == "\n":
            return ""
        return match[1] if match[1] in characters else match[0]

    return re.sub(r"(?s)\\(.)", unescape, text)


def _unquoted(part: re.Match[str]) -> str:
    single, double, escaped = part.groups()
    return single or escaped or _unescaped(double or "", '$`"\\')


def _has_option(words: list[str], letters: str) -> bool:
    return any(word.startswith("-") and set(word) & set(letters) for word in words[1:5])


class _Parser:
    def __init__(
        self, text: str, script: Script, in_backticks: bool = False, in_document: bool = False
    ) -> None:
        self._text, self._at, self._script = text, 0, script
        self._in_backticks, self._in_document = in_backticks, in_document
        self._pending: list[HereDocument] = []  # their text starts after the next line break
        self._in_substitution = False
        self._name_end = -1  # where the latest `$name` ended
        self._not_arithmetic: set[int] = set()  # so that no `((` is tried twice
        self.understood = 0  # how many places lie in commands that were read to their end

    # Reading and noting

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._at)
        if match:
            self._at = match.end()
        return match

    def _take(self, *tokens: str) -> bool:
        return bool(self._match(_any_of(tokens)))

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise _Unreadable

    def _note(self, quoting: Quoting, word: Word, dangling: str = "") -> None:
        follows_name = self._name_end == self._at
        self._script.places.append(
            Hole(quoting, word, dangling, follows_name, self._in_backticks, self._in_document)
        )

    def _note_all(self, text: str, quoting: Quoting, word: Word) -> None:
        for _ in range(text.count(HOLE)):
            self._note(quoting, word)

    def forget_after(self, count: int) -> None:
        del self._script.places[count:]
        documents = self._script.documents
        while documents and documents[-1].holes.stop > count:
            documents.pop()

    # Commands

    def whole(self) -> None:
        while self._peek():
            self._command()
            if not self._separator() and self._peek():
                raise _Unreadable
            self.understood = len(self._script.places)

    def _commands(self) -> bool:
        """Reads up to a `)` or to the end of an item of `case`. Says whether that was `esac`."""
        while True:
            if self._command() == "esac":
                return True
            if not self._separator():
                return False

    def _separator(self) -> bool:
        if self._take("\n"):
            self._documents()
            return True
        if _any_of((";;", ";&")).match(self._text, self._at):
            return False
        return self._take(";", "&", "|")

    def _skip_blanks(self) -> None:
        """Skips a comment too, so call it only where a word could start."""
        self._match(_BLANKS)
        if self._peek() != "#":
            return
        comment = self._match(_LINE)
        assert comment
        for before in comment[0].split(HOLE)[:-1]:
            last = before.replace("\\\\", "").replace("\\$", "")[-1:]
            self._note(Quoting.BARE, Word(WordRole.COMMENT), last if last in ("$", "\\") else "")

    def _skip_lines(self) -> None:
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
        """Reads what belongs to a keyword. False if the word is none."""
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
        """Reads one, and adds it to the command's words."""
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
            words.clear()

    def _role_of_next(self, words: list[str]) -> WordRole:
        if words[0] in ("printf", "test", "[") and words[-1] == "-v":
            return WordRole.VARIABLE
        if words[0] == "for" and len(words) > 2 and words[1] in self._script.integers:
            return WordRole.NUMBER
        return _ARGUMENT_ROLES.get(words[0], WordRole.ARGUMENT)

    def _declare(self, name: str, declaration: list[str]) -> None:
        if _has_option(declaration, "i"):
            self._script.integers.add(name)
        if _has_option(declaration, "aA"):
            self._script.arrays.add(name)
        if _has_option(declaration, "A"):
            self._script.associative.add(name)

    def _assignment(self, declaration: list[str]) -> bool:
        """Reads `name=value` if that comes next. `declaration` is the `declare -x` before it."""
        start = self._at
        written = self._match(_ASSIGNED_NAME)
        if not written or (declaration and self._peek() == "["):
            self._at = start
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
                    raise _Unreadable
            self._skip_lines()

    def _case(self) -> None:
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
                raise _Unreadable

    def _pattern(self) -> str:
        self._match(_BLANKS)
        text = self._word(Word(WordRole.PATTERN)).text
        self._match(_BLANKS)
        return text

    def _test(self) -> None:
        """Reads to the end of [[ ]]."""
        term: list[Word] = []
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
                    raise _Unreadable
                word.text = "<"
            if word.text == "]]":
                return
            if term or word.text != "!":
                term.append(word)
                term[0].starts_test = len(term) != 2  # of two words, the first is the operator

    # Redirections

    def _redirection(self) -> None:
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
        strips_tabs = self._take("-")
        self._match(_BLANKS)
        written = self._match(_DELIMITER)
        if not written:
            raise _Unreadable
        self._note_all(written[0], Quoting.BARE, Word(WordRole.NAME))
        text = _unescaped(written[0], "")
        delimiter = _QUOTED_PART.sub(_unquoted, text)
        self._pending.append(
            HereDocument(delimiter, delimiter != text, strips_tabs, self._in_substitution)
        )

    def _documents(self) -> None:
        pending, self._pending = self._pending, []
        for document in pending:
            first = len(self._script.places)
            body, last_line = self._body(document)
            if document.is_quoted:
                self._note_all(body, Quoting.LITERAL, Word(WordRole.TEXT))
            else:
                _Parser(body, self._script, self._in_backticks, in_document=True)._expansions()
            document.holes = range(first, len(self._script.places))
            if document.holes:
                self._script.documents.append(document)
            self._note_all(last_line, Quoting.BARE, Word(WordRole.NAME))

    def _body(self, document: HereDocument) -> tuple[str, str]:
        """Reads a here-document. Returns its text, and the delimiter that ended it."""
        lines: list[str] = []
        while self._peek():
            start = self._at
            written = self._match(_LINE if document.is_quoted else _CONTINUED_LINE)
            assert written
            line = written[0] if document.is_quoted else _unescaped(written[0], "")
            if document.strips_tabs:
                line = line.lstrip("\t")
            if document.ends_at(line):
                if line == document.delimiter:
                    self._take("\n")
                else:
                    self._at = start + written[0].find(document.delimiter) + len(document.delimiter)
                return "".join(lines), document.delimiter
            lines.append(line + "\n")
            self._take("\n")
        if HOLE in document.delimiter:
            raise _Unreadable  # where it ends depends on the value
        return "".join(lines), ""

    def _expansions(self) -> None:
        word = Word(WordRole.TEXT)
        while self._peek():
            self._part(Quoting.DOCUMENT, word)

    # Words

    def _word(self, word: Word) -> Word:
        start = self._at
        while char := self._peek():
            if char in "<>" and self._take("<(", ">("):
                self._substitution()
            elif self._opens_group(char, word):
                self._balanced("(", ")", replace(word, in_brackets=True, in_group=True))
            elif char in _ENDS_WORD and not (char == "|" and word.role is WordRole.REGEX):
                break
            else:
                self._part(Quoting.BARE, word)
        word.text = self._text[start : self._at].replace("\\\n", "")
        return word

    def _opens_group(self, char: str, word: Word) -> bool:
        """Reads the opening of an extended glob, or of a group in a regular expression."""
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
        while not self._peek() or self._peek() not in closers:
            self._part(quoting, word)

    def _part(self, quoting: Quoting, word: Word) -> None:
        """Reads a character of a word, or all of what that character opens."""
        if self._match(_ORDINARY):
            return
        char = self._peek()
        if not char:
            raise _Unreadable
        if char == HOLE:
            self._note(quoting, word)
        self._at += 1
        if char == "\\" and quoting is not Quoting.SINGLE:
            if self._peek() == HOLE:
                self._note(quoting, word, dangling=char)
            self._at += 1
        elif quoting in (Quoting.SINGLE, Quoting.ESCAPED):
            return
        elif char == "$":
            self._dollar(quoting, word)
        elif char == "`":
            self._backticks(quoting)
        elif char == "'" and quoting is Quoting.BARE:
            self._quoted("'", Quoting.SINGLE, word)
        elif char == '"' and quoting is Quoting.BARE:
            self._quoted('"', Quoting.DOUBLE, word)

    def _quoted(self, quote: str, quoting: Quoting, word: Word) -> None:
        self._until(quote, quoting, word)
        self._at += 1

    def _dollar(self, quoting: Quoting, word: Word) -> None:
        if self._peek() == HOLE:
            self._note(quoting, word, dangling="$")
            self._at += 1
        elif self._take(HOLE):
            raise _Unreadable  # a line continuation parts the `$` from the place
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
            self._name_end = self._at
        else:
            self._match(_SPECIAL_VARIABLE)

    def _arithmetic(self) -> bool:
        """After one `(`, reads `(...))` if that comes next."""
        start, noted, pending = self._at, len(self._script.places), list(self._pending)
        if start in self._not_arithmetic or not self._take("("):
            return False
        self._balanced("(", ")", Word(WordRole.ARITHMETIC))
        if self._take(")"):
            return True
        self._not_arithmetic.add(start)
        self._at, self._pending = start, pending
        self.forget_after(noted)
        return False

    def _substitution(self) -> None:
        pending, was_inside = self._pending, self._in_substitution
        self._pending, self._in_substitution = [], True
        self._commands()
        self._expect(")")
        if self._pending:
            raise _Unreadable  # versions of bash differ on where its text is
        self._pending, self._in_substitution = pending, was_inside

    def _backticks(self, quoting: Quoting) -> None:
        written = self._match(_BACKTICKS)
        if not written:
            raise _Unreadable
        text = _unescaped(written[1], '$`\\"' if quoting is Quoting.DOUBLE else "$`\\")
        if HOLE in text:
            _Parser(text, self._script, True, self._in_document).whole()

    def _subscript(self, role: WordRole = WordRole.SUBSCRIPT) -> None:
        self._balanced("[", "]", Word(role, in_brackets=True))

    def _braces(self, quoting: Quoting, word: Word) -> None:
        """Reads the rest of a ${...} that is part of the word."""
        name = self._match(_BRACED_NAME)
        if not name:
            if self._peek() in " \t\n|":
                raise _Unreadable  # from bash 5.3 on, this holds commands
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
            role = (
                WordRole.NUMBER
                if word.role in (WordRole.ARITHMETIC, WordRole.NUMBER)
                else WordRole.REPLACEMENT
            )
            self._until("}", Quoting.BARE, Word(role, in_brackets=True))
        elif self._take("@"):
            self._until("}", Quoting.BARE, Word(WordRole.NAME))
        else:
            self._until("}", Quoting.BARE, Word(WordRole.PATTERN, in_brackets=True))
        self._at += 1

    def _default(self, quoting: Quoting, outer: Word) -> None:
        """Reads the word of ${name:-word}, which stands in for the variable in the outer word."""
        if quoting is Quoting.BARE:
            self._until("}", quoting, replace(outer, in_brackets=True, is_command=False))
            return
        word = Word(outer.role if outer.role in _EVALUATED else WordRole.TEXT, in_brackets=True)
        while self._peek() != "}":
            quote = self._peek()
            if quote in ("'", '"'):  # neither quotes any further, but each hides a `}`
                self._at += 1
                self._quoted(quote, Quoting.DOUBLE, word)
            else:
                self._part(Quoting.DOUBLE, word)
