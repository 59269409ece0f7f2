"""Warns of a parameter that never reaches the jobs.

Such a sweep succeeds, and its table compares programs that are the same. A parameter reaches a job
through a placeholder, or as a function's argument. Three kinds need neither:

- A label, such as a table's `name` column, in rows that the other columns tell apart.
- A glob or a followed sweep's parameter, which decides what files the job gets.
- A counter, in a sweep whose jobs go by `$SWEEP_JOB_ID`.

Even those get a warning if the spec seems to use them in another tool's syntax, such as `$name`.
"""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from prefect_sweep.core.errors import Location
from prefect_sweep.core.placeholders.render import PERCENT, names_used_in
from prefect_sweep.core.points.space import Space
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.spec.drawn import conditions_of, names_in_condition
from prefect_sweep.core.spec.series import Files
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import show
from prefect_sweep.planning.warnings.job_texts import JobTexts

_MOST_WARNINGS = 10
_SHELL_VARIABLE = re.compile(r"(?<!\\)\$(?:\{(\w+)\}|\{?(\w+))")
# How HTCondor, Snakemake, Python and configure scripts write a placeholder, and a half of ours.
_OTHER_SYNTAX = re.compile(
    r"\$\((\w+)\)|(?<![{$])\{ ?(?:wildcards\.|params\.)?(\w+) ?\}|%\((\w+)\)[a-z]?|@(\w+)@"
)
_OUR_SYNTAX = re.compile(r"\{\{ *(\w+) *\}\}")
# The ways in which a script gives a variable its value. `n=$n` needs one from elsewhere.
_ASSIGNMENT = re.compile(r"""(?<![-\w])(\w+) ?\+?=(?!["']?\$\{?\1\b)""")
_LOOP_OR_READ = re.compile(r"\b(?:for|select) +(\w+)|\b(?:read|mapfile|getopts)\b([^\n;<|]*)")
_SOURCES = re.compile(r"\b(source|eval|module)\s|(^|[\s;&|(])\.\s")


class _Mention(NamedTuple):
    """A place that seems meant to use a parameter, and does not."""

    location: Location
    advice: str


def unused_parameters(
    spec: Sweep, written: Sweep, document: Document, texts: JobTexts, space: Space
) -> Iterator[str]:
    """`spec` has its parameters resolved to lists, and `written` has them as the user gave them."""
    if spec.function:
        return
    used = _used_names(written, texts)
    if used is None:
        return
    mentions = _mentions(spec, texts, used)
    with_files = [name for name, values in written.parameters.items() if isinstance(values, Files)]
    with_files += [
        name for axis in space.axes if axis.location == ("follows",) for name in axis.names
    ]
    harmless = {*with_files, *_labels(space, {*used, *with_files}), *_counters(spec, texts)}
    harmless |= used
    places = _places(spec, space)
    suspects = [name for name in places if name in mentions or name not in harmless]
    for name in suspects[:_MOST_WARNINGS]:
        if mention := mentions.get(name):
            unused = "" if name in used else f"nothing uses the parameter `{name}`. "
            yield document.describe(mention.location, unused + mention.advice)
        else:
            yield document.describe(places[name], _never_mentioned(spec, name))


def _never_mentioned(spec: Sweep, name: str) -> str:
    varies = name in spec.varied or name == spec.repeat_as
    effect = "all of its values run the same job" if varies else "it has no effect"
    return (
        f"nothing uses the parameter `{name}`, so {effect}. "
        f"Write {{{{ {name} }}}} where its value belongs, in the command or in `env`."
    )


def _places(spec: Sweep, space: Space) -> dict[str, Location]:
    """Every name that a placeholder may use, with the key that defines it."""
    places: dict[str, Location] = {}
    for axis in space.axes:
        for name in axis.names:
            places[name] = ("parameters", name) if axis.location == ("together",) else axis.location
    places |= {name: ("search", "parameters", name) for name in spec.searched}
    if spec.repeat_as:
        places[spec.repeat_as] = ("repeat_as",)
    return places


