"""Writes values into bash so that each arrives as it was typed, or refuses to.

A plain word is written as it is, where it cannot be taken for syntax. Any other value is put in a
variable at the top of the script, and only the variable is named, in the form that suits the
quoting around it. The shell thus never parses the value. Two kinds of hole take no variable: a
here-document with a quoted delimiter, and a name such as that in `${name}`. And where bash
evaluates a word after expanding it, as in arithmetic, no quoting helps, so the value is checked.

`shell_syntax.py` says what surrounds each hole. Where several spellings are right, the *guess* of
`released_quoting.py` chooses among them, because the script's text is part of a job's digest. So
no change here may alter the text of a script that is rendered rightly.
"""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from prefect_sweep.core.placeholders import released_quoting
from prefect_sweep.core.placeholders.holes import HOLE, HereDocument, Hole, Quoting, Word, WordRole
from prefect_sweep.core.placeholders.released_quoting import Context
from prefect_sweep.core.placeholders.shell_syntax import parse
from prefect_sweep.core.values import Value, excerpt, show, to_number

# Parsing takes some seconds for each million characters. No real command comes near it.
LONGEST_SCRIPT = 1_000_000
MOST_VALUES = 100_000

# A word that needs no quotes, and that does not look like an assignment.
_PLAIN = re.compile(r"(?![A-Za-z_]\w*\+?=)[\w@%+=:./-]+", re.ASCII)
_KEYWORD = re.compile(
    "if|then|else|elif|fi|case|esac|for|select|while|until|do|done|in|function|time|coproc"
)
# The end of a script that would take hold of a word after it, as `$name` and `~` would.
_JOINS_A_WORD = re.compile(r"[$\\]\w+\Z|~\Z")
_TEST_OPERATOR = re.compile("-[a-hknoprstuvwxzGLNORS]")
# How to name a variable within each kind of quoting, so that it expands in double quotes.
_REFERENCES = {
    Quoting.BARE: '"${%s}"',
    Quoting.DOUBLE: "${%s}",
    Quoting.DOCUMENT: "${%s}",
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.ESCAPED: "'\"${%s}\"$'",
}
_GUESSED_QUOTING = {
    Context.BARE: Quoting.BARE,
    Context.DOUBLE: Quoting.DOUBLE,
    Context.SINGLE: Quoting.SINGLE,
    Context.ESCAPED: Quoting.ESCAPED,
}
# What has a meaning of its own in a variable that is not quoted. In other roles, nothing has.
_GLOB = r"[*?[]|[@+!]\("
_SPLIT_OR_GLOB = re.compile(rf"{_GLOB}|[ \t\n]|\A\Z")
_ACTIVE = {
    WordRole.ARGUMENT: _SPLIT_OR_GLOB,
    WordRole.VARIABLE: _SPLIT_OR_GLOB,
    WordRole.PATTERN: re.compile(rf"{_GLOB}|\\"),
    WordRole.SEARCH: re.compile(rf"{_GLOB}|\\|\A[#%]"),
    WordRole.REPLACEMENT: re.compile(r"&|\\\\|\\\Z"),
    WordRole.REGEX: re.compile(r"[.[*+?^$(){}|\\]"),
}
_NUMBER_OR_NAME = re.compile(r" *[-+]?[\w.#]* *", re.ASCII)
_USE_ENV = "pass the value through `env`"
# This much of the script before a value is enough to see what the value would join.
_LOOK_BACK = 100


@dataclass(frozen=True)
class _HoleRules:
    """All that decides how one hole is filled, apart from the value. Points share it."""

    hole: Hole
    guess: Context  # the quoting that `released_quoting.py` assumes here
    prefers_variable: bool  # even for a plain word
    delimiters: frozenset[str]  # of all the script's here-documents
    before: str  # the template's text since the previous hole
    after: str  # and up to the next one


