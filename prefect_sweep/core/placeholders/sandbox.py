"""Jinja, made to pay for all that it does out of a budget.

Jinja's own sandbox keeps a template from Python's insides, but not from running for ever. Here
every filter, test, call and subscript goes through a function that pays first (`budget.py`), and
`metering.py` turns all else that takes time into filters.

A budget exists only while a template is rendered. Jinja computes what looks constant while it
compiles, but leaves for later whatever raises then, as each of these functions does.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from itertools import islice
from typing import Any

from jinja2 import StrictUndefined, Template, Undefined, meta, nodes, pass_context
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter

from prefect_sweep.core.placeholders import metering
from prefect_sweep.core.placeholders.budget import CHARACTERS_PER_STEP
from prefect_sweep.core.placeholders.holes import HOLE
from prefect_sweep.core.placeholders.operators import compute
from prefect_sweep.core.placeholders.simple import SimpleTemplate
from prefect_sweep.core.placeholders.state import CURRENT, Rendering
from prefect_sweep.core.values import Value, excerpt, is_switch, ordered, show, spell

# Jinja compiles some ten thousand tokens a second, and statements in quadratic time.
MOST_TOKENS = 100_000
MOST_STATEMENTS = 4000
# These take no longer for a longer subject.
_CONSTANT_TIME = {"length", "count", "first", "last", "default", "d", "defined", "undefined"}
_CAPTURING = (nodes.AssignBlock, nodes.FilterBlock, nodes.Macro, nodes.CallBlock, nodes.Block)
_STEPS_OF_A_CALL = 10


@dataclass(frozen=True)
class Compiled:
    """A template that is ready to be rendered, with what is known of it beforehand."""

    template: Template
    names: frozenset[str]  # the parameters that it needs
    # Such as `range`, where it is not called: a parameter of that name hides Jinja's function.
    optional_names: frozenset[str]
    captures: bool  # whether text that it writes can come back to it as a value
    literals: frozenset[str]  # the texts in quotes in its expressions
    simple: SimpleTemplate | None  # the same, if it can be filled without Jinja

    def render(self, variables: dict[str, object]) -> tuple[list[str], list[Value]]:
        """Runs the template. Returns the pieces of its own text, and the values between them."""
        rendering = Rendering(self.captures, self.literals)
        reset = CURRENT.set(rendering)
        try:
            # Template.render would copy the globals, and compile code to show where an error was.
            context = Context(_JINJA, _JINJA.globals | variables, None, self.template.blocks)
            return rendering.split("".join(self.template.root_render_func(context)))
        finally:
            CURRENT.reset(reset)


def compile_template(text: str) -> Compiled:
    """Parses a template, rewrites it so that its work is counted, and compiles it."""
    _check_length(text)
    tree = _JINJA.parse(text)
    constants = (node.value for node in tree.find_all(nodes.Const))
    literals = frozenset(spell(value) for value in constants if isinstance(value, str))
    recurses = any(loop.recursive for loop in tree.find_all(nodes.For))
    captures = recurses or any(tree.find_all(_CAPTURING))
    called = {id(call.node) for call in tree.find_all(nodes.Call)}
    uncalled = {name.name for name in tree.find_all(nodes.Name) if id(name) not in called}
    optional_names = frozenset(uncalled & _JINJA.globals.keys())
    simple = SimpleTemplate.of(tree)
    metering.rewrite(tree)
    tree.set_environment(_JINJA)
    names = frozenset(meta.find_undeclared_variables(tree))
    if simple and names != set(simple.names):  # such as `self` or `range`, which Jinja provides
        simple = None
    return Compiled(_JINJA.from_string(tree), names, optional_names, captures, literals, simple)


def _check_length(text: str) -> None:
    """Raises ValueError for a template that would take too long to compile."""
    if len(text) < MOST_STATEMENTS:
        return
    kinds = (kind for _, kind, _ in _JINJA.lex(text) if kind != "whitespace")
    tokens = list(islice(kinds, MOST_TOKENS + 1))
    if len(tokens) > MOST_TOKENS or tokens.count("block_begin") > MOST_STATEMENTS:
        raise ValueError(
            f"a template can have at most {MOST_TOKENS:,} words and symbols in its placeholders, "
            f"and {MOST_STATEMENTS:,} statements; use a loop"
        )


class _Raw(str):
    """Text from the `raw` filter, which is written as the template's own and never quoted."""


@pass_context  # which keeps Jinja from computing constants while it compiles
def _write(_: Context, item: object) -> str:
    """Returns what `{{ item }}` puts in the text. For a value, that is a mark (`state.py`)."""
    rendering = CURRENT.get()
    if isinstance(item, (int, float)) and len(text := str(item)) < CHARACTERS_PER_STEP:
        return rendering.set_aside(text)  # the commonest case
    rendering.spend_on(item)
    if isinstance(item, (list, tuple, range)):
        rendering.spend(2 * len(item))
        return rendering.set_aside(tuple(spell(str(rendering.resolved(part))) for part in item))
    if isinstance(item, (_Raw, Undefined)):
        return str(item)  # an unknown name raises; an `if` with no `else` is empty
    if callable(item):
        raise TypeError("it gives a function; call that with ()")
    text = str(item)
    if HOLE in text:
        return text  # captured by `set` or a macro, so its values are set aside already
    return rendering.set_aside(text if text.isascii() else spell(text))