def _used_names(spec: Sweep, texts: JobTexts) -> set[str] | None:
    """The names in all placeholders and conditions, or None if they cannot be known."""
    templates = texts.templates()
    if templates is None:
        return None
    used: set[str] = set()
    try:
        for text, kind in [*((text, True) for text in texts.keys.values()), *templates]:
            if kind == "percent":
                used.update(match[1] for match in PERCENT.finditer(text))
            else:
                used.update(names_used_in(text))
    except ValueError:  # making a point will report it
        return None
    drawn = spec.search.parameters if spec.search else {}
    conditions = conditions_of(drawn) | (spec.sample.conditions if spec.sample else {})
    for condition in conditions.values():
        used |= names_in_condition(condition)
    return used


def _labels(space: Space, used: Collection[str]) -> Iterator[str]:
    """The columns of each table, `points` or `together` whose used columns tell its rows apart."""
    for axis in space.axes:
        columns = [column for column, name in enumerate(axis.names) if name in used]
        if not columns or len(columns) == len(axis.names) or axis.location == ("sample",):
            continue
        rows = space.rows_of(axis)
        if len({tuple(row[column] for column in columns) for row in rows}) == len(rows):
            yield from axis.names


def _counters(spec: Sweep, texts: JobTexts) -> list[str]:
    """The parameters of whole numbers, if the jobs tell themselves apart by their ids."""
    if not any(
        "SWEEP_JOB_ID" in text for text in [*texts.keys.values(), *texts.named_files.values()]
    ):
        return []
    return [name for name, values in spec.listed.items() if all(show(v).isdigit() for v in values)]


def _mentions(spec: Sweep, texts: JobTexts, used: Collection[str]) -> dict[str, _Mention]:
    """Finds the names that are written in a syntax which gives them no value here."""
    found: dict[str, _Mention] = {}
    have_values = _shell_variables(spec, texts)
    # A file that the shell reads in may set any variable, so that only an unused name is telling.
    may_set_any = any(_SOURCES.search(text) for text in texts.shell.values())
    for location, text in texts.keys.items():
        for name, written in _matches(_SHELL_VARIABLE, text):
            may_be_meant = name in used and (may_set_any or name in os.environ)
            if name not in have_values and not may_be_meant:
                advice = f"`{written}` is a shell variable; for the parameter, write {_ours(name)}."
                found.setdefault(name, _Mention(location, advice))
        for name, written in _matches(_OTHER_SYNTAX, text):
            if name not in used:
                advice = f"`{written}` is not a placeholder; write {_ours(name)}."
                found.setdefault(name, _Mention(location, advice))
    for (location, file), text in texts.named_files.items():
        for name, advice in _advice_for_file(file, text, have_values):
            if name not in used:
                found.setdefault(name, _Mention(location, advice))
    return found


def _advice_for_file(
    file: str, text: str, have_values: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each name that a file seems to expect a value for, and how to give it one."""
    for pattern, kind in ((_OUR_SYNTAX, "true"), (PERCENT, "percent")):
        for match in pattern.finditer(text):
            item = f"{{path: {file}, template: {kind}}}"
            yield match[1], f"{file} has `{match[0]}`; to fill that in, list it as `{item}`."
    for name, written in _matches(_SHELL_VARIABLE, text):
        if name not in have_values:
            setting = f'env: {{{name}: "{_ours(name)}"}}'
            yield name, f"{file} reads `{written}`; to set that, add `{setting}`."


def _shell_variables(spec: Sweep, texts: JobTexts) -> set[str]:
    """The variables that the spec or its scripts give a value."""
    names = {*spec.env, *spec.pass_env}
    for text in [*texts.shell.values(), *texts.named_files.values()]:
        names.update(_ASSIGNMENT.findall(text))
        for loop, arguments in _LOOP_OR_READ.findall(text):
            names.update([loop, *arguments.split()])
    return names


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[tuple[str, str]]:
    """The name in each match of a pattern that has a group for each syntax, and its whole text."""
    for match in pattern.finditer(text):
        yield match[match.lastindex or 0], match[0]


def _ours(name: str) -> str:
    return f"{{{{ {name} }}}}"
