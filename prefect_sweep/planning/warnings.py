"""Inputs that are probably not what the user meant, though the spec is valid."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from prefect_sweep.core.points.space import KEPT, Space, is_among
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import show
from prefect_sweep.core.wording import count
from prefect_sweep.files import input_files


def input_warnings(
    spec: Sweep,
    written: Document,
    base: Path,
    entries: Sequence[input_files.InputFile],
    space: Space,
) -> list[str]:
    return [
        *_forgotten_inputs(spec, written, base, entries),
        *_stale_outputs(spec, written, entries),
        *_outside_baseline(spec, written, space),
        *_idle_exclusions(spec, written),
    ]


def _outside_baseline(spec: Sweep, written: Document, space: Space) -> Iterator[str]:
    base = baseline_values(spec)
    strangers = {name: value for name, value in base.items() if value not in spec.listed[name]}
    for name, value in strangers.items():
        text = f"`{show(value)}` is not among its values, so it runs for the baseline alone."
        yield written.describe(("baseline", name), text)
    if not strangers and (added := space.count_outside(base)):
        text = f"adds {count(added, 'point')}, so that all values of the others have a baseline."
        yield written.describe(("baseline",), text)


def _idle_exclusions(spec: Sweep, written: Document) -> Iterator[str]:
    for at, rule in enumerate(spec.exclude[:100]):
        for name, wanted in () if isinstance(rule, str) else rule.items():
            values = spec.listed[name]
            if len(values) < KEPT and not any(is_among(value, wanted) for value in values):
                yield written.describe(("exclude", at), f"`{name}` is never `{show(wanted)}`.")


def _stale_outputs(
    spec: Sweep, written: Document, entries: Sequence[input_files.InputFile]
) -> Iterator[str]:
    patterns = [*spec.outputs, *(metric.file for metric in spec.metrics.values() if metric.file)]
    for pattern in dict.fromkeys(str(Path(pattern)) for pattern in patterns):
        alike = (e.name for e in entries if len(e.name.parts) == len(Path(pattern).parts))
        if name := next((name for name in alike if fnmatchcase(str(name), pattern)), None):
            text = f"{name} is an input, so it would pass for a job's own `{pattern}`."
            yield written.describe(("inputs",), text)


def _forgotten_inputs(
    spec: Sweep, written: Document, base: Path, entries: Sequence[input_files.InputFile]
) -> list[str]:
    """Files beside the spec that the commands name, but that no job's directory will hold."""
    scripts = {"setup": "\n".join(spec.setup), "build": spec.build, "command": spec.command}
    scripts["validate"] = spec.validation
    given = {entry.name for entry in entries}
    given |= {Path(item.name or item.path or "") for item in spec.inputs if item.varies}
    linked = {entry.name for entry in entries if entry.link}
    made = {*spec.outputs, *(metric.file for metric in spec.metrics.values())}
    warnings = []
    for key, script in scripts.items():
        made |= set(re.findall(r"(?:>|-o)\s*(?:\./)?([\w./+-]+)", script or ""))
        for word in dict.fromkeys(re.findall(r"(?<![\w$~/.}+-])[\w.][\w./+-]*", script or "")):
            name = Path(word)
            present = name in given or str(name) in made or linked & set(name.parents)
            with suppress(OSError):
                if not present and (base / name).is_file():
                    made.add(str(name))
                    text = (
                        f"names {name}, which lies beside the spec but is not in `inputs`. "
                        f"Each job runs in a directory of its own, so add `inputs: [{name}]`."
                    )
                    warnings.append(written.describe((key,), text))
    return warnings
