"""Fills `{{ placeholders }}` so that a value is always data.

`sandbox.py` runs the template, which gives its own text and its values apart. Here they are put
together again: as they are for plain text, and by `quoting.py` for the shell.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from jinja2 import TemplateSyntaxError

from prefect_sweep.core.errors import suggest
from prefect_sweep.core.placeholders import quoting
from prefect_sweep.core.placeholders.budget import Budget
from prefect_sweep.core.placeholders.sandbox import Compiled, compile_template
from prefect_sweep.core.values import Parameters, Value, computable, excerpt, show

PERCENT = re.compile(r"%%|%\((\w+)\)([-+ #0]*[0-9]{0,4}(?:\.[0-9]{0,4})?[hlL]?[a-zA-Z])")
MOST_CONDITIONS = 3000  # of one spec; all stay compiled while its points are made
_TOO_DEEP = "it is nested too deeply, or calls itself without end"


class FaultInTemplate(ValueError):
    """The template is at fault, whatever the values: it is malformed, or names no parameter.

    A caller need not say which point it was filling. Faults that can depend on the values are
    plain ValueErrors.
    """


class _BadPlaceholder(FaultInTemplate):
    """The template does not compile."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"bad placeholder: {reason}")


@lru_cache(maxsize=MOST_CONDITIONS + 1000)
def _compile(template: str) -> Compiled:
    try:
        return compile_template(template)
    except TemplateSyntaxError as error:
        raise _BadPlaceholder(
            f"{(error.message or '').rstrip('.')}; "
            "text with braces of its own goes between {% raw %} and {% endraw %}"
        ) from None
    except (RecursionError, MemoryError):  # Python's parser raises the second when it is too deep
        raise _BadPlaceholder("it is nested too deeply; split it up with {% set %}") from None
    except SyntaxError as error:  # in the Python that Jinja made of it
        raise _BadPlaceholder(error.msg) from None
    except ValueError as error:
        raise _BadPlaceholder(str(error)) from None


def has_placeholder(text: str | None) -> bool:
    """Whether the text holds a `{{ ... }}` or a `{% ... %}` that must be filled in."""
    return bool(text and ("{{" in text or "{%" in text))


def split_template(template: str, parameters: Parameters) -> tuple[list[str], list[Value]]:
    """Runs a template. Returns the pieces of its own text, and the values that go between them."""
    if not has_placeholder(template):
        return [template], []
    compiled = _compile(template)
    names = compiled.names
    if not parameters.keys() >= names:
        name = min(names - parameters.keys())
        raise FaultInTemplate(f"`{name}` is not a parameter; {suggest(name, parameters)}")
    if compiled.simple and (values := compiled.simple.values(parameters)):
        return compiled.simple.pieces, values
    if compiled.optional_names:
        names |= compiled.optional_names & parameters.keys()
    try:
        return compiled.render({name: computable(parameters[name]) for name in names})
    except RecursionError:
        raise ValueError(f"a placeholder cannot be computed: {_TOO_DEEP}") from None
    except Exception as error:  # an expression can fail in any way that Python can
        raise ValueError(f"a placeholder cannot be computed: {excerpt(str(error), 300)}") from None


def render_text(template: str, parameters: Parameters, escape: Callable[[str], str] = str) -> str:
    """Fills a template that is not for the shell. `escape` is applied to each value."""
    pieces, values = split_template(template, parameters)
    if not values:
        return pieces[0]
    filled = (escape(show(value)) + piece for value, piece in zip(values, pieces[1:], strict=True))
    return pieces[0] + "".join(filled)


def names_in(template: str) -> frozenset[str]:
    """Returns the parameters that a template needs. Raises FaultInTemplate if it is malformed."""
    return _compile(template).names


def names_used_in(text: str) -> frozenset[str]:
    """As `names_in`, with names like `range` that are parameters only if the spec has such."""
    if not has_placeholder(text):
        return frozenset()
    compiled = _compile(text)
    return compiled.names | compiled.optional_names


def render_percent(template: str, parameters: Parameters) -> str:
    """Fills `%(name)s` and `%(name).3f`, as Python's `%` operator does."""
    budget = Budget()

    def fill(match: re.Match[str]) -> str:
        name, form = match.groups()
        if not name:
            return "%"
        if name not in parameters:
            raise FaultInTemplate(f"`{name}` is not a parameter; {suggest(name, parameters)}")
        try:
            text = f"%{form}" % (computable(show(parameters[name])),)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"`{show(parameters[name])}` does not fit {match[0]}") from None
        budget.spend_on(text)
        return text

    if stray := re.search(r"%\(\w+\)", PERCENT.sub("", template)):
        raise ValueError(f"{stray[0]} lacks its format; write {stray[0]}s")
    try:
        return PERCENT.sub(fill, template)
    except OverflowError as error:
        raise ValueError(f"the template cannot be filled: {error}") from None


def as_template(condition: str) -> str:
    """Returns a template that gives some text if the condition is true, and else none."""
    expression = re.sub(r"(?s)\A\s*\{\{(.*)\}\}\s*\Z", r"\1", condition)
    return f"{{% if {expression} %}}yes{{% endif %}}"


def holds(condition: str, parameters: Parameters) -> bool:
    """Returns whether a Jinja expression, with or without `{{ }}`, is true for these parameters."""
    try:
        return bool(render_text(as_template(condition), parameters))
    except _BadPlaceholder:
        raise ValueError(
            f"`{excerpt(condition)}` is not a condition like `a > 2 and b == 'x'`"
        ) from None


def render_shell(template: str, parameters: Parameters) -> str:
    """Fills a template of bash, so that each value arrives as it was typed and never as code."""
    pieces, values = split_template(template, parameters)
    if not values:
        return pieces[0]
    return quoting.fill(pieces, values)
