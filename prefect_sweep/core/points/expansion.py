"""Turns a spec into points, each with the commands and the request of its jobs."""

import hashlib
import json
import re
import shlex
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from prefect_sweep.core import units
from prefect_sweep.core.errors import Location, SpecIssue
from prefect_sweep.core.jobs.request import Request
from prefect_sweep.core.placeholders.render import (
    FaultInTemplate,
    has_placeholder,
    names_in,
    render_shell,
    render_text,
)
from prefect_sweep.core.points.builds import build_key
from prefect_sweep.core.spec.backend import BackendConfig, workers_of
from prefect_sweep.core.spec.fields import Secret
from prefect_sweep.core.spec.resources import PARSERS
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.stored_plan import StoredPlan
from prefect_sweep.core.values import Parameters, decode_parameters, label, show, to_value

T = TypeVar("T")

# These give the same text as `json.dumps`, which takes longer to prepare for each call.
_to_json = json.JSONEncoder(check_circular=False).encode
_to_sorted_json = json.JSONEncoder(check_circular=False, sort_keys=True).encode
_WILDCARD = re.compile(r"[*?[\\]")
# The fields of a recipe that are stored even when empty. The first eight have no default, an empty
# `manifest` is not the same as none, and a recipe without `package` is known to be an older one.
_NEEDED = frozenset(
    ["setup", "build", "command", "validate", "env", "inputs", "outputs", "metric_files"]
) | {"manifest", "package"}


# Nothing changes these once they are made. They are not frozen only since that is slow to make.
@dataclass(kw_only=True)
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
    # For a function: what call.py needs besides its name, and the snapshots with its pickles. Equal
    # calls may pickle differently, so it is `source` that stands for them in the digest.
    manifest: dict[str, Any] | None = None
    pickles: list[str] = field(default_factory=list)


@dataclass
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
    # If any text uses `repeat_as`: that name, the point's values and those texts as they were
    # written. The fields above then hold them as they are for the first repeat.
    repeated: dict[str, Any] | None = None
    # In a search: the seconds after which the command is stopped, and the last repeat that is.
    cap: tuple[float, int] | None = None

    def encode(self) -> str:
        """The JSON for the store. Leaving out empty fields halves the size of a large sweep."""
        fields = vars(self)
        return _to_json({name: fields[name] for name in fields if fields[name] or name in _NEEDED})

    @staticmethod
    def decode(text: str, repeat: int = 1) -> "Recipe":
        """Reads a point's recipe from the JSON in the store, as it is for one of its repeats."""
        return Recipe(**json.loads(text)).for_repeat(repeat)

    def for_repeat(self, repeat: int) -> "Recipe":
        """The recipe of one job. It differs from its point's only where `repeat_as` is used."""
        if not self.repeated or repeat == 1:
            return self
        parameters = {name: to_value(value) for name, value in self.repeated["values"].items()}
        parameters[self.repeated["name"]] = str(repeat)
        fields = deepcopy(vars(self))
        for name, key, template in self.repeated["templates"]:
            try:
                text = _RENDERERS[name](template, parameters)
            except ValueError as error:  # it is this job that fails, and not the driver
                complaint = shlex.quote(f"{name}: {error} (with {label(parameters)})")
                return replace(self, setup=[f"echo {complaint} >&2; false"])
            if key is None:
                fields[name] = text
            else:
                fields[name][key] = text
        return Recipe(**fields)

    @property
    def software_request(self) -> str:
        """All that chooses a job's software. Jobs that agree in it should find the same."""
        text = json.dumps([self.setup, self.record, self.container])
        named = {"PATH", *re.findall(r"\w+", text)}
        return text + json.dumps({name: self.env[name] for name in self.env if name in named})

    @property
    def copied_snapshots(self) -> list[str]:
        """The names of the snapshots whose files a job gets: the shared one, then its own."""
        return [name for name in (self.inputs, self.own_inputs) if name]

    @property
    def snapshots(self) -> list[str]:
        """The names of all the snapshots that must reach the job's node."""
        return [*self.copied_snapshots, *self.pickles]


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

    def encode(self) -> "EncodedPoint":
        parameters, recipe = _to_json(self.parameters), self.recipe.encode()
        return EncodedPoint(self.digest, parameters, recipe, self.request.encode())


class EncodedPoint(NamedTuple):
    """A point as the store keeps it, in columns of these names. All but the digest are JSON."""

    digest: str
    parameters: str
    recipe: str
    request: str

    def decode(self) -> Point:
        parameters = decode_parameters(self.parameters)
        return Point(
            parameters, Recipe.decode(self.recipe), Request.decode(self.request), self.digest
        )


