"""Lays a sweep's points out for a heat map, without drawing.

Two parameters make a grid only if they *vary apart*: a value of either one meets several of the
other's. Two that are zipped by `together`, or drawn at random, would fill just a diagonal.

A cell holds one point. Where further parameters would put several into a cell, each combination of
their values gets a *panel* of its own.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, islice

from prefect_sweep.core.analysis.groups import key_of, only
from prefect_sweep.core.errors import UsageError, suggest
from prefect_sweep.core.wording import one_line
from prefect_sweep.report.charts.labels import Point, amount, differing, ordered

_LEAST_FILLED = 1 / 3  # the share of its cells that a map must fill, to be drawn unasked
# The search for a grid is limited to so many parameters, and so many pairs that vary apart.
_MOST_NAMES, _MOST_GRIDS = 12, 4


@dataclass(frozen=True)
class Grid:
    """The roles of a heat map's parameters."""

    across: str
    down: str
    panels: list[str]  # each combination of their values has a panel
    hidden: list[str]  # these change from cell to cell too, as one that is zipped with an axis does


def default_grid(points: Sequence[Point]) -> Grid | None:
    """Returns the grid of two parameters that vary apart with the most cells, if there is one."""
    sizes = {name: len(ordered(points, name)) for name in differing(points)}
    names = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_NAMES]
    pairs = sorted(combinations(names, 2), key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])
    apart = (pair for pair in pairs if _vary_apart(points, *pair))
    for across, down in islice(apart, _MOST_GRIDS):
        if any(amount(value) is None for value in ordered(points, across)):
            across, down = down, across  # words are read more easily in rows
        grid = _grid(points, across, down)
        fullest = max(Counter(key_of(only(point, grid.panels)) for point in points).values())
        if fullest >= _LEAST_FILLED * sizes[across] * sizes[down]:
            return grid
    return None


def chosen_grid(points: Sequence[Point], axes: str) -> Grid:
    """Returns the grid that `--axes ACROSS,DOWN` asks for. Raises UsageError if there is none."""
    names = [name.strip() for name in axes.split(",")]
    if len(names) != 2 or names[0] == names[1] or not all(names):
        raise UsageError("--axes takes two different parameters, as in --axes threads,size")
    known = dict.fromkeys(name for point in points for name in point)
    for name in names:
        if name not in known:
            raise UsageError(
                f"--axes: `{one_line(name)}` is not a parameter; {suggest(name, known)}"
            )
        if name not in (varied := differing(points)):
            hint = f"choose from {', '.join(varied)}" if len(varied) > 1 else "leave --axes out"
            raise UsageError(f"--axes: `{name}` has only one value; {hint}")
    across, down = names
    if not _vary_apart(points, across, down):
        other = default_grid(points)
        hint = f"try --axes {other.across},{other.down}" if other else "leave --axes out"
        raise UsageError(
            f"--axes: `{across}` and `{down}` change together, so they make no grid; {hint}"
        )
    return _grid(points, across, down)


def _vary_apart(points: Sequence[Point], one: str, other: str) -> bool:
    """Whether each has two values that meet several of the other's.

    One such value is too few, since a baseline outside the grid can make it so.
    """
    cells = {(repr(point.get(one)), repr(point.get(other))) for point in points}
    for side in zip(*cells, strict=True):
        if sum(partners > 1 for partners in Counter(side).values()) < 2:
            return False
    return True


def _grid(points: Sequence[Point], across: str, down: str) -> Grid:
    """Finds the fewest further parameters that give each point a cell of its own."""
    columns = {name: [repr(point.get(name)) for point in points] for name in differing(points)}

    def combinations_of(names: Sequence[str]) -> int:
        return len(set(zip(*(columns[name] for name in names), strict=True))) or 1

    others = [name for name in columns if name not in (across, down)]
    needed = list(others)
    for name in sorted(others, key=lambda name: -combinations_of([name])):
        rest = [other for other in needed if other != name]
        if combinations_of([across, down, *rest]) == len(points):
            needed = rest
    panels = combinations_of(needed)
    hidden = [name for name in others if combinations_of([*needed, name]) > panels]
    return Grid(across, down, [name for name in others if name not in hidden], hidden)
