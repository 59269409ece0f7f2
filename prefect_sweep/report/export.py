"""Results and states in formats for programs. Keys and columns are only ever added."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from prefect_sweep.core.analysis.regions import Choice, RegionResult
from prefect_sweep.core.results import SweepResult, flat, metric_names
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import show, to_number
from prefect_sweep.files.tfs import to_tfs

Flat = tuple[list[str], list[list[object]]]  # headings and rows


def to_json(data: object) -> str:
    return json.dumps(data, indent=2, allow_nan=False)


def results_json(result: SweepResult) -> str:
    return to_json([asdict(point) for point in result.points])


def _inert(text: str) -> str:
    """A spreadsheet would run such text as a formula, unless an apostrophe leads it."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and to_number(text) is None else text


def to_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    file = io.StringIO()
    cells = (
        [_inert(show(c)) if isinstance(c, str | list) else c for c in row]
        for row in (headings, *rows)
    )
    csv.writer(file).writerows(cells)
    return file.getvalue().encode(errors="surrogateescape").decode(errors="backslashreplace")


def spell(table: Flat, form: str, sweep: str) -> str:
    return to_csv(*table) if form == "csv" else to_tfs(*table, sweep)


def results_table(plan: StoredPlan, result: SweepResult) -> Flat:
    metrics = metric_names(plan, (point.metrics for point in result.points))
    return flat(result, list(plan.parameters), metrics)


def regions_table(plan: StoredPlan, rows: Sequence[RegionResult] | Sequence[Choice]) -> Flat:
    """A choice is a region that was measured, so both have the same columns."""
    headings = ["file", "region", *plan.parameters, "status", "seconds"]
    return (
        [*headings, "speedup", "speedup_low", "speedup_high"],
        [
            [
                *(
                    row.file,
                    row.region,
                    *(row.parameters.get(name, "") for name in plan.parameters),
                ),
                *(getattr(row, "status", "measured"), row.seconds),
                *(getattr(row.speedup, part, None) for part in ("value", "low", "high")),
            ]
            for row in rows
        ],
    )