def fill(pieces: Sequence[str], values: Sequence[Value]) -> str:
    """Returns the script that has the values, safely written, between the pieces of template text.

    There is one more piece than there are values. Raises ValueError, naming the line, for a value
    that cannot be written so that it arrives as it was typed.
    """
    analyse = _analyse_short if len(values) < 500 else _analyse_long
    all_rules, documents, is_ordinary = analyse(tuple(pieces))
    if is_ordinary and (script := _with_plain_words(pieces, values)):
        return script
    writer = _Writer(pieces[0])
    for index, (rules, value) in enumerate(zip(all_rules, values, strict=True)):
        try:
            writer.add(rules, value)
        except ValueError as error:
            raise ValueError(f"{_describe_line(pieces, index)}: {error}") from None
    for document in documents:
        holes = document.holes
        parts = writer.parts[2 * holes.start : 2 * holes.stop + 1]
        if problem := _document_problem(document, parts):
            raise ValueError(f"{_describe_line(pieces, holes.start)}: {problem}")
    return writer.script()


def _with_plain_words(pieces: Sequence[str], values: Sequence[Value]) -> str | None:
    """The script with each value as it is, or None if one is no plain word."""
    parts = [pieces[0]]
    for index, value in enumerate(values, 1):
        if not isinstance(value, str) or not _PLAIN.fullmatch(value) or _KEYWORD.fullmatch(value):
            return None
        parts += [value, pieces[index]]
    return "".join(parts)


def _is_ordinary(rules: _HoleRules) -> bool:
    """Whether the hole is in a command's argument, with nothing near that a word could join.

    If all holes are, `_Writer` would write any plain words as they are. That is the common case,
    and worth a short cut in a sweep of a million points.
    """
    hole = rules.hole
    if hole != Hole(
        hole.quoting, Word(WordRole.ARGUMENT, hole.word.text, hole.word.can_be_several)
    ):
        return False
    if hole.quoting not in (Quoting.BARE, Quoting.SINGLE, Quoting.DOUBLE) or rules.prefers_variable:
        return False
    if rules.after.startswith(("<", ">", "\\", "(", "}")):
        return False
    return not re.search(r"[$\\]\w*\Z|~\Z", rules.before[-_LOOK_BACK:])


def _analyse(pieces: tuple[str, ...]) -> tuple[list[_HoleRules], list[HereDocument], bool]:
    """Parses the script.

    Returns the rules of each hole, the here-documents that have holes, and whether all the holes
    are ordinary.
    """
    skeleton = HOLE.join(pieces)
    if len(skeleton) > LONGEST_SCRIPT or len(pieces) - 1 > MOST_VALUES:
        raise ValueError(
            f"shell text with placeholders can have at most {LONGEST_SCRIPT:,} characters and "
            f"{MOST_VALUES:,} values; move it to a template in `inputs`"
        )
    script = parse(skeleton)
    may_have_document = released_quoting.may_have_document(skeleton)
    guesses = released_quoting.contexts(skeleton)
    delimiters = frozenset(document.delimiter for document in script.documents)
    all_rules = []
    for index, (hole, guess) in enumerate(zip(script.holes, guesses, strict=True)):
        after = pieces[index + 1]
        prefers_variable = after.startswith(("<", ">")) or (
            may_have_document and guess is Context.DOUBLE
        )
        all_rules.append(
            _HoleRules(hole, guess, prefers_variable, delimiters, pieces[index], after)
        )
    is_ordinary = not script.documents and all(map(_is_ordinary, all_rules))
    return all_rules, script.documents, is_ordinary


# The pieces are mostly the same for every point, so they are parsed once.
_analyse_short = lru_cache(maxsize=256)(_analyse)
_analyse_long = lru_cache(maxsize=4)(_analyse)


def _describe_line(pieces: Sequence[str], hole: int) -> str:
    """Returns the number and an excerpt of the line that holds the hole with this index."""
    before = "{{ }}".join(pieces[: hole + 1])
    after = "{{ }}".join(pieces[hole + 1 :])
    number = before.count("\n") + 1
    line = before.rpartition("\n")[2][-40:] + "{{ }}" + after.partition("\n")[0][:40]
    return f"in line {number} of the shell text, `{line.strip()}`"


