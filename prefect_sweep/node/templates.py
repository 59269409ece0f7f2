"""Renders the templates of submit files and scripts. Each lies beside the module that uses it."""

import shlex
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template

from prefect_sweep.node import layout

_JINJA = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
_JINJA.filters["word"] = lambda value: shlex.quote("" if value is None else str(value))
_JINJA.filters["words"] = shlex.join
_JINJA.globals["layout"] = layout


@cache
def source(path: str) -> str:
    """The text of a file that is installed with us, by its path under `prefect_sweep/`."""
    return files("prefect_sweep").joinpath(path).read_text(encoding="utf-8")


@cache
def template(path: str) -> Template:
    """The Jinja template at this path under `prefect_sweep/`."""
    return compile_template(source(path))


def compile_template(text: str) -> Template:
    """Compiles a template that can use `layout`, and `word` and `words` to quote for the shell.

    `source(path)` gives it the text of another file.
    """
    return _JINJA.from_string(text, {"source": source})
