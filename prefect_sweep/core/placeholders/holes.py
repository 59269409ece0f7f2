"""Describes where placeholders stand in a bash script.

A *hole* is the gap that a placeholder leaves in a script, before a value is written into it.
`shell_syntax.py` finds out what surrounds each hole, and `quoting.py` fills it to suit. These types
are what passes between the two.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

# Stands for a placeholder. No value and no spec can hold a NUL.
HOLE = "\0"


class Quoting(Enum):
    """The innermost quotes around a hole."""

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


@dataclass
class Word:
    """One word of a bash command.

    All holes in the word share this object, since what follows a word can still change its role: in
    `[[ a -eq b ]]`, it is the operator that makes `a` a number.
    """

    role: WordRole
    text: str = ""  # as written, without line continuations
    can_be_several: bool = False  # whether several words, or none, could stand here instead
    in_brackets: bool = False  # in ${...}, a subscript or a group, where a space does not end it
    in_group: bool = False  # as in @(a|b)
    is_command: bool = False  # where bash looks for a keyword or an assignment
    starts_test: bool = False  # an operand in [[ ]], where bash looks for an operator such as -f


@dataclass(frozen=True)
class Hole:
    """The surroundings of one placeholder in a script."""

    quoting: Quoting
    word: Word
    dangling: str = ""  # a `$` or a backslash just before it, which would take hold of a value
    follows_name: bool = False  # as in `$name`, which letters would lengthen
    in_backticks: bool = False
    in_document: bool = False  # within an expansion in a here-document


@dataclass
class HereDocument:
    """A here-document (`<<END`), with what is needed to tell whether a value would end it early."""

    delimiter: str
    is_quoted: bool  # whether the delimiter is, in which case nothing in the text is expanded
    strips_tabs: bool  # opened with `<<-`
    in_substitution: bool  # within $(...)
    holes: range = range(0)  # the indices, in `Script.holes`, of the holes in its text

    def ends_at(self, line: str) -> bool:
        """Returns whether bash would take this line for the end of the document."""
        if self.strips_tabs:
            line = line.lstrip("\t")
        if self.in_substitution and line.startswith(self.delimiter):
            # Bash takes `END)` for the end of both the document and the substitution.
            return line == self.delimiter or ")" in line[len(self.delimiter) :]
        return line == self.delimiter


@dataclass
class Script:
    """What the parser has found in a script: its holes, and the here-documents that hold any."""

    holes: list[Hole] = field(default_factory=list)
    documents: list[HereDocument] = field(default_factory=list)
    # The names of variables, by the kind that the script has declared so far. Bash evaluates what
    # is assigned to an integer, and has some integers of its own.
    integers: set[str] = field(default_factory=lambda: {"RANDOM", "SECONDS", "OPTIND"})
    arrays: set[str] = field(default_factory=set)
    associative: set[str] = field(default_factory=set)
