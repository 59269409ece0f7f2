"""A spec that an importer has drafted, and the text of its file."""

import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

import yaml

from prefect_sweep.core.wording import one_line

_WIDTH = 100
# The order in which a reader wants the keys. The command may be long, so it comes last.
_KEYS = (
    *("name", "parameters", "points", "repeats", "inputs", "container", "env", "pass_env"),
    *("resources", "outputs", "destination", "retries", "checkpoint", "priority", "backend"),
    *("setup", "command"),
)
# A last `{` counts too, since a placeholder may follow it.
_BRACES = re.compile(r"\{\{[^{}\n]*\}\}|\{+[{%]|\{\Z")
# What a block of YAML cannot hold, or would read as the end of a line.
_NEEDS_ESCAPES = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass
class Draft:
    """The data of a spec, and a note on each thing in which it differs from the imported file."""

    spec: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def note(self, subject: str, text: str) -> None:
        self.notes.append(one_line(f"{subject}: {text}"))

    def put(self, key: str, value: object) -> None:
        """Sets a key such as `resources.time`."""
        *sections, name = key.split(".")
        mapping = self.spec
        for section in sections:
            mapping = mapping.setdefault(section, {})
        mapping[name] = value

    def add(self, key: str, item: object) -> None:
        """Adds an item to a list such as `inputs`."""
        self.spec.setdefault(key, []).append(item)

    def in_order(self) -> "Draft":
        """The same draft with its keys in the usual order, and with no note twice."""
        spec = {key: self.spec[key] for key in _KEYS if key in self.spec}
        return Draft(spec, list(dict.fromkeys(self.notes)))

    def text(self) -> str:
        """The spec as YAML, below its notes as comments."""
        comments = [
            textwrap.fill(
                note,
                _WIDTH,
                initial_indent="# ",
                subsequent_indent="#   ",
                break_long_words=False,
                break_on_hyphens=False,
            )
            for note in self.notes
        ]
        body = yaml.dump(
            self.spec,
            Dumper=_AsTyped,
            sort_keys=False,
            default_flow_style=None,
            width=_WIDTH,
            allow_unicode=True,
        )
        return "\n".join([*comments, body])


def literal(text: str) -> str:
    """Protects the braces in a text that would start a placeholder."""
    return _BRACES.sub(r"{% raw %}\g<0>{% endraw %}", text)


def as_series(values: list[str]) -> list[str] | dict[str, int]:
    """A parameter's values as a range, if they are evenly spaced whole numbers."""
    if len(values) < 3 or not all(re.fullmatch("0|[1-9][0-9]{0,17}", value) for value in values):
        return values
    numbers = [int(value) for value in values]
    step = numbers[1] - numbers[0]
    if numbers != [numbers[0] + step * index for index in range(len(numbers))]:
        return values
    series = {"from": numbers[0], "to": numbers[-1]}
    return series if step == 1 else series | {"step": step}


class _AsTyped(yaml.SafeDumper):
    """Writes numbers without quotes, even as strings: a spec keeps every value as it is spelled."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        return self.DEFAULT_SCALAR_TAG if tag.endswith((":int", ":float")) else tag

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def serialize(self, node: yaml.Node) -> None:
        """Keeps the spec's own keys on lines of their own, even if all its values are scalars."""
        if isinstance(node, yaml.MappingNode):
            node.flow_style = False
        super().serialize(node)

    def choose_scalar_style(self) -> str:
        """Writes a script as a block. PyYAML would quote one with a tab or a trailing space."""
        assert isinstance(self.event, yaml.ScalarEvent)
        text = self.event.value
        if "\n" in text and not self.flow_level and not _NEEDS_ESCAPES.search(text):
            return "|"
        return super().choose_scalar_style()


_AsTyped.add_representer(int, lambda dumper, number: dumper.represent_str(str(number)))