class _Writer:
    """Builds a script from left to right, one value at a time."""

    def __init__(self, first_piece: str) -> None:
        self.parts = [first_piece]  # pieces of the template, and between them what fills each hole
        self._variables: dict[str, str] = {}
        self._tail = first_piece[-_LOOK_BACK:]  # the end of what has been written so far

    def script(self) -> str:
        """Returns the finished text, with the assignments of its variables at the top."""
        assignments = [f"{name}={shlex.quote(text)}\n" for name, text in self._variables.items()]
        return "".join(assignments + self.parts)

    def add(self, rules: _HoleRules, value: Value) -> None:
        """Appends a value, and the template's text that follows it."""
        if rules.hole.dangling:
            self._escape_dangling(rules.hole)
        if isinstance(value, str):
            filling = self._word(rules, value)
        elif _is_split_by_bash(rules, value):
            filling = self._variable(show(value), Quoting.DOUBLE)
        elif _is_written_by_item(rules, value):
            filling = " ".join([self._word(rules, item) for item in value])
        else:
            filling = self._word(rules, show(value))
        self.parts += [filling, rules.after]
        self._tail = (self._tail + filling + rules.after)[-_LOOK_BACK:]

    def _escape_dangling(self, hole: Hole) -> None:
        """Puts a backslash before the `$` or backslash that stands just before the hole."""
        if hole.in_backticks and hole.word.role is not WordRole.COMMENT:
            raise ValueError(
                f"within backticks a value cannot follow `{hole.dangling}`; "
                f"use $(...), or {_USE_ENV}"
            )
        self.parts[-1] = self.parts[-1][:-1] + "\\" + hole.dangling
        self._tail = self._tail[:-1] + "\\" + hole.dangling

    def _word(self, rules: _HoleRules, text: str) -> str:
        """Returns what to write for one text: the text itself, or a variable that holds it."""
        hole, role = rules.hole, rules.hole.word.role
        if hole.quoting is Quoting.LITERAL:
            _check_literal(hole, text)
            return text
        if role is not WordRole.ARGUMENT and role is not WordRole.TEXT:
            _check_role(hole, text, self._tail)
        if role is WordRole.NAME:
            return text
        if role is WordRole.ARITHMETIC and not hole.follows_name:
            # `count-` and `-1` would make the operator `--`.
            decrements = re.search(r"(?<![$\w])[A-Za-z_]\w* *([-+])\Z", self._tail)
            return f" {text}" if decrements and text.startswith(decrements[1]) else text
        if _looks_plain(rules, text, self._tail) and not _becomes_syntax(rules, text, self._tail):
            return text
        if role is WordRole.UNKNOWN:
            raise ValueError(
                f"the bash at or before this line cannot be read, so `{excerpt(text)}` cannot be "
                f"quoted; close any open quote or bracket, or {_USE_ENV}"
            )
        return self._variable(text, _quoting_of_variable(rules, text))

    def _variable(self, text: str, quoting: Quoting) -> str:
        """Defines a variable that holds the text, and returns a reference for this quoting."""
        name = "_sweep_" + hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:10]
        self._variables[name] = text
        return _REFERENCES[quoting] % name


def _is_split_by_bash(rules: _HoleRules, items: tuple[str, ...]) -> bool:
    """Returns whether a list goes into one unquoted variable, for bash to split.

    Release 0.1.0 does that where it wrongly guesses double quotes. It is kept wherever the
    splitting gives exactly the items.
    """
    hole, word = rules.hole, rules.hole.word
    if rules.guess is not Context.DOUBLE or hole.quoting is not Quoting.BARE:
        return False
    if word.role is not WordRole.ARGUMENT or not word.can_be_several or len(items) == 1:
        return False
    return not any(_is_active(word, item) for item in items)


def _is_written_by_item(rules: _HoleRules, items: tuple[str, ...]) -> bool:
    """Returns whether a list is written item by item with spaces between, and not as one text."""
    hole, word = rules.hole, rules.hole.word
    if hole.quoting is Quoting.LITERAL or word.role in (WordRole.NAME, WordRole.ARITHMETIC):
        return False
    if not items and _needs_empty_variable(rules):
        return False
    if hole.quoting is not Quoting.BARE or word.role is WordRole.COMMENT:
        return rules.guess is Context.BARE
    if word.can_be_several:
        return True
    return rules.guess is Context.BARE and (word.in_brackets or len(items) <= 1)


def _needs_empty_variable(rules: _HoleRules) -> bool:
    """Whether writing nothing for an empty list would change the syntax around it."""
    hole, word = rules.hole, rules.hole.word
    if hole.follows_name and re.match(r"\w", rules.after):
        return True
    if hole.quoting is not Quoting.BARE or word.role is WordRole.COMMENT:
        return False
    if word.in_brackets:
        return word.role is WordRole.SEARCH and rules.before.endswith("/")
    if word.text.startswith((HOLE + "#", HOLE + "~")):
        return True
    return not word.can_be_several and not word.text.strip(HOLE)


