"""Turns a spec into points, each with the commands and the request of its jobs."""

import hashlib
import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TypeVar

from prefect_sweep.core import units
from prefect_sweep.core.errors import Location, SpecIssue
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.placeholders.render import FaultInTemplate, render_shell, render_text
from prefect_sweep.core.spec.backend import BackendConfig, workers_of
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.spec.resources import PARSERS
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import Parameters, label, show

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Staging:
    """What a job finds on its node besides the snapshot, and where its outputs are copied."""

    links: dict[str, str] = field(default_factory=dict)  # each by its name in the job's directory
    urls: dict[str, str] = field(default_factory=dict)
    has_programs: bool = False
    container: str | None = None
    destination: str | None = None
    python: str | None = None  # for a function: the directory of the Python to prefer
    source: str | None = None  # what else decides a result: an installed module, Ray's runtime_env
    package: str | None = None  # for a function: the digest of the user's other code around it
    own_inputs: str | None = None  # names a second snapshot, with what depends on the point
    # How many files each snapshot holds, by its name. Recipes from before this key have none.
    file_counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe(Staging):
    """What the jobs of one point do on a node, and which of their files are read afterwards."""

    setup: list[str]
    build: str | None
    command: str
    validate: str | None
    env: dict[str, str]
    inputs: str | None  # the digest of the snapshot
    outputs: list[str]
    metric_files: dict[str, str]
    warmup: int = 0
    build_key: str | None = None  # set if jobs with the same may share one build
    timing_files: list[str] = field(default_factory=list)  # globs that a warm-up must not leave
    record: dict[str, str] = field(default_factory=dict)  # commands, by the names of their output

    @staticmethod
    def decode(text: str) -> "Recipe":
        """Reads a recipe from the JSON in the store."""
        return Recipe(**json.loads(text))

    @property
    def software_request(self) -> str:
        """All that chooses a job's software. Jobs that agree in it should find the same."""
        text = json.dumps([self.setup, self.record, self.container])
        named = {"PATH", *re.findall(r"\w+", text)}
        return text + json.dumps({name: self.env[name] for name in self.env if name in named})

    @property
    def snapshots(self) -> list[str]:
        """The names of the snapshots whose files a job gets: the shared one, then its own."""
        return [name for name in (self.inputs, self.own_inputs) if name]


@dataclass(frozen=True)
class Point:
    """One value for each parameter, with what its jobs run and what they ask for.

    The digest identifies the work. It leaves the request out, so asking for more memory does not
    repeat what has succeeded.
    """

    parameters: Parameters
    recipe: Recipe
    request: Request
    digest: str


def make_point(
    spec: Sweep,
    backend: BackendConfig,
    parameters: Parameters,
    inputs: str | None,
    passed: Mapping[str, str],
    staging: Staging | None = None,
) -> Point:
    """Fills in the spec's placeholders with one point's values.

    `inputs` is the digest of the shared snapshot, and `passed` holds the values of `pass_env`.
    """
    recipe = _make_recipe(spec, parameters, inputs, passed, staging or Staging())
    digest = _digest(parameters, recipe, passed)
    if spec.reuse_build and spec.first_repeats > 1:
        recipe = replace(recipe, build_key=_build_key(recipe, digest))
    request = _make_request(spec, backend, parameters, recipe.container)
    return Point(parameters, recipe, request, digest)


def _fill(
    parameters: Parameters,
    location: Location,
    render: Callable[[str, Parameters], T],
    template: str,
) -> T:
    """Renders one template of the spec. An error names the point if its values may be the cause."""
    try:
        return render(template, parameters)
    except FaultInTemplate as error:
        raise SpecIssue(str(error), location) from None
    except ValueError as error:
        point = f" (with {label(parameters)})" if "{{" in template and parameters else ""
        raise SpecIssue(f"{error}{point}", location) from None


