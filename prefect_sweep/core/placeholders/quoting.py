"""Writes values into bash so that each arrives as it was typed, or refuses to.

A plain word is written as it is, where it cannot be taken for syntax. Any other value is put in a
variable at the top of the script, and only the variable is named, in the form that suits the
quoting around it. The shell thus never parses the value. Two kinds of place take no variable: a
here-document with a quoted delimiter, and a name such as that in `${name}`. And where bash
evaluates a word after expanding it, as in arithmetic, no quoting helps, so the value is checked.

`shell_syntax.py` says what each place is. Where several spellings are right, `released_quoting.py`
chooses among them, because the script's text is part of a job's digest.
"""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from prefect_sweep.core.placeholders import released_quoting
from prefect_sweep.core.placeholders.released_quoting import Context
from prefect_sweep.core.placeholders.shell_syntax import (
    HOLE,
    HereDocument,
    Hole,
    Quoting,
    Word,
    WordRole,
    parse,
)
from prefect_sweep.core.values import Value, excerpt, show, to_number

# Parsing takes some seconds for each million characters. No real command comes near it.
LONGEST_SCRIPT = 1_000_000
MOST_VALUES = 100_000

_PLAIN = re.compile(r"(?![A-Za-z_]\w*\+?=)[\w@%+=:./-]+", re.ASCII)
_KEYWORD = re.compile(
    "if|then|else|elif|fi|case|esac|for|select|while|until|do|done|in|function|time|coproc"
)
_TEST_OPERATOR = re.compile("-[a-hknoprstuvwxzGLNORS]")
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
    """A place, with all else about it that is the same for every value."""

    place: Hole
    guess: Context
    prefers_variable: bool  # even for a plain word
    delimiters: frozenset[str]  # of all the script's here-documents
    before: str
    after: str


def fill(pieces: Sequence[str], values: Sequence[Value]) -> str:
    """The script that has the values between the pieces."""
    analyse = _analyse_short if len(values) < 500 else _analyse_long
    slots, documents = analyse(tuple(pieces))
    writer = _Writer(pieces[0])
    for at, (slot, value) in enumerate(zip(slots, values, strict=True)):
        try:
            writer.add(slot, value)
        except ValueError as error:
            raise ValueError(f"{_describe_line(pieces, at)}: {error}") from None
    for document in documents:
        holes = document.holes
        if problem := _damage(document, writer.parts[2 * holes.start : 2 * holes.stop + 1]):
            raise ValueError(f"{_describe_line(pieces, holes.start)}: {problem}")
    return writer.script()


def _analyse(pieces: tuple[str, ...]) -> tuple[list[_HoleRules], list[HereDocument]]:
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
    slots = []
    for at, (place, guess) in enumerate(zip(script.places, guesses, strict=True)):
        after = pieces[at + 1]
        prefers_variable = after.startswith(("<", ">")) or (
            may_have_document and guess is Context.DOUBLE
        )
        slots.append(_HoleRules(place, guess, prefers_variable, delimiters, pieces[at], after))
    return slots, script.documents


# The pieces are mostly the same for every point, so they are parsed once.
_analyse_short = lru_cache(maxsize=256)(_analyse)
_analyse_long = lru_cache(maxsize=4)(_analyse)


def _describe_line(pieces: Sequence[str], hole: int) -> str:
    before, after = "{{ }}".join(pieces[: hole + 1]), "{{ }}".join(pieces[hole + 1 :])
    number = before.count("\n") + 1
    line = before.rpartition("\n")[2][-40:] + "{{ }}" + after.partition("\n")[0][:40]
    return f"in line {number} of the shell text, `{line.strip()}`"


