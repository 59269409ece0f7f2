"""The kinds of field that the parts of a spec share."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    model_validator,
)

from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.units import parse_limit, parse_size, parse_wait
from prefect_sweep.core.values import spell

# As the context of a validation: the data may come from a newer release, with more keys.
FROM_THE_STORE = object()

Validator = Callable[[object], object]


# A subclass that can also be written as one value, like `table: points.csv`, has a validator named
# `_short_form`, which the JSON Schema looks for. A subclass's docstring goes into that schema.
class Section(BaseModel):
    """A mapping in a spec. A key with no value counts as absent; an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known and info.context is not FROM_THE_STORE:
                raise SpecIssue(f"unknown key; {suggest(str(key), known)}", (str(key),))
        return {key: value for key, value in data.items() if value is not None}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Loads a pickle. One from an earlier release gets the defaults of the keys added since."""
        defaults = self.model_construct().__getstate__()  # type: ignore[call-arg]
        super().__setstate__(
            state
            | {"__dict__": defaults["__dict__"] | state["__dict__"]}
            | {
                "__pydantic_private__": state["__pydantic_private__"]
                or defaults["__pydantic_private__"]
            }
        )


# The validators that `short_form` has marked.
SHORT_FORMS: set[Validator] = set()


def short_form(validator: Validator) -> Validator:
    """Marks a `BeforeValidator` that takes a scalar or a list in place of its field's own type.

    The JSON Schema then lets those through, so that editors do not flag them.
    """
    SHORT_FORMS.add(validator)
    return validator


def _text(item: object) -> str:
    """The text of a scalar. A `timedelta` from Python becomes seconds, with their unit."""
    return f"{item.total_seconds():f}s" if isinstance(item, timedelta) else spell(item)


def readable_by(parse: Callable[[str], object]) -> AfterValidator:
    """Checks text with a parser but keeps it as typed, for forms and for the store."""

    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def listed(item: object) -> list[object]:
    """Lets a single item stand where a list of them may."""
    if hasattr(item, "tolist"):  # a NumPy array or a pandas series
        item = item.tolist()
    return list(item) if isinstance(item, list | tuple | range) else [item]


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("a name takes letters, digits and `_`, and does not start with a digit")
    return name


def dump(item: object) -> object:
    """Serializes a field that holds either a section or a plain value."""
    return item.model_dump(mode="json") if isinstance(item, Section) else item


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[list[Text], BeforeValidator(listed)]
Size = Annotated[Text, readable_by(parse_size)]
Limit = Annotated[Text, readable_by(parse_limit)]
Wait = Annotated[Text, readable_by(parse_wait)]
Name = Annotated[str, AfterValidator(_identifier)]


class Secret(Section):
    """Where to find a value that must not be stored: a variable or a Prefect Secret block."""

    env: Name | None = None
    block: Text | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.env is None) == (self.block is None):
            raise ValueError("write either {env: NAME} or {block: NAME}")
        return self
