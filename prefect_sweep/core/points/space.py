"""A sweep's points: every combination of the rows of a few axes, less those it excludes.

An *axis* is a group of parameters whose values come in rows. A parameter of its own is an axis with
one column. A group in `together`, the list in `points`, a table, a sample and a followed sweep are
each one axis with several. An axis states its size apart from its rows, so a sweep that is too
large is refused before its points are made.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, product

from prefect_sweep.core.errors import Location, SpecIssue, suggest
from prefect_sweep.core.placeholders.render import as_template, names_in
from prefect_sweep.core.points.exclusions import Exclusions
from prefect_sweep.core.spec.series import Combinations, Files
from prefect_sweep.core.spec.sources import Sample
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import Parameters, Value, alike, label

Row = tuple[Value, ...]
# A run keeps this many of each parameter's values beside its spec, for reports to see what varies.
KEPT = 1000
# The words that a sweep's values may hold, and the checks that `exclude` may take, are limited to
# this many for each job that a sweep may have.
WORDS_PER_JOB = 20
_USUAL_MOST_JOBS = 1_000_000
_COUNTLESS = 10**100  # a sweep's size is not worked out beyond this


@dataclass(frozen=True)
class Axis:
    """Parameters whose values come in rows. `location` is the key of the spec that gives them."""

    names: tuple[str, ...]
    size: int
    rows: Callable[[], Iterable[Row]]
    location: Location
    words: int = 0  # in all its rows, where there can be far more of them than the spec holds

    @staticmethod
    def of(names: Iterable[str], rows: Sequence[Row], location: Location) -> "Axis":
        """An axis whose rows are made already."""
        return Axis(tuple(names), len(rows), lambda: rows, location)


def axes_of(spec: Sweep, files: Mapping[str, list[Value]]) -> list[Axis]:
    """The axes of the spec's `points`, `sample` and `parameters`, in that order.

    `files` holds the matches of each parameter that is a glob. The axes of a table and of a
    followed sweep need I/O, so planning adds them.
    """
    axes = [_listed(spec.points)] if spec.points else []
    if sample := spec.sample:
        drawn = sample.count * len(sample.parameters)
        rows = partial(sample.rows, _exclusions_of_sample(spec.exclude, sample).keeps)
        axes.append(Axis(tuple(sample.parameters), sample.count, rows, ("sample",), drawn))
    single: dict[str, Axis] = {}
    for name, series in spec.parameters.items():
        values = files[name] if isinstance(series, Files) else series
        location = ("parameters", name)
        try:
            size = len(values) if isinstance(values, list) else values.size
        except SpecIssue as issue:
            raise SpecIssue(str(issue), location) from None
        make_values = partial(iter, values) if isinstance(values, list) else values.values
        words = values.words if isinstance(values, Combinations) else size
        single[name] = Axis((name,), size, partial(_column, make_values), location, words)
    groups = [_joined(names, single) for names in spec.together]
    joined = {name: axis for axis in groups for name in axis.names}
    if len(joined) < sum(map(len, spec.together)):
        raise SpecIssue("names a parameter twice", ("together",))
    # A joined axis stands once, where the first of its parameters stood.
    chosen = (joined.get(name, axis) for name, axis in single.items())
    return axes + list({axis.names[0]: axis for axis in chosen}.values())


def _exclusions_of_sample(rules: Sequence[str | Mapping[str, Value]], sample: Sample) -> Exclusions:
    """Those items of `exclude` that name none but the sample's parameters, in their positions."""

    def is_own(rule: str | Mapping[str, Value]) -> bool:
        with suppress(ValueError):  # which the whole space will report
            names = names_in(as_template(rule)) if isinstance(rule, str) else set(rule)
            return names <= sample.parameters.keys()
        return False

    own = [rule if is_own(rule) else None for rule in rules]
    return Exclusions(own, sample.parameters.keys(), sample.conditions)


