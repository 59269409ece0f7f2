"""The templates of submit files and job files, and the scripts that run on a login node."""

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
def source(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


@cache
def template(name: str) -> Template:
    return _JINJA.from_string(source(name))
