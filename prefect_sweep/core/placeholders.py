"""Fills `{{ placeholders }}` so that a value is always data.

In shell text, a value that is more than a plain word is put in a variable and only the variable
is named. Even if the quoting around it is misjudged, the shell never parses the value.
"""

import hashlib
import re
import shlex
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import lru_cache

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, meta, pass_context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from prefect_sweep.core.errors import suggest
from prefect_sweep.core.quoting import HOLE, Context, contexts, delimiters
from prefect_sweep.core.values import Parameters, Value, computable, show, spell, to_number

_PLAIN = re.compile(r"(?![A-Za-z_]\w*\+?=)[\w@%+=:./-]+", re.ASCII)
_RESERVED_WORDS = re.compile(
    "if|then|else|elif|fi|case|esac|for|select|while|until|do|done|in|function|time|coproc"
)
_COMPARISON = r"""["']?\s+-(eq|ne|lt|le|gt|ge)\s+["']?"""
_NUMBER_PRECEDES = re.compile(_COMPARISON + r"|\]\+?=")
_NUMBER_FOLLOWS = re.compile(
    rf"""({_COMPARISON}|\w\["?|\$\{{[\w@\[\]]+:(\w*:)?|\b(let|declare -i|local -i) [^;\n]*)\Z"""
)
_REFERENCES = {
    Context.BARE: '"${%s}"',
    Context.DOUBLE: "${%s}",
    Context.SINGLE: "'\"${%s}\"'",
    Context.ESCAPED: "'\"${%s}\"$'",
}
PERCENT = re.compile(r"%%|%\((\w+)\)([-+ #0]*[0-9]{0,4}(?:\.[0-9]{0,4})?[hlL]?[a-zA-Z])")
_MARK = re.compile(f"{HOLE}([0-9]+){HOLE}")
_outputs: ContextVar[list[Value]] = ContextVar("outputs")


class _Raw(str):
    pass


@pass_context
def _set_aside(_: object, item: object) -> str:
    """Leaves a numbered mark where a value goes, to be filled once its surroundings are known."""
    if isinstance(item, _Raw):
        return item
    outputs = _outputs.get()
    if isinstance(item, list | tuple | range):
        outputs.append(tuple(spell(str(part)) for part in item))
    elif isinstance(item, Undefined):
        return str(item)  # raises for an unknown name; empty for an `if` with no `else`
    elif HOLE in (text := str(item)):
        return text  # captured by `set` or a macro, so its values are set aside already
    else:
        outputs.append(text)
    return f"{HOLE}{len(outputs) - 1}{HOLE}"


# Jinja's comments start with `{#`, which bash needs for `${#array[@]}`.
_JINJA = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined,
    finalize=_set_aside,
    keep_trailing_newline=True,
    comment_start_string=HOLE + "#",
)
_JINJA.filters["raw"] = lambda item: _Raw(show(item))


@lru_cache(maxsize=256)
def _compile(template: str) -> tuple[Template, set[str]]:
    try:
        tree = _JINJA.parse(template)
        return _JINJA.from_string(tree), meta.find_undeclared_variables(tree)
    except TemplateSyntaxError as error:
        raise ValueError(
            f"bad placeholder: {(error.message or '').rstrip('.')}; "
            "text with braces of its own goes between {% raw %} and {% endraw %}"
        ) from None


def _split(template: str, parameters: Parameters) -> tuple[list[str], list[Value]]:
    """The template's own text, and the values that go between its pieces."""
    if "{{" not in template and "{%" not in template:
        return [template], []
    compiled, names = _compile(template)
    for name in sorted(names - parameters.keys()):
        raise ValueError(f"`{name}` is not a parameter; {suggest(name, parameters)}")
    outputs: list[Value] = []
    reset = _outputs.set(outputs)
    try:
        text = compiled.render({name: computable(parameters[name]) for name in names})
    except Exception as error:  # an expression can fail in any way that Python can
        raise ValueError(f"a placeholder cannot be computed: {error}") from None
    finally:
        _outputs.reset(reset)
    pieces = _MARK.split(text)
    return pieces[::2], [outputs[int(index)] for index in pieces[1::2]]


def render_text(template: str, parameters: Parameters, escape: Callable[[str], str] = str) -> str:
    pieces, values = _split(template, parameters)
    filled = (escape(show(value)) + piece for value, piece in zip(values, pieces[1:], strict=True))
    return pieces[0] + "".join(filled)