def _make_recipe(
    spec: Sweep,
    parameters: Parameters,
    inputs: str | None,
    passed: Mapping[str, str],
    staging: Staging,
) -> Recipe:
    fill = partial(_fill, parameters)

    def script(key: str, template: str | None) -> str | None:
        return fill((key,), render_shell, template) if template else template

    setup = [fill(("setup", index), render_shell, line) for index, line in enumerate(spec.setup)]
    build = script("build", spec.build)
    if spec.command:
        command = fill(("command",), render_shell, spec.command)
    else:
        command = _call(spec.function or "", parameters)
    validate = script("validate", spec.validation)
    # Two calls of one sweep may pass different values, so each point keeps its own.
    env = {name: value for name, value in passed.items() if name not in spec.env}
    for name, value in spec.env.items():
        if not isinstance(value, Secret):
            env[name] = fill(("env", name), render_text, show(value))
    outputs = [fill(("outputs", index), _glob, text) for index, text in enumerate(spec.outputs)]
    metric_files = {
        name: fill(("metrics", name, "file"), _path, metric.file)
        for name, metric in spec.metrics.items()
        if metric.file
    }
    if spec.match_baseline:
        metric_files |= {f"match {file}": file for file in spec.match_baseline.files}
    return Recipe(
        setup=setup,
        build=build,
        command=command,
        validate=validate,
        env=env,
        inputs=inputs,
        outputs=outputs,
        metric_files=metric_files,
        warmup=spec.warmup,
        record={
            name: fill(("record", name), render_shell, text) for name, text in spec.record.items()
        },
        timing_files=[f"**/{spec.regions.files}", spec.regions.total] if spec.regions else [],
        **vars(staging),
    )


def _make_request(
    spec: Sweep, backend: BackendConfig, parameters: Parameters, container: str | None
) -> Request:
    """What one point's jobs ask of the scheduler, checked against the workers and `checkpoint`."""
    asked: dict[str, Any] = {}
    for name, parse in PARSERS.items():
        template = getattr(spec.resources, name)
        if template is not None:
            asked[name] = _fill(parameters, ("resources", name), partial(_parsed, parse), template)
    asked["gpu_model"], asked["gpus"] = asked.get("gpus", (None, 0))
    options = []
    for name, template in backend.option_templates().items():
        render = partial(_option, backend, name)
        options.append((name, _fill(parameters, ("backend", "options", name), render, template)))
    request = Request(
        **asked, options=tuple(options), exclusive=spec.exclusive, transfer=backend.transfers_files
    )
    request = backend.complete_request(request, container, spec.priority)
    if workers := workers_of(backend):
        workers.check_time(asked.get("time"))
    if spec.checkpoint and units.parse_limit(spec.checkpoint.before) >= asked["time"]:
        message = f"{spec.checkpoint.before} must be less than the time limit"
        raise SpecIssue(message, ("checkpoint", "before"))
    return request


def _build_key(recipe: Recipe, digest: str) -> str | None:
    """The name under which a point's repeats share one build.

    It is None for a build that may differ from one repeat to the next, or stay on its node.
    """
    text = json.dumps([recipe.setup, recipe.build, recipe.env])
    if not recipe.build or re.search("SWEEP_|RANDOM|TMPDIR|mktemp", text):
        return None
    return digest[:16]


def _call(function: str, parameters: Parameters) -> str:
    """The command of a `function` job. Its text goes into the digest."""
    return shlex.join(["_sweep_call", function, json.dumps(parameters)])


def digest_without_package(point: Point, passed: Mapping[str, str]) -> str:
    """The point's digest as in stores from before a function's package was part of it."""
    return _digest(point.parameters, replace(point.recipe, package=None), passed)


def _digest(parameters: Parameters, recipe: Recipe, passed: Mapping[str, str]) -> str:
    """Identifies a point's work by its values, scripts, environment and inputs.

    Stores hold these digests: changing what goes in would repeat everyone's finished work.
    """
    scripts = [recipe.setup, recipe.build, recipe.command, recipe.validate]
    warmup = f"warmup {recipe.warmup}" if recipe.warmup else None
    optional = (recipe.container, recipe.source, warmup, recipe.own_inputs, recipe.package)
    scripts += [part for part in optional if part]
    identity = json.dumps(
        [parameters, scripts, {**passed, **recipe.env}, recipe.inputs], sort_keys=True
    )
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def _parsed(parse: Callable[[str], T], template: str, parameters: Parameters) -> T:
    return parse(render_text(template, parameters))


def _option(backend: BackendConfig, name: str, template: str, parameters: Parameters) -> str:
    text = backend.render_option(name, template, parameters)
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError("a scheduler's option cannot hold a line break or a control character")
    return text


def _path(template: str, parameters: Parameters, escape: Callable[[str], str] = str) -> str:
    """Renders a path, which must stay inside the job's directory."""
    text = render_text(template, parameters, escape)
    path = PurePosixPath(text)
    if not text or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"`{text}` is not inside the job's directory; use a relative path")
    return text


def _glob(template: str, parameters: Parameters) -> str:
    """Renders a pattern of `outputs`, in which a value's own `*`, `?` or `[` is no wildcard."""

    # Brackets make a character literal for bash and for Python's glob alike.
    def escape(text: str) -> str:
        return re.sub(r"[*?[\\]", lambda m: "[" + m[0].replace("\\", "\\\\") + "]", text)

    return _path(template, parameters, escape)