class _Writer:
    def __init__(self, first_piece: str) -> None:
        self.parts = [first_piece]  # pieces of the template, and between them what fills each slot
        self._variables: dict[str, str] = {}
        self._tail = first_piece[-_LOOK_BACK:]

    def script(self) -> str:
        assignments = [f"{name}={shlex.quote(text)}\n" for name, text in self._variables.items()]
        return "".join(assignments + self.parts)

    def add(self, slot: _HoleRules, value: Value) -> None:
        if slot.place.dangling:
            self._escape_dangling(slot.place)
        if isinstance(value, str):
            filling = self._word(slot, value)
        elif _is_split_by_bash(slot, value):
            filling = self._variable(show(value), Quoting.DOUBLE)
        elif _is_written_by_item(slot, value):
            filling = " ".join([self._word(slot, item) for item in value])
        else:
            filling = self._word(slot, show(value))
        self.parts += [filling, slot.after]
        self._tail = (self._tail + filling + slot.after)[-_LOOK_BACK:]

    def _escape_dangling(self, place: Hole) -> None:
        if place.in_backticks and place.word.role is not WordRole.COMMENT:
            raise ValueError(
                f"within backticks a value cannot follow `{place.dangling}`; "
                f"use $(...), or {_USE_ENV}"
            )
        self.parts[-1] = self.parts[-1][:-1] + "\\" + place.dangling
        self._tail = self._tail[:-1] + "\\" + place.dangling

    def _word(self, slot: _HoleRules, text: str) -> str:
        place, role = slot.place, slot.place.word.role
        if place.quoting is Quoting.LITERAL:
            _check_literal(place, text)
            return text
        if role is not WordRole.ARGUMENT and role is not WordRole.TEXT:
            _check_role(place, text, self._tail)
        if role is WordRole.NAME:
            return text
        if role is WordRole.ARITHMETIC and not place.follows_name:
            # `count-` and `-1` would make the operator `--`.
            decrements = re.search(r"(?<![$\w])[A-Za-z_]\w* *([-+])\Z", self._tail)
            return f" {text}" if decrements and text.startswith(decrements[1]) else text
        if _looks_plain(slot, text, self._tail) and not _becomes_syntax(slot, text, self._tail):
            return text
        if role is WordRole.UNKNOWN:
            raise ValueError(
                f"the bash at or before this line cannot be read, so `{excerpt(text)}` cannot be "
                f"quoted; close any open quote or bracket, or {_USE_ENV}"
            )
        return self._variable(text, _form(slot, text))

    def _variable(self, text: str, quoting: Quoting) -> str:
        name = "_sweep_" + hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:10]
        self._variables[name] = text
        return _REFERENCES[quoting] % name


def _is_split_by_bash(slot: _HoleRules, items: tuple[str, ...]) -> bool:
    """Whether a list is left in a variable without quotes, which gives the same words."""
    place, word = slot.place, slot.place.word
    if slot.guess is not Context.DOUBLE or place.quoting is not Quoting.BARE:
        return False
    if word.role is not WordRole.ARGUMENT or not word.can_be_several or len(items) == 1:
        return False
    return not any(_is_active(word, item) for item in items)


def _is_written_by_item(slot: _HoleRules, items: tuple[str, ...]) -> bool:
    """Whether a list is written as its items with spaces between, or else as one text."""
    place, word = slot.place, slot.place.word
    if place.quoting is Quoting.LITERAL or word.role in (WordRole.NAME, WordRole.ARITHMETIC):
        return False
    if not items and _needs_empty_variable(slot):
        return False
    if place.quoting is not Quoting.BARE or word.role is WordRole.COMMENT:
        return slot.guess is Context.BARE
    if word.can_be_several:
        return True
    return slot.guess is Context.BARE and (word.in_brackets or len(items) <= 1)


def _needs_empty_variable(slot: _HoleRules) -> bool:
    """Whether writing nothing for an empty list would change the syntax around it."""
    place, word = slot.place, slot.place.word
    if place.follows_name and re.match(r"\w", slot.after):
        return True
    if place.quoting is not Quoting.BARE or word.role is WordRole.COMMENT:
        return False
    if word.in_brackets:
        return word.role is WordRole.SEARCH and slot.before.endswith("/")
    if word.text.startswith((HOLE + "#", HOLE + "~")):
        return True
    return not word.can_be_several and not word.text.strip(HOLE)


def _looks_plain(slot: _HoleRules, text: str, tail: str) -> bool:
    """Whether the value is to be written as it is, should that be right."""
    if not _PLAIN.fullmatch(text):
        return False
    if slot.guess is Context.ARITHMETIC or slot.guess is Context.LITERAL:
        return not _KEYWORD.fullmatch(text)
    if slot.prefers_variable or _KEYWORD.fullmatch(text):
        return False
    return not re.search(r"[$\\]\w+\Z|~\Z", tail)