def _call(
    name: str, function: Callable[..., Any], subject: Any, args: Sequence[Any], kwargs: Any
) -> Any:
    """Runs a filter, a test or a method, and pays for it."""
    rendering = CURRENT.get()
    rendering.spend(_STEPS_OF_A_CALL)
    if name in _CONSTANT_TIME and not isinstance(subject, str):
        return function(subject, *args, **kwargs)
    rendering.spend_on_call(name, subject, (*args, *kwargs.values()) if kwargs else args)
    if rendering.captures:
        return rendering.apply(
            name, lambda *given: _listed(function(*given, **kwargs)), subject, *args
        )
    return _listed(function(subject, *args, **kwargs))


def _listed(result: Any) -> Any:
    """Makes a list of a generator, whose size would otherwise not be known."""
    if not hasattr(result, "__next__") or isinstance(result, LoopContext):
        return result
    rendering = CURRENT.get()
    items = []
    for item in result:
        rendering.spend_on(item)
        items.append(item)
    return items


def _paying(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a filter or a test so that it pays. Jinja passes some of them its context first."""

    def plain(subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _call(name, function, subject, args, kwargs)

    def with_context(context: Any, subject: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _call(name, partial(function, context), subject, args, kwargs)

    return wraps(function)(with_context if hasattr(function, "jinja_pass_arg") else plain)


def _strict(name: str, convert: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps Jinja's `int` or `float` to raise, not give 0, for what it cannot read.

    A default that the template gives is still honoured.
    """

    def strict(value: Any, *args: Any, **kwargs: Any) -> Any:
        if args or "default" in kwargs:
            return convert(value, *args, **kwargs)
        number = convert(bool(value) if is_switch(value) else value, None, **kwargs)
        if number is None:
            raise ValueError(
                f"`{excerpt(show(value))}` is not a number; `{name}(0)` would take it for 0"
            )
        return number

    return strict


class _Formatter(SandboxedFormatter):
    """A `str.format` that pays for each field and its padding."""

    def format_field(self, value: Any, format_spec: str) -> Any:
        rendering = CURRENT.get()
        padding = sum(map(int, re.findall(r"\d+", format_spec)))
        rendering.spend(_STEPS_OF_A_CALL + padding // CHARACTERS_PER_STEP)
        rendering.spend_on(value)
        return super().format_field(value, format_spec)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, in which calls, attributes and subscripts are paid for."""

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        sandboxed_call = super().call
        if isinstance(function, (Macro, LoopContext, Undefined)):
            CURRENT.get().spend(_STEPS_OF_A_CALL + len(args))
            return sandboxed_call(context, function, *args, **kwargs)
        # Jinja adds these for callables that want its context, which none of ours does.
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        rendering = CURRENT.get()
        rendering.spend(_STEPS_OF_A_CALL)
        name = getattr(function, "__name__", "")
        owner = getattr(function, "__self__", None)
        if isinstance(owner, str):

            def method(text: str, /, *args: Any, **kwargs: Any) -> Any:
                bound = function if text is owner else self.getattr(text, name)
                return bound(*args, **kwargs)

            return _call(name, method, owner, args, kwargs)
        if name == "fromkeys" and args:
            owner = args[0]
        elif name == "get":
            owner = None  # a look-up takes no longer in a larger mapping
        rendering.spend_on_call(name, owner, [*args, *kwargs.values()])
        return sandboxed_call(context, function, *args, **kwargs)

    def getattr(self, obj: Any, attribute: str) -> Any:
        CURRENT.get().spend(_STEPS_OF_A_CALL)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        rendering = CURRENT.get()
        rendering.spend_on(argument)
        whole = rendering.resolved(obj) if isinstance(obj, str) else obj
        return super().getitem(whole, rendering.resolved(argument))

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if super().wrap_str_format(value) is None:
            return None

        @wraps(value)
        def format_text(*args: Any, **kwargs: Any) -> str:
            if value.__name__ == "format_map":
                return _Formatter(self).vformat(value.__self__, (), *args)
            return _Formatter(self).vformat(value.__self__, args, kwargs)

        format_text.__self__ = value.__self__  # type: ignore[attr-defined]
        return format_text


def _spend(value: object, steps: int) -> object:
    CURRENT.get().spend(steps)
    return value


def _compared(value: object) -> object:
    """Pays for one side of a comparison, and returns it in the form in which it is compared."""
    rendering = CURRENT.get()
    rendering.spend_on(value)
    return ordered(rendering.resolved(value))


def _concatenate(*parts: object) -> str:
    return "".join(map(str, parts))


def _slice(whole: Any, start: Any, stop: Any, step: Any) -> Any:
    return whole[start:stop:step]


def _environment() -> _Sandbox:
    """Builds the one Jinja environment, with every filter and test wrapped so that it pays."""
    # Jinja's comments start with `{#`, which bash needs for `${#array[@]}`.
    jinja = _Sandbox(
        undefined=StrictUndefined,
        finalize=_write,
        keep_trailing_newline=True,
        comment_start_string=HOLE + "#",
        optimized=False,
    )
    filters: dict[str, Callable[..., Any]] = dict(jinja.filters)
    filters |= {name: _strict(name, filters[name]) for name in ("int", "float")}
    filters |= {
        "raw": lambda item: _Raw(show(item)),
        metering.CONCATENATE: _concatenate,
        metering.SLICE: _slice,
    }
    jinja.filters = {name: _paying(name, function) for name, function in filters.items()}
    jinja.filters["format"] = _paying("%", filters["format"])
    jinja.filters |= {
        metering.SPEND: _spend,
        metering.COMPARE: _compared,
        metering.COMPUTE: compute,
    }
    tests: dict[str, Any] = jinja.tests
    jinja.tests = {name: _paying(name, function) for name, function in tests.items()}
    for name in ("even", "odd", "divisibleby"):  # on text, their `%` would format
        jinja.tests[name] = _paying("%", tests[name])
    return jinja


_JINJA = _environment()
