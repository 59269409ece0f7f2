"""Fills a template that has only text and `{{ name }}`, as most do, without running Jinja.

The result is the one that `sandbox.py` gives. Whatever that might refuse is left to it: long texts,
which could use up its budget, and values that are not ASCII, which could hold a broken character.
"""

from dataclasses import dataclass

from jinja2 import nodes

from prefect_sweep.core.placeholders.holes import HOLE
from prefect_sweep.core.values import Parameters, Value, spell

_MOST_PLACEHOLDERS = 1000
_LONGEST_VALUE = 1000


@dataclass(frozen=True)
class SimpleTemplate:
    """Pieces of text, and the names of the parameters that stand between them."""

    pieces: list[str]
    names: list[str]

    @staticmethod
    def of(tree: nodes.Template) -> "SimpleTemplate | None":
        """The parsed template in this form. None if it has any statement or expression."""
        if len(tree.body) != 1 or not isinstance(tree.body[0], nodes.Output):
            return None
        pieces, names = [""], []
        for node in tree.body[0].nodes:
            if isinstance(node, nodes.TemplateData):
                pieces[-1] += node.data
            elif isinstance(node, nodes.Name):
                names.append(node.name)
                pieces.append("")
            else:
                return None
        try:
            spell("".join(pieces))
        except ValueError:
            return None
        return SimpleTemplate(pieces, names) if len(names) <= _MOST_PLACEHOLDERS else None

    def values(self, parameters: Parameters) -> list[Value] | None:
        """The values that go between the pieces. None unless each is one short text in ASCII."""
        values: list[Value] = []
        for name in self.names:
            value = parameters[name]
            if not isinstance(value, str) or len(value) > _LONGEST_VALUE:
                return None
            if not value.isascii() or HOLE in value:
                return None
            values.append(value)
        return values