def is_among(value: Value, wanted: Value) -> bool:
    """Whether a value matches what `exclude` wants. A list matches a single value by any item."""
    any_of = wanted if isinstance(wanted, tuple) and isinstance(value, str) else (wanted,)
    return any(alike(value, item) for item in any_of)


def _column(values: Callable[[], Iterable[Value]]) -> Iterable[Row]:
    return zip(values())


def _listed(points: Sequence[Parameters]) -> Axis:
    """The axis of the spec's `points`, which must all name the same parameters."""
    names = tuple(points[0])
    rows: dict[Row, None] = {}  # a set that keeps its order
    for index, point in enumerate(points):
        if differing := point.keys() ^ set(names):
            name = min(differing)
            verb = "lacks" if name in names else "has"
            raise SpecIssue(f"this one {verb} `{name}`, unlike the first", ("points", index))
        row = tuple(point[name] for name in names)
        if row in rows:
            message = f"lists {label(point)} twice; use `repeats` to run a point again"
            raise SpecIssue(message, ("points", index))
        rows[row] = None
    return Axis.of(names, list(rows), ("points",))


def _joined(names: Sequence[str], single: Mapping[str, Axis]) -> Axis:
    """One axis for a group in `together`, whose parameters' values are paired in order."""
    for name in names:
        if name not in single:
            raise SpecIssue(
                f"`{name}` is not in `parameters`; {suggest(name, single)}", ("together",)
            )
    wanted = set(names)
    parts = [axis for name, axis in single.items() if name in wanted]
    if len({part.size for part in parts}) > 1:
        sizes = ", ".join(f"`{part.names[0]}` has {part.size:,}" for part in parts)
        raise SpecIssue(f"these need as many values each, but {sizes}", ("together",))

    def rows() -> Iterable[Row]:
        zipped = zip(*(part.rows() for part in parts), strict=True)
        return (tuple(chain(*cells)) for cells in zipped)

    words = sum(part.words for part in parts)
    return Axis(tuple(part.names[0] for part in parts), parts[0].size, rows, ("together",), words)


def _baseline_of(row: Row, axis: Axis, baseline: Parameters) -> Row:
    """The row with the baseline's values for the parameters that the baseline names."""
    return tuple(map(baseline.get, axis.names, row))


