"""The parts of a spec that give several parameters their values at once."""

from collections.abc import Callable, Iterator
from decimal import Decimal, getcontext
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec import drawn
from prefect_sweep.core.spec.drawn import Drawn
from prefect_sweep.core.spec.fields import Name, Section, Text, Texts, dump, listed, short_form
from prefect_sweep.core.spec.series import Range, Series, Values, spell_decimal, to_series
from prefect_sweep.core.values import Parameters, Value

# A sample ends with fewer points once this many draws in a row were excluded or drawn before.
_MOST_IN_VAIN = 20_000

Parameter = Annotated[
    list[Value] | Series,
    PlainValidator(to_series, json_schema_input_type=Values | Series),
    PlainSerializer(dump),
]


@short_form
def _headings_by_name(item: object) -> object:
    """Lets a list of headings stand for parameters of the same names."""
    return item if isinstance(item, dict) else {str(name): name for name in listed(item)}


# The spec's `table`: a file with a point in each row. `core/points/tables.py` reads it.
class Table(Section):
    path: Text = Field(min_length=1)
    # The parameters to take, each with its heading.
    columns: Annotated[dict[Name, Text], BeforeValidator(_headings_by_name)] = Field(
        default_factory=dict
    )
    header: int | None = Field(default=None, ge=1, le=10_000)  # the line of the headings
    decimal: Literal[".", ","] | None = None
    optional: Texts = Field(default_factory=list)  # the parameters whose columns may have gaps

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return data if isinstance(data, dict | Table) else {"path": data}


# The spec's `follows`: an earlier sweep that gives points and files. See `planning/follows.py`.
class Follows(Section):
    sweep: Text = Field(min_length=1)
    take: Literal["each", "best", "all"] = "each"
    run: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        data = data if isinstance(data, dict | Follows) else {"sweep": data}
        result: Any = data.get("sweep") if isinstance(data, dict) else None
        if hasattr(result, "points"):  # what `run_sweep` returned
            return {**data, "sweep": result.name, "run": result.run}
        return data


# The spec's `sample`: points that are drawn at random, the same ones for the same seed.
class Sample(Section):
    count: int = Field(ge=1)
    seed: int = 0
    method: Literal["random", "latin"] = "random"
    parameters: dict[Name, Drawn] = Field(min_length=1)

    @model_validator(mode="after")
    def _conditions_can_be_told(self) -> Self:
        for name, condition in self.conditions.items():
            drawn.check_condition(condition, self.parameters, ("parameters", name, "when"))
        return self

    @property
    def conditions(self) -> dict[str, str]:
        return drawn.in_order_of_need(drawn.conditions_of(self.parameters))

    def rows(self, keeps: Callable[[Parameters], bool]) -> Iterator[tuple[Value, ...]]:
        """The rows of `count` different points that `keeps` allows, or of as many as it finds."""
        columns = [self._column(name, drawn.choices_of(p)) for name, p in self.parameters.items()]
        conditions = self.conditions
        seen: set[tuple[Value, ...]] = set()
        wanted, in_vain = self.count, 0
        for draw in zip(*columns, strict=True):
            point = drawn.deactivated(dict(zip(self.parameters, draw, strict=True)), conditions)
            row = tuple(point.values())
            in_vain += 1
            if row not in seen and keeps(point):
                wanted, in_vain = wanted - 1, 0
                yield row
            seen.add(row)
            if not wanted or in_vain >= _MOST_IN_VAIN:
                return

    def _shares(self, name: str) -> Iterator[float]:
        """Endless random numbers from 0 to 1. In a Latin hypercube the first `count` are spread."""
        # Python promises the same numbers from `random` alone. Each name has its own, so that
        # more points or another parameter leave the earlier draws as they were.
        random = Random(f"{self.seed} {name}").random
        if self.method == "latin":
            # Each of `count` equal strata gets one draw, which keeps clear of its edges.
            shares = [random() for _ in range(self.count)]
            strata = sorted(range(self.count), key=lambda _: random())
            for stratum, share in zip(strata, shares, strict=True):
                yield (stratum + 0.01 + 0.98 * share) / self.count
        while True:
            yield random()

    def _column(self, name: str, choices: drawn.Choices) -> Iterator[Value]:
        """Draws one parameter's value again and again."""
        shares = self._shares(name)
        if not isinstance(choices, Range):
            values = choices if isinstance(choices, list) else list(choices.values())
            return (values[int(share * len(values))] for share in shares)
        if not choices.is_spaced:
            return (self._rounded(choices, Decimal(share)) for share in shares)
        size = choices.size
        if size > 1e300:
            raise SpecIssue("has too many steps; leave out its spacing", ("sample", name))
        return (choices.value(int(share * size)) for share in shares)

    def _rounded(self, within: Range, share: Decimal) -> str:
        """The number at this share of a continuous range, without needless digits.

        It is rounded to about a millionth of the range, or a thousandth of a stratum if that is
        less.
        """
        number = within.between(share)
        parts = max(self.count, 1000) if self.method == "latin" else 1000
        stride = abs(within.between(share + Decimal(1) / parts) - number)
        if not stride or number.adjusted() - stride.adjusted() + 4 > getcontext().prec:
            return spell_decimal(number)  # it has no digits to spare
        return spell_decimal(round(number, 3 - stride.adjusted()))
