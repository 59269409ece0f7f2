"""The short ways to write a parameter's values: ranges, flags, combinations and globs.

Each of the first three gives its `size` without making its `values`, so that a sweep that is too
large is refused at once.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import combinations_with_replacement
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.fields import Section, Text, Texts, listed
from prefect_sweep.core.values import Value, excerpt, show, to_number, to_value


def _not_empty(values: list[Value]) -> list[Value]:
    if not values:
        raise ValueError("has no values; list at least one, as in [1, 2, 4]")
    return values


def distinct(values: list[Value]) -> list[Value]:
    """Returns the values, or raises ValueError if one is listed twice."""
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise ValueError(f"lists `{show(value)}` twice; use `repeats` to run a point again")
    return values


def _number(text: str) -> str:
    """Returns the text if it is a number whose length and exponent are safe to compute with."""
    is_short = len(text) <= 400 and not re.search("[eE][-+]?0*[1-9][0-9]{3}", text)
    if not is_short or to_number(text) is None or abs(Decimal(text).adjusted()) > 300:
        raise ValueError(f"`{excerpt(text)}` is not a number")
    return text


AnyValue = Annotated[Value, BeforeValidator(to_value)]
Values = Annotated[list[AnyValue], BeforeValidator(listed), AfterValidator(_not_empty)]
Number = Annotated[Text, AfterValidator(_number)]


def spell_decimal(number: Decimal) -> str:
    """Writes a number without trailing zeros, and with an exponent only if it is tiny or huge."""
    number = number.normalize() + 0  # adding zero turns -0 into 0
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
        spacings = [key for key in (self.step, self.factor, self.count) if key is not None]
        if len(spacings) > 1:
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
            Decimal(self.factor) <= 0 or Decimal(self.factor) == 1 or self._factor_steps() < 0
        ):
            raise SpecIssue(f"never leads from {self.start} to {self.to}", ("factor",))
        return self

    @property
    def ends(self) -> tuple[Decimal, Decimal]:
        return Decimal(self.start), Decimal(self.to)

    @property
    def is_spaced(self) -> bool:
        """Whether the spec says how far apart the values lie."""
        return bool(self.step or self.factor or self.count)

    def _factor_steps(self) -> Decimal:
        """How many times `factor` leads from one end to the other, to nine decimals.

        Without the rounding, an error in the logarithms could lose the last value.
        """
        start, end = self.ends
        return round((end / start).ln() / Decimal(self.factor or 2).ln() * 10**9) / Decimal(10**9)

    def _step(self) -> Decimal:
        """The `step`, or else 1 in the direction of the range."""
        start, end = self.ends
        return Decimal(self.step or (1 if end >= start else -1))

    @property
    def size(self) -> int:
        """How many values there are. Raises SpecIssue if a spacing is needed but not given."""
        start, end = self.ends
        if self.count:
            return self.count
        if not self.is_spaced and (self.log or any(n != n.to_integral_value() for n in self.ends)):
            raise SpecIssue("say how its values are spaced, with `step`, `factor` or `count`")
        steps = self._factor_steps() if self.factor else (end - start) / self._step()
        return int(steps) + 1

    def between(self, share: Decimal) -> Decimal:
        """The number at this share of the way from one end to the other, on the range's scale."""
        start, end = self.ends
        return start * (end / start) ** share if self.log else start + (end - start) * share

    def value(self, index: int) -> str:
        """The text of the value at this index, from 0."""
        start = self.ends[0]
        if self.count:
            return spell_decimal(Decimal(f"{self.between(index / Decimal(self.count - 1)):.12g}"))
        if self.factor:
            return spell_decimal(start * Decimal(self.factor) ** index)
        if self._steps_through_integers():
            return next(self._integers([index]))
        return spell_decimal(start + self._step() * index)

    def values(self) -> Iterator[Value]:
        if self._steps_through_integers():
            return self._integers(range(self.size))
        return map(self.value, range(self.size))

    def _steps_through_integers(self) -> bool:
        if self.count or self.factor:
            return False
        typed = (self.start, self.to, self.step or "1")
        return all(re.fullmatch("[-+]?[0-9]+", text) for text in typed)

    def _integers(self, indices: Iterable[int]) -> Iterator[str]:
        start, step = int(self.start), int(self._step())
        width = len(self.start) if re.match("0[0-9]", self.start) else 0  # as in 001
        return (str(start + step * index).zfill(width) for index in indices)


# A flag that a command gets or does not get: its two values are no words, and its words.
class Flag(Section):
    """Absent, then present. As lists, the two give no word and its words."""

    flag: Texts = Field(min_length=1)

    @property
    def size(self) -> int:
        return 2

    def values(self) -> Iterator[Value]:
        return iter([(), tuple(self.flag)])


# Every choice of `at_least` to `up_to` items, in which an item may recur and order does not count.
class Combinations(Section):
    combinations: Annotated[Texts, AfterValidator(_not_empty), AfterValidator(distinct)]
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
        """How many combinations have at most `length` items, the empty one included."""
        return math.comb(len(self.combinations) + length, length) if length >= 0 else 0

    def _uses_up_to(self, length: int) -> int:
        """How often any one item occurs in all the combinations of at most `length` items."""
        return math.comb(len(self.combinations) + length, length - 1) if length > 0 else 0

    def values(self) -> Iterator[Value]:
        for length in range(self.at_least, self.up_to + 1):
            yield from combinations_with_replacement(self.combinations, length)


# One value for each file that a glob matches. `planning/axes.py` looks for them.
class Files(Section):
    """The loader finds them."""

    files: Text = Field(min_length=1)


Series = Range | Flag | Combinations | Files
# The keys by which each kind of series is recognised.
_KINDS: dict[str, type[Series]] = {
    "from": Range,
    "to": Range,
    "flag": Flag,
    "combinations": Combinations,
    "files": Files,
}
_LIST: TypeAdapter[list[Value]] = TypeAdapter(Values, config={"defer_build": True})


def to_series(item: object) -> list[Value] | Series:
    """Reads one parameter's values: a list, a single value, or the mapping of a series."""
    if isinstance(item, Series):
        return item
    if not isinstance(item, dict):
        return _LIST.validate_python(item)
    for key in item:
        if key in _KINDS:
            return _KINDS[key].model_validate(item)
    raise ValueError(
        "must be a list, {from: 1, to: 8}, {flag: --fast}, {combinations: [a, b], up_to: 2} or "
        "{files: '*.csv'}; put it in quotes if it is meant as text"
    )
