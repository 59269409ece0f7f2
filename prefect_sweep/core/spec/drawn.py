"""A parameter whose values are drawn, by a `sample` or a `search`, and are never all listed."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from prefect_sweep.core.errors import Location, SpecIssue, suggest
from prefect_sweep.core.placeholders.render import as_template, holds, names_in
from prefect_sweep.core.spec.fields import Section, Text, dump
from prefect_sweep.core.spec.series import Files, Flag, Range, Values, to_series
from prefect_sweep.core.values import Parameters, Value, excerpt

Choices = list[Value] | Range | Flag
INACTIVE: Value = ()  # the value of a parameter whose `when` does not hold: no words


class Conditional(Section):
    """A parameter that has a value only `when` a condition on the others holds."""

    values: Any  # its `Choices`
    when: Text


def _choices(item: object) -> Choices:
    series = to_series(item)
    if not isinstance(series, list | Range | Flag):
        kind = "files" if isinstance(series, Files) else "that"
        raise ValueError(f"draws from a list, a range or a flag, not from {kind}")
    return series


def _to_drawn(item: object, _: ValidationInfo) -> Choices | Conditional:
    """Reads a list, a range or a flag. With `when`, a list stands under the key `values`."""
    if isinstance(item, Conditional):
        return item
    if not (isinstance(item, dict) and item.keys() & {"when", "values"}):
        return _choices(item)
    rest = {key: value for key, value in item.items() if key != "when"}
    choices = _choices(rest["values"] if rest.keys() == {"values"} else rest)
    return Conditional(values=choices, when=item["when"]) if item.get("when") else choices


def _dump(item: Choices | Conditional) -> object:
    if not isinstance(item, Conditional):
        return dump(item)
    values = dump(item.values)
    return (values if isinstance(values, dict) else {"values": values}) | {"when": item.when}


Drawn = Annotated[
    Choices | Conditional,
    PlainValidator(_to_drawn, json_schema_input_type=Values | dict[str, Any]),
    PlainSerializer(_dump),
]


def choices_of(parameter: Choices | Conditional) -> Choices:
    return parameter.values if isinstance(parameter, Conditional) else parameter


def conditions_of(parameters: Mapping[str, Choices | Conditional]) -> dict[str, str]:
    """The `when` of each parameter that has one."""
    return {name: p.when for name, p in parameters.items() if isinstance(p, Conditional)}


def names_in_condition(condition: str) -> set[str]:
    """The words of a condition that could be parameters' names: those outside its quotes."""
    return set(re.findall(r"[A-Za-z_]\w*", re.sub(r"'[^']*'|\"[^\"]*\"", "", condition)))


def check_condition(condition: str, known: Collection[str], location: Location) -> None:
    """Raises SpecIssue if a condition is malformed, or has an unknown name in any branch."""
    try:
        unknown = names_in(as_template(condition)) - set(known)
    except ValueError:
        raise SpecIssue(
            f"`{excerpt(condition)}` is not a condition like `a > 2`", location
        ) from None
    if unknown:
        raise SpecIssue(
            f"`{min(unknown)}` is not a parameter; {suggest(min(unknown), known)}", location
        )


def holds_if_active(condition: str, point: Parameters, conditional: Collection[str]) -> bool:
    """Whether a condition holds. One that cannot be told for an inactive parameter does not."""
    try:
        return holds(condition, point)
    except ValueError:
        named = names_in_condition(condition)
        if any(point.get(name) == INACTIVE for name in conditional if name in named):
            return False
        raise


def in_order_of_need(conditions: Mapping[str, str]) -> dict[str, str]:
    """Orders conditions so that each comes after those of the parameters that it names.

    Raises SpecIssue if some depend on each other.
    """
    ordered: dict[str, str] = {}
    while waiting := [name for name in conditions if name not in ordered]:
        ready = [n for n in waiting if names_in_condition(conditions[n]).isdisjoint(waiting)]
        if not ready:
            message = "depends on itself, or on a parameter that depends on it"
            raise SpecIssue(message, ("parameters", waiting[0], "when"))
        ordered |= {name: conditions[name] for name in ready}
    return ordered


def deactivated(point: Parameters, conditions: Mapping[str, str]) -> dict[str, Value]:
    """The point with `INACTIVE` for each parameter whose condition does not hold.

    `conditions` are `in_order_of_need`. Raises SpecIssue for one that cannot be evaluated.
    """
    values = dict(point)
    for name, condition in conditions.items():
        try:
            if not holds_if_active(condition, values, conditions):
                values[name] = INACTIVE
        except ValueError as error:
            raise SpecIssue(str(error), ("parameters", name, "when")) from None
    return values