def _looks_plain(rules: _HoleRules, text: str, tail: str) -> bool:
    """Returns whether release 0.1.0 writes the text as it is, without a variable.

    `_becomes_syntax` then checks that this is safe. `tail` is the end of the script so far.
    """
    if not _PLAIN.fullmatch(text):
        return False
    if rules.guess is Context.ARITHMETIC or rules.guess is Context.LITERAL:
        return not _KEYWORD.fullmatch(text)
    if rules.prefers_variable or _KEYWORD.fullmatch(text):
        return False
    return not _JOINS_A_WORD.search(tail)


def _becomes_syntax(rules: _HoleRules, text: str, tail: str) -> bool:
    """Whether a plain word would join what is around it, or mean something of its own there."""
    hole, word = rules.hole, rules.hole.word
    if hole.follows_name:
        return bool(re.match(r"\w", text))
    if hole.in_document:
        line = tail.rpartition("\n")[2] + text + rules.after.partition("\n")[0]
        if line.lstrip("\t") in rules.delimiters:
            return True
    if hole.quoting is not Quoting.BARE or word.role is WordRole.COMMENT:
        return False
    if word.in_brackets:
        return _changes_operator(word.role, text, tail)
    if word.role is WordRole.REGEX:
        return "." in text or "+" in text
    if word.starts_test and _TEST_OPERATOR.fullmatch(word.text.replace(HOLE, text)):
        return True
    if word.is_command and word.text != HOLE and _completes_keyword_or_assignment(word, text, tail):
        return True
    return _joins_what_follows(text, tail, rules.after)


def _completes_keyword_or_assignment(word: Word, text: str, tail: str) -> bool:
    """Returns whether the text, as a part of a command's first word, makes it no command."""
    before, _, after = word.text.rpartition(HOLE)
    start = re.split(r"[^\w]", tail)[-1]
    if _KEYWORD.fullmatch(start + text + after):
        return True
    return "=" in text and bool(re.fullmatch(r"[\w\0]+", before))


def _joins_what_follows(text: str, tail: str, after: str) -> bool:
    """Returns whether the text makes syntax together with the template's text `after` it."""
    if after.startswith(("<", ">", "\\\n<", "\\\n>")):
        return text.isdigit()  # a file descriptor
    if after.startswith("("):
        return text.endswith(("@", "+"))  # an extended glob
    return ".." in text and tail.endswith("{") and after.startswith("}")  # a range, as in {1..3}


def _changes_operator(role: WordRole, text: str, tail: str) -> bool:
    """Returns whether a plain word within ${...} would change the operator or act as a pattern."""
    if role is WordRole.SEARCH:
        return "/" in text or (
            tail.endswith("/") and not tail.endswith("//") and text.startswith("%")
        )
    if role is WordRole.PATTERN:
        return tail.endswith("%") and not tail.endswith("%%") and text.startswith("%")
    if role is WordRole.NUMBER:
        # ${name:-1} gives a default, while ${name:1:-1} counts from the end.
        return text.startswith(("-", "+")) and bool(re.search(r"\{[^:{]*:\Z", tail))
    if role is WordRole.REGEX:
        return "." in text or "+" in text
    return role is WordRole.SUBSCRIPT and text == "@" and tail.endswith("[")


def _quoting_of_variable(rules: _HoleRules, text: str) -> Quoting:
    """Returns the key in `_REFERENCES` for a variable: the guess if harmless, or else the truth."""
    actual, word = rules.hole.quoting, rules.hole.word
    guessed = _GUESSED_QUOTING.get(rules.guess, actual)
    if word.role is WordRole.COMMENT:
        return guessed
    if {actual, guessed} != {Quoting.BARE, Quoting.DOUBLE}:
        return actual
    # Mistaking either of these for the other leaves the variable outside any quotes.
    if not text and actual is Quoting.DOUBLE:
        return guessed  # the quotes on either side of it still make a word
    return actual if _is_active(word, text) else guessed


