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
from prefect_sweep.core.placeholders.render import render_shell, render_text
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

    @staticmethod
    def decode(text: str) -> "Recipe":
        return Recipe(**json.loads(text))

    @property
    def snapshots(self) -> list[str]:
        return [name for name in (self.inputs, self.own_inputs) if name]


@dataclass(frozen=True)
class Point:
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
    """`inputs` is the snapshot's digest, and `passed` holds the values of `pass_env`."""

    def fill(location: Location, render: Callable[[str, Parameters], T], template: str) -> T:
        try:
            return render(template, parameters)
        except ValueError as error:
            varies = "{{" in template and not re.search("a parameter|bad placeholder", str(error))
            point = f" (with {label(parameters)})" if varies and parameters else ""
            raise SpecIssue(f"{error}{point}", location) from None

    recipe = Recipe(
        setup=[fill(("setup", at), render_shell, line) for at, line in enumerate(spec.setup)],
        build=spec.build and fill(("build",), render_shell, spec.build),
        command=fill(("command",), render_shell, spec.command)
        if spec.command
        else _call(spec.function or "", parameters),
        validate=spec.validation and fill(("validate",), render_shell, spec.validation),
        # Two calls of one sweep may pass different values, so each point keeps its own.
        env={name: value for name, value in passed.items() if name not in spec.env}
        | {
            name: fill(("env", name), render_text, show(value))
            for name, value in spec.env.items()
            if not isinstance(value, Secret)
        },
        inputs=inputs,
        outputs=[fill(("outputs", at), _glob, text) for at, text in enumerate(spec.outputs)],
        metric_files={
            name: fill(("metrics", name, "file"), _path, metric.file)
            for name, metric in spec.metrics.items()
            if metric.file
        }
        | {
            f"match {file}": file
            for file in (spec.match_baseline.files if spec.match_baseline else ())
        },
        warmup=spec.warmup,
        timing_files=[f"**/{spec.regions.files}", spec.regions.total] if spec.regions else [],
        **vars(staging or Staging()),
    )
    if spec.reuse_build and spec.first_repeats > 1:
        recipe = replace(recipe, build_key=_build_key(recipe, _digest(parameters, recipe, passed)))
    asked: dict[str, Any] = {
        name: fill(("resources", name), partial(_parsed, parse), template)
        for name, parse in PARSERS.items()
        if (template := getattr(spec.resources, name)) is not None
    }
    asked["gpu_model"], asked["gpus"] = asked.get("gpus", (None, 0))
    options = tuple(
        (name, fill(("backend", "options", name), partial(_option, backend, name), template))
        for name, template in backend.option_templates().items()
    )
    request = Request(
        **asked, options=options, exclusive=spec.exclusive, transfer=backend.transfers_files
    )
    request = backend.complete_request(request, recipe.container, spec.priority)
    if workers := workers_of(backend):
        workers.check_time(asked.get("time"))
    if spec.checkpoint and units.parse_limit(spec.checkpoint.before) >= asked["time"]:
        message = f"{spec.checkpoint.before} must be less than the time limit"
        raise SpecIssue(message, ("checkpoint", "before"))
    digest = _digest(parameters, recipe, passed)
    return Point(parameters, recipe, request, digest)


def _build_key(recipe: Recipe, digest: str) -> str | None:
    """None for a build that may differ from one repeat to the next, or stay on its node."""
    text = json.dumps([recipe.setup, recipe.build, recipe.env])
    return (
        digest[:16] if recipe.build and not re.search("SWEEP_|RANDOM|TMPDIR|mktemp", text) else None
    )


def _call(function: str, parameters: Parameters) -> str:
    return shlex.join(["_sweep_call", function, json.dumps(parameters)])


def digest_without_package(point: Point, passed: Mapping[str, str]) -> str:
    """As in stores that were written before a function's package was part of its identity."""
    return _digest(point.parameters, replace(point.recipe, package=None), passed)


def _digest(parameters: Parameters, recipe: Recipe, passed: Mapping[str, str]) -> str:
    """Stores hold these digests: changing what goes in would repeat everyone's finished work."""
    scripts = [recipe.setup, recipe.build, recipe.command, recipe.validate]
    warmup = f"warmup {recipe.warmup}" if recipe.warmup else None
    scripts += filter(
        None, (recipe.container, recipe.source, warmup, recipe.own_inputs, recipe.package)
    )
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
    text = render_text(template, parameters, escape)
    path = PurePosixPath(text)
    if not text or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"`{text}` is not inside the job's directory; use a relative path")
    return text


def _glob(template: str, parameters: Parameters) -> str:
    # Brackets make a character literal for bash and for Python's glob alike.
    def escape(text: str) -> str:
        return re.sub(r"[*?[\\]", lambda m: "[" + m[0].replace("\\", "\\\\") + "]", text)

    return _path(template, parameters, escape)
