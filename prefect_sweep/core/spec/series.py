"""The short ways to write a parameter's values. Each knows their number without making them."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations_with_replacement
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.fields import Section, Text, Texts, listed
from prefect_sweep.core.values import Value, excerpt, show, to_number, to_value


def _some(values: list[Value]) -> list[Value]:
    if not values:
        raise ValueError("has no values; list at least one, as in [1, 2, 4]")
    return values


def distinct(values: list[Value]) -> list[Value]:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise ValueError(f"lists `{show(value)}` twice; use `repeats` to run a point again")
    return values


def _number(text: str) -> str:
    is_short = len(text) <= 400 and not re.search("[eE][-+]?0*[1-9][0-9]{3}", text)
    if not is_short or to_number(text) is None or abs(Decimal(text).adjusted()) > 300:
        raise ValueError(f"`{excerpt(text)}` is not a number")
    return text


AnyValue = Annotated[Value, BeforeValidator(to_value)]
Values = Annotated[list[AnyValue], BeforeValidator(listed), AfterValidator(_some)]
Number = Annotated[Text, AfterValidator(_number)]


def spell_decimal(number: Decimal) -> str:
    number = number.normalize() + 0
    return f"{number:f}" if -6 <= number.adjusted() < 16 else f"{number.normalize():e}"


class Range(Section):
    """Both ends count. It is worked out in decimals, so that 0.1 three times is 0.3."""

    start: Number = Field(alias="from")
    to: Number
    step: Number | None = None
    factor: Number | None = None
    count: int | None = Field(default=None, ge=2)
    log: bool = False

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        start, end = self.ends
        if [self.step, self.factor, self.count].count(None) < 2:
            raise ValueError("takes only one of `step`, `factor` and `count`")
        if self.log and self.step:
            raise SpecIssue("needs `count` or `factor`, and not `step`", ("log",))
        if (self.log or self.factor) and start * end <= 0:
            raise ValueError("a logarithmic range cannot reach or cross zero")
        if self.count and start == end:
            raise ValueError("`from` and `to` are the same, so there is only one value")
        if self.step and (not Decimal(self.step) or (end - start) / Decimal(self.step) < 0):
            raise SpecIssue(f"never leads from {self.start} to {self.to}", ("step",))
        if self.factor and (
            Decimal(self.factor) <= 0 or Decimal(self.factor) == 1 or self._doublings() < 0
        ):
            raise SpecIssue(f"never leads from {self.start} to {self.to}", ("factor",))
        return self

    @property
    def ends(self) -> tuple[Decimal, Decimal]:
        return Decimal(self.start), Decimal(self.to)

    @property
    def is_spaced(self) -> bool:
        return bool(self.step or self.factor or self.count)

    def _doublings(self) -> Decimal:
        start, end = self.ends
        return round((end / start).ln() / Decimal(self.factor or 2).ln() * 10**9) / Decimal(10**9)

    def _step(self) -> Decimal:
        start, end = self.ends
        return Decimal(self.step or (1 if end >= start else -1))

    @property
    def size(self) -> int:
        start, end = self.ends
        if self.count:
            return self.count
        if not self.is_spaced and (self.log or any(n != n.to_integral_value() for n in self.ends)):
            raise SpecIssue("say how its values are spaced, with `step`, `factor` or `count`")
        return int(self._doublings() if self.factor else (end - start) / self._step()) + 1

    def between(self, share: Decimal) -> Decimal:
        start, end = self.ends
        return start * (end / start) ** share if self.log else start + (end - start) * share

    def value(self, index: int) -> str:
        start = self.ends[0]
        if self.count:
            return spell_decimal(Decimal(f"{self.between(index / Decimal(self.count - 1)):.12g}"))
        if self.factor:
            return spell_decimal(start * Decimal(self.factor) ** index)
        typed = (self.start, self.to, self.step or "1")
        if not all(re.fullmatch("[-+]?[0-9]+", text) for text in typed):
            return spell_decimal(start + self._step() * index)
        width = len(self.start) if re.match("0[0-9]", self.start) else 0  # as in 001
        return f"{int(self.start) + int(self._step()) * index:0{width}}"

    def values(self) -> Iterator[Value]:
        return map(self.value, range(self.size))


class Flag(Section):
    """Absent, then present. As lists, the two give no word and its words."""

    flag: Texts = Field(min_length=1)

    @property
    def size(self) -> int:
        return 2

    def values(self) -> Iterator[Value]:
        return iter([(), tuple(self.flag)])


class Combinations(Section):
    combinations: Annotated[Texts, AfterValidator(_some), AfterValidator(distinct)]
    up_to: int = Field(ge=1, le=1000)
    at_least: int = Field(default=1, ge=0)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.at_least > self.up_to:
            raise SpecIssue("is more than `up_to`", ("at_least",))
        return self

    @property
    def size(self) -> int:
        return self._count_up_to(self.up_to) - self._count_up_to(self.at_least - 1)

    @property
    def words(self) -> int:
        """How many all its values hold together. A long item counts as several."""
        uses_of_each = self._uses_up_to(self.up_to) - self._uses_up_to(self.at_least - 1)
        return uses_of_each * sum(1 + len(item) // 100 for item in self.combinations)

    def _count_up_to(self, length: int) -> int:
        """With the empty combination."""
        return math.comb(len(self.combinations) + length, length) if length >= 0 else 0

    def _uses_up_to(self, length: int) -> int:
        return math.comb(len(self.combinations) + length, length - 1) if length > 0 else 0

    def values(self) -> Iterator[Value]:
        for length in range(self.at_least, self.up_to + 1):
            yield from combinations_with_replacement(self.combinations, length)


class Files(Section):
    """The loader finds them."""

    files: Text = Field(min_length=1)


Series = Range | Flag | Combinations | Files
_KINDS: dict[str, type[Series]] = {
    **dict.fromkeys(["from", "to"], Range),
    "flag": Flag,
    "combinations": Combinations,
    "files": Files,
}
_LIST: TypeAdapter[list[Value]] = TypeAdapter(Values)


def to_series(item: object) -> list[Value] | Series:
    if isinstance(item, Series):
        return item
    if not isinstance(item, dict):
        return _LIST.validate_python(item)
    if kind := next((_KINDS[key] for key in item if key in _KINDS), None):
        return kind.model_validate(item)
    raise ValueError(
        "must be a list, {from: 1, to: 8}, {flag: --fast}, {combinations: [a, b], up_to: 2} or "
        "{files: '*.csv'}; put it in quotes if it is meant as text"
    )
