"""Collects all the warnings about a spec. Those that take only a few lines are here too."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from prefect_sweep.core.points.space import KEPT, Space, is_among
from prefect_sweep.core.spec.backend import BackendConfig, workers_of
from prefect_sweep.core.spec.derived import baseline_values
from prefect_sweep.core.spec.document import Document
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import show
from prefect_sweep.core.wording import count
from prefect_sweep.files import input_files
from prefect_sweep.planning.own_inputs import OwnInputs
from prefect_sweep.planning.search_plan import continuous_integers, without_search
from prefect_sweep.planning.warnings.batch_scripts import batch_scripts
from prefect_sweep.planning.warnings.job_texts import JobTexts, without_comments
from prefect_sweep.planning.warnings.joined_flags import joined_flags
from prefect_sweep.planning.warnings.unused_parameters import unused_parameters


def input_warnings(
    spec: Sweep,
    written: Sweep,
    document: Document,
    base: Path,
    entries: Sequence[input_files.InputFile],
    own: OwnInputs,
    space: Space,
) -> list[str]:
    """All the warnings about a valid spec, each with its file and line.

    `spec` has its parameters resolved to lists, and `written` has them as the user gave them.
    """
    texts = JobTexts(spec, space, base, entries, own)
    return [
        *unused_parameters(spec, written, document, texts, space),
        *joined_flags(spec, document, texts),
        *batch_scripts(document, texts),
        *_short_sample(document, space),
        *_forgotten_inputs(spec, document, base, entries),
        *_stale_outputs(spec, document, entries),
        *_outside_baseline(without_search(spec), document, space),
        *_unused_exclusions(without_search(spec), document),
        *_continuous_integers(spec, document),
    ]


def unused_slots(spec: Sweep, backend: BackendConfig, document: Document) -> list[str]:
    """Warns of a key that keeps jobs out of the slots that the workers were to have."""
    workers = workers_of(backend)
    if not workers or workers.slots in (None, 1):
        return []
    if spec.exclusive:
        text = (
            "gives each job its machine to itself, so `slots` has no effect. To fill whole nodes "
            "on Slurm, set `backend.options.exclusive` instead."
        )
        return [document.describe(("exclusive",), text)]
    if spec.resources.nodes not in (None, "1"):
        text = "a job on several nodes has its worker to itself, whatever `slots` says."
        return [document.describe(("resources", "nodes"), text)]
    return []


def _short_sample(document: Document, space: Space) -> Iterator[str]:
    for axis in space.axes:
        is_drawn = axis.location == ("sample",) and space.is_allowed
        if is_drawn and (found := len(space.rows_of(axis))) < axis.size:
            text = f"its parameters and `exclude` give only {count(found, 'different point')}."
            yield document.describe(("sample", "count"), text)


def _continuous_integers(spec: Sweep, document: Document) -> Iterator[str]:
    for name in continuous_integers(spec.search) if spec.search else ():
        text = "takes any number between its ends. For whole numbers, add `step: 1`."
        yield document.describe(("search", "parameters", name), text)


def _outside_baseline(spec: Sweep, document: Document, space: Space) -> Iterator[str]:
    """Warns that points are added to the sweep only to serve as baselines."""
    base = baseline_values(spec)
    unlisted = {name: value for name, value in base.items() if value not in spec.listed[name]}
    for name, value in unlisted.items():
        text = f"`{show(value)}` is not among its values, so it runs for the baseline alone."
        yield document.describe(("baseline", name), text)
    if not unlisted and (added := space.count_outside(base)):
        text = f"adds {count(added, 'point')}, so that all values of the others have a baseline."
        yield document.describe(("baseline",), text)


def _unused_exclusions(spec: Sweep, document: Document) -> Iterator[str]:
    """Warns of a value in the first hundred items of `exclude` that no point has."""
    for index, rule in enumerate(spec.exclude[:100]):
        if not isinstance(rule, dict):
            continue
        for name, wanted in rule.items():
            if spec.sample and name in spec.sample.parameters:
                continue  # a sample does not draw what is excluded
            values = spec.listed[name]
            if len(values) < KEPT and not any(is_among(value, wanted) for value in values):
                yield document.describe(("exclude", index), f"`{name}` is never `{show(wanted)}`.")


def _stale_outputs(
    spec: Sweep, document: Document, entries: Sequence[input_files.InputFile]
) -> Iterator[str]:
    """Warns of an input that matches an output or a metric's file, and could pass for it."""
    patterns = [*spec.outputs, *(metric.file for metric in spec.metrics.values() if metric.file)]
    for pattern in dict.fromkeys(str(Path(pattern)) for pattern in patterns):
        # To `fnmatchcase` a `*` also matches a slash, so only names of the same depth are tried.
        depth = len(Path(pattern).parts)
        names = (entry.name for entry in entries if len(entry.name.parts) == depth)
        if name := next((name for name in names if fnmatchcase(str(name), pattern)), None):
            text = f"{name} is an input, so it would pass for a job's own `{pattern}`."
            yield document.describe(("inputs",), text)


def _forgotten_inputs(
    spec: Sweep, document: Document, base: Path, entries: Sequence[input_files.InputFile]
) -> list[str]:
    """Warns of files beside the spec that the commands name, but that no job will get."""
    scripts = {
        "setup": "\n".join(spec.setup),
        "build": spec.build,
        "record": "\n".join(spec.record.values()),
        "command": spec.command,
        "validate": spec.validation,
    }
    given = {entry.name for entry in entries}
    given |= {Path(item.name or item.path or "") for item in spec.inputs if item.varies}
    linked = {entry.name for entry in entries if entry.link}
    made = {*spec.outputs, *(metric.file for metric in spec.metrics.values())}
    warnings = []
    for key, written in scripts.items():
        script = without_comments(written or "")
        # A name after `>` or `-o` is a file that the job writes itself.
        made |= set(re.findall(r"(?:>|-o)\s*(?:\./)?([\w./+-]+)", script))
        for word in dict.fromkeys(re.findall(r"(?<![\w$~/.}+-])[\w.][\w./+-]*", script)):
            name = Path(word)
            present = name in given or str(name) in made or linked & set(name.parents)
            with suppress(OSError):
                if not present and (base / name).is_file():
                    made.add(str(name))
                    text = (
                        f"names {name}, which lies beside the spec but is not in `inputs`. "
                        f"Each job runs in a directory of its own, so add `inputs: [{name}]`."
                    )
                    warnings.append(document.describe((key,), text))
    return warnings
