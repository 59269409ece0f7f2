"""The spec: what a sweep's YAML file may hold."""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from prefect_sweep.backends.registry import DEFAULT_BACKEND, config_classes, to_backend
from prefect_sweep.core.errors import SpecIssue, suggest
from prefect_sweep.core.jobs.retry import RetryPolicy, default_policy
from prefect_sweep.core.placeholders.render import has_placeholder
from prefect_sweep.core.spec.backend import BackendConfig
from prefect_sweep.core.spec.derived import DerivedSettings, baseline_values
from prefect_sweep.core.spec.fields import (
    Limit,
    Name,
    Secret,
    Section,
    Text,
    Texts,
    dump,
    listed,
    short_form,
)
from prefect_sweep.core.spec.measuring import (
    Adaptive,
    Match,
    Metric,
    Percent,
    Regions,
    switchable,
    switchable_or_files,
    to_repeats,
)
from prefect_sweep.core.spec.objects import FROM_A_FILE, Objects, function_name
from prefect_sweep.core.spec.resources import Resources
from prefect_sweep.core.spec.scaling import Scaling, to_scaling
from prefect_sweep.core.spec.search import Search
from prefect_sweep.core.spec.series import AnyValue, distinct
from prefect_sweep.core.spec.sources import Follows, Parameter, Sample, Table
from prefect_sweep.core.switches import read_switch
from prefect_sweep.core.values import Value, spell, to_value

BUILT_IN_METRICS = ("wall_time", "cpu_time")
PEAK_MEMORY, TOTAL_RUNTIME = "peak_memory", "total_runtime"
LONGEST_NAME = 100
MOST_RECORDS = 20
# The union of every backend's config and a block's name, for the JSON Schema.
_ANY_BACKEND = reduce(operator.or_, [*config_classes().values(), str])
# A placeholder's expression would read these as words of its own language.
_KEYWORDS = {"true", "false", "none", "True", "False", "None", "not", "self"}


def is_url(text: str) -> bool:
    """Whether the text starts with a scheme, such as `https://` or `root://`."""
    return bool(re.match(r"[a-z][a-z0-9+.-]*://", text))


def _no_password(text: str) -> str:
    if re.match(r"[^/]*://[^/@]*:[^/@]*@", text):
        raise ValueError("cannot hold a password, since it would be stored with the sweep")
    return text


def _url(text: str) -> str:
    """Checks the URL of an input, which must name one file that any backend can fetch."""
    if has_placeholder(text):  # it is checked again for each point
        return _no_password(text)
    if not is_url(text) or not re.fullmatch(r"[^/]+//[^?#]*/[^/?#]*[^/?#.]", text):
        raise ValueError("must end in a file's name, as https://example.org/data.csv does")
    # HTCondor's list of files has no way to quote these.
    if match := re.search(r"""[\s,$"'\\{}]""", text):
        raise ValueError(f"write {match[0]!r} as {quote(match[0])}")
    return _no_password(text)


def _path_or_url(text: str) -> str:
    if "{{" in text or not text.isprintable():
        raise ValueError("must be one line, with no placeholder")
    return _no_password(text)


def _function(item: object) -> str | Callable[..., Any] | None:
    if item is None or callable(item):
        return item
    text = spell(item)
    module, _, name = text.partition(":")
    if module.endswith(".py") or not all(map(str.isidentifier, f"{module}.{name}".split("."))):
        raise ValueError("write package.module:name, such as train:main for a train.py")
    return text


@short_form
def _switch(item: object) -> object:
    """Turns a word for true or false into a boolean, and leaves any other value to the field."""
    switch = read_switch(item, digits=True)
    return item if switch is None else switch


@short_form
def _signal_name(item: object) -> object:
    return str(item).upper().removeprefix("SIG")


@short_form
def _groups(item: object) -> object:
    """Lets one list of names in `together` stand for a list of such lists."""
    return [item] if isinstance(item, list) and item and isinstance(item[0], str) else item


def _scratch(item: object) -> bool | str:
    switch = read_switch(item, digits=True)
    if switch is not None:
        return switch
    path = str(item)
    if not path.startswith(("/", "$")) or has_placeholder(path) or not path.isprintable():
        raise ValueError("must be true, or a path on the node such as /lscratch/$USER")
    return path


