"""The spec's JSON Schema, for editors. It takes the short forms that the models' own would not."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from prefect_sweep.core.spec.fields import SHORT_FORMS, listed
from prefect_sweep.core.spec.measuring import switchable, switchable_or_files
from prefect_sweep.core.spec.sweep import Sweep
from prefect_sweep.core.values import to_value

_SCALAR = ["string", "number", "boolean"]
# What an editor shows for each top-level key. Every key of `Sweep` needs an entry.
_MEANINGS = {
    "name": "The sweep's name. The default is the file's stem.",
    "parameters": "Names, each with its values. Every combination is a point.",
    "together": "Parameters that vary together, and are not combined.",
    "points": "Points, listed one by one.",
    "table": "A CSV, TSV or TFS file with a point in each row.",
    "sample": "Points drawn at random, or as a Latin hypercube.",
    "follows": "An earlier sweep, whose points and outputs this one takes.",
    "search": "A space whose best point is to be found within a budget.",
    "exclude": "Conditions, or values, of points to leave out.",
    "inputs": "Files that appear in each job's directory.",
    "setup": "Shell lines, run first and in the same shell as the rest.",
    "build": "Shell text, run before the command and not timed.",
    "command": "Shell text, run by bash in the job's directory and timed.",
    "function": "A Python function to call in place of a command, as package.module:name.",
    "env": "Variables for the job: text, or a reference to a secret.",
    "pass_env": "Variables of yours to store with the run.",
    "resources": "What each job needs.",
    "outputs": "Globs that must match something afterwards.",
    "destination": "Where the node copies the outputs.",
    "keep": "Which files of a successful job stay: all, its outputs, or with `failures` none.",
    "scratch": "Whether a job runs in its node's own storage, or a path there.",
    "container": "An image to run the job in.",
    "validate": "Shell text that must exit 0.",
    "metrics": "Numbers to read from the job's output.",
    "compare": "The metric that speedups use.",
    "baseline": "The values of the point that speedups are against.",
    "match_baseline": "Outputs that must equal the baseline's.",
    "repeats": "Jobs for each point, or {min, max, precision}.",
    "repeat_as": "A name under which a job gets the number of its repeat, as for a seed.",
    "warmup": "Untimed runs of the command before the timed one.",
    "exclusive": "Whether each job gets its machine to itself.",
    "reuse_build": "Whether jobs may share a build.",
    "regions": "Per-loop timings.",
    "across": "Parameters whose values are the cases of a suite, with one answer over all.",
    "scaling": "What counts the threads or nodes, or {parameter, weak}.",
    "record": "Names, each with shell text whose output is kept with every job.",
    "regression_threshold": "The slowdown that counts between runs.",
    "on_regression": "Whether a regression only warns, or fails the run.",
    "reference": "The run to compare with. The default is each point's recent good runs.",
    "retries": "What is tried again, and how often.",
    "max_failures": "After this many failures, jobs not yet submitted are cancelled.",
    "checkpoint": "A signal that warns of the time limit.",
    "job_folders": "Where to show finished jobs as Job.<id> folders with a Jobs.tfs.",
    "priority": "Higher goes first.",
    "backend": "Where jobs run: a type, a mapping or a saved block.",
}


class _AsWritten(GenerateJsonSchema):
    """Describes what a user may type, which is more than the types that the models hold."""

    def str_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": _SCALAR}

    def float_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": ["number", "string"]}  # YAML 1.1 reads 1e-9 as text

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        """Adds the forms that a field's `BeforeValidator` takes to those of the field's type."""
        inner = super().function_before_schema(schema)
        validator = schema["function"]["function"]
        if validator is listed:
            return {"anyOf": [inner, inner.get("items", {})]}
        if validator in (switchable, switchable_or_files):
            return {"anyOf": [inner, {"type": "boolean"}]}
        if validator is to_value:
            return {"type": [*_SCALAR, "array", "null"]}
        if validator in SHORT_FORMS:
            return {"anyOf": [inner, {"type": [*_SCALAR, "array", "null"]}]}
        return inner

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """Forbids unknown keys. A scalar or a list may stand for a section with a `_short_form`."""
        inner = super().model_schema(schema) | {"additionalProperties": False}
        if hasattr(schema["cls"], "_short_form"):
            inner["type"] = ["object", "array", *_SCALAR]
        return inner

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def spec_schema() -> dict[str, Any]:
    """The JSON Schema that `prefect-sweep schema` prints, and docs/sweep.schema.json holds."""
    schema = Sweep.model_json_schema(schema_generator=_AsWritten)
    for key, part in schema["properties"].items():
        part["description"] = _MEANINGS[key]
    return {"$schema": _AsWritten.schema_dialect, **schema, "description": "A prefect-sweep spec."}