def render_percent(template: str, parameters: Parameters) -> str:
    """Fills `%(name)s` and `%(name).3f`, as Python does."""

    def fill(match: re.Match[str]) -> str:
        name, form = match.groups()
        if not name:
            return "%"
        if name not in parameters:
            raise ValueError(f"`{name}` is not a parameter; {suggest(name, parameters)}")
        try:
            return f"%{form}" % (computable(show(parameters[name])),)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"`{show(parameters[name])}` does not fit {match[0]}") from None

    if stray := re.search(r"%\(\w+\)", PERCENT.sub("", template)):
        raise ValueError(f"{stray[0]} lacks its format; write {stray[0]}s")
    return PERCENT.sub(fill, template)


def holds(condition: str, parameters: Parameters) -> bool:
    expression = re.sub(r"(?s)\A\s*\{\{(.*)\}\}\s*\Z", r"\1", condition)
    try:
        return bool(render_text(f"{{% if {expression} %}}yes{{% endif %}}", parameters))
    except ValueError as error:
        if not str(error).startswith("bad placeholder"):
            raise
        raise ValueError(f"`{condition}` is not a condition like `a > 2 and b == 'x'`") from None


def render_shell(template: str, parameters: Parameters) -> str:
    pieces, values = _split(template, parameters)
    if not values:
        return pieces[0]
    skeleton = HOLE.join(pieces)
    variables: dict[str, str] = {}
    script, ends = pieces[0], delimiters(skeleton)
    for at, (value, context) in enumerate(zip(values, contexts(skeleton), strict=True)):
        text, after = show(value), pieces[at + 1]
        if context is Context.LITERAL:
            script += _literal(text, script, after, ends) + after
            continue
        _refuse_evaluation(text, context, pieces[at], after)
        if context is not Context.SINGLE:
            script = _defuse(script)
        # In a here-document even a plain word could be the line that ends it.
        inline = not (ends and context is Context.DOUBLE) and not _merges(script, after)
        words = value if isinstance(value, tuple) and context is Context.BARE else (text,)
        script += " ".join(_word(word, context, inline, variables) for word in words) + after
    return _assignments(variables) + script


def _refuse_evaluation(text: str, context: Context, before: str, after: str) -> None:
    """Bash evaluates a number's place as an expression, in which `a[$(command)]` runs code."""
    if to_number(text) is not None:
        return
    numeric = _NUMBER_FOLLOWS.search(before) or _NUMBER_PRECEDES.match(after)
    if context is Context.ARITHMETIC or (numeric and "[" in text):
        raise ValueError(f"`{text}` is not a number, so it cannot stand in shell arithmetic")


def _merges(before: str, after: str) -> bool:
    """Whether a word put here would become part of a variable's name or of a redirection."""
    return bool(re.search(r"(\$\w+|~|\\\w+)\Z", before)) or after.startswith(("<", ">"))


def _defuse(before: str) -> str:
    """Keeps a `$` or a backslash from taking hold of the value that follows it."""
    match = re.search(r"(\\*)(\$?)\Z", before)
    if match and match[2] and len(match[1]) % 2 == 0:
        return before[:-1] + "\\$"
    if match and not match[2] and len(match[1]) % 2:
        return before + "\\"
    return before


def _word(text: str, context: Context, inline: bool, variables: dict[str, str]) -> str:
    plain = inline and _PLAIN.fullmatch(text) and not _RESERVED_WORDS.fullmatch(text)
    if plain or context is Context.ARITHMETIC:
        return text
    name = "_sweep_" + hashlib.sha256(text.encode()).hexdigest()[:10]
    variables[name] = text
    return _REFERENCES[context] % name


def _literal(text: str, before: str, after: str, ends: set[str]) -> str:
    """No variable expands in a quoted here-document, so the value itself must not end it."""
    lines = (before.rpartition("\n")[2] + text + after.partition("\n")[0]).split("\n")
    if ending := ends & {line.lstrip("\t") for line in lines}:
        raise ValueError(f"a value would end the here-document `{ending.pop()}`; rename that word")
    return text


def _assignments(variables: Mapping[str, str]) -> str:
    return "".join(f"{name}={shlex.quote(text)}\n" for name, text in variables.items())