Keep = Literal["all", "outputs", "failures"]
PathOrUrl = Annotated[Text, Field(min_length=1), AfterValidator(_path_or_url)]


class Input(Section):
    """A file or directory, a URL that the node fetches, or a program from PATH."""

    path: Text | None = Field(default=None, min_length=1)
    link: bool = False
    url: Annotated[Text, AfterValidator(_url)] | None = None
    program: Text | None = Field(default=None, pattern=r"^[^/]+$")
    template: Annotated[bool | Literal["percent"], BeforeValidator(_switch)] = False
    name: Text | None = Field(default=None, alias="as", min_length=1)

    @property
    def varies(self) -> bool:
        """Whether it may differ from point to point."""
        return bool(self.template) or any(map(has_placeholder, (self.path, self.url, self.name)))

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        if isinstance(data, dict | Input):
            return data
        return {"url" if is_url(str(data)) else "path": data}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.path, self.url, self.program].count(None) != 2:
            raise ValueError("needs exactly one of `path`, `url` and `program`")
        if self.link and not self.path:
            raise SpecIssue("only a `path` can be linked", ("link",))
        if self.template and (self.link or not self.path):
            raise SpecIssue("only a `path` that is not linked can be one", ("template",))
        if self.name and not self.path:
            raise SpecIssue("only a `path` can be renamed", ("as",))
        return self


def _rule(item: object) -> dict[str, Value] | str:
    """Reads one item of `exclude`: a condition as text, or a mapping of values."""
    if not item or not isinstance(item, dict | str):
        raise ValueError("must be a condition such as `threads > 4`, or values such as {opt: -O0}")
    return item if isinstance(item, str) else {str(name): to_value(v) for name, v in item.items()}


def _env_value(item: object) -> Secret | Value:
    return Secret.model_validate(item) if isinstance(item, dict | Secret) else to_value(item)


# The spec's `checkpoint`: the signal that warns a job, and how long before its time limit.
class Checkpoint(Section):
    signal: Annotated[
        Literal["USR1", "USR2", "INT", "TERM", "HUP"],
        BeforeValidator(_signal_name),
    ] = "USR1"
    before: Limit = "1m"


class JobFolders(Section):
    """Where finished jobs also appear, in the layout of CERN's job_submitter."""

    directory: Text = Field(min_length=1)
    id: Text | None = Field(default=None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, data: Any) -> Any:
        return data if isinstance(data, dict | JobFolders) else {"directory": data}


