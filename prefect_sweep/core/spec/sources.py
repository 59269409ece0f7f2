"""The parts of a spec that give several parameters their values at once."""

from collections.abc import Iterator
from decimal import Decimal, getcontext
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from prefect_sweep.core.errors import SpecIssue
from prefect_sweep.core.spec.fields import Name, Section, Text, dump, listed
from prefect_sweep.core.spec.series import Files, Range, Series, Values, spell_decimal, to_series
from prefect_sweep.core.values import Value

Parameter = Annotated[
    list[Value] | Series,
    PlainValidator(to_series, json_schema_input_type=Values | Series),
    PlainSerializer(dump),
]


class Table(Section):
    path: Text = Field(min_length=1)
    # The parameters to take, each with its heading.
    columns: Annotated[
        dict[Name, Text],
        BeforeValidator(
            lambda item: item if isinstance(item, dict) else {str(n): n for n in listed(item)}
        ),
    ] = Field(default_factory=dict)
    header: int | None = Field(default=None, ge=1, le=10_000)  # the line of the headings
    decimal: Literal[".", ","] | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return data if isinstance(data, dict | Table) else {"path": data}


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


class Sample(Section):
    count: int = Field(ge=1)
    seed: int = 0
    method: Literal["random", "latin"] = "random"
    parameters: dict[Name, Parameter] = Field(min_length=1)

    @model_validator(mode="after")
    def _drawable(self) -> Self:
        for name, values in self.parameters.items():
            if not isinstance(values, list | Range):
                kind = "files" if isinstance(values, Files) else "that"
                raise SpecIssue(
                    f"draws from a list or a range, not from {kind}", ("parameters", name)
                )
        return self

    def rows(self) -> Iterator[tuple[Value, ...]]:
        """A point that is drawn again counts once."""
        columns = [self._column(name, values) for name, values in self.parameters.items()]
        return iter(dict.fromkeys(zip(*columns, strict=True)))

    def _column(self, name: str, values: list[Value] | Series) -> list[Value]:
        # Python promises the same numbers from `random` alone. Each name has its own, so that
        # more points or another parameter leave the earlier draws as they were.
        random = Random(f"{self.seed} {name}").random
        shares = [random() for _ in range(self.count)]
        if self.method == "latin":
            strata = sorted(range(self.count), key=lambda _: random())
            shares = [
                (at + 0.01 + 0.98 * s) / self.count for at, s in zip(strata, shares, strict=True)
            ]
        if isinstance(values, list):
            return [values[int(share * len(values))] for share in shares]
        assert isinstance(values, Range)
        if values.is_spaced:
            size = values.size
            if size > 1e300:
                raise SpecIssue("has too many steps; leave out its spacing", ("sample", name))
            return [values.value(int(share * size)) for share in shares]
        return [self._rounded(values, Decimal(share)) for share in shares]

    def _rounded(self, within: Range, share: Decimal) -> str:
        """To about a millionth of the range, or a thousandth of a stratum if that is less."""
        number = within.between(share)
        stride = abs(
            within.between(share + Decimal(1) / max(self.count * (self.method == "latin"), 1000))
            - number
        )
        if not stride or number.adjusted() - stride.adjusted() + 4 > getcontext().prec:
            return spell_decimal(number)  # it has no digits to spare
        return spell_decimal(round(number, 3 - stride.adjusted()))
