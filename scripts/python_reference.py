"""Writes docs/reference/python.md from the docstrings of the public names: `make reference`."""

import ast
import inspect
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import griffe
from prefect.blocks.core import Block

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/reference/python.md"
MODULES = ("prefect_sweep", "prefect_sweep.flows", "prefect_sweep.tasks", "prefect_sweep.blocks")
# These classes are called by users. The others are returned to them, or take a spec's keys.
CONSTRUCTED = ("SweepExecutor", "SweepTaskRunner")
# Only Prefect calls the task runner's methods, and the spec has a page of its own.
WITHOUT_MEMBERS = ("Sweep", "SweepTaskRunner")

INTRODUCTION = """\
# Python reference

<!-- Do not edit: `make reference` writes this page from the docstrings. -->

This page lists the whole public interface. Every other module is internal. For a tour, see the
guides to [Python](../guides/python.md) and [Prefect](../guides/prefect.md). The keys of a `Sweep`
are in [the spec's reference](spec.md).
"""


def table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"| `{name}` | {' '.join(text.split())} |" for name, text in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])


def described(item: object) -> Iterator[str]:
    """Yields the parts of a docstring in Google's style, as Markdown."""
    docstring = griffe.Docstring(inspect.getdoc(item) or "")
    for section in docstring.parse("google", warnings=False):
        match section:
            case griffe.DocstringSectionText():
                yield section.value
            case griffe.DocstringSectionParameters():
                yield table("Argument", [(row.name, row.description) for row in section.value])
            case griffe.DocstringSectionAttributes():
                yield table("Attribute", [(row.name, row.description) for row in section.value])
            case griffe.DocstringSectionRaises():
                yield table("Raises", [(row.annotation, row.description) for row in section.value])
            case griffe.DocstringSectionAdmonition():
                yield section.value.description
            case _:
                raise ValueError(f"{item}: cannot show a section of the kind {section.kind}")


def signature(function: Callable[..., Any]) -> str:
    """The function's signature as its source spells it, which no version of Python changes."""
    node: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    returns = ast.unparse(node.returns).strip("'")
    return f"```python\ndef {node.name}({ast.unparse(node.args)}) -> {returns}: ...\n```"


def members(owner: type) -> Iterator[str]:
    """Yields a section for each method and property that the class itself documents."""
    for name, member in vars(owner).items():
        is_property = isinstance(member, property | cached_property)
        if name.startswith("_") or not (is_property or callable(member)) or not member.__doc__:
            continue
        yield f"#### {owner.__name__}.{name}"
        if not is_property:
            yield signature(member)
        yield from described(member)


def entry(name: str, item: Any) -> Iterator[str]:
    """Yields the parts of one public name's section."""
    yield f"### {name}"
    if not inspect.isclass(item):
        function = getattr(item, "fn", item)  # a flow or a task wraps its function
        yield signature(function)
        yield from described(function)
        return
    if name in CONSTRUCTED:
        yield signature(item.__init__)
    yield from described(item)
    if issubclass(item, Block):
        yield table("Field", [(key, field.description) for key, field in item.model_fields.items()])
    elif name not in WITHOUT_MEMBERS:
        yield from members(item)


def render() -> str:
    index, sections = ["| Module | Names |", "|---|---|"], []
    for module in map(import_module, MODULES):
        items = {name: getattr(module, name) for name in module.__all__}
        names = sorted(items, key=lambda name: (position(items[name]), name))
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        index.append(f"| `{module.__name__}` | {links} |")
        sections.append(f"## {module.__name__}")
        for name in names:
            sections += entry(name, items[name])
    text = "\n\n".join([INTRODUCTION.strip(), "\n".join(index), *sections]) + "\n"
    # Ruff lays out the code blocks, as `make lint` wants them.
    ruff = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(PAGE)]
    return subprocess.check_output(ruff, input=text, text=True, encoding="utf-8", cwd=ROOT)


def position(item: object) -> int:
    """Functions come first, then classes, and errors last."""
    if not inspect.isclass(item):
        return 0
    return 2 if issubclass(item, Exception) else 1


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