def _is_active(word: Word, text: str) -> bool:
    """Whether the text would mean something of its own, in a variable that is not quoted."""
    if word.in_group and re.search(r"[()|\\]", text):
        return True
    if word.role is WordRole.ARGUMENT and "\\" in text and re.search(_GLOB, word.text):
        return True
    active = _ACTIVE.get(word.role)
    return bool(active and active.search(text))


def _check_role(hole: Hole, text: str, tail: str) -> None:
    """Raises ValueError for a value that bash would evaluate, whatever its quoting.

    In arithmetic, for one, `a[$(command)]` runs the command.
    """
    role = hole.word.role
    if role is WordRole.ARITHMETIC:
        is_refused = to_number(text) is None
    elif role is WordRole.NUMBER:
        is_refused = to_number(text) is None and not _NUMBER_OR_NAME.fullmatch(text)
    elif role is WordRole.INDEX:
        is_refused = bool(re.search("[$`[]", text))
    else:
        is_refused = role is WordRole.SUBSCRIPT and "[" in text
    if is_refused:
        raise ValueError(
            f"`{excerpt(text)}` is not a number, so it cannot stand in shell arithmetic"
        )
    if role is WordRole.NAME and not re.fullmatch(r"\w+", text, re.ASCII):
        raise ValueError(
            f"`{excerpt(text)}` cannot be part of a name, which takes letters, digits and `_`"
        )
    if role is WordRole.TARGET and re.search(r"""[$`'"\\*?[{( \t\n]|\A~""", text):
        raise ValueError(f"`>&` would expand `{excerpt(text)}` again; write `&>`")
    if _is_parsed_again(hole, text, tail):
        raise ValueError(
            f"bash would run `{excerpt(text)}` as code in a variable's name or an array; "
            "assign it with a plain `name=value`"
        )


def _is_parsed_again(hole: Hole, text: str, tail: str) -> bool:
    """Returns whether bash could find code in the text, on reading it as an array or a name.

    `declare -a name=value` parses a value in parentheses once more. `unset`, `read` and `declare`
    expand the subscript of a name such as `a[...]`.
    """
    if hole.word.role is WordRole.ARRAY:
        return text.startswith("(") or (
            "(" in hole.word.text.partition(HOLE)[0] and not _PLAIN.fullmatch(text)
        )
    if hole.word.role is not WordRole.VARIABLE:
        return False
    if "=(" in hole.word.text.partition(HOLE)[0]:
        return not _PLAIN.fullmatch(text)
    if tail.rfind("[") > max(tail.rfind("]"), tail.rfind("\n")) and "[" in hole.word.text:
        return bool(re.search(r"""[][$`'"\\]""", text))
    is_in_name = "=" not in hole.word.text.partition(HOLE)[0][1:]
    return is_in_name and bool(re.match(r"[^=]*\[.*[$`]", text, re.DOTALL))


def _check_literal(hole: Hole, text: str) -> None:
    """Raises ValueError for a value that would be changed in a quoted here-document.

    Nothing expands in such a document, but backticks or another here-document around it are
    unescaped before it is read.
    """
    if hole.in_backticks and re.search(r"`|\\([$`\\\n\"]|\Z)", text):
        raise ValueError(f"backticks would change `{excerpt(text)}`; use $(...), or {_USE_ENV}")
    if hole.in_document and re.search(r"\\(\n|\Z)", text):
        raise ValueError(f"the outer here-document would change `{excerpt(text)}`; {_USE_ENV}")


def _document_problem(document: HereDocument, parts: list[str]) -> str | None:
    """Returns a message if the values would end a here-document early, or lose their tabs in it.

    `parts` alternates between the template's text and values, and starts and ends with the former.
    """
    parts[0] = parts[0].rpartition("\n")[2]
    parts[-1] = parts[-1].partition("\n")[0]
    if any(map(document.ends_at, "".join(parts).split("\n"))):
        return f"a value would end the here-document `{document.delimiter}`; rename that word"
    if not document.strips_tabs:
        return None
    starts_line = True
    for index, part in enumerate(parts):
        is_value = index % 2 == 1
        if is_value and ("\n\t" in part or (starts_line and part.startswith("\t"))):
            return "`<<-` would remove a value's tabs; use `<<`"
        if kept := part.rstrip("\t"):
            starts_line = kept.endswith("\n")
    return None
