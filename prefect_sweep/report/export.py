"""Results and states in formats for programs. Keys and columns are only ever added."""

import csv
import io
import json
from dataclasses import asdict

from prefect_sweep.core.results import SweepResult, metric_names
from prefect_sweep.core.spec import Sweep
from prefect_sweep.core.values import show, to_number


def to_json(data: object) -> str:
    return json.dumps(data, indent=2, allow_nan=False)


def results_json(result: SweepResult) -> str:
    return to_json([asdict(point) for point in result.points])


def _inert(text: str) -> str:
    """A spreadsheet would run such text as a formula, unless an apostrophe leads it."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if risky and to_number(text) is None else text


def results_csv(spec: Sweep, result: SweepResult) -> str:
    metrics = metric_names(spec, (point.metrics for point in result.points))
    columns = [(metric, part) for metric in metrics for part in ("mean", "sd", "n")]
    file = io.StringIO()
    writer = csv.writer(file)
    headings = [*spec.parameters, "state", *(f"{metric}_{part}" for metric, part in columns)]
    writer.writerow(map(_inert, [*headings, "speedup", "speedup_low", "speedup_high"]))
    for point in result.points:
        values = [_inert(show(point.parameters.get(name, ""))) for name in spec.parameters]
        figures = [getattr(point.metrics.get(metric), part, None) for metric, part in columns]
        speedup = [getattr(point.speedup, part, None) for part in ("value", "low", "high")]
        writer.writerow([*values, point.state, *figures, *speedup])
    return file.getvalue()
