"""A sweep's points: every combination of the rows of a few axes, less those it excludes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, product

from prefect_sweep.core.errors import Location, SpecIssue, suggest
from prefect_sweep.core.points.exclusions import Exclusions
from prefect_sweep.core.spec.series import Combinations, Files
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import Parameters, Value, alike, label

Row = tuple[Value, ...]
# A run keeps this many of each parameter's values beside its spec, for reports to see what varies.
KEPT = 1000
# The words that a sweep's values may hold, and the checks that `exclude` may take, are limited to
# this many for each job that a sweep may have.
WORDS_PER_JOB = 20
_USUAL_MOST_JOBS = 1_000_000
_COUNTLESS = 10**100


@dataclass(frozen=True)
class Axis:
    """Parameters whose values come in rows."""

    names: tuple[str, ...]
    size: int
    rows: Callable[[], Iterable[Row]]
    location: Location
    words: int = 0  # in all its rows, where there can be far more of them than the spec holds

    @staticmethod
    def of(names: Iterable[str], rows: Sequence[Row], location: Location) -> "Axis":
        return Axis(tuple(names), len(rows), lambda: rows, location)


def axes_of(spec: Sweep, files: Mapping[str, list[Value]]) -> list[Axis]:
    """Those that need nothing but the spec, given what its `files` have matched."""
    axes = [_listed(spec.points)] if spec.points else []
    if sample := spec.sample:
        drawn = sample.count * len(sample.parameters)
        axes.append(Axis(tuple(sample.parameters), sample.count, sample.rows, ("sample",), drawn))
    single: dict[str, Axis] = {}
    for name, series in spec.parameters.items():
        values = files[name] if isinstance(series, Files) else series
        location = ("parameters", name)
        try:
            size = len(values) if isinstance(values, list) else values.size
        except SpecIssue as mistake:
            raise SpecIssue(str(mistake), location) from None
        made = partial(iter, values) if isinstance(values, list) else values.values
        words = values.words if isinstance(values, Combinations) else size
        single[name] = Axis((name,), size, partial(_column, made), location, words)
    groups = [_joined(names, single) for names in spec.together]
    joined = {name: axis for axis in groups for name in axis.names}
    if len(joined) < sum(map(len, spec.together)):
        raise SpecIssue("names a parameter twice", ("together",))
    chosen = (joined.get(name, axis) for name, axis in single.items())
    return axes + list({axis.names[0]: axis for axis in chosen}.values())


def is_among(value: Value, wanted: Value) -> bool:
    """For a value that is not a list itself, a list stands for any of its items."""
    any_of = wanted if isinstance(wanted, tuple) and isinstance(value, str) else (wanted,)
    return any(alike(value, each) for each in any_of)


def _column(values: Callable[[], Iterable[Value]]) -> Iterable[Row]:
    return zip(values())


def _listed(points: Sequence[Parameters]) -> Axis:
    names, rows = tuple(points[0]), dict[Row, None]()
    for at, point in enumerate(points):
        for name in sorted(point.keys() ^ set(names)):
            said = "lacks" if name in names else "has"
            raise SpecIssue(f"this one {said} `{name}`, unlike the first", ("points", at))
        if (row := tuple(point[name] for name in names)) in rows:
            message = f"lists {label(point)} twice; use `repeats` to run a point again"
            raise SpecIssue(message, ("points", at))
        rows[row] = None
    return Axis.of(names, list(rows), ("points",))


def _joined(names: Sequence[str], single: Mapping[str, Axis]) -> Axis:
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


class Space:
    def __init__(self, spec: Sweep, axes: Sequence[Axis], most_jobs: int) -> None:
        self._spec, self._axes = spec, axes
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
        self._exclusions = Exclusions(spec.exclude, sources.keys())
        if self.is_allowed:
            self._check_effort(WORDS_PER_JOB * max(most_jobs, _USUAL_MOST_JOBS))

    def _check_effort(self, most: int) -> None:
        """Few enough points can still be too much to make."""
        advice = "to allow that, raise PREFECT_SWEEP_MAX_SWEEP_SIZE"
        words = sum(axis.words for axis in self._axes)
        if words > most:
            largest = max(self._axes, key=lambda axis: axis.words)
            message = f"the values would hold {words:,} words, and the limit is {most:,}; {advice}"
            raise SpecIssue(message, largest.location)
        checks = self.size * self._exclusions.checks_per_point
        if checks > most:
            message = f"would take {checks:,} checks, and the limit is {most:,}; {advice}"
            raise SpecIssue(message, ("exclude",))

    @cached_property
    def size(self) -> int:
        """Before exclusions, and without any baseline that lies outside."""
        size = 1
        for axis in self._axes:
            size = min(size * axis.size, _COUNTLESS)
        return size

    @cached_property
    def _rows(self) -> list[list[Row]]:
        found = [list(axis.rows()) for axis in self._axes]
        for axis, rows in zip(self._axes, found, strict=True):
            if len(set(rows)) < len(rows):
                raise SpecIssue("gives the same values twice", axis.location)
        return found

    def values(self) -> dict[str, list[Value]]:
        """The first few of each parameter's and, if all may be looked at, its baseline's."""
        found: dict[str, list[Value]] = {}
        whole = self.is_allowed
        few = KEPT if len(self._axes) <= 100 else 2
        for at, axis in enumerate(self._axes):
            small = whole or axis.location != ("sample",)
            rows = self._rows[at] if whole else list(islice(axis.rows() if small else (), few))
            for column, name in enumerate(axis.names):
                distinct = list(dict.fromkeys(row[column] for row in rows)) or ["?"]
                base = (self._spec.baseline or {}).get(name)
                later = distinct[KEPT:] if base is not None else []
                found[name] = distinct[:KEPT] + [v for v in later if alike(v, base or "")]
        return found

    def rest_of_row(self, baseline: Parameters) -> Parameters:
        """Where rows have nothing in common to compare within, naming one makes it the baseline."""
        rest: dict[str, Value] = {}
        for axis, rows in zip(
            self._axes, self._rows if baseline and self.is_allowed else (), strict=False
        ):
            others = [at for at, name in enumerate(axis.names) if name not in baseline]
            named = [row for row in rows if row == tuple(map(baseline.get, axis.names, row))]
            if (
                len(named) == 1
                and len({tuple(row[at] for at in others) for row in rows}) == len(rows) > 1
            ):
                rest |= {axis.names[at]: named[0][at] for at in others}
        return rest

    def count_outside(self, baseline: Parameters) -> int:
        return sum(1 for _ in self._outside(baseline)) if self.is_allowed else 0

    def points(self, baseline: Parameters) -> Iterator[Parameters]:
        """Baselines that are not among the others come first."""
        every = chain(self._outside(baseline), self._product(self._rows))
        kept = filter(self._exclusions.keeps, every)
        if (first := next(kept, None)) is None:
            raise SpecIssue("leaves no point", ("exclude",))
        return chain([first], kept)

    def _product(self, rows: Sequence[Sequence[Row]]) -> Iterator[Parameters]:
        for parts in product(*rows):
            yield dict(zip(self.names, chain(*parts), strict=True))

    def _outside(self, baseline: Parameters) -> Iterator[Parameters]:
        if not baseline:
            return
        own, bases = [set(rows) for rows in self._rows], []
        for axis, rows in zip(self._axes, self._rows, strict=True):
            moved = (tuple(map(baseline.get, axis.names, row)) for row in rows)
            bases.append(list(dict.fromkeys(moved)))
        for parts, point in zip(product(*bases), self._product(bases), strict=True):
            if not all(map(set.__contains__, own, parts)):
                yield point
