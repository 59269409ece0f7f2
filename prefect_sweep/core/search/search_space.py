"""A spec's `search` as a `Domain`: turns positions into parameters' values, and back."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Protocol

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.points.exclusions import Exclusions
from prefect_sweep.core.search.domain import Dimension, Kind, Position
from prefect_sweep.core.spec import drawn
from prefect_sweep.core.spec.drawn import INACTIVE, Choices
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.spec.series import Range, distinct, spell_decimal
from prefect_sweep.core.values import Parameters, Value, alike, show, to_number

_DIGITS = 4  # a continuous range has about 10 to this power values


class ParameterScale(Protocol):
    """One parameter's values, each at a level or a share."""

    dimension: Dimension

    def value(self, place: float) -> Value:
        """Returns the value at a level's index or, in a continuous range, at a share of it."""

    def place(self, value: Value) -> int | float | None:
        """Returns a value's level or share, or None if the parameter does not have the value."""

    def examples(self) -> list[Value]:
        """Returns all its values or, of many, the two ends."""


class _Listed:
    """A list or a flag. Numbers are put in order, so that neighbours can teach about each other."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = distinct(list(values))
        kind = Kind.CATEGORY
        if all(isinstance(value, str) and to_number(value) is not None for value in values):
            self._values.sort(key=lambda value: to_number(show(value)) or 0)
            kind = Kind.ORDERED
        self._places = {value: level for level, value in enumerate(self._values)}
        self.dimension = Dimension(kind, len(values))

    def value(self, place: float) -> Value:
        return self._values[int(place)]

    def place(self, value: Value) -> int | None:
        if value in self._places:
            return self._places[value]
        return next((level for own, level in self._places.items() if alike(own, value)), None)

    def examples(self) -> list[Value]:
        return self._values


class _Spaced:
    """A range with a `step`, `factor` or `count`, which may be too long to list."""

    def __init__(self, series: Range) -> None:
        self.dimension = Dimension(Kind.ORDERED, series.size)
        self._level = lru_cache(maxsize=20_000)(series.value)
        self._sign = 1 if series.ends[1] >= series.ends[0] else -1

    def value(self, place: float) -> Value:
        return self._level(int(place))

    def place(self, value: Value) -> int | None:
        if to_number(show(value)) is None:
            return None
        wanted = Decimal(show(value)) * self._sign
        low, high = 0, self.dimension.size - 1
        while low < high:  # `bisect` cannot count this high
            middle = (low + high) // 2
            if Decimal(self._level(middle)) * self._sign < wanted:
                low = middle + 1
            else:
                high = middle
        return low if Decimal(self._level(low)) * self._sign == wanted else None

    def examples(self) -> list[Value]:
        size = self.dimension.size
        return [self.value(level) for level in (range(size) if size <= 100 else (0, size - 1))]


class _Continuous:
    """A range without a spacing. Its values are rounded, so that people can read and type them."""

    dimension = Dimension(Kind.CONTINUOUS, 0)

    def __init__(self, series: Range) -> None:
        self._start, self._end = map(float, series.ends)
        self._is_logarithmic = series.log
        if self._start == self._end:
            raise ValueError("`from` and `to` are the same, so there is only one value")
        width = math.log(self._end / self._start) if series.log else self._end - self._start
        self._width = width
        self._decimals = _DIGITS - 1 - math.floor(math.log10(abs(width)) - 0.5)

    def value(self, place: float) -> Value:
        if self._is_logarithmic:
            digits = max(_DIGITS - 1, self._decimals)
            number = float(f"{self._start * math.exp(self._width * place):.{digits}e}")
        else:
            number = round(self._start + self._width * place, self._decimals)
        low, high = sorted([self._start, self._end])
        return spell_decimal(Decimal(repr(min(high, max(low, number)))))

    def place(self, value: Value) -> float | None:
        number = to_number(show(value))
        low, high = sorted([self._start, self._end])
        if number is None or not low <= number <= high:
            return None
        way = math.log(number / self._start) if self._is_logarithmic else number - self._start
        return way / self._width + 0.0  # the sum turns -0.0 into 0.0

    def examples(self) -> list[Value]:
        return [self.value(0), self.value(1)]


def _scale(choices: Choices) -> ParameterScale:
    if isinstance(choices, Range):
        return _Spaced(choices) if choices.is_spaced else _Continuous(choices)
    return _Listed(choices if isinstance(choices, list) else list(choices.values()))


def scales_of(search: Search) -> dict[str, ParameterScale]:
    """Returns each searched parameter's scale. Raises SpecIssue if one cannot be searched."""
    scales = {}
    for name, parameter in search.parameters.items():
        try:
            scales[name] = _scale(drawn.choices_of(parameter))
        except ValueError as error:
            raise SpecIssue(str(error), ("search", "parameters", name)) from None
    return scales


