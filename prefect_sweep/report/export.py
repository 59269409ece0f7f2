"""Results and states in formats for programs. Keys and columns are only ever added."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from prefect_sweep.core.analysis.regions import Choice, RegionResult
from prefect_sweep.core.results import SweepResult, metric_names, to_rows
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import show, to_number
from prefect_sweep.files.tfs import to_tfs
from prefect_sweep.report.columns import Column, by_name, flattened

Flat = tuple[list[str], list[list[object]]]  # headings and rows


def to_json(data: object) -> str:
    """Returns indented JSON. Raises ValueError for NaN or infinity, which JSON does not have."""
    return json.dumps(data, indent=2, allow_nan=False)


def results_json(result: SweepResult, rows: Iterable[int] | None = None) -> str:
    """Returns a JSON list with an object for each point, or for those in `rows`.

    They have the key `difference` only if a point of the run has one.
    """
    points = result.points if rows is None else [result.points[row] for row in rows]
    objects = [asdict(point) for point in points]
    if not any(point.difference for point in result.points):
        for item in objects:
            del item["difference"]
    return to_json(objects)


def overall_json(result: SweepResult, rows: Iterable[int]) -> str:
    """Returns a JSON list with an object for each of these configurations of a suite."""
    return to_json([asdict(result.overall[row]) for row in rows])


def columns_json(columns: Sequence[Column], rows: Iterable[int]) -> str:
    """Returns a JSON list with an object for each row, whose keys are the columns of its CSV."""
    headings, cells = columns_rows(columns, rows)
    return to_json([dict(zip(headings, row, strict=True)) for row in cells])


def columns_rows(columns: Sequence[Column], rows: Iterable[int]) -> Flat:
    """Returns the headings of these columns, and their plain values in these rows."""
    flat = by_name(flattened(columns))
    return list(flat), [[column.values[row] for column in flat.values()] for row in rows]


def _inert(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and to_number(text) is None else text


def to_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    r"""Returns a table as CSV. A byte of a file's name that is not UTF-8 is written like `\xe9`."""
    file = io.StringIO()
    cells = (
        [_inert(show(cell)) if isinstance(cell, str | list) else cell for cell in row]
        for row in (headings, *rows)
    )
    csv.writer(file).writerows(cells)
    return file.getvalue().encode(errors="surrogateescape").decode(errors="backslashreplace")


def format_table(table: Flat, form: str, sweep: str) -> str:
    """Returns a table as CSV if `form` is "csv", and otherwise as TFS with the sweep's name."""
    return to_csv(*table) if form == "csv" else to_tfs(*table, sweep)


def results_rows(plan: StoredPlan, result: SweepResult) -> Flat:
    """Returns headings and a row for each point, with every metric that the run has.

    If any point has a difference, three columns for it come last.
    """
    metrics = metric_names(plan, (point.metrics for point in result.points))
    headings, rows = to_rows(result, list(plan.parameters), metrics)
    if any(point.difference for point in result.points):
        headings += ["difference", "difference_low", "difference_high"]
        for row, point in zip(rows, result.points, strict=True):
            row += [getattr(point.difference, part, None) for part in ("value", "low", "high")]
    return headings, rows


def regions_rows(plan: StoredPlan, rows: Sequence[RegionResult] | Sequence[Choice]) -> Flat:
    """Returns headings and rows for regions. A choice is written as a region that was measured."""
    headings = ["file", "region", *plan.parameters, "status", "seconds"]
    headings += ["speedup", "speedup_low", "speedup_high"]
    cells: list[list[object]] = [
        [
            row.file,
            row.region,
            *(row.parameters.get(name, "") for name in plan.parameters),
            row.status if isinstance(row, RegionResult) else "measured",
            row.seconds,
            *(getattr(row.speedup, part, None) for part in ("value", "low", "high")),
        ]
        for row in rows
    ]
    return headings, cells
