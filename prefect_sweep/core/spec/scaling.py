"""The spec's `scaling`: what counts a point's processors, and whether its work grows with them."""

import re
from collections.abc import Mapping

from pydantic import Field

from prefect_sweep.core.placeholders.render import names_in, render_text
from prefect_sweep.core.spec.fields import Section, Text
from prefect_sweep.core.values import to_number, to_value


class Scaling(Section):
    """`parameter` is a parameter's name, or an expression such as `ranks * threads`."""

    parameter: Text = Field(min_length=1)
    weak: bool = False

    @property
    def expression(self) -> str:
        """`parameter`, without any `{{ }}` around it."""
        return re.sub(r"(?s)\A\{\{(.*)\}\}\Z", r"\1", self.parameter.strip()).strip()

    @property
    def names(self) -> frozenset[str]:
        """The parameters that the count depends on. Raises ValueError for a bad expression."""
        if self.expression.isidentifier():
            return frozenset([self.expression])
        return names_in(f"{{{{ {self.expression} }}}}")

    def count_at(self, parameters: Mapping[str, object]) -> float | None:
        """Returns a point's count, or None if that is no positive number."""
        values = {name: to_value(parameters[name]) for name in self.names if name in parameters}
        try:
            count = to_number(render_text(f"{{{{ {self.expression} }}}}", values))
        except ValueError:
            return None
        return count if count is not None and count > 0 else None


def to_scaling(item: object) -> Scaling | str | None:
    """Reads the spec's `scaling`. Its short form stays text, as callers have given it."""
    if item is None:
        return None
    if isinstance(item, dict | Scaling):
        return Scaling.model_validate(item)
    if not isinstance(item, str) or not item.strip():
        raise ValueError("must be a parameter's name, or {parameter: ranks * threads, weak: true}")
    return item