class SearchSpace:
    """The space of one search.

    `cases` are the points of the spec's other parameters that it runs on: one or, in a suite,
    several. A configuration that `exclude` leaves out of any case could not win, and is excluded.
    """

    def __init__(
        self,
        search: Search,
        exclude: Sequence[str | Mapping[str, Value]],
        cases: Sequence[Parameters],
    ) -> None:
        self.cases = cases
        self._scales = scales_of(search)
        self.dimensions = [scale.dimension for scale in self._scales.values()]
        self._conditions = drawn.in_order_of_need(drawn.conditions_of(search.parameters))
        # A case's own parameter may be inactive too, as in a table's column with gaps.
        conditional = {*cases[0], *self._conditions}
        self._exclusions = Exclusions(exclude, {*cases[0], *self._scales}, conditional)
        self._has_exclusions = bool(exclude)
        # The same candidates come up in one proposal after another.
        self._settled = lru_cache(maxsize=20_000)(self._settle)
        self._positions: dict[tuple[Value, ...], Position | None] = {}

    def values(self, position: Position) -> dict[str, Value]:
        """The searched parameters' values at a settled position."""
        scales = zip(self._scales.items(), position, strict=True)
        return {name: INACTIVE if at is None else scale.value(at) for (name, scale), at in scales}

    def completed(self, values: Parameters) -> dict[str, Value]:
        """These values of the searched parameters, with those that are inactive marked so."""
        try:
            whole = drawn.deactivated({**self.cases[0], **values}, self._conditions)
        except SpecIssue as issue:
            raise SpecIssue(str(issue), ("search", *issue.location)) from None
        return {name: whole[name] for name in self._scales}

    def settle(self, position: Position) -> Position | None:
        return self._settled(position)

    def _settle(self, position: Position) -> Position | None:
        values = self.completed(self.values(position))
        if self._has_exclusions and not all(
            self._exclusions.keeps({**case, **values}) for case in self.cases
        ):
            return None
        return self._places(values)

    def position(self, point: Parameters) -> Position | None:
        """Where a point lies, or None if it is outside the space or excluded."""
        key = tuple(point.get(name, INACTIVE) for name in self._scales)
        if key not in self._positions:
            places = self._places(dict(zip(self._scales, key, strict=True)))
            filled = None if places is None else tuple(at or 0 for at in places)
            is_inside = filled is not None and self.settle(filled) == places
            self._positions[key] = places if is_inside else None
        return self._positions[key]

    def _places(self, values: Parameters) -> Position | None:
        """Returns the position of these values, or None if one is outside its parameter's range.

        A conditional flag that is off equals one that is inactive, so both get the place None.
        """
        places = []
        for name, scale in self._scales.items():
            is_inactive = name in self._conditions and values[name] == INACTIVE
            place = None if is_inactive else scale.place(values[name])
            if place is None and not is_inactive:
                return None
            places.append(place)
        return tuple(places)
