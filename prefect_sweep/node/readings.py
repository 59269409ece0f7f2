"""Reads metrics from the files that an attempt left."""

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from prefect_sweep.core.expansion import Recipe
from prefect_sweep.core.measuring import Regions
from prefect_sweep.core.metrics import extract, extract_json, read_number
from prefect_sweep.core.regions import Key, parse, source_of
from prefect_sweep.core.spec import BUILT_IN_METRICS, PEAK_MEMORY, TOTAL_RUNTIME, Sweep
from prefect_sweep.core.wording import printable
from prefect_sweep.node.layout import RETURNED, STDOUT, WORK
from prefect_sweep.node.untrusted import read_end

# A metric is looked for in this much of the end of its file.
SEARCHED_BYTES = 64 * 2**20


@dataclass
class Readings:
    values: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    file_missing: bool = False
    regions: dict[Key, float] = field(default_factory=dict)

    @property
    def message(self) -> str | None:
        return "; ".join(self.problems) or None


def read_metrics(
    spec: Sweep, recipe: Recipe, attempt: str, redact: Callable[[str], str]
) -> Readings:
    readings = _returned(spec, attempt, redact) if spec.function else Readings()
    for name, metric in spec.metrics.items():
        if not metric.is_read:
            continue
        file = recipe.metric_files.get(name)
        with _naming(readings, f"no `{name}` in {file or 'standard output'}", redact):
            text = _read(attempt, file)
            found = (
                extract_json(metric.key, text) if metric.key else extract(metric.regex or "", text)
            )
            readings.values[name] = found
    if spec.regions:
        _read_regions(spec, spec.regions, attempt, redact, readings)
    return readings


def _read(attempt: str, file: str | Path | None) -> str:
    path = Path(attempt, WORK, file) if file else Path(attempt, STDOUT)
    return read_end(path, Path(attempt).parent, SEARCHED_BYTES)


@contextmanager
def _naming(readings: Readings, problem: str, redact: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        readings.file_missing |= isinstance(error, FileNotFoundError)
        why = redact(getattr(error, "strerror", None) or str(error))
        readings.problems.append(f"{problem}: {printable(why)[:100]}")


def _read_regions(
    spec: Sweep, regions: Regions, attempt: str, redact: Callable[[str], str], into: Readings
) -> None:
    if TOTAL_RUNTIME not in spec.metrics:
        with _naming(into, f"no `{TOTAL_RUNTIME}` in {regions.total}", redact):
            into.values[TOTAL_RUNTIME] = read_number(_read(attempt, regions.total))
    work = Path(attempt, WORK)
    for directory, _, names in os.walk(work):
        for name in sorted(filter(str.isprintable, names)):
            if source := source_of(name, regions):
                file = Path(directory, name).relative_to(work)
                with _naming(into, f"no regions in {file}", redact):
                    found = parse(_read(attempt, file), regions.separator)
                    into.regions |= {
                        (str(file.with_name(source)), printable(n)): s for n, s in found.items()
                    }


def _returned(spec: Sweep, attempt: str, redact: Callable[[str], str]) -> Readings:
    readings = Readings()
    try:
        text = read_end(Path(attempt, RETURNED), Path(attempt).parent, 2**20)
        returned = dict(json.loads(text))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        missing = isinstance(error, FileNotFoundError)
        return Readings({}, ["nothing readable that its function returned"], missing)
    for key, value in returned.items():
        name = printable(str(key))[:100]
        if name in BUILT_IN_METRICS:
            readings.problems.append(f"no `{name}` of its own: that one is always recorded")
        elif isinstance(value, float) and math.isfinite(value):
            readings.values[name] = value
        else:
            said = redact(printable(str(value)))[:100]
            readings.problems.append(f"no `{name}`: not a finite number: {said}")
    expected = [name for name, metric in spec.metrics.items() if not metric.is_read]
    expected += [spec.compare] * (
        spec.compare not in (*BUILT_IN_METRICS, PEAK_MEMORY, TOTAL_RUNTIME, *spec.metrics)
    )
    readings.problems += [
        f"no `{n}`: its function did not return it" for n in expected if n not in returned
    ]
    return readings