class Sweep(Section, DerivedSettings):
    """A sweep, with the same keys as its YAML file.

    Example:
        ```python
        from prefect_sweep import Sweep

        sweep = Sweep(name="naps", parameters={"s": [1, 2]}, command="sleep {{ s }}")
        ```
    """

    name: Text | None = Field(default=None, min_length=1, max_length=LONGEST_NAME)
    parameters: dict[Name, Parameter] = Field(default_factory=dict)
    together: Annotated[list[list[Name]], BeforeValidator(_groups)] = Field(default_factory=list)
    points: Annotated[list[dict[Name, AnyValue]], BeforeValidator(listed)] = Field(
        default_factory=list
    )
    table: Table | None = None
    sample: Sample | None = None
    follows: Follows | None = None
    search: Search | None = None
    exclude: Annotated[
        list[
            Annotated[
                dict[Name, AnyValue] | str,
                PlainValidator(_rule, json_schema_input_type=dict[str, AnyValue] | str),
                PlainSerializer(dump),
            ]
        ],
        BeforeValidator(listed),
    ] = Field(default_factory=list)
    inputs: Annotated[list[Input], BeforeValidator(listed)] = Field(default_factory=list)
    setup: Texts = Field(default_factory=list)
    build: Text | None = None
    command: Text | None = Field(default=None, min_length=1)
    function: Annotated[
        str | Callable[..., Any] | None,
        PlainValidator(_function, json_schema_input_type=Text | None),
        PlainSerializer(function_name),
    ] = None
    env: dict[
        Name,
        Annotated[
            Secret | Value,
            PlainValidator(_env_value, json_schema_input_type=Secret | Text),
            PlainSerializer(dump),
        ],
    ] = Field(default_factory=dict)
    pass_env: Annotated[list[Name], BeforeValidator(listed)] = Field(default_factory=list)
    resources: Resources = Field(default_factory=Resources)
    outputs: Texts = Field(default_factory=list)
    destination: PathOrUrl | None = None
    keep: Keep = "all"
    scratch: Annotated[bool | str, PlainValidator(_scratch, json_schema_input_type=bool | str)] = (
        False
    )
    container: PathOrUrl | None = None
    validation: Text | None = Field(default=None, alias="validate")
    metrics: dict[Annotated[Text, Field(max_length=100)], Metric] = Field(default_factory=dict)
    compare: Text = "wall_time"
    baseline: dict[str, AnyValue] | None = None
    match_baseline: Annotated[Match | None, BeforeValidator(switchable_or_files)] = None
    repeats: Annotated[
        int | Adaptive,
        PlainValidator(to_repeats, json_schema_input_type=int | Adaptive),
        PlainSerializer(dump),
    ] = 1
    repeat_as: Name | None = None
    warmup: int = Field(default=0, ge=0, le=10**6)
    exclusive: bool = False
    reuse_build: bool = True
    regions: Annotated[Regions | None, BeforeValidator(switchable)] = None
    across: Annotated[list[Name], BeforeValidator(listed)] = Field(default_factory=list)
    scaling: Annotated[
        Scaling | str | None,
        PlainValidator(to_scaling, json_schema_input_type=Scaling | str | None),
        PlainSerializer(dump),
    ] = None
    record: dict[Name, Annotated[Text, Field(min_length=1)]] = Field(
        default_factory=dict, max_length=MOST_RECORDS
    )
    regression_threshold: Percent = "5%"
    on_regression: Literal["warn", "fail"] = "warn"
    reference: int | None = Field(default=None, ge=1, le=10**9)
    retries: RetryPolicy = Field(default_factory=default_policy)
    max_failures: int | None = Field(default=None, ge=1)
    checkpoint: Checkpoint | None = None
    job_folders: JobFolders | None = None
    priority: int = Field(default=0, ge=-(10**9), le=10**9)
    backend: Annotated[
        BackendConfig | str,
        PlainValidator(lambda item: to_backend(item), json_schema_input_type=_ANY_BACKEND),
        PlainSerializer(dump),
    ] = Field(default_factory=lambda: to_backend(DEFAULT_BACKEND))

    _objects: Objects = PrivateAttr(default_factory=Objects)

    @property
    def objects(self) -> Objects:
        """The Python objects that values in `parameters`, `points` and the like are labels of."""
        return self._objects

    @property
    def function_name(self) -> str | None:
        """The `function` as text, also where it is a callable."""
        return function_name(self.function)

    @model_validator(mode="wrap")
    @classmethod
    def _label_objects(
        cls, data: Any, validate: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        """Puts labels in place of the objects that a function is to get. A file has only text."""
        has_function = isinstance(data, dict) and data.get("function") is not None
        if not has_function or info.context is FROM_A_FILE:
            return validate(data)
        objects = Objects(data["function"])
        spec = validate(objects.labelled(data))
        spec._objects = objects
        return spec

    @field_validator("name")
    @classmethod
    def _printable(cls, name: str) -> str:
        if not name.isprintable():
            raise ValueError("must be one line of printable text")
        return name

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        """Refuses keys that are each valid alone, but not together."""
        self._check_what_runs()
        self._check_metric_sources()
        self._check_repeated_values()
        self._check_metric_names()
        self._check_needed_keys()
        self._check_search()
        has_other_sources = self.points or self.table or self.sample or self.follows or self.search
        if not has_other_sources and len(self.listed) == len(self.parameters):
            self.check_names()
        return self

    def _check_what_runs(self) -> None:
        if not (self.command or self.function):
            raise SpecIssue("is required", ("command",))
        if self.command and self.function:
            raise SpecIssue("takes the place of `command`; keep one of them", ("function",))

    def _check_metric_sources(self) -> None:
        """Refuses a metric that is neither read from a job's output nor returned by a function."""
        for name, metric in self.metrics.items():
            if not metric.is_read and (metric.file or not self.function):
                raise SpecIssue("is required", ("metrics", name, "regex"))

    def _check_repeated_values(self) -> None:
        """Refuses a value that is listed twice, unless `together` pairs it with others."""
        for name, values in self.listed.items():
            if any(name in names for names in self.together):
                continue
            try:
                distinct(values)
            except ValueError as error:
                raise SpecIssue(str(error), ("parameters", name)) from None

    def _check_metric_names(self) -> None:
        """Refuses a metric with a built-in name, and a `compare` that names no metric."""
        for name in BUILT_IN_METRICS:
            if name in self.metrics:
                message = "is always recorded; give your metric another name"
                raise SpecIssue(message, ("metrics", name))
        known = [*BUILT_IN_METRICS, PEAK_MEMORY]
        if self.regions:
            known.append(TOTAL_RUNTIME)
        known += self.metrics
        # A function may return metrics that the spec does not list.
        if self.compare not in known and not self.function:
            raise SpecIssue(f"is not a metric; {suggest(self.compare, known)}", ("compare",))

    def _check_needed_keys(self) -> None:
        """Refuses a `checkpoint`, `destination`, `keep` or `match_baseline` that could not work."""
        if self.checkpoint and not self.resources.time:
            raise SpecIssue("needs a time limit; set `resources.time`", ("checkpoint",))
        if self.destination:
            if not self.outputs:
                raise SpecIssue("takes the files in `outputs`; list them there", ("destination",))
            if is_url(self.destination) and not re.match("x?roots?://", self.destination):
                message = "must be a path, or a URI like root://server//eos/dir"
                raise SpecIssue(message, ("destination",))
        if self.job_folders and self.keep == "failures":
            raise SpecIssue("would leave `job_folders` empty; use `outputs`", ("keep",))
        if self.match_baseline and not self.baseline:
            raise SpecIssue("needs a `baseline` to match", ("match_baseline",))

    def _check_search(self) -> None:
        if self.search and self.adaptive:
            raise SpecIssue("must be a number, since a search repeats its leaders", ("repeats",))
        if self.search and self.scales_weakly:
            raise SpecIssue("leaves no best point to search for, if it is weak", ("scaling",))

    def check_names(self) -> None:
        """Checks the parameters' names, and that `across`, `scaling` and `baseline` name some.

        It needs every parameter's values, so planning calls it where those come from a series,
        `points`, a table, a sample or another sweep.
        """
        for name in self.parameters:
            if name in _KEYWORDS:
                raise SpecIssue(
                    "placeholders cannot use this name; rename it", ("parameters", name)
                )
        if self.repeat_as in self.parameters or self.repeat_as in _KEYWORDS:
            raise SpecIssue(f"`{self.repeat_as}` is taken; choose another name", ("repeat_as",))
        self._check_scaling()
        self._check_across()
        baseline_values(self)

    def _check_scaling(self) -> None:
        if not (scaling := self.stated_scaling):
            return
        try:
            names = scaling.names
        except ValueError:
            names = frozenset()
        if not names:
            message = "must be a parameter's name, or an expression such as `ranks * threads`"
            raise SpecIssue(message, ("scaling",))
        for name in sorted(names - self.parameters.keys()):
            which = "" if name == scaling.expression else f"`{name}` "
            message = f"{which}is not a parameter; {suggest(name, self.parameters)}"
            raise SpecIssue(message, ("scaling",))

    def _check_across(self) -> None:
        for name in self.across:
            if name not in self.parameters:
                message = f"`{name}` is not a parameter; {suggest(name, self.parameters)}"
                raise SpecIssue(message, ("across",))
            if name in (self.baseline or {}):
                message = f"`{name}` cannot be in `baseline` too, since each case needs its own"
                raise SpecIssue(message, ("across",))
        if self.across and self.parameters.keys() <= set(self.across):
            raise SpecIssue("leaves no parameter whose values could be compared", ("across",))