class Space:
    """The product of a sweep's axes. `is_allowed` says whether it keeps within `most_jobs`."""

    def __init__(self, spec: Sweep, axes: Sequence[Axis], most_jobs: int) -> None:
        self._spec = spec
        self.axes = axes
        self.is_allowed = self.size * spec.first_repeats <= most_jobs
        sources: dict[str, Axis] = {}
        for axis in axes:
            for name in axis.names:
                if name in sources:
                    first = sources[name].location[0]
                    raise SpecIssue(
                        f"`{name}` has its values from `{first}` already", axis.location
                    )
                sources[name] = axis
        self.names = list(sources)
        # The parameters that may be inactive.
        self.conditional = list(spec.sample.conditions) if spec.sample else []
        if spec.table:
            self.conditional += spec.table.optional
        self._exclusions = Exclusions(spec.exclude, sources.keys(), self.conditional)
        if self.is_allowed:
            self._check_effort(WORDS_PER_JOB * max(most_jobs, _USUAL_MOST_JOBS))

    def _check_effort(self, most: int) -> None:
        """Refuses a sweep with few enough points, whose values or exclusions cost too much."""
        advice = "to allow that, raise PREFECT_SWEEP_MAX_SWEEP_SIZE"
        words = sum(axis.words for axis in self.axes)
        if words > most:
            largest = max(self.axes, key=lambda axis: axis.words)
            message = f"the values would hold {words:,} words, and the limit is {most:,}; {advice}"
            raise SpecIssue(message, largest.location)
        checks = self.size * self._exclusions.checks_per_point
        if checks > most:
            message = f"would take {checks:,} checks, and the limit is {most:,}; {advice}"
            raise SpecIssue(message, ("exclude",))

    @cached_property
    def size(self) -> int:
        """How many points there are, before exclusions and without baselines that lie outside."""
        size = 1
        for axis in self.axes:
            size = min(size * axis.size, _COUNTLESS)
        return size

    @cached_property
    def _rows(self) -> list[list[Row]]:
        """All rows of each axis. They are made only for a sweep that `is_allowed`."""
        found = [list(axis.rows()) for axis in self.axes]
        for axis, rows in zip(self.axes, found, strict=True):
            if len(set(rows)) < len(rows):
                raise SpecIssue("gives the same values twice", axis.location)
        return found

    def values(self) -> dict[str, list[Value]]:
        """Each parameter's first `KEPT` distinct values, and its baseline's if that comes later."""
        baseline = self._spec.baseline or {}
        found: dict[str, list[Value]] = {}
        for index, axis in enumerate(self.axes):
            rows = self._rows[index] if self.is_allowed else self._first_rows(axis)
            for column, name in enumerate(axis.names):
                distinct = list(dict.fromkeys(row[column] for row in rows)) or ["?"]
                found[name] = distinct[:KEPT]
                if name in baseline:
                    base = baseline[name]
                    found[name] += [value for value in distinct[KEPT:] if alike(value, base)]
        return found

    def rows_of(self, axis: Axis) -> list[Row]:
        """The rows of one of its axes; for a sweep that is too large, only the first."""
        return self._rows[self.axes.index(axis)] if self.is_allowed else self._first_rows(axis)

    def _first_rows(self, axis: Axis) -> list[Row]:
        """As many of an axis's rows as are cheap to make, for a sweep that is too large."""
        if axis.location == ("sample",):
            return []  # a sample is drawn whole, or not at all
        return list(islice(axis.rows(), KEPT if len(self.axes) <= 100 else 2))

    def rest_of_row(self, baseline: Parameters) -> Parameters:
        """The values that complete a baseline which names only part of one row of an axis.

        As a rule, points are compared with a baseline that shares their other values. Where no two
        rows share their other values, as in a table with a label for each row, that would give each
        row a baseline of its own. So the one row that fits becomes the baseline for all.
        """
        if not (baseline and self.is_allowed):
            return {}
        rest: dict[str, Value] = {}
        for axis, rows in zip(self.axes, self._rows, strict=True):
            fitting = [row for row in rows if row == _baseline_of(row, axis, baseline)]
            if len(fitting) != 1 or len(rows) == 1:
                continue
            others = [column for column, name in enumerate(axis.names) if name not in baseline]
            other_values = {tuple(row[column] for column in others) for row in rows}
            if len(other_values) == len(rows):
                rest |= {axis.names[column]: fitting[0][column] for column in others}
        return rest

    def count_outside(self, baseline: Parameters) -> int:
        """How many points are added only to serve as baselines, before exclusions."""
        return sum(1 for _ in self._outside(baseline)) if self.is_allowed else 0

    def points(self, baseline: Parameters) -> Iterator[Parameters]:
        """Every point that is not excluded. Baselines that lie outside the product come first."""
        every = chain(self._outside(baseline), self._product(self._rows))
        kept = filter(self._exclusions.keeps, every)
        if (first := next(kept, None)) is None:
            raise SpecIssue("leaves no point", ("exclude",))
        return chain([first], kept)

    def _product(self, rows: Sequence[Sequence[Row]]) -> Iterator[Parameters]:
        for parts in product(*rows):
            yield dict(zip(self.names, chain(*parts), strict=True))

    def _outside(self, baseline: Parameters) -> Iterator[Parameters]:
        """The baselines that points need, and that are not points of the product themselves."""
        if not baseline:
            return
        own_rows = [set(rows) for rows in self._rows]
        base_rows = [
            list(dict.fromkeys(_baseline_of(row, axis, baseline) for row in rows))
            for axis, rows in zip(self.axes, self._rows, strict=True)
        ]
        for parts, point in zip(product(*base_rows), self._product(base_rows), strict=True):
            if not all(part in rows for part, rows in zip(parts, own_rows, strict=True)):
                yield point
