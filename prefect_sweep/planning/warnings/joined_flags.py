"""Warns of several flags that reach a program as one word.

A value is never split at its spaces. A compiler takes the one word `-DNDEBUG -O3` for a macro's
definition, builds without optimisation, and does not complain.
"""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import yaml

from prefect_sweep.core.placeholders.holes import HOLE, Hole, Quoting, WordRole
from prefect_sweep.core.placeholders.render import names_used_in, split_template
from prefect_sweep.core.placeholders.shell_syntax import parse
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import Parameters, Value, excerpt
from prefect_sweep.planning.warnings.job_texts import JobTexts

_MOST_PARAMETERS = 10
# A flag and its argument, as in `-n 4`, or a flag and a later one. `--title=My plot` is neither.
_SEVERAL_FLAGS = re.compile(r"\s*--?[A-Za-z](?:[^\s=]*\s+\S|.*\s--?[A-Za-z])", re.DOTALL)
_LITERAL_FLAGS = re.compile(r"""["']--?[A-Za-z][^\s"']* """)
# Other programs may want their flags as one word, so quotes around a placeholder are left alone.
_IN_COMPILER_CALL = re.compile(
    r"(?:^|[\s;&|(/])(?:g?cc|[gc]\+\+|clang(?:\+\+)?|gfortran|flang|nvcc|hipcc|ic[cx]|icp[cx]|ifx"
    r"|ifort|mpi(?:cc|cxx|c\+\+|fort|f90))(?:-[\d.]+)?(?: [^;&|\n]*)? [\"']$"
)


def joined_flags(spec: Sweep, document: Document, texts: JobTexts) -> Iterator[str]:
    """Tries the first suspicious value of each parameter in the shell text that uses it."""
    first = {name: values[0] for name, values in spec.listed.items()}
    if spec.repeat_as:
        first[spec.repeat_as] = "1"
    suspects = dict(islice(_suspects(spec), _MOST_PARAMETERS))
    for location, text in texts.shell.items():
        with suppress(ValueError):  # making a point will report it
            for name in sorted(suspects.keys() & names_used_in(text)):
                value, word = suspects[name]
                if hole := _lone_words(text, first | {name: value}).get(word):
                    yield document.describe(location, _for_value(spec, name, value, word, hole))
            for word in _literal_words(spec, text, first):
                advice = f"Write it as a list, {_split(word)!r}."
                yield document.describe(location, f"{_one_word(word)} {advice}")


def _suspects(spec: Sweep) -> Iterator[tuple[str, tuple[Value, str]]]:
    """Each parameter that has several flags in a word, with the first such value and that word."""
    for name, values in spec.listed.items():
        pairs = ((value, word) for value in values for word in _words(value))
        if found := next((pair for pair in pairs if _SEVERAL_FLAGS.match(pair[1])), None):
            yield name, found


def _literal_words(spec: Sweep, text: str, first: Parameters) -> list[str]:
    """Such words that a placeholder itself holds, as in `{{ "-O3 -g" if fast }}`."""
    if "{{" not in text or not _LITERAL_FLAGS.search(text):
        return []
    last = {**first, **{name: values[-1] for name, values in spec.listed.items()}}
    words = _lone_words(text, first) | _lone_words(text, last)
    return [word for word in words if _SEVERAL_FLAGS.match(word) and word in text]


def _lone_words(template: str, parameters: Parameters) -> dict[str, Hole]:
    """The words of the values that stand as whole arguments, each with its place."""
    pieces, values = split_template(template, parameters)
    holes = parse(HOLE.join(pieces)).holes
    found: dict[str, Hole] = {}
    for index, (hole, value) in enumerate(zip(holes, values, strict=True)):
        if hole.word.role is not WordRole.ARGUMENT or hole.word.text.strip("\"'") != HOLE:
            continue
        before = "_".join(pieces[max(0, index - 10) : index + 1])[-200:]
        if hole.quoting is Quoting.BARE or _IN_COMPILER_CALL.search(before):
            found |= dict.fromkeys(_words(value), hole)
    return found


def _for_value(spec: Sweep, name: str, value: Value, word: str, hole: Hole) -> str:
    values = spec.listed[name]
    if len(values) <= 4:
        example = _as_yaml([_mended(other) for other in values])
    else:
        example = f"[{_as_yaml(_mended(value))}, ...]"
    text = f"{_one_word(word)} Write that value as a list, as in `{name}: {excerpt(example, 200)}`"
    if isinstance(value, str):
        text += f", or split it with {{{{ {name}.split() }}}}"
    if hole.quoting is Quoting.BARE:
        return f"{text}. If one word is meant, put quotes around the placeholder."
    return f"{text}, and remove the quotes around the placeholder."


def _one_word(word: str) -> str:
    return f"`{excerpt(word)}` reaches the program as one word, not as several."


def _words(value: Value) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def _as_flags(word: str) -> list[str]:
    return _split(word) if _SEVERAL_FLAGS.match(word) else [word]


def _mended(value: Value) -> str | list[str]:
    """The value as it should be written: as a list, if it holds several flags."""
    if isinstance(value, str) and not _SEVERAL_FLAGS.match(value):
        return value
    return [part for word in _words(value) for part in _as_flags(word)]


def _split(word: str) -> list[str]:
    """Splits it as a shell would, or at its spaces if a quote in it is not closed."""
    try:
        return shlex.split(word[:1000])
    except ValueError:
        return word.split()


def _as_yaml(items: object) -> str:
    return yaml.safe_dump(items, default_flow_style=True, width=10**6, allow_unicode=True).strip()
