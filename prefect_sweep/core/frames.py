"""Makes pandas frames of a result, in which each column has the type of its values."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pandas

if TYPE_CHECKING:
    from prefect_sweep.core.results import PointResult

Values = dict[str, object]  # of one point, by their parameters' names
Column = tuple[str, "pandas.Series"]


def per_point(points: Sequence["PointResult"], values: Sequence[Values]) -> pandas.DataFrame:
    """A row for each point: its values, its state, and the summary of each metric."""
    columns = _parameter_columns(points, values)
    columns.append(("state", pandas.Series([str(point.state) for point in points])))
    for name in _names(point.metrics for point in points):
        summaries = [point.metrics.get(name) for point in points]
        columns += [(f"{name}_{part}", _figures(summaries, part)) for part in ("mean", "sd")]
        columns.append((f"{name}_n", _figures(summaries, "n").fillna(0).astype(int)))
    for name in ("speedup", "difference"):
        estimates = [getattr(point, name) for point in points]
        columns.append((name, _figures(estimates, "value")))
        columns += [(f"{name}_{end}", _figures(estimates, end)) for end in ("low", "high")]
    columns.append(("efficiency", _figures(points, "efficiency")))
    columns.append(("rank", pandas.Series([point.rank for point in points], dtype=object)))
    return _frame(columns)


def per_job(points: Sequence["PointResult"], values: Sequence[Values]) -> pandas.DataFrame:
    """A row for each job: its point's values, how it ended, and its metrics."""
    jobs = [job for point in points for job in point.jobs]
    rows = [row for point, row in zip(points, values, strict=True) for _ in point.jobs]
    columns = _parameter_columns(points, rows)
    columns += [
        ("repeat", pandas.Series([job.repeat for job in jobs], dtype=int)),
        ("job", pandas.Series([job.id for job in jobs], dtype=int)),
        ("state", pandas.Series([str(job.state) for job in jobs])),
        ("cause", pandas.Series([job.cause and str(job.cause) for job in jobs], dtype=object)),
    ]
    for name in _names(job.metrics for job in jobs):
        columns.append((name, pandas.Series([job.metrics.get(name) for job in jobs], dtype=float)))
    for name in ("host", "directory"):
        columns.append((name, pandas.Series([getattr(job, name) for job in jobs], dtype=object)))
    return _frame(columns)


def _names(mappings: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for mapping in mappings for name in mapping))


def _figures(items: Sequence[object], attribute: str) -> pandas.Series:
    return pandas.Series([getattr(item, attribute, None) for item in items], dtype=float)


def _parameter_columns(points: Sequence["PointResult"], rows: Sequence[Values]) -> list[Column]:
    """Values of several types stay as they are, since pandas would turn None and 8 into floats."""
    columns = []
    for name in _names(point.parameters for point in points):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values))
        is_uniform = len(kinds) == 1 or kinds == {int, float}
        columns.append((name, pandas.Series(values, dtype=None if is_uniform else object)))
    return columns


def _frame(columns: Sequence[Column]) -> pandas.DataFrame:
    """A column whose name an earlier one has, such as a parameter, gets `_` after its own."""
    named: dict[str, pandas.Series] = {}
    for name, values in columns:
        while name in named:
            name += "_"
        named[name] = values
    return pandas.DataFrame(named)