def make_point(
    spec: Sweep | StoredPlan,
    backend: BackendConfig,
    parameters: Parameters,
    inputs: str | None,
    passed: Mapping[str, str],
    staging: Staging | None = None,
    request: Request | None = None,
) -> Point:
    """Fills in the spec's placeholders with one point's values.

    `inputs` is the digest of the shared snapshot, and `passed` holds the values of `pass_env`.
    `request` is the point's, if that is known already.
    """
    recipe = _make_recipe(spec, parameters, inputs, passed, staging or Staging())
    digest = _digest(parameters, recipe, passed)
    request = request or make_request(spec, backend, parameters, recipe.container)
    if key := build_key(spec, recipe, request):
        recipe = replace(recipe, build_key=key)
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
    spec: Sweep | StoredPlan,
    parameters: Parameters,
    inputs: str | None,
    passed: Mapping[str, str],
    staging: Staging,
) -> Recipe:
    of_first_repeat = {**parameters, spec.repeat_as: "1"} if spec.repeat_as else parameters
    repeated = []

    def fill(location: Location, template: str, name: str | None = None) -> str:
        """Renders a text for the recipe's field `name`, which is as a rule called like its key."""
        name = name or str(location[0])
        text = _fill(of_first_repeat, location, _RENDERERS[name], template)
        if spec.repeat_as and spec.repeat_as in names_in(template):
            repeated.append((name, location[1] if len(location) > 1 else None, template))
        return text

    def script(key: str, template: str | None) -> str | None:
        return fill((key,), template) if template else template

    setup = [fill(("setup", index), line) for index, line in enumerate(spec.setup)]
    build = script("build", spec.build)
    if spec.command:
        command = fill(("command",), spec.command)
    else:
        command = _call(spec.function_name or "", parameters, staging.manifest or {})
    validate = script("validate", spec.validation)
    # Two calls of one sweep may pass different values, so each point keeps its own.
    env = {name: value for name, value in passed.items() if name not in spec.env}
    for name, value in spec.env.items():
        if not isinstance(value, Secret):
            env[name] = fill(("env", name), show(value))
    outputs = [fill(("outputs", index), text) for index, text in enumerate(spec.outputs)]
    metric_files = {
        name: fill(("metrics", name, "file"), metric.file, "metric_files")
        for name, metric in spec.metrics.items()
        if metric.file
    }
    if spec.match_baseline:
        metric_files |= {f"match {file}": file for file in spec.match_baseline.files}
    record = {name: fill(("record", name), text) for name, text in spec.record.items()}
    by_repeat = {"name": spec.repeat_as, "values": parameters, "templates": repeated}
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
        record=record,
        repeated=by_repeat if repeated else None,
        timing_files=[f"**/{spec.regions.files}", spec.regions.total] if spec.regions else [],
        **vars(staging),
    )


def make_request(
    spec: Sweep | StoredPlan, backend: BackendConfig, parameters: Parameters, container: str | None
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


def request_varies(spec: Sweep, backend: BackendConfig) -> bool:
    """Whether `make_request` can give one point another request than the next."""
    resources = [getattr(spec.resources, name) for name in PARSERS]
    return any(map(has_placeholder, [*resources, *backend.option_templates().values()]))


def _call(function: str, parameters: Parameters, manifest: Mapping[str, Any]) -> str:
    """The command of a `function` job, with the values that are not pickled. It is digested."""
    pickled = manifest.get("objects", ())
    texts = {name: value for name, value in parameters.items() if name not in pickled}
    return shlex.join(["_sweep_call", function, json.dumps(texts)])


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
    if recipe.repeated:
        scripts.append(json.dumps([recipe.repeated["name"], recipe.repeated["templates"]]))
    identity = _to_sorted_json([parameters, scripts, {**passed, **recipe.env}, recipe.inputs])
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
    if not text or text.startswith("/") or ".." in text.split("/"):
        raise ValueError(f"`{text}` is not inside the job's directory; use a relative path")
    return text


def _glob(template: str, parameters: Parameters) -> str:
    """Renders a pattern of `outputs`, in which a value's own `*`, `?` or `[` is no wildcard."""
    return _path(template, parameters, _without_wildcards)


def _without_wildcards(text: str) -> str:
    """Brackets make a character literal for bash and for Python's glob alike."""
    return _WILDCARD.sub(lambda m: "[" + m[0].replace("\\", "\\\\") + "]", text)


# How the texts of each field of a recipe are rendered.
_RENDERERS: dict[str, Callable[[str, Parameters], str]] = {
    "setup": render_shell,
    "build": render_shell,
    "command": render_shell,
    "validate": render_shell,
    "record": render_shell,
    "env": render_text,
    "outputs": _glob,
    "metric_files": _path,
}