def _becomes_syntax(slot: _HoleRules, text: str, tail: str) -> bool:
    """Whether a plain word would join what is around it, or mean something of its own there."""
    place, word = slot.place, slot.place.word
    if place.follows_name:
        return bool(re.match(r"\w", text))
    if place.in_document:
        line = tail.rpartition("\n")[2] + text + slot.after.partition("\n")[0]
        if line.lstrip("\t") in slot.delimiters:
            return True
    if place.quoting is not Quoting.BARE or word.role is WordRole.COMMENT:
        return False
    if word.in_brackets:
        return _changes_operator(word.role, text, tail)
    if word.role is WordRole.REGEX:
        return "." in text or "+" in text
    if word.starts_test and _TEST_OPERATOR.fullmatch(word.text.replace(HOLE, text)):
        return True
    if word.is_command and word.text != HOLE:
        start = re.split(r"[^\w]", tail)[-1]
        if _KEYWORD.fullmatch(start + text + word.text.rpartition(HOLE)[2]):
            return True
        if "=" in text and re.fullmatch(r"[\w\0]+", word.text.rpartition(HOLE)[0]):
            return True
    if slot.after.startswith(("<", ">", "\\\n<", "\\\n>")):
        return text.isdigit()  # a file descriptor
    if slot.after.startswith("("):
        return text.endswith(("@", "+"))  # an extended glob
    return ".." in text and tail.endswith("{") and slot.after.startswith("}")


def _changes_operator(role: WordRole, text: str, tail: str) -> bool:
    """The same, for a word within ${...}."""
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


def _form(slot: _HoleRules, text: str) -> Quoting:
    """The quoting for which the variable is to be named."""
    actual, word = slot.place.quoting, slot.place.word
    guessed = _GUESSED_QUOTING.get(slot.guess, actual)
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


def _check_role(place: Hole, text: str, tail: str) -> None:
    """Refuses a value that bash would evaluate. In arithmetic, `a[$(command)]` runs the command."""
    role = place.word.role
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
    if _is_parsed_again(place, text, tail):
        raise ValueError(
            f"bash would run `{excerpt(text)}` as code in a variable's name or an array; "
            "assign it with a plain `name=value`"
        )


def _is_parsed_again(place: Hole, text: str, tail: str) -> bool:
    if place.word.role is WordRole.ARRAY:
        return text.startswith("(") or (
            "(" in place.word.text.partition(HOLE)[0] and not _PLAIN.fullmatch(text)
        )
    if place.word.role is not WordRole.VARIABLE:
        return False
    if "=(" in place.word.text.partition(HOLE)[0]:
        return not _PLAIN.fullmatch(text)
    if tail.rfind("[") > max(tail.rfind("]"), tail.rfind("\n")) and "[" in place.word.text:
        return bool(re.search(r"""[][$`'"\\]""", text))
    is_in_name = "=" not in place.word.text.partition(HOLE)[0][1:]
    return is_in_name and bool(re.match(r"[^=]*\[.*[$`]", text, re.DOTALL))


def _check_literal(place: Hole, text: str) -> None:
    """Backticks, or a here-document around this one, are unescaped before this one is read."""
    if place.in_backticks and re.search(r"`|\\([$`\\\n\"]|\Z)", text):
        raise ValueError(f"backticks would change `{excerpt(text)}`; use $(...), or {_USE_ENV}")
    if place.in_document and re.search(r"\\(\n|\Z)", text):
        raise ValueError(f"the outer here-document would change `{excerpt(text)}`; {_USE_ENV}")


def _damage(document: HereDocument, parts: list[str]) -> str | None:
    """What the values do to a here-document. `parts` starts and ends with the template's text."""
    parts[0], parts[-1] = parts[0].rpartition("\n")[2], parts[-1].partition("\n")[0]
    if any(map(document.ends_at, "".join(parts).split("\n"))):
        return f"a value would end the here-document `{document.delimiter}`; rename that word"
    starts_line = True
    for at, part in enumerate(parts if document.strips_tabs else ()):
        is_value = at % 2 == 1
        if is_value and ("\n\t" in part or (starts_line and part.startswith("\t"))):
            return "`<<-` would remove a value's tabs; use `<<`"
        if kept := part.rstrip("\t"):
            starts_line = kept.endswith("\n")
    return None
